//! Nodes, values, and the ways to build and edit them.

use std::collections::BTreeSet;
use std::sync::Arc;

use saltus_kernels::Cpu;

use super::{Context, Op, evaluate, infer_checked};
use crate::shape::Fact;
use crate::{Result, Tensor, Value};

/// How many more elements than it reads one folded node may make.
const FOLD_GROWTH: usize = 1 << 20;
/// The same, for all nodes of a graph together.
const TOTAL_FOLD_GROWTH: usize = 1 << 26;

/// Names a value of one [`Graph`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ValueId(u32);

/// Names a node of one [`Graph`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(u32);

impl ValueId {
    /// A small number that no other value of the graph has.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// An operator applied to values.
#[derive(Clone, Debug)]
pub struct Node {
    /// The node itself.
    pub id: NodeId,
    /// The name of the model's node that it comes from.
    pub name: Arc<str>,
    /// What it computes.
    pub op: Arc<dyn Op>,
    /// Its inputs by slot; an optional one may be left out.
    pub inputs: Vec<Option<ValueId>>,
    /// Its outputs.
    pub outputs: Vec<ValueId>,
    /// Nodes run in this order as far as their inputs allow, which keeps the model's own short lifetimes.
    position: u32,
}

impl Node {
    /// The input in `slot`, if it is present.
    pub fn input(&self, slot: usize) -> Option<ValueId> {
        *self.inputs.get(slot)?
    }

    /// The first output.
    pub fn output(&self) -> ValueId {
        self.outputs[0]
    }
}

#[derive(Clone, Debug)]
struct ValueInfo {
    name: Option<Arc<str>>,
    fact: Fact,
    producer: Option<NodeId>,
    readers: BTreeSet<(NodeId, u32)>,
    output_slots: Vec<usize>,
}

/// A computation: pure nodes between inputs, constants and outputs. It is the one representation from import to plan.
///
/// Adding a node infers its outputs, and computes them at once if its inputs are constant.
#[derive(Clone, Debug)]
pub struct Graph {
    nodes: Vec<Option<Arc<Node>>>,
    values: Vec<ValueInfo>,
    inputs: Vec<ValueId>,
    outputs: Vec<ValueId>,
    /// The name, and the position if not the last, that new nodes get.
    origin: (Arc<str>, Option<u32>),
    fold_growth: usize,
    pub(crate) cpu: Cpu,
}

impl Default for Graph {
    fn default() -> Self {
        Self::new(Cpu::serial())
    }
}

impl Graph {
    /// An empty graph, whose constants are folded on `cpu`.
    pub fn new(cpu: Cpu) -> Self {
        let (nodes, values, inputs, outputs) = Default::default();
        Self { nodes, values, inputs, outputs, origin: ("".into(), None), fold_growth: 0, cpu }
    }

    fn add_value(&mut self, fact: Fact, producer: Option<NodeId>) -> ValueId {
        self.values.push(ValueInfo { name: None, fact, producer, readers: BTreeSet::new(), output_slots: Vec::new() });
        ValueId(self.values.len() as u32 - 1)
    }

    /// Adds an input.
    pub fn add_input(&mut self, name: &str, fact: Fact) -> ValueId {
        let value = self.add_value(fact, None);
        self.set_name(value, name);
        self.inputs.push(value);
        value
    }

    /// Adds a constant.
    #[inline(never)]
    pub fn add_constant(&mut self, tensor: Tensor) -> ValueId {
        self.add_value(tensor.into(), None)
    }

    /// Makes `value` the next output.
    pub fn add_output(&mut self, value: ValueId) {
        self.values[value.index()].output_slots.push(self.outputs.len());
        self.outputs.push(value);
    }

    /// Adds a node with one output.
    pub fn add(
        &mut self,
        op: impl Op,
        inputs: impl IntoIterator<Item = impl Into<Option<ValueId>>>,
    ) -> Result<ValueId> {
        Ok(self.add_node(Arc::new(op), inputs.into_iter().map(Into::into).collect())?[0])
    }

