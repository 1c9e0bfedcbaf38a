//! Working memory that each thread keeps from one kernel to the next.

use std::cell::RefCell;

use bytemuck::Pod;

use crate::Buffer;

/// Larger buffers go back to the system, so that one huge step does not hold memory for ever.
const MAX_KEPT_BYTES: usize = 32 << 20;

thread_local! {
    /// Buffers not in use. Nested calls take and return them in stack order, so each depth keeps its own.
    static SPARE: RefCell<Vec<Buffer<u8>>> = const { RefCell::new(Vec::new()) };
}

/// Lends `len` elements that start on a cache line and hold arbitrary values. Calls may nest.
#[inline(always)]
pub fn with_scratch<T: Pod, R>(len: usize, work: impl FnOnce(&mut [T]) -> R) -> R {
    let bytes = len.saturating_mul(size_of::<T>());
    let mut buffer = take(bytes);
    let result = work(bytemuck::cast_slice_mut(&mut buffer[..bytes]));
    give_back(buffer);
    result
}

fn take(bytes: usize) -> Buffer<u8> {
    let spare = SPARE.with_borrow_mut(Vec::pop).filter(|buffer| buffer.len() >= bytes);
    // The headroom spares a size that creeps up, such as a sequence length, an allocation at every step.
    spare.unwrap_or_else(|| Buffer::zeroed(bytes.saturating_add(bytes / 4)))
}

fn give_back(buffer: Buffer<u8>) {
    if buffer.len() <= MAX_KEPT_BYTES {
        SPARE.with_borrow_mut(|spare| spare.push(buffer));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_loans_are_aligned_and_apart() {
        with_scratch(100, |outer: &mut [f32]| {
            outer.fill(1.0);
            with_scratch(1000, |inner: &mut [u64]| {
                assert_eq!((inner.len(), inner.as_ptr().addr() % 64), (1000, 0));
                inner.fill(0);
            });
            assert_eq!(outer, [1.0; 100]);
        });
    }
}
