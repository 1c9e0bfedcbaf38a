//! What becomes of integer sums while they are in the first-level cache.

use std::ops::Range;

use crate::conv::image::{Image, Pixel};
use crate::math::{Activation, Input};
use crate::quant::coding::{read_bytes, write_bytes};
use crate::quant::elementwise::{Extremes, look_up_run};
use crate::quant::{Coding, Table};
use crate::simd::{F32, I32, MAX_LANES, Simd, dispatch, prefetch};
use crate::{Isa, Layout, View, ViewMut};

/// The most columns that are finished together.
const MAX_WIDTH: usize = 5 * MAX_LANES;

/// The steps from a sum to an output, in the order of the fields. [`Output::Sums`] takes only the first.
///
/// A slice has one element for each output channel, or one for all.
#[derive(Clone, Debug)]
pub struct IntegerEpilogue<'a> {
    /// Added to the sum.
    pub offsets: &'a [i32],
    /// Makes a float of it, together with `scales`.
    pub input_scale: f32,
    /// The weights' scales.
    pub scales: &'a [f32],
    /// Added to the float.
    pub bias: &'a [f32],
    /// Follows the bias.
    pub activation: Activation,
    /// Rounds the float to the nearest value that this coding has.
    pub rounding: Option<Coding>,
    /// Added next.
    pub residual: Option<Residual<'a>>,
    /// Follows the residual, if there is one.
    pub last_activation: Activation,
    /// Whether to find the range of [`Output::Floats`].
    pub measures: bool,
}

impl Default for IntegerEpilogue<'_> {
    /// Leaves the sum as it is.
    fn default() -> Self {
        Self {
            offsets: &[0],
            input_scale: 1.0,
            scales: &[1.0],
            bias: &[0.0],
            activation: Activation::Identity,
            rounding: None,
            residual: None,
            last_activation: Activation::Identity,
            measures: false,
        }
    }
}

/// A tensor of the output's shape.
#[derive(Clone, Debug)]
pub enum Residual<'a> {
    /// Floats.
    Floats(Input<'a, f32>),
    /// Bytes, and what they stand for.
    Codes(Input<'a, u8>, Coding),
}

/// Where results go, as `[batch, channels, spatial…]`.
pub enum Output<'a> {
    /// The exact sums.
    Sums(ViewMut<'a, i32>),
    /// Floats.
    Floats(ViewMut<'a, f32>),
    /// The nearest codes, which then pass through the table.
    Codes(ViewMut<'a, u8>, Coding, Option<&'a Table>),
}

impl Output<'_> {
    pub(super) fn layout(&self) -> &Layout {
        match self {
            Self::Sums(view) => view,
            Self::Floats(view) => view,
            Self::Codes(view, ..) => view,
        }
    }

    pub(super) fn sizes(&self) -> Pixel {
        match self {
            Self::Sums(view) => Image::output(view).sizes,
            Self::Floats(view) => Image::output(view).sizes,
            Self::Codes(view, ..) => Image::output(view).sizes,
        }
    }
}

/// An image as a matrix with a row for each pixel.
#[derive(Clone, Copy)]
struct Matrix {
    start: *mut u8,
    row_bytes: usize,
    element_bytes: usize,
}

// SAFETY: a matrix only works out addresses. Each access is in an `unsafe` block of its own.
unsafe impl Sync for Matrix {}

impl Matrix {
    fn new<T>(image: Image<T>) -> Self {
        let stride = image.channels_last().pixel_stride().expect("evenly spaced pixels");
        Self { start: image.start.cast(), row_bytes: stride * size_of::<T>(), element_bytes: size_of::<T>() }
    }

    fn at_column(self, column: usize) -> Self {
        Self { start: self.start.wrapping_add(column * self.element_bytes), ..self }
    }

    #[inline]
    fn prefetch(self, rows: Range<usize>, columns: usize) {
        for line in 0..(columns * self.element_bytes).div_ceil(64) {
            for row in rows.start..rows.end {
                prefetch(self.row::<u8>(row).wrapping_add(64 * line));
            }
        }
    }

    #[inline(always)]
    fn row<T>(self, row: usize) -> *mut T {
        self.start.wrapping_add(row * self.row_bytes).cast()
    }
}

#[derive(Clone, Copy)]
enum Ending {
    Sums,
    /// Floats in one pass, as there is at most a residual of floats to add.
    Scaled,
    Floats,
    Codes(Coding),
    /// In one pass, as both activations only clamp. The bounds are distances from zero, in steps of the coding
    /// that is rounded to first and of the output's.
    Requantised {
        first: Coding,
        last: Coding,
        bounds: [[f32; 2]; 2],
    },
}

/// An epilogue whose shapes were checked.
pub(super) struct Finisher<'a> {
    isa: Isa,
    epilogue: &'a IntegerEpilogue<'a>,
    ending: Ending,
    table: Option<&'a Table>,
    output: Matrix,
    /// Has a coding unless it is of floats.
    residual: Option<(Matrix, Option<Coding>)>,
    pub range: Extremes,
}

