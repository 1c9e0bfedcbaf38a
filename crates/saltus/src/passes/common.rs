//! Common subexpressions are computed once.

use std::collections::HashMap;
use std::sync::Arc;

use crate::graph::{Graph, Node};
use crate::shape::Fact;

/// How many different operators of one name on the same inputs are compared, which keeps the pass linear.
const MAX_CANDIDATES: usize = 32;

/// Merges equal small constants, and nodes that apply equal operators to the same inputs.
pub(super) fn merge_equal_nodes(graph: &mut Graph) {
    let mut constants = HashMap::new();
    let mut seen: HashMap<_, Vec<Arc<Node>>> = HashMap::new();
    for id in graph.sorted_nodes().into_iter().map(|node| node.id).collect::<Vec<_>>() {
        for input in graph.node(id).map(|node| node.inputs.clone()).into_iter().flatten().flatten() {
            let small = graph.constant(input).filter(|tensor| tensor.len() <= Fact::SMALL);
            let key = small.and_then(|t| Some((t.dtype(), t.shape().to_vec(), t.view().as_bytes().ok()?.to_vec())));
            if let Some(key) = key {
                graph.replace(input, *constants.entry(key).or_insert(input));
            }
        }
        let Some(node) = graph.node(id).filter(|node| node.op.is_deterministic()) else { continue };
        let candidates = seen.entry((node.op.name().to_owned(), node.inputs.clone())).or_default();
        match candidates.iter().find(|other| other.op.same_op(&*node.op)) {
            Some(twin) => node.outputs.iter().zip(&twin.outputs).for_each(|(&old, &new)| graph.replace(old, new)),
            None if candidates.len() < MAX_CANDIDATES => candidates.push(node),
            None => {}
        }
    }
    graph.prune_since((0, 0), []);
}
