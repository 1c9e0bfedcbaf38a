//! Rotary embedding, written out with slices, products and a Concat.

use super::operands::*;
use crate::ops::attention::{Pairing, Rotary};
use crate::ops::math::{Binary, Unary};
use crate::ops::shape::{Concat, Reshape, Slice, Split};
use crate::passes::prelude::*;

/// Some of the channels of a tensor.
#[derive(Clone, Copy, PartialEq)]
struct Channels {
    whole: ValueId,
    start: usize,
    len: usize,
    step: i64,
}

fn channels(patch: &Patch, part: ValueId) -> Option<Channels> {
    let (node, len) = (patch.producer(part)?, patch.fact(part).size(-1)?);
    let whole = node.input(0)?;
    if let Some(split) = node.op.downcast::<Split>() {
        let earlier = node.outputs.iter().take_while(|&&output| output != part);
        let start = earlier.map(|&output| patch.fact(output).size(-1)).sum::<Option<usize>>()?;
        return is_last_axis(patch, split.axis, part).then_some(Channels { whole, start, len, step: 1 });
    }
    node.op.downcast::<Slice>()?;
    let [range] = &Slice::ranges(Facts(&patch.facts(&node.inputs))).ok()??[..] else { return None };
    let start = range.start.size()?;
    is_last_axis(patch, range.axis as i64, part).then_some(Channels { whole, start, len, step: range.step })
}

/// The tensor whose channels `first` and `second` pair up in this way.
fn paired(patch: &Patch, pairing: Pairing, first: ValueId, second: ValueId) -> Option<ValueId> {
    let Channels { whole, len, .. } = channels(patch, first)?;
    let (start, step) = if pairing == Pairing::Halves { (len, 1) } else { (1, 2) };
    require(
        patch.fact(whole).size(-1)? == 2 * len && channels(patch, first)? == Channels { whole, start: 0, len, step },
    )?;
    (channels(patch, second)? == Channels { whole, start, len, step }).then_some(whole)
}

/// The two parts that `node` joins along the last axis.
fn joined(patch: &Patch, node: &Node) -> Option<[ValueId; 2]> {
    require(is_last_axis(patch, node.op.downcast::<Concat>()?.axis, node.output()) && node.inputs.len() == 2)?;
    Some([node.input(0)?, node.input(1)?])
}

/// The first and the second channels of the pairs that `node` puts together, one after the other or in turn.
fn assembled(patch: &Patch, node: &Node) -> Option<(Pairing, [ValueId; 2])> {
    if node.op.downcast::<Reshape>().is_none() {
        return Some((Pairing::Halves, joined(patch, node)?));
    }
    let (channels, leading) = patch.fact(node.output()).shape()?.split_last()?;
    let unstacked = |stacked: ValueId| {
        let part = patch.made_by::<Reshape>(stacked)?.input(0)?;
        let (shape, (one, stacked_shape)) = (patch.fact(part).shape()?, patch.fact(stacked).shape()?.split_last()?);
        require(*one == 1 && stacked_shape == shape && shape.split_last()? == (&channels.div_floor(2), leading))?;
        Some(part)
    };
    let [first, second] = joined(patch, &*patch.producer(node.input(0)?)?)?;
    Some((Pairing::Neighbours, [unstacked(first)?, unstacked(second)?]))
}

/// The factors of `value`, in either order.
fn factors(patch: &Patch, value: ValueId) -> impl Iterator<Item = [ValueId; 2]> + use<> {
    sole_source(patch, value).and_then(|node| binary(&node, Binary::Mul)).into_iter().flat_map(either_order)
}

/// The factor of `value` beside `known`.
fn cofactor(patch: &Patch, value: ValueId, known: ValueId) -> Option<ValueId> {
    factors(patch, value).find_map(|[one, other]| (one == known).then_some(other))
}

fn replace(patch: &mut Patch, node: &Node, op: Rotary, [input, cos, sin]: [ValueId; 3]) -> Option<()> {
    let (fact, rank) = (patch.fact(input), patch.fact(node.output()).rank()?);
    let entries = fact.size(-1)? / if op.per_channel { 1 } else { 2 };
    require(
        fact.dtype == DType::F32
            && rank <= 4
            && [cos, sin].iter().all(|&table| patch.fact(table).size(-1) == Some(entries)),
    )?;
    let input = with_rank(patch, input, 4)?;
    let output = patch.add(op, [input, cos, sin])?;
    let output = with_rank(patch, output, rank)?;
    patch.replace(node.output(), output)
}

/// `x · cos + turned(x) · sin`, where each pair `(a, b)` of `x` is turned to `(-b, a)`.
pub(super) fn recognise_sum(patch: &mut Patch, node: &Node) -> Option<()> {
    let (pairing, inputs) = either_order(binary(node, Binary::Add)?).find_map(|[straight, across]| {
        factors(patch, across).find_map(|[turned, sin]| {
            let (pairing, [negated, first]) = assembled(patch, &*patch.producer(turned)?)?;
            let second = patch.made_by::<Unary>(negated).filter(|unary| *unary.op() == Unary::Neg)?.input(0)?;
            let input = paired(patch, pairing, first, second)?;
            Some((pairing, [input, cofactor(patch, straight, input)?, sin]))
        })
    })?;
    replace(patch, node, Rotary { pairing, per_channel: true }, inputs)
}

/// Pairs that are put together from `a · cos - b · sin` and `b · cos + a · sin`.
pub(super) fn recognise_halves(patch: &mut Patch, node: &Node) -> Option<()> {
    let (pairing, [real, imaginary]) = assembled(patch, node)?;
    let [a_cos, b_sin] = binary(&*sole_source(patch, real)?, Binary::Sub)?;
    let sum = binary(&*sole_source(patch, imaginary)?, Binary::Add)?;
    let inputs = factors(patch, a_cos).find_map(|[a, cos]| {
        factors(patch, b_sin).find_map(|[b, sin]| {
            let mirrors = |[b_cos, a_sin]: [ValueId; 2]| {
                cofactor(patch, b_cos, b) == Some(cos) && cofactor(patch, a_sin, a) == Some(sin)
            };
            require(either_order(sum).any(mirrors))?;
            Some([paired(patch, pairing, a, b)?, cos, sin])
        })
    })?;
    replace(patch, node, Rotary { pairing, per_channel: false }, inputs)
}

/// The first channels of a tensor are turned, and joined to the rest again.
pub(super) fn absorb_rest(patch: &mut Patch, node: &Node) -> Option<()> {
    let [turned, rest] = joined(patch, node)?;
    let rotary = patch.made_only_for_reader::<Rotary>(turned)?;
    let (Channels { whole, start, len, step }, rest) = (channels(patch, rotary.input(0)?)?, channels(patch, rest)?);
    require(
        (start, step) == (0, 1) && rest == Channels { whole, start: len, len: patch.fact(whole).size(-1)? - len, step },
    )?;
    let output = patch.add(*rotary.op(), [Some(whole), rotary.input(1), rotary.input(2)])?;
    patch.replace(node.output(), output)
}