/// What turns `Σ ab` into `Σ (a - za)(b - zb)`. The slices are in whole vectors.
pub(super) struct Corrections<'a> {
    pub input_zero: i32,
    /// `Σ (b - zb)` for each column.
    pub weight_sums: &'a [i32],
    pub weight_zeros: Option<&'a [i32]>,
}

impl<'a> Finisher<'a> {
    pub fn new(isa: Isa, epilogue: &'a IntegerEpilogue, output: &'a Output) -> Self {
        let shape = output.layout().shape();
        let lens = [epilogue.offsets.len(), epilogue.scales.len(), epilogue.bias.len()];
        assert!(lens.iter().all(|&len| len == 1 || len == shape[1]), "the epilogue does not fit the channels");
        let (output, ending, table) = match output {
            Output::Sums(view) => (Matrix::new(Image::output(view)), Ending::Sums, None),
            Output::Floats(view) => {
                let only_adds = epilogue.rounding.is_none() && !matches!(epilogue.residual, Some(Residual::Codes(..)));
                let is_linear = [epilogue.activation, epilogue.last_activation] == [Activation::Identity; 2];
                let ending = if only_adds && is_linear && !epilogue.measures { Ending::Scaled } else { Ending::Floats };
                (Matrix::new(Image::output(view)), ending, None)
            }
            Output::Codes(view, coding, table) => {
                let ending = requantised(epilogue, *coding).unwrap_or(Ending::Codes(*coding));
                (Matrix::new(Image::output(view)), ending, *table)
            }
        };
        fn matrix<T>(residual: &Input<T>, output: Matrix, shape: &[usize]) -> Matrix {
            let apart = |view: &View<T>| (view.shape() == shape).then(|| Matrix::new(Image::input(view)));
            let matrix = if let Input::View(view) = residual { apart(view) } else { Some(output) };
            matrix.filter(|it| it.element_bytes == size_of::<T>()).expect("a residual that is like the output")
        }
        let residual = epilogue.residual.as_ref().map(|residual| match residual {
            Residual::Floats(floats) => (matrix(floats, output, shape), None),
            Residual::Codes(bytes, coding) => (matrix(bytes, output, shape), Some(*coding)),
        });
        Self { isa, epilogue, ending, table, output, residual, range: Extremes::default() }
    }

