//! Views that change nothing, and chains of transposes.

use crate::ops::math::Cast;
use crate::ops::shape::{Concat, Expand, Reshape, Slice, Split, Transpose};
use crate::passes::prelude::*;

pub(super) fn drop_identity(patch: &mut Patch, node: &Node) -> Option<()> {
    let (op, input) = (&node.op, node.input(0)?);
    let (before, after) = (patch.fact(input), patch.fact(*node.outputs.first()?));
    let same_shape = || before.shape().is_some() && before.shape() == after.shape();
    let changes_nothing = if let Some(transpose) = op.downcast::<Transpose>() {
        transpose.permutation(before.rank()?).into_iter().eq(0..before.rank()?)
    } else if op.downcast::<Slice>().is_some() {
        same_shape() && Slice::ranges(Facts(&patch.facts(&node.inputs))).ok()??.iter().all(|range| range.step > 0)
    } else if op.downcast::<Cast>().is_some() {
        before.dtype == after.dtype && before.dtype.bits() >= 16
    } else if op.downcast::<Concat>().is_some() {
        node.inputs.len() == 1
    } else {
        let is_view = op.downcast::<Reshape>().is_some() || op.downcast::<Expand>().is_some();
        (is_view || op.downcast::<Split>().is_some_and(|split| split.parts == 1)) && same_shape()
    };
    require(changes_nothing)?;
    patch.replace(node.output(), input)
}

pub(super) fn merge_transposes(patch: &mut Patch, node: &Node) -> Option<()> {
    let outer = node.op.downcast::<Transpose>()?;
    let inner = patch.made_by::<Transpose>(node.input(0)?)?;
    let rank = patch.fact(inner.input(0)?).rank()?;
    let first = inner.op().permutation(rank);
    let axes: Vec<usize> = outer.permutation(rank).iter().map(|&axis| first[axis]).collect();
    let merged = patch.add(Transpose::new(&axes), [inner.input(0)])?;
    patch.replace(node.output(), merged)
}
