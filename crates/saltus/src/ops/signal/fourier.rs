//! DFT and STFT. Both compute in `float64`, whatever the element type.

use rustfft::FftDirection;
use rustfft::num_complex::Complex64;

use crate::graph::Context;
use crate::ops::index::{as_size, check_scalar, scalar_size, sizes_of, with_last};
use crate::ops::prelude::*;

/// The discrete Fourier transform of input 0, whose last axis holds a real part and perhaps an imaginary one.
///
/// The optional inputs are the length that signals are cut or padded to, and their axis, by default the last but one.
#[derive(Clone, Debug, PartialEq)]
pub struct Dft {
    /// Whether it goes from spectra to signals.
    pub inverse: bool,
    /// Whether spectra stop at the middle frequency, as those of real signals can.
    pub one_sided: bool,
}

/// The transforms of frames of the signals in input 0, which start as far apart as input 1 says.
///
/// The optional inputs are a window to multiply each frame by, and the frames' length.
#[derive(Clone, Debug, PartialEq)]
pub struct Stft {
    /// Whether spectra stop at the middle frequency.
    pub one_sided: bool,
}

pub(super) fn build_dft(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let op = Dft { inverse: node.attribute_or("inverse", false)?, one_sided: node.attribute_or("onesided", false)? };
    let axis = match node.opset {
        ..20 => Some(node.attribute_or("axis", 1).map(|axis| node.ints(&[axis]))?),
        _ => node.optional(2),
    };
    node.add_all(op, [node.optional(0), node.optional(1), axis])
}

pub(super) fn build_stft(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let one_sided = node.attribute_or("onesided", true)?;
    node.apply(Stft { one_sided })
}

fn check_parts(parts: &Dim, signal: &Fact) -> Result<()> {
    let fits = parts.known().is_none_or(|parts| parts == 1 || parts == 2);
    ensure!(fits, Shape, "the last axis must have size 1 for real numbers or 2 for complex ones, but this is {signal}");
    Ok(())
}

/// The number of frequencies in the spectrum of `length` samples.
fn frequencies(length: Dim, one_sided: bool) -> Result<Dim> {
    ensure!(length.known().is_none_or(|length| length > 0), Shape, "a transform cannot have a length of {length}");
    Ok(if one_sided { length.div_floor(2) + 1 } else { length })
}

/// Many transforms of one length.
struct Batch {
    length: usize,
    direction: FftDirection,
    /// How many values of each result are kept.
    kept: usize,
    /// 1 to keep their real parts, or 2 to keep both.
    parts: usize,
}

impl Batch {
    /// `load` writes the numbered signal over zeros.
    fn run<T: Number>(
        &self,
        context: &Context,
        load: &(dyn Fn(usize, &mut [Complex64]) + Sync),
        output: &mut [T],
    ) -> Result<()> {
        // Lengths with large prime factors take several padded copies.
        context.check_allocation(DType::F64, self.length.saturating_mul(16))?;
        let plan = super::plan::plan(self.length, self.direction);
        let scale = if self.direction == FftDirection::Inverse { (self.length as f64).recip() } else { 1.0 };
        let (result_len, per_task) = (self.kept * self.parts, 4096usize.div_ceil(self.length));
        context.cpu.for_work(16 * output.len()).for_each_chunk(output, per_task * result_len, |task, output| {
            let mut signals = vec![Complex64::ZERO; output.len() / result_len * self.length];
            signals.chunks_mut(self.length).zip(task * per_task..).for_each(|(signal, number)| load(number, signal));
            plan.process(&mut signals);
            for (result, values) in output.chunks_mut(result_len).zip(signals.chunks(self.length)) {
                for (parts, value) in result.chunks_exact_mut(self.parts).zip(values) {
                    parts.iter_mut().zip([value.re, value.im]).for_each(|(to, part)| *to = T::from_f64(part * scale));
                }
            }
        });
        Ok(())
    }
}

/// Reads numbers of 1 or 2 `parts` each, until either side runs out.
fn load<T: Number>(samples: &[T], parts: usize, signal: &mut [Complex64]) {
    for (value, sample) in signal.iter_mut().zip(samples.chunks_exact(parts)) {
        *value = Complex64::new(sample[0].to_f64(), sample.get(1).map_or(0.0, |part| part.to_f64()));
    }
}

impl Op for Dft {
    fn name(&self) -> &str {
        "DFT"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let signal = inputs.get(0)?;
        inputs.optional(2).map(|axis| check_scalar("axis", axis)).transpose()?;
        let Some(mut shape) = signal.shape().map(Shape::from) else { return Ok(vec![Fact::unranked(signal.dtype)]) };
        let Some(axis) = inputs.optional(2).map_or(Some(-2.0), Fact::single) else {
            return Ok(vec![Fact::with_rank(signal.dtype, shape.len())]);
        };
        let (axis, last) = (resolve_axis(axis as i64, shape.len())?, shape.len() - 1);
        ensure!(axis != last, Shape, "the last axis of {signal} holds parts of numbers, and cannot be transformed");
        check_parts(&shape[last], signal)?;
        let to_real = self.inverse && self.one_sided;
        let whole = if to_real { as_size(&shape[axis] * 2 - 2) } else { shape[axis].clone() };
        let length = inputs.optional(1).map_or(Ok(whole), |length| scalar_size("dft_length", length))?;
        shape[axis] = frequencies(length, self.one_sided && !self.inverse)?;
        shape[last] = if to_real { 1 } else { 2 }.into();
        Ok(vec![Fact::new(signal.dtype, shape)])
    }
}

