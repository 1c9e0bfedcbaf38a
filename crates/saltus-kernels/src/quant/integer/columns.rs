//! Finishing the sums of some output channels, while they are in registers or in the first-level cache.

use std::ops::Range;

use super::epilogue::{Ending, Finisher, Matrix};
use crate::quant::Coding;
use crate::quant::coding::{read_bytes, write_bytes};
use crate::quant::elementwise::look_up_rows;
use crate::simd::{F32, I32, MAX_LANES, Simd, dispatch, prefetch};

/// The most columns that are finished together.
const MAX_WIDTH: usize = 5 * MAX_LANES;
/// The usual number of vectors in a row of sums, for which loops are unrolled.
const UNROLLED: usize = 4;

/// What turns `Σ ab` into `Σ (a - za)(b - zb)`. The slices are in whole vectors.
pub(super) struct Corrections<'a> {
    pub input_zero: i32,
    /// `Σ (b - zb)` for each column.
    pub weight_sums: &'a [i32],
    pub weight_zeros: Option<&'a [i32]>,
}

/// The epilogue of some neighbouring output channels.
#[repr(C, align(64))]
pub(super) struct Columns<'a> {
    offsets: [i32; MAX_WIDTH],
    scales: [f32; MAX_WIDTH],
    bias: [f32; MAX_WIDTH],
    finisher: &'a Finisher<'a>,
    weight_zeros: Option<&'a [i32]>,
    count: usize,
    /// The count in whole vectors.
    width: usize,
    output: Matrix,
    residual: Option<(Matrix, Option<Coding>)>,
    range: [f32; 2],
}

/// What a vector of columns does to its sums first.
#[derive(Clone, Copy)]
struct Scaling<S: Simd> {
    offsets: I32<S>,
    scales: F32<S>,
    bias: F32<S>,
}

/// A vector of sums, and where in the output it belongs.
struct Place<S: Simd> {
    sums: I32<S>,
    scaling: Scaling<S>,
    row: usize,
    column: usize,
    /// The number of columns from this one on.
    left: usize,
}

impl<S: Simd> Place<S> {
    #[inline(always)]
    fn exact(&self) -> I32<S> {
        self.sums + self.scaling.offsets
    }

    #[inline(always)]
    fn scaled(&self) -> F32<S> {
        self.exact().to_f32().mul_add(self.scaling.scales, self.scaling.bias)
    }

    #[inline(always)]
    fn within<T>(&self, matrix: Matrix) -> *mut T {
        matrix.row::<T>(self.row).wrapping_add(self.column)
    }
}

/// Sums for some rows of the output.
trait Places<S: Simd> {
    fn for_each(&self, s: S, columns: &Columns, visit: impl FnMut(&Place<S>));
}

/// Uncorrected sums in memory.
pub(super) struct Sums<'a> {
    /// The rows one after another, each in whole vectors.
    pub tile: &'a mut [i32],
    /// `Σ a` for each row, if the weights have zero points.
    pub of_inputs: &'a [i32],
    /// The pixels of the output that they are for.
    pub rows: Range<usize>,
}

impl Sums<'_> {
    /// As [`Places::for_each`], with the address of each vector.
    #[inline(always)]
    fn walk<S: Simd>(
        s: S,
        mut at: *mut i32,
        rows: &Range<usize>,
        columns: &Columns,
        mut visit: impl FnMut(&Place<S>, *mut f32),
    ) {
        let (count, mut scalings) = (columns.count, [columns.scaling(s, 0); UNROLLED]);
        macro_rules! visit {
            ($scaling:expr, $row:expr, $column:expr, $left:expr) => {{
                // SAFETY: `Columns::finish` checked that the tile has these rows and columns.
                let sums = unsafe { s.read_bits(at) };
                visit(&Place { sums, scaling: $scaling, row: $row, column: $column, left: $left }, at.cast());
                at = at.wrapping_add(S::LANES);
            }};
        }
        if S::REGISTERS == 32 && count == UNROLLED * S::LANES {
            for (vector, scaling) in scalings.iter_mut().enumerate() {
                *scaling = columns.scaling(s, vector * S::LANES);
            }
            for row in rows.start..rows.end {
                #[expect(clippy::needless_range_loop, reason = "plain loops over constants unroll reliably")]
                for vector in 0..UNROLLED {
                    visit!(scalings[vector], row, vector * S::LANES, S::LANES);
                }
            }
            return;
        }
        for row in rows.start..rows.end {
            let mut column = 0;
            while column < count {
                visit!(columns.scaling(s, column), row, column, count - column);
                column += S::LANES;
            }
        }
    }
}

