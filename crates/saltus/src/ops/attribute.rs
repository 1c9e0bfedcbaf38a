//! The attributes of an ONNX node.

use crate::shape::Fact;
use crate::{DType, Tensor};

/// The value of an attribute.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the variants are ONNX's attribute types")]
pub enum Attribute {
    Int(i64),
    Float(f32),
    String(String),
    Tensor(Tensor),
    Type(Fact),
    Ints(Vec<i64>),
    Floats(Vec<f32>),
    Strings(Vec<String>),
    Graph,
}

/// A type that an attribute can be read as.
pub trait FromAttribute: Sized {
    /// What the attribute must be, for error messages.
    const EXPECTED: &str;

    /// The value, if the attribute is of that type.
    fn from_attribute(attribute: &Attribute) -> Option<Self>;
}

macro_rules! conversions {
    ($($type:ty, $expected:literal, $variant:ident($value:ident) => $converted:expr;)*) => {$(
        impl FromAttribute for $type {
            const EXPECTED: &str = $expected;

            fn from_attribute(attribute: &Attribute) -> Option<Self> {
                if let Attribute::$variant($value) = attribute { $converted } else { None }
            }
        }
    )*};
}

/// Sizes are capped so that sums and products of a few of them cannot overflow.
fn size(value: i64) -> Option<usize> {
    i32::try_from(value).ok()?.try_into().ok()
}

conversions! {
    i64, "an integer", Int(value) => Some(*value);
    bool, "0 or 1", Int(value) => Some(*value != 0);
    usize, "an integer from 0 to 2^31 - 1", Int(value) => size(*value);
    DType, "a supported element type", Int(value) => DType::from_onnx(*value).ok();
    f32, "a float", Float(value) => Some(*value);
    String, "a string", String(value) => Some(value.clone());
    Tensor, "a tensor", Tensor(value) => Some(value.clone());
    Fact, "a type", Type(value) => Some(value.clone());
    Vec<i64>, "a list of integers", Ints(values) => Some(values.clone());
    Vec<usize>, "a list of integers from 0 to 2^31 - 1", Ints(values) => values.iter().copied().map(size).collect();
    Vec<f32>, "a list of floats", Floats(values) => Some(values.clone());
    Vec<String>, "a list of strings", Strings(values) => Some(values.clone());
}
