//! The token that kernels are generic over, and the ways to make a vector from it.

use half::{bf16, f16};

use super::primitives::Primitives;
use super::{F32, I32, Isa, MAX_LANES, Mask};

/// Proof that the processor has an instruction set, and the source of its vectors.
///
/// `load` methods take slices and check their length; `read` methods take pointers, which need only their
/// element's alignment.
pub trait Simd: Primitives {
    /// The instruction set.
    const ISA: Isa;
    /// The number of `f32` or `i32` in a vector.
    const LANES: usize = Self::ISA.lanes();
    /// The number of vector registers.
    const REGISTERS: usize = Self::ISA.registers();

    /// The token.
    ///
    /// # Panics
    /// If this processor lacks the instruction set.
    fn new() -> Self;

    /// Calls `body`, an `#[inline(always)]` closure, as a function of its own that is compiled for this set.
    fn outlined<R>(self, body: impl FnOnce(Self) -> R) -> R;

    /// `value` in every lane.
    #[inline(always)]
    fn splat(self, value: f32) -> F32<Self> {
        F32(self, self.f32_splat(value))
    }

    /// `value` in every lane.
    #[inline(always)]
    fn splat_i32(self, value: i32) -> I32<Self> {
        self.splat(f32::from_bits(value as u32)).to_bits()
    }

    /// Zero in every lane.
    #[inline(always)]
    fn zero(self) -> F32<Self> {
        self.splat(0.0)
    }

    /// 0, 1, 2…
    #[inline(always)]
    fn lane_numbers(self) -> I32<Self> {
        const NUMBERS: [i32; MAX_LANES] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];
        self.load_i32(&NUMBERS)
    }

    /// A mask of the first `count` lanes, or of all if there are fewer.
    #[inline(always)]
    fn first(self, count: usize) -> Mask<Self> {
        self.splat_i32(count.min(Self::LANES) as i32).gt(self.lane_numbers())
    }

    /// The first `LANES` elements of `source`.
    #[inline(always)]
    fn load(self, source: &[f32]) -> F32<Self> {
        // SAFETY: the slice is cut to a vector's length.
        unsafe { self.read(source[..Self::LANES].as_ptr()) }
    }

    /// Up to `LANES` elements of `source`, then zeros.
    #[inline(always)]
    fn load_partial(self, source: &[f32]) -> F32<Self> {
        // SAFETY: no more is read than the slice holds.
        unsafe { self.read_partial(source.as_ptr(), source.len()) }
    }

    /// The first `LANES` elements of `source`.
    #[inline(always)]
    fn load_i32(self, source: &[i32]) -> I32<Self> {
        // SAFETY: the slice is cut to a vector's length.
        unsafe { self.read_bits(source[..Self::LANES].as_ptr()) }
    }

    /// One vector.
    ///
    /// # Safety
    /// `LANES` elements are readable at `source`.
    #[inline(always)]
    unsafe fn read(self, source: *const f32) -> F32<Self> {
        // SAFETY: the caller's promise.
        F32(self, unsafe { source.cast::<Self::Floats>().read_unaligned() })
    }

    /// `count` elements (at most `LANES` are read), then zeros.
    ///
    /// # Safety
    /// That many elements are readable at `source`.
    #[inline(always)]
    unsafe fn read_partial(self, source: *const f32, count: usize) -> F32<Self> {
        // SAFETY: the caller's promise.
        F32(self, unsafe { self.f32_read_partial(source, count.min(Self::LANES)) })
    }

    /// Two elements, over and over.
    ///
    /// # Safety
    /// They are readable at `source`.
    #[inline(always)]
    unsafe fn read_pairs(self, source: *const f32) -> F32<Self> {
        // SAFETY: the caller's promise.
        F32(self, unsafe { self.f32_read_pairs(source) })
    }

    /// One vector's bytes, whatever they hold: `i32`, pairs of `i16` or fours of bytes.
    ///
    /// # Safety
    /// `4 * LANES` bytes are readable at `source`.
    #[inline(always)]
    unsafe fn read_bits<T>(self, source: *const T) -> I32<Self> {
        // SAFETY: the caller's promise.
        I32(self, unsafe { source.cast::<Self::Ints>().read_unaligned() })
    }

    /// One vector, widened.
    ///
    /// # Safety
    /// `LANES` elements are readable at `source`.
    #[inline(always)]
    unsafe fn read_f16(self, source: *const f16) -> F32<Self> {
        // SAFETY: the caller's promise.
        F32(self, unsafe { self.f32_read_f16(source.cast()) })
    }

    /// One vector, widened.
    ///
    /// # Safety
    /// `LANES` elements are readable at `source`.
    #[inline(always)]
    unsafe fn read_bf16(self, source: *const bf16) -> F32<Self> {
        // SAFETY: the caller's promise.
        (I32(self, unsafe { self.i32_read_u16(source.cast()) }) << 16).bits_as_f32()
    }

    /// One vector, widened.
    ///
    /// # Safety
    /// `LANES` elements are readable at `source`.
    #[inline(always)]
    unsafe fn read_u8(self, source: *const u8) -> I32<Self> {
        // SAFETY: the caller's promise.
        I32(self, unsafe { self.i32_read_u8(source) })
    }

    /// Transposes the square that the first `LANES` of `rows` make.
    #[inline(always)]
    fn transpose(self, rows: &mut [F32<Self>; MAX_LANES]) {
        let half = Self::LANES / 2;
        for _ in 0..Self::LANES.ilog2() {
            let before = *rows;
            for row in 0..half {
                [rows[2 * row], rows[2 * row + 1]] = before[row].zip(before[row + half]);
            }
        }
    }
}
