//! The activations that products and convolutions apply to their results while they are still in registers.

use super::functions::{gelu, sigmoid, tanh, times_sigmoid};
use crate::simd::{F32, Isa, Simd, dispatch};

/// A function of one float that is cheap enough, and common enough, to fuse into its producer.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Activation {
    /// `x`.
    #[default]
    Identity,
    /// `max(x, 0)`.
    Relu,
    /// `x`, times this slope where it is negative.
    LeakyRelu(f32),
    /// `min(max(x, low), high)`.
    Clip {
        /// The least result.
        low: f32,
        /// The greatest result.
        high: f32,
    },
    /// `1 / (1 + e^-x)`.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `x · sigmoid(x)`.
    Silu,
    /// `alpha · x + beta`, clipped to between 0 and 1.
    HardSigmoid {
        /// The slope.
        alpha: f32,
        /// The value at zero.
        beta: f32,
    },
    /// `x · clip(x / 6 + 1/2, 0, 1)`.
    HardSwish,
    /// `x · (1 + erf(x / √2)) / 2`.
    Gelu,
    /// `x · (1 + tanh(√(2/π) · (x + 0.044715 x³))) / 2`.
    GeluTanh,
    /// `x · sigmoid(alpha · x)`, for this `alpha`.
    QuickGelu(f32),
}

/// Evaluates `body` with `activation` rebound to a value whose variant is known at compile time, so that
/// [`Activation::apply`] in a loop costs no branch. The body is compiled once for each variant.
#[macro_export]
macro_rules! with_activation {
    ($value:expr, |$activation:ident| $body:expr) => {
        $crate::with_activation!(@each $value, $activation, $body;
            Identity, Relu, LeakyRelu(slope), Clip { low, high }, Sigmoid, Tanh, Silu, HardSigmoid { alpha, beta },
            HardSwish, Gelu, GeluTanh, QuickGelu(alpha))
    };
    (@each $value:expr, $activation:ident, $body:expr; $($variant:ident $(($field:ident))? $({$($fields:ident),*})?),*) => {
        match $value {$(
            $crate::math::Activation::$variant $(($field))? $({$($fields),*})? => {
                let $activation = $crate::math::Activation::$variant $(($field))? $({$($fields),*})?;
                $body
            }
        )*}
    };
}

impl Activation {
    /// The cubic coefficient of [`Activation::GeluTanh`].
    pub const GELU_CUBIC: f64 = 0.044715;
    /// √(2/π), the slope inside [`Activation::GeluTanh`].
    pub const GELU_SLOPE: f64 = std::f64::consts::FRAC_2_SQRT_PI * std::f64::consts::FRAC_1_SQRT_2;

    /// `x · sigmoid(alpha · x)`.
    pub fn swish(alpha: f32) -> Self {
        if alpha == 1.0 { Self::Silu } else { Self::QuickGelu(alpha) }
    }

    /// The least and the greatest result, if the activation does nothing but keep to them.
    #[inline]
    pub(crate) fn as_bounds(self) -> Option<(f32, f32)> {
        match self {
            Self::Identity => Some((f32::NEG_INFINITY, f32::INFINITY)),
            Self::Relu => Some((0.0, f32::INFINITY)),
            Self::Clip { low, high } => Some((low, high)),
            _ => None,
        }
    }

