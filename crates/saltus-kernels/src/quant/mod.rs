//! Quantised arithmetic.
//!
//! - [`Coding`] maps floats to bytes and back;
//! - [`IntegerWeights`] multiplies or convolves bytes by bytes, with exact sums on every instruction set;
//! - [`BlockMatrix`] multiplies floats by weights that stay in blocks of 4 or 8 bits.

mod block;
mod coding;
mod cut;
mod elementwise;
mod integer;

pub use block::{BlockEpilogue, BlockFormat, BlockMatrix, BlockWeights, Operands};
pub use coding::Coding;
pub use elementwise::{
    Table, combine, dequantize, dequantize_floats, look_up, quantize, quantize_floats, range_with_zero,
};
pub use integer::{Codes, IntegerEpilogue, IntegerWeights, Output, Residual};
