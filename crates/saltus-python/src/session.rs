//! A loaded model.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyString};
use saltus::runtime::StepReport;
use saltus::shape::Kind;
use saltus::{Device, Input, Port, PortDim, Precision, RunOptions, SessionOptions, Value};

use crate::array::Loans;
use crate::device;
use crate::error::{InvalidArgument, OrRaise};
use crate::held::HeldValue;
use crate::interrupt::{CancelToken, Signals};
use crate::value::{to_input, to_object};

/// A compiled model.
#[pyclass(frozen, module = "saltus._native")]
pub struct Session(saltus::Session);

#[pymethods]
impl Session {
    #[new]
    #[pyo3(signature = (model, *, threads, fast, rewrites, memory_limit, gpu))]
    fn new(
        model: &Bound<PyAny>,
        threads: usize,
        fast: bool,
        rewrites: bool,
        memory_limit: Option<usize>,
        gpu: Option<u16>,
    ) -> PyResult<Self> {
        let mut options = SessionOptions::new()
            .threads(threads)
            .precision(if fast { Precision::Fast } else { Precision::Full })
            .rewrites(rewrites)
            .memory_limit(memory_limit.unwrap_or(usize::MAX));
        if let Some(gpu) = gpu {
            options = options.device(device::backend(model.py(), gpu)?);
        }
        let session = if let Ok(bytes) = model.cast::<PyBytes>().map(|bytes| bytes.as_bytes()) {
            model.py().detach(|| options.load_bytes(bytes))
        } else {
            let path: PathBuf = model.extract()?;
            model.py().detach(|| options.load(path))
        };
        session.map(Self).or_raise()
    }

    #[getter]
    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyDict>>> {
        self.0.inputs().iter().map(|port| describe(py, port)).collect()
    }

    #[getter]
    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyDict>>> {
        self.0.outputs().iter().map(|port| describe(py, port)).collect()
    }

    #[getter]
    fn weight_files(&self) -> &[PathBuf] {
        &self.0.metadata().weight_files
    }

    /// The fields of ONNX Runtime's `ModelMetadata`.
    #[getter]
    fn metadata<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (metadata, fields) = (self.0.metadata(), PyDict::new(py));
        fields.set_item("producer_name", &metadata.producer_name)?;
        fields.set_item("graph_name", &metadata.graph_name)?;
        fields.set_item("domain", &metadata.domain)?;
        fields.set_item("description", &metadata.description)?;
        fields.set_item("graph_description", &metadata.graph_description)?;
        fields.set_item("version", metadata.version)?;
        fields.set_item("custom_metadata_map", &metadata.properties)?;
        Ok(fields)
    }

    /// Runs the model, and returns the named outputs, or all: as arrays, or else as `Value`s that are held
    /// on the CPU or, with `on_gpu`, on the session's GPU.
    #[pyo3(signature = (names, feed, cancel=None, timeout=None, hold=false, on_gpu=false, /))]
    fn run<'py>(
        &self,
        names: Option<&Bound<'py, PyAny>>,
        feed: &Bound<'py, PyAny>,
        cancel: Option<&Bound<'py, CancelToken>>,
        timeout: Option<f64>,
        hold: bool,
        on_gpu: bool,
    ) -> PyResult<Bound<'py, PyList>> {
        let py = feed.py();
        let wanted = names.map_or(Ok(Vec::new()), |names| self.output_indices(names))?;
        let mut loans = Loans::new(self.0.cpu());
        // SAFETY: `execute` uses the inputs up, and its results never borrow from them.
        let inputs = unsafe { self.inputs_of(feed, &mut loans)? };
        let outputs_on = self.0.backend().filter(|_| on_gpu).map_or(Device::Cpu, |backend| backend.device());
        let mut values = self.execute(py, inputs, cancel.map(|token| token.get().0.clone()), timeout, outputs_on)?;
        if !wanted.is_empty() {
            values = wanted.into_iter().map(|index| values[index].clone()).collect();
        }
        let results = PyList::empty(py);
        for value in values {
            match hold {
                true => results.append(HeldValue { value, is_result: true })?,
                false => results.append(to_object(py, value, self.0.cpu())?)?,
            }
        }
        Ok(results)
    }

    /// Runs the model once, and describes each step.
    fn profile<'py>(&self, feed: &Bound<'py, PyAny>) -> PyResult<Vec<Bound<'py, PyDict>>> {
        let mut loans = Loans::new(self.0.cpu());
        // SAFETY: the run uses the inputs up.
        let inputs = unsafe { self.inputs_of(feed, &mut loans)? };
        let named = self.0.inputs().iter().zip(inputs).filter_map(|(port, input)| Some((&port.name, input?)));
        let report = feed.py().detach(|| self.0.profile(named)).or_raise()?;
        let describe = |step: &StepReport| {
            let fields = PyDict::new(feed.py());
            fields.set_item("name", &step.name)?;
            fields.set_item("operator", &step.operator)?;
            fields.set_item("kernel", &step.kernel)?;
            fields.set_item("action", format!("{:?}", step.action).to_lowercase())?;
            fields.set_item("device", step.device.to_string())?;
            fields.set_item("seconds", step.time.as_secs_f64())?;
            fields.set_item("flops", step.flops)?;
            Ok(fields)
        };
        report.steps.iter().map(describe).collect()
    }
}

