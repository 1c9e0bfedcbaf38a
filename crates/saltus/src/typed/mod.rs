//! Tensors whose shape, element type and device the compiler checks.
//!
//! ```
//! use saltus::typed::{Const, Tensor};
//!
//! saltus::dims!(Batch);
//!
//! let x: Tensor<(Batch, Const<3>)> = Tensor::ones((Batch(4), Const));
//! let weights = Tensor::from([[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]]);
//! let y: Tensor<(Batch, Const<2>)> = (x.matmul(&weights) + 0.5).softmax::<1>();
//! assert_eq!(y.sum::<1>().to_vec(), [1.0; 4]);
//! ```
//!
//! Every method is a set of bounds around one call of the operators that models run on. What the types cannot decide
//! is checked at run time. Operators, comparisons and `matmul` then panic, and each has a `try_` method that returns
//! the [`Error`](crate::Error) instead; every other method that can meet a misfit returns a `Result`. Methods that
//! return no `Result` panic if memory runs out or a device fails.

#[cfg(feature = "ndarray")]
mod arrays;
mod create;
mod device;
mod direct;
mod eager;
mod element;
mod elementwise;
mod image;
mod index;
mod join;
mod layers;
mod operand;
mod operators;
mod reduce;
mod session;
mod shape;
mod tensor;
mod views;

pub use device::{Device, SameDevice};
pub use element::{Float, Logical, Numeric, Primitive, SameElement};
pub use image::Window;
pub use index::{Ranges, Span};
pub use operand::Operand;
pub use session::{Session, Tensors};
pub use shape::*;
pub use tensor::Tensor;

pub use crate::ops::image::{Interpolation, Rounding};
pub use crate::ops::index::PadMode;
pub use crate::tensor::Scalar;
