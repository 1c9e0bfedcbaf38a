//! SequenceMap.

use super::nested::{Control, Flow, inputs};
use crate::graph::Body;
use crate::ops::prelude::*;
use crate::tensor::Sequence;
use crate::{Input, Value, ops::Nested};

/// The inputs are the operator's own, of which sequences are walked together, and then what the body captures.
#[derive(Debug)]
struct SequenceMap {
    own: usize,
    dtypes: Vec<DType>,
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let mut slots = (0..node.inputs().len().max(1)).map(|slot| node.input(slot)).collect::<Result<Vec<_>>>()?;
    let item = |fact: &Fact| if fact.kind == Kind::Tensor { fact.outline() } else { Fact::unranked(fact.dtype) };
    let facts: Vec<Fact> = slots.iter().map(|&value| item(node.fact(value))).collect();
    let Nested { graph, captures } = node.importer.nest("body", &facts)?;
    let dtypes: Vec<DType> = graph.outputs().iter().map(|&output| graph.fact(output).dtype).collect();
    let outputs = dtypes.iter().map(|&dtype| Fact::of_kind(Kind::Sequence, dtype)).collect();
    slots.extend(captures);
    node.add_all(Flow::new(SequenceMap { own: facts.len(), dtypes }, vec![graph], outputs), slots)
}

impl Control for SequenceMap {
    const NAME: &str = "SequenceMap";

    fn run(&self, bodies: &[Box<dyn Body>], call: &Call) -> Result<Vec<Value>> {
        let len = call.value(0)?.into_sequence()?.tensors().len();
        let mut outputs = vec![Vec::new(); self.dtypes.len()];
        for index in 0..len {
            let items = inputs(call, 0..self.own).map(|input| match input {
                Input::Owned(Value::Sequence(sequence)) => {
                    let other = sequence.tensors().len();
                    ensure!(other == len, Shape, "the sequences have different lengths, {len} and {other}");
                    Ok(sequence.tensors()[index].clone().into())
                }
                tensor => Ok(tensor),
            });
            let arguments = items.chain(inputs(call, self.own..call.slots()).map(Ok)).collect::<Result<_>>()?;
            for (list, item) in outputs.iter_mut().zip(bodies[0].call(arguments, call.context)?) {
                list.push(item.into_tensor()?);
            }
        }
        outputs.into_iter().zip(&self.dtypes).map(|(items, &dtype)| Ok(Sequence::new(dtype, items)?.into())).collect()
    }
}
