//! Vectors behind an instruction-set token, so that a kernel is written once and chosen at run time.
//!
//! A kernel is an `#[inline(always)]` function that is generic over [`Simd`]. [`dispatch!`] compiles it once
//! for each instruction set and calls the copy that an [`Isa`] names:
//!
//! ```
//! use saltus_kernels::simd::{Isa, Simd, dispatch};
//!
//! #[inline(always)]
//! fn halve<S: Simd>(s: S, values: &mut [f32]) {
//!     for chunk in values.chunks_mut(S::LANES) {
//!         (s.load_partial(chunk) * 0.5).store_partial(chunk);
//!     }
//! }
//!
//! let mut values = [2.0; 21];
//! dispatch!(Isa::best(), |s| halve(s, &mut values));
//! assert_eq!(values, [1.0; 21]);
//! ```
//!
//! Whatever is not inlined into the dispatch loses the instruction set and becomes many times slower, though it
//! stays right. So every function and closure that handles vectors is `#[inline(always)]`, and a dispatch goes
//! inside a parallel task, not around it. [`Simd::outlined`] makes a real call that keeps the instruction set.
//!
//! The tokens wrap `std::arch` directly: portable SIMD crates lack the conversions, 16-bit floats and integer
//! dot products that most kernels here need.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod isa;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
mod primitives;
#[cfg(test)]
mod tests;
mod token;
mod vector;

#[cfg(target_arch = "x86_64")]
pub use {avx2::Avx2, avx512::Avx512};

pub use isa::Isa;
#[cfg(target_arch = "aarch64")]
pub use neon::Neon;
pub use portable::Portable;
pub use token::Simd;
pub use vector::{F32, I32, Mask, Operand};

pub use crate::{dispatch, dispatch_dot};

/// The most lanes that a vector has on any instruction set.
pub const MAX_LANES: usize = 16;

/// Evaluates `|s| body` compiled for an [`Isa`], with `s` its [`Simd`] token.
///
/// Plain loops in the body are vectorised for that set too: `dispatch!(isa, |_| plain_loop(x))`.
/// Sets that differ only in integer dot products share one copy; see [`dispatch_dot!`].
///
/// # Panics
/// If this processor lacks the instruction set.
#[macro_export]
macro_rules! dispatch {
    ($isa:expr, |$s:pat_param| $body:expr) => {
        match $crate::Isa::without_dot($isa) {
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx512 => $crate::with_token!($crate::simd::Avx512<false>, |$s| $body),
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx2 => $crate::with_token!($crate::simd::Avx2<false>, |$s| $body),
            #[cfg(target_arch = "aarch64")]
            $crate::Isa::Neon => $crate::with_token!($crate::simd::Neon<false>, |$s| $body),
            _ => $crate::with_token!($crate::simd::Portable, |$s| $body),
        }
    };
}

/// As [`dispatch!`], with further copies for the sets that have integer dot products (VNNI, Arm's `sdot`).
#[macro_export]
macro_rules! dispatch_dot {
    ($isa:expr, |$s:pat_param| $body:expr) => {
        match $isa {
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx512Vnni => $crate::with_token!($crate::simd::Avx512<true>, |$s| $body),
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx2Vnni => $crate::with_token!($crate::simd::Avx2<true>, |$s| $body),
            #[cfg(target_arch = "aarch64")]
            $crate::Isa::NeonDot => $crate::with_token!($crate::simd::Neon<true>, |$s| $body),
            plain => $crate::dispatch!(plain, |$s| $body),
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! with_token {
    ($token:ty, |$s:pat_param| $body:expr) => {
        $crate::simd::Simd::outlined(
            <$token as $crate::simd::Simd>::new(),
            #[inline(always)]
            |$s: $token| $body,
        )
    };
}

/// A vector whose lane `i` joins all the lanes of `vectors[i]`: far quicker than reducing each alone.
/// The order is the same for every `i`.
#[inline(always)]
pub(crate) fn reduce_each<S: Simd>(vectors: &[F32<S>; MAX_LANES], join: impl Fn(F32<S>, F32<S>) -> F32<S>) -> F32<S> {
    let mut vectors = *vectors;
    for level in 0..S::LANES.ilog2() {
        for pair in 0..S::LANES >> (level + 1) {
            let [even, odd] = vectors[2 * pair].unzip(vectors[2 * pair + 1]);
            vectors[pair] = join(even, odd);
        }
    }
    vectors[0]
}

/// Hints that the cache line at `address`, which need not be valid, will soon be read.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults and changes no memory.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Hints that the cache line at `address`, which need not be valid, will be read later, so it need only reach level 2.
#[inline(always)]
pub fn prefetch_far<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults and changes no memory.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Hints that the cache line at `address`, which need not be valid, will soon be written. Memory passes from step to
/// step, so another core often holds the line, and a store alone would wait for it.
#[inline(always)]
pub(crate) fn prefetch_to_write<S: Simd>(address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    if S::ISA != Isa::Portable {
        // SAFETY: a prefetch never faults and changes no memory. Processors with AVX2 run this one or ignore it.
        unsafe { std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags)) };
    }
    let _ = address;
}

/// Hides an index from the compiler, which would otherwise step a pointer for each row and run out of registers,
/// or vectorise the wrong loop.
#[inline(always)]
pub(crate) fn opaque(mut index: usize) -> usize {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: there is no instruction.
    unsafe {
        std::arch::asm!("/* {} */", inout(reg) index, options(pure, nomem, nostack, preserves_flags));
    }
    index
}
