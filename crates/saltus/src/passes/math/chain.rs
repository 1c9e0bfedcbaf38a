//! Elementwise operators whose results only feed each other become one pass over memory.

use std::sync::Arc;

use saltus_kernels::math::MAX_INPUTS;

use crate::ops::math::{Binary, Program, Step, Unary};
use crate::passes::prelude::*;

const MAX_STEPS: usize = 32;

/// What a node on `float32` computes, in terms of its own input slots.
fn steps_of(graph: &Graph, node: &Node) -> Option<Vec<Step>> {
    let steps = if let Some(&function) = node.op.downcast::<Unary>() {
        vec![Step::Unary(function, 0)]
    } else if let Some(&function) = node.op.downcast::<Binary>() {
        vec![Step::Binary(function, 0, 1)]
    } else {
        node.op.downcast::<Program>()?.steps().to_vec()
    };
    (graph.fact(node.output()).dtype == DType::F32).then_some(steps)
}

/// Whether `small` is plainly broadcast to make `large`, so that fusing would compute each of its elements many times.
fn is_repeated(small: &Fact, large: &Fact) -> bool {
    small.shape().zip(large.shape()).is_some_and(|(small, large)| {
        let sizes = small.iter().rev().map(Some).chain(std::iter::repeat(None));
        large.iter().rev().zip(sizes).any(|(large, small)| *large != 1 && small.is_none_or(|small| *small == 1))
    })
}

/// Nodes that will become one, each before those that it reads from.
struct Chain(Vec<(Arc<Node>, Vec<Step>)>);

impl Chain {
    /// The distinct values that come from outside.
    fn inputs(&self) -> Vec<ValueId> {
        let mut inputs = Vec::new();
        for &input in self.0.iter().rev().flat_map(|(node, _)| node.inputs.iter().flatten()) {
            if !inputs.contains(&input) && self.0.iter().all(|(node, _)| node.output() != input) {
                inputs.push(input);
            }
        }
        inputs
    }

    /// Takes in the producer of `value`, if nothing outside reads it and there is room.
    fn absorb(&mut self, graph: &Graph, value: ValueId) -> Option<()> {
        let producer = graph.producer(value)?;
        let steps = steps_of(graph, &producer)?;
        let read_inside = self.0.iter().flat_map(|(node, _)| &node.inputs).filter(|&&input| input == Some(value));
        require(read_inside.count() == graph.uses(value))?;
        require(!is_repeated(graph.fact(value), graph.fact(self.0[0].0.output())))?;
        self.0.push((producer, steps));
        if self.0.iter().map(|(_, steps)| steps.len()).sum::<usize>() > MAX_STEPS || self.inputs().len() > MAX_INPUTS {
            self.0.pop();
            return None;
        }
        Some(())
    }

    fn program(&self, inputs: &[ValueId]) -> Option<Program> {
        let mut numbered: Vec<(ValueId, usize)> = inputs.iter().copied().zip(0..).collect();
        let mut all = Vec::new();
        for (node, steps) in self.0.iter().rev() {
            let number = |input: &Option<ValueId>| Some(numbered.iter().find(|(value, _)| Some(*value) == *input)?.1);
            let mut numbers = node.inputs.iter().map(number).collect::<Option<Vec<_>>>()?;
            for step in steps {
                numbers.push(inputs.len() + all.len());
                all.push(match *step {
                    Step::Unary(function, x) => Step::Unary(function, numbers[x]),
                    Step::Binary(function, a, b) => Step::Binary(function, numbers[a], numbers[b]),
                });
            }
            numbered.push((node.output(), *numbers.last()?));
        }
        Some(Program::new(inputs.len(), all))
    }
}

pub(super) fn fuse(patch: &mut Patch, node: &Node) -> Option<()> {
    let steps = steps_of(patch, node)?;
    let mut chain = Chain(vec![(patch.node(node.id)?, steps)]);
    while chain.inputs().into_iter().any(|value| chain.absorb(patch, value).is_some()) {}
    require(chain.0.len() > 1)?;
    let inputs = chain.inputs();
    let fused = patch.add(chain.program(&inputs)?, inputs)?;
    patch.replace(node.output(), fused)
}
