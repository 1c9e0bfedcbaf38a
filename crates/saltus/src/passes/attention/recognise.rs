//! A product, a softmax and a second product become one attention.

use super::operands::*;
use super::scores::{Scores, product, unrounded};
use crate::ops::attention::{Attention, Undefined};
use crate::ops::math::{Classify, Softmax, SoftmaxKind, Where};
use crate::passes::prelude::*;

pub(super) fn recognise(patch: &mut Patch, node: &Node) -> Option<()> {
    let [left, right] = product(patch, node)?;
    let output = match softmax_input(patch, left) {
        Some(softmax) => attention(patch, softmax, right)?,
        // Models that keep channels first multiply the other way round.
        None => {
            let softmax = softmax_input(patch, transposed(patch, &*sole_source(patch, right)?)?)?;
            let value = transpose(patch, left)?;
            let output = attention(patch, softmax, value)?;
            transpose(patch, output)?
        }
    };
    let output = with_rank(patch, output, patch.fact(node.output()).rank()?)?;
    patch.replace(node.output(), output)
}

/// The scores whose softmax `weights` is, and what it makes of rows that have none.
fn softmax_input(patch: &Patch, weights: ValueId) -> Option<(ValueId, Undefined)> {
    require(patch.uses(weights) == 1)?;
    let weights = unrounded(patch, weights);
    let (weights, undefined) =
        unguarded(patch, weights).map_or((weights, Undefined::Nan), |raw| (raw, Undefined::Zero));
    let softmax = patch.made_by::<Softmax>(weights)?;
    require(patch.uses(weights) == if undefined == Undefined::Zero { 2 } else { 1 })?;
    require(softmax.op().kind == SoftmaxKind::Plain && is_last_axis(patch, softmax.op().axis, weights))?;
    Some((softmax.input(0)?, undefined))
}

/// The value whose NaNs `guarded` replaces by zero.
fn unguarded(patch: &Patch, guarded: ValueId) -> Option<ValueId> {
    let choice = patch.made_only_for_reader::<Where>(guarded)?;
    let (test, raw) = (patch.made_only_for_reader::<Classify>(choice.input(0)?)?, choice.input(2)?);
    require(*test.op() == Classify::Nan && test.input(0) == Some(raw))?;
    (number(patch, choice.input(1)?, raw)? == 0.0).then_some(raw)
}

fn attention(patch: &mut Patch, (scores, undefined): (ValueId, Undefined), value: ValueId) -> Option<ValueId> {
    let Scores { query, transposed_key, scale, cap, mask } = Scores::of(patch, scores)?;
    // Constants are better packed.
    require(patch.constant(transposed_key).is_none() && patch.constant(value).is_none())?;
    let key = transpose(patch, transposed_key)?;
    let [query, key, value] = [query, key, value].map(|operand| with_rank(patch, operand, 4));
    let op = Attention { scale: Some(scale), cap, undefined, ..Attention::default() };
    patch.add(op, [Some(query?), Some(key?), Some(value?), mask])
}
