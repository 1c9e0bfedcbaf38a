//! Aligned memory for tensors, arenas and packed weights.

#[cfg(target_os = "linux")]
mod slab;

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use bytemuck::Pod;

const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

thread_local! {
    static KEEPS_WEIGHTS: Cell<bool> = const { Cell::new(false) };
}

/// Calls `pack`, whose packed weights will last as long as a session. Others are packed for one call, and would
/// only use up huge pages.
pub fn keeping_weights<R>(pack: impl FnOnce() -> R) -> R {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            KEEPS_WEIGHTS.set(self.0);
        }
    }
    let _restore = Restore(KEEPS_WEIGHTS.replace(true));
    pack()
}

enum Origin {
    Allocator(NonNull<u8>),
    #[cfg(target_os = "linux")]
    Slab(std::sync::Arc<slab::Slab>),
}

/// A fixed run of plain elements that starts on a cache line, on huge pages where it is large.
pub struct Buffer<T: Pod> {
    origin: Origin,
    start: NonNull<T>,
    len: usize,
}

// SAFETY: the buffer owns its elements, which are plain data.
unsafe impl<T: Pod> Send for Buffer<T> {}
// SAFETY: as above.
unsafe impl<T: Pod> Sync for Buffer<T> {}

impl<T: Pod> Buffer<T> {
    /// `len` zeros.
    pub fn zeroed(len: usize) -> Self {
        Self::try_zeroed(len).expect("out of memory")
    }

    /// `len` zeros for a packed weight. Within [`keeping_weights`], it shares huge pages with its like.
    pub fn lasting(len: usize) -> Self {
        #[cfg(target_os = "linux")]
        if KEEPS_WEIGHTS.get()
            && let Some((slab, start)) = slab::Slab::take(len.saturating_mul(size_of::<T>()))
        {
            return Self { origin: Origin::Slab(slab), start: start.cast(), len };
        }
        Self::zeroed(len)
    }

    /// `len` zeros, unless memory runs out.
    pub fn try_zeroed(len: usize) -> Option<Self> {
        Self::allocate(len, alloc::alloc_zeroed)
    }

    /// `len` elements that the caller goes on to fill, unless memory runs out.
    ///
    /// # Safety
    /// No element is read before it is written.
    pub unsafe fn try_unfilled(len: usize) -> Option<Self> {
        Self::allocate(len, alloc::alloc)
    }

    // Aligning by hand keeps to `malloc` and `calloc`, which are far quicker than their aligned forms.
    fn request(len: usize) -> Option<Layout> {
        Layout::from_size_align(len.checked_mul(size_of::<T>())?.checked_add(CACHE_LINE)?, 1).ok()
    }

    fn allocate(len: usize, allocator: unsafe fn(Layout) -> *mut u8) -> Option<Self> {
        let request = Self::request(len)?;
        // SAFETY: the size is not zero.
        let allocation = NonNull::new(unsafe { allocator(request) })?;
        if request.size() >= HUGE_PAGE {
            prefer_huge_pages(allocation, request.size());
        }
        // SAFETY: the allocation has a cache line to spare.
        let start = unsafe { allocation.add(allocation.addr().get().wrapping_neg() % CACHE_LINE) }.cast();
        Some(Self { origin: Origin::Allocator(allocation), start, len })
    }

    /// The first element, for owners that hand out parts of the buffer themselves.
    pub fn start(&self) -> *mut T {
        self.start.as_ptr()
    }
}

#[cfg(target_os = "linux")]
fn prefer_huge_pages(start: NonNull<u8>, bytes: usize) {
    let skipped = start.addr().get().wrapping_neg() % HUGE_PAGE;
    let whole_pages = bytes.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    // SAFETY: the range lies in our allocation, and this advice changes no contents.
    unsafe { libc::madvise(start.as_ptr().wrapping_add(skipped).cast(), whole_pages, libc::MADV_HUGEPAGE) };
}

#[cfg(not(target_os = "linux"))]
fn prefer_huge_pages(_start: NonNull<u8>, _bytes: usize) {}

impl<T: Pod> Deref for Buffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the buffer owns `len` elements from `start`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T: Pod> DerefMut for Buffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the buffer owns `len` elements from `start`.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl<T: Pod> Drop for Buffer<T> {
    fn drop(&mut self) {
        match (&self.origin, Self::request(self.len)) {
            // SAFETY: this is the request that the allocation was made with.
            (Origin::Allocator(allocation), Some(request)) => unsafe { alloc::dealloc(allocation.as_ptr(), request) },
            (Origin::Allocator(_), None) => unreachable!("it was allocated"),
            // SAFETY: this is the part that the buffer took, and the buffer is going.
            #[cfg(target_os = "linux")]
            (Origin::Slab(slab), _) => unsafe { slab.give_back(self.start.cast(), self.len * size_of::<T>()) },
        }
    }
}

impl<T: Pod> std::fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Buffer({} elements)", self.len)
    }
}
