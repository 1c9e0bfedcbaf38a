//! ONNX's test layout: `model.onnx` beside folders `test_data_set_N` of files `input_N.pb` and `output_N.pb`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use prost::Message;
use saltus::onnx::read_tensor;
use saltus::shape::Kind;
use saltus::tensor::Sequence;
use saltus::{Port, Value};

use crate::text::named;

/// The fields that `SequenceProto` and `OptionalProto` are read through; they number them alike.
#[derive(Message)]
struct Container {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(bytes, repeated, tag = 3)]
    tensors: Vec<Vec<u8>>,
    #[prost(message, optional, boxed, tag = 5)]
    sequence: Option<Box<Container>>,
}

/// The entries of `folder` that are named `prefix` and a number, in the order of those numbers.
pub fn numbered(folder: &Path, prefix: &str) -> Result<Vec<PathBuf>> {
    let number = |path: &Path| path.file_stem()?.to_str()?.strip_prefix(prefix)?.parse::<usize>().ok();
    let paths = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = paths.with_context(named(folder))?;
    paths.retain(|path| number(path).is_some());
    paths.sort_by_key(|path| number(path));
    Ok(paths)
}

/// The data sets of a model's folder.
pub fn all(folder: &Path) -> Result<Vec<PathBuf>> {
    numbered(folder, "test_data_set_")
}

/// The name and value in a `.pb` file. The file does not say what kind of value it holds, but its port does.
pub fn read_value(bytes: Vec<u8>, port: Option<&Port>) -> Result<(String, Value)> {
    let Some(port) = port.filter(|port| port.kind != Kind::Tensor) else {
        let (name, tensor) = read_tensor(bytes)?;
        return Ok((name, tensor.into()));
    };
    let sequence = |tensors: Vec<Vec<u8>>| -> Result<Value> {
        let tensors = tensors.into_iter().map(|bytes| Ok(read_tensor(bytes)?.1)).collect::<Result<_>>()?;
        Ok(Sequence::new(port.dtype, tensors)?.into())
    };
    let mut container = Container::decode(&*bytes).context("not an ONNX sequence or optional")?;
    let value = match (port.kind, container.sequence) {
        (Kind::Sequence, _) => sequence(container.tensors)?,
        (_, Some(inner)) => sequence(inner.tensors)?,
        (_, None) => container.tensors.pop().map(read_tensor).transpose()?.map_or(Value::None, |read| read.1.into()),
    };
    Ok((container.name, value))
}