impl<S: Simd> Places<S> for Sums<'_> {
    #[inline(always)]
    fn for_each(&self, s: S, columns: &Columns, mut visit: impl FnMut(&Place<S>)) {
        Self::walk(
            s,
            self.tile.as_ptr().cast_mut(),
            &self.rows,
            columns,
            #[inline(always)]
            |place, _| visit(place),
        );
    }
}

/// A tile of sums that are still in registers, of which the last rows may be spare.
struct Registers<S: Simd, const R: usize, const V: usize>([[I32<S>; V]; R], Range<usize>);

impl<S: Simd, const R: usize, const V: usize> Places<S> for Registers<S, R, V> {
    #[inline(always)]
    fn for_each(&self, s: S, columns: &Columns, mut visit: impl FnMut(&Place<S>)) {
        let Self(tile, rows) = self;
        // A loop with so large a body would not be unrolled, and the sums would go to the stack.
        macro_rules! rows {
            ($($r:literal)*) => {$(
                if const { $r < R } && rows.start + $r < rows.end {
                    for vector in 0..V {
                        let (sums, column) = (tile[const { $r % R }][vector], vector * S::LANES);
                        visit(&Place { sums, scaling: columns.scaling(s, column), row: rows.start + $r, column, left: S::LANES });
                    }
                }
            )*};
        }
        rows!(0 1 2 3 4 5 6 7);
    }
}

impl<'a> Columns<'a> {
    pub fn new(finisher: &'a Finisher, channels: Range<usize>, corrections: &Corrections<'a>) -> Self {
        #[inline]
        fn spread<T: Copy>(values: &[T], channels: &Range<usize>) -> [T; MAX_WIDTH] {
            let mut spread = [values[0]; MAX_WIDTH];
            if values.len() > 1 {
                spread[..channels.len()].copy_from_slice(&values[channels.clone()]);
            }
            spread
        }
        let (epilogue, width) = (finisher.epilogue, corrections.weight_sums.len());
        assert!(width <= MAX_WIDTH && width == channels.len().next_multiple_of(finisher.isa.lanes()));
        // These are read once in a run, so they come from far away: all at once, and with those of the next columns.
        for line in (0..2 * MAX_WIDTH).step_by(16) {
            prefetch(corrections.weight_sums.as_ptr().wrapping_add(line));
            for values in [epilogue.offsets, bytemuck::cast_slice(epilogue.scales), bytemuck::cast_slice(epilogue.bias)]
            {
                prefetch(values.as_ptr().wrapping_add((channels.start + line).min(values.len() - 1)));
            }
        }
        let mut columns = Self {
            offsets: spread(epilogue.offsets, &channels),
            scales: spread(epilogue.scales, &channels),
            bias: spread(epilogue.bias, &channels),
            finisher,
            weight_zeros: corrections.weight_zeros,
            count: channels.len(),
            width,
            output: finisher.output.at_column(channels.start),
            residual: finisher.residual.map(|(matrix, coding)| (matrix.at_column(channels.start), coding)),
            range: [0.0; 2],
        };
        let step = if let Ending::Requantised { first, .. } = finisher.ending { first.scale } else { 1.0 };
        dispatch!(finisher.isa, |s| columns.correct(s, corrections, step));
        columns
    }

