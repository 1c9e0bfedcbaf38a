//! Exponentials in `f64`, free of branches and calls so that loops over them vectorise.

use std::f64::consts::{LN_2, LOG2_E};

use crate::simd::{Isa, Simd};

/// Adding this rounds a small float to a whole number, and leaves that plus the exponent's bias in the low bits.
const ROUNDER: f64 = 1.5 * (1u64 << 52) as f64 + 1023.0;

/// `a · b + c`, fused where the instruction set can.
#[inline(always)]
pub(super) fn mul_add<S: Simd>(a: f64, b: f64, c: f64) -> f64 {
    if S::ISA == Isa::Portable { a * b + c } else { a.mul_add(b, c) }
}

/// `x` rounded to a whole number from -1022 to 1023, and two to that power.
#[inline(always)]
pub(super) fn nearest_power_of_two(x: f64) -> (f64, f64) {
    let rounded = x + ROUNDER;
    (rounded - ROUNDER, f64::from_bits(rounded.to_bits() << 52))
}

/// e^r - 1 for `|r| <= ln 2 / 2`, by its series up to the power `TERMS`.
#[inline(always)]
pub(super) fn exp_m1_series<S: Simd, const TERMS: u64>(r: f64) -> f64 {
    let mut factorial = const {
        let (mut factorial, mut factor) = (1, TERMS);
        while factor > 1 {
            (factorial, factor) = (factorial * factor, factor - 1);
        }
        factorial
    };
    let (mut sum, mut power) = (1.0 / factorial as f64, TERMS);
    while power > 2 {
        (factorial, power) = (factorial / power, power - 1);
        sum = mul_add::<S>(sum, r, 1.0 / factorial as f64);
    }
    mul_add::<S>(sum, r * r, r)
}

/// Splits e^x into `(1 + excess) · 2^n`, and returns `excess` and `n`.
#[inline(always)]
fn exp_parts<S: Simd>(x: f64) -> (f64, f64) {
    /// The leading bits of ln 2, whose product with an exponent is exact, and the rest.
    const HIGH: f64 = f64::from_bits(LN_2.to_bits() >> 20 << 20);
    const LOW: f64 = (LN_2 - HIGH) + 2.319_046_813_846_299_6e-17;
    let (n, _) = nearest_power_of_two(x * LOG2_E);
    (exp_m1_series::<S, 13>(mul_add::<S>(n, -LOW, mul_add::<S>(n, -HIGH, x))), n)
}

#[inline(always)]
pub(super) fn exp<S: Simd>(x: f64) -> f64 {
    let (excess, n) = exp_parts::<S>(x.clamp(-746.0, 710.0));
    // Scaling in two steps reaches the largest floats and the subnormal ones.
    let (half, first) = nearest_power_of_two(n * 0.5);
    mul_add::<S>(excess, first, first) * nearest_power_of_two(n - half).1
}

#[inline(always)]
pub(super) fn tanh<S: Simd>(x: f64) -> f64 {
    let (excess, n) = exp_parts::<S>(x.abs().clamp(0.0, 20.0) * 2.0);
    let (_, scale) = nearest_power_of_two(n);
    let grown = mul_add::<S>(excess, scale, scale - 1.0);
    (grown / (grown + 2.0)).copysign(x)
}
