//! From ONNX's recurrent nodes to a [`Recurrent`].

use super::{Cell, Direction, GateFunction, Recurrent};
use crate::ops::math::{Activation, Cast};
use crate::ops::prelude::*;
use crate::ops::shape::Transpose;

pub(super) fn build_gru(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let resets_product = node.attribute_or("linear_before_reset", false)?;
    build(node, Cell::Gru { resets_product }, node.inputs())
}

/// Adds an LSTM with the node's attributes, on inputs in the standard operator's slots.
pub(crate) fn build_lstm(node: &mut NodeBuilder, inputs: Vec<Option<ValueId>>) -> Result<Vec<ValueId>> {
    let couples_gates = node.attribute_or("input_forget", false)?;
    build(node, Cell::Lstm { couples_gates }, inputs)
}

fn functions(node: &mut NodeBuilder, cell: Cell, directions: usize) -> Result<Vec<GateFunction>> {
    let defaults = [Activation::Sigmoid, Activation::Tanh, Activation::Tanh].map(GateFunction::from);
    let defaults = &defaults[usize::from(cell == Cell::Plain)..][..cell.functions()];
    let alphas = node.attribute_or("activation_alpha", Vec::new())?;
    let betas = node.attribute_or("activation_beta", Vec::new())?;
    let mut listed = GateFunction::listed(&node.attribute_or("activations", Vec::new())?, &alphas, &betas)?;
    // The default of an RNN, which exporters write out, names a function for both directions.
    listed.truncate(defaults.len() * directions);
    Ok(if listed.is_empty() { defaults.repeat(directions) } else { listed })
}

pub(super) fn build(node: &mut NodeBuilder, cell: Cell, mut inputs: Vec<Option<ValueId>>) -> Result<Vec<ValueId>> {
    let choices =
        [("forward", Direction::Forward), ("reverse", Direction::Reverse), ("bidirectional", Direction::Both)];
    let direction = node.choice("direction", &choices)?;
    let functions = functions(node, cell, direction.count())?;
    let op = Recurrent { cell, direction, functions, clip: node.attribute("clip")? };
    let is_batch_first = node.attribute_or("layout", false)?;
    node.ignore("output_sequence");

    inputs.resize(Recurrent::PEEPHOLES + 1, None);
    let size = inputs[Recurrent::RECURRENCE].and_then(|recurrence| node.fact(recurrence).size(-1));
    if let Some((stated, size)) = node.attribute::<usize>("hidden_size")?.zip(size) {
        ensure!(stated == size, Shape, "hidden_size is {stated}, but the recurrence weights are for {size}");
    }
    if let Some(lengths) = &mut inputs[Recurrent::LENGTHS] {
        *lengths = Cast::if_needed(node, *lengths, DType::I32)?;
    }
    for slot in [0, Recurrent::HIDDEN, Recurrent::MEMORY].into_iter().filter(|_| is_batch_first) {
        inputs[slot] = inputs[slot].map(|input| node.add(Transpose::new(&[1, 0, 2]), [input])).transpose()?;
    }
    let mut outputs = node.add_all(op, inputs)?;
    for (index, output) in outputs.iter_mut().enumerate().filter(|_| is_batch_first) {
        *output = node.add(Transpose::new(if index == 0 { &[2, 0, 1, 3] } else { &[1, 0, 2] }), [*output])?;
    }
    Ok(outputs)
}
