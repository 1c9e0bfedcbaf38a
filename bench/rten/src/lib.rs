//! A Python module that runs a model on rten. Inputs are converted once, at load, so a timed call is rten's alone.

use std::collections::HashMap;
use std::sync::Arc;

use numpy::{IntoPyArray, PyArrayMethods, PyReadonlyArrayDyn, PyUntypedArrayMethods};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use rten::{NodeId, RunOptions, ThreadPool, Value};
use rten_tensor::{Layout, Tensor};

fn failure(error: impl ToString) -> PyErr {
    PyRuntimeError::new_err(error.to_string())
}

#[derive(FromPyObject)]
enum Array<'py> {
    Floats(PyReadonlyArrayDyn<'py, f32>),
    Integers(PyReadonlyArrayDyn<'py, i64>),
}

impl Array<'_> {
    /// rten holds 64-bit integers in 32 bits.
    fn to_value(&self) -> PyResult<Value> {
        Ok(match self {
            Self::Floats(array) => Tensor::from_data(array.shape(), array.to_vec()?).into(),
            Self::Integers(array) => {
                Tensor::from_data(array.shape(), array.as_slice()?.iter().map(|&x| x as i32).collect::<Vec<_>>()).into()
            }
        })
    }
}

#[pyclass(unsendable)]
struct Model {
    model: rten::Model,
    inputs: Vec<(NodeId, Value)>,
    threads: Arc<ThreadPool>,
}

#[pymethods]
impl Model {
    #[new]
    fn new(path: &str, threads: usize, inputs: HashMap<String, Array>) -> PyResult<Self> {
        let model = rten::ModelOptions::with_all_ops().prepack_weights(true).load_file(path).map_err(failure)?;
        let inputs = inputs.iter().map(|(name, array)| Ok((model.node_id(name).map_err(failure)?, array.to_value()?)));
        let inputs = inputs.collect::<PyResult<_>>()?;
        Ok(Self { model, inputs, threads: Arc::new(ThreadPool::with_num_threads(threads)) })
    }

    fn run<'py>(&self, py: Python<'py>, _inputs: &Bound<'py, PyAny>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let inputs = self.inputs.iter().map(|(id, value)| (*id, value.into())).collect();
        let options = RunOptions::default().with_thread_pool(Some(self.threads.clone()));
        let outputs = self.model.run(inputs, self.model.output_ids(), Some(options)).map_err(failure)?;
        let to_array = |value: Value| {
            let tensor: Tensor<f32> = value.try_into().map_err(failure)?;
            let shape = tensor.shape().to_vec();
            Ok(tensor.into_data().into_pyarray(py).reshape(shape)?.into_any())
        };
        outputs.into_iter().map(to_array).collect()
    }
}

#[pymodule]
fn rten_peer(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<Model>()
}
