//! Values that stay inside Saltus between runs, on any device.

use std::borrow::Cow;

use numpy::PyUntypedArray;
use pyo3::prelude::*;
use saltus::tensor::ForeignMemory;
use saltus::{Cpu, DType, Device, Layout, Tensor, TensorMut, TensorView, Value};

use crate::array::{Loans, type_named};
use crate::error::{InvalidArgument, OrRaise};
use crate::value::to_object;
use crate::{device, dlpack};

/// What an `OrtValue` holds, unless that is a NumPy array.
#[pyclass(frozen, name = "Value", module = "saltus._native")]
pub struct HeldValue {
    pub value: Value,
    /// A result never changes and may share its memory, so a run may keep it or grow it in place.
    /// Anything else is the caller's to overwrite, and is only lent to runs.
    #[pyo3(get)]
    pub is_result: bool,
}

impl From<Tensor> for HeldValue {
    fn from(tensor: Tensor) -> Self {
        Self { value: tensor.into(), is_result: false }
    }
}

/// GPU memory that the caller keeps alive.
struct Unowned {
    address: usize,
    bytes: usize,
    gpu: u16,
}

// SAFETY: whoever binds an address vouches for it, as with ONNX Runtime.
unsafe impl ForeignMemory for Unowned {
    fn address(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address)
    }

    fn bytes(&self) -> usize {
        self.bytes
    }

    fn device(&self) -> Device {
        Device::Cuda(self.gpu)
    }
}

/// Calls `read` on the elements of an array or a held value.
fn with_view<T>(source: &Bound<PyAny>, read: impl FnOnce(TensorView) -> PyResult<T>) -> PyResult<T> {
    if let Ok(held) = source.cast::<HeldValue>() {
        return read(held.get().tensor()?.view());
    }
    let mut loans = Loans::new(Cpu::serial());
    // SAFETY: the input is declared after the loans, and so is dropped first.
    let input = unsafe { loans.borrow(source.cast::<PyUntypedArray>()?, DType::F32)? };
    read(input.view().expect("an array is a tensor"))
}

impl HeldValue {
    fn tensor(&self) -> PyResult<&Tensor> {
        self.value.tensor().or_raise()
    }
}

#[pymethods]
impl HeldValue {
    /// A row-major copy of an array or a value, on a GPU or else in main memory.
    #[staticmethod]
    fn copy_of(source: &Bound<PyAny>, gpu: Option<u16>) -> PyResult<Self> {
        with_view(source, |view| device::moved(source.py(), &view, device::of_ordinal(gpu))).map(Self::from)
    }

    /// Shares another library's tensor.
    #[staticmethod]
    fn from_dlpack(source: &Bound<PyAny>) -> PyResult<Self> {
        dlpack::import(source).map(Self::from)
    }

    /// Row-major memory on a GPU.
    #[staticmethod]
    fn at_address(address: usize, dtype: &str, shape: Vec<usize>, gpu: u16) -> PyResult<Self> {
        let (dtype, layout) = (type_named(dtype)?, Layout::contiguous(&shape));
        let memory = Unowned { address, bytes: layout.len().saturating_mul(dtype.size()), gpu };
        Tensor::from_foreign(Box::new(memory), dtype, layout).map(Self::from).or_raise()
    }

    /// The shape, if this is a tensor.
    #[getter]
    fn shape(&self) -> Option<&[usize]> {
        self.value.tensor().ok().map(Tensor::shape)
    }

    /// The name of the element type, unless this is an empty optional.
    #[getter]
    fn dtype(&self) -> Option<&'static str> {
        match &self.value {
            Value::Tensor(tensor) => Some(tensor.dtype().name()),
            Value::Sequence(sequence) => Some(sequence.dtype().name()),
            Value::None => None,
        }
    }

    /// The GPU that a tensor is on.
    #[getter]
    fn gpu(&self) -> Option<u16> {
        device::ordinal(self.value.tensor().ok()?.device())
    }

    /// The address of a tensor's first element.
    #[getter]
    fn address(&self) -> PyResult<usize> {
        Ok(self.tensor()?.view().address().expose_provenance())
    }

    /// A copy as an array, a list of arrays or `None`.
    fn copy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_object(py, self.value.clone(), Cpu::serial())
    }

    fn to_dlpack<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        dlpack::export(py, self.tensor()?.clone())
    }

    fn dlpack_device(&self) -> PyResult<(i32, i32)> {
        Ok(dlpack::device_code(self.tensor()?.device()))
    }

    /// Overwrites the elements with those of an array or a value of the same shape and type.
    fn overwrite(&self, source: &Bound<PyAny>) -> PyResult<()> {
        let own = self.tensor()?.view();
        if self.is_result || !own.is_contiguous() {
            return Err(InvalidArgument::new_err("only a row-major tensor of the caller's can be overwritten"));
        }
        with_view(source, |view| {
            if (view.dtype(), view.shape()) != (own.dtype(), own.shape()) {
                return Err(InvalidArgument::new_err(format!("expected {own:?}, got {view:?}")));
            }
            if view.address() == own.address() {
                return Ok(());
            }
            let layout = Cow::Owned(Layout::contiguous(own.shape()));
            // SAFETY: no result shares this memory, and the caller does not use it from another thread meanwhile.
            let target = unsafe { TensorMut::from_raw(own.address(), own.dtype(), layout, own.device()) };
            device::copy(source.py(), Cpu::serial(), &view, target)
        })
    }
}
