//! The meaning of a byte, and the way bytes enter and leave vectors.

use crate::simd::{F32, I32, MAX_LANES, Simd};

/// A byte `code` stands for `(code - zero) * scale`. Signed bytes travel as the `u8` of the same bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Coding {
    /// The distance between neighbouring codes.
    pub scale: f32,
    /// The code of zero.
    pub zero: i32,
    /// Whether the bytes are `i8`.
    pub signed: bool,
}

impl Coding {
    /// The unsigned coding that spans `low..=high`, which hold zero: ONNX's dynamic quantisation.
    pub fn spanning([low, high]: [f32; 2]) -> Self {
        let scale = if low == high { 1.0 } else { (high - low) / 255.0 };
        Self { scale, zero: (-low / scale).clamp(0.0, 255.0).round_ties_even() as i32, signed: false }
    }

    /// The least and the greatest distance from the code of zero.
    #[inline(always)]
    pub(super) fn reach(self) -> [f32; 2] {
        let below = self.unsigned_zero() as f32;
        [-below, 255.0 - below]
    }

    /// What to XOR a byte with to put it in unsigned order.
    #[inline(always)]
    pub(super) fn flip(self) -> i32 {
        if self.signed { 0x80 } else { 0 }
    }

    /// The code of zero in unsigned order.
    #[inline(always)]
    pub(super) fn unsigned_zero(self) -> i32 {
        self.zero + self.flip()
    }

    /// The nearest codes, ties to even. NaN gets the lowest.
    #[inline(always)]
    pub(super) fn encode<S: Simd>(self, values: F32<S>) -> I32<S> {
        let [low, high] = self.reach();
        (values / self.scale).max(low).min(high).round_to_i32() + self.zero
    }

    /// The values of bytes that were widened with zeros.
    #[inline(always)]
    pub(super) fn decode<S: Simd>(self, bytes: I32<S>) -> F32<S> {
        ((bytes ^ self.flip()) - self.unsigned_zero()).to_f32() * self.scale
    }
}

/// Up to a vector of bytes, widened with zeros.
///
/// # Safety
/// `count` bytes, or `LANES` if that is less, are readable at `source`.
#[inline(always)]
pub(super) unsafe fn read_bytes<S: Simd>(s: S, source: *const u8, count: usize) -> I32<S> {
    // SAFETY: the caller's promise.
    unsafe {
        if count >= S::LANES {
            return s.read_u8(source);
        }
        let mut padded = [0; MAX_LANES];
        copy_few(source, padded.as_mut_ptr(), count);
        s.read_u8(padded.as_ptr())
    }
}

/// Writes the low bytes of the first `count` lanes, or of all if there are fewer.
///
/// # Safety
/// That many bytes are writable at `target`.
#[inline(always)]
pub(super) unsafe fn write_bytes<S: Simd>(codes: I32<S>, target: *mut u8, count: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        if count >= S::LANES {
            return codes.write_low_8(target);
        }
        let mut padded = [0; MAX_LANES];
        codes.write_low_8(padded.as_mut_ptr());
        copy_few(padded.as_ptr(), target, count);
    }
}

/// Copies fewer than 16 bytes without a call, which would spill every vector register.
#[inline(always)]
unsafe fn copy_few(source: *const u8, target: *mut u8, count: usize) {
    for size in [8, 4, 2, 1] {
        if count & size != 0 {
            let done = count & !(2 * size - 1);
            // SAFETY: the caller's promise; the pieces add up to `count`.
            unsafe { target.add(done).copy_from_nonoverlapping(source.add(done), size) };
        }
    }
}
