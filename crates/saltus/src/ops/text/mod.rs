//! Operators on strings.

mod concat;
mod ngrams;
mod normalize;
mod pattern;
mod split;
#[cfg(test)]
mod tests;

pub use concat::StringConcat;
pub use ngrams::TfIdfVectorizer;
pub use normalize::{Case, StringNormalizer};
pub use pattern::RegexFullMatch;
pub use split::StringSplit;

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::standard("RegexFullMatch", pattern::build),
    Operator::standard("StringConcat", |node| node.apply(StringConcat)),
    Operator::standard("StringNormalizer", normalize::build),
    Operator::standard("StringSplit", split::build),
    Operator::standard("TfIdfVectorizer", ngrams::build),
];

/// The cost of handling one string, as [`Cpu::for_work`] counts it.
const STRING_COST: usize = 128;

/// A required input that holds strings.
fn strings(inputs: Facts<'_>, slot: usize) -> Result<&Fact> {
    let fact = inputs.get(slot)?;
    ensure!(fact.dtype == DType::String, Type, "input {slot} must hold strings, but is {fact}");
    Ok(fact)
}
