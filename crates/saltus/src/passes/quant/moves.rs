//! Operators that only move or choose elements work on codes, which are smaller than their values.

use super::coded::{decoded, quantises};
use crate::ops::conv::{Pool, Pooling};
use crate::ops::image::{Interpolation, Resize};
use crate::ops::index::Gather;
use crate::ops::quant::{Dequantize, Granularity, Quantize};
use crate::ops::shape::{Concat, Reshape, Slice, Split, Transpose};
use crate::passes::prelude::*;

/// Whether every element of the results is an element of input 0, chosen in a way that scaling does not change.
fn only_chooses(node: &Node) -> bool {
    let op = &node.op;
    let is_view = op.downcast::<Transpose>().is_some() || op.downcast::<Reshape>().is_some();
    let is_part =
        op.downcast::<Slice>().is_some() || op.downcast::<Split>().is_some() || op.downcast::<Gather>().is_some();
    let repeats =
        |resize: &Resize| matches!(resize.interpolation, Interpolation::Nearest(_)) && node.input(1).is_none();
    is_view
        || is_part
        || op.downcast().is_some_and(repeats)
        || op.downcast().is_some_and(|it: &Pool| it.pooling == Pooling::Max)
}

/// `move(dequantize(x))` is `dequantize(move(x))`.
pub(super) fn move_codes(patch: &mut Patch, node: &Node) -> Option<()> {
    let values = node.input(0).filter(|_| only_chooses(node))?;
    let ((codes, _), source) = (decoded(patch, values)?, patch.producer(values)?);
    let is_requantised = |&output: &ValueId| patch.read_by::<Quantize>(output).count() == patch.uses(output);
    require(patch.uses(values) == 1 || patch.constant(codes).is_some() || node.outputs.iter().all(is_requantised))?;
    let inputs = [Some(codes)].into_iter().chain(node.inputs[1..].iter().copied()).collect();
    let moved = patch.graph.add_node(node.op.clone(), inputs).ok()?;
    node.outputs.iter().zip(moved).try_for_each(|(&old, moved)| {
        let new = patch.add(Dequantize(Granularity::TENSOR), [Some(moved), source.input(1), source.input(2)])?;
        patch.replace(old, new)
    })
}

/// The Dequantize that makes input 0 of `node` from constant codes, with their sizes and its axis.
fn dequantised_weights(patch: &Patch, node: &Node) -> Option<(Matched<Dequantize>, Vec<usize>, usize)> {
    let source = patch.made_by::<Dequantize>(node.input(0)?)?;
    let shape = patch.constant(source.input(0)?)?.shape().to_vec();
    let axis = resolve_axis(source.op().0.axis, shape.len()).ok()?;
    Some((source, shape, axis))
}

/// The codes, the scales and the zero points of `source`, after `change` of the codes and of whatever has their rank.
fn changed_inputs(
    patch: &mut Patch,
    source: &Node,
    rank: usize,
    mut change: impl FnMut(&mut Patch, ValueId) -> Option<ValueId>,
) -> Option<Vec<Option<ValueId>>> {
    let mut inputs = source.inputs.clone();
    for (slot, input) in inputs.iter_mut().flatten().enumerate() {
        if slot == 0 || patch.fact(*input).rank()? == rank && patch.fact(*input).len()? != 1 {
            *input = change(patch, *input)?;
        }
    }
    Some(inputs)
}

/// As [`move_codes`], for a transpose of weights with many scales.
pub(super) fn transpose_weights(patch: &mut Patch, node: &Node) -> Option<()> {
    let transpose = node.op.downcast::<Transpose>()?;
    let (source, shape, axis) = dequantised_weights(patch, node)?;
    let axis = transpose.permutation(shape.len()).iter().position(|&from| from == axis)? as i64;
    let inputs = changed_inputs(patch, &source, shape.len(), |patch, input| patch.add(transpose.clone(), [input]))?;
    let values = patch.add(Dequantize(Granularity { axis, ..source.op().0 }), inputs)?;
    patch.replace(node.output(), values)
}

/// As [`move_codes`], for rows of a table with many scales.
pub(super) fn gather_first(patch: &mut Patch, node: &Node) -> Option<()> {
    let (gather, indices) = (node.op.downcast::<Gather>().filter(|gather| gather.axis == 0)?, node.input(1)?);
    let (source, shape, axis) = dequantised_weights(patch, node)?;
    let (&[entries, width], mut block, mut source) = (&shape[..], source.op().0.block, Node::clone(&source)) else {
        return None;
    };
    if axis == 0 {
        // A scale for each row is a scale for each block as long as a row.
        require(block == 0 && width > 0)?;
        block = width;
        for parameter in source.inputs[1..].iter_mut().flatten() {
            *parameter = patch.reshape(*parameter, &[-1, 1])?;
        }
    }
    let rows = |patch: &mut Patch, part| {
        require(patch.fact(part).size(0) == Some(entries)).and_then(|()| patch.add(gather.clone(), [part, indices]))
    };
    let inputs = changed_inputs(patch, &source, 2, rows)?;
    let values = patch.add(Dequantize(Granularity { axis: -1, block }), inputs)?;
    patch.replace(node.output(), values)
}

/// `quantize(concat(parts))` is `concat(quantize(part)…)`, where other rules then find the parts' own codes.
pub(super) fn quantise_parts(patch: &mut Patch, node: &Node) -> Option<()> {
    quantises(patch, node)?;
    let concat = patch.made_only_for_reader::<Concat>(node.input(0)?)?;
    let op = Quantize::to(patch.fact(node.output()).dtype);
    let parts: Option<Vec<_>> =
        concat.inputs.iter().map(|&part| patch.add(op, [part, node.input(1), node.input(2)])).collect();
    let codes = patch.add(concat.op().clone(), parts?)?;
    patch.replace(node.output(), codes)
}
