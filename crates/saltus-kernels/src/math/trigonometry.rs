//! Circular and hyperbolic functions on vectors, and their inverses.

use std::f32::consts::{FRAC_1_PI, FRAC_PI_2, LN_2};

use super::functions::{exp, exp_m1, ln_1p, polynomial};
use crate::simd::{F32, MAX_LANES, Simd};

/// (atan(x) / x - 1) / x² in x², for |x| <= 1.
const ATAN: [f32; 8] = [
    -3.3333153e-01,
    1.9993769e-01,
    -1.4211024e-01,
    1.0665893e-01,
    -7.5519934e-02,
    4.3209426e-02,
    -1.636652e-02,
    2.9203598e-03,
];
/// (sin(r) / r - 1) / r² in r², for |r| <= π/2.
const SIN: [f32; 4] = [-0.166_666_58, 8.333_03e-3, -1.980_684_2e-4, 2.599_466e-6];
/// π in parts, of which the first two give exact products with the half turns in [`MAX_ANGLE`].
const PI: [f32; 3] = [201.0 / 64.0, 2029.0 / 2_097_152.0, 1.509_958e-7];
/// Larger angles need more digits of π than [`PI`] holds.
const MAX_ANGLE: f32 = 12_000.0;

/// The sine of `x` less `half_turns` times π, negated where `count` is odd.
#[inline(always)]
fn reduced_sin<S: Simd>(x: F32<S>, half_turns: F32<S>, count: F32<S>) -> F32<S> {
    let rest = half_turns.mul_add(-PI[2], half_turns.mul_add(-PI[1], half_turns.mul_add(-PI[0], x)));
    let square = rest * rest;
    let sine = polynomial(square, SIN).mul_add(square * rest, rest).clamp(-1.0, 1.0);
    (sine.to_bits() ^ (count.round_to_i32() << 31)).bits_as_f32()
}

/// `result`, with the lanes whose angle is too large for it computed by `exact`.
#[inline(always)]
fn mend_large_angles<S: Simd>(x: F32<S>, result: F32<S>, exact: fn(f32) -> f32) -> F32<S> {
    let large = x.abs().gt(MAX_ANGLE);
    if !large.any() {
        return result;
    }
    let mut lanes = [0.0; MAX_LANES];
    x.store(&mut lanes);
    large.select(x.simd().load(&lanes.map(exact)), result)
}

/// The sine.
#[inline(always)]
pub fn sin<S: Simd>(x: F32<S>) -> F32<S> {
    let count = (x * FRAC_1_PI).round();
    mend_large_angles(x, reduced_sin(x, count, count), f32::sin)
}

/// The cosine.
#[inline(always)]
pub fn cos<S: Simd>(x: F32<S>) -> F32<S> {
    let count = x.mul_add(FRAC_1_PI, 0.5).round();
    // The polynomial is a rounding error short at its peak, where callers count on exactly 1.
    let near_zero = (x * x).mul_add(-0.5, 1.0);
    mend_large_angles(x, x.abs().lt(0.02).select(near_zero, reduced_sin(x, count - 0.5, count)), f32::cos)
}

#[inline(always)]
pub(super) fn atan<S: Simd>(x: F32<S>) -> F32<S> {
    let steep = x.abs().gt(1.0);
    let slope = steep.select(x.simd().splat(1.0) / x.abs(), x.abs());
    let angle = polynomial(slope * slope, ATAN).mul_add(slope * slope * slope, slope);
    steep.select(-angle + FRAC_PI_2, angle).copysign(x)
}

#[inline(always)]
pub(super) fn cosh<S: Simd>(x: F32<S>) -> F32<S> {
    // e^|x| overflows before the result does; its root does not.
    let large = x.abs().gt(80.0);
    let grown = exp(large.select(x.abs() * 0.5, x.abs()));
    large.select(grown * 0.5 * grown, grown.mul_add(0.5, x.simd().splat(0.5) / grown))
}

#[inline(always)]
pub(super) fn sinh<S: Simd>(x: F32<S>) -> F32<S> {
    let large = x.abs().gt(80.0);
    let grown = exp_m1(large.select(x.abs() * 0.5, x.abs()));
    large.select(grown * 0.5 * grown, (grown + grown / (grown + 1.0)) * 0.5).copysign(x)
}

/// ln(1 + `excess`), or ln 2x where `x` is so large that `excess`, which tends to 2x - 1, may have overflowed.
#[inline(always)]
fn inverse_hyperbolic<S: Simd>(x: F32<S>, excess: F32<S>) -> F32<S> {
    let large = x.gt(1e9);
    ln_1p(large.select(x, excess)) + large.select(LN_2, 0.0)
}

#[inline(always)]
pub(super) fn asinh<S: Simd>(x: F32<S>) -> F32<S> {
    inverse_hyperbolic(x.abs(), x.abs() + x * x / (x.mul_add(x, 1.0).sqrt() + 1.0)).copysign(x)
}

#[inline(always)]
pub(super) fn acosh<S: Simd>(x: F32<S>) -> F32<S> {
    let above = x - 1.0;
    x.lt(1.0).select(f32::NAN, inverse_hyperbolic(x, above + (above * (x + 1.0)).sqrt()))
}
