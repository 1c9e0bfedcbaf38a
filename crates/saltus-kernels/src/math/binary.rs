//! Functions of two elements, comparisons and selection, all with broadcasting.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use num_traits::{PrimInt, WrappingSub};

use super::map::{each_pair, map_vectors};
use super::{Input, Number, map2, map3, power};
use crate::simd::{Simd, dispatch};
use crate::{Cpu, Isa, ViewMut};

/// A function of two numbers of one type. Integers wrap, and dividing one by zero gives zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    /// `a + b`.
    Add,
    /// `a - b`.
    Sub,
    /// `a · b`.
    Mul,
    /// `a / b`, truncated for integers.
    Div,
    /// `a` to the power `b`, truncated for integers.
    Pow,
    /// The lesser, or NaN if either is.
    Min,
    /// The greater, or NaN if either is.
    Max,
    /// The remainder that has the sign of `b`.
    Mod,
    /// The remainder that has the sign of `a`.
    Rem,
    /// `a`, times `b` where `a` is negative.
    PRelu,
    /// Bitwise, on integers and truth values.
    And,
    /// Bitwise, on integers and truth values.
    Or,
    /// Bitwise, on integers and truth values.
    Xor,
    /// On integers. A distance out of range shifts every bit out.
    ShiftLeft,
    /// On integers, repeating the sign. A distance out of range shifts every bit out.
    ShiftRight,
}

impl Binary {
    /// Whether the function is for integers only.
    pub fn is_bitwise(self) -> bool {
        matches!(self, Self::And | Self::Or | Self::Xor | Self::ShiftLeft | Self::ShiftRight)
    }

    /// The work for one element, in the units of [`Cpu::for_work`].
    pub(super) fn cost(self) -> usize {
        match self {
            Self::Pow | Self::Mod | Self::Rem => 10,
            Self::Div => 2,
            _ => 1,
        }
    }

    /// The function of two single numbers.
    pub fn apply<T: Number>(self, a: T, b: T) -> T {
        let mut result = [a];
        T::binary(Isa::Portable, self, &[a], &[b], &mut result);
        result[0]
    }
}

/// A test of two numbers. With a NaN, only `NotEqual` holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    /// `a == b`.
    Equal,
    /// `a != b`.
    NotEqual,
    /// `a < b`.
    Less,
    /// `a <= b`.
    LessOrEqual,
    /// `a > b`.
    Greater,
    /// `a >= b`.
    GreaterOrEqual,
}

impl Comparison {
    /// Whether the test holds for two single values.
    pub fn holds<T: PartialOrd>(self, a: T, b: T) -> bool {
        match self {
            Self::Equal => a == b,
            Self::NotEqual => a != b,
            Self::Less => a < b,
            Self::LessOrEqual => a <= b,
            Self::Greater => a > b,
            Self::GreaterOrEqual => a >= b,
        }
    }
}

/// `y = function(a, b)`.
///
/// # Panics
/// If the function is bitwise and the elements are floats.
pub fn binary<T: Number>(cpu: Cpu, function: Binary, a: Input<T>, b: Input<T>, y: ViewMut<T>) {
    map2(cpu, function.cost(), (a, b), y, |a, b, y| T::binary(cpu.isa, function, a, b, y));
}

/// `y = 1` where `comparison` holds for `a` and `b`, and 0 elsewhere.
pub fn compare<T: Number>(cpu: Cpu, comparison: Comparison, a: Input<T>, b: Input<T>, y: ViewMut<u8>) {
    #[inline(always)]
    fn tile<T: Number>(comparison: Comparison, a: &[T], b: &[T], y: &mut [u8]) {
        let swapped = matches!(comparison, Comparison::Greater | Comparison::GreaterOrEqual);
        let (a, b) = if swapped { (b, a) } else { (a, b) };
        let negation = u8::from(comparison == Comparison::NotEqual);
        match comparison {
            Comparison::Equal | Comparison::NotEqual => each_pair(a, b, y, |a, b| u8::from(a == b) ^ negation),
            Comparison::Less | Comparison::Greater => each_pair(a, b, y, |a, b| (a < b).into()),
            Comparison::LessOrEqual | Comparison::GreaterOrEqual => each_pair(a, b, y, |a, b| (a <= b).into()),
        }
    }
    // Packing wide results into bytes is slow without the wider instruction sets.
    map2(cpu, 1, (a, b), y, |a, b, y| match size_of::<T>() {
        4.. => dispatch!(cpu.isa, |_| tile(comparison, a, b, y)),
        _ => tile(comparison, a, b, y),
    });
}

