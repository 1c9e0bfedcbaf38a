//! Quantised layers, however a model writes them out, become integer operators.

mod block;
mod coded;
mod elementwise;
mod epilogue;
mod moves;
mod products;
mod siblings;
#[cfg(test)]
mod tests;

use super::prelude::*;

pub(super) const RULES: &[Rule] = &[
    Rule::new("make signed activations unsigned", Stage::Recognise, coded::make_unsigned).cpu_only(),
    Rule::new("move codes, not their values", Stage::Compose, moves::move_codes),
    Rule::new("transpose quantised weights", Stage::Compose, moves::transpose_weights),
    Rule::new("gather before dequantising", Stage::Compose, moves::gather_first),
    Rule::new("quantise the parts of a concatenation", Stage::Compose, moves::quantise_parts).cpu_only(),
    Rule::new("tabulate a function of one byte", Stage::Compose, elementwise::tabulate).cpu_only(),
    Rule::new("multiply codes", Stage::Compose, products::multiply_codes).cpu_only(),
    Rule::new("fuse a scale into an integer product", Stage::Compose, epilogue::fuse_scale),
    Rule::new("fuse a bias into an integer product", Stage::Compose, epilogue::fuse_bias),
    Rule::new("fuse an activation into an integer product", Stage::Compose, epilogue::fuse_activation),
    Rule::new("fuse a residual into an integer product", Stage::Compose, epilogue::fuse_residual),
    Rule::new("fuse quantisation into an integer product", Stage::Compose, epilogue::fuse_quantisation),
    Rule::new("keep weights in blocks", Stage::Compose, block::keep_in_blocks).cpu_only(),
    Rule::new("fuse a bias into a block product", Stage::Compose, block::fuse_bias),
    Rule::new("fuse an activation into a block product", Stage::Compose, block::fuse_activation),
    Rule::new("join the block products of a gated layer", Stage::Compose, block::join_gate),
    Rule::new("dequantise the constants that are left", Stage::Fuse, coded::fold_constants),
    Rule::new("fuse a table into an integer product", Stage::Fuse, epilogue::fuse_table),
    Rule::new("add or multiply codes", Stage::Fuse, elementwise::combine_codes).cpu_only(),
    Rule::new("measure a range in its producer", Stage::Merge, epilogue::fuse_range),
    Rule::new("merge sibling integer products", Stage::Merge, siblings::merge),
];
