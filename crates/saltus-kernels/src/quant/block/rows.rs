//! The left operand rounded to bytes, with a scale for each block.

use super::BlockFormat;
use crate::Cpu;
use crate::simd::{F32, MAX_LANES, Simd, dispatch};
use crate::threads::{SharedPtr, with_scratch};

/// A product with so few rows waits for memory, and has the time to multiply what rounding left over as well.
pub(super) const MAX_REFINED_ROWS: usize = 2;

/// Rows in whole blocks, one after another.
pub(super) struct ByteRows<'a> {
    pub codes: &'a [i8],
    /// The value of a step in each block.
    pub scales: &'a [f32],
    /// What each block's sums start from: the sum of its codes times minus the weights' middle code.
    pub starts: &'a [i32],
    /// Whether the rows are followed by as many that hold what rounding them left over.
    pub has_remainders: bool,
}

impl ByteRows<'_> {
    /// Lends `rows` rows of `values` as bytes.
    pub fn with(cpu: Cpu, values: &[f32], rows: usize, format: BlockFormat, work: impl FnOnce(&ByteRows)) {
        let (padded, has_remainders) = (format.blocks() * format.block, rows <= MAX_REFINED_ROWS);
        if padded == format.depth && !has_remainders {
            return Self::with_whole_blocks(cpu, values, format, false, work);
        }
        with_scratch(rows * padded * (1 + usize::from(has_remainders)), |copy: &mut [f32]| {
            let (whole, remainders) = copy.split_at_mut(rows * padded);
            for row in 0..rows {
                let (copy, padding) = whole[row * padded..][..padded].split_at_mut(format.depth);
                copy.copy_from_slice(&values[row * format.depth..][..format.depth]);
                padding.fill(0.0);
            }
            dispatch!(cpu.isa, |s| find_remainders(s, whole, format.block, remainders));
            Self::with_whole_blocks(cpu, copy, format, has_remainders, work);
        });
    }

    fn with_whole_blocks(
        cpu: Cpu,
        values: &[f32],
        format: BlockFormat,
        has_remainders: bool,
        work: impl FnOnce(&ByteRows),
    ) {
        let (blocks, cpu) = (values.len() / format.block, cpu.for_work(2 * values.len()));
        let room = blocks.next_multiple_of(MAX_LANES);
        with_scratch(values.len() / 4 + 2 * room, |scratch: &mut [f32]| {
            let (codes, rest) = scratch.split_at_mut(values.len() / 4);
            let (scales, starts) = rest.split_at_mut(room);
            let targets = [&mut *codes, scales, starts].map(|part| SharedPtr(part.as_mut_ptr()));
            let share = blocks.div_ceil(cpu.threads).max(1).next_multiple_of(MAX_LANES);
            cpu.for_each(blocks.div_ceil(share), |task| {
                let (first, end) = (task * share, blocks.min((task + 1) * share));
                let (values, [codes, scales, starts]) = (&values[first * format.block..end * format.block], &targets);
                // SAFETY: the tasks have distinct blocks, and the scratch has room for whole vectors of them.
                dispatch!(cpu.isa, |s| unsafe {
                    round(s, values, format, first, codes.get().cast(), [scales.get(), starts.get()])
                });
            });
            let (codes, starts) = (bytemuck::cast_slice(codes), bytemuck::cast_slice(starts));
            work(&ByteRows { codes, scales: &scales[..blocks], starts, has_remainders });
        });
    }
}

/// Combines the lanes of each of the first `LANES` vectors, and gives the results as one vector.
macro_rules! fold_each {
    ($vectors:ident, |$a:ident, $b:ident| $combined:expr) => {{
        for level in (0..S::LANES.ilog2()).rev() {
            for pair in 0..1 << level {
                let [$a, $b] = $vectors[2 * pair].unzip($vectors[2 * pair + 1]);
                $vectors[pair] = $combined;
            }
        }
        $vectors[0]
    }};
}

/// The value of a step in each of up to a vector of blocks, and what to multiply by to count steps.
#[inline(always)]
fn steps_and_inverses<S: Simd>(s: S, values: &[f32], block: usize) -> [F32<S>; 2] {
    let mut each = [s.zero(); MAX_LANES];
    for (largest, block) in each.iter_mut().zip(values.chunks_exact(block)) {
        for vector in block.chunks_exact(S::LANES) {
            *largest = larger(*largest, s.load(vector).abs());
        }
    }
    let largest = fold_each!(each, |a, b| larger(a, b));
    // The inverse of a step that is too small would be infinite.
    [largest / 127.0, largest.gt(128.0 * f32::MIN_POSITIVE).select(s.splat(127.0) / largest, 0.0)]
}

/// Fills `remainders` with what [`round`] loses of as many of `values`.
#[inline(always)]
fn find_remainders<S: Simd>(s: S, values: &[f32], block: usize, remainders: &mut [f32]) {
    for (values, remainders) in values.chunks(S::LANES * block).zip(remainders.chunks_mut(S::LANES * block)) {
        let [steps, factors] = steps_and_inverses(s, values, block);
        for (index, start) in (0..values.len()).step_by(block).enumerate() {
            for at in (start..start + block).step_by(S::LANES) {
                let value = s.load(&values[at..]);
                (value * factors.lanes()[index])
                    .round()
                    .mul_add(-steps.lanes()[index], value)
                    .store(&mut remainders[at..]);
            }
        }
    }
}

/// Rounds the blocks from `first` on, a vector of blocks at a time so that they share their reductions and divisions.
///
/// # Safety
/// The targets have room for those blocks, rounded up to whole vectors.
#[inline(always)]
unsafe fn round<S: Simd>(
    s: S,
    values: &[f32],
    format: BlockFormat,
    first: usize,
    codes: *mut u8,
    [scales, starts]: [*mut f32; 2],
) {
    for (index, values) in values.chunks(S::LANES * format.block).enumerate() {
        let first = first + index * S::LANES;
        let (mut each, [steps, factors]) = ([s.zero(); MAX_LANES], steps_and_inverses(s, values, format.block));
        // SAFETY: the caller's promise.
        unsafe {
            steps.write(scales.add(first));
            let mut codes = codes.add(first * format.block);
            for ((total, block), &factor) in each.iter_mut().zip(values.chunks_exact(format.block)).zip(factors.lanes())
            {
                let mut sum = s.splat_i32(0);
                for vector in block.chunks_exact(S::LANES) {
                    let rounded = (s.load(vector) * factor).round_to_i32();
                    rounded.write_low_8(codes);
                    (sum, codes) = (sum + rounded, codes.add(S::LANES));
                }
                *total = sum.bits_as_f32();
            }
            let sums = fold_each!(each, |a, b| (a.to_bits() + b.to_bits()).bits_as_f32());
            (sums.to_bits() * -format.centre()).write_bits(starts.add(first));
        }
    }
}

/// The larger of two magnitudes, where NaN is the largest, so that it reaches the block's scale.
#[inline(always)]
fn larger<S: Simd>(a: F32<S>, b: F32<S>) -> F32<S> {
    a.to_bits().max(b.to_bits()).bits_as_f32()
}
