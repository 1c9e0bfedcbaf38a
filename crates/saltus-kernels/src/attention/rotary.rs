//! Rotary embedding: pairs of channels are turned through an angle that depends on the position.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use super::job::Heads;
use crate::simd::{Simd, dispatch};
use crate::{Cpu, View, ViewMut};

/// The elements that one task turns.
const TASK_LEN: usize = 8 << 10;

/// Which channels make a pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairing {
    /// Each channel of the first half goes with the same one of the second.
    Halves,
    /// Each even channel goes with the next.
    Neighbours,
}

/// Turns the first `channels` of each row of `input`, `[batch, heads, positions, _]`, and copies the rest.
///
/// A pair `(a, b)` becomes `(a·cos - b·sin, b·cos + a·sin)`. The tables have the input's leading sizes, and one
/// entry for each pair or one for each channel. In every operand the elements of the last axis are adjacent.
pub fn rotate(
    cpu: Cpu,
    pairing: Pairing,
    channels: usize,
    input: &View<f32>,
    [cos, sin]: [&View<f32>; 2],
    output: ViewMut<f32>,
) {
    let &[batch, heads, positions, depth] = input.shape() else { panic!("rotary embedding takes an input of rank 4") };
    let entries = cos.shape()[3];
    assert!(output.shape() == input.shape() && channels.is_multiple_of(2) && channels <= depth);
    assert!(cos.shape() == [batch, heads, positions, entries] && sin.shape() == cos.shape());
    assert!(entries == channels || entries == channels / 2);
    if output.is_empty() {
        return;
    }
    let operands = [Heads::of(input), Heads::of(cos), Heads::of(sin), Heads::new(output.as_mut_ptr(), &output)];
    let (steps, task_steps) = (batch * positions, TASK_LEN.div_ceil(heads * depth));
    cpu.for_work(output.len()).for_each(steps.div_ceil(task_steps), |task| {
        dispatch!(cpu.isa, |s| for step in task * task_steps..steps.min((task + 1) * task_steps) {
            for head in 0..heads {
                let row = |operand: usize| operands[operand].row(step / positions, head, step % positions);
                // SAFETY: the rows lie in their operands, and that of the output is this task's alone.
                let (input, tables, output) = unsafe {
                    let tables = [from_raw_parts(row(1), entries), from_raw_parts(row(2), entries)];
                    (from_raw_parts(row(0), depth), tables, from_raw_parts_mut(row(3), depth))
                };
                match pairing {
                    Pairing::Halves => turn_halves(s, &input[..channels], tables, &mut output[..channels]),
                    Pairing::Neighbours => turn_neighbours(s, &input[..channels], tables, &mut output[..channels]),
                }
                if channels < depth {
                    output[channels..].copy_from_slice(&input[channels..]);
                }
            }
        });
    });
}

#[inline(always)]
fn turn_halves<S: Simd>(s: S, input: &[f32], [cos, sin]: [&[f32]; 2], output: &mut [f32]) {
    let half = input.len() / 2;
    let second = cos.len() - half;
    for pair in (0..half).step_by(S::LANES) {
        let (a, b) = (s.load_partial(&input[pair..half]), s.load_partial(&input[half + pair..]));
        (a * s.load_partial(&cos[pair..]) - b * s.load_partial(&sin[pair..])).store_partial(&mut output[pair..half]);
        (b * s.load_partial(&cos[second + pair..]) + a * s.load_partial(&sin[second + pair..]))
            .store_partial(&mut output[half + pair..]);
    }
}

#[inline(always)]
fn turn_neighbours<S: Simd>(s: S, input: &[f32], [cos, sin]: [&[f32]; 2], output: &mut [f32]) {
    for first in (0..input.len()).step_by(2 * S::LANES) {
        let second = input.len().min(first + S::LANES);
        let mut pairs = [[s.zero(); 2]; 3];
        for (pair, source) in pairs.iter_mut().zip([input, cos, sin]) {
            *pair = match source.len() == input.len() {
                true => s.load_partial(&source[first..]).unzip(s.load_partial(&source[second..])),
                false => [s.load_partial(&source[first / 2..]); 2],
            };
        }
        let [[a, b], cos, sin] = pairs;
        let [low, high] = (a * cos[0] - b * sin[0]).zip(b * cos[1] + a * sin[1]);
        low.store_partial(&mut output[first..]);
        high.store_partial(&mut output[second..]);
    }
}
