//! FlexAttention: attention with nested graphs that change the scores or the weights.

use std::collections::HashMap;

use super::Attention;
use super::standard::attend;
use super::written_out::{grouped_product, scaled_scores, weights_of};
use crate::ops::Nested;
use crate::ops::math::Cast;
use crate::ops::prelude::*;

const MODIFIERS: [&str; 2] = ["score_mod", "prob_mod"];

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let (scale, dtype) = (node.attribute("scale")?, node.fact(node.input(0)?).dtype);
    let precision = node.attribute_or("softmax_precision", if dtype == DType::F64 { dtype } else { DType::F32 })?;
    let modifiers = MODIFIERS.map(|name| node.attributes.iter().any(|(other, _)| *other == name).then_some(name));
    if modifiers == [None; 2] {
        return attend(
            node,
            Attention { scale, ..Attention::default() },
            vec![Some(node.input(0)?), Some(node.input(1)?), Some(node.input(2)?)],
            None,
        );
    }
    let mut converted = |slot| Cast::if_needed(node, node.input(slot)?, precision);
    let (query, key, value) = (converted(0)?, converted(1)?, converted(2)?);
    let scores = scaled_scores(node, query, key, scale)?;
    let scores = modifiers[0].map_or(Ok(scores), |name| modified(node, name, scores))?;
    let weights = weights_of(node, scores)?;
    let weights = modifiers[1].map_or(Ok(weights), |name| modified(node, name, weights))?;
    let output = grouped_product(node, weights, value)?;
    Ok(vec![Cast::if_needed(node, output, dtype)?])
}

/// Copies the graph in an attribute into the outer one, with `input` as its input.
fn modified(node: &mut NodeBuilder, attribute: &str, input: ValueId) -> Result<ValueId> {
    let fact = node.fact(input).outline();
    let Nested { graph: body, captures } = node.importer.nest(attribute, &[fact])?;
    let &[output] = body.outputs() else { bail!(InvalidModel, "{attribute} must have one output") };
    let graph = node.importer.graph_mut().0;
    let mut outer: HashMap<_, _> = body.inputs().iter().copied().zip([input].into_iter().chain(captures)).collect();
    let nodes = body.sorted_nodes();
    for value in nodes.iter().flat_map(|inner| inner.inputs.iter().flatten()).chain([&output]) {
        if let Some(tensor) = body.constant(*value) {
            outer.entry(*value).or_insert_with(|| graph.add_constant(tensor.clone()));
        }
    }
    for inner in nodes {
        let inputs = inner.inputs.iter().map(|input| input.map(|input| outer[&input])).collect();
        outer.extend(inner.outputs.iter().copied().zip(graph.add_node(inner.op.clone(), inputs)?));
    }
    Ok(outer[&output])
}
