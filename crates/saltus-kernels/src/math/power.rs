//! Raising to a power.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use num_traits::PrimInt;

use super::Number;
use super::doubles::{exp_m1_series, mul_add, nearest_power_of_two};
use super::functions::ROUNDER;
use super::map::{each, each_pair};
use crate::simd::{Isa, Simd, dispatch};

/// Exact, but for wrapping. A negative exponent gives the truncated fraction.
pub(super) fn integer<T: Number + PrimInt>(mut base: T, mut exponent: T) -> T {
    let (zero, one) = (T::zero(), T::one());
    if exponent < zero {
        if base.magnitude() != one {
            return zero;
        }
        exponent = exponent & one;
    }
    let mut power = one;
    while exponent != zero {
        if exponent & one == one {
            power = power.times(base);
        }
        (base, exponent) = (base.times(base), exponent >> 1);
    }
    power
}

pub(super) fn singles(isa: Isa, bases: &[f32], exponents: &[f32], powers: &mut [f32]) {
    dispatch!(isa, |s| vectorised(s, bases, exponents, powers));
}

#[inline(always)]
fn vectorised<S: Simd>(_: S, bases: &[f32], exponents: &[f32], powers: &mut [f32]) {
    let ordinary = |base: f32, exponent: f32| (base != 0.0) & base.is_finite() & (exponent.abs() < 4_194_304.0);
    if exponents.first() == Some(&2.0) && exponents.iter().fold(true, |all, &exponent| all & (exponent == 2.0)) {
        return each(bases, powers, |base| base * base);
    }
    each_pair(
        bases,
        exponents,
        powers,
        #[inline(always)]
        |base, exponent| ordinary_power::<S>(base, exponent),
    );
    let (bases, exponents) = (&bases[..powers.len()], &exponents[..powers.len()]);
    if !(0..powers.len()).fold(true, |all, at| all & ordinary(bases[at], exponents[at])) {
        for ((power, &base), &exponent) in powers.iter_mut().zip(bases).zip(exponents) {
            if !ordinary(base, exponent) {
                *power = base.powf(exponent);
            }
        }
    }
}

/// Works in `f64`, so that powers that a float can hold come out exact. Free of branches, so that it vectorises.
#[inline(always)]
fn ordinary_power<S: Simd>(base: f32, exponent: f32) -> f32 {
    const WIDE_ROUNDER: f64 = 1.5 * (1u64 << 52) as f64;

    let bits = f64::from(base.abs()).to_bits();
    let biased = (bits + (1.0f64.to_bits() - FRAC_1_SQRT_2.to_bits())) >> 52;
    let mantissa = f64::from_bits(bits.wrapping_sub(biased.wrapping_sub(1023) << 52));
    let binary_exponent = f64::from_bits(WIDE_ROUNDER.to_bits() + biased) - (WIDE_ROUNDER + 1023.0);
    // ln m = 2 atanh((m - 1) / (m + 1)).
    let ratio = (mantissa - 1.0) / (mantissa + 1.0);
    let mut series = 1.0 / 13.0;
    for odd in &[11.0, 9.0, 7.0, 5.0, 3.0, 1.0] {
        series = mul_add::<S>(series, ratio * ratio, 1.0 / odd);
    }
    let log2 = mul_add::<S>(series, ratio * (2.0 * LOG2_E), binary_exponent);

    let product = (log2 * f64::from(exponent)).clamp(-200.0, 200.0);
    let (rounded, scale) = nearest_power_of_two(product);
    let magnitude = mul_add::<S>(exp_m1_series::<S, 8>((product - rounded) * LN_2), scale, scale) as f32;

    let whole = exponent + ROUNDER;
    let signed = f32::from_bits(magnitude.to_bits() | whole.to_bits() << 31);
    let of_negative = if whole - ROUNDER == exponent { signed } else { f32::NAN };
    let general = if base < 0.0 { of_negative } else { magnitude };
    // A square gets the same bits here as in a run of squares, however the work was cut.
    if exponent == 2.0 { base * base } else { general }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn float_powers_match_the_standard_library() {
        let magnitudes =
            [0.0, 1e-42, 1e-20, 0.3, 0.5, 0.999, 1.0, 1.41, 2.0, 3.0, 7.0, 10.0, 77.7, 1e7, 3e38, f32::INFINITY];
        let values: Vec<f32> = magnitudes.into_iter().flat_map(|x| [x, -x]).chain([f32::NAN]).collect();
        for isa in Isa::available() {
            for &exponent in &values {
                let mut powers = values.clone();
                singles(isa, &values, &vec![exponent; values.len()], &mut powers);
                for (&base, power) in values.iter().zip(powers) {
                    let expected = f64::from(base).powf(exponent.into()) as f32;
                    let ulps = if expected.fract() == 0.0 && expected.abs() < 1e7 { 0 } else { 1 };
                    let near = power.to_bits().abs_diff(expected.to_bits()) <= ulps;
                    assert!(near || (power.is_nan() && expected.is_nan()), "{base}^{exponent} is not {power} ({isa})");
                }
            }
        }
    }
}
