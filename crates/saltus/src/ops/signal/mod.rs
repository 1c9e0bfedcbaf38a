//! Fourier transforms, and the windows and filter banks that go with them.

mod fourier;
mod mel;
mod plan;
mod window;

pub use fourier::{Dft, Stft};
pub use mel::MelWeights;
pub use window::CosineWindow;

use super::math::Cast;
use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::standard("BlackmanWindow", |node| window::build(node, [0.42, 0.5, 0.08])),
    Operator::standard("DFT", fourier::build_dft),
    Operator::standard("HammingWindow", window::build_hamming),
    Operator::standard("HannWindow", |node| window::build(node, [0.5, 0.5, 0.0])),
    Operator::standard("MelWeightMatrix", |node| apply_and_cast(node, |dtype| MelWeights { dtype })),
    Operator::standard("STFT", fourier::build_stft),
];

/// Adds an operator that gives `float32` or `float64`, and casts that to the type that the node asks for.
fn apply_and_cast<O: Op>(node: &mut NodeBuilder, op: impl FnOnce(DType) -> O) -> Result<Vec<ValueId>> {
    let dtype = node.attribute_or("output_datatype", DType::F32)?;
    let floats = node.apply(op(if dtype == DType::F64 { dtype } else { DType::F32 }))?[0];
    Ok(vec![Cast::if_needed(node, floats, dtype)?])
}
