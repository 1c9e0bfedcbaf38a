//! Huge pages for weights, most of which are too small to fill one alone.
//!
//! Weights lie side by side in large mappings. That takes far fewer page faults at load, and fewer TLB misses
//! in a run. No range is used twice, so each starts as zeros.

use std::ptr::NonNull;
use std::sync::{Arc, Mutex, Weak};

use super::{CACHE_LINE, HUGE_PAGE};

/// Address space only: a page costs nothing until it is touched.
const SLAB_BYTES: usize = 64 << 20;
/// The largest page of any supported system.
const PAGE: usize = 64 << 10;

/// The slab that is being filled, and how much of it is taken.
static OPEN: Mutex<(Weak<Slab>, usize)> = Mutex::new((Weak::new(), 0));

pub struct Slab {
    start: NonNull<u8>,
    bytes: usize,
}

// SAFETY: a slab only owns its mapping, and its parts are handed out once each.
unsafe impl Send for Slab {}
// SAFETY: as above.
unsafe impl Sync for Slab {}

impl Slab {
    fn map(bytes: usize) -> Option<Arc<Self>> {
        let (protection, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new private mapping, wherever the system likes.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), bytes, protection, flags, -1, 0) };
        let start = NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED)?;
        super::prefer_huge_pages(start, bytes);
        Some(Arc::new(Self { start, bytes }))
    }

    /// `bytes` zeros, and the slab that they are in. `None` if they are better had from the allocator.
    pub fn take(bytes: usize) -> Option<(Arc<Self>, NonNull<u8>)> {
        let bytes =
            bytes.checked_next_multiple_of(CACHE_LINE).filter(|bytes| (PAGE / 4..=SLAB_BYTES / 4).contains(bytes))?;
        // Never waiting means that a lock held across `fork` does no harm.
        let mut open = (0..1000).find_map(|_| OPEN.try_lock().ok())?;
        let slab = match open.0.upgrade().filter(|slab| open.1 + bytes <= slab.bytes) {
            Some(slab) => slab,
            None => {
                let slab = Self::map(SLAB_BYTES)?;
                *open = (Arc::downgrade(&slab), slab.start.addr().get().wrapping_neg() % HUGE_PAGE);
                slab
            }
        };
        // SAFETY: the range was just seen to fit.
        let start = unsafe { slab.start.add(open.1) };
        open.1 += bytes;
        Some((slab, start))
    }

    /// Returns to the system the whole pages of a part that is no longer used, since other parts may live on for long.
    ///
    /// # Safety
    /// The range came from [`Slab::take`] of this slab, and is not used again.
    pub unsafe fn give_back(&self, start: NonNull<u8>, bytes: usize) {
        let skipped = start.addr().get().wrapping_neg() % PAGE;
        let whole_pages = bytes.saturating_sub(skipped) / PAGE * PAGE;
        // SAFETY: the pages lie within the caller's range.
        unsafe { libc::madvise(start.as_ptr().wrapping_add(skipped).cast(), whole_pages, libc::MADV_DONTNEED) };
    }
}

impl Drop for Slab {
    fn drop(&mut self) {
        // SAFETY: this is our mapping, and every part of it held the slab alive.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.bytes) };
    }
}
