//! Scan.

use super::nested::{Control, Flow, either, inputs, loosened, nest_carrying, stack, stacked_fact};
use crate::graph::{Body, Context};
use crate::ops::prelude::*;
use crate::{Input, Value, ops::Nested};

#[derive(Clone, Copy, Debug)]
struct Walk {
    axis: i64,
    backwards: bool,
}

/// The inputs are the carried values, the scanned tensors, and what the body captures.
#[derive(Debug)]
struct Scan {
    carried: usize,
    scanned: Vec<Walk>,
    collected: Vec<(Walk, Fact)>,
    /// At opset 8 all but the captured inputs have a batch axis in front, and each sample is scanned alone.
    batched: bool,
    /// Whether the last input says how many steps of each sample are not padding.
    has_lengths: bool,
}

fn walks(node: &mut NodeBuilder, axes: &str, directions: &str, count: usize) -> Result<Vec<Walk>> {
    let (axes, directions) =
        (node.attribute_or(axes, vec![0i64; count])?, node.attribute_or(directions, vec![0i64; count])?);
    ensure!(axes.len() == count && directions.len() == count, InvalidModel, "{count} axes and directions are needed");
    Ok(axes.into_iter().zip(directions).map(|(axis, direction)| Walk { axis, backwards: direction != 0 }).collect())
}

fn without_axis(fact: &Fact, axis: i64) -> Result<Fact> {
    let Some(mut shape) = fact.shape().map(Shape::from) else { return Ok(fact.outline()) };
    shape.remove(resolve_axis(axis, shape.len())?);
    Ok(Fact::new(fact.dtype, shape))
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let batched = node.opset < 9;
    let lengths = node.optional(0).filter(|_| batched);
    let mut slots =
        (usize::from(batched)..node.inputs().len()).map(|slot| node.input(slot)).collect::<Result<Vec<_>>>()?;
    let count: usize = node.required("num_scan_inputs")?;
    ensure!((1..=slots.len()).contains(&count), InvalidModel, "num_scan_inputs is {count}, of {} inputs", slots.len());
    let carried = slots.len() - count;
    let scanned = walks(node, "scan_input_axes", if batched { "directions" } else { "scan_input_directions" }, count)?;
    let sample =
        |&value: &ValueId| if batched { without_axis(node.fact(value), 0) } else { Ok(node.fact(value).outline()) };
    let mut facts = slots.iter().map(sample).collect::<Result<Vec<_>>>()?;
    for (fact, walk) in facts[carried..].iter_mut().zip(&scanned) {
        *fact = without_axis(fact, walk.axis)?;
    }
    let Nested { graph, captures } = nest_carrying(node, facts, 0..carried, 0)?;
    let made: Vec<&Fact> = graph.outputs().iter().map(|&output| graph.fact(output)).collect();
    ensure!(
        made.len() >= carried,
        InvalidModel,
        "the body has {} outputs, too few for {carried} carried values",
        made.len()
    );
    let last = |(&input, output): (&ValueId, &&Fact)| Ok(loosened(&either(graph.fact(input), output)?));
    let mut outputs: Vec<Fact> = graph.inputs()[..carried].iter().zip(&made).map(last).collect::<Result<_>>()?;
    let (trips, mut collected) = (Dim::unknown(), Vec::new());
    for (item, walk) in
        made[carried..].iter().zip(walks(node, "scan_output_axes", "scan_output_directions", made.len() - carried)?)
    {
        collected.push((walk, stacked_fact(item, walk.axis, trips.clone())?));
    }
    outputs.extend(collected.iter().map(|(_, fact)| fact.clone()));
    if batched {
        outputs = outputs.iter().map(|fact| stacked_fact(fact, 0, Dim::unknown())).collect::<Result<_>>()?;
    }
    slots.extend(captures.into_iter().chain(lengths));
    let has_lengths = lengths.is_some();
    node.add_all(Flow::new(Scan { carried, scanned, collected, batched, has_lengths }, vec![graph], outputs), slots)
}

/// The size that all `tensors` have along their `axes`, and those axes resolved.
fn common_length(tensors: &[TensorView], axes: impl Iterator<Item = i64>) -> Result<(usize, Dims)> {
    let axes: Dims =
        tensors.iter().zip(axes).map(|(tensor, axis)| resolve_axis(axis, tensor.rank())).collect::<Result<_>>()?;
    let lengths: Vec<usize> = tensors.iter().zip(&axes).map(|(tensor, &axis)| tensor.shape()[axis]).collect();
    ensure!(
        lengths.iter().all(|&len| len == lengths[0]),
        Shape,
        "the scanned inputs have different lengths, {lengths:?}"
    );
    Ok((lengths[0], axes))
}

