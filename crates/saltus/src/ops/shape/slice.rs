//! Slice: a view, unless a step is negative.

use crate::ops::prelude::*;

/// Takes ranges of input 0. The other inputs are the starts, the ends, and optionally the axes and the steps.
#[derive(Clone, Debug, PartialEq)]
pub struct Slice;

/// The entries that a [`Slice`] takes of one axis.
#[derive(Clone, Debug, PartialEq)]
pub struct SliceRange {
    /// The axis.
    pub axis: usize,
    /// The first entry.
    pub start: Dim,
    /// How many there are.
    pub len: Dim,
    /// The distance from one to the next.
    pub step: i64,
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let (starts, ends) = (node.input_or_ints(1, "starts")?, node.input_or_ints(2, "ends")?);
    let inputs = [node.optional(0), starts, ends, node.input_or_ints(3, "axes")?, node.optional(4)];
    node.add_all(Slice, inputs)
}

/// `index`, counted from the end if negative, within `low..=high`; `None` if its sign is not known.
fn clamped(index: &Dim, size: &Dim, low: i64, high: &Dim) -> Option<Dim> {
    // Exporters write "to the end" as a huge number, which no symbolic size is taken to reach.
    const HUGE: i64 = 1 << 62;
    let from_start = match index.known() {
        Some(HUGE..) => return Some(high.clone()),
        Some(index) if index <= -HUGE => low.into(),
        _ if index.is_at_least(0) => index.clone(),
        _ if (Dim::from(-1) - index).is_at_least(0) => index + size,
        _ => return None,
    };
    Some(from_start.at_least(low).at_most(high))
}

fn range(axis: usize, size: &Dim, start: &Dim, end: &Dim, step: i64) -> SliceRange {
    let bounds = match step > 0 {
        true => clamped(start, size, 0, size).zip(clamped(end, size, 0, size)),
        false => clamped(start, size, 0, &(size - 1)).zip(clamped(end, size, -1, &(size - 1))),
    };
    let Some((start, end)) = bounds else {
        return SliceRange { axis, start: Dim::unknown(), len: Dim::unknown(), step };
    };
    let distance = if step > 0 { end - &start } else { &start - end };
    let step = step.clamp(-(1 << 61), 1 << 61);
    SliceRange { axis, start, len: distance.at_least(0).div_ceil(step.abs()), step }
}

impl Slice {
    /// What a slice with these inputs takes; `None` if the rank, the axes or the steps are not known.
    pub fn ranges(inputs: Facts) -> Result<Option<Vec<SliceRange>>> {
        let (starts, ends) = (super::listed_sizes(inputs.get(1)?)?, super::listed_sizes(inputs.get(2)?)?);
        let (Some(shape), Some(starts), Some(ends)) = (inputs.get(0)?.shape(), starts, ends) else { return Ok(None) };
        let count = starts.len();
        let axes = inputs.optional(3).map_or(Some((0..count as i64).collect()), Fact::i64s);
        let steps = inputs.optional(4).map_or(Some(vec![1; count]), Fact::i64s);
        let (Some(axes), Some(steps)) = (axes, steps) else { return Ok(None) };
        let equal = [ends.len(), axes.len(), steps.len()] == [count; 3];
        ensure!(equal, Shape, "starts {starts:?}, ends {ends:?}, axes {axes:?} and steps {steps:?} differ in length");
        ensure!(!steps.contains(&0), Value, "steps {steps:?} hold a zero");
        let axes = resolve_axes(&axes, shape.len())?;
        Ok(Some((0..count).map(|i| range(axes[i], &shape[axes[i]], &starts[i], &ends[i], steps[i])).collect()))
    }
}

/// The entries that `ranges` take of `input`, in ascending order, and the axes along which they are wanted reversed.
fn forwards(input: &Layout, ranges: &[SliceRange]) -> Option<(Layout, Dims)> {
    let (mut layout, mut reversed) = (input.clone(), Dims::new());
    for range in ranges {
        let (len, step) = (range.len.size()?, range.step.unsigned_abs() as usize);
        let mut start = if len == 0 { 0 } else { range.start.size()? };
        if range.step < 0 && len > 1 {
            start -= (len - 1) * step;
            reversed.push(range.axis);
        }
        layout = layout.slice(range.axis, start, len, step);
    }
    Some((layout, reversed))
}

