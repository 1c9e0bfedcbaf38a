//! Elementwise maths, reductions and normalisations.

mod cast;

pub use cast::Cast;

use super::Operator;

pub(super) const OPERATORS: &[Operator] = &[Operator::standard("Cast", cast::build)];
