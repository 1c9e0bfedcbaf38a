//! Attention for many queries: panels of queries against blocks of keys.

use super::job::Job;
use super::panel::Panel;
use crate::Cpu;
use crate::matmul::panels::PanelCut;
use crate::threads::with_scratch;

/// The most scores of a panel against a block. They stay in the first-level cache while the values are weighed.
const BLOCK_SCORES: usize = 6 << 10;
const MAX_BLOCK_KEYS: usize = 192;
/// The most rows that take turns at a block of keys while it is in the cache.
const TASK_ROWS: usize = 256;
/// Tasks are made smaller until each thread has this many, since a mask makes them unequal.
const TASKS_PER_THREAD: usize = 8;

pub(super) fn run(cpu: Cpu, job: &Job) {
    let cut = PanelCut::new(cpu.isa, job.rows());
    let cpu = cpu.for_work(job.work_per_score().saturating_mul(job.rows() * job.keys.max(32)) / 8);
    let task_panels = (job.units * cut.count() / (cpu.threads * TASKS_PER_THREAD)).clamp(1, TASK_ROWS / cut.width);
    let unit_tasks = cut.count().div_ceil(task_panels);
    let blocks = job.keys.div_ceil((BLOCK_SCORES / cut.width).min(MAX_BLOCK_KEYS));
    let block_keys = job.keys.div_ceil(blocks.max(1)).max(1).next_multiple_of(12);
    let widest = cut.width + cpu.isa.lanes();
    let scratch_len = widest * (block_keys + task_panels * Panel::floats_per_row(job));
    cpu.for_each(job.units * unit_tasks, |task| {
        // Later queries come first: under a causal mask they are the slowest.
        let (unit, first) = (task / unit_tasks, (unit_tasks - 1 - task % unit_tasks) * task_panels);
        with_scratch(scratch_len, |scratch: &mut [f32]| {
            let (scores, mut room) = scratch.split_at_mut(widest * block_keys);
            let mut panels: Vec<_> = (first..cut.count().min(first + task_panels))
                .map(|index| Panel::new(cpu.isa, job, unit, cut.start(index)..cut.start(index + 1), &mut room))
                .collect();
            for start in (0..job.keys).step_by(block_keys) {
                panels.iter_mut().for_each(|panel| panel.attend(start..start + block_keys, scores));
            }
            panels.iter_mut().for_each(Panel::finish);
        });
    });
}
