//! The standard Attention.

use super::heads::*;
use super::written_out::{Stage, write_out};
use super::{Attention, Cache, Undefined, Window};
use crate::ops::math::Cast;
use crate::ops::prelude::*;

fn reach(node: &mut NodeBuilder, name: &str) -> Result<Option<usize>> {
    let size = node.attribute_or(name, -1i64)?;
    ensure!(size >= -1, InvalidModel, "attribute {name} is {size}, but must be -1 or more");
    Ok(size.try_into().ok())
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let (before, after) = (reach(node, "left_window_size")?, reach(node, "right_window_size")?);
    let op = Attention {
        scale: node.attribute("scale")?,
        cap: node.attribute::<f32>("softcap")?.filter(|&cap| cap > 0.0),
        window: Window { before, after: if node.attribute_or("is_causal", false)? { Some(0) } else { after } },
        undefined: Undefined::ZeroIfMasked,
        cache: if node.optional(Attention::PAST_KEY).is_some() { Cache::Appended } else { Cache::None },
    };
    let mode = node.attribute_or("qk_matmul_output_mode", 0usize)?;
    let stage = *Stage::ALL.get(mode).ok_or_else(|| error!(InvalidModel, "qk_matmul_output_mode {mode} is unknown"))?;
    node.ignore("softmax_precision");

    // The slots are this operator's own, up to the lengths.
    let mut inputs: Vec<_> = (0..=Attention::LENGTHS).map(|slot| node.optional(slot)).collect();
    let (dtype, rank) = (node.fact(node.input(0)?).dtype, node.fact(node.input(0)?).rank());
    let heads = node.attribute::<usize>("q_num_heads")?.zip(node.attribute::<usize>("kv_num_heads")?);
    let is_merged = rank.map_or(heads.is_some(), |rank| rank == 3);
    if is_merged {
        let (heads, groups) =
            heads.ok_or_else(|| error!(InvalidModel, "3-D inputs need q_num_heads and kv_num_heads"))?;
        for (slot, heads) in [heads, groups, groups].into_iter().enumerate() {
            inputs[slot] = Some(split_heads(node, node.input(slot)?, heads)?);
        }
    }
    if let Some(mask) = &mut inputs[Attention::MASK] {
        *mask = match node.fact(*mask).dtype {
            DType::Bool => bias_of(node, *mask, f32::NEG_INFINITY, dtype)?,
            _ => Cast::if_needed(node, *mask, dtype)?,
        };
    }
    let shown = node.wants(3).then_some(stage);
    let mut outputs = attend(node, op, inputs, shown)?;
    if is_merged {
        outputs[0] = merge_heads(node, outputs[0])?;
    }
    Ok(outputs)
}

/// Adds `op`, and returns its result, all the keys, all the values and, if asked, the scores at some stage.
pub(super) fn attend(
    node: &mut NodeBuilder,
    op: Attention,
    inputs: Vec<Option<ValueId>>,
    shown: Option<Stage>,
) -> Result<Vec<ValueId>> {
    if shown.is_some() || inputs.iter().flatten().any(|&input| node.fact(input).dtype == DType::F64) {
        return write_out(node, op, &inputs, shown);
    }
    let mut outputs = node.add_all(op, inputs.iter().copied())?;
    if op.cache == Cache::None {
        outputs.extend(inputs[Attention::KEY..=Attention::VALUE].iter().flatten());
    }
    Ok(outputs)
}
