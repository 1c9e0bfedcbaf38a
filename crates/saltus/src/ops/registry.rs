//! The table from ONNX's operator names to the code that builds them.

use super::*;
use crate::Result;
use crate::graph::ValueId;

/// Adds the nodes that stand for one ONNX node, and returns the values of its outputs.
pub type Build = fn(&mut NodeBuilder) -> Result<Vec<ValueId>>;

/// An ONNX operator, in all its versions.
#[derive(Clone, Copy, Debug)]
pub struct Operator {
    /// Its domain; empty for the standard one.
    pub domain: &'static str,
    /// Its name.
    pub name: &'static str,
    /// How to build it.
    pub build: Build,
}

impl Operator {
    /// An operator of any domain.
    pub const fn new(domain: &'static str, name: &'static str, build: Build) -> Self {
        Self { domain, name, build }
    }

    /// An operator of the standard domain.
    pub const fn standard(name: &'static str, build: Build) -> Self {
        Self::new("", name, build)
    }

    /// An operator of `com.microsoft`.
    pub const fn microsoft(name: &'static str, build: Build) -> Self {
        Self::new("com.microsoft", name, build)
    }
}

const FAMILIES: &[&[Operator]] = &[
    attention::OPERATORS,
    control::OPERATORS,
    conv::OPERATORS,
    image::OPERATORS,
    index::OPERATORS,
    linalg::OPERATORS,
    loss::OPERATORS,
    math::OPERATORS,
    quant::OPERATORS,
    random::OPERATORS,
    recurrent::OPERATORS,
    shape::OPERATORS,
    signal::OPERATORS,
    text::OPERATORS,
];

/// Every operator that Saltus comes with.
pub fn builtin() -> impl Iterator<Item = &'static Operator> {
    FAMILIES.iter().copied().flatten()
}
