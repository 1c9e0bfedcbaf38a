//! Splitting a kernel's work among threads.
//!
//! All sessions share one pool. Which thread runs a task varies from run to run, so a kernel gives the
//! same bits at any thread count only if its arithmetic does not depend on how the work was cut.

mod job;
mod pool;
mod scratch;

use std::num::NonZeroUsize;
use std::sync::OnceLock;

pub use pool::{Awake, stay_awake};
pub use scratch::with_scratch;

use crate::Isa;

/// The least cost, as [`Cpu::for_work`] counts it, that repays handing work to another thread.
const COST_PER_THREAD: usize = 16 << 10;

/// The number of CPUs that the process may use, given its affinity and its container's quota.
pub fn default_count() -> usize {
    static COUNT: OnceLock<usize> = OnceLock::new();
    *COUNT.get_or_init(|| std::thread::available_parallelism().map_or(1, NonZeroUsize::get))
}

/// What a kernel may use of the processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cpu {
    /// The instruction set.
    pub isa: Isa,
    /// The most threads that may work on one kernel, the calling one included.
    pub threads: usize,
}

impl Cpu {
    /// The same processor with no more threads than `cost` keeps busy.
    ///
    /// One unit of cost is one element of a vectorised pass over memory, or eight multiply-adds of a matrix product.
    #[inline]
    pub fn for_work(self, cost: usize) -> Self {
        Self { threads: self.threads.min(cost / COST_PER_THREAD).max(1), ..self }
    }

    /// The same processor with the calling thread only.
    #[inline]
    pub fn single(self) -> Self {
        Self { threads: 1, ..self }
    }

    /// Calls `task` once with each index below `tasks`, and returns when all calls have.
    ///
    /// Each thread starts on its own run of neighbouring indices and then helps the others with theirs.
    /// A call from inside a task runs on that task's thread. A panic in a task resumes in the caller.
    #[inline]
    pub fn for_each(self, tasks: usize, task: impl Fn(usize) + Sync) {
        self.for_each_dyn(tasks, &task);
    }

    #[inline]
    fn for_each_dyn(self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        match u32::try_from(tasks) {
            Ok(count) if count > 1 && self.threads > 1 && !job::is_inside_task() => {
                pool::run(self.threads.min(tasks), count, task);
            }
            _ => (0..tasks).for_each(task),
        }
    }

    /// Calls `task` with the index and the contents of each `chunk_len` elements of `data`. The last chunk may be short.
    pub fn for_each_chunk<T: Send>(self, data: &mut [T], chunk_len: usize, task: impl Fn(usize, &mut [T]) + Sync) {
        if data.is_empty() {
            return;
        }
        let (len, start) = (data.len(), SharedPtr(data.as_mut_ptr()));
        self.for_each(len.div_ceil(chunk_len), |index| {
            let first = index * chunk_len;
            // SAFETY: chunks lie in `data` and do not overlap, and each index comes once.
            task(index, unsafe { std::slice::from_raw_parts_mut(start.get().add(first), chunk_len.min(len - first)) });
        });
    }
}

/// A pointer that tasks may capture. Whoever writes through it answers for keeping to distinct elements.
pub(crate) struct SharedPtr<T>(pub(crate) *mut T);

// SAFETY: the pointer alone does nothing, and each use of it is in an `unsafe` block of its own.
unsafe impl<T: Send> Sync for SharedPtr<T> {}

impl<T> SharedPtr<T> {
    /// The pointer. Calling a method makes a closure capture the wrapper and not its field.
    #[inline(always)]
    pub(crate) fn get(&self) -> *mut T {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;

    fn cpu(threads: usize) -> Cpu {
        Cpu { isa: Isa::Portable, threads }
    }

    fn each_task_runs_once(threads: usize, tasks: usize) -> bool {
        let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
        cpu(threads).for_each(tasks, |index| _ = runs[index].fetch_add(1, Relaxed));
        runs.iter().all(|count| count.load(Relaxed) == 1)
    }

    #[test]
    fn concurrent_callers_each_get_all_their_tasks_run() {
        std::thread::scope(|scope| {
            for threads in 1..=5 {
                scope.spawn(move || assert!((0..300).all(|tasks| each_task_runs_once(threads, tasks))));
            }
        });
    }

    #[test]
    fn nested_calls_fill_every_chunk() {
        let mut data = vec![0; 1000];
        cpu(3).for_each_chunk(&mut data, 64, |outer, chunk| {
            cpu(3).for_each_chunk(chunk, 1, |inner, element| element[0] = outer * 64 + inner);
        });
        assert!(data.into_iter().eq(0..1000));
    }

    #[test]
    fn a_panic_reaches_the_caller_and_leaves_the_pool_usable() {
        let failing = || cpu(2).for_each(100, |index| assert!(index != 70, "task failed"));
        assert_eq!(std::panic::catch_unwind(failing).unwrap_err().downcast_ref(), Some(&"task failed"));
        assert!(each_task_runs_once(2, 100));
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn a_forked_child_gets_workers_of_its_own() {
        assert!(each_task_runs_once(2, 100));
        // SAFETY: the child uses only the pool and the allocator, which both survive `fork`, and never returns.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::alarm(20);
                let both_running = std::sync::Barrier::new(2);
                cpu(2).for_each(2, |_| _ = both_running.wait());
                libc::_exit(0);
            }
            let mut status = -1;
            libc::waitpid(child, &mut status, 0);
            assert_eq!(status, 0);
        }
    }
}
