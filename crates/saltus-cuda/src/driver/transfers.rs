//! Moves runs of bytes: to and from main memory through a pinned buffer, and on the device in batches.

use cudarc::driver::sys;
use saltus::Result;

use super::{Gpu, Grid, check, lock, memory};
use crate::source::{Address, Source};

const STAGING_BYTES: usize = 32 << 20;
/// A large upload goes in parts, so that the device fetches one while the next is being staged.
const PART_BYTES: usize = 1 << 20;
/// The most copies in one launch.
const MAX_RUNS: usize = 64;
/// The bytes that a thread copies at once.
const WORD_BYTES: usize = 16;
/// Longer runs are worth a launch of their own.
const MAX_RUN_BYTES: usize = 4 << 20;

/// Pinned memory, handed out in order. It starts over once the device has read all of it.
pub struct Staging {
    start: *mut u8,
    used: usize,
}

impl Staging {
    pub fn new() -> Result<Self> {
        Ok(Self { start: memory::allocate_pinned(STAGING_BYTES)?, used: 0 })
    }

    fn reserve(&mut self, gpu: &Gpu, bytes: usize) -> Result<&mut [u8]> {
        if self.used + bytes > STAGING_BYTES {
            gpu.wait()?;
            self.used = 0;
        }
        let offset = self.used;
        self.used = (offset + bytes).next_multiple_of(256);
        // SAFETY: the range lies in the buffer, and no queued copy uses it.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.start.add(offset), bytes) })
    }
}

shared_struct! {
    /// One copy on the device.
    #[derive(Default)]
    pub struct Run {
        from: Address,
        to: Address,
        words: u32,
    }
}

shared_struct! {
    /// Copies that do not depend on each other.
    pub struct Runs {
        runs: [Run; MAX_RUNS],
    }
}

impl Run {
    /// Whether one of the copies writes what the other reads or writes.
    fn conflicts_with(&self, other: &Self) -> bool {
        let end = |run: &Self, start: Address| start.0 + u64::from(run.words) * WORD_BYTES as u64;
        let overlap = |ours: Address, theirs: Address| ours.0 < end(other, theirs) && theirs.0 < end(self, ours);
        overlap(self.to, other.to) || overlap(self.to, other.from) || overlap(self.from, other.to)
    }
}

pub fn runs_source() -> Source<Runs> {
    Source::new("copy_runs", &[include_str!("transfers.cu")])
}

impl Gpu {
    /// Queues a copy from main memory. `from` is not read after the call.
    pub fn upload(&self, from: &[u8], to: Address) -> Result<()> {
        let mut staging = lock(&self.staging);
        for (part, to) in from.chunks(PART_BYTES).zip((to.0..).step_by(PART_BYTES)) {
            let staged = staging.reserve(self, part.len())?;
            staged.copy_from_slice(part);
            // SAFETY: the staged bytes stay until the device has read them, and the destination has room for them.
            let status = unsafe { sys::cuMemcpyHtoDAsync_v2(to, staged.as_ptr().cast(), part.len(), self.stream()?) };
            check("copy to the GPU", status)?;
        }
        Ok(())
    }

    /// Copies to main memory, once all queued work is done.
    pub fn download(&self, from: Address, to: &mut [u8]) -> Result<()> {
        let mut staging = lock(&self.staging);
        for (part, from) in to.chunks_mut(STAGING_BYTES).zip((from.0..).step_by(STAGING_BYTES)) {
            let staged = staging.reserve(self, part.len())?;
            // SAFETY: the source has these bytes, and the staged ones are not read until they have arrived.
            let status =
                unsafe { sys::cuMemcpyDtoHAsync_v2(staged.as_mut_ptr().cast(), from, part.len(), self.stream()?) };
            check("copy from the GPU", status)?;
            self.synchronize()?;
            part.copy_from_slice(staged);
            staging.used = 0;
        }
        Ok(())
    }

    /// Copies on the device, in one launch with the copies around it. Returns `false` if the run does not suit that.
    ///
    /// A language model has dozens of small caches among its inputs and outputs.
    pub fn copy_in_batch(&self, from: Address, to: Address, bytes: usize) -> Result<bool> {
        if bytes > MAX_RUN_BYTES || !(from.0 | to.0 | bytes as u64).is_multiple_of(WORD_BYTES as u64) {
            return Ok(false);
        }
        let run = Run { from, to, words: (bytes / WORD_BYTES) as u32 };
        let can_join =
            |waiting: &[Run]| waiting.len() < MAX_RUNS && !waiting.iter().any(|other| run.conflicts_with(other));
        if !can_join(&lock(&self.waiting_copies)) {
            self.queue_waiting_copies()?;
        }
        lock(&self.waiting_copies).push(run);
        Ok(true)
    }

    pub(super) fn queue_waiting_copies(&self) -> Result<()> {
        let waiting = std::mem::take(&mut *lock(&self.waiting_copies));
        let Some(longest) = waiting.iter().map(|run| run.words).max() else { return Ok(()) };
        let mut batch = Runs { runs: [Run::default(); MAX_RUNS] };
        batch.runs[..waiting.len()].copy_from_slice(&waiting);
        let grid = Grid::covering(longest as usize);
        self.launch(runs_source(), Grid { blocks: [grid.blocks[0], waiting.len()], ..grid }, &batch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_independent_copies_share_a_launch() {
        let run = |from, to| Run { from: Address(from), to: Address(to), words: 2 };
        assert!(!run(0, 64).conflicts_with(&run(0, 96)));
        for other in [run(80, 128), run(128, 16), run(128, 48)] {
            assert!(run(0, 64).conflicts_with(&other) && other.conflicts_with(&run(0, 64)));
        }
    }
}
