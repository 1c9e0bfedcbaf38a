//! Class names, and the highest scores of a classifier.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use saltus::{Metadata, Outputs, Tensor};
use serde_json::Value as Json;

use crate::compare::numbers;
use crate::literal::{self, Literal};
use crate::text::joined;

/// More rows than this are not a batch that anyone reads on a terminal.
const MOST_ROWS: usize = 16;

/// The names of classes, by number.
#[derive(Default)]
pub struct Labels(BTreeMap<usize, String>);

impl Labels {
    /// Reads one name on each line, or JSON: a list, an object keyed by number, or one of those under `id2label`.
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = fs::read(path)?;
        let (text, _, damaged) = encoding_rs::UTF_8.decode(&bytes);
        ensure!(!damaged, "it is not UTF-8 text; save it as UTF-8");
        let labels = match serde_json::from_str(&text) {
            Ok(json @ (Json::Array(_) | Json::Object(_))) => Self::of_json(&json),
            Err(cause) if path.extension().is_some_and(|extension| extension == "json") => return Err(cause.into()),
            _ => Self::of_dictionary(&text).or_else(|| Some(Self::of_lines(&text))),
        };
        labels.filter(|labels| labels.0.values().any(|name| !name.is_empty())).context("it holds no class names")
    }

    /// The names that Ultralytics' exporter stores with a model.
    pub fn of_model(metadata: &Metadata) -> Option<Self> {
        Self::of_dictionary(metadata.properties.get("names")?)
    }

    fn of_lines(text: &str) -> Self {
        Self(
            text.trim_end()
                .replace("\r\n", "\n")
                .split(['\r', '\n'])
                .map(|line| line.trim().to_owned())
                .enumerate()
                .collect(),
        )
    }

    fn of_json(json: &Json) -> Option<Self> {
        // Keras' class index pairs each name with a synset, which comes first.
        let name = |entry: &Json| Some(entry.as_array().map_or(Some(entry), |pair| pair.last())?.as_str()?.to_owned());
        let names: Option<_> = match json.get("id2label").unwrap_or(json) {
            Json::Array(list) => list.iter().enumerate().map(|(class, entry)| Some((class, name(entry)?))).collect(),
            other => other.as_object()?.iter().map(|(key, entry)| Some((key.parse().ok()?, name(entry)?))).collect(),
        };
        names.map(Self)
    }

    /// Reads Python's spelling: `{0: 'person', 1: 'bicycle'}`.
    fn of_dictionary(text: &str) -> Option<Self> {
        let entry =
            |(key, name): &(Literal, Literal)| Some((key.as_integer()?.try_into().ok()?, name.as_string()?.clone()));
        literal::parse(text)?.as_dict()?.iter().map(entry).collect::<Option<_>>().map(Self)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The name of a class, unless the labels are for another number of classes.
    pub fn name(&self, class: usize, classes: usize) -> Option<&str> {
        self.0.get(&class).filter(|_| self.len() == classes).map(String::as_str)
    }

    /// Refuses labels that fit no output, since names that are off by one would mislead.
    pub fn check_fit(&self, outputs: &Outputs) -> Result<()> {
        let counts: Vec<_> = outputs.iter().filter_map(|(_, value)| class_count(value.tensor().ok()?)).collect();
        ensure!(!counts.is_empty(), "there are labels, but no output is a row of scores");
        ensure!(counts.contains(&self.len()), "there are {} labels, but {} classes", self.len(), joined(counts));
        Ok(())
    }
}

/// The likeliest classes of one row of scores.
pub struct Ranking {
    pub classes: usize,
    /// Whether the scores were logits, not probabilities.
    pub took_softmax: bool,
    /// Classes and their probabilities, highest first.
    pub best: Vec<(usize, f64)>,
}

/// The number of classes, if the tensor is one row of scores or a small batch of them.
fn class_count(tensor: &Tensor) -> Option<usize> {
    let (&first, rest) = tensor.shape().split_first().filter(|_| tensor.dtype().is_float() && !tensor.is_empty())?;
    match rest.iter().filter(|&&size| size > 1).collect::<Vec<_>>()[..] {
        [] if rest.is_empty() && first > 1 => Some(first),
        [&classes] if first <= MOST_ROWS => Some(classes),
        _ => None,
    }
}

/// The `top` classes of each row; nothing if the tensor is not a classifier's.
pub fn ranked(tensor: &Tensor, top: usize) -> Result<Vec<Ranking>> {
    let Some(classes) = class_count(tensor).filter(|_| top > 0) else { return Ok(Vec::new()) };
    let rank = |scores: &[f64]| {
        let took_softmax = !scores.iter().all(|score| (0.0..=1.0).contains(score));
        let highest = scores.iter().copied().fold(f64::MIN, f64::max);
        let total: f64 = scores.iter().map(|score| (score - highest).exp()).sum();
        let probability = |&score: &f64| if took_softmax { (score - highest).exp() / total } else { score };
        let mut best: Vec<_> = scores.iter().map(probability).enumerate().collect();
        best.sort_by(|a, b| b.1.total_cmp(&a.1));
        best.truncate(top);
        Ranking { classes, took_softmax, best }
    };
    Ok(numbers(tensor)?.chunks(classes).map(rank).collect())
}
