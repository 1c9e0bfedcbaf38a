//! StringNormalizer.

use std::collections::HashSet;

use super::strings;
use crate::ops::prelude::*;

/// Drops the stop words from a list of strings, and changes the case of the rest. If none is left, it gives one empty string.
#[derive(Clone, Debug, PartialEq)]
pub struct StringNormalizer {
    /// The strings to drop, in lower case unless `case_sensitive`.
    pub stop_words: HashSet<String>,
    /// Whether a string must have a stop word's case to be dropped.
    pub case_sensitive: bool,
    /// The case of the result.
    pub case: Case,
}

/// The case that a [`StringNormalizer`] gives, by Unicode's rules for all languages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Case {
    /// That of the input.
    Unchanged,
    /// Lower case.
    Lower,
    /// Upper case.
    Upper,
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    use Case::*;
    node.ignore("locale");
    let case = node.choice("case_change_action", &[("NONE", Unchanged), ("LOWER", Lower), ("UPPER", Upper)])?;
    let case_sensitive = node.attribute_or("is_case_sensitive", false)?;
    let words = node.attribute_or("stopwords", Vec::<String>::new())?.into_iter();
    let stop_words = words.map(|word| if case_sensitive { word } else { word.to_lowercase() }).collect();
    node.apply(StringNormalizer { stop_words, case_sensitive, case })
}

impl Op for StringNormalizer {
    fn name(&self) -> &str {
        "StringNormalizer"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let texts = strings(inputs, 0)?;
        Ok(vec![match texts.shape() {
            None => Fact::unranked(DType::String),
            Some([_]) => Fact::with_rank(DType::String, 1),
            Some([rows, _]) if unify(rows, &1.into()).is_some() => Fact::new(DType::String, [1.into(), Dim::unknown()]),
            Some(_) => bail!(Shape, "expected a list or one row of strings, got {texts}"),
        }])
    }
}

impl Kernel for StringNormalizer {
    fn run(&self, call: &mut Call) -> Result<()> {
        let is_kept = |text: &&String| match self.case_sensitive || self.stop_words.is_empty() {
            true => !self.stop_words.contains(*text),
            false => !self.stop_words.contains(&text.to_lowercase()),
        };
        let cased = |text: &String| match self.case {
            Case::Unchanged => text.clone(),
            Case::Lower => text.to_lowercase(),
            Case::Upper => text.to_uppercase(),
        };
        let mut kept: Vec<String> = call.slice::<String>(0)?.iter().filter(is_kept).map(cased).collect();
        kept.resize(kept.len().max(1), String::new());
        let shape = [1, kept.len()];
        call.supply(0, Tensor::new(kept, &shape[2 - call.input(0)?.rank()..])?)
    }
}
