//! Products of a row by columns that are each one run of memory, where packing would cost more than multiplying.

use std::ops::Range;

use super::block::{Rows, Target, multiply_block};
use super::panels::Panels;
use crate::Isa;
use crate::simd::{Simd, dispatch};
use crate::threads::with_scratch;

/// As [`multiply_block`], for a right operand whose columns start `stride` apart from `b`.
///
/// # Safety
/// As for [`multiply_block`], and each row of `a` is one segment of adjacent elements.
pub(super) unsafe fn multiply_columns(
    isa: Isa,
    a: &Rows,
    b: *const f32,
    stride: usize,
    columns: Range<usize>,
    target: &Target,
) {
    // SAFETY: the caller's promise.
    let run = |start| unsafe { std::slice::from_raw_parts(start, a.len) };
    with_scratch(Panels::packed_len(isa, 1, columns.len()), |sums: &mut [f32]| {
        sums.fill(0.0);
        for row in 0..a.count {
            dispatch!(isa, |s| for (sum, column) in sums.iter_mut().zip(columns.clone()) {
                *sum = dot(s, run(a.row(row)), run(b.wrapping_add(column * stride)));
            });
            // One times the row of sums is how they reach the epilogue.
            let (one, sums) = (Rows::strided(&1.0, 1, 0, 1), Panels::packed(isa, sums, 1, columns.len()));
            // SAFETY: the caller's promise.
            unsafe { multiply_block(&one, &sums, 0..columns.len(), &target.offset(row, columns.start)) };
        }
    });
}

#[inline(always)]
fn dot<S: Simd>(s: S, a: &[f32], b: &[f32]) -> f32 {
    let (mut sums, mut done) = ([s.zero(); 4], 0);
    while done + sums.len() * S::LANES <= a.len() {
        for sum in &mut sums {
            *sum = s.load(&a[done..]).mul_add(s.load(&b[done..]), *sum);
            done += S::LANES;
        }
    }
    let mut sum = sums[0] + sums[1] + (sums[2] + sums[3]);
    while done < a.len() {
        sum = s.load_partial(&a[done..]).mul_add(s.load_partial(&b[done..]), sum);
        done += S::LANES;
    }
    sum.reduce_sum()
}
