//! The graph, and what an operator must do to be part of one.

mod arrangement;
mod backend;
mod call;
mod context;
mod eval;
mod nodes;
mod op;
mod prepare;

pub use arrangement::Arrangement;
pub(crate) use arrangement::Placement;
pub use backend::{Backend, Recording};
pub use call::Call;
pub(crate) use call::{Block, Operand};
pub use context::{Context, Precision};
pub use eval::evaluate;
pub(crate) use eval::{infer_checked, invoke, run_row_major};
pub use nodes::{Graph, Node, NodeId, ValueId};
pub use op::{Body, Halves, Kernel, Op, Role, SameOp};
pub(crate) use prepare::PackedWeights;
pub use prepare::{Prepare, Prepared};
