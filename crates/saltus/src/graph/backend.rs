//! The seam between the engine and an accelerator.

use std::any::Any;
use std::fmt::Debug;

use super::{Op, Precision, Prepared};
use crate::shape::Facts;
use crate::tensor::ForeignMemory;
use crate::{Device, Result, TensorMut, TensorView};

/// Kernels and memory for one device. Import, shapes, rewrites, placement and planning are the engine's.
///
/// Work may be queued: it must take effect in the order of the calls.
pub trait Backend: Any + Debug + Send + Sync {
    /// The device that its memory is on.
    fn device(&self) -> Device;

    /// Runs `work` with the device to itself, and waits for what that queued.
    /// The engine calls every other method, and every kernel, from inside it and on its thread.
    fn scope(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<()>;

    /// `bytes` bytes, aligned to 256. The memory may be dropped at any time, on any thread.
    fn allocate(&self, bytes: usize) -> Result<Box<dyn ForeignMemory>>;

    /// Copies between tensors of one shape and element type that are not empty. If both are on the device they have
    /// any strides. If one is in main memory both are row-major, and that one is free for reuse on return.
    fn copy(&self, from: &TensorView, to: TensorMut) -> Result<()>;

    /// A kernel for `op` on inputs like these, or `None` to leave the node to the CPU.
    ///
    /// Constants in the facts are in main memory. The kernel gets all inputs that it has not packed on the device.
    fn kernel(&self, op: &dyn Op, inputs: Facts, precision: Precision) -> Result<Option<Prepared>>;

    /// Captures the kernels and device-to-device copies that `work` queues, without running them.
    /// They have run once before with the same operands. `None` if the device cannot replay them.
    fn record(&self, _work: &mut dyn FnMut() -> Result<()>) -> Result<Option<Box<dyn Recording>>> {
        Ok(None)
    }

    /// Waits for all queued work.
    fn synchronize(&self) -> Result<()>;
}

/// Captured work.
pub trait Recording: Send {
    /// Queues it again, on the same addresses.
    fn replay(&self) -> Result<()>;
}
