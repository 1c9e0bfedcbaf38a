//! Quantised operators that are a float operator between dequantisation and quantisation.

use super::{Dequantize, Granularity, Quantize, reshaped};
use crate::ops::math::{Binary, Cast};
use crate::ops::prelude::*;
use crate::ops::shape::Transpose;
use crate::ops::{Attribute, builtin};

/// The version of the standard operators whose attributes the quantised ones have.
const OPSET: i64 = 14;

/// Builds the standard operator `name` on these inputs, with the node's own attributes.
fn delegate(
    node: &mut NodeBuilder,
    (domain, name): (&str, &str),
    opset: i64,
    inputs: Vec<Option<ValueId>>,
) -> Result<Vec<ValueId>> {
    let operator = builtin().find(|operator| (operator.domain, operator.name) == (domain, name));
    let build = operator.ok_or_else(|| error!(Internal, "there is no operator {name}"))?.build;
    let own = (std::mem::replace(&mut node.inputs, inputs), std::mem::replace(&mut node.opset, opset));
    let outputs = build(node);
    (node.inputs, node.opset) = own;
    outputs
}

/// Adds the values of the codes in `slot`, which their scale and their zero point follow.
fn dequantised(node: &mut NodeBuilder, slot: usize) -> Result<Option<ValueId>> {
    let inputs = [slot, slot + 1, slot + 2].map(|slot| node.optional(slot));
    node.add(Dequantize(Granularity::TENSOR), inputs).map(Some)
}

/// Adds the codes of `values` by the scale in `slot` and the zero point after it, or else of the type of `like`.
pub(super) fn quantised(node: &mut NodeBuilder, values: ValueId, slot: usize, like: ValueId) -> Result<Vec<ValueId>> {
    let zero = node.optional(slot + 1);
    let op = Quantize { granularity: Granularity::along(-2), ..Quantize::to(node.fact(zero.unwrap_or(like)).dtype) };
    node.add_all(op, [Some(values), Some(node.input(slot)?), zero])
}

fn wrap(node: &mut NodeBuilder, name: &str, operands: usize, opset: i64) -> Result<Vec<ValueId>> {
    let inputs = (0..operands).map(|operand| dequantised(node, 3 * operand)).collect::<Result<_>>()?;
    let values = delegate(node, ("", name), opset, inputs)?[0];
    quantised(node, values, 3 * operands, node.input(0)?)
}

pub(super) fn elementwise(node: &mut NodeBuilder, name: &str, operands: usize) -> Result<Vec<ValueId>> {
    wrap(node, name, operands, OPSET)
}

pub(super) fn softmax(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let opset = node.required("opset")?;
    let axis = node.attribute_or("axis", -1)?;
    node.attributes.push(("axis", Attribute::Int(axis)));
    wrap(node, "Softmax", 1, opset)
}

pub(super) fn pool(node: &mut NodeBuilder, name: &str) -> Result<Vec<ValueId>> {
    in_either_order(node, &|node| wrap(node, name, 1, OPSET))
}

/// Builds an operator on images that may have their channels last.
pub(super) fn in_either_order(
    node: &mut NodeBuilder,
    build: &dyn Fn(&mut NodeBuilder) -> Result<Vec<ValueId>>,
) -> Result<Vec<ValueId>> {
    if !node.attribute_or("channels_last", false)? {
        return build(node);
    }
    let image = node.input(0)?;
    let Some(rank @ 3..) = node.fact(image).rank() else { bail!(Shape, "{} is not an image", node.fact(image)) };
    let to_first: Dims = [0, rank - 1].into_iter().chain(1..rank - 1).collect();
    node.inputs[0] = Some(node.add(Transpose::new(&to_first), [image])?);
    let result = build(node)?[0];
    node.add_all(Transpose::new(&Layout::channels_last_order(rank)), [result])
}

pub(super) fn concat(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let parts = (2..node.inputs.len()).step_by(3).map(|slot| dequantised(node, slot)).collect::<Result<_>>()?;
    let values = delegate(node, ("", "Concat"), OPSET, parts)?[0];
    quantised(node, values, 0, node.input(2)?)
}

pub(super) fn select(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let inputs = vec![node.optional(0), dequantised(node, 1)?, dequantised(node, 4)?];
    let values = delegate(node, ("", "Where"), OPSET, inputs)?[0];
    quantised(node, values, 7, node.input(1)?)
}

/// The weights are dequantised once, and the activations stay floats, which is nearer the model that was quantised.
pub(super) fn lstm(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let mut inputs: Vec<_> = (0..8).map(|slot| node.optional(slot)).collect();
    for (slot, parameters) in [(1, 8), (2, 10)] {
        let mut parameter = |slot: usize| {
            let floats = Cast::if_needed(node, node.input(slot)?, DType::F32)?;
            reshaped(node, floats, &[0, -1, 1])
        };
        let (scales, zeros) = (parameter(parameters)?, parameter(parameters + 1)?);
        let codes = node.add(Transpose::last_two(3), [node.input(slot)?])?;
        let codes = node.add(Cast::to(DType::F32), [codes])?;
        let centred = node.add(Binary::Sub, [codes, zeros])?;
        inputs[slot] = Some(node.add(Binary::Mul, [centred, scales])?);
    }
    delegate(node, ("", "LSTM"), OPSET, inputs)
}

pub(super) fn attention(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let mut values =
        |slots: [usize; 3]| node.add(Dequantize(Granularity::along(-1)), slots.map(|slot| node.optional(slot)));
    let operands = [Some(values([0, 3, 6])?), Some(values([1, 4, 7])?)];
    let inputs = operands.into_iter().chain([2, 5, 8].map(|slot| node.optional(slot))).collect();
    delegate(node, ("com.microsoft", "Attention"), 1, inputs)
}
