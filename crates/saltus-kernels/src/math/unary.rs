//! Functions of one element.

use num_traits::{PrimInt, WrappingSub};

use super::functions::{self, exp, exp_m1, ln, ln_1p, softplus, tanh};
use super::map::{each, map_vectors};
use super::{Activation, Input, Number, doubles, map, trigonometry as angles};
use crate::simd::{Simd, dispatch};
use crate::{Cpu, Isa, ViewMut};

/// A function of one number. On integers, those with no exact meaning work in `f64` and truncate.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "most names are those of ordinary mathematics")]
pub enum Unary {
    Activation(Activation),
    Neg,
    Abs,
    Sign,
    Square,
    Sqrt,
    Reciprocal,
    Floor,
    Ceil,
    /// To the nearest whole number, ties to even.
    Round,
    Exp,
    Expm1,
    Log,
    Log1p,
    Erf,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Asinh,
    Acosh,
    Atanh,
    /// `ln(1 + e^x)`.
    Softplus,
    /// `x / (1 + |x|)`.
    Softsign,
    /// `x · tanh(softplus(x))`.
    Mish,
    /// `gain · x` above zero, and `gain · alpha · (e^(rate · x) - 1)` elsewhere: ELU, SELU and CELU.
    Elu {
        alpha: f32,
        gain: f32,
        rate: f32,
    },
    /// `x` above this threshold, and zero elsewhere.
    ThresholdedRelu(f32),
    /// `x` moved `bias` towards zero where `|x|` exceeds `threshold`, and zero elsewhere.
    Shrink {
        bias: f32,
        threshold: f32,
    },
    /// One for zero, and zero for anything else.
    Not,
    /// Every bit of an integer flipped.
    BitNot,
}

/// `y = function(x)`.
pub fn unary<T: Number>(cpu: Cpu, function: Unary, x: Input<T>, y: ViewMut<T>) {
    let cost = function.cost() * if size_of::<T>() == 8 { 4 } else { 1 };
    map(cpu, cost, x, y, |x, y| T::unary(cpu.isa, function, x, y));
}

impl Unary {
    /// The work for one `f32`, in the units of [`Cpu::for_work`].
    pub(super) fn cost(self) -> usize {
        match self {
            Self::Activation(Activation::Identity | Activation::Relu | Activation::Clip { .. }) => 1,
            Self::Neg | Self::Abs | Self::Sign | Self::Square | Self::Floor | Self::Ceil | Self::Round => 1,
            Self::Not | Self::BitNot => 1,
            _ => 3,
        }
    }

    /// The function in double precision, straight from its definition.
    pub fn apply_f64(self, x: f64) -> f64 {
        let softplus = |x: f64| (-x.abs()).exp().ln_1p() + x.max(0.0);
        match self {
            Self::Activation(activation) => activation.apply_f64(x),
            Self::Neg => -x,
            Self::Abs => x.abs(),
            Self::Sign if x == 0.0 => 0.0,
            Self::Sign => x.signum(),
            Self::Square => x * x,
            Self::Sqrt => x.sqrt(),
            Self::Reciprocal => x.recip(),
            Self::Floor => x.floor(),
            Self::Ceil => x.ceil(),
            Self::Round => x.round_ties_even(),
            Self::Exp => x.exp(),
            Self::Expm1 => x.exp_m1(),
            Self::Log => x.ln(),
            Self::Log1p => x.ln_1p(),
            Self::Erf => libm::erf(x),
            Self::Sin => x.sin(),
            Self::Cos => x.cos(),
            Self::Tan => x.tan(),
            Self::Asin => x.asin(),
            Self::Acos => x.acos(),
            Self::Atan => x.atan(),
            Self::Sinh => x.sinh(),
            Self::Cosh => x.cosh(),
            Self::Asinh => libm::asinh(x),
            Self::Acosh if x < 1.0 => f64::NAN,
            Self::Acosh => libm::acosh(x),
            Self::Atanh => libm::atanh(x),
            Self::Softplus => softplus(x),
            Self::Softsign => x / (1.0 + x.abs()),
            Self::Mish => x * softplus(x).tanh(),
            Self::Elu { gain, .. } if x > 0.0 => x * f64::from(gain),
            Self::Elu { alpha, gain, rate } => (x * f64::from(rate)).exp_m1() * f64::from(alpha) * f64::from(gain),
            Self::ThresholdedRelu(threshold) if x > threshold.into() => x,
            Self::Shrink { bias, threshold } if x < (-threshold).into() => x + f64::from(bias),
            Self::Shrink { bias, threshold } if x > threshold.into() => x - f64::from(bias),
            Self::ThresholdedRelu(_) | Self::Shrink { .. } => 0.0,
            Self::Not => f64::from(x == 0.0),
            Self::BitNot => -1.0 - x,
        }
    }
}