    /// Gets ready for the sums of some output channels.
    pub fn columns<'b>(&'b self, channels: Range<usize>, corrections: &Corrections<'b>) -> Columns<'b> {
        fn spread<T: Copy + Default>(values: &[T], channels: &Range<usize>) -> [T; MAX_WIDTH] {
            let mut spread = [values[0]; MAX_WIDTH];
            if values.len() > 1 {
                spread[..channels.len()].copy_from_slice(&values[channels.clone()]);
            }
            spread
        }
        let (epilogue, width) = (self.epilogue, corrections.weight_sums.len());
        assert!(width <= MAX_WIDTH && width == channels.len().next_multiple_of(self.isa.lanes()));
        let mut columns = Columns {
            offsets: spread(epilogue.offsets, &channels),
            scales: spread(epilogue.scales, &channels),
            bias: spread(epilogue.bias, &channels),
            finisher: self,
            weight_zeros: corrections.weight_zeros,
            count: channels.len(),
            width,
            output: self.output.at_column(channels.start),
            residual: self.residual.map(|(matrix, coding)| (matrix.at_column(channels.start), coding)),
            range: [0.0; 2],
        };
        let step = if let Ending::Requantised { first, .. } = self.ending { first.scale } else { 1.0 };
        dispatch!(self.isa, |_| {
            for (offset, sum) in columns.offsets.iter_mut().zip(corrections.weight_sums) {
                *offset = offset.wrapping_sub(sum.wrapping_mul(corrections.input_zero));
            }
            columns.scales.iter_mut().for_each(|scale| *scale = epilogue.input_scale * *scale / step);
            columns.bias.iter_mut().for_each(|bias| *bias /= step);
        });
        columns
    }
}

fn requantised(epilogue: &IntegerEpilogue, last: Coding) -> Option<Ending> {
    let clamped = |[low, high]: [f32; 2], activation: Activation, step: f32| {
        let (least, greatest) = match activation {
            Activation::Identity => (f32::NEG_INFINITY, f32::INFINITY),
            Activation::Relu => (0.0, f32::INFINITY),
            Activation::Clip { low, high } => (low, high),
            _ => return None,
        };
        (step > 0.0).then(|| [least, greatest].map(|bound| (bound / step).max(low).min(high)))
    };
    let first = match (epilogue.rounding, &epilogue.residual, epilogue.last_activation) {
        (None, None, _) => last,
        (Some(first), Some(Residual::Codes(..)), _) => first,
        _ => return None,
    };
    let first_bounds = clamped(first.reach(), epilogue.activation, first.scale)?;
    let bounds = [first_bounds, clamped(last.reach(), epilogue.last_activation, last.scale)?];
    Some(Ending::Requantised { first, last, bounds })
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

/// Uncorrected sums.
pub(super) struct Sums<'a> {
    /// The rows one after another, each in whole vectors.
    pub tile: &'a mut [i32],
    /// `Σ a` for each row, if the weights have zero points.
    pub of_inputs: &'a [i32],
    /// The pixels of the output that they are for.
    pub rows: Range<usize>,
}

/// What a vector of columns does to its sums first.
#[derive(Clone, Copy)]
struct Scaling<S: Simd> {
    offsets: I32<S>,
    scales: F32<S>,
    bias: F32<S>,
}

/// A vector of a tile.
struct Place<S: Simd> {
    sums: *mut i32,
    /// In the output.
    row: usize,
    column: usize,
    /// The number of columns from this one on.
    left: usize,
    scaling: Scaling<S>,
}

// The methods are unsafe because the tile, and the matrix at this row and column, must be valid.
impl<S: Simd> Place<S> {
    #[inline(always)]
    unsafe fn exact(&self, s: S) -> I32<S> {
        // SAFETY: the caller's promise.
        unsafe { s.read_bits(self.sums) + self.scaling.offsets }
    }

    #[inline(always)]
    unsafe fn scaled(&self, s: S) -> F32<S> {
        // SAFETY: the caller's promise.
        unsafe { self.exact(s) }.to_f32().mul_add(self.scaling.scales, self.scaling.bias)
    }

    #[inline(always)]
    fn within<T>(&self, matrix: Matrix) -> *mut T {
        matrix.row::<T>(self.row).wrapping_add(self.column)
    }
}

