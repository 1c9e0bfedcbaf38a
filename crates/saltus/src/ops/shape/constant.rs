//! Constant and ConstantOfShape.

use super::Expand;
use crate::ops::prelude::*;

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let forms = [
        node.attribute::<Tensor>("value")?,
        node.attribute::<Tensor>("sparse_value")?,
        node.attribute::<f32>("value_float")?.map(Tensor::scalar),
        node.attribute::<i64>("value_int")?.map(Tensor::scalar),
        node.attribute::<String>("value_string")?.map(Tensor::scalar),
        node.attribute::<Vec<f32>>("value_floats")?.map(Tensor::vector),
        node.attribute::<Vec<i64>>("value_ints")?.map(Tensor::vector),
        node.attribute::<Vec<String>>("value_strings")?.map(Tensor::vector),
    ];
    let mut given = forms.into_iter().flatten();
    match (given.next(), given.next()) {
        (Some(tensor), None) => Ok(vec![node.constant(tensor)]),
        _ => bail!(InvalidModel, "exactly one value attribute is required"),
    }
}

pub(super) fn build_of_shape(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let value = node.attribute_or("value", Tensor::scalar(0f32))?.reshape(&[])?;
    let inputs = [node.constant(value), node.input(0)?];
    node.add_all(Expand, inputs)
}
