//! Products of `f64` and of integers, which the compiler vectorises.

use crate::simd::{MAX_LANES, Simd, dispatch, opaque};
use crate::threads::{SharedPtr, with_scratch};
use crate::{Cpu, Isa, View, ViewMut};

/// The rows of a tile.
const HEIGHT: usize = 4;
/// The rows that share one packing of a panel.
const TASK_ROWS: usize = 128;

/// An element of a plain product. Integers wrap, so the unsigned ones serve the signed ones too.
pub trait Ring: bytemuck::Pod + Send + Sync {
    /// `self + a * b`, in one instruction if the processor `fuses` them.
    fn add_product(self, a: Self, b: Self, fuses: bool) -> Self;
}

impl Ring for f64 {
    #[inline(always)]
    fn add_product(self, a: Self, b: Self, fuses: bool) -> Self {
        if fuses { a.mul_add(b, self) } else { self + a * b }
    }
}

macro_rules! wrapping_rings {
    ($($integer:ty),*) => {$(
        impl Ring for $integer {
            #[inline(always)]
            fn add_product(self, a: Self, b: Self, _fuses: bool) -> Self {
                self.wrapping_add(a.wrapping_mul(b))
            }
        }
    )*};
}
wrapping_rings!(u8, u16, u32, u64);

/// The columns of a tile, whose 8-byte sums fill half the registers.
const fn width(isa: Isa) -> usize {
    isa.lanes() * isa.registers() / 16
}

/// One matrix of a batch, from some row and column on.
#[derive(Clone, Copy)]
struct Matrix<T> {
    start: *mut T,
    strides: [usize; 2],
}

impl<T> Matrix<T> {
    fn new(start: *const T, layout: &crate::Layout, mut batch: usize) -> Self {
        let (leading, &strides) = layout.strides().split_last_chunk().expect("a matrix has two axes");
        let mut start = start.cast_mut();
        for (size, stride) in layout.shape().iter().zip(leading).rev() {
            (start, batch) = (start.wrapping_add(batch % size * stride), batch / size);
        }
        Self { start, strides }
    }

    #[inline(always)]
    fn at(self, row: usize, column: usize) -> Self {
        Self { start: self.start.wrapping_add(row * self.strides[0] + column * self.strides[1]), ..self }
    }
}

/// `out[.., m, n] = a[.., m, k] · b[.., k, n]`, where all have the same leading axes and any strides.
pub fn multiply_plain<T: Ring>(cpu: Cpu, a: &View<T>, b: &View<T>, out: ViewMut<T>) {
    let (batch_shape, &[rows, columns]) = out.shape().split_last_chunk().expect("a matrix has two axes");
    let (depth, width) = (a.shape()[a.rank() - 1], width(cpu.isa));
    let fits = |view: &View<T>, matrix: [usize; 2]| view.shape().split_last_chunk() == Some((batch_shape, &matrix));
    assert!(fits(a, [rows, depth]) && fits(b, [depth, columns]), "the shapes do not multiply");
    let (row_blocks, panels, target) = (rows.div_ceil(TASK_ROWS), columns.div_ceil(width), SharedPtr(out.as_mut_ptr()));
    let tasks = batch_shape.iter().product::<usize>() * row_blocks * panels;
    cpu.for_work(out.len().saturating_mul(depth) / 4).for_each(tasks, |task| {
        let (band, column) = (task / panels, task % panels * width);
        let (batch, row) = (band / row_blocks, band % row_blocks * TASK_ROWS);
        let a = Matrix::new(a.as_ptr(), a, batch).at(row, 0);
        let b = Matrix::new(b.as_ptr(), b, batch).at(0, column);
        let out = Matrix::new(target.get(), &out, batch).at(row, column);
        let sizes = [TASK_ROWS.min(rows - row), width.min(columns - column)];
        // SAFETY: the block lies in the three matrices, and its part of the output is this task's alone.
        with_scratch(depth * width, |panel| dispatch!(cpu.isa, |s| unsafe { block(s, [a, b, out], sizes, panel) }));
    });
}

/// Packs `columns` of `b` into `panel`, and multiplies `rows` of `a` by it.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain loops over constants are what unrolls reliably")]
unsafe fn block<S: Simd, T: Ring>(s: S, [a, b, out]: [Matrix<T>; 3], [rows, columns]: [usize; 2], panel: &mut [T]) {
    let width = const { width(S::ISA) };
    // SAFETY: the caller's promise.
    unsafe {
        for (k, packed) in panel.chunks_exact_mut(width).enumerate() {
            if columns == width && b.strides[1] == 1 {
                packed.as_mut_ptr().copy_from_nonoverlapping(b.at(k, 0).start, width);
            } else {
                packed.fill(T::zeroed());
                (0..columns).for_each(|column| packed[column] = *b.at(k, opaque(column)).start);
            }
        }
        for first in (0..rows).step_by(HEIGHT) {
            let (height, mut sums) = (HEIGHT.min(rows - first), [[T::zeroed(); 2 * MAX_LANES]; HEIGHT]);
            tile(s, a.at(first, 0), height, panel, &mut sums);
            for row in 0..height {
                if out.strides[1] == 1 {
                    out.at(first + row, 0).start.copy_from_nonoverlapping(sums[row].as_ptr(), columns);
                } else {
                    (0..columns).for_each(|column| *out.at(first + row, opaque(column)).start = sums[row][column]);
                }
            }
        }
    }
}

/// A function of its own, whose adjacent stores are what leads the compiler to keep the sums in vectors.
#[inline(always)]
unsafe fn tile<S: Simd, T: Ring>(
    s: S,
    a: Matrix<T>,
    height: usize,
    panel: &[T],
    out: &mut [[T; 2 * MAX_LANES]; HEIGHT],
) {
    s.outlined(
        #[inline(always)]
        |_| {
            let (width, fuses) = const { (width(S::ISA), !matches!(S::ISA, Isa::Portable)) };
            let [mut first, mut second, mut third, mut fourth] = [[T::zeroed(); 2 * MAX_LANES]; HEIGHT];
            for (k, b) in panel.chunks_exact(width).enumerate() {
                let k = opaque(k);
                macro_rules! step {
                    ($sums:ident, $row:literal) => {
                        // SAFETY: the caller's promise. Rows past the last repeat it.
                        let a = unsafe { *a.at($row.min(height - 1), k).start };
                        for column in 0..width {
                            $sums[column] = $sums[column].add_product(a, b[column], fuses);
                        }
                    };
                }
                step!(first, 0);
                step!(second, 1);
                step!(third, 2);
                step!(fourth, 3);
            }
            *out = [first, second, third, fourth];
        },
    );
}
