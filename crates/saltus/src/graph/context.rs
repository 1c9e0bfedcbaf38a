//! What every step of a run shares.

use saltus_kernels::{Cpu, Layout};

use crate::tensor::{byte_size, copy, system_memory};
use crate::{DType, Result, Tensor, TensorMut, TensorView};

/// The arithmetic of float32 products and convolutions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
    pub(crate) interrupt: Option<&'a dyn Fn() -> Result<()>>,
}

impl Context<'_> {
    /// A context that cannot be interrupted, limited only by the machine's memory.
    pub fn new(cpu: Cpu) -> Self {
        Self { cpu, memory_limit: system_memory(), interrupt: None }
    }

    /// Fails if the run was cancelled or is past its deadline. Kernels that may loop for long call it.
    #[inline]
    pub fn check_interrupt(&self) -> Result<()> {
        self.interrupt.map_or(Ok(()), |interrupt| interrupt())
    }

    /// Fails if `len` elements are over the memory limit. Kernels call it before they allocate by a model's say-so.
    #[inline]
    pub fn check_allocation(&self, dtype: DType, len: usize) -> Result<()> {
        byte_size(dtype, len, self.memory_limit).map(drop)
    }

    /// A new tensor within the memory limit, every element of which `fill` must write.
    pub fn build(&self, dtype: DType, layout: Layout, fill: impl FnOnce(TensorMut) -> Result<()>) -> Result<Tensor> {
        self.check_allocation(dtype, layout.span())?;
        Tensor::build(dtype, layout, fill)
    }

    /// An owned tensor: on the same storage if there is one, or else a row-major copy.
    pub fn keep(&self, view: &TensorView) -> Result<Tensor> {
        let copied = || self.build(view.dtype(), Layout::contiguous(view.shape()), |copy| self.copy(view, copy));
        view.shared().map_or_else(copied, Ok)
    }

    /// Copies between tensors of one shape and element type, whatever their strides.
    pub fn copy(&self, from: &TensorView, to: TensorMut) -> Result<()> {
        copy(self.cpu, from, to)
    }
}
