//! Elementary functions on vectors, within a few units in the last place and right at NaN and the infinities.
//!
//! The polynomials are minimax fits, lowest power first.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use super::normal;
pub use super::trigonometry::{cos, sin};
use crate::simd::{F32, Simd};

/// Adding this, which is 1.5 times 2²³, rounds a small float to a whole number and leaves that in the low bits.
pub(crate) const ROUNDER: f32 = 12_582_912.0;
/// The same, with the exponent's bias added to the low bits.
const BIASED_ROUNDER: f32 = ROUNDER + 127.0;
/// ln 2 in two parts, of which the first has so few bits that its product with an exponent is exact.
const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
/// (2^f - 1) / f for |f| <= 1/2.
#[expect(clippy::approx_constant, reason = "the fit moves the first coefficient off ln 2")]
const EXP2: [f32; 5] = [6.931_47e-1, 2.402_224_7e-1, 5.550_711_2e-2, 9.671_294e-3, 1.326_940_6e-3];
/// (e^r - 1 - r) / r² for |r| <= ln 2 / 2.
const EXP: [f32; 5] = [0.5, 1.666_654_3e-1, 4.166_642_2e-2, 8.366_556e-3, 1.393_894_7e-3];
/// (ln(1 + f) - f) / f² for 1 + f between 1/√2 and √2.
const LOG: [f32; 8] =
    [-0.499_999_9, 0.333_339_48, -0.250_017_85, 0.199_621_56, -0.165_700_27, 0.149_167_8, -0.143_099_1, 0.087_405_42];
/// erf(x) / x - 1 in x², for |x| <= 1.
const ERF: [f32; 6] = [0.128_379_12, -0.376_123_16, 0.112_800_494, -2.670_628_8e-2, 4.910_299e-3, -5.596_564e-4];

#[inline(always)]
pub(super) fn polynomial<S: Simd, const N: usize>(x: F32<S>, coefficients: [f32; N]) -> F32<S> {
    let mut sum = x.simd().splat(coefficients[N - 1]);
    for power in (0..N - 1).rev() {
        sum = sum.mul_add(x, coefficients[power]);
    }
    sum
}

/// 2^n from `n + BIASED_ROUNDER`: zero for -127 and infinite for 128.
#[inline(always)]
fn power_of_two<S: Simd>(rounded: F32<S>) -> F32<S> {
    (rounded.to_bits() << 23).bits_as_f32()
}

/// Two factors of 2^(x · rate), whose exponent must round to between -127 and 128.
#[inline(always)]
fn exp2_factors<S: Simd>(x: F32<S>, rate: f32) -> (F32<S>, F32<S>) {
    let rounded = x.mul_add(rate, BIASED_ROUNDER);
    let fraction = x.mul_add(rate, x.simd().splat(BIASED_ROUNDER) - rounded);
    (polynomial(fraction, EXP2).mul_add(fraction, 1.0), power_of_two(rounded))
}

/// Splits e^x into `(1 + excess) · 2^n`, and returns `excess` and `n + BIASED_ROUNDER`.
#[inline(always)]
fn exp_parts<S: Simd>(x: F32<S>) -> (F32<S>, F32<S>) {
    let rounded = x.mul_add(LOG2_E, BIASED_ROUNDER);
    let n = rounded - BIASED_ROUNDER;
    let rest = n.mul_add(-LN_2[1], n.mul_add(-LN_2[0], x));
    (polynomial(rest, EXP).mul_add(rest * rest, rest), rounded)
}

/// e^x.
#[inline(always)]
pub fn exp<S: Simd>(x: F32<S>) -> F32<S> {
    let (excess, rounded) = exp_parts(x.clamp(-104.5, 89.0));
    (excess + 1.0).scale(rounded - BIASED_ROUNDER)
}

/// e^x for `x <= 0` or NaN, as a softmax needs it. Quicker than [`exp`], and zero below about -87.7.
#[inline(always)]
pub fn exp_nonpositive<S: Simd>(x: F32<S>) -> F32<S> {
    let (fraction, scale) = exp2_factors(x.simd().splat(-88.0).max(x), LOG2_E);
    fraction * scale
}

