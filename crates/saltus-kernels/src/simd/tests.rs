use std::array::from_fn;

use bytemuck::cast;
use half::{bf16, f16};

use super::*;

const A: [f32; MAX_LANES] =
    [2.5, -1.5, f32::NAN, 0.25, 7.0, -0.0, 1e9, -3.75, 3.5, 0.5, -8.0, 1.0, 6.5, -2.0, 9.25, -0.5];
const B: [f32; MAX_LANES] =
    [1.0, -1.5, 4.0, f32::NAN, -7.0, 2.0, 0.5, 3.0, 3.5, -6.0, 8.0, 0.125, 6.0, -2.5, 10.0, 5.0];

#[track_caller]
fn assert_lanes<S: Simd>(vector: F32<S>, expected: impl Fn(usize) -> f32) {
    for (lane, &got) in vector.lanes().iter().enumerate() {
        let expected = expected(lane);
        assert!(got == expected || got.is_nan() && expected.is_nan(), "{} lane {lane}: {got} != {expected}", S::ISA);
    }
}

#[track_caller]
fn assert_ints<S: Simd>(vector: I32<S>, expected: impl Fn(usize) -> i32) {
    assert_eq!(vector.lanes(), (0..S::LANES).map(expected).collect::<Vec<_>>(), "{}", S::ISA);
}

fn check_floats<S: Simd>(s: S) {
    let (a, b) = (s.load(&A), s.load(&B));
    assert_lanes((a + b) * 2.0 - a / b, |i| (A[i] + B[i]) * 2.0 - A[i] / B[i]);
    assert_lanes(a.mul_add(b, -a), |i| A[i] * B[i] - A[i]);
    assert_lanes(a.min(b), |i| if A[i] < B[i] { A[i] } else { B[i] });
    assert_lanes(a.max(b), |i| if A[i] > B[i] { A[i] } else { B[i] });
    assert_lanes(a.clamp(-1.0, 3.0), |i| A[i].clamp(-1.0, 3.0));
    assert_lanes(a.abs().sqrt().copysign(b), |i| A[i].abs().sqrt().copysign(B[i]));
    assert_lanes(a.round(), |i| A[i].round_ties_even());
    assert_lanes(a.ceil(), |i| A[i].ceil());
    for exponent in [-151, -130, 3, 129] {
        assert_lanes(a.scale(exponent as f32), |i| (f64::from(A[i]) * 2f64.powi(exponent)) as f32);
    }
    assert_lanes(a.floor(), |i| A[i].floor());
    assert_lanes(a.max(-9.0).round_to_i32().to_f32(), |i| A[i].max(-9.0).round_ties_even());
    assert_lanes((a.lt(b) | a.is_nan()).select(1.0, b), |i| if A[i] < B[i] || A[i].is_nan() { 1.0 } else { B[i] });
    assert_lanes((a.ge(b) & !a.gt(b)).select(1.0, 0.0), |i| f32::from(A[i] == B[i]));
    assert!(a.is_nan().any() && !a.is_nan().all() && s.first(99).all() && s.first(3).bits() == 7);
}

fn check_movement<S: Simd>(s: S) {
    let counting: [f32; MAX_LANES * MAX_LANES] = from_fn(|i| i as f32);
    let mut rows = from_fn(|row| s.load(&counting[row * S::LANES..]));
    let [first, second] = rows[0].zip(rows[1]);
    assert_lanes(first, |i| (i / 2 + i % 2 * S::LANES) as f32);
    assert_lanes(first.unzip(second)[1], |i| (S::LANES + i) as f32);
    assert_lanes(first.unzip(second)[0], |i| i as f32);
    let last = (S::LANES - 1) as f32;
    assert_eq!([rows[0].reduce_max(), (-rows[0]).reduce_min()], [last, -last]);
    assert_eq!(rows[0].reduce_sum(), last * (last + 1.0) / 2.0);
    assert_eq!(s.lane_numbers().reduce_sum() as f32, rows[0].reduce_sum());
    s.transpose(&mut rows);
    (0..S::LANES).for_each(|row| assert_lanes(rows[row], |i| (i * S::LANES + row) as f32));
    for count in 0..=S::LANES + 1 {
        assert_lanes(s.load_partial(&counting[1..=count]), |i| if i < count { (i + 1) as f32 } else { 0.0 });
        let mut target = [0.0; MAX_LANES + 2];
        s.splat(1.0).store_partial(&mut target[..count]);
        assert_eq!(target, from_fn(|i| f32::from(i < count.min(S::LANES))));
    }
}

