//! Products of `f64` and of integers, which models rarely need.

use crate::simd::dispatch;
use crate::threads::{SharedPtr, with_scratch};
use crate::{Cpu, View, ViewMut};

/// The rows that share one reading of the right operand.
const ROWS: usize = 8;
/// The columns of the output that stay in the level 1 cache.
const COLUMNS: usize = 256;

/// An element of a plain product. Integers wrap, so the unsigned ones serve the signed ones too.
pub trait Ring: bytemuck::Pod + Send + Sync {
    /// `self + a * b`.
    fn add_product(self, a: Self, b: Self) -> Self;
}

impl Ring for f64 {
    #[inline(always)]
    fn add_product(self, a: Self, b: Self) -> Self {
        self + a * b
    }
}

macro_rules! wrapping_rings {
    ($($integer:ty),*) => {$(
        impl Ring for $integer {
            #[inline(always)]
            fn add_product(self, a: Self, b: Self) -> Self {
                self.wrapping_add(a.wrapping_mul(b))
            }
        }
    )*};
}
wrapping_rings!(u8, u16, u32, u64);

/// `out[.., m, n] = a[.., m, k] · b[.., k, n]`, where all have the same leading axes and any strides.
pub fn multiply_plain<T: Ring>(cpu: Cpu, a: &View<T>, b: &View<T>, out: ViewMut<T>) {
    let (batch_shape, &[rows, columns]) = out.shape().split_last_chunk().expect("a matrix has two axes");
    let (last, depth) = (out.rank() - 1, a.shape()[a.rank() - 1]);
    assert!(
        a.shape() == [batch_shape, &[rows, depth]].concat() && b.shape() == [batch_shape, &[depth, columns]].concat()
    );
    let (row_blocks, column_blocks) = (rows.div_ceil(ROWS), columns.div_ceil(COLUMNS));
    let (tasks, target) =
        (batch_shape.iter().product::<usize>() * row_blocks * column_blocks, SharedPtr(out.as_mut_ptr()));
    cpu.for_work(out.len().saturating_mul(depth) / 2).for_each(tasks, |task| {
        let (band, first_column) = (task / column_blocks, task % column_blocks * COLUMNS);
        let (batch, first_row) = (band / row_blocks, band % row_blocks * ROWS);
        let (height, width) = (ROWS.min(rows - first_row), COLUMNS.min(columns - first_column));
        with_scratch((height + 1) * width, |scratch: &mut [T]| {
            scratch.fill(T::zeroed());
            let (b_row, sums) = scratch.split_at_mut(width);
            if depth > 0 {
                let a_at = a.nth_position((batch * rows + first_row) * depth) - a.offset();
                let b_at = b.nth_position(batch * depth * columns + first_column) - b.offset();
                let (a_strides, b_strides) = (&a.strides()[last - 1..], &b.strides()[last - 1..]);
                dispatch!(cpu.isa, |_| for k in 0..depth {
                    for (column, element) in b_row.iter_mut().enumerate() {
                        // SAFETY: the row and the column lie in this batch's matrix.
                        *element = unsafe { *b.as_ptr().add(b_at + k * b_strides[0] + column * b_strides[1]) };
                    }
                    for (row, sums) in sums.chunks_exact_mut(width).enumerate() {
                        // SAFETY: as above.
                        let a = unsafe { *a.as_ptr().add(a_at + row * a_strides[0] + k * a_strides[1]) };
                        sums.iter_mut().zip(&*b_row).for_each(|(sum, &b)| *sum = sum.add_product(a, b));
                    }
                });
            }
            let out_at = out.nth_position((batch * rows + first_row) * columns + first_column) - out.offset();
            let strides = &out.strides()[last - 1..];
            for (row, sums) in sums.chunks_exact(width).enumerate() {
                for (column, &sum) in sums.iter().enumerate() {
                    // SAFETY: the element lies in this task's block of the output.
                    unsafe { *target.get().add(out_at + row * strides[0] + column * strides[1]) = sum };
                }
            }
        });
    });
}
