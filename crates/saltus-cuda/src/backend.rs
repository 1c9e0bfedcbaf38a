//! A GPU as the engine sees it.

use std::fmt;
use std::sync::Arc;

use saltus::graph::{Context, Op, Prepared, Recording};
use saltus::shape::Facts;
use saltus::tensor::ForeignMemory;
use saltus::{Backend, Cpu, Device, Error, Layout, Precision, Result, Tensor, TensorMut, TensorView};

use crate::driver::{self, Gpu};
use crate::kernels::{self, Uploads};

/// One NVIDIA GPU, to give to [`SessionOptions::device`](saltus::SessionOptions::device).
///
/// All sessions on a GPU share its kernels and its stream, and take turns on it.
#[derive(Clone)]
pub struct Cuda {
    gpu: &'static Gpu,
    uploads: Arc<Uploads>,
}

impl Cuda {
    /// The GPU with this ordinal. If it or a library is missing, the error says which, and how to get it.
    pub fn new(ordinal: u16) -> Result<Self> {
        Ok(Self { gpu: Gpu::open(ordinal)?, uploads: Arc::default() })
    }
}

/// Whether there is a GPU, and every library that it takes to use one.
pub fn is_available() -> bool {
    driver::device_count().is_ok()
}

/// A row-major copy of a tensor on `device`.
pub fn transfer(tensor: &TensorView, device: Device) -> Result<Tensor> {
    let cuda = match (tensor.device(), device) {
        (Device::Cuda(from), Device::Cuda(to)) if from != to => {
            return transfer(&transfer(tensor, Device::Cpu)?.view(), device);
        }
        (Device::Cuda(ordinal), _) | (_, Device::Cuda(ordinal)) => Some(Cuda::new(ordinal)?),
        _ => None,
    };
    Context::new(Cpu::serial()).with_backend(cuda.as_ref().map(|cuda| cuda as &dyn Backend), |context| {
        context.copy_to(tensor, device, Layout::contiguous(tensor.shape()))
    })
}

impl Backend for Cuda {
    fn device(&self) -> Device {
        self.gpu.device()
    }

    fn scope(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        self.gpu.scope(&mut || {
            let result = work();
            self.uploads.forget();
            result
        })
    }

    fn allocate(&self, bytes: usize) -> Result<Box<dyn ForeignMemory>> {
        Ok(Box::new(self.gpu.allocate(bytes)?))
    }

    fn copy(&self, from: &TensorView, to: TensorMut) -> Result<()> {
        let misfit = || Error::Device(format!("{} cannot copy {from:?} into {to:?}", self.device()));
        if (from.dtype(), from.shape()) != (to.dtype(), to.shape()) {
            return Err(misfit());
        }
        let (here, bytes) = (self.device(), to.len() * to.dtype().size());
        match (from.device(), to.device()) {
            sides if sides == (here, here) => kernels::copy(self.gpu, from, &to.view()),
            _ if !from.is_contiguous() || !to.is_contiguous() => Err(misfit()),
            sides if sides == (Device::Cpu, here) => self.gpu.upload(from.as_bytes()?, to.address().into()),
            sides if sides == (here, Device::Cpu) => {
                // SAFETY: the view is row-major in main memory and borrowed exclusively, and its type is plain data.
                self.gpu.download(from.address().into(), unsafe { std::slice::from_raw_parts_mut(to.address(), bytes) })
            }
            _ => Err(misfit()),
        }
    }

    fn kernel(&self, op: &dyn Op, inputs: Facts, precision: Precision) -> Result<Option<Prepared>> {
        let Some(launcher) = kernels::select(op, inputs, precision) else { return Ok(None) };
        self.uploads.prepare(self.gpu, launcher, inputs).map(Some)
    }

    fn record(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<Option<Box<dyn Recording>>> {
        Ok(Some(Box::new(self.gpu.capture(work)?)))
    }

    fn synchronize(&self) -> Result<()> {
        self.gpu.synchronize()
    }
}

impl From<Cuda> for Arc<dyn Backend> {
    fn from(cuda: Cuda) -> Self {
        Arc::new(cuda)
    }
}

impl fmt::Debug for Cuda {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cuda").field(&self.gpu.ordinal).finish()
    }
}
