//! RegexFullMatch.

use regex_lite::Regex;

use super::{STRING_COST, strings};
use crate::ops::prelude::*;

/// How many strings one task takes.
const TASK_LEN: usize = 256;

/// Whether a regular expression matches the whole of each string.
#[derive(Clone, Debug)]
pub struct RegexFullMatch {
    anchored: Regex,
}

impl RegexFullMatch {
    /// Compiles `pattern`, which has RE2's syntax, apart from Unicode classes.
    pub fn new(pattern: &str) -> Result<Self> {
        // On its own first, since unbalanced brackets could pair up with those around it.
        let anchored = Regex::new(pattern).and_then(|_| Regex::new(&format!(r"\A(?:{pattern})\z")));
        Ok(Self {
            anchored: anchored.map_err(|cause| error!(InvalidModel, "cannot use pattern {pattern:?}: {cause}"))?,
        })
    }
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
