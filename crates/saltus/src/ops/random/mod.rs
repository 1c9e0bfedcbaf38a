//! Operators that draw random numbers. They are never folded or merged.

mod distribution;

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};

pub use distribution::Distribution;

use super::math::Cast;
use super::prelude::*;
use super::shape::Expand;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::standard("Bernoulli", |node| build_like(node, Distribution::Bernoulli)),
    Operator::standard("Multinomial", build_multinomial),
    Operator::standard("RandomNormal", |node| normal(node).and_then(|normal| build_shaped(node, normal))),
    Operator::standard("RandomNormalLike", |node| normal(node).and_then(|normal| build_like(node, normal))),
    Operator::standard("RandomUniform", |node| uniform(node).and_then(|uniform| build_shaped(node, uniform))),
    Operator::standard("RandomUniformLike", |node| uniform(node).and_then(|uniform| build_like(node, uniform))),
];

/// Draws from a distribution, whose shape or parameters input 0 gives.
#[derive(Clone, Debug, PartialEq)]
pub struct Random {
    /// What to draw from.
    pub distribution: Distribution,
    /// The type of a continuous distribution's draws: `float32` or `float64`.
    pub dtype: DType,
    /// With a seed, each session gives the same series of results from run to run, at any number of threads.
    pub seed: Option<u32>,
}

fn normal(node: &mut NodeBuilder) -> Result<Distribution> {
    Ok(Distribution::Normal { mean: node.attribute_or("mean", 0.0)?, deviation: node.attribute_or("scale", 1.0)? })
}

fn uniform(node: &mut NodeBuilder) -> Result<Distribution> {
    Ok(Distribution::Uniform { low: node.attribute_or("low", 0.0)?, high: node.attribute_or("high", 1.0)? })
}

fn build(node: &mut NodeBuilder, distribution: Distribution, input: ValueId, default: DType) -> Result<Vec<ValueId>> {
    let (wanted, seed) = (node.attribute_or("dtype", default)?, node.attribute("seed")?.map(f32::to_bits));
    let dtype = if wanted == DType::F64 { wanted } else { DType::F32 };
    let draws = node.add(Random { distribution, dtype, seed }, [input])?;
    Ok(vec![Cast::if_needed(node, draws, wanted)?])
}

fn build_like(node: &mut NodeBuilder, distribution: Distribution) -> Result<Vec<ValueId>> {
    let input = node.input(0)?;
    build(node, distribution, input, node.fact(input).dtype)
}

fn build_shaped(node: &mut NodeBuilder, distribution: Distribution) -> Result<Vec<ValueId>> {
    let shape = node.required::<Vec<i64>>("shape")?;
    let operands = [node.constant(Tensor::scalar(false)), node.ints(&shape)];
    let template = node.add(Expand, operands)?;
    build(node, distribution, template, DType::F32)
}

fn build_multinomial(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let distribution = Distribution::Multinomial { draws: node.attribute_or("sample_size", 1)? };
    build(node, distribution, node.input(0)?, DType::I32)
}

impl Op for Random {
    fn name(&self) -> &str {
        match self.distribution {
            Distribution::Normal { .. } => "RandomNormal",
            Distribution::Uniform { .. } => "RandomUniform",
            Distribution::Bernoulli => "Bernoulli",
            Distribution::Multinomial { .. } => "Multinomial",
        }
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        Ok(vec![self.distribution.result(inputs.get(0)?, self.dtype)?])
    }

    fn prepare(&self, _inputs: Facts, _prepare: &Prepare) -> Result<Option<Prepared>> {
        Ok(Some(Prepared::new(Series { op: self.clone(), runs: AtomicU64::new(0) }, [])))
    }

    fn is_deterministic(&self) -> bool {
        false
    }
}

impl Random {
    fn draw(&self, call: &mut Call, run: u64) -> Result<()> {
        let stream = self.seed.map_or_else(unpredictable, |seed| u64::from(seed) << 32 ^ run);
        self.distribution.draw(call, stream)
    }
}

/// The process is mixed in because forked ones inherit the same keys.
fn unpredictable() -> u64 {
    RandomState::new().hash_one(std::process::id())
}

impl Kernel for Random {
    fn arrange(&self, arrangement: &mut Arrangement) {
        if matches!(self.distribution, Distribution::Normal { .. } | Distribution::Uniform { .. }) {
            arrangement.accept(0);
        }
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        self.draw(call, 0)
    }
}

/// Counts a session's runs of one node, so that each draws afresh.
struct Series {
    op: Random,
    runs: AtomicU64,
}

impl Kernel for Series {
    fn arrange(&self, arrangement: &mut Arrangement) {
        self.op.arrange(arrangement);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        self.op.draw(call, self.runs.fetch_add(1, Ordering::Relaxed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::run;

    fn mean_and_variance(distribution: Distribution, input: &Tensor) -> (f64, f64) {
        let op = Random { distribution, dtype: DType::F32, seed: Some(1) };
        let draws = run(&op, &[input]).unwrap();
        assert_eq!(draws, run(&op, &[input]).unwrap());
        let draws = draws[0].view().to_f64s().unwrap();
        let moment = |power| draws.iter().map(|draw| draw.powi(power)).sum::<f64>() / draws.len() as f64;
        (moment(1), moment(2) - moment(1).powi(2))
    }

    #[test]
    fn seeded_draws_repeat_and_have_the_right_moments() {
        let chances = Tensor::vector(vec![0.25f32; 20_000]);
        let logits = Tensor::new(vec![0.0, f32::NEG_INFINITY, 3f32.ln()], &[1, 3]).unwrap();
        for (distribution, input, expected) in [
            (Distribution::Normal { mean: 2.0, deviation: 0.5 }, &chances, (2.0, 0.25)),
            (Distribution::Uniform { low: -1.0, high: 2.0 }, &chances, (0.5, 0.75)),
            (Distribution::Bernoulli, &chances, (0.25, 0.1875)),
            (Distribution::Multinomial { draws: 20_000 }, &logits, (1.5, 0.75)),
        ] {
            let (mean, variance) = mean_and_variance(distribution, input);
            assert!((mean - expected.0).abs() < 0.03 && (variance - expected.1).abs() < 0.03, "{distribution:?}");
        }
    }
}