    /// Adds a node, and returns its outputs.
    #[inline(never)]
    pub fn add_node(&mut self, op: Arc<dyn Op>, inputs: Vec<Option<ValueId>>) -> Result<Vec<ValueId>> {
        let mut facts = infer_checked(&*op, &self.facts(&inputs))?;
        if let Some(folded) = self.fold(&*op, &inputs, &facts) {
            facts = folded;
        }
        if facts.iter().all(|fact| fact.constant().is_some()) {
            return Ok(facts.into_iter().map(|fact| self.add_value(fact, None)).collect());
        }
        let id = NodeId(self.nodes.len() as u32);
        for (slot, input) in inputs.iter().enumerate() {
            if let Some(input) = input {
                self.values[input.index()].readers.insert((id, slot as u32));
            }
        }
        let computed = |fact: Fact| if fact.constant().is_some() { fact.outline() } else { fact };
        let outputs: Vec<_> = facts.into_iter().map(|fact| self.add_value(computed(fact), Some(id))).collect();
        let (name, position) = (self.origin.0.clone(), self.origin.1.unwrap_or(id.0));
        self.nodes.push(Some(Arc::new(Node { id, name, op, inputs, outputs: outputs.clone(), position })));
        Ok(outputs)
    }

    /// The outputs as constants, unless they would take too much memory. A failure is left to happen in a run,
    /// since the node may be in a branch that is never taken.
    fn fold(&mut self, op: &dyn Op, inputs: &[Option<ValueId>], outputs: &[Fact]) -> Option<Vec<Fact>> {
        if !op.is_foldable() || outputs.iter().all(|fact| fact.constant().is_some()) {
            return None;
        }
        let constants: Vec<Option<&Tensor>> = inputs
            .iter()
            .map(|input| input.map_or(Some(None), |v| self.constant(v).map(Some)))
            .collect::<Option<_>>()?;
        let read: usize = constants.iter().flatten().map(|tensor| tensor.len().min(tensor.layout().span())).sum();
        let made = outputs.iter().fold(0usize, |total, fact| total.saturating_add(fact.len().unwrap_or(0)));
        let growth = made.saturating_sub(read);
        if growth > FOLD_GROWTH || self.fold_growth + growth > TOTAL_FOLD_GROWTH {
            return None;
        }
        let context = Context { memory_limit: (read + FOLD_GROWTH) * size_of::<String>(), ..Context::new(self.cpu) };
        let results = evaluate(op, constants.iter().map(|tensor| tensor.cloned().map(Into::into)), &context).ok()?;
        self.fold_growth += growth;
        results.into_iter().map(|result| Value::into_tensor(result).ok().map(Fact::from)).collect()
    }

    /// Gives the nodes that are added next this name.
    pub fn name_nodes(&mut self, name: &str) {
        self.origin = (name.into(), None);
    }

    /// Gives the nodes that are added next the name and the place of `node`.
    pub(crate) fn stand_in_for(&mut self, node: &Node) {
        self.origin = (node.name.clone(), Some(node.position));
    }

    /// Names a value, unless it has a name.
    pub fn set_name(&mut self, value: ValueId, name: &str) {
        self.values[value.index()].name.get_or_insert_with(|| name.into());
    }

    /// The name that the model gave a value.
    pub fn name(&self, value: ValueId) -> Option<&str> {
        self.values[value.index()].name.as_deref()
    }

    /// The inputs, in order.
    pub fn inputs(&self) -> &[ValueId] {
        &self.inputs
    }

    /// The outputs, in order.
    pub fn outputs(&self) -> &[ValueId] {
        &self.outputs
    }

    /// What is known of a value.
    pub fn fact(&self, value: ValueId) -> &Fact {
        &self.values[value.index()].fact
    }

    /// What is known of each of a node's inputs.
    pub fn facts(&self, inputs: &[Option<ValueId>]) -> Vec<Option<&Fact>> {
        inputs.iter().map(|input| input.map(|value| self.fact(value))).collect()
    }

    /// The value, if it is a constant. It may have any strides.
    pub fn constant(&self, value: ValueId) -> Option<&Tensor> {
        self.fact(value).constant()
    }

    /// A node, unless it was removed.
    pub fn node(&self, id: NodeId) -> Option<Arc<Node>> {
        self.nodes[id.0 as usize].clone()
    }

    /// The node that computes a value; `None` for inputs and constants.
    pub fn producer(&self, value: ValueId) -> Option<Arc<Node>> {
        self.node(self.values[value.index()].producer?)
    }

    /// The nodes that read a value, once for each slot that they read it in.
    pub fn readers(&self, value: ValueId) -> impl Iterator<Item = Arc<Node>> {
        self.values[value.index()].readers.iter().filter_map(|&(node, _)| self.node(node))
    }

    /// Whether a value is one of the graph's outputs.
    pub fn is_output(&self, value: ValueId) -> bool {
        !self.values[value.index()].output_slots.is_empty()
    }

    /// How many input slots and graph outputs hold a value.
    pub fn uses(&self, value: ValueId) -> usize {
        let info = &self.values[value.index()];
        info.readers.len() + info.output_slots.len()
    }

