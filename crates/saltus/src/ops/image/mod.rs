//! Operators that resample or rearrange images, and those of object detectors.

mod affine_grid;
mod blocks;
mod crop;
mod grid_sample;
mod interpolation;
mod regions;
mod resize;
mod suppression;
#[cfg(test)]
mod tests;

pub use affine_grid::AffineGrid;
pub use blocks::PixelShuffle;
pub use crop::CenterCropPad;
pub use grid_sample::{Beyond, GridSample};
pub use interpolation::{Coordinates, Interpolation, Rounding};
pub use regions::{Binning, RegionPool};
pub use resize::{AspectPolicy, Resize};
pub use suppression::NonMaxSuppression;

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::standard("AffineGrid", affine_grid::build),
    Operator::standard("CenterCropPad", crop::build),
    Operator::standard("DepthToSpace", |node| blocks::build(node, true)),
    Operator::standard("GridSample", grid_sample::build),
    Operator::standard("MaxRoiPool", regions::build_max_pool),
    Operator::standard("NonMaxSuppression", suppression::build),
    Operator::standard("Resize", resize::build),
    Operator::standard("RoiAlign", regions::build_align),
    Operator::standard("SpaceToDepth", |node| blocks::build(node, false)),
    Operator::standard("Upsample", resize::build_legacy),
];

/// Takes input 0 and gives output 0 without gaps, with the channels innermost.
fn channels_last(arrangement: &mut Arrangement) {
    let order = Layout::channels_last_order(arrangement.input(0).map_or(0, Layout::rank));
    arrangement.require_order(0, &order);
    arrangement.output_order(0, &order);
}

/// The elements of input 0 and output 0, as [`channels_last`] arranged them.
fn pixels<'a, T: Element>(input: &TensorView<'a>, output: TensorMut<'a>) -> Result<(&'a [T], &'a mut [T])> {
    let order = Layout::channels_last_order(input.rank());
    let (input, output) = (input.typed()?.permuted(&order).as_slice(), output.typed()?.permuted(&order).into_slice());
    Ok(input.zip(output).expect("arranged with the channels last"))
}
