//! If.

use super::nested::{Control, Flow, either, inputs, truth};
use crate::graph::Body;
use crate::ops::prelude::*;
use crate::{Value, ops::Nested};

const BRANCHES: [&str; 2] = ["then_branch", "else_branch"];

/// Input 0 is the condition. What the first branch captures follows, and then what the second does.
#[derive(Debug)]
struct If {
    /// Each branch's body and input slots, or why it cannot run on this model's shapes.
    branches: Vec<Result<(usize, std::ops::Range<usize>), String>>,
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let condition = node.input(0)?;
    let fact = node.fact(condition);
    ensure!(fact.dtype == DType::Bool, Type, "the condition must be bool, but is {fact}");
    if let Some(truth) = fact.single() {
        return node.importer.inline(BRANCHES[usize::from(truth == 0.0)]);
    }
    let (mut slots, mut graphs, mut branches) = (vec![condition], Vec::new(), Vec::new());
    let mut outputs: Option<Vec<Fact>> = None;
    for name in BRANCHES {
        let Nested { graph, captures } = match node.importer.nest(name, &[]) {
            // Exporters guard a branch with a test of the very sizes that would make it fail.
            Err(error) if matches!(error.root(), Error::Shape(_)) && branches.iter().all(Result::is_ok) => {
                branches.push(Err(error.to_string()));
                continue;
            }
            nested => nested?,
        };
        let facts: Vec<Fact> = graph.outputs().iter().map(|&output| graph.fact(output).outline()).collect();
        outputs = Some(match outputs {
            Some(others) if others.len() != facts.len() => {
                bail!(InvalidModel, "the branches differ in their number of outputs")
            }
            Some(others) => others.iter().zip(&facts).map(|(a, b)| either(a, b)).collect::<Result<_>>()?,
            None => facts,
        });
        branches.push(Ok((graphs.len(), slots.len()..slots.len() + captures.len())));
        slots.extend(captures);
        graphs.push(graph);
    }
    node.add_all(Flow::new(If { branches }, graphs, outputs.unwrap_or_default()), slots)
}

impl Control for If {
    const NAME: &str = "If";

    fn run(&self, bodies: &[Box<dyn Body>], call: &Call) -> Result<Vec<Value>> {
        match &self.branches[usize::from(!truth(&call.input(0)?)?)] {
            Ok((body, slots)) => bodies[*body].call(inputs(call, slots.clone()).collect(), call.context),
            Err(why) => Err(Error::Shape(why.clone())),
        }
    }
}