    /// The nodes that the outputs depend on, each after those that it reads from.
    pub fn sorted_nodes(&self) -> Vec<Arc<Node>> {
        let producer = |value: &ValueId| self.nodes[self.values[value.index()].producer?.0 as usize].as_ref();
        let mut waiting: Vec<Option<usize>> = vec![None; self.nodes.len()];
        let mut ready = BTreeSet::new();
        let mut stack: Vec<_> = self.outputs.iter().filter_map(producer).collect();
        while let Some(node) = stack.pop() {
            if waiting[node.id.0 as usize].is_none() {
                let before = stack.len();
                stack.extend(node.inputs.iter().flatten().filter_map(producer));
                waiting[node.id.0 as usize] = Some(stack.len() - before);
                ready.extend((stack.len() == before).then_some((node.position, node.id)));
            }
        }
        let mut sorted = Vec::new();
        while let Some(node) = ready.pop_first().and_then(|(_, id)| self.node(id)) {
            for reader in node.outputs.iter().flat_map(|&output| self.readers(output)) {
                if let Some(count) = &mut waiting[reader.id.0 as usize] {
                    *count -= 1;
                    ready.extend((*count == 0).then_some((reader.position, reader.id)));
                }
            }
            sorted.push(node);
        }
        assert_eq!(sorted.len(), waiting.iter().flatten().count(), "a rewrite made a cycle");
        sorted
    }

    /// How many nodes and values were ever added: a mark for [`Graph::prune_since`].
    pub(crate) fn mark(&self) -> (usize, usize) {
        (self.nodes.len(), self.values.len())
    }

    /// The nodes that were added after `mark` and are still there.
    pub(crate) fn nodes_since(&self, mark: (usize, usize)) -> impl DoubleEndedIterator<Item = NodeId> {
        self.nodes[mark.0..].iter().flatten().map(|node| node.id)
    }

    /// Makes every reader of `old` read `new`, which must hold the same value, and removes what is then unused.
    pub(crate) fn replace(&mut self, old: ValueId, new: ValueId) {
        if old == new {
            return;
        }
        let info = &mut self.values[old.index()];
        let (readers, slots) = (std::mem::take(&mut info.readers), std::mem::take(&mut info.output_slots));
        let name = info.name.clone();
        for &(node, slot) in &readers {
            if let Some(node) = &mut self.nodes[node.0 as usize] {
                Arc::make_mut(node).inputs[slot as usize] = Some(new);
            }
        }
        slots.iter().for_each(|&slot| self.outputs[slot] = new);
        let info = &mut self.values[new.index()];
        info.readers.extend(readers);
        info.output_slots.extend(slots);
        info.name = info.name.take().or(name);
    }

    /// Makes one input slot of one node read `new`.
    pub(crate) fn rewire(&mut self, id: NodeId, slot: usize, new: ValueId) {
        let Some(node) = &mut self.nodes[id.0 as usize] else { return };
        if let Some(old) = Arc::make_mut(node).inputs[slot].replace(new) {
            self.values[old.index()].readers.remove(&(id, slot as u32));
        }
        self.values[new.index()].readers.insert((id, slot as u32));
    }

    /// Gives `new` the symbols of `old`, which it stands in for, so that sizes known to be equal stay so.
    pub(crate) fn inherit_shape(&mut self, old: ValueId, new: ValueId) {
        self.values[new.index()].fact = self.fact(new).clone().refined_by(self.fact(old));
    }

    /// Removes what nothing uses among the values added after `mark`, and among `others`, with all that only it needed.
    pub(crate) fn prune_since(&mut self, mark: (usize, usize), others: impl IntoIterator<Item = ValueId>) {
        let mut stack: Vec<ValueId> = (mark.1..self.values.len()).map(|i| ValueId(i as u32)).chain(others).collect();
        while let Some(value) = stack.pop() {
            if self.uses(value) > 0 {
                continue;
            }
            let Some(node) = self.producer(value) else {
                let fact = &mut self.values[value.index()].fact;
                if fact.constant().is_some() {
                    *fact = fact.outline();
                }
                continue;
            };
            if node.outputs.iter().all(|&output| self.uses(output) == 0) {
                self.nodes[node.id.0 as usize] = None;
                for (slot, input) in node.inputs.iter().enumerate() {
                    if let Some(input) = *input {
                        self.values[input.index()].readers.remove(&(node.id, slot as u32));
                        stack.push(input);
                    }
                }
            }
        }
    }
}
