//! Between NumPy arrays and tensors.

use std::borrow::Cow;
use std::ptr;

use numpy::npyffi::{NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API, get_type_object, npy_intp};
use numpy::{PyArray1, PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyString};
use saltus::{Cpu, DType, Device, Input, Layout, Tensor, TensorMut, TensorView, Value};
use saltus_kernels::math::are_truth_values;

use crate::device;
use crate::error::{InvalidArgument, OrRaise};
use crate::held::HeldValue;

/// Up to this size, copying a result costs less than an object to own it.
const COPIED_BYTES: usize = 2048;

/// NumPy's description of an element type. `ml_dtypes` is imported only for the types that need it.
fn descriptor(py: Python<'_>, dtype: DType) -> PyResult<&Bound<'_, PyArrayDescr>> {
    static KNOWN: [PyOnceLock<Py<PyArrayDescr>>; DType::ALL.len()] = [const { PyOnceLock::new() }; DType::ALL.len()];
    let look_up = || -> PyResult<_> {
        let descriptor = py.import("saltus._types")?.call_method1("numpy_type", (dtype.name(),))?;
        Ok(descriptor.cast_into::<PyArrayDescr>()?.unbind())
    };
    Ok(KNOWN[dtype as usize].get_or_try_init(py, look_up)?.bind(py))
}

fn element_type(descriptor: &Bound<PyArrayDescr>) -> PyResult<DType> {
    if matches!(descriptor.kind(), b'O' | b'U' | b'S' | b'T') {
        return Ok(DType::String);
    }
    type_named(descriptor.getattr("name")?.extract()?)
}

pub fn type_named(name: &str) -> PyResult<DType> {
    let dtype = DType::ALL.iter().copied().find(|dtype| dtype.name() == name);
    dtype.ok_or_else(|| InvalidArgument::new_err(format!("arrays of {name} are not supported")))
}

/// Keeps alive the objects whose memory is lent to a run.
pub struct Loans<'py> {
    objects: Vec<Bound<'py, PyAny>>,
    /// For checking and copying their elements.
    cpu: Cpu,
}

impl<'py> Loans<'py> {
    pub fn new(cpu: Cpu) -> Self {
        Self { objects: Vec::new(), cpu }
    }

    /// The value as an input: shared if it is a result, or else lent.
    ///
    /// # Safety
    /// The result is dropped before `self` is.
    pub unsafe fn borrow_held<'a>(&mut self, held: &Bound<'py, HeldValue>) -> Input<'a> {
        let HeldValue { value: Value::Tensor(tensor), is_result: false } = held.get() else {
            return held.get().value.clone().into();
        };
        self.objects.push(held.clone().into_any());
        let layout = Cow::Owned(tensor.layout().clone().at_offset(0));
        // SAFETY: these are the tensor's own elements, which the loan keeps alive.
        unsafe { TensorView::from_raw(tensor.view().address(), tensor.dtype(), layout, tensor.device()) }.into()
    }

    /// The array as an input: lent if it is stored as Saltus stores it, or else copied. `likely` speeds up the
    /// look-up of its element type.
    ///
    /// # Safety
    /// The result is dropped before `self` is.
    pub unsafe fn borrow<'a>(&mut self, array: &Bound<'py, PyUntypedArray>, likely: DType) -> PyResult<Input<'a>> {
        let py = array.py();
        let stored = array.dtype();
        let is_likely = stored.is(descriptor(py, likely)?);
        let dtype = if is_likely { likely } else { element_type(&stored)? };
        if dtype == DType::String {
            return strings(array).map(Input::from);
        }
        let layout = layout_of(array, dtype).filter(|_| is_likely || stored.is_native_byteorder() != Some(false));
        let (array, layout) = match layout {
            Some(layout) => (array.clone(), layout),
            None => {
                let plain = array.call_method1("astype", (descriptor(py, dtype)?, "C"))?;
                (plain.cast_into()?, Layout::contiguous(array.shape()))
            }
        };
        // SAFETY: `array` is a live array.
        let data = unsafe { (*array.as_array_ptr()).fields.data }.cast::<u8>();
        self.objects.push(array.into_any());
        // SAFETY: the layout is the array's own, and the array is aligned and outlives the view. As with any library
        // that releases the interpreter, the caller must not write an input from another thread during the call.
        let view = |dtype, layout| unsafe { TensorView::from_raw(data, dtype, Cow::Owned(layout), Device::Cpu) };
        if dtype != DType::Bool && dtype.bits() >= 8 {
            return Ok(view(dtype, layout).into());
        }
        // Only some bit patterns are valid in these types, and NumPy enforces none.
        let bytes = view(DType::U8, layout.clone());
        if dtype == DType::Bool && bytes.as_bytes().is_ok_and(|bytes| are_truth_values(self.cpu, bytes)) {
            return Ok(view(dtype, layout).into());
        }
        let bytes = bytes.to_tensor(self.cpu).or_raise()?;
        Ok(Tensor::from_bytes(dtype, bytes.shape(), bytes.as_slice().or_raise()?).or_raise()?.into())
    }
}

