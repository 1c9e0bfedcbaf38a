//! The three transforms along one axis, on vectors of channels. `A` is an algorithm, and `AXIS` one of its schemes.
#![expect(clippy::needless_range_loop, reason = "plain loops over constants are what unrolls reliably")]

use super::scheme::{ALGORITHMS, MAX_PAIRS, MAX_POINTS};
use crate::simd::{F32, Simd};

/// As many vectors as a scheme has inputs, points, taps, factors or outputs, and then some that mean nothing.
pub(super) type Line<S> = [F32<S>; MAX_POINTS];

/// `Bᵀ`: inputs to points.
#[inline(always)]
pub(super) fn to_points<S: Simd, const A: usize, const AXIS: usize>(inputs: &Line<S>) -> Line<S> {
    let (scheme, constants) = (const { ALGORITHMS[A][AXIS] }, const { &ALGORITHMS[A][AXIS].coefficients() });
    let (pairs, stride, mut points) = (scheme.pairs(), scheme.stride, *inputs);
    if pairs > 0 {
        points[0] = monic(&constants.all_roots, pairs + 1, inputs, 0, 2 * stride);
    }
    for pair in 0..pairs {
        let shared = monic(&constants.other_roots[pair], pairs, inputs, 2 * stride, 2 * stride);
        let signed = monic(&constants.other_roots[pair], pairs, inputs, stride, 2 * stride);
        points[1 + 2 * pair] = scaled_sum(constants.powers[pair][1], signed, shared);
        points[2 + 2 * pair] = scaled_sum(-constants.powers[pair][1], signed, shared);
    }
    if scheme.has_infinity() {
        points[1 + 2 * pairs] = monic(&constants.all_roots, pairs + 1, inputs, stride, 2 * stride);
    }
    for i in 0..scheme.plain {
        points[scheme.interpolated + i] = inputs[i * stride + stride - 1];
    }
    points
}

/// `G`: taps to factors.
#[inline(always)]
pub(super) fn to_factors<S: Simd, const A: usize, const AXIS: usize>(taps: &Line<S>) -> Line<S> {
    let (scheme, constants) = (const { ALGORITHMS[A][AXIS] }, const { &ALGORITHMS[A][AXIS].coefficients() });
    let mut factors = *taps;
    factors[0] = taps[0] * constants.tap_at_zero;
    for pair in 0..scheme.pairs() {
        let weights = &constants.tap_powers[pair];
        let mut by_parity = [taps[0] * weights[0], taps[scheme.stride] * weights[1]];
        for i in 2..scheme.taps.div_ceil(scheme.stride) {
            by_parity[i % 2] = taps[i * scheme.stride].mul_add(weights[i], by_parity[i % 2]);
        }
        (factors[1 + 2 * pair], factors[2 + 2 * pair]) = (by_parity[0] + by_parity[1], by_parity[0] - by_parity[1]);
    }
    if scheme.has_infinity() {
        factors[scheme.interpolated - 1] = taps[scheme.taps - 1];
    }
    if scheme.plain > 0 {
        factors[scheme.interpolated] = taps[scheme.stride - 1];
    }
    factors
}

/// `Aᵀ`: points to outputs.
#[inline(always)]
pub(super) fn to_outputs<S: Simd, const A: usize, const AXIS: usize>(points: &Line<S>) -> Line<S> {
    let (scheme, constants) = (const { ALGORITHMS[A][AXIS] }, const { &ALGORITHMS[A][AXIS].coefficients() });
    let (mut outputs, mut by_parity) = (*points, [[points[0]; 2]; MAX_PAIRS]);
    if scheme.interpolated == 0 {
        return outputs;
    }
    for pair in 0..scheme.pairs() {
        by_parity[pair] = [points[1 + 2 * pair] + points[2 + 2 * pair], points[1 + 2 * pair] - points[2 + 2 * pair]];
    }
    for i in 0..scheme.outputs {
        let (term, power) = (by_parity[0][i % 2], constants.powers[0][i]);
        let mut sum = match i {
            0 => points[0] + term,
            _ if i + 1 == scheme.outputs && scheme.has_infinity() => {
                scaled_sum(power, term, points[scheme.interpolated - 1])
            }
            _ => term * power,
        };
        for pair in 1..scheme.pairs() {
            sum = scaled_sum(constants.powers[pair][i], by_parity[pair][i % 2], sum);
        }
        outputs[i] = if scheme.plain > 0 { sum + points[scheme.interpolated + i] } else { sum };
    }
    outputs
}

/// The sum of `len` terms, `step` apart from `first`, times `coefficients`, of which the last is 1.
#[inline(always)]
fn monic<S: Simd>(coefficients: &[f32], len: usize, terms: &Line<S>, first: usize, step: usize) -> F32<S> {
    let mut sum = terms[first + (len - 1) * step];
    for i in 0..len - 1 {
        sum = scaled_sum(coefficients[i], terms[first + i * step], sum);
    }
    sum
}

/// `factor * term + sum`, for a `factor` known at compile time.
#[inline(always)]
fn scaled_sum<S: Simd>(factor: f32, term: F32<S>, sum: F32<S>) -> F32<S> {
    match factor {
        1.0 => sum + term,
        -1.0 => sum - term,
        _ => term.mul_add(factor, sum),
    }
}
