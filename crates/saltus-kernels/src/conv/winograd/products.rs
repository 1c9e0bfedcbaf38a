//! The matrix products of a block, one for each point.
//!
//! They are many and short, need no epilogue, and find their rows a slice at a time, so they have a loop of their own.

use std::ptr::null;

use super::rounded::TILE_SCALES;
use super::scheme::Scheme;
use super::transform::{SLICE, Spectrum};
use crate::Isa;
use crate::matmul::int16;
use crate::matmul::operands::{Floats, Int16Pairs, Operands};
use crate::simd::{I32, Simd, dispatch, dispatch_dot, prefetch, prefetch_far};

/// The products may read and write this many tiles past the last.
pub(super) const SPARE_TILES: usize = 7;

/// `sums[point] = inputs[point] · factors[point]`, for one panel of columns.
#[derive(Clone, Copy)]
pub(super) struct Products<'a> {
    pub schemes: [Scheme; 2],
    pub tiles: usize,
    pub depth: usize,
    pub columns: usize,
    pub inputs: Spectrum,
    /// A `[depth, columns]` matrix for each factor, and the distance between them.
    pub factors: (*const f32, usize),
    /// If the operands are words of `i16`: the scales of each tile's points, and those of each factor's columns.
    pub scales: Option<[*const f32; 2]>,
    pub sums: Spectrum,
    /// Whether to add to what the sums hold.
    pub accumulates: bool,
    /// Cache lines to fetch meanwhile.
    pub upcoming: &'a [*const f32],
}

/// Evaluates `$with!(vectors; heights)` for the tiles of sums that fit the registers.
macro_rules! tile_shapes {
    ($registers:expr, $vectors:expr, $with:ident) => {
        match ($registers, $vectors) {
            (_, 1) => $with!(1; 8),
            (32, 2) => $with!(2; 8, 6),
            (32, 3) => $with!(3; 8, 6, 4),
            (32, 4) => $with!(4; 6, 5, 4),
            (32, _) => $with!(5; 5, 4),
            (_, 2) => $with!(2; 6, 5, 4),
            _ => $with!(3; 4),
        }
    };
}

/// How many of `tiles` tiles are multiplied at a time by a panel of `columns`.
pub(super) fn height(isa: Isa, tiles: usize, columns: usize) -> usize {
    macro_rules! list {
        ($vectors:literal; $($height:literal),+) => { &[$($height),+][..] };
    }
    let heights = tile_shapes!(isa.registers(), columns / isa.lanes(), list).iter().copied();
    // Lower tiles spend more on loads and overhead.
    heights.min_by_key(|height| tiles.div_ceil(*height) * (4 * height + 1)).unwrap_or(1)
}

/// Whether any plan has such products on a set.
const fn is_compiled<S: Simd, O: Operands>() -> bool {
    if O::INTEGER { int16::is_quicker(S::ISA) } else { !matches!(S::ISA, Isa::Portable) }
}