impl Dft {
    /// The order of axes in which each signal is in one piece.
    fn order(axis: i64, rank: usize) -> Result<Dims> {
        let mut order = with_last(resolve_axis(axis, rank)?, rank);
        order.swap(rank - 2, rank - 1);
        Ok(order)
    }

    fn transform<T: Number>(&self, call: &mut Call) -> Result<()> {
        let (input, output) = (call.input(0)?, call.output(0)?);
        let scalar = |slot| call.optional(slot).map(|scalar| scalar.to_f64s().map(|list| list[0] as i64)).transpose();
        let order = Self::order(scalar(2)?.unwrap_or(-2), input.rank())?;
        let (input, output) = (input.typed::<T>()?.permuted(&order), output.typed::<T>()?.permuted(&order));
        let innermost = |layout: &Layout| *layout.shape().last_chunk().expect("checked by the shape rule");
        let ([size, given_parts], [kept, parts]) = (innermost(&input), innermost(&output));
        let batch = match self.inverse {
            true => Batch { length: kept, direction: FftDirection::Inverse, kept, parts },
            false => {
                Batch { length: scalar(1)?.map_or(size, |n| n as usize), direction: FftDirection::Forward, kept, parts }
            }
        };
        let (input, output) = input.as_slice().zip(output.into_slice()).expect("arranged in signals");
        let load = |number: usize, signal: &mut [Complex64]| {
            load(&input[number * size * given_parts..][..size * given_parts], given_parts, signal);
            if self.inverse && self.one_sided {
                (kept / 2 + 1..kept).for_each(|frequency| signal[frequency] = signal[kept - frequency].conj());
            }
        };
        batch.run(call.context, &load, output)
    }
}

impl Kernel for Dft {
    fn arrange(&self, arrangement: &mut Arrangement) {
        let axis = arrangement.facts().optional(2).map_or(Some(-2.0), Fact::single);
        if let Some(Ok(order)) =
            axis.zip(arrangement.input(0)).map(|(axis, input)| Self::order(axis as i64, input.rank()))
        {
            arrangement.require_order(0, &order);
            arrangement.output_order(0, &order);
        }
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        dispatch!(call.input(0)?.dtype(), [f32, f64], T => self.transform::<T>(call))
    }
}

impl Op for Stft {
    fn name(&self) -> &str {
        "STFT"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let (signal, dtype) = (inputs.get(0)?, inputs.common_dtype([0, 2])?);
        // Exporters leave out the last axis of real signals.
        let [batch, samples, parts] = match signal.shape() {
            Some([batch, samples]) => [batch.clone(), samples.clone(), 1.into()],
            _ => sizes_of("the signal", signal)?,
        };
        check_parts(&parts, signal)?;
        let step = scalar_size("frame_step", inputs.get(1)?)?;
        ensure!(step != 0, Value, "frame_step cannot be 0");
        let window = inputs.optional(2).map(|window| sizes_of("the window", window).map(|[len]| len)).transpose()?;
        let length = match (inputs.optional(3).map(|length| scalar_size("frame_length", length)).transpose()?, window) {
            (Some(length), Some(window)) => {
                let misfit = || error!(Shape, "frame_length is {length}, but the window's is {window}");
                unify(&length, &window).ok_or_else(misfit).map(|_| length.clone())?
            }
            (length, window) => length.or(window).unwrap_or(samples.clone()),
        };
        ensure!(!length.is_at_least(&samples + 1), Shape, "frames of {length} are longer than the signal, {signal}");
        let frames = (samples - &length).div_floor(step) + 1;
        Ok(vec![Fact::new(dtype, [batch, frames, frequencies(length, self.one_sided)?, 2.into()])])
    }
}

impl Stft {
    fn transform<T: Number>(&self, call: &mut Call) -> Result<()> {
        let (input, output) = (call.input(0)?, call.output(0)?);
        let (samples, parts) = (input.shape()[1], input.shape().get(2).copied().unwrap_or(1));
        let scalar = |slot| call.optional(slot).map(|scalar| scalar.to_f64s().map(|list| list[0] as usize)).transpose();
        let window = call.optional(2).map(|window| window.as_slice::<T>()).transpose()?;
        let (step, length) = (scalar(1)?.unwrap_or(1), scalar(3)?.or(window.map(<[T]>::len)).unwrap_or(samples));
        let (input, frames) = (input.as_slice::<T>()?, output.shape()[1]);
        let load = |number: usize, frame: &mut [Complex64]| {
            load(&input[(number / frames * samples + number % frames * step) * parts..], parts, frame);
            frame.iter_mut().zip(window.unwrap_or_default()).for_each(|(value, weight)| *value *= weight.to_f64());
        };
        let batch = Batch { length, direction: FftDirection::Forward, kept: output.shape()[2], parts: 2 };
        batch.run::<T>(call.context, &load, output.into_slice()?)
    }
}

impl Kernel for Stft {
    fn run(&self, call: &mut Call) -> Result<()> {
        dispatch!(call.input(0)?.dtype(), [f32, f64], T => self.transform::<T>(call))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{assert_close, random, run};

    #[test]
    fn the_inverse_restores_a_real_signal_of_any_length() {
        for length in [1, 8, 15, 37] {
            let (signal, parameters) = (random(&[length, 3, 1], 1), [length as i64, 0].map(Tensor::scalar));
            let transform = |inverse, input: &Tensor| {
                run(&Dft { inverse, one_sided: true }, &[input, &parameters[0], &parameters[1]]).unwrap().remove(0)
            };
            assert_close(&transform(true, &transform(false, &signal)), &signal, 1e-6);
        }
    }
}
