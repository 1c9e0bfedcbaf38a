//! What can go wrong.

use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model did not load or run. Each message is complete, causes included.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages show what the fields mean")]
pub enum Error {
    /// A file could not be read or written.
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: std::io::Error },
    /// The file is not a valid ONNX model.
    #[error("{0}")]
    InvalidModel(String),
    /// The file that holds the model's external data could not be opened.
    #[error("cannot open the weights file {location:?}, which must be beside the model: {cause}")]
    MissingWeights { location: String, cause: std::io::Error },
    /// The model uses operators that are not registered; all of them are listed.
    #[error("unsupported operators: {}; a custom operator can be registered for each", .0.join(", "))]
    UnsupportedOperators(Vec<String>),
    /// The model is valid, but uses something else that Saltus lacks.
    #[error("{0}")]
    Unsupported(String),
    /// The model has no input of this name.
    #[error("the model has no input {name:?}; its inputs are {known:?}")]
    UnknownInput { name: String, known: Vec<String> },
    /// The model has no output of this name.
    #[error("the model has no output {name:?}; its outputs are {known:?}")]
    UnknownOutput { name: String, known: Vec<String> },
    /// A required input was left out.
    #[error("input {name:?} is missing: expected {expected}")]
    MissingInput { name: String, expected: String },
    /// An input has the wrong element type, rank or size.
    #[error("input {name:?}: expected {expected}, got {got}")]
    InputMismatch { name: String, expected: String, got: String },
    /// An output does not fit what the caller supplied or declared for it.
    #[error("output {name:?}: expected {expected}, got {got}")]
    OutputMismatch { name: String, expected: String, got: String },
    /// Shapes do not fit an operation.
    #[error("{0}")]
    Shape(String),
    /// Element types do not fit an operation.
    #[error("{0}")]
    Type(String),
    /// A value does not fit an operation, such as an index out of range.
    #[error("{0}")]
    Value(String),
    /// An allocation is over the memory limit, or the system refused it.
    #[error("out of memory: {0}")]
    Memory(String),
    /// The model is past one of the stated limits.
    #[error("{0}")]
    Limit(String),
    /// An option has a value that cannot be used.
    #[error("{0}")]
    Options(String),
    /// A device is missing, or failed.
    #[error("{0}")]
    Device(String),
    /// The run was cancelled.
    #[error("the run was cancelled")]
    Cancelled,
    /// The run went past its deadline.
    #[error("the run went past its deadline")]
    DeadlineExceeded,
    /// A fault in Saltus.
    #[error("internal error, please report it: {0}")]
    Internal(String),
    /// `cause` arose in one node.
    #[error("node {node:?} ({operator}): {cause}")]
    Node { node: String, operator: String, cause: Box<Error> },
    /// `cause` arose while loading one file.
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: Box<Error> },
}

impl Error {
    /// The error without the file and nodes that it arose in.
    pub fn root(&self) -> &Error {
        match self {
            Self::Node { cause, .. } | Self::File { cause, .. } => cause.root(),
            other => other,
        }
    }

    pub(crate) fn in_node(self, node: &str, operator: &str) -> Self {
        match self {
            Self::Cancelled | Self::DeadlineExceeded => self,
            cause => Self::Node { node: node.into(), operator: operator.into(), cause: Box::new(cause) },
        }
    }

    pub(crate) fn in_file(self, path: impl Into<PathBuf>) -> Self {
        Self::File { path: path.into(), cause: Box::new(self) }
    }

    pub(crate) fn io(path: impl Into<PathBuf>) -> impl FnOnce(std::io::Error) -> Self {
        |cause| Self::Io { path: path.into(), cause }
    }
}

/// Keeps unwinding from reaching the caller: an [`Error`] payload comes back as itself, a panic as a fault.
pub(crate) fn contain<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        let fault = Error::Internal(text.unwrap_or("a panic").into());
        Err(payload.downcast::<Error>().map_or(fault, |error| *error))
    })
}

/// Makes an error of a variant that holds a message: `error!(Shape, "…{x}")`.
macro_rules! error {
    ($variant:ident, $($message:tt)+) => { $crate::Error::$variant(format!($($message)+)) };
}

/// Returns an [`error!`].
macro_rules! bail {
    ($($error:tt)+) => { return Err(error!($($error)+)) };
}

/// Returns an [`error!`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            bail!($($error)+);
        }
    };
}
