//! What happens to a tile of sums on its way to memory.

use std::ops::Range;
use std::ptr::null;

use super::block::Target;
use crate::math::{Activation, with_activation};
use crate::simd::Simd;
use crate::{View, ViewMut};

/// How a residual `r` joins a product `x` that has its bias.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Combine {
    /// `activation(x + r)`.
    AddBefore,
    /// `activation(x) + r`.
    AddAfter,
    /// `activation(x) * r`, as in a gated linear unit.
    MultiplyAfter,
}

/// `activation(alpha * product + bias)`, combined with a residual.
#[derive(Clone, Debug)]
pub struct Epilogue<'a> {
    /// Scales the product.
    pub alpha: f32,
    /// One element for each column.
    pub bias: Option<&'a [f32]>,
    /// Follows the bias.
    pub activation: Activation,
    /// Has the output's shape, and adjacent columns.
    pub residual: Option<(Combine, View<'a, f32>)>,
}

impl Default for Epilogue<'_> {
    /// Leaves the product as it is.
    fn default() -> Self {
        Self { alpha: 1.0, bias: None, activation: Activation::Identity, residual: None }
    }
}

/// Where a product goes. A [`ViewMut`] converts into one.
#[derive(Debug)]
pub struct Output<'a> {
    /// The elements, whose columns are adjacent.
    pub view: ViewMut<'a, f32>,
    /// If the elements already hold the residual, how it joins the product. The epilogue then has none.
    pub holds_residual: Option<Combine>,
}

impl<'a> From<ViewMut<'a, f32>> for Output<'a> {
    fn from(view: ViewMut<'a, f32>) -> Self {
        Self { view, holds_residual: None }
    }
}

impl Epilogue<'_> {
    pub(crate) fn target(&self, out: *mut f32, stride: usize, residual_stride: usize) -> Target {
        let (combine, residual) = match &self.residual {
            Some((combine, residual)) => (*combine, residual.as_ptr()),
            None => (Combine::AddBefore, null()),
        };
        let bias = self.bias.map_or(null(), <[f32]>::as_ptr);
        Target { out, stride, alpha: self.alpha, bias, activation: self.activation, residual, residual_stride, combine }
    }
}

/// What is left for a micro-kernel to do after its additions.
#[derive(Clone, Copy)]
pub(super) enum Finish {
    Nothing,
    /// Cheap enough to repeat in every micro-kernel.
    Clamp(f32, f32),
    /// A call of [`Target::finish`].
    Apart,
}

impl Target {
    /// Whether there is no residual, or one that can be added with the bias.
    #[inline]
    pub(crate) fn adds_residual_first(&self) -> bool {
        self.residual.is_null()
            || self.combine == Combine::AddBefore
            || self.combine == Combine::AddAfter && matches!(self.activation, Activation::Identity)
    }

    #[inline]
    pub(super) fn last_step(&self) -> Finish {
        match self.activation {
            _ if !self.adds_residual_first() => Finish::Apart,
            Activation::Identity => Finish::Nothing,
            activation => activation.as_bounds().map_or(Finish::Apart, |(low, high)| Finish::Clamp(low, high)),
        }
    }

    /// Activates `tile`, applies a residual that comes after the activation, and writes `rows` of the output.
    /// All micro-kernels of an instruction set share one copy of this.
    ///
    /// # Safety
    /// `tile` holds the rows one after another, each of `columns` rounded up to whole vectors, and may be overwritten.
    /// The target is valid for the rows.
    #[inline(always)]
    pub(crate) unsafe fn finish<S: Simd>(&self, s: S, tile: *const f32, rows: Range<usize>, columns: usize) {
        s.outlined(
            #[inline(always)]
            |s| {
                let width = columns.next_multiple_of(S::LANES);
                let is_direct = self.adds_residual_first() && width == columns;
                // SAFETY: the caller's promise.
                unsafe {
                    let (out, stride) = if is_direct {
                        (self.out.add(rows.start * self.stride), self.stride)
                    } else {
                        (tile.cast_mut(), width)
                    };
                    activate(s, self.activation, tile, [rows.len(), width], out, stride);
                    if !is_direct {
                        self.combine(s, tile, rows, columns);
                    }
                }
            },
        );
    }

    /// Writes activated rows, with the residual if that is still to come.
    #[inline(always)]
    unsafe fn combine<S: Simd>(&self, s: S, mut source: *const f32, rows: Range<usize>, columns: usize) {
        let Self { out, stride, residual, residual_stride, combine, .. } = *self;
        let combines = !self.adds_residual_first();
        for row in rows {
            let mut column = 0;
            while column < columns {
                // SAFETY: the caller's promise; reads and writes are cut to the columns.
                unsafe {
                    let mut value = s.read(source);
                    if combines {
                        let other = s.read_partial(residual.add(row * residual_stride + column), columns - column);
                        value = if combine == Combine::MultiplyAfter { value * other } else { value + other };
                    }
                    value.write_up_to(out.add(row * stride + column), columns - column);
                    (source, column) = (source.add(S::LANES), column + S::LANES);
                }
            }
        }
    }
}

/// Activates rows of whole vectors that lie one after another, in one flat loop.
#[inline(always)]
unsafe fn activate<S: Simd>(
    s: S,
    activation: Activation,
    source: *const f32,
    [rows, width]: [usize; 2],
    mut out: *mut f32,
    stride: usize,
) {
    let (mut at, mut row_end) = (0, width);
    with_activation!(activation, |activation| while at < rows * width {
        // SAFETY: the caller's promise. Each row's end moves `out` on by the gap between rows.
        unsafe { activation.apply(s.read(source.add(at))).write(out.wrapping_add(at)) };
        at += S::LANES;
        if at == row_end {
            (out, row_end) = (out.wrapping_add(stride.wrapping_sub(width)), row_end + width);
        }
    });
}
