//! Exporters compute shapes with long chains of Shape, Gather, Concat and the like. Each chain becomes one node
//! that reads the sizes where they first appear, so that it no longer holds on to the tensors in between.

use std::collections::{BTreeSet, HashMap};

use crate::graph::{Graph, ValueId};
use crate::ops::shape::Sizes;
use crate::shape::Symbol;

/// The first value that has each symbol as a size, and on which axis.
type Origins = HashMap<Symbol, (ValueId, usize)>;

pub(super) fn dissolve_shape_arithmetic(graph: &mut Graph) {
    let mut origins = Origins::new();
    graph.inputs().iter().for_each(|&input| note_origins(graph, input, &mut origins));
    let mut dissolved = Vec::new();
    for node in graph.sorted_nodes() {
        for &output in &node.outputs {
            dissolved
                .extend(expression(graph, output, &origins).map(|(op, inputs)| (node.clone(), output, op, inputs)));
            note_origins(graph, output, &mut origins);
        }
    }
    // Going backwards, the inner links of a chain are unused by the time they are reached.
    for (node, output, op, inputs) in dissolved.into_iter().rev() {
        if graph.uses(output) > 0 {
            graph.stand_in_for(&node);
            if let Ok(sizes) = graph.add(op, inputs) {
                graph.replace(output, sizes);
                graph.prune_since(graph.mark(), [output]);
            }
        }
    }
}

fn note_origins(graph: &Graph, value: ValueId, origins: &mut Origins) {
    for (axis, dim) in graph.fact(value).shape().unwrap_or_default().iter().enumerate() {
        if let Some(symbol) = dim.symbol() {
            origins.entry(symbol.clone()).or_insert((value, axis));
        }
    }
}

fn expression(graph: &Graph, value: ValueId, origins: &Origins) -> Option<(Sizes, Vec<ValueId>)> {
    let fact = graph.fact(value);
    let elements = fact.symbolic()?;
    let mut needed = BTreeSet::new();
    elements.iter().for_each(|dim| dim.for_each_symbol(&mut |symbol| _ = needed.insert(symbol.clone())));
    let located = needed.into_iter().map(|symbol| origins.get(&symbol).map(|&(value, axis)| (value, (symbol, axis))));
    let (inputs, symbols) = located.collect::<Option<(Vec<_>, Vec<_>)>>()?;
    Some((Sizes { dtype: fact.dtype, shape: fact.sizes()?, elements: elements.to_vec(), symbols }, inputs))
}
