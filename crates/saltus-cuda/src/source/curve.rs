//! Activation functions as kernels take them.

use saltus::ops::math::Activation;

shared_struct! {
    /// An activation function and its parameters.
    #[derive(Default)]
    pub struct Curve {
        /// A `CurveKind` of `common.cuh`.
        kind: u32,
        first: f32,
        second: f32,
    }
}

impl Curve {
    pub const IDENTITY: u32 = 0;
    pub const RELU: u32 = 1;
}

impl From<Activation> for Curve {
    fn from(activation: Activation) -> Self {
        let (kind, first, second) = match activation {
            Activation::Identity => (Self::IDENTITY, 0.0, 0.0),
            Activation::Relu => (Self::RELU, 0.0, 0.0),
            Activation::LeakyRelu(slope) => (2, slope, 0.0),
            Activation::Clip { low, high } => (3, low, high),
            Activation::Sigmoid => (4, 0.0, 0.0),
            Activation::Tanh => (5, 0.0, 0.0),
            Activation::Silu => (6, 1.0, 0.0),
            Activation::QuickGelu(alpha) => (6, alpha, 0.0),
            Activation::HardSigmoid { alpha, beta } => (7, alpha, beta),
            Activation::HardSwish => (8, 0.0, 0.0),
            Activation::Gelu => (9, 0.0, 0.0),
            Activation::GeluTanh => (10, 0.0, 0.0),
        };
        Self { kind, first, second }
    }
}