    /// Takes the input's zero point into the offsets, and makes the scaled sums count in units of `step`.
    #[inline(always)]
    fn correct<S: Simd>(&mut self, s: S, corrections: &Corrections, step: f32) {
        for column in (0..self.width).step_by(S::LANES) {
            let Scaling { offsets, scales, bias } = self.scaling(s, column);
            let offsets = offsets - s.load_i32(&corrections.weight_sums[column..]) * corrections.input_zero;
            self.offsets[column..][..S::LANES].copy_from_slice(offsets.lanes());
            (scales * self.finisher.epilogue.input_scale / step).store(&mut self.scales[column..]);
            (bias / step).store(&mut self.bias[column..]);
        }
    }

    #[inline(always)]
    fn scaling<S: Simd>(&self, s: S, column: usize) -> Scaling<S> {
        let column = column.min(MAX_WIDTH - S::LANES);
        let offsets = s.load_i32(&self.offsets[column..]);
        Scaling { offsets, scales: s.load(&self.scales[column..]), bias: s.load(&self.bias[column..]) }
    }

    /// Fetches the residual and the output of rows that will soon be finished.
    #[inline]
    pub fn prefetch(&self, rows: Range<usize>) {
        self.output.prefetch(rows.clone(), self.count);
        if let Some((residual, _)) = self.residual.filter(|(residual, _)| residual.start != self.output.start) {
            residual.prefetch(rows, self.count);
        }
    }

    /// Whether [`Columns::finish_registers`] can do the work, apart from [`Columns::apply_table`].
    pub fn suits_registers(&self) -> bool {
        let is_one_pass = matches!(self.finisher.ending, Ending::Scaled | Ending::Requantised { .. });
        is_one_pass && self.count == self.width && self.weight_zeros.is_none()
    }

    /// Writes the outputs of as many rows of `tile` as there are `rows`.
    ///
    /// # Safety
    /// As for [`Columns::finish`], and the tile is as wide as the columns, which suit registers.
    #[inline(always)]
    pub unsafe fn finish_registers<S: Simd, const R: usize, const V: usize>(
        &self,
        s: S,
        tile: [[I32<S>; V]; R],
        rows: Range<usize>,
    ) {
        // SAFETY: the caller's promise.
        unsafe { self.in_one_pass(s, &Registers(tile, rows)) }
    }

    /// Writes the outputs of `sums`, which it spoils.
    ///
    /// # Safety
    /// The rows lie in the output, and no other task has these columns of them.
    pub unsafe fn finish(&mut self, mut sums: Sums) {
        assert_eq!(sums.tile.len(), sums.rows.len() * self.width);
        // SAFETY: the caller's promise.
        unsafe {
            dispatch!(self.finisher.isa, |s| {
                self.take_off_weight_zeros(s, &mut sums);
                match self.finisher.ending {
                    Ending::Scaled | Ending::Requantised { .. } => self.in_one_pass(s, &sums),
                    _ => self.step_by_step(s, &mut sums),
                }
            });
            self.apply_table(sums.rows);
        }
    }

    /// # Safety
    /// As for [`Columns::finish`].
    #[inline]
    pub unsafe fn apply_table(&self, rows: Range<usize>) {
        if let Some(table) = self.finisher.table {
            let start = self.output.row(rows.start);
            // SAFETY: the caller's promise.
            unsafe {
                look_up_rows(self.finisher.isa, table, start, start, [rows.len(), self.output.row_bytes, self.count])
            };
        }
    }

    #[inline(always)]
    fn take_off_weight_zeros<S: Simd>(&self, s: S, sums: &mut Sums) {
        let Some(zeros) = self.weight_zeros else { return };
        for column in (0..self.width).step_by(S::LANES) {
            let zeros = s.load_i32(&zeros[column..]);
            for row in 0..sums.rows.len() {
                let vector = &mut sums.tile[row * self.width + column..][..S::LANES];
                let corrected = s.load_i32(vector) - zeros * sums.of_inputs[row];
                vector.copy_from_slice(corrected.lanes());
            }
        }
    }

