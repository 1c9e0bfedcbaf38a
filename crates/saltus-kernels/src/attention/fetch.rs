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
    /// Asks for the first `rows` rows, and drops them.
    #[inline(always)]
    pub fn fetch(&mut self, rows: usize) {
        for _ in 0..rows.min(self.count) {
            for line in 0..self.len.div_ceil(LINE) {
                prefetch_far(self.start.wrapping_add(line * LINE));
            }
            (self.start, self.count) = (self.start.wrapping_add(self.stride), self.count - 1);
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