/// 2^x for `x <= 0` or NaN. Zero below -126.5.
#[inline(always)]
pub fn exp2_nonpositive<S: Simd>(x: F32<S>) -> F32<S> {
    let (fraction, scale) = exp2_factors(x.simd().splat(-127.0).max(x), 1.0);
    fraction * scale
}

/// e^x - 1, accurate near zero.
#[inline(always)]
pub fn exp_m1<S: Simd>(x: F32<S>) -> F32<S> {
    let (excess, rounded) = exp_parts(x.clamp(-30.0, 89.0));
    // Half the scale is finite even where the result is nearly the largest float.
    let half = power_of_two(rounded - 1.0);
    x.abs().lt(1e-8).select(x, excess.mul_add(half, half - 0.5) * 2.0)
}

/// The natural logarithm.
#[inline(always)]
pub fn ln<S: Simd>(x: F32<S>) -> F32<S> {
    let subnormal = x.lt(f32::MIN_POSITIVE);
    let bits = subnormal.select(x * 8_388_608.0, x).to_bits();
    let exponent = (bits - FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let f = (bits - (exponent << 23)).bits_as_f32() - 1.0;
    let n = exponent.to_f32() - subnormal.select(23.0, 0.0);
    let logarithm = n.mul_add(LN_2[0], polynomial(f, LOG).mul_add(f * f, n * LN_2[1]) + f);
    let special = x.eq(0.0).select(f32::NEG_INFINITY, x.lt(0.0).select(f32::NAN, x));
    (x.gt(0.0) & x.lt(f32::INFINITY)).select(logarithm, special)
}

/// ln(1 + x), accurate near zero.
#[inline(always)]
pub fn ln_1p<S: Simd>(x: F32<S>) -> F32<S> {
    let sum = x + 1.0;
    let rounded_away = (x.gt(-0.5) & x.lt(1e7)).select((x - (sum - 1.0)) / sum, 0.0);
    (ln(sum) + rounded_away).copysign(x)
}

/// ln(1 + e^x).
#[inline(always)]
pub fn softplus<S: Simd>(x: F32<S>) -> F32<S> {
    x.simd().zero().max(x) + ln_1p(exp_nonpositive(-x.abs()))
}

/// `numerator / (1 + e^-x)`.
#[inline(always)]
pub fn times_sigmoid<S: Simd>(numerator: F32<S>, x: F32<S>) -> F32<S> {
    let (fraction, scale) = exp2_factors(x.clamp(-89.0, 80.0), -LOG2_E);
    numerator / fraction.mul_add(scale, 1.0)
}

/// The logistic function.
#[inline(always)]
pub fn sigmoid<S: Simd>(x: F32<S>) -> F32<S> {
    times_sigmoid(x.simd().splat(1.0), x)
}

/// The hyperbolic tangent.
#[inline(always)]
pub fn tanh<S: Simd>(x: F32<S>) -> F32<S> {
    let (excess, rounded) = exp_parts(x.simd().splat(10.0).min(x.abs()) * 2.0);
    let scale = power_of_two(rounded);
    let grown = excess.mul_add(scale, scale - 1.0);
    (grown / (grown + 2.0)).copysign(x)
}

/// The error function.
#[inline(always)]
pub fn erf<S: Simd>(x: F32<S>) -> F32<S> {
    let near = polynomial(x * x, ERF).mul_add(x, x);
    let far = normal::tail(x * std::f32::consts::SQRT_2).mul_add(-2.0, 1.0).copysign(x);
    x.abs().lt(1.0).select(near, far)
}

/// `x` times the standard normal distribution function at `x`.
#[inline(always)]
pub fn gelu<S: Simd>(x: F32<S>) -> F32<S> {
    let tail = normal::tail(x);
    x * x.lt(0.0).select(tail, x.simd().splat(1.0) - tail)
}
