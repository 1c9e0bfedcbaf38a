//! Layer, RMS and local response normalisation.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use smallvec::SmallVec;

use super::map::{each, map_vectors};
use super::tiles::{Operand, for_rows};
use super::{Binary, Input, Number, binary, map_rows};
use crate::simd::{F32, Simd, dispatch};
use crate::threads::with_scratch;
use crate::{Cpu, View, ViewMut};

/// Scales each row to a mean square of one, then applies a scale and a bias for each column.
#[derive(Clone, Copy, Debug)]
pub struct RowNorm<'a> {
    /// The axis that the rows lie along.
    pub axis: usize,
    /// Whether each row's mean is first taken from it: layer normalisation, and not RMS.
    pub centred: bool,
    /// Added to the mean square before its root is taken.
    pub epsilon: f32,
    /// A factor for each element of a row.
    pub scale: &'a [f32],
    /// An addend for each element of a row.
    pub bias: Option<&'a [f32]>,
}

impl RowNorm<'_> {
    /// Normalises `x`, plus `residual` if there is one, into `y`. `sum` receives the sum of those two.
    pub fn run(
        &self,
        cpu: Cpu,
        x: Input<f32>,
        residual: Option<View<f32>>,
        y: ViewMut<f32>,
        sum: Option<ViewMut<f32>>,
    ) {
        let len = y.shape()[self.axis];
        assert!(
            self.scale.len() == len && self.bias.is_none_or(|bias| bias.len() == len),
            "one weight for each column"
        );
        assert!(
            sum.as_ref().is_none_or(|sum| residual.is_some() && sum.shape() == y.shape()),
            "a sum of two like tensors"
        );
        let (y, residual) = (Operand::written(&y), residual.map(Input::from));
        let mut operands = SmallVec::<[_; 4]>::from_slice(&[y, x.operand(y)]);
        operands.extend(residual.as_ref().map(|residual| residual.operand(y)));
        operands.extend(sum.as_ref().map(Operand::written));
        // SAFETY: the views vouch for the operands, and the engine for each tile.
        unsafe {
            for_rows(cpu, 2, &operands, self.axis, &|tiles, _, len| {
                let (y, x) = (from_raw_parts_mut(tiles[0].cast(), len), from_raw_parts(tiles[1].cast(), len));
                let mut normalise = |x: &[f32]| dispatch!(cpu.isa, |s| self.rows(s, x, y));
                let mut add_first = |sum: &mut [f32]| {
                    binary::singles(cpu.isa, Binary::Add, x, from_raw_parts(tiles[2].cast(), len), sum);
                    normalise(sum);
                };
                match tiles.len() {
                    2 => normalise(x),
                    3 => with_scratch(len, add_first),
                    _ => add_first(from_raw_parts_mut(tiles[3].cast(), len)),
                }
            });
        }
    }

    /// Each pass covers several rows before the next starts, so that short rows overlap their latencies.
    #[inline(always)]
    fn rows<S: Simd>(&self, s: S, x: &[f32], y: &mut [f32]) {
        const BATCH: usize = 8;
        let len = self.scale.len();
        let (count, mut first) = (x.len() / len, 0);
        while first < count {
            let rows = BATCH.min(count - first);
            let place = |row: usize| (first + row) * len..(first + row + 1) * len;
            let (mut means, mut factors) = ([0.0; BATCH], [0.0; BATCH]);
            if self.centred {
                for row in 0..rows {
                    means[row] = total(
                        s,
                        &x[place(row)],
                        0.0,
                        #[inline(always)]
                        |sum, x| sum + x,
                    ) / len as f32;
                }
            }
            for row in 0..rows {
                let mean = means[row];
                let squares = total(
                    s,
                    &x[place(row)],
                    mean,
                    #[inline(always)]
                    |sum, x| (x - mean).mul_add(x - mean, sum),
                );
                factors[row] = (squares / len as f32 + self.epsilon).sqrt().recip();
            }
            for row in 0..rows {
                let (x, y, mean, factor) = (&x[place(row)], &mut y[place(row)], means[row], factors[row]);
                match self.bias {
                    Some(bias) => map_vectors(
                        s,
                        [x, self.scale, bias],
                        y,
                        #[inline(always)]
                        |[x, scale, bias]| ((x - mean) * factor).mul_add(scale, bias),
                    ),
                    None => map_vectors(
                        s,
                        [x, self.scale],
                        y,
                        #[inline(always)]
                        |[x, scale]| (x - mean) * factor * scale,
                    ),
                }
            }
            first += rows;
        }
    }
}

/// Folds `row` with `add`, for which `padding` must add nothing.
#[inline(always)]
fn total<S: Simd>(s: S, row: &[f32], padding: f32, add: impl Fn(F32<S>, F32<S>) -> F32<S>) -> f32 {
    let mut sums = [s.zero(); 4];
    let mut groups = row.chunks_exact(4 * S::LANES);
    for group in &mut groups {
        for (chain, sum) in sums.iter_mut().enumerate() {
            *sum = add(*sum, s.load(&group[chain * S::LANES..]));
        }
    }
    let mut sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    for rest in groups.remainder().chunks(S::LANES) {
        sum = add(sum, s.first(rest.len()).select(s.load_partial(rest), padding));
    }
    sum.reduce_sum()
}

