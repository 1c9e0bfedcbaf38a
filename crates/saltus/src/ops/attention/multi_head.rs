//! Microsoft's MultiHeadAttention, and its Attention, which also projects its input.

use super::heads::*;
use super::standard::attend;
use super::written_out::Stage;
use super::{Attention, Cache, Window};
use crate::ops::index::Gather;
use crate::ops::linalg::MatMul;
use crate::ops::math::{Binary, Cast, Comparison};
use crate::ops::prelude::*;
use crate::ops::shape::{Concat, Reshape, Transpose};

/// The inputs that both operators come down to.
struct Operands {
    heads: [ValueId; 3],
    padding: Option<ValueId>,
    bias: Option<ValueId>,
    past: [Option<ValueId>; 2],
}

impl Operands {
    fn attend(self, node: &mut NodeBuilder, shown: Option<Stage>) -> Result<Vec<ValueId>> {
        let Self { heads: [query, key, value], past: [past_key, past_value], .. } = self;
        let op = Attention {
            scale: nonzero(node, "scale")?,
            window: Window { before: None, after: node.attribute_or("unidirectional", false)?.then_some(0) },
            cache: if past_key.is_some() { Cache::Appended } else { Cache::None },
            ..Attention::default()
        };
        let (removed, dtype) = (node.attribute_or("mask_filter_value", -10000f32)?, node.fact(query).dtype);
        let is_kept = self.padding.map(|padding| kept_keys(node, padding, key, past_key)).transpose()?;
        let padding = is_kept.map(|is_kept| bias_of(node, is_kept, removed, dtype)).transpose()?;
        let mask = sum(node, padding, self.bias)?;
        let mut outputs =
            attend(node, op, vec![Some(query), Some(key), Some(value), mask, past_key, past_value], shown)?;
        outputs[0] = merge_heads(node, outputs[0])?;
        Ok(outputs)
    }
}

/// Which keys a padding mask keeps. One of rank 1 lists where each entry's keys end, and may go on to where they start.
fn kept_keys(node: &mut NodeBuilder, padding: ValueId, key: ValueId, past: Option<ValueId>) -> Result<ValueId> {
    let padding = Cast::if_needed(node, padding, DType::I64)?;
    let added: &[i64] = match node.fact(padding).rank() {
        Some(1) => return keys_in_bounds(node, padding, key, past),
        Some(2) => &[1, 2],
        Some(3) => &[1],
        _ => bail!(Unsupported, "a padding mask must have 1, 2 or 3 axes, but is {}", node.fact(padding)),
    };
    let is_kept = with_integer(node, Comparison::Greater, padding, 0)?;
    unsqueeze(node, is_kept, added)
}

fn keys_in_bounds(node: &mut NodeBuilder, bounds: ValueId, key: ValueId, past: Option<ValueId>) -> Result<ValueId> {
    let (new_len, past_len) = (position_count(node, key)?, past.map(|past| position_count(node, past)).transpose()?);
    let keys = sum(node, Some(new_len), past_len)?.unwrap_or(new_len);
    let numbers = count_up(node, keys)?;
    let parts = [node.ints(&[-1]), sizes(node, key, 0..1)?, node.ints(&[1, 1, 1])];
    let shape = node.add(Concat { axis: 0 }, parts)?;
    let rows = node.add(Reshape::To { allow_zero: false }, [bounds, shape])?;
    // Zeros follow, to be the starts if there are only ends.
    let zeros = with_integer(node, Binary::Mul, rows, 0)?;
    let rows = node.add(Concat { axis: 0 }, [rows, zeros])?;
    let (ends, starts) = (entry(node, rows, 0, 0)?, entry(node, rows, 0, 1)?);
    let sides =
        [node.add(Comparison::Less, [numbers, ends])?, node.add(Comparison::GreaterOrEqual, [numbers, starts])?];
    node.add(Binary::And, sides)
}

