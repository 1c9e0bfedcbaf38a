//! Fetching operands ahead of their use, a few rows at a time.
//!
//! A head's rows lie far apart, often in another core's cache, so the processor does not fetch them by itself.

use std::collections::VecDeque;

use crate::simd::prefetch_far;

const LINE: usize = 16;

/// `count` rows of `len` elements, `stride` apart.
#[derive(Clone, Copy)]
pub(super) struct Strip {
    pub start: *const f32,
    pub count: usize,
    pub len: usize,
    pub stride: usize,
}

impl Strip {
    /// Adjacent elements, as rows of a typical length.
    pub fn of(data: &[f32]) -> Self {
        let len = 4 * LINE;
        Self { start: data.as_ptr(), count: data.len().div_ceil(len), len, stride: len }
    }

    /// # Safety
    /// That row is readable for as long as the result is used.
    #[inline(always)]
    pub unsafe fn row(&self, index: usize) -> &[f32] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(self.start.add(index * self.stride), self.len) }
    }

    /// The strip without its first `rows` rows.
    #[inline(always)]
    pub fn skip(self, rows: usize) -> Self {
        Self { start: self.start.wrapping_add(rows * self.stride), count: self.count.saturating_sub(rows), ..self }
    }

    /// Asks for the first `rows` rows, and drops them.
    #[inline(always)]
    pub fn fetch(&mut self, rows: usize) {
        for _ in 0..rows.min(self.count) {
            for line in 0..self.len.div_ceil(LINE) {
                prefetch_far(self.start.wrapping_add(line * LINE));
            }
            *self = self.skip(1);
        }
    }
}

/// The strips that will be needed, in order.
pub(super) struct Fetcher {
    pub strips: VecDeque<Strip>,
    /// The rows that each call of [`Fetcher::advance`] asks for.
    pace: usize,
}

impl Fetcher {
    pub fn new() -> Self {
        Self { strips: VecDeque::with_capacity(16), pace: 0 }
    }

    /// Spreads the strips over about this many calls of [`Fetcher::advance`].
    pub fn spread(&mut self, calls: usize) {
        self.pace = self.strips.iter().map(|strip| strip.count).sum::<usize>().div_ceil(calls.max(1));
    }

    #[inline(always)]
    pub fn advance(&mut self) {
        let mut rows = self.pace;
        while let Some(strip) = self.strips.front_mut() {
            if strip.count > rows {
                return strip.fetch(rows);
            }
            rows -= strip.count;
            strip.fetch(strip.count);
            self.strips.pop_front();
        }
    }
}
