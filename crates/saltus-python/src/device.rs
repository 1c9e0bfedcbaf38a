//! GPUs, which Python names by ordinal, with `None` for the CPU.

use std::sync::Arc;

use pyo3::prelude::*;
use saltus::{Backend, Cpu, Device, Tensor, TensorMut, TensorView};

use crate::error::OrRaise;

pub fn of_ordinal(gpu: Option<u16>) -> Device {
    gpu.map_or(Device::Cpu, Device::Cuda)
}

pub fn ordinal(device: Device) -> Option<u16> {
    if let Device::Cuda(ordinal) = device { Some(ordinal) } else { None }
}

/// Lets NVIDIA's PyPI packages supply the libraries.
#[cfg(feature = "cuda")]
fn search_python_path(py: Python) -> PyResult<()> {
    static SEARCHED: pyo3::sync::PyOnceLock<()> = pyo3::sync::PyOnceLock::new();
    let search = || {
        let entries = py.import("sys")?.getattr("path")?.try_iter()?;
        entries.filter_map(|entry| entry.ok()?.extract::<std::path::PathBuf>().ok()).for_each(saltus_cuda::search_in);
        Ok(())
    };
    SEARCHED.get_or_try_init(py, search).copied()
}

/// The back end of a GPU, or an error that names what is missing.
#[cfg(feature = "cuda")]
pub fn backend(py: Python, gpu: u16) -> PyResult<Arc<dyn Backend>> {
    search_python_path(py)?;
    py.detach(|| saltus_cuda::Cuda::new(gpu)).map(Into::into).or_raise()
}

#[cfg(not(feature = "cuda"))]
pub fn backend(_py: Python, _gpu: u16) -> PyResult<Arc<dyn Backend>> {
    Err(crate::error::EPFail::new_err("this Saltus was built without its `cuda` feature"))
}

/// Whether a session could run on an NVIDIA GPU.
#[pyfunction]
pub fn has_cuda(py: Python) -> PyResult<bool> {
    #[cfg(feature = "cuda")]
    return search_python_path(py).map(|()| py.detach(saltus_cuda::is_available));
    #[cfg(not(feature = "cuda"))]
    Ok(backend(py, 0).is_ok())
}

/// Copies between any devices. `to` is row-major, unless both are on one device.
pub fn copy(py: Python, cpu: Cpu, from: &TensorView, mut to: TensorMut) -> PyResult<()> {
    let Some(gpu) = ordinal(from.device()).or(ordinal(to.device())) else {
        return saltus::tensor::copy(cpu, from, to).or_raise();
    };
    if from.is_empty() {
        return Ok(());
    }
    if ordinal(to.device()).is_some_and(|other| other != gpu) {
        return copy(py, cpu, &moved(py, from, Device::Cpu)?.view(), to);
    }
    if from.device() != to.device() && !from.is_contiguous() {
        return copy(py, cpu, &moved(py, from, from.device())?.view(), to);
    }
    let backend = backend(py, gpu)?;
    py.detach(|| backend.scope(&mut || backend.copy(from, to.reborrow()))).or_raise()
}

/// A row-major copy on `device`.
pub fn moved(py: Python, from: &TensorView, device: Device) -> PyResult<Tensor> {
    if let Some(gpu) = ordinal(device).or(ordinal(from.device())) {
        backend(py, gpu)?;
        #[cfg(feature = "cuda")]
        return py.detach(|| saltus_cuda::transfer(from, device)).or_raise();
    }
    let mut tensor = Tensor::zeros(from.dtype(), from.shape()).or_raise()?;
    copy(py, Cpu::serial(), from, tensor.view_mut().expect("a new tensor is not shared"))?;
    Ok(tensor)
}
