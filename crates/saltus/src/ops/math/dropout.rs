//! Dropout, which does nothing outside training mode.

use std::hash::{BuildHasher, RandomState};

use saltus_kernels::math::Binary;

use super::Cast;
use crate::ops::prelude::*;
use crate::ops::shape::{Expand, ShapeOf};

/// Which elements of input 0 are kept, when each is dropped with the chance in input 1.
#[derive(Clone, Debug, PartialEq)]
pub struct DropoutMask {
    /// With a seed, every run gives the mask that NumPy's `RandomState` would.
    pub seed: Option<u32>,
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    node.ignore("ratio");
    node.ignore("is_test");
    let (x, seed) = (node.input(0)?, node.attribute::<i64>("seed")?.map(|seed| seed as u32));
    let dtype = node.fact(x).dtype;
    let Some(training) = node.optional(2).filter(|&training| node.fact(training).single() != Some(0.0)) else {
        if !node.wants(1) {
            return Ok(vec![x]);
        }
        let kept = node.scalar(1.0, if node.opset < 10 { dtype } else { DType::Bool })?;
        let shape = node.add(ShapeOf { start: 0, end: i64::MAX, product: false }, [x])?;
        return Ok(vec![x, node.add(Expand, [kept, shape])?]);
    };
    let ratio = node.optional(1).map_or_else(|| node.scalar(0.5, DType::F64), Ok)?;
    let factors = [Cast::if_needed(node, ratio, DType::F64)?, node.add(Cast::to(DType::F64), [training])?];
    let ratio = node.add(Binary::Mul, factors)?;
    let mask = node.add(DropoutMask { seed }, [x, ratio])?;
    let one = node.scalar(1.0, DType::F64)?;
    let share = node.add(Binary::Sub, [one, ratio])?;
    let wide = if dtype == DType::F64 { dtype } else { DType::F32 };
    let factors = [Cast::if_needed(node, x, wide)?, node.add(Cast::to(wide), [mask])?];
    let operands = [node.add(Binary::Mul, factors)?, Cast::if_needed(node, share, wide)?];
    let y = node.add(Binary::Div, operands)?;
    Ok([Cast::if_needed(node, y, dtype)?, mask].into_iter().take(node.output_count()).collect())
}

impl Op for DropoutMask {
    fn name(&self) -> &str {
        "DropoutMask"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let ratio = inputs.get(1)?;
        ensure!(ratio.len().is_none_or(|len| len == 1), Shape, "expected one ratio, got {ratio}");
        Ok(vec![inputs.get(0)?.like(DType::Bool)])
    }

    fn halves(&self) -> Halves {
        Halves::Either
    }

    fn is_deterministic(&self) -> bool {
        false
    }
}

impl Kernel for DropoutMask {
    fn arrange(&self, arrangement: &mut Arrangement) {
        arrangement.accept(0);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let ratio = call.slice::<f64>(1)?[0];
        ensure!((0.0..1.0).contains(&ratio), Value, "the ratio is {ratio}, but must be from 0 to under 1");
        let mut twister = Twister::new(self.seed.unwrap_or_else(|| RandomState::new().hash_one(0) as u32));
        call.output_slice(0)?.fill_with(|| twister.uniform() >= ratio);
        Ok(())
    }
}

/// The Mersenne Twister MT19937, whose draws ONNX's reference results for seeded dropout come from.
struct Twister {
    state: [u32; Self::WORDS],
    at: usize,
}

impl Twister {
    const WORDS: usize = 624;

    fn new(seed: u32) -> Self {
        let mut state = [seed; Self::WORDS];
        for at in 1..Self::WORDS {
            state[at] = (state[at - 1] ^ state[at - 1] >> 30).wrapping_mul(1_812_433_253).wrapping_add(at as u32);
        }
        Self { state, at: 0 }
    }

    fn word(&mut self) -> u32 {
        let ahead = |distance| self.state[(self.at + distance) % Self::WORDS];
        let joined = ahead(0) & 0x8000_0000 | ahead(1) & 0x7fff_ffff;
        let mut word = ahead(397) ^ joined >> 1 ^ ((joined & 1) * 0x9908_b0df);
        self.state[self.at] = word;
        self.at = (self.at + 1) % Self::WORDS;
        word ^= word >> 11;
        word ^= word << 7 & 0x9d2c_5680;
        word ^= word << 15 & 0xefc6_0000;
        word ^ word >> 18
    }

    /// From 0 to under 1, with 53 random bits.
    fn uniform(&mut self) -> f64 {
        (u64::from(self.word() >> 5) << 26 | u64::from(self.word() >> 6)) as f64 / (1u64 << 53) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_twister_gives_its_standard_sequence() {
        let mut twister = Twister::new(5489);
        assert_eq!(std::iter::repeat_with(|| twister.word()).nth(9999), Some(4_123_659_995));
    }
}
