//! Control flow, sequences and optionals.

use super::Operator;

pub(super) const OPERATORS: &[Operator] = &[];
