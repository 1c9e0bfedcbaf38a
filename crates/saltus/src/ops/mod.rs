//! The operators: a module per family, each with a table that maps ONNX nodes onto them.

mod attribute;
mod builder;
mod registry;

pub mod attention;
pub mod control;
pub mod conv;
pub mod image;
pub mod index;
pub mod linalg;
pub mod loss;
pub mod math;
pub mod quant;
pub mod random;
pub mod recurrent;
pub mod shape;
pub mod signal;
pub mod text;

pub use attribute::{Attribute, FromAttribute};
pub use builder::NodeBuilder;
pub(crate) use builder::{Importer, Nested, WideTwins};
pub use registry::{Build, Operator, builtin};

/// What nearly every operator's file needs.
pub mod prelude {
    pub use saltus_kernels::{Cpu, Dims, Layout, View, ViewMut};

    pub use super::{NodeBuilder, Operator};
    pub use crate::graph::{Arrangement, Call, Halves, Kernel, Op, Precision, Prepare, Prepared, Role, ValueId};
    pub use crate::shape::{Dim, Fact, Facts, Kind, Shape, broadcast, resolve_axes, resolve_axis, unify};
    pub use crate::tensor::{DType, Element, Number, Tensor, TensorMut, TensorView};
    pub use crate::{Error, Result};
}