/// The positions in `layout` of its elements in row-major order, walking the `reversed` axes backwards.
fn positions(layout: &Layout, reversed: &[usize], axes: usize) -> Vec<usize> {
    layout.axes().take(axes).enumerate().fold(vec![layout.offset()], |outer, (axis, (size, stride))| {
        let entry = |index: usize| stride * if reversed.contains(&axis) { size - 1 - index } else { index };
        outer.iter().flat_map(|base| (0..size).map(move |index| base + entry(index))).collect()
    })
}

fn copy_reversed<T: Element>(cpu: Cpu, input: &[T], layout: &Layout, reversed: &[usize], output: &mut [T]) {
    let last = layout.rank() - 1;
    let (len, stride) = (layout.shape()[last], layout.strides()[last]);
    let rows = positions(layout, reversed, last);
    let rows_per_task = 4096usize.div_ceil(len);
    cpu.for_work(output.len()).for_each_chunk(output, rows_per_task * len, |task, chunk| {
        for (row, &start) in chunk.chunks_mut(len).zip(&rows[task * rows_per_task..]) {
            let source = &input[start..=start + (len - 1) * stride];
            match (reversed.contains(&last), stride.max(1)) {
                (false, 1) => row.clone_from_slice(source),
                (true, 1) => row.iter_mut().zip(source.iter().rev()).for_each(|(to, from)| to.clone_from(from)),
                (false, _) => {
                    row.iter_mut().zip(source.iter().step_by(stride)).for_each(|(to, from)| to.clone_from(from))
                }
                (true, _) => {
                    row.iter_mut().rev().zip(source.iter().step_by(stride)).for_each(|(to, from)| to.clone_from(from))
                }
            }
        }
    });
}

impl Op for Slice {
    fn name(&self) -> &str {
        "Slice"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let data = inputs.get(0)?;
        let Some(shape) = data.shape() else { return Ok(vec![Fact::unranked(data.dtype)]) };
        let Some(ranges) = Self::ranges(inputs)? else { return Ok(vec![Fact::with_rank(data.dtype, shape.len())]) };
        let mut sliced = Shape::from(shape);
        ranges.iter().for_each(|range| sliced[range.axis] = range.len.clone());
        let ints = data.symbolic().zip(data.sizes()).and_then(|(ints, sizes)| {
            let (layout, reversed) = forwards(&Layout::contiguous(&sizes), &ranges)?;
            Some(positions(&layout, &reversed, sizes.len()).into_iter().map(|at| ints[at].clone()).collect())
        });
        Ok(vec![Fact::new(data.dtype, sliced).with_ints(ints)])
    }

    fn role(&self, inputs: Facts) -> Role {
        let goes_forwards = |steps: &Fact| steps.i64s().is_some_and(|steps| steps.iter().all(|&step| step > 0));
        if inputs.optional(4).is_none_or(goes_forwards) { Role::View } else { Role::Compute }
    }

    fn halves(&self) -> Halves {
        Halves::Either
    }
}

impl Kernel for Slice {
    fn arrange(&self, arrangement: &mut Arrangement) {
        let ranges = Self::ranges(arrangement.facts()).ok().flatten();
        let taken = arrangement.input(0).zip(ranges).and_then(|(input, ranges)| forwards(input, &ranges));
        if let Some((layout, _)) = taken.filter(|(_, reversed)| reversed.is_empty()) {
            arrangement.accept_all();
            arrangement.view(0, layout);
        }
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let input = call.input(0)?;
        let mut facts = vec![Some(Fact::of(&input.clone().into()))];
        for slot in 1..call.slots() {
            facts.push(call.optional(slot).map(|list| call.context.keep(&list)).transpose()?.map(Fact::from));
        }
        let ranges = Self::ranges(Facts(&facts.iter().map(Option::as_ref).collect::<Vec<_>>()))?;
        let taken = ranges.and_then(|ranges| forwards(&Layout::contiguous(input.shape()), &ranges));
        let (layout, reversed) = taken.ok_or_else(super::reshape::undecided)?;
        let (cpu, output) = (call.cpu(), call.output(0)?);
        dispatch_width!(input.dtype(), T => copy_reversed::<T>(cpu, input.as_bits()?, &layout, &reversed, output.into_bits()?));
        Ok(())
    }
}