fn check_integers<S: Simd>(s: S) {
    let mut x: [i32; MAX_LANES] = from_fn(|i| (i as i32 + 3).wrapping_mul(0x6b43_a9b5));
    let mut y: [i32; MAX_LANES] = from_fn(|i| (i as i32 - 7).wrapping_mul(0x3c6e_f372));
    (x[0], y[0]) = (-1, cast([i8::MIN; 4]));
    let (a, b) = (s.load_i32(&x), s.load_i32(&y));
    assert_ints(a * b + (a ^ b) - (a & 255), |i| {
        x[i].wrapping_mul(y[i]).wrapping_add(x[i] ^ y[i]).wrapping_sub(x[i] & 255)
    });
    assert_ints(a.min(b) >> 3 | a.max(b) << 5, |i| x[i].min(y[i]) >> 3 | x[i].max(y[i]) << 5);
    assert_ints(a.shr_logical(9), |i| (x[i] as u32 >> 9) as i32);
    assert_eq!(a.eq(-1).bits(), 1);

    let signed = |lane: i32| cast::<_, [i8; 4]>(lane).map(i32::from);
    let unsigned = |lane: i32| cast::<_, [u8; 4]>(lane).map(i32::from);
    let halves = |lane: i32| cast::<_, [i16; 2]>(lane).map(i32::from);
    let dot = |a: &[i32], b: &[i32]| a.iter().zip(b).fold(5i32, |sum, (a, b)| sum.wrapping_add(a * b));
    let five = s.splat_i32(5);
    assert_ints(five.dot_i16(a, b), |i| dot(&halves(x[i]), &halves(y[i])));
    assert_ints(five.dot_u8_i8(a, b), |i| dot(&unsigned(x[i]), &signed(y[i])));
    assert_ints(five.dot_u7_i8(a & 0x7f7f_7f7f, b), |i| dot(&unsigned(x[i] & 0x7f7f_7f7f), &signed(y[i])));
    assert_ints(five.dot_i8_i8(a, b), |i| dot(&signed(x[i]), &signed(y[i])));

    let (mut bytes, mut words) = ([0u8; MAX_LANES], [0u16; MAX_LANES]);
    // SAFETY: every array holds a vector's worth.
    unsafe {
        a.write_low_8(bytes.as_mut_ptr());
        a.write_low_16(words.as_mut_ptr());
        assert_ints(s.read_u8(bytes.as_ptr()), |i| i32::from(x[i] as u8));
        assert_lanes(s.read_f16(words.as_ptr().cast()), |i| f16::from_bits(x[i] as u16).to_f32());
        assert_lanes(s.read_bf16(words.as_ptr().cast()), |i| bf16::from_bits(x[i] as u16).to_f32());
    }
}

#[test]
fn vectors_agree_with_scalars_on_every_instruction_set() {
    for isa in Isa::available() {
        dispatch!(isa, |s| check_floats(s));
        dispatch!(isa, |s| check_movement(s));
        dispatch_dot!(isa, |s| check_integers(s));
    }
}

#[test]
fn names_parse_back_and_bad_ones_list_the_choices() {
    for isa in Isa::available() {
        assert_eq!(isa.to_string().parse(), Ok(isa));
    }
    assert!("sse9".parse::<Isa>().unwrap_err().contains("is unknown; choose from portable"));
    let foreign = if cfg!(target_arch = "aarch64") { "avx2" } else { "neon" };
    assert!(foreign.parse::<Isa>().unwrap_err().contains("not supported"));
}
