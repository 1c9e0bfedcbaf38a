//! DLPack: tensors to and from other libraries without a copy, in main memory or on a GPU.

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;
use saltus::tensor::ForeignMemory;
use saltus::{DType, Device, Layout, Tensor};

use crate::error::OrRaise;

/// The name of a capsule until a consumer takes its tensor, and after.
const OFFERED: &CStr = c"dltensor";
const TAKEN: &CStr = c"used_dltensor";

const CPU: i32 = 1;
const CUDA: i32 = 2;
const PINNED: i32 = 3;
/// How the protocol names CUDA's default stream, which every run waits for.
const DEFAULT_STREAM: i32 = 1;

/// Each element type's code. The number of bits tells the rest.
const TYPE_CODES: &[(u8, &[DType])] = &[
    (0, &[DType::I8, DType::I16, DType::I32, DType::I64]),
    (1, &[DType::U8, DType::U16, DType::U32, DType::U64]),
    (2, &[DType::F16, DType::F32, DType::F64]),
    (4, &[DType::BF16]),
    (6, &[DType::Bool]),
];

/// `DLManagedTensor`, with the structs inside it written out.
#[repr(C)]
struct Managed {
    data: *mut u8,
    device: [i32; 2],
    rank: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// Null if the tensor is row-major.
    strides: *const i64,
    byte_offset: u64,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Managed)>,
}

/// The kind and the number of a device, as `__dlpack_device__` gives them.
pub fn device_code(device: Device) -> (i32, i32) {
    match device {
        Device::Cuda(ordinal) => (CUDA, ordinal.into()),
        _ => (CPU, 0),
    }
}

/// An exported tensor, with all that its description points to.
#[repr(C)]
struct Exported {
    managed: Managed,
    shape_and_strides: Vec<i64>,
    tensor: Tensor,
}

unsafe extern "C" fn delete_exported(managed: *mut Managed) {
    // SAFETY: the description is the first field of a boxed `Exported`, and its deleter is called once.
    drop(unsafe { Box::from_raw(managed.cast::<Exported>()) });
}

unsafe extern "C" fn delete_if_untaken(capsule: *mut ffi::PyObject) {
    // SAFETY: Python calls this with a capsule from `export`, which owns the tensor while it has its first name.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, OFFERED.as_ptr()) == 1 {
            delete_exported(ffi::PyCapsule_GetPointer(capsule, OFFERED.as_ptr()).cast());
        }
    }
}

