//! Activations of the form `x · gate(x)`: SiLU, hard swish, Mish and the GELUs.

use std::f64::consts::FRAC_1_SQRT_2;

use super::algebra::{Affine, Product, argument_of, as_cubic, as_unary, is_near, with_scalar};
use crate::ops::math::{Activation, Binary, Unary};
use crate::passes::prelude::*;

pub(super) fn recognise(patch: &mut Patch, node: &Node) -> Option<()> {
    let product = Product::at(patch, node)?;
    // The formula's constant factor may be still to come.
    let scales = |reader: &Node| matches!(with_scalar(patch, reader), Some((Binary::Mul | Binary::Div, ..)));
    require(!(patch.uses(node.output()) == 1 && patch.readers(node.output()).any(|reader| scales(&reader))))?;
    let result = product.merge_pair(patch, |patch, x, gate| {
        let (function, gain) = gated(patch, x, gate)?;
        Some((patch.add(function, [x])?, gain))
    })?;
    patch.replace(node.output(), result)
}

/// The function of `x` that `x · gate` is a multiple of, and the multiplier.
fn gated(graph: &Graph, x: ValueId, gate: ValueId) -> Option<(Unary, f64)> {
    let Affine { base, scale, offset } = Affine::of(graph, gate);
    let (curve, argument) = as_unary(graph, base)?;
    let (bare, lifted) = (offset == 0.0, is_near(offset, scale));
    if curve == Unary::Activation(Activation::Tanh) && bare {
        return (argument_of(graph, Unary::Softplus, argument)? == x).then_some((Unary::Mish, scale));
    }
    let cubic = as_cubic(graph, argument, x)?;
    let is = |exact: [f64; 4]| cubic.iter().zip(exact).all(|(&found, exact)| is_near(found, exact));
    let (slope, curvature) = (Activation::GELU_SLOPE, Activation::GELU_SLOPE * Activation::GELU_CUBIC);
    let (activation, gain) = match curve {
        Unary::Erf if lifted && is([0.0, FRAC_1_SQRT_2, 0.0, 0.0]) => (Activation::Gelu, 2.0),
        Unary::Activation(Activation::Tanh) if lifted && is([0.0, slope, 0.0, curvature]) => {
            (Activation::GeluTanh, 2.0)
        }
        Unary::Activation(Activation::Sigmoid) if bare && is([0.0, cubic[1], 0.0, 0.0]) => {
            (Activation::swish(cubic[1] as f32), 1.0)
        }
        Unary::Activation(Activation::HardSigmoid { alpha, beta })
            if bare && is([(0.5 - f64::from(beta)) / f64::from(alpha), 1.0 / 6.0 / f64::from(alpha), 0.0, 0.0]) =>
        {
            (Activation::HardSwish, 1.0)
        }
        Unary::Activation(Activation::Clip { low: 0.0, high })
            if bare && high > 0.0 && is([0.5, 1.0 / 6.0, 0.0, 0.0].map(|c| c * f64::from(high))) =>
        {
            (Activation::HardSwish, high.into())
        }
        _ => return None,
    };
    Some((Unary::Activation(activation), gain * scale))
}
