//! LinearAttention: a matrix of state for each head, which every token updates and reads.

use saltus_kernels::dispatch as on_isa;

use super::heads::*;
use crate::ops::math::{Cast, Unary};
use crate::ops::prelude::*;
use crate::ops::shape::Transpose;

const PAST: usize = 3;
const DECAY: usize = 4;
const RATE: usize = 5;

/// For each token, `state = decay · state + key ⊗ update`, and the result is `scale · queryᵀ · state`, in `float32`.
///
/// The inputs are queries, keys and values as `[batch, heads, tokens, _]`, and then three optional ones: the first
/// state; the decay factors, one for each head or for each of its key channels; and a rate for each head or for all.
/// With a rate the update is `rate · (value - stateᵀ · key)`, and otherwise it is the value. Each head of values has
/// a state, and neighbouring heads share queries, keys or states where there are fewer.
///
/// The outputs are the result, the last state and, if asked for, every state as `[batch, heads, tokens, _, _]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LinearAttention {
    /// Multiplies the result; by default, one over the square root of the key depth.
    pub scale: Option<f32>,
    /// Whether the state after each token is an output.
    pub keeps_states: bool,
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let rules =
        [("gated_delta", [true; 2]), ("linear", [false; 2]), ("gated", [true, false]), ("delta", [false, true])];
    let given = [DECAY, RATE].map(|slot| node.optional(slot).is_some());
    ensure!(node.choice("update_rule", &rules)? == given, InvalidModel, "decay and beta do not suit the update_rule");
    node.ignore("chunk_size");
    let (heads, key_heads) = (node.required("q_num_heads")?, node.required("kv_num_heads")?);
    let states = Some(node.attribute_or("v_num_heads", 0)?).filter(|&heads| heads > 0).unwrap_or(key_heads);
    let mut inputs = [None; 6];
    for (slot, heads) in [heads, key_heads, states].into_iter().enumerate() {
        inputs[slot] = Some(split_heads(node, node.input(slot)?, heads)?);
    }
    inputs[PAST] = node.optional(PAST);
    if let Some(logarithms) = node.optional(DECAY) {
        let factors = node.add(Unary::Exp, [logarithms])?;
        inputs[DECAY] = Some(split_heads(node, factors, states)?);
    }
    if let Some(rates) = node.optional(RATE) {
        let rates = unsqueeze(node, rates, &[3])?;
        inputs[RATE] = Some(node.add(Transpose::new(&BY_POSITION), [rates])?);
    }
    let op = LinearAttention { scale: nonzero(node, "scale")?, keeps_states: node.wants(2) };
    let mut outputs = node.add_all(op, inputs)?;
    outputs[0] = merge_heads(node, outputs[0])?;
    if let Some(states) = outputs.get_mut(2) {
        *states = node.add(Transpose::new(&[0, 2, 1, 3, 4]), [*states])?;
    }
    let state_dtype = node.fact(node.optional(PAST).unwrap_or(outputs[0])).dtype;
    for state in &mut outputs[1..] {
        *state = Cast::if_needed(node, *state, state_dtype)?;
    }
    Ok(outputs)
}

impl Op for LinearAttention {
    fn name(&self) -> &str {
        "LinearAttention"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let is_float = inputs.iter().all(|fact| fact.dtype == DType::F32 || fact.dtype.is_half());
        ensure!(is_float, Type, "linear attention cannot take {:?}", inputs.0);
        let axes = |slot| four_axes(inputs.get(slot)?, "the inputs of linear attention");
        let ([batch, heads, tokens, depth], [_, key_heads, ..], [_, states, _, value_depth]) =
            (axes(0)?, axes(1)?, axes(2)?);
        let (mut fits, one) = (true, Dim::from(1));
        let allowed: [[&[&Dim]; 4]; 5] = [
            [&[&batch], &[&key_heads], &[&tokens], &[&depth]],
            [&[&batch], &[&states], &[&tokens], &[&value_depth]],
            [&[&batch], &[&states], &[&depth], &[&value_depth]],
            [&[&batch], &[&states], &[&tokens], &[&depth, &one]],
            [&[&batch], &[&states, &one], &[&tokens], &[&one]],
        ];
        for (slot, allowed) in (1..).zip(allowed).filter(|(slot, _)| inputs.optional(*slot).is_some()) {
            fits &=
                axes(slot)?.iter().zip(allowed).all(|(size, sizes)| sizes.iter().any(|dim| unify(size, dim).is_some()));
        }
        if let (Some(heads), Some(key_heads), Some(states)) = (heads.size(), key_heads.size(), states.size()) {
            let nested = |a: usize, b: usize| a.min(b) > 0 && a.max(b).is_multiple_of(a.min(b));
            fits &= nested(heads, states) && nested(key_heads, states) && key_heads <= states;
        }
        ensure!(fits && depth != 0 && value_depth != 0, Shape, "the inputs {:?} do not fit together", inputs.0);
        let (dtype, state_dtype) = (inputs.get(0)?.dtype, inputs.optional(PAST).unwrap_or(inputs.get(0)?).dtype);
        let mut outputs = vec![
            Fact::new(dtype, [&batch, &heads.at_least(&states), &tokens, &value_depth]),
            Fact::new(state_dtype, [&batch, &states, &depth, &value_depth]),
        ];
        let every_state = || Fact::new(state_dtype, [&batch, &states, &tokens, &depth, &value_depth]);
        outputs.extend(self.keeps_states.then(every_state));
        Ok(outputs)
    }
}

