//! The two products of a panel, on the matrix product's micro-kernel. The softmax's bookkeeping is their epilogue.

use super::fetch::Fetcher;
use crate::matmul::Format;
use crate::matmul::block::Rows;
use crate::matmul::micro::{Depth, Lookahead, Operands, sums};
use crate::matmul::panels::Panel;
use crate::simd::{F32, Simd};

/// The rows of the tiles that finish a product whose rows do not fill taller ones.
const SHORT: usize = 4;

struct Floats;
impl Operands for Floats {}

/// What is done with each column of a product, besides storing it.
pub(super) enum Epilogue<'a> {
    Nothing,
    /// These peaks rise to the column's greatest element.
    Raise(&'a mut [f32]),
    /// What the output held, times these factors, is added.
    Add(&'a [f32]),
}

/// `output = left · right`, where `right` and `output` have rows of `width`: whole vectors that fit one tile.
pub(super) struct Product<'a> {
    pub left: Rows<'a>,
    pub right: &'a [f32],
    pub width: usize,
    pub output: &'a mut [f32],
    pub epilogue: Epilogue<'a>,
}

impl Product<'_> {
    /// # Safety
    /// The rows of the left operand are readable.
    #[inline(always)]
    pub unsafe fn run<S: Simd>(&mut self, s: S, fetcher: &mut Fetcher) {
        assert!(self.right.len() >= self.left.len * self.width && self.output.len() >= self.left.count * self.width);
        // SAFETY: the caller's promise, and the other operands were just checked.
        s.outlined(
            #[inline(always)]
            |s| unsafe {
                match self.width / S::LANES {
                    1 => self.tiles::<S, 8, 1>(s, fetcher),
                    2 if S::REGISTERS < 32 => self.tiles::<S, 6, 2>(s, fetcher),
                    2 => self.tiles::<S, 8, 2>(s, fetcher),
                    3 if S::REGISTERS >= 32 => self.tiles::<S, 8, 3>(s, fetcher),
                    4 if S::REGISTERS >= 32 => self.tiles::<S, 6, 4>(s, fetcher),
                    _ => unreachable!("a panel fits the registers"),
                }
            },
        );
    }

    #[inline(always)]
    unsafe fn tiles<S: Simd, const R: usize, const V: usize>(&mut self, s: S, fetcher: &mut Fetcher) {
        let mut row = 0;
        while row < self.left.count {
            fetcher.advance();
            let left = self.left.count - row;
            // SAFETY: the caller's promise.
            row += unsafe {
                match left <= SHORT || left > R && left <= 2 * SHORT {
                    true => self.tile::<S, SHORT, V>(s, row),
                    false => self.tile::<S, R, V>(s, row),
                }
            };
        }
    }

    /// Makes the `R` rows from `first` on, as far as there are any, and returns `R`.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "plain loops over constants are what unrolls reliably")]
    unsafe fn tile<S: Simd, const R: usize, const V: usize>(&mut self, s: S, first: usize) -> usize {
        let (width, last) = (V * S::LANES, self.left.count - 1 - first);
        let panel =
            Panel { start: self.right.as_ptr().cast(), row_bytes: width * size_of::<f32>(), format: Format::F32 };
        let (depth, mut ahead) =
            (Depth { segments: &[0], skipped: 0, len: self.left.len }, Lookahead { next: panel.start, step: 0 });
        let output = self.output[first * width..].as_mut_ptr();
        // SAFETY: the caller's promise. Rows past the last repeat it, so they write the same values to the same place.
        unsafe {
            let left = Rows { offsets: None, ..self.left };
            let sums = sums::<S, Floats, R, V>(s, &left, first..left.count, depth, panel, &mut ahead);
            for v in 0..V {
                let (lane, mut column): (_, [F32<S>; R]) = (v * S::LANES, [s.zero(); R]);
                for r in 0..R {
                    column[r] = sums[r][v].bits_as_f32();
                }
                match &mut self.epilogue {
                    Epilogue::Nothing => {}
                    Epilogue::Raise(peaks) => {
                        let mut peak = s.load(&peaks[lane..]);
                        for r in 0..R {
                            peak = column[r].max(peak);
                        }
                        peak.store(&mut peaks[lane..]);
                    }
                    Epilogue::Add(factors) => {
                        let factor = s.load(&factors[lane..]);
                        for r in 0..R {
                            column[r] = s.read(output.add(r.min(last) * width + lane)).mul_add(factor, column[r]);
                        }
                    }
                }
                for r in 0..R {
                    column[r].write(output.add(r.min(last) * width + lane));
                }
            }
        }
        R
    }
}