impl Session {
    fn output_indices(&self, names: &Bound<PyAny>) -> PyResult<Vec<usize>> {
        if names.is_instance_of::<PyString>() {
            return Err(InvalidArgument::new_err(format!("output names must be a list or None, not {names:?}")));
        }
        names.try_iter()?.map(|name| self.0.output_index(name?.extract()?).or_raise()).collect()
    }

    /// # Safety
    /// The inputs are dropped before `loans` is.
    unsafe fn inputs_of<'a, 'py>(
        &self,
        feed: &Bound<'py, PyAny>,
        loans: &mut Loans<'py>,
    ) -> PyResult<Vec<Option<Input<'a>>>> {
        let feed = match feed.cast::<PyDict>() {
            Ok(dict) => dict.clone(),
            Err(_) if feed.hasattr("keys")? => feed.py().get_type::<PyDict>().call1((feed,))?.cast_into()?,
            Err(_) => {
                let got = feed.get_type().name()?;
                return Err(InvalidArgument::new_err(format!("inputs must be a dict of arrays by name, not {got}")));
            }
        };
        let mut inputs = vec![None; self.0.inputs().len()];
        for (name, given) in feed.iter().filter(|(_, given)| !given.is_none()) {
            let index = self.0.input_index(name.extract()?).or_raise()?;
            let port = &self.0.inputs()[index];
            // SAFETY: the caller's promise.
            let input = unsafe { to_input(&given, port, loans) };
            inputs[index] = Some(input.map_err(|error| naming(feed.py(), error, port))?);
        }
        Ok(inputs)
    }

    fn execute(
        &self,
        py: Python,
        mut inputs: Vec<Option<Input>>,
        cancel: Option<saltus::CancelToken>,
        timeout: Option<f64>,
        outputs_on: Device,
    ) -> PyResult<Vec<Value>> {
        let allowed = timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).ok());
        let deadline = allowed.and_then(|allowed| Instant::now().checked_add(allowed));
        py.detach(|| {
            // Packed inputs get one plan, and so the same bits, however the caller's arrays are laid out.
            for input in inputs.iter_mut().flatten() {
                if let Input::Borrowed(view) = input
                    && !view.is_contiguous()
                    && view.device() == Device::Cpu
                {
                    *input = view.to_tensor(self.0.cpu()).or_raise()?.into();
                }
            }
            let signals = Signals::default();
            let options = RunOptions { cancel, deadline, should_stop: Some(&|| signals.poll()), outputs_on };
            let values = self.0.run_ordered(inputs, &mut [], &options);
            signals.finish()?;
            values.or_raise()
        })
    }
}

/// Says which input could not be converted.
fn naming(py: Python, error: PyErr, port: &Port) -> PyErr {
    if !error.is_instance_of::<pyo3::exceptions::PyException>(py) {
        return error;
    }
    let named = InvalidArgument::new_err(format!("input {:?}: expected {port}, but {}", port.name, error.value(py)));
    named.set_cause(py, Some(error));
    named
}

fn describe<'py>(py: Python<'py>, port: &Port) -> PyResult<Bound<'py, PyDict>> {
    let shape = PyList::empty(py);
    for dim in port.shape.iter().flatten() {
        match dim {
            PortDim::Fixed(size) => shape.append(size)?,
            PortDim::Named(name) => shape.append(name)?,
            PortDim::Unknown => shape.append(py.None())?,
        }
    }
    let fields = PyDict::new(py);
    fields.set_item("name", &port.name)?;
    fields.set_item("dtype", port.dtype.name())?;
    fields.set_item("shape", shape)?;
    fields.set_item("sequence", matches!(port.kind, Kind::Sequence | Kind::OptionalSequence))?;
    fields.set_item("optional", matches!(port.kind, Kind::OptionalTensor | Kind::OptionalSequence))?;
    fields.set_item("has_default", port.default.is_some())?;
    Ok(fields)
}
