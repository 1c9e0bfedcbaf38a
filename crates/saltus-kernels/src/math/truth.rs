//! Checking bytes that come from outside as truth values.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::Cpu;
use crate::simd::dispatch;

const TASK_LEN: usize = 128 << 10;

/// Whether every byte is 0 or 1.
pub fn are_truth_values(cpu: Cpu, bytes: &[u8]) -> bool {
    let has_other = AtomicBool::new(false);
    cpu.for_work(bytes.len() / 16).for_each(bytes.len().div_ceil(TASK_LEN), |task| {
        let part = &bytes[task * TASK_LEN..bytes.len().min((task + 1) * TASK_LEN)];
        if dispatch!(cpu.isa, |_| part.iter().fold(0, |bits, byte| bits | byte)) > 1 {
            has_other.store(true, Relaxed);
        }
    });
    !has_other.into_inner()
}
