//! Attention for many queries: panels of queries against blocks of keys.

use std::ops::Range;

use super::fetch::{Fetcher, Strip};
use super::job::Job;
use super::panel::Panel;
use super::rounded::{self, BlockLayout, Rounded};
use crate::simd::dispatch;
use crate::threads::with_scratch;
use crate::{Cpu, Isa};

/// The most scores of a panel against a block. They stay in the first-level cache while the values are weighed.
const BLOCK_SCORES: usize = 6 << 10;
const MAX_BLOCK_KEYS: usize = 192;
/// The most rows in a tile of either product.
const TILE_ROWS: usize = 8;
/// Blocks are whole tiles of keys.
const TILE_KEYS: usize = 24;
/// The most rows that take turns at a block of keys while it is in the cache.
const TASK_ROWS: usize = 256;
/// Tasks are made smaller until each thread has this many, since a mask makes them unequal.
const TASKS_PER_THREAD: usize = 4;

/// Part `index` of `count` nearly equal parts of `0..len`.
fn part(len: usize, count: usize, index: usize) -> Range<usize> {
    len * index / count..len * (index + 1) / count
}

/// How a job is cut. Only the number of tasks depends on the threads.
struct Cut<'a> {
    isa: Isa,
    job: &'a Job<'a>,
    /// The most lanes in a panel.
    width: usize,
    block_keys: usize,
    /// The vectors of rows, the panels and the tasks in each unit.
    vectors: usize,
    panels: usize,
    tasks: usize,
    /// The rounded blocks of every unit, if there are any.
    rounded: Option<(BlockLayout, &'a [f32])>,
}

pub(super) fn run(cpu: Cpu, job: &Job) {
    let cpu = cpu.for_work(job.work_per_score().saturating_mul(job.rows() * job.keys.max(32)) / 8);
    let (isa, width) = (cpu.isa, cpu.isa.lanes() * cpu.isa.registers() / 8);
    let blocks = job.keys.div_ceil((BLOCK_SCORES / width).min(MAX_BLOCK_KEYS));
    let block_keys = job.keys.div_ceil(blocks.max(1)).max(1).next_multiple_of(TILE_KEYS);
    let (vectors, panels) = (job.rows().div_ceil(isa.lanes()), job.rows().div_ceil(width));
    let wanted = if cpu.threads > 1 { (cpu.threads * TASKS_PER_THREAD).div_ceil(job.units) } else { 1 };
    let tasks = wanted.clamp(job.rows().div_ceil(TASK_ROWS), panels);
    let scratch_len = width * (block_keys + panels.div_ceil(tasks) * Panel::floats_per_row(job));
    let run = |rounded: Option<(BlockLayout, &[f32])>| {
        let cut = Cut { isa, job, width, block_keys, vectors, panels, tasks, rounded };
        cpu.for_each(job.units * tasks, |task| with_scratch(scratch_len, |scratch| cut.run(task, scratch)));
    };
    if !rounded::suits(isa, job) {
        return run(None);
    }
    let (layout, blocks) = (BlockLayout::new(job, block_keys), job.keys.div_ceil(block_keys));
    with_scratch(job.units * blocks * layout.len, |data: &mut [f32]| {
        cpu.for_each_chunk(data, layout.len, |index, block| {
            let start = index % blocks * block_keys;
            let strips = job.memory_strips(index / blocks, start..job.keys.min(start + block_keys));
            // SAFETY: the strips lie in the job's operands.
            dispatch!(isa, |s| unsafe { layout.fill(s, strips, block) });
        });
        run(Some((layout, data)));
    });
}

impl Cut<'_> {
    /// The unit and the panels of a task. Later queries come first: under a causal mask they are the slowest.
    fn locate(&self, task: usize) -> (usize, Range<usize>) {
        (task / self.tasks, part(self.panels, self.tasks, self.tasks - 1 - task % self.tasks))
    }

    /// The lanes of some panels, which may run past the last row.
    fn lanes(&self, panels: Range<usize>) -> Range<usize> {
        let start = |panel| part(self.vectors, self.panels, panel).start * self.isa.lanes();
        start(panels.start)..start(panels.end)
    }

    /// The rounded block of a unit that starts at `key`, if there is one.
    fn rounded(&self, unit: usize, key: usize) -> Option<Rounded<'_>> {
        let (layout, data) = self.rounded.as_ref()?;
        let index = unit * self.job.keys.div_ceil(self.block_keys) + key / self.block_keys;
        Some(Rounded { layout, data: data.get(index * layout.len..(index + 1) * layout.len)? })
    }

    /// Where a block is read.
    fn strips(&self, unit: usize, block: Range<usize>) -> [Strip; 2] {
        let Some(Rounded { layout, data }) = self.rounded(unit, block.start) else {
            return self.job.memory_strips(unit, block);
        };
        [&data[..layout.values], &data[layout.values..]].map(Strip::of)
    }

    fn run(&self, task: usize, scratch: &mut [f32]) {
        let (job, block_keys, (unit, indices)) = (self.job, self.block_keys, self.locate(task));
        let (scores, mut room) = scratch.split_at_mut(self.width * block_keys);
        let panel = |index| Panel::new(job, unit, self.lanes(index..index + 1), &mut room);
        let mut panels: Vec<_> = indices.clone().map(panel).collect();
        let start = panels.iter().map(|panel| panel.seen_by_any.start).min().unwrap_or(0);
        let end = panels.iter().map(|panel| panel.seen_by_any.end).max().unwrap_or(0);
        let mut blocks = (start / block_keys..end.div_ceil(block_keys))
            .map(|block| block * block_keys..end.min((block + 1) * block_keys))
            .peekable();
        let mut fetcher = Fetcher::new();
        if let Some(first) = blocks.peek() {
            self.strips(unit, first.clone()).into_iter().for_each(|mut strip| {
                strip.fetch(TILE_KEYS);
                fetcher.strips.push_back(strip);
            });
        }
        dispatch!(self.isa, |s| for panel in &mut panels {
            panel.load_queries(s, self.rounded.is_some());
        });
        while let Some(block) = blocks.next() {
            match blocks.peek() {
                Some(next) => fetcher.strips.extend(self.strips(unit, next.clone())),
                None => fetcher.strips.extend(job.output_strips(unit, self.lanes(indices.clone()))),
            }
            // A thread's next task is usually the next one.
            if block.end == end {
                let (unit, panels) = self.locate(task + 1);
                fetcher.strips.extend(job.query_strips(unit, self.lanes(panels)));
                fetcher.strips.extend(self.strips(unit, 0..block_keys.min(job.keys)));
            }
            fetcher.spread(panels.len() * (block.len() + job.value_depth) / TILE_ROWS);
            dispatch!(self.isa, |s| for panel in &mut panels {
                panel.attend(s, self.isa, block.clone(), self.rounded(unit, block.start), scores, &mut fetcher);
            });
            fetcher.strips.clear();
        }
        dispatch!(self.isa, |s| for panel in &mut panels {
            panel.finish(s);
        });
    }
}
