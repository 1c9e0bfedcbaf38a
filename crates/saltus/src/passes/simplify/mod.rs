//! Canonical forms of the operators that only move elements.

mod rejoin;
mod views;

use super::prelude::*;

pub(super) const RULES: &[Rule] = &[
    Rule::new("fold constants", Stage::Simplify, fold_constants),
    Rule::new("drop views that change nothing", Stage::Simplify, views::drop_identity),
    Rule::new("merge transposes", Stage::Simplify, views::merge_transposes),
    Rule::new("rejoin the parts of a split", Stage::Simplify, rejoin::rejoin_parts),
];

/// Folds a node whose inputs another rule has made constant.
fn fold_constants(patch: &mut Patch, node: &Node) -> Option<()> {
    require(node.op.is_foldable() && node.inputs.iter().flatten().all(|&input| patch.constant(input).is_some()))?;
    let folded = patch.graph.add_node(node.op.clone(), node.inputs.clone()).ok()?;
    for (&old, new) in node.outputs.iter().zip(folded) {
        patch.constant(new)?;
        patch.replace(old, new);
    }
    Some(())
}
