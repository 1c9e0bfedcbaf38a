//! Softmax and its logarithm.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use super::functions::{exp_nonpositive, ln};
use super::map::map_vectors;
use super::{Input, map_rows};
use crate::simd::reduce_each;
use crate::simd::{MAX_LANES, Simd, dispatch, prefetch};
use crate::{Cpu, ViewMut};

/// The most elements in a batch of rows, which stays in the first-level cache from pass to pass.
const BATCH_ELEMENTS: usize = 2048;

/// How many elements ahead short rows ask for memory, so that it arrives during the arithmetic.
const PREFETCH_AHEAD: usize = 512;

/// The softmax of `x` along `axis`, or with `log` its logarithm. A row with no finite maximum gives NaN.
pub fn softmax(cpu: Cpu, axis: usize, log: bool, x: Input<f32>, y: ViewMut<f32>) {
    map_rows(cpu, 4, axis, x, y, |len, x, y| {
        if len <= cpu.isa.lanes() && !log {
            dispatch!(cpu.isa, |s| short_rows(s, len, x, y))
        } else {
            dispatch!(cpu.isa, |s| rows(s, len, log, x, y))
        }
    });
}

/// As [`softmax`], in double precision.
pub fn softmax_f64(cpu: Cpu, axis: usize, log: bool, x: Input<f64>, y: ViewMut<f64>) {
    map_rows(cpu, 40, axis, x, y, |len, x, y| {
        for (x, y) in x.chunks(len).zip(y.chunks_mut(len)) {
            let max = x.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            y.iter_mut().zip(x).for_each(|(y, x)| *y = (x - max).exp());
            let sum: f64 = y.iter().sum();
            let log_sum = sum.ln();
            y.iter_mut().zip(x).for_each(|(y, x)| *y = if log { x - max - log_sum } else { *y / sum });
        }
    });
}

/// Rows that fit in a vector are transposed, so that each lane has a row and nothing is reduced across lanes.
#[inline(always)]
fn short_rows<S: Simd>(s: S, len: usize, x: &[f32], y: &mut [f32]) {
    assert!(x.len() == y.len() && len <= S::LANES);
    for first in (0..x.len()).step_by(len * S::LANES) {
        let (x, y) = (&x[first..], &mut y[first..]);
        // Whole vectors spill into the next row, whose own store comes later. Only the last rows need masks.
        let roomy = x.len() >= (len + 1) * S::LANES;
        let mut square = [s.zero(); MAX_LANES];
        for (row, vector) in square[..S::LANES].iter_mut().enumerate() {
            let start = (row * len).min(x.len());
            // SAFETY: there is room for a vector after the start of each row.
            *vector = if roomy { unsafe { s.read(x.as_ptr().add(row * len)) } } else { s.load_partial(&x[start..]) };
        }
        s.transpose(&mut square);
        let (mut max, mut sum) = (square[0], s.zero());
        for scores in &square[1..len] {
            max = max.max(*scores);
        }
        for (column, scores) in square[..len].iter_mut().enumerate() {
            prefetch(x.as_ptr().wrapping_add(column * S::LANES + PREFETCH_AHEAD));
            prefetch(y.as_ptr().wrapping_add(column * S::LANES + PREFETCH_AHEAD));
            *scores = exp_nonpositive(*scores - max);
            sum += *scores;
        }
        let factor = s.splat(1.0) / sum;
        for weights in &mut square[..S::LANES] {
            *weights *= factor;
        }
        s.transpose(&mut square);
        for (row, vector) in square[..S::LANES].iter().enumerate() {
            let start = (row * len).min(y.len());
            if roomy {
                // SAFETY: as above.
                unsafe { vector.write(y.as_mut_ptr().add(row * len)) }
            } else {
                vector.store_partial(&mut y[start..])
            }
        }
    }
}

