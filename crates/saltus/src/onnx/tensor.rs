//! Tensors as ONNX stores them.

use bytes::Bytes;
use prost::Message;
use saltus_kernels::{Cpu, Layout};

use super::proto;
use super::weights::Weights;
use crate::tensor::{Source, Storage, byte_size, system_memory};
use crate::{DType, Error, Result, Tensor};

const EXTERNAL: i32 = 1;

/// Reads a serialised `TensorProto`, such as a `.pb` file of ONNX's test layout, and returns its name too.
pub fn read_tensor(bytes: impl Into<Vec<u8>>) -> Result<(String, Tensor)> {
    let stored = proto::Tensor::decode(Bytes::from(bytes.into()))
        .map_err(|problem| error!(InvalidModel, "not an ONNX tensor: {problem}"))?;
    let tensor = dense(&stored, &Weights::default())?;
    Ok((stored.name, tensor))
}

fn naming(name: &str) -> impl FnOnce(Error) -> Error {
    move |error| match error {
        Error::InvalidModel(why) | Error::Shape(why) => error!(InvalidModel, "tensor {name:?}: {why}"),
        other => other,
    }
}

fn layout(dims: &[i64]) -> Result<Layout> {
    let shape: Result<Vec<usize>, _> = dims.iter().map(|&size| size.try_into()).collect();
    let shape = shape.map_err(|_| error!(InvalidModel, "its shape {dims:?} has a negative size"))?;
    crate::shape::Fact::new(DType::U8, dims.iter().copied()).check()?;
    Ok(Layout::contiguous(&shape))
}

/// A stored tensor. Large ones are not read until they are used.
pub(super) fn dense(stored: &proto::Tensor, weights: &Weights) -> Result<Tensor> {
    decode(stored, weights).map_err(naming(&stored.name))
}

fn decode(stored: &proto::Tensor, weights: &Weights) -> Result<Tensor> {
    let (dtype, layout) = (DType::from_onnx(stored.data_type.into())?, layout(&stored.dims)?);
    let shape = layout.shape();
    if dtype == DType::String {
        return Tensor::new(stored.string_data.iter().map(|bytes| proto::text(bytes)).collect(), shape);
    }
    let needed = layout.len().saturating_mul(dtype.bits()).div_ceil(8);
    let source = match &stored.raw_data {
        _ if stored.data_location == EXTERNAL => weights.external(&stored.external_data, needed)?,
        Some(raw) if !raw.is_empty() => weights.embedded(raw),
        // The one typed field that is not the packed bytes, entry by entry.
        _ if dtype.bits() == 6 => return Tensor::from_bytes(dtype, shape, &typed_bytes(stored, dtype)),
        _ => Source::Memory(typed_bytes(stored, dtype).into()),
    };
    ensure!(
        source.len() == needed,
        InvalidModel,
        "{dtype}{shape:?} takes {needed} bytes, but it holds {}",
        source.len()
    );
    byte_size(dtype, layout.len(), system_memory())?;
    match source {
        _ if dtype.bits() < 8 => Tensor::from_bytes(dtype, shape, &unpack(&source.read()?, dtype.bits(), layout.len())),
        Source::Memory(bytes) => Tensor::from_bytes(dtype, shape, &bytes),
        _ if dtype == DType::Bool => Tensor::from_bytes(dtype, shape, &source.read()?),
        _ => Ok(Tensor { storage: Storage::unread(source), dtype, layout }),
    }
}

/// The bytes of a tensor that is stored in one of the typed fields.
fn typed_bytes(stored: &proto::Tensor, dtype: DType) -> Vec<u8> {
    let width = dtype.size();
    match dtype {
        DType::F32 => bytemuck::cast_slice(&stored.float_data).to_vec(),
        DType::F64 => bytemuck::cast_slice(&stored.double_data).to_vec(),
        DType::I64 => bytemuck::cast_slice(&stored.int64_data).to_vec(),
        DType::U32 | DType::U64 => {
            stored.uint64_data.iter().flat_map(|x| x.to_le_bytes().into_iter().take(width)).collect()
        }
        _ => stored.int32_data.iter().flat_map(|x| x.to_le_bytes().into_iter().take(width)).collect(),
    }
}

/// One byte for each of `len` fields of `bits` bits, which lie lowest first. Higher bits hold what follows.
fn unpack(packed: &[u8], bits: usize, len: usize) -> Vec<u8> {
    let field = |start: usize| {
        let pair = [packed[start / 8], packed.get(start / 8 + 1).copied().unwrap_or(0)];
        (u16::from_le_bytes(pair) >> (start % 8)) as u8
    };
    (0..len).map(|index| field(index * bits)).collect()
}

/// A sparse tensor, made dense.
pub(super) fn sparse(stored: &proto::SparseTensor, weights: &Weights) -> Result<Tensor> {
    scatter(stored, weights).map_err(naming(stored.name()))
}

fn scatter(stored: &proto::SparseTensor, weights: &Weights) -> Result<Tensor> {
    let (Some(values), Some(indices)) = (&stored.values, &stored.indices) else {
        bail!(InvalidModel, "it lacks its values or its indices");
    };
    let (values, indices, layout) = (decode(values, weights)?, decode(indices, weights)?, layout(&stored.dims)?);
    let flat = [layout.len()];
    let sizes = if indices.rank() == 1 { &flat } else { layout.shape() };
    let coordinates = indices.cast(DType::I64, Cpu::serial())?;
    let fits = !sizes.is_empty() && Some(coordinates.len()) == values.len().checked_mul(sizes.len());
    ensure!(fits, InvalidModel, "it has {} values, but indices of shape {:?}", values.len(), indices.shape());
    let mut tensor = Tensor::zeros(values.dtype(), layout.shape())?;
    let output = tensor.view_mut().expect("a new tensor is not shared");
    dispatch_width!(values.dtype(), T => {
        let output = output.into_bits::<T>()?;
        for (index, value) in coordinates.as_slice::<i64>()?.chunks(sizes.len()).zip(values.view().as_bits::<T>()?) {
            let position = index.iter().zip(sizes).try_fold(0, |position, (&entry, &size)| {
                usize::try_from(entry).ok().filter(|&entry| entry < size).map(|entry| position * size + entry)
            });
            let Some(position) = position else { bail!(InvalidModel, "index {index:?} is out of range for {sizes:?}") };
            output[position].clone_from(value);
        }
    });
    Ok(tensor)
}