    /// The activation of each lane. NaN stays NaN.
    #[inline(always)]
    pub fn apply<S: Simd>(self, x: F32<S>) -> F32<S> {
        match self {
            Self::Identity => x,
            Self::Relu => x.simd().zero().max(x),
            Self::LeakyRelu(slope) => x.lt(0.0).select(x * slope, x),
            Self::Clip { low, high } => x.clamp(low, high),
            Self::Sigmoid => sigmoid(x),
            Self::Tanh => tanh(x),
            Self::Silu => times_sigmoid(x, x),
            Self::HardSigmoid { alpha, beta } => x.mul_add(alpha, beta).clamp(0.0, 1.0),
            Self::HardSwish => x * x.mul_add(1.0 / 6.0, 0.5).clamp(0.0, 1.0),
            Self::Gelu => gelu(x),
            Self::GeluTanh => {
                // (1 + tanh(z)) / 2 is sigmoid(2z).
                let slope = 2.0 * Self::GELU_SLOPE;
                times_sigmoid(x, x * (x * x).mul_add((slope * Self::GELU_CUBIC) as f32, slope as f32))
            }
            Self::QuickGelu(alpha) => times_sigmoid(x, x * alpha),
        }
    }

    /// Activates each of `vectors`, choosing the function once for all of them.
    #[inline(always)]
    pub fn apply_all<S: Simd>(self, vectors: &mut [F32<S>]) {
        with_activation!(self, |activation| for vector in vectors {
            *vector = activation.apply(*vector);
        });
    }

    /// Activates each of `values` in place, with the same bits as [`Activation::apply`]. This is a real call.
    pub fn apply_slice(self, isa: Isa, values: &mut [f32]) {
        if self != Self::Identity {
            // SAFETY: source and target are one slice.
            unsafe { self.apply_raw(isa, values.as_mut_ptr(), values.as_mut_ptr(), values.len()) }
        }
    }

    /// Fills `target` with the activation of each of `source`.
    pub fn map_slice(self, isa: Isa, source: &[f32], target: &mut [f32]) {
        assert_eq!(source.len(), target.len());
        // SAFETY: both slices have this length.
        unsafe { self.apply_raw(isa, source.as_ptr(), target.as_mut_ptr(), target.len()) }
    }

    /// # Safety
    /// `len` elements are readable at `source` and writable at `target`, which are equal or apart.
    unsafe fn apply_raw(self, isa: Isa, source: *const f32, target: *mut f32, len: usize) {
        #[inline(always)]
        unsafe fn run<S: Simd>(s: S, activation: Activation, source: *const f32, target: *mut f32, len: usize) {
            let whole = len - len % S::LANES;
            // SAFETY: every access is below `len`.
            unsafe {
                with_activation!(activation, |known| for at in (0..whole).step_by(S::LANES) {
                    known.apply(s.read(source.add(at))).write(target.add(at));
                });
                if whole < len {
                    let rest = s.read_partial(source.add(whole), len - whole);
                    activation.apply(rest).write_partial(target.add(whole), len - whole);
                }
            }
        }
        // SAFETY: the caller's promise.
        dispatch!(isa, |s| unsafe { run(s, self, source, target, len) });
    }

    /// The activation in double precision, straight from its definition.
    pub fn apply_f64(self, x: f64) -> f64 {
        let logistic = |x: f64| 1.0 / (1.0 + (-x).exp());
        match self {
            Self::Identity => x,
            Self::Relu | Self::LeakyRelu(_) if x >= 0.0 || x.is_nan() => x,
            Self::Relu => 0.0,
            Self::LeakyRelu(slope) => x * f64::from(slope),
            Self::Clip { .. } if x.is_nan() => x,
            Self::Clip { low, high } => x.max(low.into()).min(high.into()),
            Self::Sigmoid => logistic(x),
            Self::Tanh => x.tanh(),
            Self::Silu => x * logistic(x),
            Self::HardSigmoid { alpha, beta } => (x * f64::from(alpha) + f64::from(beta)).clamp(0.0, 1.0),
            Self::HardSwish => x * (x / 6.0 + 0.5).clamp(0.0, 1.0),
            Self::Gelu => x * 0.5 * libm::erfc(-x * std::f64::consts::FRAC_1_SQRT_2),
            Self::GeluTanh => x * logistic(2.0 * Self::GELU_SLOPE * (x + Self::GELU_CUBIC * x * x * x)),
            Self::QuickGelu(alpha) => x * logistic(x * f64::from(alpha)),
        }
    }
}
