//! From a graph to results: compiling, planning memory, and running.

mod arena;
mod compile;
mod execute;
mod layouts;
mod memory;
mod options;
mod outputs;
mod placement;
mod plan;
mod program;
mod replay;
mod report;
mod session;

pub use options::{CancelToken, RunOptions, SessionOptions};
pub use outputs::Outputs;
pub use report::{Action, Report, StepReport};
pub use session::Session;