    #[inline(always)]
    unsafe fn in_one_pass<S: Simd>(&self, s: S, places: &impl Places<S>) {
        macro_rules! each {
            (|$at:ident| $body:expr) => {
                places.for_each(
                    s,
                    self,
                    #[inline(always)]
                    |$at| {
                        // SAFETY: as promised to `finish`.
                        unsafe { $body }
                    },
                )
            };
        }
        let output = self.output;
        match (self.finisher.ending, self.residual) {
            (
                Ending::Requantised { first, last, bounds: [[low, high], [last_low, last_high]] },
                Some((bytes, Some(coding))),
            ) => {
                let (own_step, other_step, flip) = (first.scale / last.scale, coding.scale / last.scale, coding.flip());
                let other_zero = -coding.unsigned_zero() as f32 * other_step;
                each!(|at| {
                    let own = at.scaled().max(low).min(high).round();
                    let other = (read_bytes(s, at.within(bytes), at.left) ^ flip).to_f32();
                    let steps =
                        own.mul_add(own_step, other.mul_add(other_step, other_zero)).max(last_low).min(last_high);
                    write_bytes(steps.round_to_i32() + last.zero, at.within(output), at.left)
                })
            }
            (Ending::Requantised { last, bounds: [[low, high], _], .. }, _) => {
                each!(|at| write_bytes(
                    at.scaled().max(low).min(high).round_to_i32() + last.zero,
                    at.within(output),
                    at.left
                ))
            }
            (_, Some((floats, _))) => {
                each!(|at| (at.scaled() + s.read_partial(at.within(floats), at.left))
                    .write_up_to(at.within(output), at.left))
            }
            (_, None) => each!(|at| at.scaled().write_up_to(at.within(output), at.left)),
        }
    }

    /// Takes the steps one at a time, each over the whole tile.
    #[inline(always)]
    unsafe fn step_by_step<S: Simd>(&mut self, s: S, sums: &mut Sums) {
        macro_rules! each {
            (|$at:ident, $staged:pat_param| $body:expr) => {
                Sums::walk(
                    s,
                    sums.tile.as_mut_ptr(),
                    &sums.rows,
                    self,
                    #[inline(always)]
                    |$at, $staged| {
                        // SAFETY: as promised to `finish`.
                        unsafe { $body }
                    },
                )
            };
        }
        let (epilogue, output) = (self.finisher.epilogue, self.output);
        if let Ending::Sums = self.finisher.ending {
            return each!(|at, _| at.exact().bits_as_f32().write_up_to(at.within(output), at.left));
        }
        each!(|at, staged| at.scaled().write(staged));
        epilogue.activation.apply_slice(S::ISA, bytemuck::cast_slice_mut(sums.tile));
        if let Some(rounding) = epilogue.rounding {
            for vector in bytemuck::cast_slice_mut::<_, f32>(sums.tile).chunks_exact_mut(S::LANES) {
                ((rounding.encode(s.load(vector)) - rounding.zero).to_f32() * rounding.scale).store(vector);
            }
        }
        if let Some((residual, coding)) = self.residual {
            each!(|at, staged| {
                let other = match coding {
                    Some(coding) => coding.decode(read_bytes(s, at.within(residual), at.left)),
                    None => s.read_partial(at.within(residual), at.left),
                };
                (at.sums.bits_as_f32() + other).write(staged)
            });
            epilogue.last_activation.apply_slice(S::ISA, bytemuck::cast_slice_mut(sums.tile));
        }
        if let Ending::Codes(coding) = self.finisher.ending {
            return each!(|at, _| write_bytes(coding.encode(at.sums.bits_as_f32()), at.within(output), at.left));
        }
        let (mut low, mut high) = (s.splat(self.range[0]), s.splat(self.range[1]));
        each!(|at, staged| {
            let values = s.read_partial(staged, at.left);
            (low, high) = (values.min(low), values.max(high));
            values.write_up_to(at.within(output), at.left)
        });
        self.range = [low.reduce_min(), high.reduce_max()];
    }
}

impl Drop for Columns<'_> {
    fn drop(&mut self) {
        if self.finisher.epilogue.measures {
            self.finisher.range.include(self.range);
        }
    }
}
