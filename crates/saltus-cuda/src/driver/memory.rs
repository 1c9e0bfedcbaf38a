//! Device memory. The driver takes far longer to allocate than a small model takes to run, so blocks are reused.

use std::collections::BTreeMap;

use cudarc::driver::sys;
use saltus::tensor::ForeignMemory;
use saltus::{Device, Error, Result};

use super::{Current, Gpu, fetch, lock};

/// The most memory that is kept for reuse between runs.
const MAX_SPARE_BYTES: usize = 256 << 20;
const MIN_BLOCK_BYTES: usize = 512;
/// What the driver rounds large allocations to.
const PAGE_BYTES: usize = 2 << 20;

pub fn allocate(bytes: usize) -> Result<u64> {
    // SAFETY: the call writes the address.
    unsafe { fetch(&format!("allocate {bytes} bytes on the GPU"), |address| sys::cuMemAlloc_v2(address, bytes)) }
}

/// Main memory that the device reaches at the same address. It is never freed.
pub fn allocate_pinned(bytes: usize) -> Result<*mut u8> {
    let flags = sys::CU_MEMHOSTALLOC_DEVICEMAP;
    // SAFETY: the call writes the address.
    Ok(unsafe { fetch("allocate pinned memory", |address| sys::cuMemHostAlloc(address, bytes, flags)) }?.cast())
}

/// The size of the block for `bytes`. There are few such sizes, so that a growing tensor finds blocks to reuse.
fn block_size(bytes: usize) -> Option<usize> {
    let granule = (bytes.checked_next_power_of_two()? / 8).clamp(MIN_BLOCK_BYTES, PAGE_BYTES);
    bytes.max(1).checked_next_multiple_of(granule)
}

/// Blocks that no tensor holds, by size. All work is in one stream, so a block can be reused at once.
#[derive(Default)]
pub struct Pool {
    spare: BTreeMap<usize, Vec<u64>>,
    spare_bytes: usize,
}

impl Pool {
    fn take(&mut self, bytes: usize) -> Option<u64> {
        let address = self.spare.get_mut(&bytes)?.pop()?;
        self.spare_bytes -= bytes;
        Some(address)
    }

    /// Gives every spare block back to the driver. The device is idle.
    fn release(&mut self) {
        for address in std::mem::take(self).spare.into_values().flatten() {
            // SAFETY: the driver allocated the block, and nothing holds it.
            unsafe { sys::cuMemFree_v2(address) };
        }
    }

    /// Releases the spare blocks if there are too many. The device is idle.
    pub fn trim(&mut self) {
        if self.spare_bytes > MAX_SPARE_BYTES {
            self.release();
        }
    }
}

/// A block on the device, which goes back to the pool when dropped.
pub struct Memory {
    gpu: &'static Gpu,
    address: u64,
    bytes: usize,
}

impl Gpu {
    pub fn allocate(&'static self, bytes: usize) -> Result<Memory> {
        let bytes = block_size(bytes).ok_or_else(|| Error::Memory(format!("no GPU has {bytes} bytes")))?;
        let spare = lock(&self.pool).take(bytes);
        let address = spare.map_or_else(|| allocate(bytes), Ok).or_else(|_| {
            self.wait()?;
            lock(&self.pool).release();
            allocate(bytes)
        })?;
        Ok(Memory { gpu: self, address, bytes })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let mut pool = lock(&self.gpu.pool);
        pool.spare.entry(self.bytes).or_default().push(self.address);
        pool.spare_bytes += self.bytes;
        // While it is some thread's turn, that thread trims the pool when the device has finished.
        if pool.spare_bytes > MAX_SPARE_BYTES
            && let Ok(_turn) = self.gpu.turn.try_lock()
            && let Ok(_current) = Current::new(self.gpu.context)
        {
            pool.release();
        }
    }
}

// SAFETY: the block is this value's alone until it is dropped, and the driver aligns it to 256 bytes.
unsafe impl ForeignMemory for Memory {
    fn address(&self) -> *mut u8 {
        std::ptr::without_provenance_mut(self.address as usize)
    }

    fn bytes(&self) -> usize {
        self.bytes
    }

    fn device(&self) -> Device {
        self.gpu.device()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_waste_little() {
        for bytes in [0, 1, 513, 100_000, (1 << 20) + 1, (1 << 33) + 1] {
            let size = block_size(bytes).unwrap();
            assert!(size >= bytes.max(1) && size - bytes <= (bytes / 4).clamp(MIN_BLOCK_BYTES, PAGE_BYTES));
        }
        assert_eq!(block_size(usize::MAX), None);
    }
}
