//! TfIdfVectorizer.

use std::ops::RangeInclusive;

use foldhash::HashMap;

use super::STRING_COST;
use crate::ops::index::index_list;
use crate::ops::prelude::*;

/// Counts known n-grams in each row of integers or strings.
#[derive(Clone, Debug, PartialEq)]
pub struct TfIdfVectorizer {
    /// The token that stands for each known string; `None` if the input holds tokens.
    vocabulary: Option<HashMap<String, i64>>,
    trie: Trie,
    lengths: RangeInclusive<usize>,
    most_skipped: usize,
    /// The weight of each column of the output; none if all are 1.
    weights: Vec<f32>,
    columns: usize,
    /// Whether an n-gram counts once, however often it occurs.
    once: bool,
}

/// The known n-grams. State 0 is the empty one.
#[derive(Clone, Debug, PartialEq)]
struct Trie {
    /// The state that a state and a further token lead to.
    steps: HashMap<(usize, i64), usize>,
    /// The output column of each state that has one.
    columns: Vec<Option<usize>>,
}

impl Trie {
    /// `pool` holds the 1-grams, then the 2-grams and so on, from `starts`.
    fn new(pool: &[i64], starts: &[usize], columns: &[usize]) -> Result<Self> {
        let misfit = || error!(InvalidModel, "ngram_counts and ngram_indexes do not fit a pool of {}", pool.len());
        let (mut trie, mut columns) = (Self { steps: HashMap::default(), columns: vec![None] }, columns.iter());
        for (length, &start) in (1..).zip(starts) {
            let tokens = pool.get(start..starts.get(length).copied().unwrap_or(pool.len()));
            for ngram in tokens.filter(|tokens| tokens.len() % length == 0).ok_or_else(misfit)?.chunks(length) {
                let state = ngram.iter().fold(0, |state, &token| {
                    let fresh = trie.steps.len() + 1;
                    *trie.steps.entry((state, token)).or_insert(fresh)
                });
                trie.columns.resize(trie.steps.len() + 1, None);
                trie.columns[state] = Some(*columns.next().ok_or_else(misfit)?);
            }
        }
        Ok(trie)
    }
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let (pool, vocabulary) = match node.attribute::<Vec<String>>("pool_strings")? {
        None => (node.required("pool_int64s")?, None),
        Some(words) => {
            let mut vocabulary = HashMap::default();
            let pool = words.into_iter().zip(0..).map(|(word, token)| *vocabulary.entry(word).or_insert(token));
            (pool.collect::<Vec<i64>>(), Some(vocabulary))
        }
    };
    let (starts, indexes): (Vec<usize>, Vec<usize>) = (node.required("ngram_counts")?, node.required("ngram_indexes")?);
    let (weighted, once) =
        node.choice("mode", &[("TF", (false, false)), ("IDF", (true, true)), ("TFIDF", (true, false))])?;
    let op = TfIdfVectorizer {
        vocabulary,
        trie: Trie::new(&pool, &starts, &indexes)?,
        lengths: node.required("min_gram_length")?..=node.required("max_gram_length")?,
        most_skipped: node.required("max_skip_count")?,
        weights: node.attribute("weights")?.filter(|_| weighted).unwrap_or_default(),
        columns: indexes.iter().max().map_or(0, |last| last + 1),
        once,
    };
    let (weights, columns) = (op.weights.len(), op.columns);
    ensure!(weights == 0 || weights >= columns, InvalidModel, "{weights} weights are too few for {columns} columns");
    node.apply(op)
}

impl Op for TfIdfVectorizer {
    fn name(&self) -> &str {
        "TfIdfVectorizer"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let input = inputs.get(0)?;
        let fits = if self.vocabulary.is_some() { input.dtype == DType::String } else { input.dtype.is_integer() };
        ensure!(fits, Type, "{input} is not of the same type as the pool of n-grams");
        Ok(vec![match input.shape() {
            None => Fact::unranked(DType::F32),
            Some([] | [_]) => Fact::new(DType::F32, [self.columns]),
            Some([rows, _]) => Fact::new(DType::F32, [rows.clone(), self.columns.into()]),
            Some(_) => bail!(Shape, "expected a list or a matrix, got {input}"),
        }])
    }
}

impl TfIdfVectorizer {
    fn count(&self, tokens: &[i64], counts: &mut [f32]) {
        counts.fill(0.0);
        for step in 1..=tokens.len().min(self.most_skipped + 1) {
            for start in 0..tokens.len() {
                let mut state = 0;
                for (length, &token) in (1..=*self.lengths.end()).zip(tokens[start..].iter().step_by(step)) {
                    let Some(&next) = self.trie.steps.get(&(state, token)) else { break };
                    state = next;
                    // A 1-gram is the same at every step.
                    let is_counted = self.lengths.contains(&length) && (length > 1 || step == 1);
                    if let Some(column) = self.trie.columns[state].filter(|_| is_counted) {
                        counts[column] = if self.once { 1.0 } else { counts[column] + 1.0 };
                    }
                }
            }
        }
        counts.iter_mut().zip(&self.weights).for_each(|(count, weight)| *count *= weight);
    }
}

impl Kernel for TfIdfVectorizer {
    fn run(&self, call: &mut Call) -> Result<()> {
        let (input, output) = (call.input(0)?, call.output_slice::<f32>(0)?);
        let tokens = match &self.vocabulary {
            Some(known) => input.as_slice::<String>()?.iter().map(|word| known.get(word).map_or(-1, |&n| n)).collect(),
            None => index_list(&input)?,
        };
        let len = input.shape().last().copied().unwrap_or(1);
        call.cpu().for_work(STRING_COST * tokens.len()).for_each_chunk(output, self.columns, |row, counts| {
            self.count(&tokens[row * len..][..len], counts);
        });
        Ok(())
    }
}
