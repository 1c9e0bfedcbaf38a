//! Softmax and its logarithm.

use super::functions::{exp_nonpositive, ln};
use super::map::map_vectors;
use super::{Input, map_rows};
use crate::simd::{Simd, dispatch};
use crate::{Cpu, ViewMut};

/// The softmax of `x` along `axis`, or with `log` its logarithm. A row with no finite maximum gives NaN.
pub fn softmax(cpu: Cpu, axis: usize, log: bool, x: Input<f32>, y: ViewMut<f32>) {
    map_rows(cpu, 4, axis, x, y, |len, x, y| dispatch!(cpu.isa, |s| rows(s, len, log, x, y)));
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

/// Each pass covers several rows before the next starts, so that short rows overlap their latencies.
#[inline(always)]
fn rows<S: Simd>(s: S, len: usize, log: bool, x: &[f32], y: &mut [f32]) {
    const BATCH: usize = 16;
    let whole = len - len % S::LANES;
    let in_last = s.first(len - whole);
    for (x, y) in x.chunks(BATCH * len).zip(y.chunks_mut(BATCH * len)) {
        let (mut maxima, mut sums) = ([0.0; BATCH], [0.0; BATCH]);
        for (x, max) in x.chunks(len).zip(&mut maxima) {
            let mut pair = [in_last.select(s.load_partial(&x[whole..]), f32::NEG_INFINITY); 2];
            for x in x.chunks_exact(S::LANES) {
                pair = [pair[1], pair[0].max(s.load(x))];
            }
            *max = pair[0].max(pair[1]).reduce_max();
        }
        for ((x, y), (&max, sum)) in x.chunks(len).zip(y.chunks_mut(len)).zip(maxima.iter().zip(&mut sums)) {
            let mut total = s.zero();
            for (x, y) in x.chunks_exact(S::LANES).zip(y.chunks_exact_mut(S::LANES)) {
                let weights = exp_nonpositive(s.load(x) - max);
                weights.store(y);
                total += weights;
            }
            if whole < len {
                let weights = exp_nonpositive(in_last.select(s.load_partial(&x[whole..]) - max, f32::NEG_INFINITY));
                weights.store_partial(&mut y[whole..]);
                total += weights;
            }
            *sum = total.reduce_sum();
        }
        for sums in sums.chunks_exact_mut(S::LANES) {
            let totals = s.load(sums);
            if log { ln(totals) } else { s.splat(1.0) / totals }.store(sums);
        }
        for ((x, y), (&max, &sum)) in x.chunks(len).zip(y.chunks_mut(len)).zip(maxima.iter().zip(&sums)) {
            if log {
                map_vectors(
                    s,
                    [x],
                    y,
                    #[inline(always)]
                    |[x]| x - max - sum,
                );
                continue;
            }
            for y in y.chunks_exact_mut(S::LANES) {
                (s.load(y) * sum).store(y);
            }
            if whole < len {
                (s.load_partial(&y[whole..]) * sum).store_partial(&mut y[whole..]);
            }
        }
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