pub(super) fn singles(isa: Isa, function: Unary, x: &[f32], y: &mut [f32]) {
    match function {
        Unary::Activation(activation) => activation.map_slice(isa, x, y),
        _ => dispatch!(isa, |s| vectors(s, function, x, y)),
    }
}

#[inline(always)]
fn vectors<S: Simd>(s: S, function: Unary, source: &[f32], target: &mut [f32]) {
    macro_rules! table {
        (|$x:ident| $($pattern:pat => $body:expr,)*) => {
            match function {
                $($pattern => map_vectors(s, [source], target, #[inline(always)] |[$x]| $body),)*
                Unary::Activation(_) => unreachable!("activations have loops of their own"),
            }
        };
    }
    let one = s.splat(1.0);
    table! { |x|
        Unary::Neg => -x,
        Unary::Abs => x.abs(),
        Unary::Sign => x.abs().gt(0.0).select(one.copysign(x), x.abs()),
        Unary::Square => x * x,
        Unary::Sqrt => x.sqrt(),
        Unary::Reciprocal => one / x,
        Unary::Floor => x.floor(),
        Unary::Ceil => -(-x).floor(),
        Unary::Round => x.round(),
        Unary::Exp => exp(x),
        Unary::Expm1 => exp_m1(x),
        Unary::Log => ln(x),
        Unary::Log1p => ln_1p(x),
        Unary::Erf => functions::erf(x),
        Unary::Sin => angles::sin(x),
        Unary::Cos => angles::cos(x),
        Unary::Tan => angles::sin(x) / angles::cos(x),
        Unary::Asin => angles::atan(x / ((one - x) * (one + x)).sqrt()),
        Unary::Acos => angles::atan(((one - x) / (one + x)).sqrt()) * 2.0,
        Unary::Atan => angles::atan(x),
        Unary::Sinh => angles::sinh(x),
        Unary::Cosh => angles::cosh(x),
        Unary::Asinh => angles::asinh(x),
        Unary::Acosh => angles::acosh(x),
        Unary::Atanh => (ln_1p(x.abs() * 2.0 / (one - x.abs())) * 0.5).copysign(x),
        Unary::Softplus => softplus(x),
        Unary::Softsign => x / (x.abs() + 1.0),
        Unary::Mish => x * tanh(softplus(x)),
        Unary::Elu { alpha, gain, rate } => x.gt(0.0).select(x, exp_m1(x * rate) * alpha) * gain,
        Unary::ThresholdedRelu(threshold) => x.gt(threshold).select(x, 0.0),
        Unary::Shrink { bias, threshold } => x.lt(-threshold).select(x + bias, x.gt(threshold).select(x - bias, 0.0)),
        Unary::Not => x.eq(0.0).select(one, 0.0),
        Unary::BitNot => -one - x,
    }
}

pub(super) fn doubles(isa: Isa, function: Unary, x: &[f64], y: &mut [f64]) {
    dispatch!(isa, |s| vectorised_doubles(s, function, x, y));
}

#[inline(always)]
fn vectorised_doubles<S: Simd>(_: S, function: Unary, source: &[f64], target: &mut [f64]) {
    macro_rules! table {
        (|$x:ident| $($pattern:pat => $body:expr,)*) => {
            match function {
                $($pattern => each(source, target, #[inline(always)] |$x| $body),)*
            }
        };
    }
    table! { |x|
        Unary::Activation(Activation::Relu) => x.greater(0.0),
        Unary::Activation(Activation::Sigmoid) => (1.0 + doubles::exp::<S>(-x)).recip(),
        Unary::Activation(Activation::Tanh) => doubles::tanh::<S>(x),
        Unary::Neg => -x,
        Unary::Abs => x.abs(),
        Unary::Square => x * x,
        Unary::Sqrt => x.sqrt(),
        Unary::Reciprocal => x.recip(),
        Unary::Floor => x.floor(),
        Unary::Ceil => x.ceil(),
        Unary::Round => x.round_ties_even(),
        Unary::Exp => doubles::exp::<S>(x),
        _ => function.apply_f64(x),
    }
}

pub(super) fn integers<T: Number + PrimInt + WrappingSub>(_: Isa, function: Unary, x: &[T], y: &mut [T]) {
    let (zero, one) = (T::zero(), T::one());
    let flag = |condition| if condition { one } else { zero };
    match function {
        Unary::Activation(Activation::Identity) | Unary::Floor | Unary::Ceil | Unary::Round => y.copy_from_slice(x),
        Unary::Activation(Activation::Relu) => each(x, y, |x| x.max(zero)),
        Unary::Neg => each(x, y, |x| zero.wrapping_sub(&x)),
        Unary::Abs => each(x, y, T::magnitude),
        Unary::Sign => each(x, y, |x| flag(x > zero).wrapping_sub(&flag(x < zero))),
        Unary::Square => each(x, y, |x| x.times(x)),
        Unary::Not => each(x, y, |x| flag(x == zero)),
        Unary::BitNot => each(x, y, |x| !x),
        _ => each(x, y, |x| T::narrow(function.apply_f64(x.widen()))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every power of two with a few fractions and both signs, a fine sweep of the usual range, and special values.
    fn arguments() -> Vec<f32> {
        let scattered = (0..u32::MAX).step_by(2_796_203).map(f32::from_bits);
        let sweep = (-700..700).flat_map(|step| [step as f32 * 0.1303, step as f32 * 0.004_11]);
        let special = [0.0, 1.0, 0.5, 2.5, 88.7, 89.3, 104.0, f32::MAX, f32::INFINITY, f32::NAN];
        scattered.chain(sweep).chain(special).chain(special.map(|x| -x)).collect()
    }

    #[test]
    fn vector_functions_match_their_definitions() {
        use Unary::*;
        type A = crate::math::Activation;
        let hard_sigmoid = A::HardSigmoid { alpha: 0.2, beta: 0.5 };
        // Each function with the error allowed in it: relative, and absolute where its result is tiny.
        let exact = [Neg, Abs, Sign, Square, Sqrt, Reciprocal, Floor, Ceil, Round, Not, ThresholdedRelu(0.5)];
        let exact =
            exact.into_iter().chain([A::Relu, A::LeakyRelu(0.1), A::Clip { low: -1.0, high: 6.0 }].map(Activation));
        let close = [
            Exp,
            Expm1,
            Log,
            Log1p,
            Erf,
            Asin,
            Acos,
            Atan,
            Sinh,
            Cosh,
            Asinh,
            Acosh,
            Atanh,
            Softsign,
            Activation(A::Tanh),
        ];
        let tailed = [Softplus, Mish, Sin, Cos, Tan, Elu { alpha: 1.6, gain: 1.05, rate: 0.5 }];
        let tailed = tailed.into_iter().chain([A::Sigmoid, A::Silu].map(Activation));
        let gates = [A::Gelu, A::GeluTanh, A::QuickGelu(1.702), A::HardSwish, hard_sigmoid].map(Activation);
        let cases = (exact.chain([Shrink { bias: 1.0, threshold: 0.5 }]).map(|function| (function, 0.0, 0.0)))
            .chain(close.map(|function| (function, 4e-7, 3e-45)))
            .chain(tailed.map(|function| (function, 5e-7, 1e-9)))
            .chain(gates.map(|function| (function, 3e-7, 2e-7)));
        let x = arguments();
        let mut y = x.clone();
        for (function, relative, absolute) in cases {
            for isa in Isa::available().into_iter().filter(|&isa| isa == isa.without_dot()) {
                singles(isa, function, &x, &mut y);
                for (&x, &y) in x.iter().zip(&y) {
                    let expected = function.apply_f64(x.into()) as f32;
                    let near = expected.is_finite() && (y - expected).abs() <= relative * expected.abs() + absolute;
                    let same = y == expected || (y.is_nan() && expected.is_nan());
                    assert!(near || same, "{function:?}({x:e}) is {expected:e}, but {y:e} on {isa}");
                }
            }
        }
    }

    #[test]
    fn double_precision_exponentials_are_within_a_few_places() {
        let x: Vec<f64> =
            arguments().into_iter().flat_map(|x| [1.0, 7.9].map(|factor| f64::from(x) * factor)).collect();
        let mut y = x.clone();
        for function in [Unary::Exp, Unary::Activation(Activation::Tanh), Unary::Activation(Activation::Sigmoid)] {
            for isa in Isa::available() {
                doubles(isa, function, &x, &mut y);
                for (&x, &y) in x.iter().zip(&y) {
                    let near = y.to_bits().abs_diff(function.apply_f64(x).to_bits()) <= 4;
                    assert!(near || (x.is_nan() && y.is_nan()), "{function:?}({x:e}) is not {y:e} on {isa}");
                }
            }
        }
    }

    #[test]
    fn integer_functions_are_exact_and_wrap() {
        let x = [i64::MIN, -(1 << 60) - 1, 0, i64::MAX];
        let apply = |function| {
            let mut y = [0; 4];
            integers(Isa::Portable, function, &x, &mut y);
            y
        };
        assert_eq!(apply(Unary::Abs), [i64::MIN, (1 << 60) + 1, 0, i64::MAX]);
        assert_eq!(apply(Unary::Neg), [i64::MIN, (1 << 60) + 1, 0, -i64::MAX]);
        assert_eq!(apply(Unary::Sign), [-1, -1, 0, 1]);
    }
}
