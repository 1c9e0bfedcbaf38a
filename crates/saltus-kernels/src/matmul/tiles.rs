//! The tile sizes of each instruction set.

use super::micro::{Bf16Weights, F16Weights, Floats, Run, kernel};
use super::panels::Format;
use crate::{Isa, simd};

/// A micro-kernel and the rows that it takes at a time.
pub(super) struct Tile {
    pub(super) height: usize,
    pub(super) kernel: unsafe fn(&mut Run),
}

/// Lists the heights for panels of one vector, two vectors and so on.
macro_rules! tiles {
    ($simd:ty, $operands:ty; $($vectors:literal: [$($height:literal),*]),+) => {
        &[$(&[$(Tile { height: $height, kernel: kernel::<$simd, $operands, $height, $vectors> }),*]),+]
    };
}

/// Sixteen-bit floats fill only standard panels.
macro_rules! tiles_for_32_registers {
    ($simd:ty, $format:expr) => {
        match $format {
            Format::F32 => tiles!($simd, Floats;
                1: [2, 8], 2: [1, 4, 6, 8], 3: [1, 4, 7, 8], 4: [1, 2, 3, 4, 5, 6], 5: [1, 4, 5]),
            Format::F16 => tiles!($simd, F16Weights; 1: [], 2: [], 3: [], 4: [1, 2, 4, 5, 6]),
            Format::Bf16 => tiles!($simd, Bf16Weights; 1: [], 2: [], 3: [], 4: [1, 2, 4, 5, 6]),
        }
    };
}

/// The micro-kernels for panels `vectors` wide, lowest first.
#[inline]
pub(super) fn tiles(isa: Isa, format: Format, vectors: usize) -> &'static [Tile] {
    let table: &[&[Tile]] = match (isa.without_dot(), format) {
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx512, _) => tiles_for_32_registers!(simd::Avx512<false>, format),
        #[cfg(target_arch = "aarch64")]
        (Isa::Neon, _) => tiles_for_32_registers!(simd::Neon<false>, format),
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx2, Format::F32) => tiles!(simd::Avx2<false>, Floats; 1: [2, 8], 2: [1, 2, 4, 5, 6], 3: [1, 3, 4]),
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx2, Format::F16) => tiles!(simd::Avx2<false>, F16Weights; 1: [], 2: [1, 2, 5, 6]),
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx2, Format::Bf16) => tiles!(simd::Avx2<false>, Bf16Weights; 1: [], 2: [1, 2, 5, 6]),
        (_, Format::F32) => tiles!(simd::Portable, Floats; 1: [4], 2: [1, 4], 3: [3]),
        (_, Format::F16) => tiles!(simd::Portable, F16Weights; 1: [], 2: [1, 4]),
        (_, Format::Bf16) => tiles!(simd::Portable, Bf16Weights; 1: [], 2: [1, 4]),
    };
    table[vectors - 1]
}
