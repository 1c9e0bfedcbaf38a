//! Devices as types.

use std::fmt::Debug;

use saltus_kernels::threads::default_count;

use crate::{Backend, Cpu};

/// Where a typed tensor lives and is computed: a [`Cpu`], or any [`Backend`] that can be cloned.
///
/// A result takes the device of its left operand, so the threads of a `Cpu` carry through a computation.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a device", note = "use `saltus::Cpu` or `saltus_cuda::Cuda`")]
pub trait Device: Clone + Debug + Send + Sync + 'static {
    /// The instruction set and threads for work in main memory.
    fn cpu(&self) -> Cpu;

    /// The accelerator, if it is one.
    fn backend(&self) -> Option<&dyn Backend>;

    /// Where its tensors' elements are.
    fn location(&self) -> crate::Device {
        self.backend().map_or(crate::Device::Cpu, Backend::device)
    }
}

impl Device for Cpu {
    #[inline]
    fn cpu(&self) -> Cpu {
        *self
    }

    #[inline]
    fn backend(&self) -> Option<&dyn Backend> {
        None
    }
}

impl<B: Backend + Clone> Device for B {
    fn cpu(&self) -> Cpu {
        whole_cpu()
    }

    fn backend(&self) -> Option<&dyn Backend> {
        Some(self)
    }
}

/// The device of new tensors: every core that the process may use.
pub(super) fn whole_cpu() -> Cpu {
    Cpu { threads: default_count(), ..Cpu::serial() }
}

/// Holds only between a device type and itself.
#[diagnostic::on_unimplemented(
    message = "cannot combine a tensor on `{Self}` with a tensor on `{Other}`",
    label = "the devices differ",
    note = "nothing moves by itself: use `.to_device(..)` or `.to_cpu()`"
)]
pub trait SameDevice<Other> {}

#[diagnostic::do_not_recommend]
impl<D> SameDevice<D> for D {}
