//! Memory that one run's results leave behind, kept for the next run's.
//!
//! The allocator tends to hand large blocks back to the system, and touching them anew can cost more than a run.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use saltus_kernels::Buffer;

use crate::Result;

/// Smaller blocks are quick enough to get from the allocator.
pub const SMALLEST_RECYCLED: usize = 16 << 10;

/// The most that is kept, however many results a caller held at once.
const MAX_SPARE_BYTES: usize = 256 << 20;

#[derive(Default)]
struct Shelf {
    /// Oldest first.
    spare: VecDeque<Buffer<u8>>,
    spare_bytes: usize,
    lent_bytes: usize,
    most_lent: usize,
}

impl Shelf {
    /// Spare and lent buffers together stay within the most that was ever lent, so keeping them adds nothing to the peak.
    fn trim(&mut self) {
        self.most_lent = self.most_lent.max(self.lent_bytes);
        while self.spare_bytes > (self.most_lent - self.lent_bytes).min(MAX_SPARE_BYTES)
            && let Some(oldest) = self.spare.pop_front()
        {
            self.spare_bytes -= oldest.len();
        }
    }
}

/// One session's spare buffers.
#[derive(Default)]
pub struct Recycler {
    shelf: Mutex<Shelf>,
    /// The lent bytes that were freed while the shelf was busy.
    freed_unseen: AtomicUsize,
}

/// A buffer that goes back to its recycler, if that is still there.
pub struct Loan(Option<Buffer<u8>>, Weak<Recycler>);

impl Recycler {
    /// Never waits long, since a thread that held the lock across `fork` is gone in the child.
    fn shelf(&self) -> Option<MutexGuard<'_, Shelf>> {
        (0..1000).find_map(|_| self.shelf.try_lock().ok())
    }

    /// At least `bytes` bytes: a spare buffer, or else one from `allocate`.
    pub fn lend(self: &Arc<Self>, bytes: usize, allocate: fn(usize) -> Result<Buffer<u8>>) -> Result<Loan> {
        // Up to a sixteenth more, so that sizes that creep up from run to run still match.
        let bytes = bytes.next_multiple_of(1 << bytes.ilog2() >> 4);
        let Some(mut shelf) = self.shelf() else { return Ok(Loan(Some(allocate(bytes)?), Weak::new())) };
        let spare = shelf.spare.iter().rposition(|buffer| buffer.len() == bytes).and_then(|at| shelf.spare.remove(at));
        shelf.spare_bytes -= spare.as_ref().map_or(0, |buffer| buffer.len());
        let buffer = spare.map_or_else(|| allocate(bytes), Ok)?;
        shelf.lent_bytes += bytes;
        shelf.trim();
        Ok(Loan(Some(buffer), Arc::downgrade(self)))
    }
}

impl Loan {
    pub fn start(&self) -> *mut u8 {
        self.0.as_ref().expect("it is held until dropped").start()
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let (Some(buffer), Some(recycler)) = (self.0.take(), self.1.upgrade()) else { return };
        let Some(mut shelf) = recycler.shelf() else {
            recycler.freed_unseen.fetch_add(buffer.len(), Relaxed);
            return;
        };
        shelf.lent_bytes -= recycler.freed_unseen.swap(0, Relaxed);
        shelf.lent_bytes -= buffer.len();
        shelf.spare_bytes += buffer.len();
        shelf.spare.push_back(buffer);
        shelf.trim();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_come_back_but_do_not_pile_up() {
        let recycler = Arc::new(Recycler::default());
        let lend = |bytes| recycler.lend(bytes, |bytes| Ok(Buffer::zeroed(bytes))).unwrap();
        let first = lend(100_000).start();
        assert_eq!(lend(100_100).start(), first);
        (20..200).for_each(|kilobytes| drop(lend(kilobytes << 10)));
        assert!(recycler.shelf().unwrap().spare_bytes <= 200 << 10);

        let (before, held) = (lend(50_000), recycler.shelf());
        drop((before, lend(50_000), held));
        drop(lend(50_000));
        assert_eq!(recycler.shelf().unwrap().lent_bytes, 0, "a held lock neither blocks nor loses count");
    }
}
