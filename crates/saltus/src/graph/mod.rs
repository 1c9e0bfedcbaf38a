//! The graph, and what an operator must do to be part of one.

mod arrangement;
mod call;
mod context;
mod eval;
mod nodes;
mod op;

pub use arrangement::Arrangement;
pub(crate) use arrangement::Placement;
pub use call::Call;
pub(crate) use call::{Block, Operand};
pub use context::{Context, Precision};
pub use eval::evaluate;
pub(crate) use eval::{infer_checked, invoke};
pub use nodes::{Graph, Node, NodeId, ValueId};
pub use op::{Body, Halves, Kernel, Op, Prepare, Prepared, SameOp};
