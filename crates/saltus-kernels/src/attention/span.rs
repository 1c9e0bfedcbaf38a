//! The run of keys that each query weighs, from its window and its row of the mask.
//!
//! Padding, causal and sliding masks all remove keys from the ends of a row and add zero to the rest. Such a mask
//! is read here once for all heads, and never again.

use std::ops::Range;

use super::job::Heads;
use super::{Attention, Extent, Window};
use crate::Cpu;
use crate::simd::{Simd, dispatch};

/// A key with a bias this low has no weight beside any key whose bias is higher.
const REMOVED: f32 = -1e30;
/// The elements of the mask that one task reads.
const TASK_LEN: usize = 16 << 10;

/// The keys that one query weighs.
#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    fn new(Range { start, end }: Range<usize>) -> Self {
        Self { start, end }
    }

    /// The part of `keys` that is in the span.
    #[inline(always)]
    pub fn within(self, keys: Range<usize>) -> Range<usize> {
        keys.start.max(self.start)..keys.end.min(self.end)
    }
}

/// The span of every query.
pub(super) struct Spans<'a> {
    window: Window,
    extents: &'a [Extent],
    /// What [`Spans::get`] gives for each distinct row of the mask; empty if there is no mask.
    table: Vec<(Span, bool)>,
    strides: [usize; 3],
}

impl<'a> Spans<'a> {
    pub fn new(cpu: Cpu, attention: &Attention<'a>) -> Self {
        let (window, extents) = (attention.scoring.window, attention.extents);
        let mut spans = Self { window, extents, table: Vec::new(), strides: [0; 3] };
        let Some(mask) = &attention.mask else { return spans };
        let varies = [extents.len() > 1, false, window != Window::default()];
        let sizes =
            [0, 1, 2].map(|axis| if varies[axis] || mask.strides()[axis] != 0 { mask.shape()[axis] } else { 1 });
        let ([_, heads, queries], width, rows) = (sizes, mask.shape()[3], Heads::of(mask));
        let mut table = vec![(Span::default(), false); sizes.iter().product()];
        let task_rows = TASK_LEN.div_ceil(width.max(1));
        cpu.for_work(table.len() * width / 2).for_each_chunk(&mut table, task_rows, |task, chunk| {
            dispatch!(cpu.isa, |s| for (index, span) in (task * task_rows..).zip(chunk) {
                let (batch, head, query) = (index / (heads * queries), index / queries % heads, index % queries);
                let keys = spans.visible(batch, query);
                // SAFETY: the row lies in the mask.
                let row = unsafe { std::slice::from_raw_parts(rows.row(batch, head, query), width) };
                *span = trimmed(s, row, keys.start.min(width)..keys.end.min(width));
            });
        });
        let strides = [heads * queries, queries, 1];
        spans.strides = [0, 1, 2].map(|axis| if sizes[axis] > 1 { strides[axis] } else { 0 });
        Self { table, ..spans }
    }

    #[inline]
    fn visible(&self, batch: usize, query: usize) -> Range<usize> {
        self.window.keys(self.extents[batch.min(self.extents.len() - 1)], query)
    }

    /// A query's span, and whether the mask holds anything but zeros in it.
    #[inline]
    pub fn get(&self, batch: usize, head: usize, query: usize) -> (Span, bool) {
        if self.table.is_empty() {
            return (Span::new(self.visible(batch, query)), false);
        }
        self.table[batch * self.strides[0] + head * self.strides[1] + query * self.strides[2]]
    }
}

/// `keys` without those at either end that `mask` removes, and whether it adds anything to the rest.
#[inline(always)]
fn trimmed<S: Simd>(s: S, mask: &[f32], keys: Range<usize>) -> (Span, bool) {
    let (mut start, mut end) = (keys.start, keys.end);
    while end - start >= S::LANES && s.load(&mask[end - S::LANES..]).le(REMOVED).all() {
        end -= S::LANES;
    }
    while start < end && mask[end - 1] <= REMOVED {
        end -= 1;
    }
    if start == end {
        // With no higher bias to lose to, keys at a finite one share the weight.
        return (Span::new(keys), true);
    }
    while end - start >= S::LANES && s.load(&mask[start..]).le(REMOVED).all() {
        start += S::LANES;
    }
    while mask[start] <= REMOVED {
        start += 1;
    }
    for chunk in mask[start..end].chunks(S::LANES) {
        if !s.load_partial(chunk).eq(0.0).all() {
            return (Span::new(start..end), true);
        }
    }
    (Span::new(start..end), false)
}