/// Runs the body for each vector of a tile. The usual width is unrolled, and keeps its scaling in registers.
macro_rules! for_each_place {
    ($s:ident, $columns:expr, $sums:expr, |$place:ident| $body:expr) => {{
        let (count, mut sums) = ($columns.count, $sums.tile.as_mut_ptr());
        let mut scalings = [$columns.scaling($s, 0); UNROLLED];
        if count == UNROLLED * S::LANES && S::REGISTERS == 32 {
            for vector in 1..UNROLLED {
                scalings[vector] = $columns.scaling($s, vector * S::LANES);
            }
            for row in $sums.rows.start..$sums.rows.end {
                for vector in 0..UNROLLED {
                    let $place =
                        Place { sums, row, column: vector * S::LANES, left: S::LANES, scaling: scalings[vector] };
                    $body;
                    sums = sums.add(S::LANES);
                }
            }
        } else {
            for row in $sums.rows.start..$sums.rows.end {
                let mut column = 0;
                while column < count {
                    let $place =
                        Place { sums, row, column, left: count - column, scaling: $columns.scaling($s, column) };
                    $body;
                    (sums, column) = (sums.add(S::LANES), column + S::LANES);
                }
            }
        }
    }};
}

const UNROLLED: usize = 4;

impl Columns<'_> {
    /// Fetches the residual and the output of rows that will soon be finished.
    #[inline]
    pub fn prefetch(&self, rows: Range<usize>) {
        self.output.prefetch(rows.clone(), self.count);
        if let Some((residual, _)) = self.residual.filter(|(residual, _)| residual.start != self.output.start) {
            residual.prefetch(rows, self.count);
        }
    }

    /// Writes the outputs of `sums`, which it spoils.
    ///
    /// # Safety
    /// The rows lie in the output, and no other task has these columns of them.
    pub unsafe fn finish(&mut self, mut sums: Sums) {
        assert_eq!(sums.tile.len(), sums.rows.len() * self.width);
        let isa = self.finisher.isa;
        // SAFETY: the caller's promise.
        unsafe {
            dispatch!(isa, |s| {
                self.take_off_weight_zeros(s, &mut sums);
                match self.finisher.ending {
                    Ending::Sums => self.write_sums(s, &mut sums),
                    Ending::Requantised { first, last, bounds } => self.requantise(s, &mut sums, [first, last], bounds),
                    Ending::Scaled => self.write_scaled(s, &mut sums),
                    Ending::Floats => self.step_by_step(s, &mut sums, None),
                    Ending::Codes(coding) => self.step_by_step(s, &mut sums, Some(coding)),
                }
            });
            if let Some(table) = self.finisher.table {
                sums.rows
                    .for_each(|row| look_up_run(isa, table, self.output.row(row), self.output.row(row), self.count));
            }
        }
    }

    #[inline(always)]
    fn take_off_weight_zeros<S: Simd>(&self, _: S, sums: &mut Sums) {
        let Some(zeros) = self.weight_zeros else { return };
        for (row, of_inputs) in sums.tile.chunks_exact_mut(self.width).zip(sums.of_inputs) {
            for (sum, zero) in row.iter_mut().zip(zeros) {
                *sum = sum.wrapping_sub(zero.wrapping_mul(*of_inputs));
            }
        }
    }

    #[inline(always)]
    fn scaling<S: Simd>(&self, s: S, column: usize) -> Scaling<S> {
        assert!(column <= MAX_WIDTH - S::LANES);
        let offsets = s.load_i32(&self.offsets[column..]);
        Scaling { offsets, scales: s.load(&self.scales[column..]), bias: s.load(&self.bias[column..]) }
    }

    #[inline(always)]
    unsafe fn write_sums<S: Simd>(&self, s: S, sums: &mut Sums) {
        // SAFETY: as promised to `finish`.
        unsafe {
            for_each_place!(s, self, sums, |at| at.exact(s).bits_as_f32().write_up_to(at.within(self.output), at.left))
        }
    }

    #[inline(always)]
    unsafe fn requantise<S: Simd>(&self, s: S, sums: &mut Sums, [first, last]: [Coding; 2], bounds: [[f32; 2]; 2]) {
        let (output, [[low, high], [last_low, last_high]]) = (self.output, bounds);
        // SAFETY: as promised to `finish`.
        unsafe {
            let Some((residual, Some(coding))) = self.residual else {
                return for_each_place!(s, self, sums, |at| {
                    write_bytes(at.scaled(s).max(low).min(high).round_to_i32() + last.zero, at.within(output), at.left)
                });
            };
            let (own_step, other_step, flip) = (first.scale / last.scale, coding.scale / last.scale, coding.flip());
            let other_zero = -coding.unsigned_zero() as f32 * other_step;
            for_each_place!(s, self, sums, |at| {
                let own = at.scaled(s).max(low).min(high).round();
                let other = (read_bytes(s, at.within(residual), at.left) ^ flip).to_f32();
                let steps = own.mul_add(own_step, other.mul_add(other_step, other_zero)).max(last_low).min(last_high);
                write_bytes(steps.round_to_i32() + last.zero, at.within(output), at.left)
            })
        }
    }

    #[inline(always)]
    unsafe fn write_scaled<S: Simd>(&self, s: S, sums: &mut Sums) {
        let (output, residual) = (self.output, self.residual);
        // SAFETY: as promised to `finish`.
        unsafe {
            for_each_place!(s, self, sums, |at| match residual {
                Some((floats, _)) => at.scaled(s) + s.read_partial(at.within(floats), at.left),
                None => at.scaled(s),
            }
            .write_up_to(at.within(output), at.left))
        }
    }

    /// Takes the steps one at a time, each over the whole tile.
    #[inline(always)]
    unsafe fn step_by_step<S: Simd>(&mut self, s: S, sums: &mut Sums, coding: Option<Coding>) {
        let (epilogue, output) = (self.finisher.epilogue, self.output);
        // SAFETY: as promised to `finish`.
        unsafe {
            for_each_place!(s, self, sums, |at| at.scaled(s).write(at.sums.cast()));
            epilogue.activation.apply_slice(S::ISA, bytemuck::cast_slice_mut(sums.tile));
            if let Some(rounding) = epilogue.rounding {
                for vector in bytemuck::cast_slice_mut::<_, f32>(sums.tile).chunks_exact_mut(S::LANES) {
                    ((rounding.encode(s.load(vector)) - rounding.zero).to_f32() * rounding.scale).store(vector);
                }
            }
            if let Some((residual, coding)) = self.residual {
                for_each_place!(s, self, sums, |at| {
                    let other = match coding {
                        Some(coding) => coding.decode(read_bytes(s, at.within(residual), at.left)),
                        None => s.read_partial(at.within(residual), at.left),
                    };
                    (s.read(at.sums.cast()) + other).write(at.sums.cast())
                });
                epilogue.last_activation.apply_slice(S::ISA, bytemuck::cast_slice_mut(sums.tile));
            }
            if let Some(coding) = coding {
                return for_each_place!(s, self, sums, |at| {
                    write_bytes(coding.encode(s.read(at.sums.cast())), at.within(output), at.left)
                });
            }
            let [mut low, mut high] = [s.splat(self.range[0]), s.splat(self.range[1])];
            for_each_place!(s, self, sums, |at| {
                let values = s.read_partial(at.sums.cast(), at.left);
                (low, high) = (values.min(low), values.max(high));
                values.write_up_to(at.within(output), at.left)
            });
            self.range = [low.reduce_min(), high.reduce_max()];
        }
    }
}

impl Drop for Columns<'_> {
    fn drop(&mut self) {
        if self.finisher.epilogue.measures {
            self.finisher.range.include(self.range);
        }
    }
}