impl Scan {
    fn scan(&self, body: &dyn Body, own: &[TensorView], captured: &[Input], context: &Context) -> Result<Vec<Tensor>> {
        let (initial, scanned) = own.split_at(self.carried);
        let (trips, axes) = common_length(scanned, self.scanned.iter().map(|walk| walk.axis))?;
        let mut carried: Vec<Input> = initial.iter().cloned().map(Input::from).collect();
        let mut collected = vec![Vec::new(); self.collected.len()];
        for trip in 0..trips {
            context.check_interrupt()?;
            let slices = scanned.iter().zip(&self.scanned).zip(&axes).map(|((tensor, walk), &axis)| {
                tensor.clone().selected(axis, if walk.backwards { trips - 1 - trip } else { trip }).into()
            });
            let mut results =
                body.call(carried.into_iter().chain(slices).chain(captured.to_vec()).collect(), context)?;
            for (list, item) in collected.iter_mut().zip(results.drain(self.carried..)) {
                list.push(item.into_tensor()?);
            }
            carried = results.into_iter().map(Input::from).collect();
        }
        let stacks = collected.iter_mut().zip(&self.collected).map(|(items, (walk, fact))| {
            if walk.backwards {
                items.reverse();
            }
            stack(items, walk.axis, fact, context)
        });
        carried.into_iter().map(|value| value.into_value(context.cpu)?.into_tensor()).chain(stacks).collect()
    }
}

impl Control for Scan {
    const NAME: &str = "Scan";

    fn run(&self, bodies: &[Box<dyn Body>], call: &Call) -> Result<Vec<Value>> {
        let own = (0..self.carried + self.scanned.len()).map(|slot| call.input(slot)).collect::<Result<Vec<_>>>()?;
        let captured: Vec<Input> = inputs(call, own.len()..call.slots() - usize::from(self.has_lengths)).collect();
        if !self.batched {
            return Ok(self.scan(&*bodies[0], &own, &captured, call.context)?.into_iter().map(Value::from).collect());
        }
        let (batch, _) = common_length(&own, std::iter::repeat(0))?;
        ensure!(batch > 0, Shape, "the batch is empty");
        let lengths = self.has_lengths.then(|| call.input(call.slots() - 1)?.to_i64s()).transpose()?;
        let (steps, _) = common_length(&own[self.carried..], std::iter::repeat(1))?;
        let lengths = lengths.unwrap_or(vec![steps as i64; batch]);
        let fit = lengths.len() == batch && lengths.iter().all(|length| (0..=steps as i64).contains(length));
        ensure!(fit, Value, "sequence_lens is {lengths:?}, for {batch} sequences of {steps} steps");
        let mut outputs = vec![Vec::new(); call.output_count()];
        for (sample, &length) in lengths.iter().enumerate() {
            let part = |slot: usize| {
                let part = own[slot].clone().selected(0, sample);
                if slot < self.carried { part } else { part.narrowed(0, 0, length as usize) }
            };
            let results =
                self.scan(&*bodies[0], &(0..own.len()).map(part).collect::<Vec<_>>(), &captured, call.context)?;
            outputs.iter_mut().zip(results).for_each(|(list, item)| list.push(item));
        }
        for items in outputs.iter_mut().skip(self.carried) {
            pad_to(steps, items, call.context)?;
        }
        outputs
            .iter()
            .map(|items| Ok(stack(items, 0, &Fact::unranked(items[0].dtype()), call.context)?.into()))
            .collect()
    }
}

/// Extends the first axis of each of `items` to `steps` with zeros.
fn pad_to(steps: usize, items: &mut [Tensor], context: &Context) -> Result<()> {
    // A sample without steps cannot tell the sizes of a step's result.
    let mut shape = Dims::from_slice(items.iter().find(|item| item.shape()[0] > 0).unwrap_or(&items[0]).shape());
    shape[0] = steps;
    for item in items.iter_mut().filter(|item| item.shape()[0] < steps) {
        let (mut padded, len) = (Tensor::zeros(item.dtype(), &shape)?, item.shape()[0]);
        if let Some(target) = padded.view_mut().filter(|_| len > 0) {
            context.copy(&item.view(), target.narrowed(0, 0, len))?;
        }
        *item = padded;
    }
    Ok(())
}
