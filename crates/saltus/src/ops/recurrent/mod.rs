//! LSTM, GRU and RNN: one operator with three kinds of cell.

mod activation;
mod build;
mod layer;
mod pass;
mod real;

pub use activation::GateFunction;
pub(crate) use build::build_lstm;
pub use layer::{Cell, Direction, Recurrent};

use super::Operator;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::standard("GRU", build::build_gru),
    Operator::standard("LSTM", |node| build_lstm(node, node.inputs())),
    Operator::standard("RNN", |node| build::build(node, Cell::Plain, node.inputs())),
];
