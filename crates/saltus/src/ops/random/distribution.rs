//! The distributions that can be drawn from.

use rand::prelude::*;
use rand_distr::StandardNormal;

use crate::ops::index::sizes_of;
use crate::ops::prelude::*;

/// What a [`Random`](super::Random) draws from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Distribution {
    /// A bell curve, once for each element of the input.
    Normal {
        /// Its centre.
        mean: f32,
        /// Its standard deviation.
        deviation: f32,
    },
    /// An interval, once for each element of the input.
    Uniform {
        /// Its start.
        low: f32,
        /// Its end.
        high: f32,
    },
    /// `true`, with the chance in each element of the input.
    Bernoulli,
    /// The `int64` numbers of columns, whose chances each row of the input gives as unscaled logarithms.
    Multinomial {
        /// How many for each row.
        draws: usize,
    },
}

/// Each run of this many elements has a generator of its own, so that threads need not share one.
const RUN: usize = 4096;

fn generator(stream: u64, part: usize) -> SmallRng {
    SmallRng::seed_from_u64(SmallRng::seed_from_u64(stream).next_u64() ^ part as u64)
}

fn fill<T: Send>(cpu: Cpu, stream: u64, output: &mut [T], draw: impl Fn(&mut SmallRng, usize) -> T + Sync) {
    cpu.for_work(4 * output.len()).for_each_chunk(output, RUN, |run, output| {
        let mut generator = generator(stream, run);
        output.iter_mut().zip(run * RUN..).for_each(|(element, index)| *element = draw(&mut generator, index));
    });
}

fn choose_columns<T: Number>(cpu: Cpu, stream: u64, logits: &[T], draws: usize, output: &mut [i64]) {
    let classes = logits.len() / (output.len() / draws);
    cpu.for_work(8 * (logits.len() + output.len())).for_each_chunk(output, draws, |row, output| {
        let logits = logits[row * classes..][..classes].iter().map(|logit| logit.to_f64());
        let (greatest, mut total) = (logits.clone().fold(f64::MIN, f64::max), 0.0);
        let add = |logit: f64| {
            total += if logit == greatest { 1.0 } else { (logit - greatest).exp() };
            total
        };
        let (bounds, mut generator) = (logits.map(add).collect::<Vec<_>>(), generator(stream, row));
        output.fill_with(|| {
            let point = generator.random::<f64>() * total;
            bounds[..classes - 1].partition_point(|&bound| bound <= point) as i64
        });
    });
}

impl Distribution {
    pub(super) fn result(self, input: &Fact, dtype: DType) -> Result<Fact> {
        Ok(match self {
            Self::Normal { .. } | Self::Uniform { .. } => input.like(dtype),
            Self::Bernoulli => input.like(DType::Bool),
            Self::Multinomial { draws } => {
                let [rows, classes] = sizes_of("the input", input)?;
                ensure!(classes != 0, Shape, "{input} has no classes to draw from");
                Fact::new(DType::I64, [rows, draws.into()])
            }
        })
    }

    /// Fills output 0 with the draws that `stream` determines.
    pub(super) fn draw(self, call: &mut Call, stream: u64) -> Result<()> {
        let (cpu, input, output) = (call.cpu(), call.input(0)?, call.output(0)?);
        match self {
            Self::Normal { mean, deviation } => dispatch!(output.dtype(), [f32, f64], T => {
                let (mean, deviation) = (T::from(mean), T::from(deviation));
                let draw = |generator: &mut SmallRng, _| mean + deviation * generator.sample::<T, _>(StandardNormal);
                fill(cpu, stream, output.into_slice()?, draw);
            }),
            Self::Uniform { low, high } => dispatch!(output.dtype(), [f32, f64], T => {
                let (low, span) = (T::from(low), T::from(high) - T::from(low));
                fill(cpu, stream, output.into_slice()?, |generator, _| low + span * generator.random::<T>());
            }),
            Self::Bernoulli => dispatch!(input.dtype(), [f32, f64], T => {
                let chances = input.as_slice::<T>()?;
                let draw = |generator: &mut SmallRng, index: usize| u8::from(generator.random::<T>() < chances[index]);
                fill(cpu, stream, output.into_bits()?, draw);
            }),
            Self::Multinomial { draws } => dispatch!(input.dtype(), [f32, f64], T => {
                choose_columns::<T>(cpu, stream, input.as_slice()?, draws, output.into_slice()?);
            }),
        }
        Ok(())
    }
}