/// A capsule that shares `tensor`.
pub fn export(py: Python<'_>, tensor: Tensor) -> PyResult<Bound<'_, PyAny>> {
    let (dtype, rank, (kind, number)) = (tensor.dtype(), tensor.rank(), device_code(tensor.device()));
    let Some(&(type_code, _)) = TYPE_CODES.iter().find(|(_, dtypes)| dtypes.contains(&dtype)) else {
        return Err(PyBufferError::new_err(format!("{dtype} elements cannot be shared through DLPack")));
    };
    let shape_and_strides: Vec<_> = tensor.shape().iter().chain(tensor.layout().strides()).map(|&n| n as i64).collect();
    let managed = Managed {
        data: tensor.view().address(),
        device: [kind, number],
        rank: rank as i32,
        type_code,
        bits: 8 * dtype.size() as u8,
        lanes: 1,
        shape: shape_and_strides.as_ptr(),
        strides: shape_and_strides[rank..].as_ptr(),
        byte_offset: 0,
        context: std::ptr::null_mut(),
        deleter: Some(delete_exported),
    };
    let exported = Box::into_raw(Box::new(Exported { managed, shape_and_strides, tensor }));
    // SAFETY: the name is static, and the capsule takes the box over unless it cannot be made.
    unsafe {
        let capsule = ffi::PyCapsule_New(exported.cast(), OFFERED.as_ptr(), Some(delete_if_untaken));
        Bound::from_owned_ptr_or_err(py, capsule).inspect_err(|_| delete_exported(exported.cast()))
    }
}

/// Another library's memory, which goes back to it when dropped.
struct Imported {
    managed: NonNull<Managed>,
    address: *mut u8,
    bytes: usize,
    device: Device,
}

// SAFETY: DLPack lets any thread use the memory and call the deleter.
unsafe impl Send for Imported {}
// SAFETY: as above.
unsafe impl Sync for Imported {}

// SAFETY: the producer keeps the memory in place until the deleter is called, and `import` checks its alignment.
unsafe impl ForeignMemory for Imported {
    fn address(&self) -> *mut u8 {
        self.address
    }

    fn bytes(&self) -> usize {
        self.bytes
    }

    fn device(&self) -> Device {
        self.device
    }
}

impl Drop for Imported {
    fn drop(&mut self) {
        // SAFETY: the description is alive until its deleter is called, which happens only here.
        unsafe { self.managed.as_ref().deleter.inspect(|delete| delete(self.managed.as_ptr())) };
    }
}

impl Managed {
    fn device(&self) -> Option<Device> {
        match self.device {
            [CPU | PINNED, _] => Some(Device::Cpu),
            [CUDA, ordinal] => ordinal.try_into().ok().map(Device::Cuda),
            _ => None,
        }
    }

    fn dtype(&self) -> Option<DType> {
        let (_, dtypes) = TYPE_CODES.iter().find(|(code, _)| *code == self.type_code && self.lanes == 1)?;
        dtypes.iter().copied().find(|dtype| 8 * dtype.size() == usize::from(self.bits))
    }

    /// `None` if a size or a stride is negative.
    fn layout(&self) -> Option<Layout> {
        let list = |first: *const i64| -> Option<Vec<usize>> {
            // SAFETY: the producer's lists have an entry for each axis.
            (0..self.rank as isize).map(|axis| unsafe { first.offset(axis).read() }.try_into().ok()).collect()
        };
        let shape = list(self.shape)?;
        Some(if self.strides.is_null() {
            Layout::contiguous(&shape)
        } else {
            Layout::new(&shape, &list(self.strides)?, 0)
        })
    }
}

/// The tensor that `source` shares: an object with `__dlpack__`, or a capsule from one.
pub fn import(source: &Bound<'_, PyAny>) -> PyResult<Tensor> {
    let capsule = if source.hasattr("__dlpack__")? {
        let (kind, _): (i32, i32) = source.call_method0("__dlpack_device__")?.extract()?;
        let stream = (kind == CUDA).then_some(("stream", DEFAULT_STREAM));
        source.call_method("__dlpack__", (), Some(&stream.into_py_dict(source.py())?))?
    } else {
        source.clone()
    };
    let refuse = |cause: &str| PyBufferError::new_err(format!("cannot take this through DLPack: {cause}"));
    // SAFETY: both calls take any object, and the second is made only on a capsule of this name.
    let pointer = unsafe {
        let is_offered = ffi::PyCapsule_IsValid(capsule.as_ptr(), OFFERED.as_ptr()) == 1;
        is_offered.then(|| ffi::PyCapsule_GetPointer(capsule.as_ptr(), OFFERED.as_ptr()).cast::<Managed>())
    };
    let pointer =
        pointer.and_then(NonNull::new).ok_or_else(|| refuse("it is no tensor, or its capsule was used before"))?;
    // SAFETY: a capsule of this name holds a description, which it keeps alive.
    let managed = unsafe { pointer.as_ref() };
    let device = managed.device().ok_or_else(|| refuse("it is neither in main memory nor on a CUDA device"))?;
    let dtype = managed.dtype().ok_or_else(|| refuse("Saltus does not share its element type"))?;
    let layout = managed.layout().ok_or_else(|| refuse("it has a negative stride"))?;
    let address = match layout.is_empty() {
        true => NonNull::<u64>::dangling().as_ptr().cast(),
        false => managed.data.wrapping_add(managed.byte_offset as usize),
    };
    if !address.addr().is_multiple_of(dtype.size()) {
        return Err(refuse("its elements are not aligned"));
    }
    // SAFETY: the name is static. Under it, the capsule leaves the deleter to us.
    unsafe { ffi::PyCapsule_SetName(capsule.as_ptr(), TAKEN.as_ptr()) };
    let memory = Imported { managed: pointer, address, bytes: layout.span().saturating_mul(dtype.size()), device };
    Tensor::from_foreign(Box::new(memory), dtype, layout).or_raise()
}
