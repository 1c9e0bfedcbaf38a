//! The activations that have attributes or several inputs.

use saltus_kernels::math::{Activation, Binary, Unary};

use crate::ops::prelude::*;

type Built = Result<Vec<ValueId>>;

pub(super) fn plain(node: &mut NodeBuilder, activation: Activation) -> Built {
    node.apply(Unary::Activation(activation))
}

pub(super) fn leaky_relu(node: &mut NodeBuilder) -> Built {
    let slope = node.attribute_or("alpha", 0.01)?;
    plain(node, Activation::LeakyRelu(slope))
}

pub(super) fn hard_sigmoid(node: &mut NodeBuilder) -> Built {
    let (alpha, beta) = (node.attribute_or("alpha", 0.2)?, node.attribute_or("beta", 0.5)?);
    plain(node, Activation::HardSigmoid { alpha, beta })
}

pub(super) fn elu(node: &mut NodeBuilder) -> Built {
    let alpha = node.attribute_or("alpha", 1.0)?;
    node.apply(Unary::Elu { alpha, gain: 1.0, rate: 1.0 })
}

pub(super) fn selu(node: &mut NodeBuilder) -> Built {
    let (alpha, gain) = (node.attribute_or("alpha", 1.673_263_2)?, node.attribute_or("gamma", 1.050_701)?);
    node.apply(Unary::Elu { alpha, gain, rate: 1.0 })
}

pub(super) fn celu(node: &mut NodeBuilder) -> Built {
    let alpha: f32 = node.attribute_or("alpha", 1.0)?;
    node.apply(Unary::Elu { alpha, gain: 1.0, rate: alpha.recip() })
}

pub(super) fn thresholded_relu(node: &mut NodeBuilder) -> Built {
    let threshold = node.attribute_or("alpha", 1.0)?;
    node.apply(Unary::ThresholdedRelu(threshold))
}

pub(super) fn shrink(node: &mut NodeBuilder) -> Built {
    let (bias, threshold) = (node.attribute_or("bias", 0.0)?, node.attribute_or("lambd", 0.5)?);
    node.apply(Unary::Shrink { bias, threshold })
}

pub(super) fn quick_gelu(node: &mut NodeBuilder) -> Built {
    let alpha = node.attribute_or("alpha", 1.702)?;
    plain(node, Activation::swish(alpha))
}

pub(super) fn swish_kind(node: &mut NodeBuilder) -> Result<Activation> {
    node.attribute_or("alpha", 1.0).map(Activation::swish)
}

pub(super) fn gelu_kind(node: &mut NodeBuilder) -> Result<Activation> {
    node.choice("approximate", &[("none", Activation::Gelu), ("tanh", Activation::GeluTanh)])
}

/// The activation that `kind` reads from the attributes.
pub(super) fn chosen(node: &mut NodeBuilder, kind: fn(&mut NodeBuilder) -> Result<Activation>) -> Built {
    let activation = kind(node)?;
    plain(node, activation)
}

/// Input 0, activated, times input 1.
pub(super) fn gated(node: &mut NodeBuilder, kind: fn(&mut NodeBuilder) -> Result<Activation>) -> Built {
    let (gate, value, activation) = (node.input(0)?, node.input(1)?, kind(node)?);
    let (a, b) = (node.fact(gate), node.fact(value));
    ensure!(a.agrees_with(b), Shape, "the gate and the value must be alike, but are {a} and {b}");
    let gate = node.add(Unary::Activation(activation), [gate])?;
    node.add_all(Binary::Mul, [gate, value])
}

/// The activation of input 0, plus input 1 if there is one.
pub(super) fn biased(node: &mut NodeBuilder, activation: Activation) -> Built {
    let x = node.input(0)?;
    let sum = node.optional(1).map_or(Ok(x), |bias| node.add(Binary::Add, [x, bias]))?;
    node.add_all(Unary::Activation(activation), [sum])
}
