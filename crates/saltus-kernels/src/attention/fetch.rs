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
#[derive(Default)]
pub(super) struct Fetcher(pub VecDeque<Strip>);

impl Fetcher {
    /// As many rows as arrive while one tile of a product is summed.
    const ROWS: usize = 6;

    #[inline(always)]
    pub fn advance(&mut self) {
        if let Some(strip) = self.0.front_mut() {
            strip.fetch(Self::ROWS);
            if strip.count == 0 {
                self.0.pop_front();
            }
        }
    }
}
