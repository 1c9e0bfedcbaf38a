//! Untyped tensors: element types, storage, owned tensors and borrowed views.

#[macro_use]
mod element;

#[cfg(feature = "ndarray")]
mod array;
mod convert;
mod display;
mod dtype;
mod growth;
pub mod minifloat;
#[cfg(feature = "npy")]
pub mod npy;
mod owned;
mod recycle;
#[cfg(feature = "safetensors")]
pub mod safetensors;
mod scalar;
mod storage;
mod value;
mod view;

pub(crate) use convert::sub_byte;
pub use convert::{Narrowing, Rounding, convert, convert_with};
pub use dtype::DType;
pub use element::{Element, Number};
pub use owned::Tensor;
pub(crate) use recycle::Recycler;
pub use scalar::Scalar;
pub use storage::{Device, ForeignMemory};
pub(crate) use storage::{INLINE_FLOATS, Source, Storage, byte_size, system_memory};
pub use value::{Input, Sequence, Value};
pub use view::{TensorMut, TensorView, copy};
