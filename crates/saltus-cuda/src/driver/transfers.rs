//! Moves runs of bytes: to and from main memory through a pinned buffer, and on the device in batches.

use cudarc::driver::sys;
use saltus::{Result, TensorView};

use super::{Gpu, Grid, check, lock, memory};
use crate::source::{Address, Divisor, Map, Source};

const STAGING_BYTES: usize = 32 << 20;
/// A large upload goes in parts, so that the device fetches one while the next is being staged.
const PART_BYTES: usize = 1 << 20;
/// The most copies in one launch.
const MAX_RUNS: usize = 64;
/// The bytes that a thread copies at once.
const WORD_BYTES: usize = 16;
/// Longer runs are worth a launch of their own.
const MAX_RUN_WORDS: u32 = 1 << 18;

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
    /// One copy on the device, of evenly spaced rows of words.
    #[derive(Default)]
    pub struct Run {
        from: Address,
        to: Address,
        words: u32,
        row_words: Divisor,
        from_pitch: u32,
        to_pitch: u32,
    }
}

shared_struct! {
    /// Copies that do not depend on each other.
    pub struct Runs {
        runs: [Run; MAX_RUNS],
    }
}

impl Run {
    /// `None` unless the copy is short, and its rows are aligned words.
    fn new(from: &TensorView, to: &TensorView) -> Option<Self> {
        let (mut outer, mut row) = (to.order(), 1);
        let joins_row =
            |axis: usize, row| to.shape()[axis] == 1 || [from, to].iter().all(|it| it.strides()[axis] == row);
        while let Some(&axis) = outer.last().filter(|&&axis| joins_row(axis, row)) {
            row *= to.shape()[axis];
            outer.pop();
        }
        let words = |elements: usize| {
            let bytes = elements.checked_mul(to.dtype().size()).filter(|bytes| bytes.is_multiple_of(WORD_BYTES))?;
            u32::try_from(bytes / WORD_BYTES).ok()
        };
        let pitch = |view: &TensorView| {
            let rows = Map::new(outer.iter().map(|&axis| (view.shape()[axis], view.strides()[axis]))).ok()?;
            words(rows.only_stride()? as usize).filter(|_| view.address().addr().is_multiple_of(WORD_BYTES))
        };
        Some(Self {
            from: from.address().into(),
            to: to.address().into(),
            words: words(to.len()).filter(|words| (1..=MAX_RUN_WORDS).contains(words))?,
            row_words: Divisor::new(words(row)? as usize).ok()?,
            from_pitch: pitch(from)?,
            to_pitch: pitch(to)?,
        })
    }

    /// The words read and the words written.
    fn footprints(&self) -> [Footprint; 2] {
        let (rows, len) = (u64::from(self.words / self.row_words.value), u64::from(self.row_words.value));
        [(self.from, self.from_pitch), (self.to, self.to_pitch)].map(|(address, pitch)| {
            let (start, pitch) = (address.0 / WORD_BYTES as u64, u64::from(pitch));
            Footprint { start, end: start + (rows - 1) * pitch + len, len, pitch }
        })
    }

    /// Whether one of the copies may write what the other reads or writes.
    fn conflicts_with(&self, other: &Self) -> bool {
        let ([reads, writes], [other_reads, other_writes]) = (self.footprints(), other.footprints());
        writes.may_meet(&other_writes) || writes.may_meet(&other_reads) || reads.may_meet(&other_writes)
    }
}

/// Rows of `len` words, `pitch` apart.
struct Footprint {
    start: u64,
    end: u64,
    len: u64,
    pitch: u64,
}

impl Footprint {
    fn may_meet(&self, other: &Self) -> bool {
        let (first, second) = if self.start <= other.start { (self, other) } else { (other, self) };
        // The parts of a Concat lie side by side in the same rows.
        let shift = second.start - first.start;
        let is_beside = first.pitch == second.pitch && shift >= first.len && shift + second.len <= first.pitch;
        second.start < first.end && !is_beside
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
    pub fn copy_in_batch(&self, from: &TensorView, to: &TensorView) -> Result<bool> {
        let Some(run) = Run::new(from, to) else { return Ok(false) };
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

    /// A copy of three rows of `len` words, between tensors whose rows are 10 words apart.
    fn run(from: u64, to: u64, len: u32) -> Run {
        let ([from, to], row_words) = ([from, to].map(|word| Address(16 * word)), Divisor::new(len as usize).unwrap());
        Run { from, to, words: 3 * len, row_words, from_pitch: 10, to_pitch: 10 }
    }

    #[test]
    fn only_independent_copies_share_a_launch() {
        let cases = [
            (run(0, 200, 8), false),
            (run(50, 108, 2), false),
            (run(50, 108, 3), true),
            (run(50, 107, 2), true),
            (run(120, 200, 1), true),
            (run(200, 20, 1), true),
        ];
        for (other, conflicts) in cases {
            let first = run(0, 100, 8);
            assert_eq!([first.conflicts_with(&other), other.conflicts_with(&first)], [conflicts; 2], "{other:?}");
        }
    }
}
