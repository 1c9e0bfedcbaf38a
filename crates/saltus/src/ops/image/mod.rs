//! Operators that resample or rearrange images, and those of object detectors.

mod interpolation;
mod resize;

pub use interpolation::{Coordinates, Interpolation, Rounding};
pub use resize::{AspectPolicy, Resize};

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] =
    &[Operator::standard("Resize", resize::build), Operator::standard("Upsample", resize::build_legacy)];
