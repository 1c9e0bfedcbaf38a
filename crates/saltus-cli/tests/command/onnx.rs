//! Writes just enough of ONNX's protocol buffers to make small models.

use prost::encoding::{bytes, int64};

pub const FLOAT: i64 = 1;
pub const UINT8: i64 = 2;
pub const INT32: i64 = 6;
pub const STRING: i64 = 8;

fn field(tag: u32, contents: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoded = Vec::new();
    bytes::encode(tag, &contents.as_ref().to_vec(), &mut encoded);
    encoded
}

fn number(tag: u32, value: i64) -> Vec<u8> {
    let mut encoded = Vec::new();
    int64::encode(tag, &value, &mut encoded);
    encoded
}

fn entry(tag: u32, (key, value): (&str, &str)) -> Vec<u8> {
    field(tag, [field(1, key), field(2, value)].concat())
}

fn header(name: &str, shape: &[i64]) -> Vec<u8> {
    shape.iter().flat_map(|&size| number(1, size)).chain(number(2, FLOAT)).chain(field(8, name)).collect()
}

/// A float32 `TensorProto`.
pub fn tensor(name: &str, shape: &[i64], values: &[f32]) -> Vec<u8> {
    [header(name, shape), field(9, Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes())))].concat()
}

/// A float32 `TensorProto` whose elements are in another file.
pub fn external_tensor(name: &str, shape: &[i64], file: &str) -> Vec<u8> {
    [header(name, shape), entry(13, ("location", file)), number(14, 1)].concat()
}

#[derive(Default)]
pub struct Model {
    graph: Vec<u8>,
    properties: Vec<u8>,
}

impl Model {
    /// `y = x`.
    pub fn identity(dtype: i64, shape: &str) -> Self {
        Self::default().input("x", dtype, shape).node("Identity", &["x"], "y").output("y")
    }

    /// `shape` is sizes or their names, separated by spaces.
    pub fn input(self, name: &str, dtype: i64, shape: &str) -> Self {
        let dim = |dim: &str| field(1, dim.parse().map_or_else(|_| field(2, dim), |size| number(1, size)));
        let tensor = [number(1, dtype), field(2, Vec::from_iter(shape.split_whitespace().flat_map(dim)))].concat();
        self.add(11, [field(1, name), field(2, field(1, tensor))].concat())
    }

    pub fn output(self, name: &str) -> Self {
        self.add(12, field(1, name))
    }

    pub fn constant(self, tensor: Vec<u8>) -> Self {
        self.add(5, tensor)
    }

    /// The node is named as its output is.
    pub fn node(self, operator: &str, inputs: &[&str], output: &str) -> Self {
        let inputs = inputs.iter().flat_map(|input| field(1, input)).collect();
        self.add(1, [inputs, field(2, output), field(3, output), field(4, operator)].concat())
    }

    pub fn property(mut self, key: &str, value: &str) -> Self {
        self.properties.extend(entry(14, (key, value)));
        self
    }

    fn add(mut self, tag: u32, message: Vec<u8>) -> Self {
        self.graph.extend(field(tag, message));
        self
    }

    pub fn bytes(self) -> Vec<u8> {
        [number(1, 8), field(8, number(2, 17)), field(7, self.graph), self.properties].concat()
    }
}
