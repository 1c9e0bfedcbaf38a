//! What is to become of integer sums, and how few passes that takes.

use std::ops::Range;

use crate::conv::image::{Image, Pixel};
use crate::math::{Activation, Input};
use crate::quant::elementwise::Extremes;
use crate::quant::{Coding, Table};
use crate::simd::prefetch;
use crate::{Isa, Layout, View, ViewMut};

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
pub(super) struct Matrix {
    pub start: *mut u8,
    pub row_bytes: usize,
    element_bytes: usize,
}

// SAFETY: a matrix only works out addresses. Each access is in an `unsafe` block of its own.
unsafe impl Sync for Matrix {}

impl Matrix {
    fn new<T>(image: Image<T>) -> Self {
        let stride = image.channels_last().pixel_stride().expect("evenly spaced pixels");
        Self { start: image.start.cast(), row_bytes: stride * size_of::<T>(), element_bytes: size_of::<T>() }
    }

    #[inline]
    pub fn at_column(self, column: usize) -> Self {
        Self { start: self.start.wrapping_add(column * self.element_bytes), ..self }
    }

    #[inline]
    pub fn prefetch(self, rows: Range<usize>, columns: usize) {
        for line in 0..(columns * self.element_bytes).div_ceil(64) {
            for row in rows.start..rows.end {
                prefetch(self.row::<u8>(row).wrapping_add(64 * line));
            }
        }
    }

    #[inline(always)]
    pub fn row<T>(self, row: usize) -> *mut T {
        self.start.wrapping_add(row * self.row_bytes).cast()
    }
}

#[derive(Clone, Copy)]
pub(super) enum Ending {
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
    pub isa: Isa,
    pub epilogue: &'a IntegerEpilogue<'a>,
    pub ending: Ending,
    pub table: Option<&'a Table>,
    pub output: Matrix,
    /// Has a coding unless it is of floats.
    pub residual: Option<(Matrix, Option<Coding>)>,
    pub range: Extremes,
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
