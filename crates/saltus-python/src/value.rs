//! Between Python objects and the values of a model.

use numpy::PyUntypedArray;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use saltus::shape::Kind;
use saltus::tensor::Sequence;
use saltus::{Cpu, Input, Port, Value};

use crate::array::{Loans, to_array};
use crate::error::OrRaise;
use crate::held::HeldValue;

/// The value as an array, a list of arrays or `None`.
pub fn to_object<'py>(py: Python<'py>, value: Value, cpu: Cpu) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Value::Tensor(tensor) => to_array(py, tensor, cpu),
        Value::Sequence(sequence) => {
            let tensors = sequence.tensors().to_vec();
            // With the sequence gone, its tensors may be the only holders of their memory.
            drop(sequence);
            let arrays: Vec<_> =
                tensors.into_iter().map(|tensor| to_array(py, tensor, cpu)).collect::<PyResult<_>>()?;
            Ok(PyList::new(py, arrays)?.into_any())
        }
        Value::None => Ok(py.None().into_bound(py)),
    }
}

/// What the caller gave for `port` as an input.
///
/// # Safety
/// The result is dropped before `loans` is.
pub unsafe fn to_input<'a, 'py>(given: &Bound<'py, PyAny>, port: &Port, loans: &mut Loans<'py>) -> PyResult<Input<'a>> {
    if let Ok(array) = given.cast::<PyUntypedArray>() {
        // SAFETY: the caller's promise.
        return unsafe { loans.borrow(array, port.dtype) };
    }
    if let Ok(held) = given.cast::<HeldValue>() {
        // SAFETY: the caller's promise.
        return Ok(unsafe { loans.borrow_held(held) });
    }
    let takes_sequence = matches!(port.kind, Kind::Sequence | Kind::OptionalSequence);
    if takes_sequence && (given.is_instance_of::<PyList>() || given.is_instance_of::<PyTuple>()) {
        let item_port = Port { kind: Kind::Tensor, ..port.clone() };
        let tensor = |item: PyResult<Bound<'py, PyAny>>| {
            // SAFETY: the input is copied at once.
            let input = unsafe { to_input(&item?, &item_port, loans)? };
            input.into_value(Cpu::serial()).and_then(Value::into_tensor).or_raise()
        };
        let tensors: Vec<_> = given.try_iter()?.map(tensor).collect::<PyResult<_>>()?;
        let dtype = tensors.first().map_or(port.dtype, |first| first.dtype());
        return Ok(Sequence::new(dtype, tensors).or_raise()?.into());
    }
    let values = given.py().import("saltus._values")?;
    let plain = values.call_method1("plain_input", (given, port.dtype.name()))?;
    // SAFETY: the caller's promise.
    unsafe { to_input(&plain, port, loans) }
}
