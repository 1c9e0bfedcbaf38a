//! The matrix products of a block, one for each point.
//!
//! They are many and short, and need no epilogue, so the micro-kernel runs here without the general driver.

use super::scheme::Scheme;
use super::transform::Lines;
use crate::Isa;
use crate::matmul::Format;
use crate::matmul::block::Rows;
use crate::matmul::micro::{Depth, Lookahead, Operands, sums};
use crate::matmul::panels::Panel;
use crate::simd::{Simd, dispatch};

/// The products may write this many tiles past the last.
pub(super) const SPARE_TILES: usize = 7;

struct Floats;
impl Operands for Floats {}

/// `sums[point] = inputs[point] · factors[point]`, where each operand has a line for each point or factor.
pub(super) struct Products {
    pub schemes: [Scheme; 2],
    pub tiles: usize,
    pub depth: usize,
    /// An item for each tile.
    pub inputs: Lines,
    /// An item, one panel wide, for each step of the depth.
    pub factors: Lines,
    /// An item, one panel wide, for each tile.
    pub sums: Lines,
    /// Whether to add to what the sums hold.
    pub accumulates: bool,
    /// A number of lines to fetch meanwhile, each as long as a line of the factors.
    pub upcoming: (usize, Lines),
}

impl Products {
    /// # Safety
    /// The operands are valid, and the sums have room for [`SPARE_TILES`].
    pub unsafe fn run(&self, isa: Isa) {
        macro_rules! best_of {
            ($s:ident, $vectors:literal; $($height:literal),+) => {{
                // Lower tiles spend more on loads and overhead.
                let cost = |height: usize| self.tiles.div_ceil(height) * (4 * height + 1);
                let least = [$(cost($height)),+].into_iter().min();
                $(if least == Some(cost($height)) {
                    // SAFETY: the caller's promise.
                    return $s.outlined(#[inline(always)] |s| unsafe { self.with_tile::<_, $height, $vectors>(s) });
                })+
            }};
        }
        dispatch!(isa, |s| match (registers(s), self.sums.item / isa.lanes()) {
            (_, 1) => best_of!(s, 1; 8),
            (32, 2) => best_of!(s, 2; 8, 6),
            (32, 3) => best_of!(s, 3; 8, 6, 5),
            (32, 4) => best_of!(s, 4; 6, 5, 4),
            (32, _) => best_of!(s, 5; 5, 4),
            (_, 2) => best_of!(s, 2; 6, 5, 4),
            _ => best_of!(s, 3; 4),
        });
    }

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "plain loops over constants are what unrolls reliably")]
    unsafe fn with_tile<S: Simd, const R: usize, const V: usize>(&self, s: S) {
        if const { R * V + V >= S::REGISTERS } {
            unreachable!("the tile does not fit the registers");
        }
        let Self { schemes: [vertical, horizontal], tiles, depth, inputs, factors, sums: totals, accumulates, .. } =
            *self;
        let (width, (mut lines_left, mut upcoming)) = (V * S::LANES, self.upcoming);
        let row_bytes = width * size_of::<f32>();
        let calls_per_line = (vertical.points() * horizontal.points() * tiles.div_ceil(R) / lines_left.max(1)).max(1);
        let mut ahead = Lookahead { next: factors.start.cast(), step: 0 };
        let mut calls_left = 0usize;
        for y in 0..vertical.points() {
            for x in 0..horizontal.points() {
                let point = y * horizontal.points() + x;
                let factor = vertical.factor_of(y) * horizontal.factors() + horizontal.factor_of(x);
                let start = factors.shifted(factor * factors.line).start.cast();
                let panel = Panel { start, row_bytes, format: Format::F32 };
                let rows = Rows::strided(inputs.shifted(point * inputs.line).start, tiles, inputs.item, depth);
                let mut target = totals.shifted(point * totals.line).start;
                for first in (0..tiles).step_by(R) {
                    if calls_left == 0 && lines_left > 0 {
                        ahead = Lookahead { next: upcoming.start.cast(), step: row_bytes.div_ceil(calls_per_line) };
                        (calls_left, lines_left, upcoming) =
                            (calls_per_line, lines_left - 1, upcoming.shifted(upcoming.line));
                    }
                    calls_left = calls_left.saturating_sub(1);
                    // SAFETY: the caller of `run` answers for the operands, with the spare tiles.
                    unsafe {
                        let depth = Depth { segments: &[0], skipped: 0, len: depth };
                        let tile = sums::<S, Floats, R, V>(s, &rows, first..tiles, depth, panel, &mut ahead);
                        for r in 0..R {
                            for v in 0..V {
                                let (sum, at) = (tile[r][v].bits_as_f32(), target.add(r * width + v * S::LANES));
                                (if accumulates { sum + s.read(at) } else { sum }).write(at);
                            }
                        }
                    }
                    target = target.wrapping_add(R * width);
                }
            }
        }
    }
}

#[inline(always)]
fn registers<S: Simd>(_: S) -> usize {
    S::REGISTERS
}
