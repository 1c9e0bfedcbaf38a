//! Puts nodes in an order in which they can run, since files do not always have them so.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

use super::proto;
use crate::Result;

/// The names that a node reads: its inputs, and what its nested graphs take from outside.
fn reads(node: &proto::Node) -> Vec<&str> {
    let mut names: Vec<&str> = node.input.iter().map(String::as_str).collect();
    for body in node.bodies() {
        let defined: HashSet<&str> = (body.node.iter().flat_map(|node| &node.output))
            .chain(body.input.iter().map(|input| &input.name))
            .chain(body.initializer.iter().map(|tensor| &tensor.name))
            .map(String::as_str)
            .collect();
        let read = body.node.iter().flat_map(reads).chain(body.output.iter().map(|output| output.name.as_str()));
        names.extend(read.filter(|name| !defined.contains(name)));
    }
    names
}

/// The nodes, each after those that it reads from, and otherwise in the file's order.
pub fn sorted(nodes: &[proto::Node]) -> Result<Vec<&proto::Node>> {
    let mut producers = HashMap::new();
    for (index, node) in nodes.iter().enumerate() {
        for name in node.output.iter().filter(|name| !name.is_empty()) {
            ensure!(producers.insert(name.as_str(), index).is_none(), InvalidModel, "two nodes define {name:?}");
        }
    }
    let mut waiting = vec![0usize; nodes.len()];
    let mut readers = vec![Vec::new(); nodes.len()];
    for (index, node) in nodes.iter().enumerate() {
        for &producer in reads(node).iter().filter_map(|name| producers.get(name)) {
            waiting[index] += 1;
            readers[producer].push(index);
        }
    }
    let mut ready: BinaryHeap<_> = (0..nodes.len()).filter(|&index| waiting[index] == 0).map(Reverse).collect();
    let mut sorted = Vec::with_capacity(nodes.len());
    while let Some(Reverse(index)) = ready.pop() {
        sorted.push(&nodes[index]);
        for &reader in &readers[index] {
            waiting[reader] -= 1;
            ready.extend((waiting[reader] == 0).then_some(Reverse(reader)));
        }
    }
    match waiting.iter().position(|&count| count > 0) {
        Some(stuck) => bail!(InvalidModel, "the graph has a cycle, which node {:?} depends on", nodes[stuck].label()),
        None => Ok(sorted),
    }
}