impl Products<'_> {
    /// # Safety
    /// The operands are valid, and the inputs and the sums have room for [`SPARE_TILES`].
    pub unsafe fn run(self, isa: Isa) {
        #[inline(always)]
        unsafe fn on<S: Simd, O: Operands>(s: S, products: Products) {
            assert!(is_compiled::<S, O>());
            let height = height(S::ISA, products.tiles, products.columns);
            macro_rules! call {
                ($vectors:literal; $($height:literal),+) => {{
                    $(if const { ($height + 1) * $vectors < S::REGISTERS && is_compiled::<S, O>() } && height == $height {
                        // SAFETY: the caller's promise.
                        s.outlined(#[inline(always)] |s| unsafe { products.with_tile::<_, O, $height, $vectors>(s) });
                    })+
                }};
            }
            tile_shapes!(S::REGISTERS, products.columns / S::LANES, call);
        }
        // SAFETY: the caller's promise.
        unsafe {
            match self.scales {
                None => dispatch!(isa, |s| on::<_, Floats>(s, self)),
                Some(_) => dispatch_dot!(isa, |s| on::<_, Int16Pairs>(s, self)),
            }
        }
    }

    #[inline(always)]
    unsafe fn with_tile<S: Simd, O: Operands, const R: usize, const V: usize>(self, s: S) {
        let ([vertical, horizontal], groups) = (self.schemes, self.tiles.div_ceil(R));
        let mut upcoming =
            self.upcoming.chunks(self.upcoming.len().div_ceil(vertical.points() * horizontal.points() * groups).max(1));
        // Rounded factors come from memory, so the groups share out the fetching of the next point's.
        let (mut point, ahead_step) = (0, V * S::LANES / groups);
        let [tile_scales, column_scales] = self.scales.unwrap_or([null(); 2]);
        for x in 0..horizontal.points() {
            for y in 0..vertical.points() {
                let factor = horizontal.factor_of(x) * vertical.factors() + vertical.factor_of(y);
                let factors = self.factors.0.wrapping_add(factor * self.factors.1);
                let mut ahead = factors.wrapping_add(self.factors.1);
                for group in 0..groups {
                    upcoming.next().unwrap_or_default().iter().for_each(|&line| prefetch_far(line));
                    let at = group * R * self.inputs.tile_stride + point * SLICE;
                    let next = if group + 1 < groups { at + R * self.inputs.tile_stride } else { (point + 1) * SLICE };
                    // SAFETY: the caller of `run` answers for the operands, with the spare tiles.
                    unsafe {
                        let sums = self.multiply::<S, O, R, V>(s, [at, next], factors, (&mut ahead, ahead_step));
                        let tile_scales = tile_scales.wrapping_add(group * R * TILE_SCALES + point);
                        self.store::<S, O, R, V>(
                            sums,
                            at,
                            [tile_scales, column_scales.wrapping_add(factor * V * S::LANES)],
                        );
                    }
                }
                point += 1;
            }
        }
    }

    /// Multiplies `R` tiles from the offset `at` in the inputs, and fetches those from `next`.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "plain loops over constants are what unrolls reliably")]
    unsafe fn multiply<S: Simd, O: Operands, const R: usize, const V: usize>(
        &self,
        s: S,
        [at, next]: [usize; 2],
        mut factors: *const f32,
        (ahead, ahead_step): (&mut *const f32, usize),
    ) -> [[I32<S>; V]; R] {
        let (mut slice, mut left, stride) = (self.inputs.start.cast_const(), self.depth, self.inputs.tile_stride);
        let mut sums = [[s.splat_i32(0); V]; R];
        // SAFETY: the caller's promise.
        unsafe {
            while left > 0 {
                for r in 0..R {
                    prefetch(slice.wrapping_add(next + r * stride));
                }
                for k in 0..left.min(SLICE) {
                    let mut row = [s.splat_i32(0); V];
                    for v in 0..V {
                        row[v] = s.read_bits(factors.add(v * S::LANES));
                    }
                    for r in 0..R {
                        let input = s.splat(*slice.add(at + r * stride + k)).to_bits();
                        for v in 0..V {
                            sums[r][v] = O::add_product(sums[r][v], input, row[v]);
                        }
                    }
                    factors = factors.add(V * S::LANES);
                    if O::INTEGER {
                        for line in 0..(V * S::LANES).div_ceil(2 * SLICE) {
                            prefetch_far(ahead.wrapping_add(line * SLICE));
                        }
                        *ahead = ahead.wrapping_add(ahead_step);
                    }
                }
                (slice, left) = (slice.wrapping_add(self.inputs.slice_stride), left.saturating_sub(SLICE));
            }
        }
        sums
    }

    /// Writes the sums of `R` tiles from the offset `at`, given the first of their scales and of their columns'.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "plain loops over constants are what unrolls reliably")]
    unsafe fn store<S: Simd, O: Operands, const R: usize, const V: usize>(
        &self,
        sums: [[I32<S>; V]; R],
        at: usize,
        [tile_scales, column_scales]: [*const f32; 2],
    ) {
        let s = sums[0][0].bits_as_f32().simd();
        // SAFETY: the caller's promise.
        unsafe {
            for v in 0..V {
                let mut target = self.sums.at(0, v * S::LANES).add(at);
                for r in 0..R {
                    let sum = if O::INTEGER {
                        sums[r][v].to_f32()
                            * s.read(column_scales.add(v * S::LANES))
                            * *tile_scales.add(r * TILE_SCALES)
                    } else {
                        sums[r][v].bits_as_f32()
                    };
                    (if self.accumulates { sum + s.read(target) } else { sum }).write(target);
                    target = target.wrapping_add(self.sums.tile_stride);
                }
            }
        }
    }
}
