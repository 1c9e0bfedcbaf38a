//! Joining new keys and values to earlier ones.
//!
//! A past that the caller owns as a tensor grows in place, or moves to where it can. One that is only lent gives a
//! row-major result, and is copied as it is read.

use saltus_kernels::attention::{Attention as Kernel, Extent};

use super::Attention;
use super::heads::broadcast_to;
use crate::graph::Context;
use crate::ops::prelude::*;

/// Attends to keys and values whose batches and heads may still need broadcasting.
pub(super) fn attend(cpu: Cpu, attention: &Kernel, memory: [TensorView; 2], output: ViewMut<f32>) -> Result<()> {
    let [key_heads, value_heads] = memory.each_ref().map(|part| part.shape()[1]);
    let (batch, groups) = (output.shape()[0], if key_heads == 1 { value_heads } else { key_heads });
    let [key, value] =
        memory.map(|part| broadcast_to(part.typed()?, [batch, groups, part.shape()[2], part.shape()[3]]));
    attention.run(cpu, [key?, value?], output);
    Ok(())
}

/// Supplies outputs 1 and 2, each of `len` entries, and attends to them.
pub(super) fn extend_and_attend(call: &mut Call, attention: &Kernel, len: usize, output: ViewMut<f32>) -> Result<()> {
    let (context, new) = (call.context, [call.input(Attention::KEY)?, call.input(Attention::VALUE)?]);
    let past = [Attention::PAST_KEY, Attention::PAST_VALUE].map(|slot| call.optional(slot));
    let is_even = new[0].shape()[2] == new[1].shape()[2];
    ensure!(is_even, Shape, "keys {:?} and values {:?} differ in length", new[0], new[1]);
    let past_len = len.checked_sub(new[0].shape()[2]);
    let follows = |past: &TensorView| {
        let starts_there = |extent: &Extent| Some(extent.first_query as usize) == past_len;
        Some(past.shape()[2]) == past_len && attention.extents.iter().all(starts_there)
    };
    let is_broadcast = new[0].shape()[0] != output.shape()[0] || new[0].shape()[..2] != new[1].shape()[..2];
    let present = match past {
        [Some(keys), Some(values)] if follows(&keys) && follows(&values) => match keys.shared().zip(values.shared()) {
            Some((keys, values)) => [grown(context, &keys, &new[0])?, grown(context, &values, &new[1])?],
            None if !is_broadcast => {
                return supply(call, copied_and_attended(context, attention, [keys, values], new, output)?);
            }
            None => [joined(context, &keys, &new[0])?, joined(context, &values, &new[1])?],
        },
        [keys, values] => {
            let place = |past, new| placed(context, past, new, attention.extents, len);
            [place(keys, &new[0])?, place(values, &new[1])?]
        }
    };
    attend(context.cpu, attention, present.each_ref().map(Tensor::view), output)?;
    supply(call, present)
}

fn supply(call: &mut Call, [keys, values]: [Tensor; 2]) -> Result<()> {
    call.supply(1, keys)?;
    call.supply(2, values)
}

/// The shape of `len` entries like those of `new`.
fn shape_like(new: &TensorView, len: usize) -> [usize; 4] {
    [new.shape()[0], new.shape()[1], len, new.shape()[3]]
}

fn join(context: &Context, past: &TensorView, new: &TensorView, mut present: TensorMut) -> Result<()> {
    context.copy(past, present.reborrow().narrowed(2, 0, past.shape()[2]))?;
    context.copy(new, present.narrowed(2, past.shape()[2], new.shape()[2]))
}

fn joined(context: &Context, past: &TensorView, new: &TensorView) -> Result<Tensor> {
    let layout = Layout::contiguous(&shape_like(new, past.shape()[2] + new.shape()[2]));
    context.build(DType::F32, layout, |present| join(context, past, new, present))
}

fn grown(context: &Context, past: &Tensor, new: &TensorView) -> Result<Tensor> {
    if let Some(grown) = past.grow_cache(new.shape()[2], |tail| context.copy(new, tail))? {
        return Ok(grown);
    }
    let len = past.shape()[2] + new.shape()[2];
    let layout = Tensor::cache_layout(shape_like(new, len));
    Ok(context.build(DType::F32, layout, |whole| join(context, &past.view(), new, whole))?.into_cache(len))
}

fn copied_and_attended(
    context: &Context,
    attention: &Kernel,
    past: [TensorView; 2],
    new: [TensorView; 2],
    output: ViewMut<f32>,
) -> Result<[Tensor; 2]> {
    let (past_len, added) = (past[0].shape()[2], new[0].shape()[2]);
    let [keys, values] = new.each_ref().map(|new| {
        let layout = Layout::contiguous(&shape_like(new, past_len + added));
        context.build(DType::F32, layout, |present| context.copy(new, present.narrowed(2, past_len, added)))
    });
    let mut present = [keys?, values?];
    let [keys, values] = present.each_mut().map(|part| part.view_mut().expect("a new tensor is not shared").typed());
    attention.run_copying(context.cpu, [past[0].typed()?, past[1].typed()?], [keys?, values?], output);
    Ok(present)
}

/// In each batch entry, the past up to the first query, then `new`, then zeros.
fn placed(
    context: &Context,
    past: Option<TensorView>,
    new: &TensorView,
    extents: &[Extent],
    len: usize,
) -> Result<Tensor> {
    let (shape, added) = (shape_like(new, len), new.shape()[2]);
    context.build(DType::F32, Layout::contiguous(&shape), |mut present| {
        present.reborrow().into_slice()?.fill(0f32);
        for (entry, extent) in (0..shape[0]).zip(extents.iter().cycle()) {
            let (start, past_len) = (extent.first_query as usize, past.as_ref().map_or(0, |past| past.shape()[2]));
            let fits = start <= past_len && start + added <= len;
            ensure!(fits, Value, "{added} keys do not fit at {start} in a cache that grows from {past_len} to {len}");
            let past = past.as_ref().unwrap_or(new).clone().narrowed(0, entry, 1).narrowed(2, 0, start);
            join(context, &past, &new.clone().narrowed(0, entry, 1), present.reborrow().narrowed(0, entry, 1))?;
        }
        Ok(())
    })
}
