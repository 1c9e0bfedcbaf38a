//! The native module `saltus._native`. ONNX Runtime's interface is built on it in `python/saltus`.

mod array;
mod dlpack;
mod error;
mod interrupt;
mod session;
mod value;

#[pyo3::pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use crate::{interrupt::CancelToken, session::Session, value::HeldValue};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
