//! Files of named tensors in the safetensors format.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensorError, SafeTensors};

use crate::{Cpu, DType, Error, Result, Tensor};

/// The types that both sides store alike.
const TYPES: [(DType, Dtype); 18] = [
    (DType::Bool, Dtype::BOOL),
    (DType::F8E4M3FN, Dtype::F8_E4M3),
    (DType::F8E4M3FNUZ, Dtype::F8_E4M3FNUZ),
    (DType::F8E5M2, Dtype::F8_E5M2),
    (DType::F8E5M2FNUZ, Dtype::F8_E5M2FNUZ),
    (DType::F8E8M0, Dtype::F8_E8M0),
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
    (DType::I8, Dtype::I8),
    (DType::I16, Dtype::I16),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::U8, Dtype::U8),
    (DType::U16, Dtype::U16),
    (DType::U32, Dtype::U32),
    (DType::U64, Dtype::U64),
];

fn invalid(cause: SafeTensorError) -> Error {
    error!(Value, "invalid safetensors: {cause}")
}

/// Reads every tensor of a file, by name.
pub fn load(path: impl AsRef<Path>) -> Result<BTreeMap<String, Tensor>> {
    let path = path.as_ref();
    from_bytes(&fs::read(path).map_err(Error::io(path))?).map_err(|error| error.in_file(path))
}

/// Writes a file. See [`to_bytes`].
pub fn save<'a>(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
) -> Result<()> {
    fs::write(&path, to_bytes(tensors)?).map_err(Error::io(path.as_ref()))
}

/// Reads every tensor, by name.
pub fn from_bytes(bytes: &[u8]) -> Result<BTreeMap<String, Tensor>> {
    let read = |(name, view): (&str, TensorView)| {
        let Some((dtype, _)) = TYPES.iter().find(|(_, stored)| *stored == view.dtype()) else {
            bail!(Unsupported, "tensor {name:?} holds {:?}, which is not supported", view.dtype());
        };
        Ok((name.to_owned(), Tensor::from_bytes(*dtype, view.shape(), view.data())?))
    };
    SafeTensors::deserialize(bytes).map_err(invalid)?.iter().map(read).collect()
}

/// Writes tensors in main memory under distinct names. The format has no strings, and types under 8 bits are refused.
pub fn to_bytes<'a>(tensors: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>) -> Result<Vec<u8>> {
    let mut row_major = BTreeMap::new();
    for (name, tensor) in tensors {
        let name = name.as_ref();
        let earlier = row_major.insert(name.to_owned(), tensor.contiguous(Cpu::serial())?);
        ensure!(earlier.is_none(), Value, "two tensors are named {name:?}");
    }
    serialize(&row_major)
}

fn serialize(row_major: &BTreeMap<String, Tensor>) -> Result<Vec<u8>> {
    let mut views = Vec::new();
    for (name, tensor) in row_major {
        let Some((_, stored)) = TYPES.iter().find(|(dtype, _)| *dtype == tensor.dtype()) else {
            bail!(Unsupported, "tensor {name:?} holds {}, which cannot be saved as safetensors", tensor.dtype());
        };
        views
            .push((name, TensorView::new(*stored, tensor.shape().into(), tensor.view().as_bytes()?).map_err(invalid)?));
    }
    safetensors::serialize(views, None).map_err(invalid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_listed_type_comes_back() {
        let matrix = Tensor::new(vec![1f32, 2.0, 4.0, 8.0], &[2, 2]).unwrap();
        let cast = |(dtype, _): (DType, _)| {
            let tensor = matrix.cast(dtype, Cpu::serial()).unwrap();
            (dtype.to_string(), tensor.relaid(tensor.layout.swap_axes(0, 1)))
        };
        let tensors = BTreeMap::from(TYPES.map(cast));
        let bytes = to_bytes(&tensors).unwrap();
        assert_eq!(from_bytes(&bytes).unwrap(), tensors);
        assert!(from_bytes(&bytes[..bytes.len() - 1]).is_err());
    }

    #[test]
    fn strings_and_repeated_names_are_refused() {
        assert!(to_bytes([("text", &Tensor::scalar(String::new()))]).is_err());
        assert!(to_bytes([("x", &Tensor::scalar(1)), ("x", &Tensor::scalar(2))]).is_err());
    }
}