/// Divides each element by `(bias + alpha · m)^beta`, with `m` the mean square of a window of channels around it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LocalResponse {
    /// The channels in a window, which reaches further forward than back if this is even. Those outside count as zero.
    pub size: usize,
    /// The weight of the mean square.
    pub alpha: f32,
    /// The exponent.
    pub beta: f32,
    /// The constant term.
    pub bias: f32,
}

impl LocalResponse {
    /// Normalises `x`, of floats, across its axis 1.
    pub fn run<T: Number>(self, cpu: Cpu, x: Input<T>, y: ViewMut<T>) {
        let [weight, bias, exponent] =
            [f64::from(self.alpha) / self.size as f64, self.bias.into(), (-self.beta).into()].map(T::narrow);
        map_rows(cpu, 16, 1, x, y, |len, x, y| {
            let (back, forward) = (((self.size - 1) / 2).min(len), (self.size / 2).min(len));
            // With zeros between the rows, each place in the window is one pass over all of them.
            let pitch = back + len + forward;
            let padded = x.len() / len * pitch;
            with_scratch(3 * padded, |scratch: &mut [T]| {
                let (squares, rest) = scratch.split_at_mut(padded);
                let (bases, factors) = rest.split_at_mut(padded);
                squares.fill(T::zero());
                for (x, squares) in x.chunks(len).zip(squares.chunks_mut(pitch)) {
                    each(x, &mut squares[back..back + len], |x| x * x * weight);
                }
                bases.fill(bias);
                for place in 0..=back + forward {
                    let (bases, squares) = (&mut bases[..padded - place], &squares[place..padded]);
                    (0..bases.len()).for_each(|at| bases[at] = bases[at] + squares[at]);
                }
                squares.fill(exponent);
                T::binary(cpu.isa, Binary::Pow, bases, squares, factors);
                for ((x, y), factors) in x.chunks(len).zip(y.chunks_mut(len)).zip(factors.chunks(pitch)) {
                    T::binary(cpu.isa, Binary::Mul, x, &factors[..len], y);
                }
            });
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Isa;

    #[test]
    fn rows_with_a_large_mean_and_a_residual_match_the_definition() {
        let wave = |len: usize, rate: f32| (0..len).map(|n| (n as f32 * rate).sin()).collect::<Vec<_>>();
        for (len, centred) in [(1, true), (7, false), (48, true), (333, true), (333, false)] {
            let (shape, scale, bias) = ([19, len], wave(len, 0.3), wave(len, 0.7));
            let (x, residual) = (wave(19 * len, 1.1), vec![50.0; 19 * len]);
            for isa in Isa::available() {
                let (mut y, mut sum) = (x.clone(), x.clone());
                let norm = RowNorm { axis: 1, centred, epsilon: 1e-5, scale: &scale, bias: centred.then_some(&bias) };
                let outputs = [&mut y, &mut sum].map(|data| ViewMut::contiguous(data, &shape));
                let [to_y, to_sum] = outputs;
                norm.run(
                    Cpu { isa, threads: 2 },
                    Input::Output,
                    Some(View::contiguous(&residual, &shape)),
                    to_y,
                    Some(to_sum),
                );
                assert!(sum.iter().zip(&x).all(|(sum, x)| *sum == x + 50.0));
                for (row, y) in sum.chunks(len).zip(y.chunks(len)) {
                    let mean_of = |f: &dyn Fn(f64) -> f64| row.iter().map(|&x| f(x.into())).sum::<f64>() / len as f64;
                    let mean = if centred { mean_of(&|x| x) } else { 0.0 };
                    let deviation = (mean_of(&|x| (x - mean).powi(2)) + 1e-5).sqrt();
                    for at in 0..len {
                        let shift = if centred { bias[at] } else { 0.0 };
                        let expected = ((f64::from(row[at]) - mean) / deviation) as f32 * scale[at] + shift;
                        assert!((y[at] - expected).abs() < 3e-5, "{} is not {expected} on {isa}", y[at]);
                    }
                }
            }
        }
    }

    #[test]
    fn an_even_window_reaches_forward_and_stays_in_its_row() {
        let mut values = [1.0f32, 2.0, 3.0, 1.0, 0.0, 2.0];
        let norm = LocalResponse { size: 2, alpha: 2.0, beta: 1.0, bias: 1.0 };
        norm.run(Cpu { isa: Isa::best(), threads: 1 }, Input::Output, ViewMut::contiguous(&mut values, &[2, 3]));
        let expected = [1.0 / 6.0, 2.0 / 14.0, 3.0 / 10.0, 1.0 / 2.0, 0.0, 2.0 / 5.0];
        assert!(values.iter().zip(expected).all(|(y, expected)| (y - expected).abs() < 1e-7), "{values:?}");
    }
}
