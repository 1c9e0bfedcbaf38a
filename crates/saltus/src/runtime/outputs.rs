//! The results of a run.

use std::sync::Arc;

use crate::{Error, Port, Result, Tensor, Value};

/// The outputs of a run, in the model's order.
///
/// Tensors are row-major, except for a key/value cache that was handed over and has grown in place.
#[derive(Clone, Debug)]
pub struct Outputs {
    pub(super) ports: Arc<[Port]>,
    pub(super) values: Vec<Value>,
}

pub(super) fn output_index(ports: &[Port], name: &str) -> Result<usize> {
    let known = || ports.iter().map(|port| port.name.clone()).collect();
    let index = ports.iter().position(|port| port.name == name);
    index.ok_or_else(|| Error::UnknownOutput { name: name.into(), known: known() })
}

impl Outputs {
    /// An output of any kind.
    pub fn get(&self, name: &str) -> Result<&Value> {
        Ok(&self.values[output_index(&self.ports, name)?])
    }

    /// An output that is a tensor.
    pub fn tensor(&self, name: &str) -> Result<&Tensor> {
        self.get(name)?.tensor()
    }

    /// Each output's name and value.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.ports.iter().map(|port| port.name.as_str()).zip(&self.values)
    }

    /// The values alone.
    pub fn into_values(self) -> Vec<Value> {
        self.values
    }
}
