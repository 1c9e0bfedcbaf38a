//! What moves into matrix products, and how their weights are kept.

mod embedding;
mod epilogue;
mod operands;
mod siblings;
#[cfg(test)]
mod tests;

use super::prelude::*;

pub(super) const RULES: &[Rule] = &[
    Rule::new("multiply without flattening", Stage::Recognise, operands::drop_flattening),
    Rule::new("drop batch axes of weights", Stage::Fuse, operands::drop_weight_batches),
    Rule::new("fuse a scale into a product", Stage::Fuse, epilogue::fuse_scale),
    Rule::new("fuse a bias into a product", Stage::Fuse, epilogue::fuse_bias),
    Rule::new("fuse an activation into a product", Stage::Fuse, epilogue::fuse_activation),
    Rule::new("fuse a residual into a product", Stage::Fuse, epilogue::fuse_residual),
    Rule::new("merge sibling products", Stage::Merge, siblings::merge),
    Rule::new("share a tied embedding", Stage::Merge, embedding::tie),
    Rule::new("keep an embedding in 16 bits", Stage::Merge, embedding::narrow).cpu_only(),
];
