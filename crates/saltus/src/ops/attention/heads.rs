//! What the operators of this family share: tensors of `[batch, heads, positions, depth]`, and graphs that make them.

use crate::ops::index::Range;
use crate::ops::math::{Binary, Cast, Where};
use crate::ops::prelude::*;
use crate::ops::shape::{Reshape, ShapeOf, Split, Transpose};

/// The order of axes in which a position's heads lie side by side, as projections give and take them.
pub(super) const BY_POSITION: [usize; 4] = [0, 2, 1, 3];

pub(super) fn four_axes(fact: &Fact, name: &str) -> Result<[Dim; 4]> {
    let Some(shape) = fact.shape() else { return Ok(std::array::from_fn(|_| Dim::unknown())) };
    let shape = <&[Dim; 4]>::try_from(shape).map_err(|_| error!(Shape, "{name} must have 4 axes, but are {fact}"))?;
    Ok(shape.clone())
}

/// Takes an input as it is if the elements of its last axis are adjacent.
pub(super) fn accept_rows(arrangement: &mut Arrangement, slot: usize) {
    arrangement.accept_if(slot, |layout| layout.rank() == 0 || layout.is_unit_stride(layout.rank() - 1));
}

pub(super) fn broadcast_to(view: View<'_, f32>, shape: [usize; 4]) -> Result<View<'_, f32>> {
    if view.shape() == shape {
        return Ok(view);
    }
    let view = if shape[3] == 0 && view.rank() > 0 { view.clone().narrowed(view.rank() - 1, 0, 0) } else { view };
    view.broadcasted(&shape).ok_or_else(|| error!(Shape, "an input does not broadcast to {shape:?}"))
}

/// Adds a Reshape, in whose `shape` 0 keeps a size and -1 takes the rest.
pub(super) fn reshape(node: &mut NodeBuilder, value: ValueId, shape: &[i64]) -> Result<ValueId> {
    let shape = node.ints(shape);
    node.add(Reshape::To { allow_zero: false }, [value, shape])
}

pub(super) fn unsqueeze(node: &mut NodeBuilder, value: ValueId, axes: &[i64]) -> Result<ValueId> {
    let axes = node.ints(axes);
    node.add(Reshape::Unsqueeze, [value, axes])
}

/// Cuts an axis into parts of these sizes, or into equal ones.
pub(super) fn split<const N: usize>(
    node: &mut NodeBuilder,
    value: ValueId,
    axis: i64,
    sizes: Option<[usize; N]>,
) -> Result<[ValueId; N]> {
    let sizes = sizes.map(|sizes| node.ints(&sizes.map(|size| size as i64)));
    let parts = node.add_all(Split { axis, parts: N }, [Some(value), sizes])?;
    Ok(std::array::from_fn(|part| parts[part]))
}

/// From `[batch, positions, heads · depth]`.
pub(super) fn split_heads(node: &mut NodeBuilder, value: ValueId, heads: usize) -> Result<ValueId> {
    ensure!(heads > 0, InvalidModel, "the number of heads must be positive");
    let fact = node.fact(value);
    ensure!(fact.rank().is_none_or(|rank| rank == 3), Shape, "expected [batch, positions, channels], got {fact}");
    let split = reshape(node, value, &[0, 0, heads as i64, -1])?;
    node.add(Transpose::new(&BY_POSITION), [split])
}

/// To `[batch, positions, heads · depth]`.
pub(super) fn merge_heads(node: &mut NodeBuilder, value: ValueId) -> Result<ValueId> {
    let by_position = node.add(Transpose::new(&BY_POSITION), [value])?;
    reshape(node, by_position, &[0, 0, -1])
}

/// The sizes of some axes, as a list.
pub(super) fn sizes(node: &mut NodeBuilder, value: ValueId, axes: std::ops::Range<i64>) -> Result<ValueId> {
    node.add(ShapeOf { start: axes.start, end: axes.end, product: false }, [value])
}

/// The number of positions, as a scalar.
pub(super) fn position_count(node: &mut NodeBuilder, value: ValueId) -> Result<ValueId> {
    node.add(ShapeOf { start: 2, end: 3, product: true }, [value])
}

/// 0, 1, 2… up to `count`.
pub(super) fn count_up(node: &mut NodeBuilder, count: ValueId) -> Result<ValueId> {
    let [zero, one] = [0i64, 1].map(|number| node.constant(Tensor::scalar(number)));
    node.add(Range, [zero, count, one])
}

/// Applies `op` to an `int64` value and a number.
pub(super) fn with_integer(node: &mut NodeBuilder, op: impl Op, value: ValueId, number: i64) -> Result<ValueId> {
    let number = node.constant(Tensor::scalar(number));
    node.add(op, [value, number])
}

/// Integers of any type, one for each batch entry, as a list of `int64`.
pub(super) fn integer_list(node: &mut NodeBuilder, value: ValueId) -> Result<ValueId> {
    ensure!(node.fact(value).dtype.is_integer(), Type, "lengths must be integers, not {}", node.fact(value));
    let wide = Cast::if_needed(node, value, DType::I64)?;
    reshape(node, wide, &[-1])
}

/// Zero where `is_kept`, and `removed` elsewhere.
pub(super) fn bias_of(node: &mut NodeBuilder, is_kept: ValueId, removed: f32, dtype: DType) -> Result<ValueId> {
    let (zero, removed) = (node.scalar(0.0, dtype)?, node.scalar(removed.into(), dtype)?);
    node.add(Where, [is_kept, zero, removed])
}

/// The sum of those that are present.
pub(super) fn sum(node: &mut NodeBuilder, a: Option<ValueId>, b: Option<ValueId>) -> Result<Option<ValueId>> {
    a.zip(b).map_or(Ok(a.or(b)), |(a, b)| node.add(Binary::Add, [a, b]).map(Some))
}

/// A float attribute that zero leaves unset.
pub(super) fn nonzero(node: &mut NodeBuilder, name: &str) -> Result<Option<f32>> {
    Ok(node.attribute::<f32>(name)?.filter(|&value| value != 0.0))
}

/// Refuses a node that has any of these inputs.
pub(super) fn refuse_inputs(node: &NodeBuilder, inputs: &[(usize, &str)]) -> Result<()> {
    match inputs.iter().find(|(slot, _)| node.optional(*slot).is_some()) {
        Some((_, name)) => bail!(Unsupported, "input {name} is not supported"),
        None => Ok(()),
    }
}
