//! Decides which nodes run on an accelerator, and adds the transfers between them and the rest.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::graph::{Arrangement, Backend, Call, Graph, Kernel, Node, NodeId, Op, Prepared, Role, ValueId};
use crate::shape::{Fact, Facts, Kind};
use crate::{DType, Device, Precision, Result};

/// Copies a tensor to the device that its output is placed on.
#[derive(Debug, PartialEq)]
pub struct Transfer;

impl Op for Transfer {
    fn name(&self) -> &str {
        "Transfer"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        Ok(vec![inputs.get(0)?.clone()])
    }
}

impl Kernel for Transfer {
    fn arrange(&self, arrangement: &mut Arrangement) {
        // A model's input may turn out to be on either side, so only the copy itself can tell where to reorder it.
        arrangement.accept(0);
        if let Some(input) = arrangement.input(0).filter(|input| input.is_dense()) {
            arrangement.output_order(0, &input.order());
        }
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        call.context.copy(&call.input(0)?, call.output(0)?)
    }
}

/// Whether `value` is an input of the graph that the caller may well keep on the accelerator, unlike a list of sizes.
fn is_data_input(graph: &Graph, value: ValueId) -> bool {
    let fact = graph.fact(value);
    let is_list = fact.dtype.is_integer() && fact.rank().is_some_and(|rank| rank <= 1) && fact.len().is_some();
    graph.inputs().contains(&value) && fact.kind == Kind::Tensor && fact.dtype != DType::String && !is_list
}

/// Where a graph's values are, and the kernels of the nodes on the accelerator.
#[derive(Default)]
pub struct Placement {
    pub devices: HashMap<ValueId, Device>,
    pub kernels: HashMap<NodeId, Prepared>,
    /// The copy of each value on the other side.
    moved: HashMap<ValueId, ValueId>,
}

impl Placement {
    pub fn of(graph: &mut Graph, backend: &dyn Backend, precision: impl Fn(&Node) -> Precision) -> Result<Self> {
        let mut placement = Self::default();
        for node in graph.sorted_nodes() {
            placement
                .place(graph, &node, backend, precision(&node))
                .map_err(|e| e.in_node(&node.name, node.op.name()))?;
        }
        Ok(placement)
    }

    pub fn device(&self, value: ValueId) -> Device {
        self.devices.get(&value).copied().unwrap_or_default()
    }

    fn place(&mut self, graph: &mut Graph, node: &Node, backend: &dyn Backend, precision: Precision) -> Result<()> {
        let facts = graph.facts(&node.inputs);
        let mut read: Vec<usize> = (0..node.inputs.len()).collect();
        let belongs_there = |value| self.devices.contains_key(&value) || is_data_input(graph, value);
        let device = match node.op.role(Facts(&facts)) {
            Role::Measure => return Ok(()),
            Role::View => {
                read.truncate(1);
                if node.input(0).is_some_and(belongs_there) { backend.device() } else { Device::Cpu }
            }
            Role::Join if node.inputs.iter().flatten().copied().any(belongs_there) => backend.device(),
            Role::Join => Device::Cpu,
            // Arithmetic on sizes stays here, where the planner does it.
            Role::Compute if node.outputs.iter().all(|&output| graph.fact(output).symbolic().is_some()) => Device::Cpu,
            Role::Compute => backend.kernel(&*node.op, Facts(&facts), precision)?.map_or(Device::Cpu, |prepared| {
                read.retain(|slot| !prepared.packed.contains(slot));
                self.kernels.insert(node.id, prepared);
                backend.device()
            }),
        };
        graph.stand_in_for(node);
        for slot in read {
            if let Some(input) = node.input(slot).filter(|&input| self.device(input) != device) {
                let moved = self.moved(graph, input, device)?;
                graph.rewire(node.id, slot, moved);
            }
        }
        self.devices.extend(node.outputs.iter().filter(|_| device != Device::Cpu).map(|&output| (output, device)));
        Ok(())
    }

    fn moved(&mut self, graph: &mut Graph, value: ValueId, device: Device) -> Result<ValueId> {
        if let Some(&moved) = self.moved.get(&value) {
            return Ok(moved);
        }
        let moved = match graph.constant(value).cloned() {
            Some(tensor) => graph.add_constant(tensor),
            None => graph.add(Transfer, [value])?,
        };
        self.moved.insert(value, moved);
        self.devices.extend((device != Device::Cpu).then_some((moved, device)));
        Ok(moved)
    }

    /// Puts first all that needs nothing from the accelerator, so that its own work forms one stretch to record.
    pub fn uploads_first(&self, nodes: Vec<Arc<Node>>) -> Vec<Arc<Node>> {
        let mut waits = HashSet::new();
        let (later, mut first): (Vec<_>, Vec<_>) = nodes.into_iter().partition(|node| {
            let is_there = self.device(node.output()) != Device::Cpu && node.op.downcast::<Transfer>().is_none();
            let is_later = is_there || node.inputs.iter().flatten().any(|input| waits.contains(input));
            waits.extend(node.outputs.iter().copied().filter(|_| is_later));
            is_later
        });
        first.extend(later);
        first
    }
}
