//! Rewrites of elementwise maths and normalisations.

mod algebra;
mod canonical;
mod chain;
mod gates;
mod norm;
#[cfg(test)]
mod tests;

use super::prelude::*;

pub(super) const RULES: &[Rule] = &[
    Rule::new("drop neutral operands", Stage::Simplify, canonical::drop_neutral),
    Rule::new("turn constant operands into functions", Stage::Simplify, canonical::to_unary),
    Rule::new("multiply out small powers", Stage::Simplify, canonical::small_power),
    Rule::new("merge clips", Stage::Simplify, canonical::merge_clips),
    Rule::new("skip casts that lose nothing", Stage::Simplify, canonical::skip_exact_cast),
    Rule::new("recognise gated activations", Stage::Recognise, gates::recognise),
    Rule::new("recognise normalisation", Stage::Recognise, norm::recognise),
    Rule::new("gather a distributed normalisation", Stage::Recognise, norm::gather_distributed),
    Rule::new("fold weights into a normalisation", Stage::Recognise, norm::fold_weights),
    Rule::new("add the residual in a normalisation", Stage::Merge, norm::fuse_residual),
    Rule::new("square while reducing", Stage::Merge, canonical::square_in_reduction),
    Rule::new("fuse elementwise chains", Stage::Finish, chain::fuse),
];
