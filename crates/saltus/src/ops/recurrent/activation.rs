//! The functions that gates apply.

use saltus_kernels::math::{Activation, Unary};

use super::real::Real;
use crate::ops::prelude::*;

/// `outer · function(inner · x) + offset`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GateFunction {
    /// Scales the argument.
    pub inner: f32,
    /// The function proper.
    pub function: Unary,
    /// Scales the result.
    pub outer: f32,
    /// Is added last.
    pub offset: f32,
}

impl From<Unary> for GateFunction {
    fn from(function: Unary) -> Self {
        Self { inner: 1.0, function, outer: 1.0, offset: 0.0 }
    }
}

impl From<Activation> for GateFunction {
    fn from(activation: Activation) -> Self {
        Unary::Activation(activation).into()
    }
}

impl GateFunction {
    /// The functions that a node names. Each takes the next of the alphas and of the betas, if it has a use for one.
    pub(super) fn listed(names: &[String], alphas: &[f32], betas: &[f32]) -> Result<Vec<Self>> {
        let (mut alphas, mut betas) = (alphas.iter().copied(), betas.iter().copied());
        let function = |name: &String| {
            let mut alpha = |default| alphas.next().unwrap_or(default);
            let mut beta = |default| betas.next().unwrap_or(default);
            Ok(match name.to_ascii_lowercase().as_str() {
                "relu" => Activation::Relu.into(),
                "tanh" => Activation::Tanh.into(),
                "sigmoid" => Activation::Sigmoid.into(),
                "affine" => Self { outer: alpha(1.0), offset: beta(0.0), ..Activation::Identity.into() },
                "leakyrelu" => Activation::LeakyRelu(alpha(0.01)).into(),
                "thresholdedrelu" => Unary::ThresholdedRelu(alpha(1.0)).into(),
                "scaledtanh" => Self { outer: alpha(1.0), inner: beta(1.0), ..Activation::Tanh.into() },
                "hardsigmoid" => Activation::HardSigmoid { alpha: alpha(0.2), beta: beta(0.5) }.into(),
                "elu" => Unary::Elu { alpha: alpha(1.0), gain: 1.0, rate: 1.0 }.into(),
                "softsign" => Unary::Softsign.into(),
                "softplus" => Unary::Softplus.into(),
                _ => bail!(InvalidModel, "activation {name:?} is unknown"),
            })
        };
        names.iter().map(function).collect()
    }

    /// Applies the function in place, to values that are first clipped to `±clip`.
    pub(super) fn apply<T: Real>(&self, cpu: Cpu, clip: Option<f32>, values: &mut [T]) {
        if let Some(clip) = clip {
            T::apply(cpu, Unary::Activation(Activation::Clip { low: -clip, high: clip }), values);
        }
        let [inner, outer, offset] = [self.inner, self.outer, self.offset].map(|number| T::from_f64(number.into()));
        if self.inner != 1.0 {
            values.iter_mut().for_each(|value| *value *= inner);
        }
        T::apply(cpu, self.function, values);
        if (self.outer, self.offset) != (1.0, 0.0) {
            values.iter_mut().for_each(|value| *value = *value * outer + offset);
        }
    }
}
