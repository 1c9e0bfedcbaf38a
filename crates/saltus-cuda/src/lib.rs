//! Runs Saltus's models and tensors on NVIDIA GPUs.
//!
//! ```no_run
//! let session = saltus::SessionOptions::new().device(saltus_cuda::Cuda::new(0)?).load("model.onnx")?;
//! # Ok::<(), saltus::Error>(())
//! ```
//!
//! The crate builds with cargo alone. It loads the driver, NVRTC, cuBLASLt and cuDNN when a GPU is first asked for.

// Each module imports only those before it.
#[macro_use]
mod source;

mod driver;

mod kernels;

mod backend;

pub use backend::{Cuda, is_available, transfer};
pub use driver::search_in;
