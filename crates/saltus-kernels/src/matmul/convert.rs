//! Scales the rows of a left operand: rounds them to `i16`, readies them for pairing, or both.

use std::ops::{Add, Range};

use super::block::{Rows, passes};
use super::converted::Converted;
use super::int16::{self, Census, MIN_MAGNITUDE};
use super::operands::{Floats, Int16Pairs, Operands, add_sums};
use super::pairing::{Scaling, negate};
use crate::simd::{F32, MAX_LANES, Simd, dispatch, reduce_each};

/// Paired rows keep at least this share of their energy when weighed by influence. An outlier that meets tiny
/// weights would set the error and add little to the result.
const MIN_TELLING_SHARE: f32 = 1.0 / 64.0;
/// The rows that are read side by side. One short row would spend more on its loops than in them.
const ABREAST: usize = 4;

/// The rows to convert. If `GATED`, each element counts times the gate of its column.
#[derive(Clone, Copy)]
struct Source<'a, const GATED: bool> {
    rows: Rows<'a>,
    gates: *const f32,
}

impl<const GATED: bool> Source<'_, GATED> {
    /// Calls `visit` with each place in a row that starts a vector, and with that vector of each of `rows`.
    /// Zeros pad the last of each segment.
    #[inline(always)]
    unsafe fn for_each_vector<S: Simd, const N: usize>(
        &self,
        s: S,
        rows: [usize; N],
        mut visit: impl FnMut(usize, [F32<S>; N]),
    ) {
        let (Rows { segments, len, .. }, mut starts) = (self.rows, [self.rows.start; N]);
        for r in 0..N {
            starts[r] = self.rows.row(rows[r]);
        }
        let whole = len - len % S::LANES;
        for (index, &segment) in segments.iter().enumerate() {
            let mut k = 0;
            macro_rules! take {
                ($read:ident $(, $count:expr)?) => {
                    let (at, mut values) = (index * len + k, [s.zero(); N]);
                    for r in 0..N {
                        // SAFETY: the caller's promise, and reads are cut to the segment.
                        unsafe {
                            values[r] = s.$read(starts[r].add(segment + k) $(, $count)?);
                            if GATED {
                                values[r] *= s.$read(self.gates.add(at) $(, $count)?);
                            }
                        }
                    }
                    visit(at, values);
                };
            }
            while k < whole {
                take!(read);
                k += S::LANES;
            }
            if k < len {
                take!(read_partial, len - k);
            }
        }
    }

    /// Three norms of some rows, a row to a lane. `other` makes the terms of the last from a vector and its place.
    #[inline(always)]
    unsafe fn sizes<S: Simd>(&self, s: S, rows: &Range<usize>, other: impl Fn(F32<S>, usize) -> F32<S>) -> Sizes<S> {
        let [mut largest, mut others, mut squares] = [[s.zero(); MAX_LANES]; 3];
        for lane in (0..rows.len()).step_by(ABREAST) {
            let [mut most, mut sum, mut square] = [[s.zero(); ABREAST]; 3];
            // SAFETY: the caller's promise.
            unsafe {
                self.for_each_vector(
                    s,
                    abreast(rows, lane),
                    #[inline(always)]
                    |at, values| {
                        for r in 0..ABREAST {
                            let value = values[r];
                            (most[r], square[r]) = (most[r].max(value.abs()), value.mul_add(value, square[r]));
                            sum[r] += other(value, at);
                        }
                    },
                );
            }
            for r in 0..ABREAST {
                (largest[lane + r], others[lane + r], squares[lane + r]) = (most[r], sum[r], square[r]);
            }
        }
        Sizes {
            // Floats without a sign are ordered as their bits are.
            largest: reduce_each(
                &largest,
                #[inline(always)]
                |a, b| a.to_bits().max(b.to_bits()).bits_as_f32(),
            ),
            other: reduce_each(&others, F32::add),
            squares: reduce_each(&squares, F32::add),
        }
    }
}

