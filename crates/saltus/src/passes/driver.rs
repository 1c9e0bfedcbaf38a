//! Applies the rules until none fits, and checks what each one does.

use super::{FAMILIES, Patch, Rule, Stage, common, sizes};
use crate::graph::{Graph, Node};

/// A stage stops here even if rules still fit. Real graphs settle in two or three sweeps.
const MAX_SWEEPS: usize = 16;
/// How many rewrites a sweep may make for each node that it starts with.
const REWRITES_PER_NODE: usize = 16;

/// Rewrites `graph` into one that gives the same results faster.
pub(crate) fn optimise(graph: &mut Graph, accelerated: bool) {
    sizes::dissolve_shape_arithmetic(graph);
    for stage in [Stage::Simplify, Stage::Recognise, Stage::Compose, Stage::Fuse, Stage::Merge, Stage::Finish] {
        let applies = |rule: &&Rule| [stage, Stage::Simplify].contains(&rule.stage) && !(accelerated && rule.cpu_only);
        let rules: Vec<&Rule> = FAMILIES.iter().copied().flatten().filter(applies).collect();
        common::merge_equal_nodes(graph);
        for _ in 0..MAX_SWEEPS {
            if !sweep(graph, &rules) {
                break;
            }
        }
    }
}

/// Tries the rules on every node, inputs first, and straight away on the nodes that they add.
fn sweep(graph: &mut Graph, rules: &[&Rule]) -> bool {
    let mut pending: Vec<_> = graph.sorted_nodes().iter().rev().map(|node| node.id).collect();
    let (allowed, mut made) = (pending.len() * REWRITES_PER_NODE, 0);
    while let Some(id) = pending.pop().filter(|_| made < allowed) {
        let Some(node) = graph.node(id) else { continue };
        let mark = graph.mark();
        graph.stand_in_for(&node);
        if rules.iter().any(|rule| attempt(graph, rule, &node)) {
            made += 1;
            pending.extend(graph.nodes_since(mark).rev());
        }
    }
    made > 0
}

fn attempt(graph: &mut Graph, rule: &Rule, node: &Node) -> bool {
    let mark = graph.mark();
    let mut patch = Patch { graph, replacements: Vec::new() };
    let fits = (rule.apply)(&mut patch, node).is_some();
    let mut replacements = patch.replacements;
    if !fits && graph.mark() == mark {
        return false;
    }
    let keeps_types = replacements.iter().all(|&(old, new)| graph.fact(old).agrees_with(graph.fact(new)));
    debug_assert!(!fits || keeps_types, "rule {:?} changes a type or shape at node {:?}", rule.name, node.name);
    replacements.retain(|&(old, new)| fits && keeps_types && old != new && graph.uses(old) > 0);
    for &(old, new) in &replacements {
        if new.index() >= mark.1 {
            graph.inherit_shape(old, new);
        }
        graph.replace(old, new);
    }
    graph.prune_since(mark, replacements.iter().map(|&(old, _)| old));
    !replacements.is_empty()
}
