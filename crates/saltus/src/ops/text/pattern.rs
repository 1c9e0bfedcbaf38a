//! RegexFullMatch.

#[cfg(feature = "regex")]
use regex::Regex;
#[cfg(not(feature = "regex"))]
use regex_lite::Regex;

use super::{STRING_COST, strings};
use crate::ops::prelude::*;

/// How many strings one task takes.
const TASK_LEN: usize = 1024;

/// Whether a regular expression matches the whole of each string.
#[derive(Clone, Debug)]
pub struct RegexFullMatch {
    anchored: Regex,
}

impl RegexFullMatch {
    /// Compiles `pattern`, which has RE2's syntax. Unicode classes need the feature `regex`.
    pub fn new(pattern: &str) -> Result<Self> {
        // On its own first, since unbalanced brackets could pair up with those around it.
        let source = if cfg!(feature = "regex") { with_ascii_classes(pattern) } else { pattern.into() };
        let anchored = Regex::new(&source).and_then(|_| Regex::new(&format!(r"\A(?:{source})\z")));
        Ok(Self {
            anchored: anchored.map_err(|cause| error!(InvalidModel, "cannot use pattern {pattern:?}: {cause}"))?,
        })
    }
}

/// Spells out the classes that are ASCII in RE2, and that the crate `regex` would extend to Unicode.
fn with_ascii_classes(pattern: &str) -> String {
    let (mut result, mut letters) = (String::new(), pattern.chars());
    while let Some(letter) = letters.next() {
        match (letter == '\\').then(|| letters.next()).flatten() {
            Some('d') => result += "[0-9]",
            Some('D') => result += "[^0-9]",
            Some('w') => result += "[[:word:]]",
            Some('W') => result += "[[:^word:]]",
            Some('s') => result += r"[\t\n\f\r ]",
            Some('S') => result += r"[^\t\n\f\r ]",
            Some('b') => result += r"(?-u:\b)",
            Some('B') => result += r"(?-u:\B)",
            escaped => result.extend([letter].into_iter().chain(escaped)),
        }
    }
    result
}

impl PartialEq for RegexFullMatch {
    fn eq(&self, other: &Self) -> bool {
        self.anchored.as_str() == other.anchored.as_str()
    }
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let op = RegexFullMatch::new(&node.required::<String>("pattern")?)?;
    node.apply(op)
}

impl Op for RegexFullMatch {
    fn name(&self) -> &str {
        "RegexFullMatch"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        Ok(vec![strings(inputs, 0)?.like(DType::Bool)])
    }
}

impl Kernel for RegexFullMatch {
    fn run(&self, call: &mut Call) -> Result<()> {
        let (texts, output) = (call.slice::<String>(0)?, call.output(0)?.into_bits::<u8>()?);
        call.cpu().for_work(STRING_COST * texts.len()).for_each_chunk(output, TASK_LEN, |task, output| {
            // A clone has working memory of its own, which threads would otherwise queue for.
            let anchored = self.anchored.clone();
            for (matches, text) in output.iter_mut().zip(&texts[task * TASK_LEN..]) {
                *matches = anchored.is_match(text).into();
            }
        });
        Ok(())
    }
}