/// The next few of `rows` from number `lane` on. The last stands in for those that are missing.
#[inline(always)]
fn abreast(rows: &Range<usize>, lane: usize) -> [usize; ABREAST] {
    let (first, last) = (rows.start + lane, rows.end - 1);
    [first, last.min(first + 1), last.min(first + 2), last.min(first + 3)]
}

struct Sizes<S: Simd> {
    largest: F32<S>,
    squares: F32<S>,
    other: F32<S>,
}

impl Converted<'_> {
    /// Converts the rows of `a`, whose step is 1. Rows that are rounded may have `gates`, one for each element.
    ///
    /// # Safety
    /// The rows are readable and as deep as the right operand, and nothing else uses their room.
    pub(super) unsafe fn fill(self, a: &Rows, gates: Option<&[f32]>) {
        // SAFETY: the caller's promise.
        dispatch!(self.b.exact.isa, |s| unsafe { self.fill_groups(s, *a, gates) });
    }

    /// Takes a vector's worth of rows at a time, so that one row is one lane when scales and corrections are found.
    #[inline(always)]
    unsafe fn fill_groups<S: Simd>(self, s: S, a: Rows, gates: Option<&[f32]>) {
        // This spares compiling what no matrix asks for.
        let (may_round, may_pair) = const { (S::LANES >= 8, S::LANES == MAX_LANES) };
        let plain = Source::<false> { rows: a, gates: std::ptr::null() };
        for first in (0..a.count).step_by(S::LANES) {
            let rows = first..a.count.min(first + S::LANES);
            // SAFETY: the caller's promise.
            unsafe {
                match (self.b.scaling, gates) {
                    (Some(scaling), None) if may_pair => {
                        self.scale(s, &plain, &rows, scaling);
                        self.correct::<S, Floats>(s, rows);
                        continue;
                    }
                    (None, None) if may_round => self.round(s, &plain, &rows),
                    (None, Some(gates)) if may_round => {
                        self.round(s, &Source::<true> { rows: a, gates: gates.as_ptr() }, &rows);
                    }
                    _ => unreachable!("no matrix has such a form"),
                }
                if may_pair && self.b.is_paired() {
                    self.correct::<S, Int16Pairs>(s, rows);
                }
            }
        }
    }

    /// Copies rows, each times the power of two that brings its norm nearest to `norm`.
    #[inline(always)]
    unsafe fn scale<S: Simd>(
        self,
        s: S,
        a: &Source<false>,
        rows: &Range<usize>,
        Scaling { norm, influence }: &Scaling,
    ) {
        // SAFETY: the caller's promise, and the influences have a spare vector.
        unsafe {
            let Sizes { largest, squares, other: telling } = a.sizes(
                s,
                rows,
                #[inline(always)]
                |value, at| {
                    let weighed = value * s.read(influence.as_ptr().add(at));
                    weighed * weighed
                },
            );
            let nearest = (s.splat(norm * std::f32::consts::SQRT_2) / squares.sqrt()).to_bits() & 0x7f80_0000;
            let scalable =
                squares.lt(f32::INFINITY) & largest.ge(MIN_MAGNITUDE) & telling.ge(squares * MIN_TELLING_SHARE);
            let factors = scalable.select(nearest.bits_as_f32(), 0.0);
            let otherwise = (squares.eq(0.0) & largest.eq(0.0)).select(0.0, f32::NAN);
            self.set_scales(scalable.select(s.splat(1.0) / factors, otherwise), rows);
            self.write_rows(
                a,
                rows,
                factors,
                #[inline(always)]
                |value, factor, row, at| (value * factor).write(row.add(at)),
            );
        }
    }

    /// Rounds rows to `i16`.
    #[inline(always)]
    unsafe fn round<S: Simd, const GATED: bool>(self, s: S, a: &Source<GATED>, rows: &Range<usize>) {
        let depth = a.rows.segments.len() * a.rows.len;
        // SAFETY: the caller's promise.
        unsafe {
            let Sizes { largest, squares, other: magnitudes } = a.sizes(
                s,
                rows,
                #[inline(always)]
                |value, _| value.abs(),
            );
            let (factors, scales) = int16::factor_and_scale(largest, squares, depth);
            self.set_scales(scales, rows);
            self.write_rows(
                a,
                rows,
                factors,
                #[inline(always)]
                |value, factor, row, at| int16::round(value, factor).write_low_16(row.cast::<u16>().add(at)),
            );
            let mut peaked = (int16::is_peaked(magnitudes, squares, depth) & s.first(rows.len())).bits();
            while peaked != 0 {
                let lane = peaked.trailing_zeros() as usize;
                let (row, factor, mut census) = (rows.start + lane, factors.lanes()[lane], Census::new(s));
                a.for_each_vector(
                    s,
                    [row],
                    #[inline(always)]
                    |_, [value]| census.add(value * factor),
                );
                if census.pooled(s).is_starved().any() {
                    self.set_scales(s.splat(f32::NAN), &(row..row + 1));
                }
                peaked &= peaked - 1;
            }
        }
    }

    /// Calls `write` with each vector of `rows`, its row's factor, the room for that row and the place in it.
    /// A store may spill into the next segment, which is written later, or into the room's spare vector.
    #[inline(always)]
    unsafe fn write_rows<S: Simd, const GATED: bool>(
        self,
        a: &Source<GATED>,
        rows: &Range<usize>,
        factors: F32<S>,
        write: impl Fn(F32<S>, f32, *mut f32, usize),
    ) {
        for lane in (0..rows.len()).step_by(ABREAST) {
            let (chosen, mut targets) = (abreast(rows, lane), [(0.0, self.words); ABREAST]);
            for r in 0..ABREAST {
                targets[r] = (factors.lanes()[lane + r], self.words.wrapping_add(chosen[r] * self.stride));
            }
            // SAFETY: the caller's promise.
            unsafe {
                a.for_each_vector(
                    factors.simd(),
                    chosen,
                    #[inline(always)]
                    |at, values| {
                        for r in 0..ABREAST {
                            write(values[r], targets[r].0, targets[r].1, at);
                        }
                    },
                );
            }
        }
    }

    #[inline(always)]
    unsafe fn set_scales<S: Simd>(self, scales: F32<S>, rows: &Range<usize>) {
        // SAFETY: the caller's promise.
        unsafe { scales.write_partial(self.terms.scales.cast_mut().add(rows.start), rows.len()) }
    }

    /// Sums the product of the first two words of every three, for each pass over converted rows.
    #[inline(always)]
    unsafe fn correct<S: Simd, O: Operands>(self, s: S, rows: Range<usize>) {
        // Every lane multiplies a word by the next; those that start a triple are picked at the end.
        let span = S::LANES / 3 * 3;
        let starts_triple =
            s.load(&[1., 0., 0., 1., 0., 0., 1., 0., 0., 1., 0., 0., 1., 0., 0., 0.]).gt(0.0) & s.first(span);
        for (index, pass) in passes(self.b.panels.depth()).enumerate() {
            let (mut surplus, end) = ([s.splat_i32(0); MAX_LANES], pass.end - pass.len() % 3);
            // SAFETY: the caller's promise, and reads are cut to the pass.
            unsafe {
                for word in (pass.start..end).step_by(span) {
                    for (lane, surplus) in surplus.iter_mut().enumerate().take(S::LANES) {
                        let source = self.words.add((rows.start + lane).min(rows.end - 1) * self.stride + word);
                        let (first, second) =
                            (s.read_partial(source, end - word), s.read_partial(source.add(1), end - word - 1));
                        *surplus = O::add_product(*surplus, first.to_bits(), second.to_bits());
                    }
                }
                let mut picked = [s.zero(); MAX_LANES];
                for (picked, surplus) in picked.iter_mut().zip(&surplus) {
                    *picked = starts_triple.select(surplus.bits_as_f32(), 0.0);
                }
                let totals = reduce_each(
                    &picked,
                    #[inline(always)]
                    |a, b| add_sums::<S, O>(a.to_bits(), b.to_bits()).bits_as_f32(),
                );
                let corrections = negate::<S, O>(s, totals.to_bits());
                corrections
                    .bits_as_f32()
                    .write_partial(self.terms.offset(index, rows.start).corrections.cast_mut(), rows.len());
            }
        }
    }
}
