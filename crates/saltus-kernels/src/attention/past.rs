//! Keys and values that are copied into a new cache as they are read.

use std::ops::Range;

use super::job::{Heads, Job};
use crate::{View, ViewMut};

/// Keys and values that have yet to be copied to the start of those that a job reads.
pub(super) struct Past {
    pub len: usize,
    pub sources: [Heads; 2],
    targets: [Heads; 2],
}

impl Past {
    pub fn new(past: &[View<f32>; 2], present: &[ViewMut<f32>; 2]) -> Self {
        let len = past[0].shape()[2];
        assert!(past.iter().zip(present).all(|(past, present)| past.shape() == present.narrow(2, 0, len).shape()));
        let targets = present.each_ref().map(|present| Heads::new(present.as_mut_ptr(), present));
        Self { len, sources: past.each_ref().map(Heads::of), targets }
    }

    /// Copies those of `keys` that are in the past. If all are, the copy is not read soon, and bypasses the caches.
    ///
    /// # Safety
    /// No other task uses these keys of this unit.
    pub unsafe fn copy(&self, job: &Job, unit: usize, keys: Range<usize>) {
        let ((batch, group), count) = (job.locate(unit), keys.end.min(self.len).saturating_sub(keys.start));
        for (part, depth) in [job.depth, job.value_depth].into_iter().enumerate() {
            let (source, target) = (self.sources[part], self.targets[part]);
            let is_dense = source.row_stride() == depth && target.row_stride() == depth;
            let (runs, len) = if is_dense { (count.min(1), count * depth) } else { (count, depth) };
            for key in keys.start..keys.start + runs {
                let (source, target) = (source.row(batch, group, key), target.row(batch, group, key));
                // SAFETY: `new` checked the shapes, and the caller's promise.
                unsafe {
                    let done = if is_dense && count == keys.len() { stream(source, target, len) } else { 0 };
                    target.add(done).copy_from_nonoverlapping(source.add(done), len - done);
                }
            }
        }
    }
}

/// Copies what it can of `len` elements without first reading the target's lines, and returns how many.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
#[cfg(target_arch = "x86_64")]
unsafe fn stream(source: *const f32, target: *mut f32, len: usize) -> usize {
    use std::arch::x86_64::{__m128, _mm_loadu_ps, _mm_sfence, _mm_stream_ps};
    const LINE: usize = 16;
    let lines = if target.cast::<__m128>().is_aligned() { len / LINE } else { 0 };
    // SAFETY: the caller's promise; the target is aligned, and the fence orders the stores before all later ones.
    unsafe {
        for line in 0..lines {
            for quarter in 0..4 {
                let first = line * LINE + quarter * 4;
                _mm_stream_ps(target.add(first), _mm_loadu_ps(source.add(first)));
            }
        }
        _mm_sfence();
    }
    lines * LINE
}

#[cfg(not(target_arch = "x86_64"))]
unsafe fn stream(_source: *const f32, _target: *mut f32, _len: usize) -> usize {
    0
}
