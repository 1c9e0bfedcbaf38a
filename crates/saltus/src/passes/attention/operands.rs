//! Small patterns that the rules of this family share.

use crate::ops::math::Binary;
use crate::ops::shape::{Reshape, Transpose};
use crate::passes::prelude::*;

/// The operands of `node`, if it applies `op`.
pub(super) fn binary(node: &Node, op: Binary) -> Option<[ValueId; 2]> {
    require(node.op.downcast() == Some(&op))?;
    Some([node.input(0)?, node.input(1)?])
}

pub(super) fn either_order([a, b]: [ValueId; 2]) -> impl Iterator<Item = [ValueId; 2]> {
    [[a, b], [b, a]].into_iter()
}

/// The node that computes `value` for its one reader.
pub(super) fn sole_source(patch: &Patch, value: ValueId) -> Option<std::sync::Arc<Node>> {
    patch.producer(value).filter(|_| patch.uses(value) == 1)
}

/// The number that `constant` holds, unless it would add axes to `other`.
pub(super) fn number(patch: &Patch, constant: ValueId, other: ValueId) -> Option<f32> {
    let fact = patch.fact(constant);
    require(fact.rank()? <= patch.fact(other).rank()?)?;
    Some(fact.single()? as f32)
}

/// The operand and the factor, if `node` multiplies or divides by a positive number.
pub(super) fn scaled(patch: &Patch, node: &Node) -> Option<(ValueId, f32)> {
    let (value, factor) = match binary(node, Binary::Div) {
        Some([value, divisor]) => (value, number(patch, divisor, value)?.recip()),
        None => either_order(binary(node, Binary::Mul)?).find_map(|[a, b]| Some((a, number(patch, b, a)?)))?,
    };
    (factor.is_normal() && factor > 0.0).then_some((value, factor))
}

/// Whether `axis` is the last of `value`.
pub(super) fn is_last_axis(patch: &Patch, axis: i64, value: ValueId) -> bool {
    axis == -1 || patch.fact(value).rank().is_some_and(|rank| axis + 1 == rank as i64)
}

/// The operand, if `node` exchanges its last two axes.
pub(super) fn transposed(patch: &Patch, node: &Node) -> Option<ValueId> {
    let rank = patch.fact(node.output()).rank()?;
    require(node.op.downcast::<Transpose>()?.permutation(rank) == Transpose::last_two(rank).permutation(rank))?;
    node.input(0)
}

pub(super) fn transpose(patch: &mut Patch, value: ValueId) -> Option<ValueId> {
    patch.add(Transpose::last_two(patch.fact(value).rank()?), [value])
}

/// `value` with leading axes added or removed until it has `rank`.
pub(super) fn with_rank(patch: &mut Patch, value: ValueId, rank: usize) -> Option<ValueId> {
    let present = patch.fact(value).rank()?;
    if present == rank {
        return Some(value);
    }
    let axes = patch.ints(&(0..present.abs_diff(rank) as i64).collect::<Vec<_>>());
    patch.add(if present < rank { Reshape::Unsqueeze } else { Reshape::Squeeze }, [value, axes])
}

/// Some exporters transpose keys as a stack of matrices, which takes a copy of heads that lie side by side.
pub(super) fn transpose_unflattened(patch: &mut Patch, node: &Node) -> Option<()> {
    node.op.downcast::<Reshape>()?;
    let stack = transposed(patch, &*patch.producer(node.input(0)?)?)?;
    let source = patch.made_by::<Reshape>(stack)?.input(0)?;
    let [before, stacked, after] = [source, stack, node.output()].map(|value| patch.fact(value).shape());
    let ((leading, [rows, columns]), (new_leading, last)) = (before?.split_last_chunk()?, after?.split_last_chunk()?);
    require(stacked?.ends_with(&before?[leading.len()..]) && leading == new_leading)?;
    require(*last == [columns.clone(), rows.clone()])?;
    let direct = transpose(patch, source)?;
    patch.replace(node.output(), direct)
}
