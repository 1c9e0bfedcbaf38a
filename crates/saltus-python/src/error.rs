//! Saltus's errors as the exceptions of `saltus.errors`.

use pyo3::{PyErr, PyResult, import_exception};
use saltus::Error;

import_exception!(saltus.errors, Cancelled);
import_exception!(saltus.errors, DeadlineExceeded);
import_exception!(saltus.errors, EPFail);
import_exception!(saltus.errors, Fail);
import_exception!(saltus.errors, InvalidArgument);
import_exception!(saltus.errors, InvalidGraph);
import_exception!(saltus.errors, InvalidProtobuf);
import_exception!(saltus.errors, NoSuchFile);
import_exception!(saltus.errors, NotImplemented);
import_exception!(saltus.errors, OutOfMemory);

/// Turns a Saltus error into the exception that ONNX Runtime would raise.
pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for saltus::Result<T> {
    #[inline]
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| exception(&error))
    }
}

fn exception(error: &Error) -> PyErr {
    let raise = match error.root() {
        Error::Io { cause, .. } | Error::MissingWeights { cause, .. }
            if cause.kind() == std::io::ErrorKind::NotFound =>
        {
            NoSuchFile::new_err
        }
        Error::InvalidModel(_) if in_node(error) => InvalidGraph::new_err,
        Error::InvalidModel(_) => InvalidProtobuf::new_err,
        Error::UnsupportedOperators(_) | Error::Unsupported(_) => NotImplemented::new_err,
        Error::UnknownInput { .. }
        | Error::UnknownOutput { .. }
        | Error::MissingInput { .. }
        | Error::InputMismatch { .. }
        | Error::OutputMismatch { .. }
        | Error::Value(_)
        | Error::Options(_) => InvalidArgument::new_err,
        Error::Memory(_) => OutOfMemory::new_err,
        Error::Device(_) => EPFail::new_err,
        Error::Cancelled => Cancelled::new_err,
        Error::DeadlineExceeded => DeadlineExceeded::new_err,
        _ => Fail::new_err,
    };
    raise(error.to_string())
}

fn in_node(error: &Error) -> bool {
    match error {
        Error::File { cause, .. } => in_node(cause),
        other => matches!(other, Error::Node { .. }),
    }
}
