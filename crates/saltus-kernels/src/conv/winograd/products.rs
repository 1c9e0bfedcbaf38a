//! The matrix products of a block, one for each point.
//!
//! They are many and short, need no epilogue, and find their rows a slice at a time, so they have a loop of their own.

use super::scheme::Scheme;
use super::transform::{SLICE, Spectrum};
use crate::Isa;
use crate::simd::{Simd, dispatch, prefetch, prefetch_far};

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

impl Products<'_> {
    /// # Safety
    /// The operands are valid, and the inputs and the sums have room for [`SPARE_TILES`].
    pub unsafe fn run(self, isa: Isa) {
        #[inline(always)]
        unsafe fn on<S: Simd>(s: S, products: Products) {
            let height = height(S::ISA, products.tiles, products.columns);
            macro_rules! call {
                ($vectors:literal; $($height:literal),+) => {{
                    $(if const { ($height + 1) * $vectors < S::REGISTERS && !matches!(S::ISA, Isa::Portable) } && height == $height {
                        // SAFETY: the caller's promise.
                        s.outlined(#[inline(always)] |s| unsafe { products.with_tile::<_, $height, $vectors>(s) });
                    })+
                }};
            }
            tile_shapes!(S::REGISTERS, products.columns / S::LANES, call);
        }
        // SAFETY: the caller's promise.
        dispatch!(isa, |s| unsafe { on(s, self) });
    }

    #[inline(always)]
    unsafe fn with_tile<S: Simd, const R: usize, const V: usize>(self, s: S) {
        let ([vertical, horizontal], groups) = (self.schemes, self.tiles.div_ceil(R));
        let mut upcoming =
            self.upcoming.chunks(self.upcoming.len().div_ceil(vertical.points() * horizontal.points() * groups).max(1));
        let mut point = 0;
        for x in 0..horizontal.points() {
            for y in 0..vertical.points() {
                let factor = horizontal.factor_of(x) * vertical.factors() + vertical.factor_of(y);
                let factors = self.factors.0.wrapping_add(factor * self.factors.1);
                for group in 0..groups {
                    upcoming.next().unwrap_or_default().iter().for_each(|&line| prefetch_far(line));
                    let at = group * R * self.inputs.tile_stride + point * SLICE;
                    let next = if group + 1 < groups { at + R * self.inputs.tile_stride } else { (point + 1) * SLICE };
                    // SAFETY: the caller of `run` answers for the operands, with the spare tiles.
                    unsafe { self.multiply::<S, R, V>(s, [at, next], factors) };
                }
                point += 1;
            }
        }
    }

    /// Multiplies `R` tiles from the offset `at`, in the inputs and in the sums, and fetches those from `next`.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "plain loops over constants are what unrolls reliably")]
    unsafe fn multiply<S: Simd, const R: usize, const V: usize>(
        &self,
        s: S,
        [at, next]: [usize; 2],
        mut factors: *const f32,
    ) {
        let (mut slice, mut left, stride) = (self.inputs.start.cast_const(), self.depth, self.inputs.tile_stride);
        let mut sums = [[s.zero(); V]; R];
        // SAFETY: the caller's promise.
        unsafe {
            while left > 0 {
                for r in 0..R {
                    prefetch(slice.wrapping_add(next + r * stride));
                }
                for k in 0..left.min(SLICE) {
                    let mut row = [s.zero(); V];
                    for v in 0..V {
                        row[v] = s.read(factors.add(v * S::LANES));
                    }
                    for r in 0..R {
                        let input = s.splat(*slice.add(at + r * stride + k));
                        for v in 0..V {
                            sums[r][v] = input.mul_add(row[v], sums[r][v]);
                        }
                    }
                    factors = factors.add(V * S::LANES);
                }
                (slice, left) = (slice.wrapping_add(self.inputs.slice_stride), left.saturating_sub(SLICE));
            }
            for v in 0..V {
                let mut target = self.sums.at(0, v * S::LANES).add(at);
                for r in 0..R {
                    (if self.accumulates { sums[r][v] + s.read(target) } else { sums[r][v] }).write(target);
                    target = target.wrapping_add(stride);
                }
            }
        }
    }
}
