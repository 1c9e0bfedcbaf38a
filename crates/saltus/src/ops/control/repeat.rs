//! Loop.

use super::nested::{Control, Flow, either, inputs, loosened, nest_carrying, stack, stacked_fact, truth};
use crate::graph::Body;
use crate::ops::prelude::*;
use crate::{Input, Value, ops::Nested};

/// The inputs are the trip count, the condition, the carried values, and what the body captures.
#[derive(Debug)]
struct Loop {
    carried: usize,
    /// What is known of each output that collects a value from every trip.
    collected: Vec<Fact>,
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let mut slots = node.inputs();
    slots.resize(slots.len().max(2), None);
    let carried = slots.len() - 2;
    let mut facts = vec![Fact::scalar(DType::I64), Fact::scalar(DType::Bool)];
    for slot in 2..slots.len() {
        facts.push(node.fact(node.input(slot)?).clone());
    }
    let Nested { graph, captures } = nest_carrying(node, facts, 2..2 + carried, 1)?;
    let made: Vec<&Fact> = graph.outputs().iter().map(|&output| graph.fact(output)).collect();
    ensure!(
        made.len() > carried,
        InvalidModel,
        "the body has {} outputs, too few for {carried} carried values",
        made.len()
    );
    let last = |(&input, output): (&ValueId, &&Fact)| Ok(loosened(&either(graph.fact(input), output)?));
    let mut outputs: Vec<Fact> =
        graph.inputs()[2..2 + carried].iter().zip(&made[1..]).map(last).collect::<Result<_>>()?;
    let trips = Dim::unknown();
    for item in &made[1 + carried..] {
        outputs.push(stacked_fact(item, 0, trips.clone())?);
    }
    slots.extend(captures.into_iter().map(Some));
    let control = Loop { carried, collected: outputs[carried..].to_vec() };
    node.add_all(Flow::new(control, vec![graph], outputs), slots)
}

impl Control for Loop {
    const NAME: &str = "Loop";

    fn run(&self, bodies: &[Box<dyn Body>], call: &Call) -> Result<Vec<Value>> {
        let trips = match call.optional(0).map(|count| count.to_i64s()).transpose()?.as_deref() {
            None => i64::MAX,
            Some(&[count]) => count,
            Some(counts) => bail!(Shape, "the trip count must have one element, but has {}", counts.len()),
        };
        let mut going = call.optional(1).map_or(Ok(true), |condition| truth(&condition))?;
        let mut carried: Vec<Input> = inputs(call, 2..2 + self.carried).collect();
        let mut collected = vec![Vec::new(); self.collected.len()];
        let mut bytes = 0usize;
        for trip in 0..trips {
            if !going {
                break;
            }
            call.context.check_interrupt()?;
            let counter = [trip];
            let head = [TensorView::new(&counter, &[])?.into(), TensorView::new(&[true], &[])?.into()];
            let arguments = head.into_iter().chain(carried).chain(inputs(call, 2 + self.carried..call.slots()));
            let mut results = bodies[0].call(arguments.collect(), call.context)?;
            for (list, item) in collected.iter_mut().zip(results.drain(1 + self.carried..)) {
                let item = item.into_tensor()?;
                bytes += item.len() * item.dtype().size() + 2 * size_of::<Tensor>();
                list.push(item);
            }
            call.context.check_allocation(DType::U8, bytes)?;
            going = truth(&results[0].tensor()?.view())?;
            carried = results.drain(1..).map(Input::from).collect();
        }
        let stacks =
            collected.iter().zip(&self.collected).map(|(items, fact)| Ok(stack(items, 0, fact, call.context)?.into()));
        carried.into_iter().map(|value| value.into_value(call.cpu())).chain(stacks).collect()
    }
}
