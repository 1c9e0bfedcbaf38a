//! The Hann, Hamming and Blackman windows.

use std::f64::consts::TAU;

use crate::ops::index::scalar_size;
use crate::ops::prelude::*;

/// `a - b cos(x) + c cos(2x)` over one period, at as many points as input 0 says.
#[derive(Clone, Debug, PartialEq)]
pub struct CosineWindow {
    /// `a`, `b` and `c`.
    pub coefficients: [f64; 3],
    /// Whether the period ends one step after the last point, and not on it.
    pub periodic: bool,
    /// The type of the result: `float32` or `float64`.
    pub dtype: DType,
}

pub(super) fn build(node: &mut NodeBuilder, coefficients: [f64; 3]) -> Result<Vec<ValueId>> {
    let periodic = node.attribute_or("periodic", true)?;
    super::apply_and_cast(node, |dtype| CosineWindow { coefficients, periodic, dtype })
}

pub(super) fn build_hamming(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    if node.opset < 29 {
        return build(node, [25.0 / 46.0, 21.0 / 46.0, 0.0]);
    }
    let (alpha, beta) = (node.attribute_or("alpha", 0.54f32)?, node.attribute_or("beta", 0.46f32)?);
    build(node, [alpha.into(), beta.into(), 0.0])
}

impl Op for CosineWindow {
    fn name(&self) -> &str {
        "CosineWindow"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        Ok(vec![Fact::new(self.dtype, [scalar_size("size", inputs.get(0)?)?])])
    }
}

impl CosineWindow {
    fn fill<T: Number>(&self, call: &mut Call) -> Result<()> {
        let (window, [a, b, c]) = (call.output_slice::<T>(0)?, self.coefficients);
        let period = (window.len() - usize::from(!self.periodic)) as f64;
        for (point, value) in window.iter_mut().enumerate() {
            let cosine = (TAU * point as f64 / period).cos();
            *value = T::from_f64(a - b * cosine + c * (2.0 * cosine * cosine - 1.0));
        }
        Ok(())
    }
}

impl Kernel for CosineWindow {
    fn run(&self, call: &mut Call) -> Result<()> {
        dispatch!(self.dtype, [f32, f64], T => self.fill::<T>(call))
    }
}
