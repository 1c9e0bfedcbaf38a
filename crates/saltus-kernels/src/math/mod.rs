//! Elementwise arithmetic, reductions, softmax and normalisation.
//!
//! Every kernel here takes operands in any layout, and is quickest when they share an order of axes.

mod activation;
mod bands;
mod binary;
pub mod cast;
mod doubles;
pub mod functions;
mod map;
mod norm;
mod normal;
mod number;
mod power;
mod program;
mod reduce;
mod scan;
mod softmax;
mod tiles;
mod trigonometry;
mod truth;
mod unary;

pub use activation::Activation;
pub use binary::{Binary, Comparison, binary, compare, select};
pub use map::{Input, MAX_INPUTS, each, map, map_many, map_rows, map2, map3};
pub use norm::{LocalResponse, RowNorm};
pub use number::Number;
pub use program::{Program, Step};
pub use reduce::{Reduction, reduce, reduce_rows};
pub use scan::{Cumulative, Extreme, Running, next_contenders};
pub use softmax::{softmax, softmax_f64};
pub use truth::are_truth_values;
pub use unary::{Unary, unary};

pub use crate::with_activation;