fn entry(node: &mut NodeBuilder, value: ValueId, axis: i64, index: i64) -> Result<ValueId> {
    with_integer(node, Gather { axis }, value, index)
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    refuse_inputs(node, &[(8, "past_sequence_length"), (9, "cache_indirection")])?;
    let count = node.required::<usize>("num_heads")?;
    let unpacked = |node: &mut NodeBuilder, packed, index| {
        let part = entry(node, packed, 3, index)?;
        node.add(Transpose::new(&BY_POSITION), [part])
    };
    let query = node.input(0)?;
    let heads = match (node.optional(1), node.optional(2)) {
        (Some(key), Some(value)) => with_bias(node, [query, key, value], count)?,
        _ if node.optional(3).is_some() => bail!(Unsupported, "packed keys and values cannot have a bias"),
        (Some(pairs), None) => [split_heads(node, query, count)?, unpacked(node, pairs, 0)?, unpacked(node, pairs, 1)?],
        (None, _) => [unpacked(node, query, 0)?, unpacked(node, query, 1)?, unpacked(node, query, 2)?],
    };
    let past = [node.optional(6), node.optional(7)];
    let shown = node.wants(3).then_some(Stage::Masked);
    Operands { heads, padding: node.optional(4), bias: node.optional(5), past }.attend(node, shown)
}

/// Adds its part of input 3 to each of `parts` and splits its heads, unless it comes from a cache and so has both.
fn with_bias(node: &mut NodeBuilder, mut parts: [ValueId; 3], heads: usize) -> Result<[ValueId; 3]> {
    let mut biases = [None; 3];
    if let Some(bias) = node.optional(3) {
        let widths = node.fact(parts[0]).size(-1).zip(node.fact(bias).len());
        let sizes = widths.map(|(width, len)| [width, width, len.saturating_sub(2 * width)]);
        biases = split(node, bias, 0, sizes)?.map(Some);
    }
    for (part, bias) in parts.iter_mut().zip(biases) {
        if node.fact(*part).rank() != Some(4) {
            let biased = sum(node, Some(*part), bias)?.unwrap_or(*part);
            *part = split_heads(node, biased, heads)?;
        }
    }
    Ok(parts)
}

pub(super) fn build_with_projection(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    refuse_inputs(node, &[(6, "past_sequence_length")])?;
    let product = node.add(MatMul::default(), [node.input(0)?, node.input(1)?])?;
    let projection = sum(node, Some(product), node.optional(2))?.unwrap_or(product);
    attend_to_projection(node, projection, node.optional(3), node.optional(4), node.optional(5))
}

/// The rest of Microsoft's Attention, with the node's attributes, once queries, keys and values are side by side.
fn attend_to_projection(
    node: &mut NodeBuilder,
    projection: ValueId,
    padding: Option<ValueId>,
    past: Option<ValueId>,
    bias: Option<ValueId>,
) -> Result<Vec<ValueId>> {
    for name in ["do_rotary", "past_present_share_buffer"] {
        ensure!(!node.attribute_or(name, false)?, Unsupported, "attribute {name} is not supported");
    }
    node.ignore("rotary_embedding_dim");
    let widths = node.attribute::<Vec<usize>>("qkv_hidden_sizes")?.map(<[usize; 3]>::try_from).transpose();
    let widths = widths.map_err(|widths| error!(InvalidModel, "qkv_hidden_sizes {widths:?} must be three sizes"))?;
    let (count, mut heads) = (node.required("num_heads")?, split(node, projection, -1, widths)?);
    for part in &mut heads {
        *part = split_heads(node, *part, count)?;
    }
    let [past_key, past_value] = [0, 1].map(|index| past.map(|past| entry(node, past, 0, index)).transpose());
    let mut outputs = Operands { heads, padding, bias, past: [past_key?, past_value?] }.attend(node, None)?;
    if node.wants(1) {
        let halves = [unsqueeze(node, outputs[1], &[0])?, unsqueeze(node, outputs[2], &[0])?];
        outputs[1] = node.add(Concat { axis: 0 }, halves)?;
    }
    Ok(outputs)
}
