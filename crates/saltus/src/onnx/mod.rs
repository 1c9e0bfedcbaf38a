//! Reading ONNX files.

mod diagnose;
mod import;
mod model;
mod order;
mod proto;
mod signature;
mod tensor;
mod weights;

pub use import::{MAX_NESTING, MAX_NODES, OPSETS};
pub use model::{Metadata, Model};
pub use signature::{Port, PortDim};
pub use tensor::read_tensor;
