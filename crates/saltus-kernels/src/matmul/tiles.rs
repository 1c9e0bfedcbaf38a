//! The tile sizes of each instruction set.

use super::micro::{Run, kernel};
use super::operands;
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
        &[$(&[$(Tile { height: $height, kernel: kernel::<$simd, $operands, $height, $vectors, $vectors> }),*]),+]
    };
}

/// Sixteen-bit floats fill only standard panels.
macro_rules! tiles_for_32_registers {
    (any $simd:ty, $operands:ty) => {
        tiles!($simd, $operands; 1: [2, 8], 2: [1, 4, 6, 8], 3: [1, 4, 7, 8], 4: [1, 2, 3, 4, 5, 6], 5: [1, 4, 5])
    };
    (standard $simd:ty, $operands:ty) => {
        tiles!($simd, $operands; 1: [], 2: [], 3: [], 4: [1, 2, 4, 5, 6])
    };
}

#[cfg(target_arch = "x86_64")]
macro_rules! tiles_for_16_registers {
    (any $simd:ty, $operands:ty) => {
        tiles!($simd, $operands; 1: [2, 8], 2: [1, 2, 4, 5, 6], 3: [1, 3, 4])
    };
    (standard $simd:ty, $operands:ty) => {
        tiles!($simd, $operands; 1: [], 2: [1, 2, 5, 6])
    };
}

/// The micro-kernels for panels `vectors` wide, lowest first.
#[inline]
pub(super) fn tiles(isa: Isa, format: Format, vectors: usize) -> &'static [Tile] {
    macro_rules! floats {
        ($tiles:ident, $simd:ty) => {
            match format {
                Format::F16 => $tiles!(standard $simd, operands::F16Weights),
                Format::Bf16 => $tiles!(standard $simd, operands::Bf16Weights),
                _ => $tiles!(any $simd, operands::Floats),
            }
        };
    }
    let table: &[&[Tile]] = match (isa, format) {
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx512Vnni, Format::Int16) => tiles_for_32_registers!(any simd::Avx512<true>, operands::Int16Pairs),
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx2Vnni, Format::Int16) => tiles_for_16_registers!(any simd::Avx2<true>, operands::Int16Pairs),
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx2, Format::Int16) => tiles_for_16_registers!(any simd::Avx2<false>, operands::Int16Pairs),
        (_, Format::Int16) => unreachable!("{isa} gains nothing from i16, so no matrix is packed in it"),
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx512 | Isa::Avx512Vnni, _) => floats!(tiles_for_32_registers, simd::Avx512<false>),
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx2 | Isa::Avx2Vnni, _) => floats!(tiles_for_16_registers, simd::Avx2<false>),
        #[cfg(target_arch = "aarch64")]
        (Isa::Neon | Isa::NeonDot, _) => floats!(tiles_for_32_registers, simd::Neon<false>),
        (_, Format::F32) => tiles!(simd::Portable, operands::Floats; 1: [4], 2: [1, 4], 3: [3]),
        (_, Format::F16) => tiles!(simd::Portable, operands::F16Weights; 1: [], 2: [1, 4]),
        (_, Format::Bf16) => tiles!(simd::Portable, operands::Bf16Weights; 1: [], 2: [1, 4]),
    };
    table[vectors - 1]
}

/// The micro-kernels for a woven matrix whose rows have so many `vectors`.
#[inline]
pub(super) fn woven_tiles(format: Format, vectors: usize) -> &'static [Tile] {
    #[cfg(target_arch = "x86_64")]
    macro_rules! woven {
        ($vnni:literal, $operands:ident, $sums:literal, $results:literal: $($height:literal),+) => {
            &[$(Tile {
                height: $height,
                kernel: kernel::<simd::Avx512<$vnni>, operands::Woven<operands::$operands>, $height, $results, $sums>,
            }),+]
        };
    }
    #[cfg(not(target_arch = "x86_64"))]
    unreachable!("only AVX-512 weaves, be it {vectors} vectors of {format:?}");
    #[cfg(target_arch = "x86_64")]
    match (format, vectors) {
        (Format::Int16, 1) => woven!(true, Int16Pairs, 1, 1: 2, 8),
        (Format::Int16, 2) => woven!(true, Int16Pairs, 2, 1: 2, 8),
        (Format::Int16, 3) => woven!(true, Int16Pairs, 3, 2: 2, 8),
        (Format::Int16, _) => woven!(true, Int16Pairs, 5, 3: 1, 5),
        (_, 1) => woven!(false, Floats, 1, 1: 2, 8),
        (_, 2) => woven!(false, Floats, 2, 1: 2, 8),
        (_, 3) => woven!(false, Floats, 3, 2: 2, 8),
        _ => woven!(false, Floats, 5, 3: 1, 5),
    }
}

/// The micro-kernels for paired sums over a standard panel, which need registers for two of its rows.
#[inline]
pub(super) fn paired_tiles(format: Format) -> &'static [Tile] {
    #[cfg(target_arch = "x86_64")]
    macro_rules! paired {
        ($operands:ty) => {
            tiles!(simd::Avx512<true>, operands::Paired<$operands>; 4: [4, 5])[0]
        };
    }
    #[cfg(not(target_arch = "x86_64"))]
    unreachable!("only AVX-512 pairs its sums, in {format:?} or any other format");
    #[cfg(target_arch = "x86_64")]
    match format {
        Format::F32 => paired!(operands::Floats),
        Format::F16 => unreachable!("half-precision panels are widened before they are paired"),
        Format::Bf16 => paired!(operands::Bf16Weights),
        Format::Int16 => paired!(operands::Int16Pairs),
    }
}