/// Each pass covers several rows before the next starts, so that short rows overlap their latencies.
#[inline(always)]
fn rows<S: Simd>(s: S, len: usize, log: bool, x: &[f32], y: &mut [f32]) {
    assert_eq!(x.len(), y.len());
    let batch = (BATCH_ELEMENTS / len).clamp(1, S::LANES);
    let (count, mut first) = (x.len() / len, 0);
    let (whole, rest) = (len - len % S::LANES, len % S::LANES);
    let in_last = s.first(rest);
    while first < count {
        let rows = batch.min(count - first);
        let (x, y) = (x[first * len..].as_ptr(), y[first * len..].as_mut_ptr());
        let (mut maxima, mut factors, mut partial) = ([0.0; MAX_LANES], [0.0; MAX_LANES], [s.zero(); MAX_LANES]);
        // The end of each row stays out of `y` until it is final: a load would stall on a partial store.
        let mut ends = [s.zero(); MAX_LANES];
        // SAFETY: every access is within the first `len` elements of one of these rows.
        unsafe {
            for row in 0..rows {
                let x = x.add(row * len);
                ends[row] = s.splat(f32::NEG_INFINITY);
                if rest > 0 {
                    ends[row] = in_last.select(s.read_partial(x.add(whole), rest), ends[row]);
                }
                let (mut max, mut other, mut at) = (ends[row], ends[row], 0);
                while at < whole {
                    (max, other) = (other, max.max(s.read(x.add(at))));
                    at += S::LANES;
                }
                partial[row] = max.max(other);
            }
            reduce_each(
                &partial,
                #[inline(always)]
                |a, b| a.max(b),
            )
            .store(&mut maxima);
            for row in 0..rows {
                let (x, y, max) = (x.add(row * len), y.add(row * len), s.splat(maxima[row]));
                let (mut total, mut at) = (s.zero(), 0);
                while at < whole {
                    prefetch(x.wrapping_add(at + batch * len));
                    prefetch(y.wrapping_add(at + batch * len));
                    let weights = exp_nonpositive(s.read(x.add(at)) - max);
                    weights.write(y.add(at));
                    total += weights;
                    at += S::LANES;
                }
                if rest > 0 {
                    ends[row] = exp_nonpositive(ends[row] - max);
                    total += ends[row];
                }
                partial[row] = total;
            }
            let sums = reduce_each(
                &partial,
                #[inline(always)]
                |a, b| a + b,
            );
            if log { ln(sums) } else { s.splat(1.0) / sums }.store(&mut factors);
            for row in 0..rows {
                let (x, y) = (x.add(row * len), y.add(row * len));
                if log {
                    let (max, shift) = (maxima[row], factors[row]);
                    let (x, y) = (from_raw_parts(x, len), from_raw_parts_mut(y, len));
                    map_vectors(
                        s,
                        [x],
                        y,
                        #[inline(always)]
                        |[x]| x - max - shift,
                    );
                    continue;
                }
                let (factor, mut at) = (s.splat(factors[row]), 0);
                while at < whole {
                    (s.read(y.add(at)) * factor).write(y.add(at));
                    at += S::LANES;
                }
                if rest > 0 {
                    (ends[row] * factor).write_partial(y.add(whole), rest);
                }
            }
        }
        first += rows;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::copy::tests::{config, scrambled, shapes};
    use crate::{Isa, View};

    proptest! {
        #![proptest_config(config(100))]

        #[test]
        fn any_axis_of_any_layout_matches_the_definition(shape in shapes(), axis: usize, seeds: [u64; 2], log: bool) {
            prop_assume!(!shape.is_empty());
            let axis = axis % shape.len();
            let (from, to) = (scrambled(&shape, seeds[0], true), scrambled(&shape, seeds[1], false));
            let x: Vec<f32> = (0..from.span()).map(|n| (n as f32).sin() * 5.0 + 100.0).collect();
            let rows = View::new(&x, from.swap_axes(axis, shape.len() - 1)).iter().map(|&x| f64::from(x).exp()).collect::<Vec<_>>();
            let shares = rows.chunks(shape[axis].max(1)).flat_map(|row| {
                let sum: f64 = row.iter().sum();
                row.iter().map(move |weight| if log { (weight / sum).ln() } else { weight / sum })
            });
            let expected: Vec<f64> = shares.collect();
            for isa in Isa::available().into_iter().filter(|&isa| isa == isa.without_dot()) {
                let mut y = vec![0.0; to.span()];
                softmax(Cpu { isa, threads: 2 }, axis, log, View::new(&x, from.clone()).into(), ViewMut::new(&mut y, to.clone()));
                for (&y, expected) in View::new(&y, to.swap_axes(axis, shape.len() - 1)).iter().zip(&expected) {
                    let scale = expected.abs() + f64::from(log);
                    prop_assert!((f64::from(y) - expected).abs() <= 3e-5 * scale, "{y} is not {expected} on {isa}");
                }
            }
        }
    }
}
