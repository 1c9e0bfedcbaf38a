//! The two products of a panel, on the matrix product's micro-kernel. The softmax's bookkeeping is their epilogue.

use super::fetch::Fetcher;
use crate::matmul::Format;
use crate::matmul::block::Rows;
use crate::matmul::micro::{Depth, Lookahead, Operands, sums};
use crate::matmul::operands::Floats;
use crate::matmul::panels::Panel;
use crate::simd::Simd;
use crate::{Isa, dispatch};

/// The rows of the tiles that finish a product whose rows do not fill taller ones.
const SHORT: usize = 4;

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
    /// If the operands are pairs of `i16`: what a step is worth in each row, and in each column.
    pub steps: Option<[&'a [f32]; 2]>,
}

impl Product<'_> {
    /// # Safety
    /// The rows of the left operand are readable.
    pub unsafe fn run(&mut self, isa: Isa, fetcher: &mut Fetcher) {
        assert!(self.right.len() >= self.left.len * self.width && self.output.len() >= self.left.count * self.width);
        assert!(self.steps.is_none_or(|[rows, columns]| rows.len() >= self.left.count && columns.len() >= self.width));
        #[cfg(target_arch = "x86_64")]
        macro_rules! rounded {
            ($token:ty) => {
                crate::with_token!($token, |s| self.any_width::<_, crate::matmul::operands::Int16Pairs>(s, fetcher))
            };
        }
        // SAFETY: the caller's promise, and the other operands were just checked.
        unsafe {
            match isa {
                _ if self.steps.is_none() => dispatch!(isa, |s| self.any_width::<_, Floats>(s, fetcher)),
                #[cfg(target_arch = "x86_64")]
                Isa::Avx512Vnni => rounded!(crate::simd::Avx512<true>),
                #[cfg(target_arch = "x86_64")]
                Isa::Avx2Vnni => rounded!(crate::simd::Avx2<true>),
                #[cfg(target_arch = "x86_64")]
                Isa::Avx2 => rounded!(crate::simd::Avx2<false>),
                _ => unreachable!("{isa} gains nothing from i16, so nothing is rounded"),
            }
        }
    }

    #[inline(always)]
    unsafe fn any_width<S: Simd, O: Operands>(&mut self, s: S, fetcher: &mut Fetcher) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.width / S::LANES {
                1 => self.tiles::<S, O, 8, 1>(s, fetcher),
                2 if S::REGISTERS < 32 => self.tiles::<S, O, 6, 2>(s, fetcher),
                2 => self.tiles::<S, O, 8, 2>(s, fetcher),
                3 if S::REGISTERS >= 32 => self.tiles::<S, O, 8, 3>(s, fetcher),
                4 if S::REGISTERS >= 32 => self.tiles::<S, O, 6, 4>(s, fetcher),
                _ => unreachable!("a panel fits the registers"),
            }
        }
    }

    #[inline(always)]
    unsafe fn tiles<S: Simd, O: Operands, const R: usize, const V: usize>(&mut self, s: S, fetcher: &mut Fetcher) {
        let mut row = 0;
        while row < self.left.count {
            fetcher.advance();
            let left = self.left.count - row;
            // SAFETY: the caller's promise.
            row += unsafe {
                match left <= SHORT || left > R && left <= 2 * SHORT {
                    true => self.tile::<S, O, SHORT, V>(s, row),
                    false => self.tile::<S, O, R, V>(s, row),
                }
            };
        }
    }

    /// Makes the `R` rows from `first` on, as far as there are any, and returns `R`.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "plain loops over constants are what unrolls reliably")]
    unsafe fn tile<S: Simd, O: Operands, const R: usize, const V: usize>(&mut self, s: S, first: usize) -> usize {
        let (width, last) = (V * S::LANES, self.left.count - 1 - first);
        let panel =
            Panel { start: self.right.as_ptr().cast(), row_bytes: width * size_of::<f32>(), format: Format::F32 };
        let (depth, mut ahead) =
            (Depth { segments: &[0], skipped: 0, len: self.left.len }, Lookahead { next: panel.start, step: 0 });
        let output = self.output[first * width..].as_mut_ptr();
        // SAFETY: the caller's promise. Rows past the last repeat it, so they write the same values to the same place.
        unsafe {
            let left = Rows { offsets: None, ..self.left };
            let sums = sums::<S, O, R, V>(s, &left, first..left.count, depth, panel, &mut ahead);
            let [row_steps, column_steps] = self.steps.unwrap_or([&[]; 2]);
            for v in 0..V {
                let (lane, mut column) = (v * S::LANES, [s.zero(); R]);
                for r in 0..R {
                    column[r] = match O::INTEGER {
                        true => {
                            sums[r][v].to_f32()
                                * *row_steps.as_ptr().add(first + r.min(last))
                                * s.read(column_steps.as_ptr().add(lane))
                        }
                        false => sums[r][v].bits_as_f32(),
                    };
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