/// `y = a` where `condition` is not zero, and `b` elsewhere.
pub fn select<T: Pod>(cpu: Cpu, condition: Input<u8>, a: Input<T>, b: Input<T>, y: ViewMut<T>) {
    #[inline(always)]
    fn tile<T: Pod>(condition: &[u8], a: &[T], b: &[T], y: &mut [T]) {
        let (condition, a, b) = (&condition[..y.len()], &a[..y.len()], &b[..y.len()]);
        for at in 0..y.len() {
            y[at] = std::hint::select_unpredictable(condition[at] != 0, a[at], b[at]);
        }
    }
    map3(cpu, 1, (condition, a, b), y, |condition, a, b, y| dispatch!(cpu.isa, |_| tile(condition, a, b, y)));
}

pub(super) fn singles(isa: Isa, function: Binary, a: &[f32], b: &[f32], y: &mut [f32]) {
    match function {
        Binary::Pow => power::singles(isa, a, b, y),
        Binary::Mod => each_pair(a, b, y, |a, b| floored_remainder(a.into(), b.into()) as f32),
        Binary::Rem => each_pair(a, b, y, |a, b| a % b),
        _ => dispatch!(isa, |s| vectors(s, function, [a, b], y)),
    }
}

#[inline(always)]
fn vectors<S: Simd>(s: S, function: Binary, inputs: [&[f32]; 2], y: &mut [f32]) {
    macro_rules! table {
        (|$a:ident, $b:ident| $($pattern:pat => $body:expr,)*) => {
            match function {
                $($pattern => map_vectors(s, inputs, y, #[inline(always)] |[$a, $b]| $body),)*
                _ => panic!("{function:?} is not for floats"),
            }
        };
    }
    table! { |a, b|
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Min => a.is_nan().select(a, a.min(b)),
        Binary::Max => a.is_nan().select(a, a.max(b)),
        Binary::PRelu => a.lt(0.0).select(a * b, a),
    }
}

fn floored_remainder(a: f64, b: f64) -> f64 {
    match a % b {
        0.0 => 0.0f64.copysign(b),
        remainder if (remainder < 0.0) != (b < 0.0) => remainder + b,
        remainder => remainder,
    }
}

/// The functions that read the same for every type.
fn common<T: Number>(function: Binary, a: &[T], b: &[T], y: &mut [T]) {
    match function {
        Binary::Add => each_pair(a, b, y, T::plus),
        Binary::Mul => each_pair(a, b, y, T::times),
        Binary::Min => each_pair(a, b, y, T::lesser),
        Binary::Max => each_pair(a, b, y, T::greater),
        Binary::PRelu => each_pair(a, b, y, |a, b| if a < T::zero() { a.times(b) } else { a }),
        _ => panic!("{function:?} is not for floats"),
    }
}

pub(super) fn doubles(_: Isa, function: Binary, a: &[f64], b: &[f64], y: &mut [f64]) {
    match function {
        Binary::Sub => each_pair(a, b, y, |a, b| a - b),
        Binary::Div => each_pair(a, b, y, |a, b| a / b),
        Binary::Pow => each_pair(a, b, y, f64::powf),
        Binary::Mod => each_pair(a, b, y, floored_remainder),
        Binary::Rem => each_pair(a, b, y, |a, b| a % b),
        _ => common(function, a, b, y),
    }
}

pub(super) fn integers<T: Number + PrimInt + WrappingSub>(isa: Isa, function: Binary, a: &[T], b: &[T], y: &mut [T]) {
    let (zero, bits) = (T::zero(), 8 * size_of::<T>());
    // Division fails by zero, and of the least value by -1; multiplying gives the wanted result in both cases.
    let quotient = |a: T, b: T| a.checked_div(&b).unwrap_or(a.times(b));
    let remainder = |a: T, b: T| if b == zero { zero } else { a.wrapping_sub(&quotient(a, b).times(b)) };
    let distance = |b: T| b.to_usize().filter(|&distance| distance < bits);
    match function {
        Binary::Sub => each_pair(a, b, y, |a, b| a.wrapping_sub(&b)),
        Binary::Div => each_pair(a, b, y, quotient),
        Binary::Pow => each_pair(a, b, y, power::integer),
        Binary::Mod => each_pair(a, b, y, |a, b| {
            let remainder = remainder(a, b);
            let crosses = (remainder != zero) & ((remainder < zero) != (b < zero));
            remainder.plus(std::hint::select_unpredictable(crosses, b, zero))
        }),
        Binary::Rem => each_pair(a, b, y, remainder),
        Binary::And | Binary::Or | Binary::Xor => {
            bitwise(isa, function, cast_slice(a), cast_slice(b), cast_slice_mut(y))
        }
        Binary::ShiftLeft => each_pair(a, b, y, |a, b| distance(b).map_or(zero, |by| a << by)),
        Binary::ShiftRight => each_pair(a, b, y, |a, b| distance(b).map_or(a >> (bits - 1) >> 1, |by| a >> by)),
        _ => common(function, a, b, y),
    }
}

/// The same for integers of any width, and for truth values.
fn bitwise(isa: Isa, function: Binary, a: &[u8], b: &[u8], y: &mut [u8]) {
    dispatch!(isa, |_| match function {
        Binary::And => each_pair(a, b, y, |a, b| a & b),
        Binary::Or => each_pair(a, b, y, |a, b| a | b),
        _ => each_pair(a, b, y, |a, b| a ^ b),
    });
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::View;
    use crate::copy::tests::{config, scrambled, shapes};

    proptest! {
        #![proptest_config(config(250))]

        #[test]
        fn any_layouts_broadcast_and_work_in_place(shape in shapes(), seeds: [u64; 3], in_place: bool, threads in 1..4usize) {
            let [left, right, out] = [0, 1, 2].map(|operand| scrambled(&shape, seeds[operand], operand < 2));
            let numbered = |len: usize, step: f32| (0..len).map(|n| n as f32 * step).collect::<Vec<_>>();
            let (a, b, before) = (numbered(left.span(), 1.0), numbered(right.span(), 0.25), numbered(out.span(), -2.0));
            let mut expected = before.clone();
            for flat in 0..out.len() {
                let first = if in_place { before[out.nth_position(flat)] } else { a[left.nth_position(flat)] };
                expected[out.nth_position(flat)] = first - b[right.nth_position(flat)];
            }
            for isa in Isa::available() {
                let mut y = before.clone();
                let first = if in_place { Input::Output } else { View::new(&a, left.clone()).into() };
                let second = View::new(&b, right.clone()).into();
                binary(Cpu { isa, threads }, Binary::Sub, first, second, ViewMut::new(&mut y, out.clone()));
                prop_assert!(y == expected, "{isa}");
            }
        }
    }

    #[test]
    fn integer_edge_cases_have_defined_results() {
        use Binary::*;
        let cases = [
            (Div, -7, 2, -3),
            (Div, 7, 0, 0),
            (Div, i32::MIN, -1, i32::MIN),
            (Mod, -7, 2, 1),
            (Mod, 7, -2, -1),
            (Mod, i32::MIN, -1, 0),
            (Rem, -7, 2, -1),
            (Rem, 7, 0, 0),
            (Pow, -3, 19, -1_162_261_467),
            (Pow, -1, -3, -1),
            (Pow, 2, -1, 0),
            (ShiftLeft, 1, 32, 0),
            (ShiftRight, -8, -1, -1),
            (ShiftRight, -8, 2, -2),
        ];
        for (function, a, b, expected) in cases {
            assert_eq!(function.apply(a, b), expected, "{function:?}({a}, {b})");
        }
        assert_eq!(ShiftRight.apply(255u8, 8), 0);
    }

    #[test]
    fn extremes_keep_nan_from_either_side() {
        for function in [Binary::Min, Binary::Max] {
            assert!(function.apply(f32::NAN, 1.0).is_nan() && function.apply(1.0, f32::NAN).is_nan());
            assert!(function.apply(f64::NAN, 1.0).is_nan() && function.apply(1.0, f64::NAN).is_nan());
        }
    }
}
