//! Operators that pick, place or list elements by their positions.

mod addressing;
mod cache;
mod diagonal;
mod filter;
mod gather;
mod one_hot;
mod pad;
mod pick;
mod range;
mod reverse;
mod scatter;
mod tile;
mod top_k;
mod unique;

use std::borrow::Cow;

pub use addressing::Addressing;
pub use cache::TensorScatter;
pub use diagonal::{EyeLike, Trilu};
pub use filter::{Compress, NonZero};
pub use gather::Gather;
pub use one_hot::OneHot;
pub use pad::{Pad, PadMode};
pub use pick::Pick;
pub use range::Range;
pub use reverse::ReverseSequence;
use saltus_kernels::sample::{self, AxisMap};
pub use scatter::{Combine, Scatter};
pub use tile::Tile;
pub use top_k::TopK;
pub use unique::Unique;

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::standard("Compress", filter::build_compress),
    Operator::standard("EyeLike", diagonal::build_eye),
    Operator::standard("Gather", gather::build),
    Operator::standard("GatherElements", pick::build_elements),
    Operator::standard("GatherND", pick::build_slices),
    Operator::standard("NonZero", |node| node.apply(NonZero)),
    Operator::standard("OneHot", one_hot::build),
    Operator::standard("Pad", pad::build),
    Operator::standard("Range", range::build),
    Operator::standard("ReverseSequence", reverse::build),
    Operator::standard("Scatter", scatter::build_elements),
    Operator::standard("ScatterElements", scatter::build_elements),
    Operator::standard("ScatterND", scatter::build_slices),
    Operator::standard("TensorScatter", cache::build),
    Operator::standard("Tile", |node| node.apply(Tile)),
    Operator::standard("TopK", top_k::build),
    Operator::standard("Trilu", diagonal::build_trilu),
    Operator::standard("Unique", unique::build),
];

/// About how many elements one task of a threaded loop takes.
const TASK_LEN: usize = 8 << 10;

/// The entry of an axis of `size` that `index` names, counting from the end if it is negative.
#[inline(always)]
pub fn resolve_index(index: i64, size: usize) -> Result<usize> {
    let entry = if index < 0 { index + size as i64 } else { index } as u64;
    if entry < size as u64 { Ok(entry as usize) } else { Err(out_of_range(index, size)) }
}

#[cold]
pub(crate) fn out_of_range(index: i64, size: usize) -> Error {
    error!(Value, "index {index} is out of range for an axis of size {size}")
}

pub(crate) fn check_indices(indices: &Fact) -> Result<()> {
    ensure!(matches!(indices.dtype, DType::I32 | DType::I64), Type, "indices must be int32 or int64, not {indices}");
    Ok(())
}

/// The elements of a row-major integer tensor, copied only if they are not `int64`.
pub(crate) fn index_list<'a>(indices: &TensorView<'a>) -> Result<Cow<'a, [i64]>> {
    Ok(match indices.dtype() {
        DType::I64 => indices.as_slice()?.into(),
        DType::I32 => indices.as_slice::<i32>()?.iter().map(|&index| i64::from(index)).collect(),
        _ => indices.to_i64s()?.into(),
    })
}

/// Refuses a parameter that does not have exactly one element.
pub(crate) fn check_scalar(name: &str, fact: &Fact) -> Result<()> {
    ensure!(fact.len().is_none_or(|len| len == 1), Shape, "{name} must be a scalar, but is {fact}");
    Ok(())
}

/// The size that a scalar input gives.
pub(crate) fn scalar_size(name: &str, fact: &Fact) -> Result<Dim> {
    check_scalar(name, fact)?;
    let size = fact.ints().and_then(|mut ints| ints.pop()).or_else(|| Some((fact.single()? as i64).into()));
    let negative = size.as_ref().and_then(Dim::known).filter(|&size| size < 0);
    negative.map_or(Ok(size.map_or_else(Dim::unknown, as_size)), |size| bail!(Value, "{name} cannot be {size}"))
}

/// `integer`, unless it may be so negative that it cannot stand for a size.
pub(crate) fn as_size(integer: Dim) -> Dim {
    if integer.lower_bound().is_some() { integer } else { Dim::unknown() }
}

/// The sizes of an input that must have `N` axes.
pub(crate) fn sizes_of<const N: usize>(name: &str, fact: &Fact) -> Result<[Dim; N]> {
    ensure!(fact.rank().is_none_or(|rank| rank == N), Shape, "{name} must have {N} axes, but is {fact}");
    Ok(std::array::from_fn(|axis| fact.shape().map_or_else(Dim::unknown, |shape| shape[axis].clone())))
}

/// Whether `fact` could have this shape.
pub(crate) fn could_be(fact: &Fact, shape: &[Dim]) -> bool {
    fact.agrees_with(&Fact::new(fact.dtype, shape))
}

/// The axes that are listed, or all of them if there is no list.
pub(crate) fn listed_axes(axes: Option<&[i64]>, rank: usize) -> Result<Dims> {
    axes.map_or_else(|| Ok((0..rank).collect()), |axes| resolve_axes(axes, rank))
}

/// The order of `rank` axes that moves `axis` to the end.
pub(crate) fn with_last(axis: usize, rank: usize) -> Dims {
    (0..rank).filter(|&other| other != axis).chain([axis]).collect()
}

/// An integer that sorts as `value` does. Both zeros are equal, and NaN is the greatest.
#[inline]
pub(crate) fn sort_key<T: Number>(value: T) -> u64 {
    const SIGN: u64 = 1 << 63;
    if const { T::DTYPE.is_integer() } {
        return value.to_i64() as u64 ^ if const { T::DTYPE.is_signed_integer() } { SIGN } else { 0 };
    }
    match value.to_f64() + 0.0 {
        value if value.is_nan() => u64::MAX,
        value => value.to_bits() ^ ((value.to_bits() as i64 >> 63) as u64 | SIGN),
    }
}

/// The places of `keys` from the least to the greatest, and equal ones in turn. Callers share one copy of a sort.
pub(crate) fn order_by(keys: impl Iterator<Item = usize>) -> impl Iterator<Item = usize> {
    let mut numbered: Vec<(usize, usize)> = keys.zip(0..).collect();
    numbered.sort_unstable();
    numbered.into_iter().map(|(_, place)| place)
}

/// Copies `input` to `output` through `maps`. Elements outside it are the one in `fill`, or else zero.
pub(crate) fn remap(
    cpu: Cpu,
    input: &TensorView,
    maps: &[(usize, AxisMap)],
    fill: Option<TensorView>,
    output: TensorMut,
) -> Result<()> {
    let maps: smallvec::SmallVec<[_; 4]> = maps.iter().map(|(axis, map)| (*axis, map)).collect();
    dispatch_width!(input.dtype(), T => {
        let fill = fill.map(|fill| fill.bits::<T>()).transpose()?.and_then(|fill| fill.iter().next().cloned());
        sample::remap::<T>(cpu, input.bits()?, &maps, &fill.unwrap_or_default(), output.bits()?);
    });
    Ok(())
}
