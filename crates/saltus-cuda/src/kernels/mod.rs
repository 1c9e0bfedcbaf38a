//! The kernel for each operator that runs on a GPU.

mod attention;
mod elementwise;
mod formula;
mod gather;
mod pool;
mod product;
mod reduce;
mod rows;
mod sample;
mod step;
#[cfg(test)]
mod tests;
mod window;

use saltus::graph::Op;
use saltus::shape::{Facts, Kind};
use saltus::{DType, Precision};

pub use elementwise::copy;
pub use step::Uploads;
use step::{Launcher, Operands, Packing};

use crate::source::MAX_RANK;

/// Makes the launcher for an operator of one family, if it is one and the inputs suit it.
type Selector = fn(&dyn Op, Facts, Precision) -> Option<Box<dyn Launcher>>;

const SELECTORS: &[Selector] = &[
    product::select_matmul,
    product::select_conv,
    attention::select,
    elementwise::select,
    rows::select,
    reduce::select,
    pool::select,
    gather::select,
    sample::select,
];

/// How to run `op` on inputs like these, or `None` to leave it to the CPU. This takes no GPU.
pub fn select(op: &dyn Op, inputs: Facts, precision: Precision) -> Option<Box<dyn Launcher>> {
    let are_plain = inputs.iter().all(|fact| {
        fact.kind == Kind::Tensor && fact.dtype != DType::String && fact.rank().is_none_or(|rank| rank <= MAX_RANK)
    });
    SELECTORS.iter().filter(|_| are_plain).find_map(|select| select(op, inputs, precision))
}

fn boxed(launcher: impl Launcher) -> Option<Box<dyn Launcher>> {
    Some(Box::new(launcher))
}

fn all_f32(inputs: Facts) -> bool {
    inputs.iter().all(|fact| fact.dtype == DType::F32)
}
