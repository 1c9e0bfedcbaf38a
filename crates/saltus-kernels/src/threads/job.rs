//! One parallel loop: how its tasks are shared out and stolen.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use smallvec::SmallVec;

thread_local! {
    static INSIDE_TASK: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is running a task of a parallel loop.
pub(super) fn is_inside_task() -> bool {
    INSIDE_TASK.get()
}

/// The tasks that one thread has still to run: a range, packed so that both ends change at once.
#[repr(align(64))]
struct Share(AtomicU64);

impl Share {
    fn pack(start: u32, end: u32) -> u64 {
        u64::from(start) << 32 | u64::from(end)
    }

    /// Keeps what `keep` picks of the range, and returns the range as it was, unless it is empty.
    fn shrink(&self, keep: impl Fn(u32, u32) -> (u32, u32)) -> Option<(u32, u32)> {
        let unpack = |packed: u64| ((packed >> 32) as u32, packed as u32);
        let shrunk = |packed| {
            let (start, end) = unpack(packed);
            (start < end).then(|| keep(start, end)).map(|(start, end)| Self::pack(start, end))
        };
        self.0.fetch_update(Relaxed, Relaxed, shrunk).ok().map(unpack)
    }

    fn take_first(&self) -> Option<u32> {
        self.shrink(|start, end| (start + 1, end)).map(|(start, _)| start)
    }

    fn take_back_half(&self) -> Option<(u32, u32)> {
        let middle = u32::midpoint;
        self.shrink(|start, end| (start, middle(start, end))).map(|(start, end)| (middle(start, end), end))
    }
}

/// A loop in progress, which lives on its caller's stack.
pub(super) struct Job<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    shares: SmallVec<[Share; 8]>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl<'a> Job<'a> {
    pub(super) fn new(seats: usize, tasks: u32, task: &'a (dyn Fn(usize) + Sync)) -> Self {
        let boundary = |seat: usize| (u64::from(tasks) * seat as u64).div_ceil(seats as u64) as u32;
        let share = |seat| Share(AtomicU64::new(Share::pack(boundary(seat), boundary(seat + 1))));
        Self { task, shares: (0..seats).map(share).collect(), panic: Mutex::new(None) }
    }

    /// Runs the share of `seat`, then takes from the others until none has a task left. Never unwinds.
    pub(super) fn work(&self, seat: usize) {
        INSIDE_TASK.set(true);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            while let Some(index) = self.shares[seat].take_first().or_else(|| self.steal(seat)) {
                (self.task)(index as usize);
            }
        }));
        INSIDE_TASK.set(false);
        if let Err(payload) = outcome {
            self.panic.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(payload);
        }
    }

    fn steal(&self, seat: usize) -> Option<u32> {
        let mut others = self.shares[seat + 1..].iter().chain(&self.shares[..seat]);
        let (start, end) = others.find_map(Share::take_back_half)?;
        self.shares[seat].0.store(Share::pack(start + 1, end), Relaxed);
        Some(start)
    }

    /// Resumes the first panic of a task, if there was one.
    pub(super) fn finish(&mut self) {
        if let Some(payload) = self.panic.get_mut().unwrap_or_else(PoisonError::into_inner).take() {
            std::panic::resume_unwind(payload);
        }
    }
}
