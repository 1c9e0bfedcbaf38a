//! Elementwise arithmetic, reductions, softmax and normalisation.

mod activation;
pub mod functions;

pub use activation::Activation;

pub use crate::with_activation;
