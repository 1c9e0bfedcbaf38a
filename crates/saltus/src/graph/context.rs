//! What every step of a run shares.

use std::borrow::Cow;
use std::sync::Arc;

use saltus_kernels::{Cpu, Layout};

use super::Backend;
use crate::tensor::{Recycler, Storage, byte_size, copy, system_memory};
use crate::{DType, Device, Result, Tensor, TensorMut, TensorView};

/// The arithmetic of float32 products and convolutions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Precision {
    /// float32 throughout.
    #[default]
    Full,
    /// Narrower products where they are faster, at a relative error near 1e-3.
    Fast,
}

/// The resources and limits of a run.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// The instruction set and threads to use.
    pub cpu: Cpu,
    /// The most bytes that one allocation may take.
    pub memory_limit: usize,
    pub(crate) backend: Option<&'a dyn Backend>,
    pub(crate) recycler: Option<&'a Arc<Recycler>>,
    pub(crate) interrupt: Option<&'a dyn Fn() -> Result<()>>,
}

impl<'a> Context<'a> {
    /// A context that cannot be interrupted, limited only by the machine's memory.
    #[inline]
    pub fn new(cpu: Cpu) -> Self {
        Self { cpu, memory_limit: system_memory(), backend: None, recycler: None, interrupt: None }
    }

    /// Runs `work` in a context that can also use `backend`'s device, and waits for that device.
    pub fn with_backend<T>(
        self,
        backend: Option<&'a dyn Backend>,
        work: impl FnOnce(&Context) -> Result<T>,
    ) -> Result<T> {
        let Some(device) = backend else { return work(&self) };
        let (mut work, mut result) = (Some(work), None);
        device.scope(&mut || {
            result = work.take().map(|work| work(&Self { backend, ..self })).transpose()?;
            Ok(())
        })?;
        result.ok_or_else(|| error!(Device, "the back end of {} ran nothing", device.device()))
    }

    pub(crate) fn backend_of(&self, device: Device) -> Result<&'a dyn Backend> {
        let backend = self.backend.filter(|backend| backend.device() == device);
        backend.ok_or_else(|| error!(Device, "a tensor is on {device}, which is not in use here: move it first"))
    }

    /// Fails if the run was cancelled or is past its deadline. Kernels that may loop for long call it.
    #[inline]
    pub fn check_interrupt(&self) -> Result<()> {
        self.interrupt.map_or(Ok(()), |interrupt| interrupt())
    }

    /// Fails if `len` elements are over the memory limit. Kernels call it before they allocate by a model's say-so.
    #[inline(never)]
    pub fn check_allocation(&self, dtype: DType, len: usize) -> Result<()> {
        byte_size(dtype, len, self.memory_limit).map(drop)
    }

    /// Room for `len` elements, which the caller goes on to write.
    #[inline(never)]
    pub(crate) fn allocate(&self, device: Device, dtype: DType, len: usize) -> Result<Arc<Storage>> {
        let bytes = byte_size(dtype, len, self.memory_limit)?;
        if device == Device::Cpu {
            return self
                .recycler
                .map_or_else(|| Storage::allocate(dtype, len), |spare| Storage::recycled(dtype, len, spare));
        }
        ensure!(dtype != DType::String, Type, "strings cannot be moved to {device}");
        Ok(Storage::foreign(self.backend_of(device)?.allocate(bytes.max(1))?))
    }

    /// A new tensor in main memory, within the memory limit, every element of which `fill` must write.
    pub fn build(&self, dtype: DType, layout: Layout, fill: impl FnOnce(TensorMut) -> Result<()>) -> Result<Tensor> {
        self.build_on(Device::Cpu, dtype, layout, fill)
    }

    fn build_on(
        &self,
        device: Device,
        dtype: DType,
        layout: Layout,
        fill: impl FnOnce(TensorMut) -> Result<()>,
    ) -> Result<Tensor> {
        let mut tensor = Tensor { storage: self.allocate(device, dtype, layout.span())?, dtype, layout };
        fill(tensor.view_mut().ok_or_else(|| error!(Shape, "the layout of a new tensor repeats elements"))?)?;
        Ok(tensor)
    }

    /// A copy on `device`, under a `layout` of the same shape that repeats no element.
    pub fn copy_to(&self, view: &TensorView, device: Device, layout: Layout) -> Result<Tensor> {
        self.build_on(device, view.dtype(), layout, |copy| self.copy(view, copy))
    }

    /// An owned tensor on `device`: on the same storage if there is one there, or else a row-major copy.
    pub fn keep_on(&self, view: &TensorView, device: Device) -> Result<Tensor> {
        let copied = || self.copy_to(view, device, Layout::contiguous(view.shape()));
        view.shared().filter(|_| view.device() == device).map_or_else(copied, Ok)
    }

    /// [`Context::keep_on`] the device that the view is on.
    pub fn keep(&self, view: &TensorView) -> Result<Tensor> {
        self.keep_on(view, view.device())
    }

    /// Copies between tensors of one shape and element type, whatever their strides and devices.
    #[inline]
    pub fn copy(&self, from: &TensorView, to: TensorMut) -> Result<()> {
        match (from.device(), to.device()) {
            (Device::Cpu, Device::Cpu) => copy(self.cpu, from, to),
            (Device::Cpu, device) | (device, _) => self.copy_with(self.backend_of(device)?, from, to),
        }
    }

    fn copy_with(&self, backend: &dyn Backend, from: &TensorView, to: TensorMut) -> Result<()> {
        ensure!(from.dtype() == to.dtype() && from.shape() == to.shape(), Shape, "cannot copy {from:?} into {to:?}");
        if to.device() != Device::Cpu {
            self.backend_of(to.device())?;
        }
        if from.is_empty() {
            return Ok(());
        }
        if from.device() == to.device() {
            return backend.copy(from, to);
        }
        // Transfers move one run of bytes, so any change of layout is made on one side or the other.
        let order = if to.is_dense() { to.order() } else { from.order() };
        if from.is_ordered(&order) && to.is_ordered(&order) {
            let flat = || Cow::Owned(Layout::contiguous(&[from.len()]));
            // SAFETY: a layout without gaps covers exactly `len` elements from its first.
            let source = unsafe { TensorView::from_raw(from.address(), from.dtype(), flat(), from.device()) };
            // SAFETY: as above, and `to` is used up.
            return backend
                .copy(&source, unsafe { TensorMut::from_raw(to.address(), to.dtype(), flat(), to.device()) });
        }
        let side = if from.is_ordered(&order) { to.device() } else { from.device() };
        self.copy(&self.copy_to(from, side, Layout::ordered(from.shape(), &order))?.view(), to)
    }
}
