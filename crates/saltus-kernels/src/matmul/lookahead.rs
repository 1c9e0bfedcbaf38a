//! What micro-kernels fetch from memory while they multiply.

use super::block::{Rows, Target};

/// Memory that will be needed next. Each step of the depth fetches from `next` and moves it on by `step` bytes.
#[derive(Clone, Copy)]
pub(crate) struct Lookahead {
    pub(crate) next: *const u8,
    pub(crate) step: usize,
}

/// A run of memory to fetch during one pass over one panel.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) start: *const u8,
    pub(super) bytes: usize,
}

impl Span {
    /// Spreads the fetching evenly over `steps`.
    #[inline]
    pub(super) fn over(self, steps: usize) -> Lookahead {
        Lookahead { next: self.start, step: self.bytes.div_ceil(steps.max(1)) }
    }

    /// As many rows again, after `count` rows that are `stride` apart.
    fn following(start: *const f32, count: usize, stride: usize) -> Self {
        Self { start: start.wrapping_add(count * stride).cast(), bytes: count * stride * size_of::<f32>() }
    }

    fn share(self, index: usize, shares: usize) -> Self {
        let bytes = self.bytes.div_ceil(shares);
        Self { start: self.start.wrapping_add(index * bytes), bytes }
    }
}

/// The next block of rows, which is what to fetch when the right operand stays in the cache.
#[derive(Clone, Copy)]
pub(crate) struct NextRows {
    left: Span,
    /// The residual or else the output, which the hardware fetches badly, as each panel touches a strip of it.
    result: Span,
    panels: usize,
}

impl NextRows {
    /// As many rows again as `a` has.
    pub(super) fn new(a: &Rows, target: &Target, panels: usize) -> Self {
        let len = a.count * a.stride;
        Self::reading(a.start.wrapping_add(len), len, a.count, target, panels)
    }

    /// As many rows again as `count`, which are the first to read `len` elements from `start` on.
    pub(crate) fn reading(start: *const f32, len: usize, count: usize, target: &Target, panels: usize) -> Self {
        let result = match target.residual.is_null() {
            true => Span::following(target.out, count, target.stride),
            false => Span::following(target.residual, count, target.residual_stride),
        };
        Self { left: Span { start: start.cast(), bytes: len * size_of::<f32>() }, result, panels }
    }

    /// The part to fetch while multiplying by one panel.
    pub(super) fn during(&self, panel: usize) -> Span {
        let Self { left, result, panels } = *self;
        let for_left = (panels * left.bytes / (left.bytes + result.bytes).max(1)).max(1);
        if panel < for_left { left.share(panel, for_left) } else { result.share(panel - for_left, panels - for_left) }
    }

    /// What a lone panel has to fetch besides, during the second half of its rows.
    pub(super) fn besides(&self) -> Option<Span> {
        (self.panels == 1).then_some(self.result)
    }
}