/// A row-major `[batch, heads, tokens, width]` input.
struct Rows<'a> {
    data: &'a [f32],
    shape: Dims,
}

impl Rows<'_> {
    /// The row for `head` out of `heads`, which may be more than this input has.
    #[inline(always)]
    fn row(&self, batch: usize, (head, heads): (usize, usize), token: usize) -> &[f32] {
        let index = (batch * self.shape[1] + head / (heads / self.shape[1])) * self.shape[2] + token;
        &self.data[index * self.shape[3]..][..self.shape[3]]
    }
}

/// `sum += factor · terms`.
#[inline(always)]
fn add_scaled(sum: &mut [f32], factor: f32, terms: &[f32]) {
    sum.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
}

/// Takes one token into `state`. `update` comes holding its value.
#[inline(always)]
fn advance(state: &mut [f32], key: &[f32], update: &mut [f32], decay: Option<&[f32]>, rate: Option<f32>) {
    let width = update.len();
    for (row, factor) in state.chunks_exact_mut(width).zip(decay.unwrap_or_default().iter().cycle()) {
        row.iter_mut().for_each(|element| *element *= factor);
    }
    if let Some(rate) = rate {
        for (row, key) in state.chunks_exact(width).zip(key) {
            add_scaled(update, -key, row);
        }
        update.iter_mut().for_each(|element| *element *= rate);
    }
    for (row, &key) in state.chunks_exact_mut(width).zip(key) {
        add_scaled(row, key, update);
    }
}

impl Kernel for LinearAttention {
    fn run(&self, call: &mut Call) -> Result<()> {
        let rows = |view: TensorView<'_>| Dims::from_slice(view.shape());
        let input = |slot| Ok::<_, Error>(Rows { data: call.slice(slot)?, shape: rows(call.input(slot)?) });
        let (query, key, value, decay, rate) = (input(0)?, input(1)?, input(2)?, input(DECAY).ok(), input(RATE).ok());
        let (states, tokens, depth, width) = (value.shape[1], value.shape[2], key.shape[3], value.shape[3]);
        let (heads, scale) = (query.shape[1].max(states), self.scale.unwrap_or((depth as f32).sqrt().recip()));
        let (readers, state_len) = (heads / states, depth * width);
        let (mut results, last) = (call.output_slice::<f32>(0)?, call.output_slice::<f32>(1)?);
        let mut history = if self.keeps_states { call.output_slice::<f32>(2)? } else { &mut [] };
        results.fill(0.0);
        match call.optional(PAST) {
            Some(past) => last.copy_from_slice(past.as_slice()?),
            None => last.fill(0.0),
        }
        let cpu = call.cpu().for_work(last.len().saturating_mul(tokens));
        let mut tasks: Vec<_> = (last.chunks_exact_mut(state_len))
            .map(|state| {
                (state, results.split_off_mut(..readers * tokens * width), history.split_off_mut(..tokens * state_len))
            })
            .collect();
        cpu.for_each_chunk(&mut tasks, 1, |index, task| {
            let ([(state, Some(results), history)], batch, head) = (task, index / states, (index % states, states))
            else {
                return;
            };
            let mut update = vec![0.0; width];
            on_isa!(cpu.isa, |_| for token in 0..tokens {
                update.copy_from_slice(value.row(batch, head, token));
                let decay = decay.as_ref().map(|decay| decay.row(batch, head, token));
                let rate = rate.as_ref().map(|rate| rate.row(batch, head, token)[0]);
                advance(state, key.row(batch, head, token), &mut update, decay, rate);
                for reader in 0..readers {
                    let result = &mut results[(reader * tokens + token) * width..][..width];
                    let query = query.row(batch, (head.0 * readers + reader, heads), token);
                    for (row, query) in state.chunks_exact(width).zip(query) {
                        add_scaled(result, scale * query, row);
                    }
                }
                if let Some(history) = history {
                    history[token * state_len..][..state_len].copy_from_slice(state);
                }
            });
        });
        Ok(())
    }
}
