//! Saltus runs ONNX models, and gives the code around them tensors whose shapes the compiler checks.
//!
//! ```no_run
//! use saltus::{Session, TensorView};
//!
//! let session = Session::load("model.onnx")?;
//! let pixels = vec![0.5f32; 3 * 224 * 224];
//! let outputs = session.run([("image", TensorView::new(&pixels, &[1, 3, 224, 224])?)])?;
//! let logits: &[f32] = outputs.tensor("logits")?.as_slice()?;
//! # Ok::<(), saltus::Error>(())
//! ```
//!
//! [`Session`] is the place to start, and [`typed`] has the checked tensors. [`graph`] and [`ops`] are for building
//! graphs and adding operators.

// Each module imports only those before it.
#[macro_use]
mod error;

#[macro_use]
pub mod tensor;

pub mod shape;

pub mod graph;

pub mod ops;

pub mod onnx;

mod passes;

pub mod runtime;

pub mod typed;

#[cfg(test)]
mod testing;

pub use error::{Error, Result};
pub use graph::{Backend, Precision};
pub use half::{bf16, f16};
pub use onnx::{Metadata, Model, Port, PortDim};
pub use runtime::{CancelToken, Outputs, RunOptions, Session, SessionOptions};
pub use saltus_kernels::{Cpu, Isa, Layout};
pub use tensor::{DType, Device, Element, Input, Scalar, Tensor, TensorMut, TensorView, Value};
