//! What comes before an attention, and moves into it.

use super::operands::*;
use crate::ops::attention::{Attention, Cache, Window};
use crate::ops::shape::{Concat, Expand, Reshape, Transpose};
use crate::passes::prelude::*;
use crate::shape::unify;

/// The most views between a scale and the attention.
const MAX_VIEWS: usize = 6;

fn uncached(node: &Node) -> Option<Attention> {
    node.op.downcast::<Attention>().copied().filter(|op| op.cache == Cache::None)
}

/// Replaces `node` by `op`, with these slots changed, and returns the new outputs.
fn rebuild(patch: &mut Patch, node: &Node, op: Attention, changes: &[(usize, ValueId)]) -> Option<Vec<ValueId>> {
    let mut inputs = node.inputs.clone();
    for &(slot, value) in changes {
        inputs.resize(inputs.len().max(slot + 1), None);
        inputs[slot] = Some(value);
    }
    let outputs = patch.add_all(op, inputs)?;
    patch.replace(node.output(), outputs[0])?;
    Some(outputs)
}

pub(super) fn scale(patch: &mut Patch, node: &Node) -> Option<()> {
    let op = uncached(node)?;
    let (slot, (value, factor)) = [Attention::QUERY, Attention::KEY]
        .into_iter()
        .find_map(|slot| Some((slot, unscaled(patch, node.input(slot)?, MAX_VIEWS)?)))?;
    let scale = op.scale.or_else(|| Some(op.scale_at(patch.fact(value).size(-1)?)))? * factor;
    require(scale.is_normal())?;
    rebuild(patch, node, Attention { scale: Some(scale), ..op }, &[(slot, value)]).map(drop)
}

/// `value` without a factor that it was given before some views, and that factor.
fn unscaled(patch: &mut Patch, value: ValueId, views_left: usize) -> Option<(ValueId, f32)> {
    let node = sole_source(patch, value)?;
    if let Some(found) = scaled(patch, &node) {
        return Some(found);
    }
    require(node.op.downcast::<Reshape>().is_some() || node.op.downcast::<Transpose>().is_some())?;
    let (source, factor) = unscaled(patch, node.input(0)?, views_left.checked_sub(1)?)?;
    let inputs = [Some(source)].into_iter().chain(node.inputs[1..].iter().copied()).collect();
    Some((patch.graph.add_node(node.op.clone(), inputs).ok()?[0], factor))
}

pub(super) fn repeated_heads(patch: &mut Patch, node: &Node) -> Option<()> {
    let op = uncached(node)?;
    let query = node.input(Attention::QUERY)?;
    let [key, value] = [Attention::KEY, Attention::VALUE].map(|slot| unrepeated(patch, node.input(slot)?, query));
    let (key, value) = key.zip(value)?;
    require(patch.fact(key).size(1) == patch.fact(value).size(1))?;
    rebuild(patch, node, op, &[(Attention::KEY, key), (Attention::VALUE, value)]).map(drop)
}

/// What `size` comes to if all open sizes are equal, at a small and at a large value of theirs.
fn at_equal_sizes(size: &Dim) -> Option<[i64; 2]> {
    Some([size.evaluate(&|_| Some(2))?, size.evaluate(&|_| Some(1009))?])
}

/// Whether two sizes have a symbol in common and are equal whenever all open sizes are.
///
/// Exporters take a size from any input that has it, while here each input has symbols of its own.
fn is_same_size(a: &Dim, b: &Dim) -> bool {
    let (mut symbols, mut is_related) = (Vec::new(), false);
    a.for_each_symbol(&mut |symbol| symbols.push(symbol.clone()));
    b.for_each_symbol(&mut |symbol| is_related |= symbols.contains(symbol));
    a == b || is_related && at_equal_sizes(a).is_some_and(|values| at_equal_sizes(b) == Some(values))
}

/// The tensor whose heads `repeated` holds several times each, once for each head of `query`.
fn unrepeated(patch: &mut Patch, repeated: ValueId, query: ValueId) -> Option<ValueId> {
    let heads = patch.fact(repeated).size(1).filter(|&heads| heads > 1)?;
    // A query of one head would be repeated too.
    require(at_equal_sizes(patch.fact(query).shape()?.get(1)?)? == [heads as i64; 2])?;
    let expanded = patch.made_by::<Reshape>(repeated)?.input(0)?;
    let spaced = patch.made_by::<Expand>(expanded)?.input(0)?;
    let [batch, groups, one, keys, depth] = patch.fact(spaced).shape()? else { return None };
    let [wide_batch, .., wide_keys, _] = patch.fact(expanded).shape()? else { return None };
    let copies = Dim::from(heads.checked_div(groups.size()?)?);
    let has_shape = |value, shape: &[&Dim]| {
        let own = patch.fact(value).shape().filter(|own| own.len() == shape.len());
        own.is_some_and(|own| own.iter().zip(shape).all(|(a, b)| is_same_size(a, b)))
    };
    require(*one == 1 && has_shape(expanded, &[batch, groups, &copies, keys, depth]))?;
    require(has_shape(repeated, &[wide_batch, &heads.into(), wide_keys, depth]))?;
    let source = patch.made_by::<Reshape>(spaced).and_then(|spacing| spacing.input(0));
    source.filter(|&source| has_shape(source, &[batch, groups, keys, depth])).or_else(|| {
        let axis = patch.ints(&[2]);
        patch.add(Reshape::Squeeze, [spaced, axis])
    })
}

/// Keys and values that are joined to a past, for the attention and the caller alone, are joined by the attention.
pub(super) fn cache(patch: &mut Patch, node: &Node) -> Option<()> {
    // A past would move the queries' positions.
    let op = uncached(node).filter(|op| op.window == Window::default() && node.input(Attention::LENGTHS).is_none())?;
    let parts = |present: ValueId| {
        let concat = patch.made_by::<Concat>(present).filter(|concat| matches!(concat.op().axis, 2 | -2))?;
        require(concat.inputs.len() == 2 && patch.is_output(present) && patch.readers(present).count() == 1)?;
        concat.input(0).zip(concat.input(1))
    };
    let (all_keys, all_values) = (node.input(Attention::KEY)?, node.input(Attention::VALUE)?);
    let ((past_key, key), (past_value, value)) = (parts(all_keys)?, parts(all_values)?);
    unify(patch.fact(key).shape()?.get(2)?, patch.fact(value).shape()?.get(2)?)?;
    let slots = [Attention::KEY, Attention::VALUE, Attention::PAST_KEY, Attention::PAST_VALUE];
    let changes: Vec<_> = slots.into_iter().zip([key, value, past_key, past_value]).collect();
    let outputs = rebuild(patch, node, Attention { cache: Cache::Appended, ..op }, &changes)?;
    patch.replace(all_keys, outputs[1])?;
    patch.replace(all_values, outputs[2])
}
