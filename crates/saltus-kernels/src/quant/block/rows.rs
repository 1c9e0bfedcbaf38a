//! The left operand rounded to bytes, with a scale for each block.

use super::BlockFormat;
use crate::Cpu;
use crate::simd::{F32, MAX_LANES, Simd, dispatch};
use crate::threads::{SharedPtr, with_scratch};

/// Rows in whole blocks, one after another.
pub(super) struct ByteRows<'a> {
    pub codes: &'a [i8],
    /// The value of a step in each block.
    pub scales: &'a [f32],
    /// What each block's sums start from: the sum of its codes times minus the weights' middle code.
    pub starts: &'a [i32],
}

impl ByteRows<'_> {
    /// Lends `rows` rows of `values` as bytes.
    pub fn with(cpu: Cpu, values: &[f32], rows: usize, format: BlockFormat, work: impl FnOnce(&ByteRows)) {
        let padded = format.blocks() * format.block;
        if padded == format.depth {
            return Self::with_whole_blocks(cpu, values, format, work);
        }
        with_scratch(rows * padded, |copy: &mut [f32]| {
            for (copy, row) in copy.chunks_exact_mut(padded).zip(values.chunks_exact(format.depth)) {
                copy[..row.len()].copy_from_slice(row);
                copy[row.len()..].fill(0.0);
            }
            Self::with_whole_blocks(cpu, copy, format, work);
        });
    }

    fn with_whole_blocks(cpu: Cpu, values: &[f32], format: BlockFormat, work: impl FnOnce(&ByteRows)) {
        let (blocks, cpu) = (values.len() / format.block, cpu.for_work(2 * values.len()));
        let room = blocks.next_multiple_of(MAX_LANES);
        with_scratch(values.len() / 4 + 2 * room, |scratch: &mut [f32]| {
            let (codes, rest) = scratch.split_at_mut(values.len() / 4);
            let (scales, starts) = rest.split_at_mut(room);
            let targets = [&mut *codes, scales, starts].map(|part| SharedPtr(part.as_mut_ptr()));
            let share = blocks.div_ceil(cpu.threads).max(1).next_multiple_of(MAX_LANES);
            cpu.for_each(blocks.div_ceil(share), |task| {
                let (first, end) = (task * share, blocks.min((task + 1) * share));
                let [codes, scales, starts] = targets.each_ref().map(SharedPtr::get);
                // SAFETY: the tasks have distinct blocks, and the scratch has room for whole vectors of them.
                dispatch!(cpu.isa, |s| unsafe {
                    round(
                        s,
                        &values[first * format.block..end * format.block],
                        format,
                        first,
                        codes.cast(),
                        [scales, starts],
                    )
                });
            });
            work(&ByteRows { codes: bytemuck::cast_slice(codes), scales, starts: bytemuck::cast_slice(starts) });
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
        let mut each = [s.zero(); MAX_LANES];
        for (largest, block) in each.iter_mut().zip(values.chunks_exact(format.block)) {
            *largest = block.chunks_exact(S::LANES).fold(
                *largest,
                #[inline(always)]
                |most, x| larger(most, s.load(x).abs()),
            );
        }
        let largest = fold_each!(each, |a, b| larger(a, b));
        // The factor of a block that is too small to invert would be infinite.
        let factors = largest.gt(128.0 * f32::MIN_POSITIVE).select(s.splat(127.0) / largest, 0.0);
        // SAFETY: the caller's promise.
        unsafe {
            (largest / 127.0).write(scales.add(first));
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
