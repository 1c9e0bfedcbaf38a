//! The native module `saltus._native`. ONNX Runtime's interface is built on it in `python/saltus`.

mod array;
mod device;
mod dlpack;
mod error;
mod held;
mod interrupt;
mod session;
mod value;

#[pyo3::pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use crate::{device::has_cuda, held::HeldValue, interrupt::CancelToken, session::Session};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
