//! Microsoft's GroupQueryAttention.

use super::heads::*;
use super::rotary::{pairing, rotated};
use super::{Attention, Cache, Undefined, Window};
use crate::ops::math::{Binary, LayerNorm};
use crate::ops::prelude::*;

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    refuse_rare_modes(node)?;
    let (heads, groups) = (node.required::<usize>("num_heads")?, node.required::<usize>("kv_num_heads")?);
    let [mut query, mut key, value] = match node.optional(1) {
        Some(key) => [
            split_heads(node, node.input(0)?, heads)?,
            split_heads(node, key, groups)?,
            split_heads(node, node.input(2)?, groups)?,
        ],
        None => {
            let all = split_heads(node, node.input(0)?, heads + 2 * groups)?;
            split(node, all, 1, Some([heads, groups, groups]))?
        }
    };
    let epsilon = node.attribute_or("qk_norm_epsilon", 1e-6)?;
    for (part, slot, name) in [(&mut query, 14, "q_norm_epsilon"), (&mut key, 15, "k_norm_epsilon")] {
        let norm = LayerNorm { axis: -1, epsilon: node.attribute_or(name, epsilon)?, centred: false, keeps_sum: false };
        if let Some(weight) = node.optional(slot) {
            *part = node.add(norm, [*part, weight])?;
        }
    }
    let last_keys = integer_list(node, node.input(5)?)?;
    let (lengths, capacity) = (with_integer(node, Binary::Add, last_keys, 1)?, integer_list(node, node.input(6)?)?);
    let pairing = pairing(node, "rotary_interleaved")?;
    if node.attribute_or("do_rotary", false)? {
        let positions = node.optional(9).map_or_else(|| positions(node, query, lengths), Ok)?;
        let tables = [node.input(7)?, node.input(8)?];
        query = rotated(node, query, tables, Some(positions), pairing)?;
        key = rotated(node, key, tables, Some(positions), pairing)?;
    }
    let zero = node.scalar(0.0, node.fact(query).dtype)?;
    let sinks = node.optional(11).or(node.attribute_or("smooth_softmax", 0i64)?.eq(&1).then_some(zero));
    let window_len = usize::try_from(node.attribute_or("local_window_size", -1i64)?).ok();
    let op = Attention {
        scale: nonzero(node, "scale")?,
        cap: node.attribute::<f32>("softcap")?.filter(|&cap| cap > 0.0),
        window: Window {
            before: window_len.and_then(|len| len.checked_sub(1)),
            after: node.attribute_or("causal", true)?.then_some(0),
        },
        undefined: Undefined::ZeroIfMasked,
        cache: Cache::Placed,
    };
    let (mask, past_key, past_value) = (node.optional(10), node.optional(3), node.optional(4));
    let inputs =
        [Some(query), Some(key), Some(value), mask, past_key, past_value, Some(lengths), sinks, Some(capacity)];
    let mut outputs = node.add_all(op, inputs)?;
    outputs[0] = merge_heads(node, outputs[0])?;
    Ok(outputs)
}

fn refuse_rare_modes(node: &mut NodeBuilder) -> Result<()> {
    refuse_inputs(node, &[(12, "k_scale"), (13, "v_scale"), (16, "query_seqlens")])?;
    for name in ["k_quant_type", "v_quant_type"] {
        node.choice(name, &[("NONE", ())])?;
    }
    ensure!(!node.attribute_or("sliding_window_cache", false)?, Unsupported, "sliding_window_cache is not supported");
    ensure!(!node.wants(3), Unsupported, "output output_qk is not supported");
    ["qk_output", "kv_cache_bit_width"].into_iter().for_each(|name| node.ignore(name));
    Ok(())
}

/// The position of each query, as [`Cache::Placed`] has it.
fn positions(node: &mut NodeBuilder, query: ValueId, lengths: ValueId) -> Result<ValueId> {
    let queries = position_count(node, query)?;
    let first = node.add(Binary::Sub, [lengths, queries])?;
    let first = with_integer(node, Binary::Max, first, 0)?;
    let (first, numbers) = (unsqueeze(node, first, &[1])?, count_up(node, queries)?);
    node.add(Binary::Add, [first, numbers])
}