/// The array's layout, unless it is misaligned or runs backwards.
fn layout_of(array: &Bound<PyUntypedArray>, dtype: DType) -> Option<Layout> {
    if !array.is_aligned() {
        return None;
    }
    if array.is_c_contiguous() {
        return Some(Layout::contiguous(array.shape()));
    }
    let in_elements =
        |&bytes: &isize| Some(usize::try_from(bytes).ok().filter(|b| b % dtype.size() == 0)? / dtype.size());
    let strides: Vec<_> = array.strides().iter().map(in_elements).collect::<Option<_>>()?;
    Some(Layout::new(array.shape(), &strides, 0))
}

fn strings(array: &Bound<PyUntypedArray>) -> PyResult<Tensor> {
    let text = |item: PyResult<Bound<PyAny>>| -> PyResult<String> {
        let item = item?;
        if let Ok(bytes) = item.cast::<PyBytes>() {
            return Ok(String::from_utf8_lossy(bytes.as_bytes()).into_owned());
        }
        let refusal = || InvalidArgument::new_err(format!("an array of objects must hold strings, not {item:?}"));
        Ok(item.cast::<PyString>().map_err(|_| refusal())?.to_str()?.into())
    };
    let items = array.call_method0("ravel")?.call_method0("tolist")?;
    Tensor::new(items.try_iter()?.map(text).collect::<PyResult<_>>()?, array.shape()).or_raise()
}

/// Owns the memory of an array.
#[pyclass(frozen, module = "saltus._native")]
struct Memory(#[expect(dead_code, reason = "it keeps the elements alive")] Tensor);

/// The tensor as a writable, row-major array that shares memory with nothing else.
pub fn to_array<'py>(py: Python<'py>, mut tensor: Tensor, cpu: Cpu) -> PyResult<Bound<'py, PyAny>> {
    let dtype = tensor.dtype();
    match dtype {
        DType::String => {
            let packed = tensor.contiguous(cpu).or_raise()?;
            let strings = packed.as_slice::<String>().or_raise()?.iter();
            let flat = PyArray1::from_iter(py, strings.map(|text| PyString::new(py, text).into_any().unbind()));
            return flat.call_method1("reshape", (tensor.shape(),));
        }
        // `ml_dtypes` keeps the high bits clear, where Saltus extends the sign.
        DType::I4 | DType::I2 => {
            let tensor = device::moved(py, &tensor.view(), Device::Cpu)?;
            let widened = to_array(py, tensor.cast(DType::I8, cpu).or_raise()?, cpu)?;
            return widened.call_method1("astype", (descriptor(py, dtype)?,));
        }
        _ => {}
    }
    let bytes = tensor.len() * dtype.size();
    let is_packed = tensor.layout().is_contiguous() && tensor.device() == Device::Cpu;
    if is_packed
        && bytes > COPIED_BYTES
        && let Some(data) = tensor.view_mut().map(|view| view.address())
    {
        // SAFETY: nothing else holds these row-major elements, and their owner becomes the array's base.
        let array = unsafe { new_array(py, dtype, tensor.shape(), data)? };
        let owner = Bound::new(py, Memory(tensor))?;
        // SAFETY: the array has no base yet, and the call takes over the reference to the owner.
        let status = unsafe { PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_array_ptr(), owner.into_ptr()) };
        return if status == 0 { Ok(array.into_any()) } else { Err(PyErr::fetch(py)) };
    }
    // SAFETY: NumPy allocates the elements.
    let array = unsafe { new_array(py, dtype, tensor.shape(), ptr::null_mut())? };
    // SAFETY: `array` is a live array.
    let data = unsafe { (*array.as_array_ptr()).fields.data }.cast::<u8>();
    if is_packed {
        // SAFETY: the new array has room for exactly these bytes.
        unsafe { data.copy_from_nonoverlapping(tensor.view().as_bytes().or_raise()?.as_ptr(), bytes) };
    } else {
        let layout = Cow::Owned(Layout::contiguous(tensor.shape()));
        // SAFETY: the new array is aligned, row-major and not yet seen by anything else.
        let target = unsafe { TensorMut::from_raw(data, dtype, layout, Device::Cpu) };
        device::copy(py, cpu, &tensor.view(), target)?;
    }
    Ok(array.into_any())
}

/// A row-major array on `data`, or on new memory if that is null.
///
/// # Safety
/// `data`, unless null, is the array's alone for as long as it lives.
unsafe fn new_array<'py>(
    py: Python<'py>,
    dtype: DType,
    shape: &[usize],
    data: *mut u8,
) -> PyResult<Bound<'py, PyUntypedArray>> {
    let descriptor = descriptor(py, dtype)?.clone().into_dtype_ptr();
    let (rank, sizes) = (shape.len().try_into()?, shape.as_ptr().cast::<npy_intp>().cast_mut());
    let flags = if data.is_null() { 0 } else { NPY_ARRAY_WRITEABLE };
    // SAFETY: NumPy only reads the sizes, which it checks, and takes over the reference to the descriptor.
    unsafe {
        let class = get_type_object(py, NpyTypes::PyArray_Type);
        let (strides, parent) = (ptr::null_mut(), ptr::null_mut());
        let array =
            PY_ARRAY_API.PyArray_NewFromDescr(py, class, descriptor, rank, sizes, strides, data.cast(), flags, parent);
        Ok(Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked())
    }
}
