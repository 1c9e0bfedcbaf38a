//! Cutting a product into tasks.
//!
//! A thread keeps its own rows from one layer to the next wherever it gets enough of them. Weights are fetched well
//! ahead and cost little to read twice, while rows that another core wrote arrive slowly.

use std::ops::Range;

use crate::Cpu;
use crate::conv::image::share;

/// Several tasks for each thread even out threads of unequal speed, but each starts with cold weights.
const MAX_TASKS_PER_THREAD: usize = 4;
/// The least work, in the units of [`Cpu::for_work`], that repays a task more.
const TASK_WORK: usize = 768 << 10;

/// Blocks of rows, each of which meets the panels of weights in parts.
pub(super) struct Cut {
    /// With the threads that the work repays.
    pub cpu: Cpu,
    /// The most rows in a block.
    pub block_rows: usize,
    tasks: usize,
    panels: usize,
}

impl Cut {
    /// `limits` are the fewest rows that repay reading the weights, and the most that stay in the cache.
    pub fn new(cpu: Cpu, work: usize, rows: usize, [fewest, most]: [usize; 2], panels: usize) -> Self {
        let cpu = cpu.for_work(work);
        let each = if cpu.threads > 1 { (work / cpu.threads / TASK_WORK).clamp(1, MAX_TASKS_PER_THREAD) } else { 1 };
        let sharers = (rows / fewest).max(cpu.threads.div_ceil(panels)).min(cpu.threads);
        let blocks = rows.div_ceil(most).next_multiple_of(sharers);
        Self { cpu, block_rows: rows.div_ceil(blocks), tasks: each * cpu.threads, panels }
    }

    /// Calls `task` with the number of each of `blocks` blocks, and each part of the panels.
    #[inline]
    pub fn for_each(&self, blocks: usize, task: impl Fn(usize, Range<usize>) + Sync) {
        let parts = self.tasks.div_ceil(blocks).min(self.panels);
        self.cpu.for_each(blocks * parts, |index| task(index / parts, share(self.panels, parts, index % parts)));
    }
}
