//! What the operators of this family share: checking types, broadcasting shapes and following memory order.

use saltus_kernels::math::{Binary, Input};

use crate::ops::prelude::*;

/// Whether operators compute in `dtype`, once float16 and bfloat16 are widened.
pub(super) fn is_number(dtype: DType) -> bool {
    dtype.bits() >= 16 || matches!(dtype, DType::I8 | DType::U8)
}

pub(super) fn require_number(dtype: DType) -> Result<()> {
    ensure!(is_number(dtype), Type, "expected numbers of a standard type, got {dtype}");
    Ok(())
}

pub(super) fn require_float(dtype: DType) -> Result<()> {
    ensure!(is_number(dtype) && dtype.is_float(), Type, "expected floats of 16 bits or more, got {dtype}");
    Ok(())
}

/// The type that kernels see `dtype` as.
#[inline]
pub(super) fn as_number(dtype: DType) -> DType {
    if dtype == DType::Bool { DType::U8 } else { dtype }
}

/// A tensor of `dtype` with the shape that all `count` inputs broadcast to.
pub(super) fn broadcast_inputs(inputs: Facts, count: usize, dtype: DType) -> Result<Fact> {
    ensure!(inputs.slots() == count, InvalidModel, "expected {count} inputs, got {}", inputs.slots());
    let mut result = inputs.get(0)?.like(dtype);
    for slot in 1..count {
        match result.shape().zip(inputs.get(slot)?.shape()) {
            Some((shape, other)) if shape == other || other.is_empty() => {}
            Some((shape, other)) => result = Fact::new(dtype, broadcast(shape, other)?),
            None => result = Fact::unranked(dtype),
        }
    }
    Ok(result)
}

/// `result` with its contents, if it is shape arithmetic and `element` knows each from those of the inputs.
pub(super) fn track<const N: usize>(inputs: Facts, result: Fact, element: impl Fn([&Dim; N]) -> Option<Dim>) -> Fact {
    let contents = || {
        let is_known = |fact: &Fact| fact.symbolic().is_some() || fact.constant().is_some();
        let tracked = inputs.iter().all(|fact| !fact.dtype.is_float() && is_known(fact));
        let len = result.len().filter(|&len| tracked && len <= Fact::SMALL)?;
        let shape = result.sizes()?;
        let spread = |fact: &Fact| Some((fact.ints()?, Layout::contiguous(&fact.sizes()?).broadcast(&shape)?));
        let operands: Vec<_> = inputs.iter().map(spread).collect::<Option<_>>()?;
        (0..len).map(|at| element(std::array::from_fn(|n| &operands[n].0[operands[n].1.nth_position(at)]))).collect()
    };
    match contents() {
        None => result,
        ints => result.with_ints(ints),
    }
}

/// Takes inputs in any layout, and gives output 0 in the memory order of those that fill it, or wherever it is wanted.
pub(crate) fn follow_inputs(arrangement: &mut Arrangement) {
    arrangement.accept_all();
    arrangement.output_accepts(0, |_| true);
    let layouts = || (0..arrangement.slots()).filter_map(|slot| Some((slot, arrangement.input(slot)?)));
    if layouts().all(|(_, layout)| layout.is_contiguous()) {
        return;
    }
    let shape = arrangement.output_shape(0);
    let (row_major, channels_last) = ((0..shape.len()).collect::<Dims>(), Layout::channels_last_order(shape.len()));
    let candidates = layouts().filter_map(|(slot, layout)| {
        let spread = layout.broadcast(&shape)?;
        let distinct: usize = spread.axes().map(|(size, stride)| if stride == 0 { 1 } else { size }).product();
        let computed = arrangement.facts().optional(slot).is_some_and(|fact| fact.constant().is_none());
        let order = spread.order();
        let same_as = |other: &Dims| Layout::ordered(&shape, &order).is_ordered(other);
        // Where inputs disagree, the next reader most likely wants what convolutions give, or else rows.
        Some(((distinct, computed, same_as(&channels_last), same_as(&row_major)), order))
    });
    if let Some((_, order)) = candidates.max_by_key(|&(rank, _)| rank) {
        arrangement.output_order(0, &order);
    }
}

/// As [`follow_inputs`], for a kernel that can also write over any input.
pub(super) fn follow_or_overwrite(arrangement: &mut Arrangement) {
    follow_inputs(arrangement);
    (0..arrangement.slots()).for_each(|slot| arrangement.may_overwrite(slot));
}

/// An input as the kernels take it, even if the output has taken its place.
#[inline]
pub(super) fn operand<'a, T: Element>(call: &Call<'a>, slot: usize) -> Result<Input<'a, T>> {
    Ok(if call.overwritten() == Some(slot) { Input::Output } else { Input::View(call.input(slot)?.bits()?) })
}

/// Whether an input has strings, which kernels take and give in row-major order only.
pub(super) fn holds_strings(arrangement: &Arrangement) -> bool {
    arrangement.facts().iter().any(|fact| fact.dtype == DType::String)
}

/// The name of the variant that `$value` is.
macro_rules! variant_name {
    ($value:expr, $type:ident: $($variant:ident)* $(; $other:pat => $name:expr)?) => {
        match $value {
            $($type::$variant { .. } => stringify!($variant),)*
            $($other => $name)?
        }
    };
}
pub(super) use variant_name;

/// Adds `function(x, value)`.
pub(super) fn with_scalar(node: &mut NodeBuilder, function: Binary, x: ValueId, value: f64) -> Result<ValueId> {
    let value = node.scalar(value, node.fact(x).dtype)?;
    node.add(function, [x, value])
}

/// Adds `x`, raised to `low` and lowered to `high`.
pub(super) fn clamped(node: &mut NodeBuilder, x: ValueId, low: f64, high: f64) -> Result<ValueId> {
    let raised = with_scalar(node, Binary::Max, x, low)?;
    with_scalar(node, Binary::Min, raised, high)
}

/// Takes input 0 in any layout, and gives output 0 in the same memory order, or wherever it is wanted.
pub(crate) fn follow_first(arrangement: &mut Arrangement) {
    arrangement.accept(0);
    arrangement.output_accepts(0, |_| true);
    if let Some(x) = arrangement.input(0).filter(|x| !x.is_contiguous()) {
        arrangement.output_order(0, &x.order());
    }
}
