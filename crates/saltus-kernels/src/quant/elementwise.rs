//! Quantisation, dequantisation and arithmetic on bytes, element by element, in any layout.

use std::sync::Mutex;

use super::coding::{Coding, read_bytes, write_bytes};
use crate::math::{Input, map, map2, map3};
use crate::simd::{Simd, dispatch};
use crate::{Cpu, Isa, View, ViewMut};

/// A function of one byte.
pub type Table = [u8; 256];

/// Calls the body with the start of each vector of `len` elements, and the number of elements from there on.
macro_rules! for_each_vector {
    ($s:ident, $len:expr, |$at:ident, $left:ident| $body:expr) => {{
        let (len, lanes, mut $at) = ($len, lanes_of($s), 0);
        while $at + lanes <= len {
            let $left = lanes;
            $body;
            $at += lanes;
        }
        if $at < len {
            let $left = len - $at;
            $body;
        }
    }};
}

#[inline(always)]
fn lanes_of<S: Simd>(_: S) -> usize {
    S::LANES
}

/// The nearest code of each of `x`.
pub fn quantize(cpu: Cpu, x: View<f32>, coding: Coding, y: ViewMut<u8>) {
    map(cpu, 2, x.into(), y, |x, y| dispatch!(cpu.isa, |s| encode_run(s, x, coding, y)));
}

#[inline(always)]
fn encode_run<S: Simd>(s: S, x: &[f32], coding: Coding, y: &mut [u8]) {
    // SAFETY: no access passes the shorter slice.
    for_each_vector!(s, x.len().min(y.len()), |at, left| unsafe {
        write_bytes(coding.encode(s.read_partial(x.as_ptr().add(at), left)), y.as_mut_ptr().add(at), left)
    });
}

/// The value of each of `x`.
pub fn dequantize(cpu: Cpu, x: View<u8>, coding: Coding, y: ViewMut<f32>) {
    map(cpu, 1, x.into(), y, |x, y| dispatch!(cpu.isa, |s| decode_run(s, x, coding, y)));
}

#[inline(always)]
fn decode_run<S: Simd>(s: S, x: &[u8], coding: Coding, y: &mut [f32]) {
    // SAFETY: no access passes the shorter slice.
    for_each_vector!(s, x.len().min(y.len()), |at, left| unsafe {
        coding.decode(read_bytes(s, x.as_ptr().add(at), left)).write_up_to(y.as_mut_ptr().add(at), left)
    });
}

/// `y = y / scale + zero`. With `bounds` the quotient is rounded first, ties to even, and the sum is clamped to them.
pub fn quantize_floats(cpu: Cpu, [scale, zero]: [View<f32>; 2], bounds: Option<[f32; 2]>, y: ViewMut<f32>) {
    map3(cpu, 2, (Input::<f32>::Output, scale.into(), zero.into()), y, |x, scale, zero, y| {
        dispatch!(cpu.isa, |s| for_each_vector!(s, y.len(), |at, _left| {
            let (quotient, zero) =
                (s.load_partial(&x[at..]) / s.load_partial(&scale[at..]), s.load_partial(&zero[at..]));
            let sum = match bounds {
                Some([low, high]) => (quotient.round() + zero).max(low).min(high),
                // Adding zero would lose the sign of a negative zero.
                None => zero.eq(0.0).select(quotient, quotient + zero),
            };
            sum.store_partial(&mut y[at..])
        }))
    });
}

/// `y = (y - zero) * scale`.
pub fn dequantize_floats(cpu: Cpu, [scale, zero]: [View<f32>; 2], y: ViewMut<f32>) {
    map3(cpu, 1, (Input::<f32>::Output, scale.into(), zero.into()), y, |x, scale, zero, y| {
        y.iter_mut().zip(x).zip(scale.iter().zip(zero)).for_each(|((y, x), (scale, zero))| *y = (x - zero) * scale);
    });
}

/// The code of the sum of the values of `a` and `b`, or of their `product`. The codings are those of `a`, `b` and `y`.
pub fn combine(cpu: Cpu, product: bool, [a, b]: [View<u8>; 2], codings: [Coding; 3], y: ViewMut<u8>) {
    map2(cpu, 2, (a.into(), b.into()), y, |a, b, y| {
        dispatch!(cpu.isa, |s| {
            let (product, [of_a, of_b, of_y]) = (product, codings);
            // SAFETY: the slices have one length, which no access passes.
            for_each_vector!(s, y.len(), |at, left| unsafe {
                let a = of_a.decode(read_bytes(s, a.as_ptr().add(at), left));
                let b = of_b.decode(read_bytes(s, b.as_ptr().add(at), left));
                write_bytes(of_y.encode(if product { a * b } else { a + b }), y.as_mut_ptr().add(at), left)
            })
        })
    });
}

