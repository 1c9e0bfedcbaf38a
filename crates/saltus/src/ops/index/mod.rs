//! Operators that pick, place or list elements by their positions.

mod gather;
mod pad;
mod range;

pub use gather::Gather;
pub use pad::{Pad, PadMode};
pub use range::Range;
use saltus_kernels::sample::{self, AxisMap};

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::standard("Gather", gather::build),
    Operator::standard("Pad", pad::build),
    Operator::standard("Range", range::build),
];

/// The entry of an axis of `size` that `index` names, counting from the end if it is negative.
#[inline]
pub fn resolve_index(index: i64, size: usize) -> Result<usize> {
    let entry = wrapped(index, size);
    if entry < size { Ok(entry) } else { Err(out_of_range(index, size)) }
}

/// As [`resolve_index`], but an index out of range gives an entry of at least `size`.
#[inline(always)]
fn wrapped(index: i64, size: usize) -> usize {
    usize::try_from(if index < 0 { index + size as i64 } else { index }).unwrap_or(usize::MAX)
}

#[cold]
fn out_of_range(index: i64, size: usize) -> Error {
    error!(Value, "index {index} is out of range for an axis of size {size}")
}

fn check_indices(indices: &Fact) -> Result<()> {
    ensure!(matches!(indices.dtype, DType::I32 | DType::I64), Type, "indices must be int32 or int64, not {indices}");
    Ok(())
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

/// Takes input 0 as it lies, and gives an output with its axes in the same order, or wherever the planner likes.
pub(crate) fn follow_input(arrangement: &mut Arrangement) {
    arrangement.accept(0);
    if let Some(input) = arrangement.input(0) {
        arrangement.output_order(0, &input.order());
    }
    arrangement.output_accepts(0, |_| true);
}