/// `y = table[x]`.
pub fn look_up(cpu: Cpu, x: View<u8>, table: &Table, y: ViewMut<u8>) {
    // SAFETY: the slices have one length.
    map(cpu, 1, x.into(), y, |x, y| unsafe {
        look_up_rows(cpu.isa, table, x.as_ptr(), y.as_mut_ptr(), [1, 0, y.len()])
    });
}

/// Maps `rows` rows that are `stride` apart, each of `len` bytes.
///
/// # Safety
/// They are readable at `source` and writable at `target`, which may be the same place.
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(super) unsafe fn look_up_rows(
    isa: Isa,
    table: &Table,
    source: *const u8,
    target: *mut u8,
    [rows, stride, len]: [usize; 3],
) {
    let (rows, len) = if stride == len { (1, rows * len) } else { (rows, len) };
    // SAFETY: the caller's promise, and the processor has the features.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if isa.without_dot() == Isa::Avx512 && is_x86_feature_detected!("avx512vbmi") {
            return look_up_by_permutes(table, source, target, [rows, stride, len]);
        }
        for row in 0..rows {
            for at in row * stride..row * stride + len {
                *target.add(at) = table[usize::from(*source.add(at))];
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bw,avx512vbmi")]
unsafe fn look_up_by_permutes(table: &Table, source: *const u8, target: *mut u8, [rows, stride, len]: [usize; 3]) {
    use std::arch::x86_64::*;
    let [first, second, third, fourth]: [__m512i; 4] = bytemuck::cast(*table);
    for start in (0..len).step_by(64) {
        let inside = u64::MAX >> 64usize.saturating_sub(len - start);
        for row in 0..rows {
            // SAFETY: the caller's promise; the mask cuts both accesses to `len`.
            unsafe {
                let codes = _mm512_maskz_loadu_epi8(inside, source.add(row * stride + start).cast());
                let lower = _mm512_permutex2var_epi8(first, codes, second);
                let upper = _mm512_permutex2var_epi8(third, codes, fourth);
                let found = _mm512_mask_blend_epi8(_mm512_movepi8_mask(codes), lower, upper);
                _mm512_mask_storeu_epi8(target.add(row * stride + start).cast(), inside, found);
            }
        }
    }
}

/// The least and the greatest of `values` and zero, passing over NaN.
pub fn range_with_zero(cpu: Cpu, values: &[f32]) -> [f32; 2] {
    let cpu = cpu.for_work(values.len() / 2);
    let (range, share) = (Extremes::default(), values.len().div_ceil(4 * cpu.threads).max(1024));
    cpu.for_each(values.len().div_ceil(share), |task| {
        let values = &values[task * share..values.len().min((task + 1) * share)];
        range.include(dispatch!(cpu.isa, |s| range_of(s, values)));
    });
    range.get()
}

#[inline(always)]
fn range_of<S: Simd>(s: S, values: &[f32]) -> [f32; 2] {
    let (mut lows, mut highs) = ([s.zero(); 4], [s.zero(); 4]);
    let groups = values.chunks_exact(4 * S::LANES);
    for rest in groups.remainder().chunks(S::LANES) {
        let vector = s.load_partial(rest);
        (lows[0], highs[0]) = (vector.min(lows[0]), vector.max(highs[0]));
    }
    for group in groups {
        for chain in 0..4 {
            let vector = s.load(&group[chain * S::LANES..]);
            (lows[chain], highs[chain]) = (vector.min(lows[chain]), vector.max(highs[chain]));
        }
    }
    let (low, high) =
        (lows[0].min(lows[1]).min(lows[2].min(lows[3])), highs[0].max(highs[1]).max(highs[2].max(highs[3])));
    [low.reduce_min(), high.reduce_max()]
}

/// A range that starts at zero, and that tasks widen.
#[derive(Default)]
pub(super) struct Extremes(Mutex<[f32; 2]>);

impl Extremes {
    pub fn include(&self, [low, high]: [f32; 2]) {
        let mut range = self.0.lock().expect("nothing panics under the lock");
        *range = [range[0].min(low), range[1].max(high)];
    }

    pub fn get(self) -> [f32; 2] {
        self.0.into_inner().expect("nothing panics under the lock")
    }
}
