//! A graph or a plan in one form, for printing and drawing.

use std::collections::HashMap;
use std::io::{self, Write};

use saltus::graph::ValueId;
use saltus::runtime::{Action, Report, StepReport};
use saltus::shape::Fact;
use saltus::{Device, Model, Session};
use serde_json::{Value as Json, json};

use crate::text::{Table, counted, joined, shortened};

/// A value that flows between nodes.
#[derive(Clone)]
pub struct Edge {
    pub id: usize,
    pub name: String,
    pub fact: Fact,
}

/// A node of a graph, or a step of a plan.
pub struct Entry {
    pub name: String,
    pub operator: String,
    /// How it runs; empty in a graph.
    pub kernel: String,
    pub inputs: Vec<Edge>,
    pub outputs: Vec<Edge>,
}

/// Entries in an order in which they can run.
pub struct Listing {
    pub inputs: Vec<Edge>,
    pub entries: Vec<Entry>,
    pub outputs: Vec<Edge>,
}

/// The step's kernel, or why it needs none, and the copies made for it.
pub fn how_it_runs(step: &StepReport) -> String {
    let action = match step.action {
        Action::Folded => "(done while planning)",
        Action::View => "(view)",
        Action::Compute => "",
        Action::Late => "(sized late)",
    };
    let copies = match step.copies {
        0 => String::new(),
        count => format!("[copies {}]", counted(count, "input")),
    };
    let device = if step.device == Device::Cpu { String::new() } else { format!("on {}:", step.device) };
    [&device, &step.kernel, action, &copies].into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}

impl Listing {
    pub fn of_model(model: &Model) -> Self {
        let graph = model.graph();
        let edge = |&value: &ValueId| Edge {
            id: value.index(),
            name: graph.name(value).map_or_else(|| format!("%{}", value.index()), String::from),
            fact: graph.fact(value).outline(),
        };
        let entries = graph.sorted_nodes().into_iter().map(|node| Entry {
            name: node.name.to_string(),
            operator: node.op.name().into(),
            kernel: String::new(),
            inputs: node.inputs.iter().flatten().map(edge).collect(),
            outputs: node.outputs.iter().map(edge).collect(),
        });
        let outputs = graph.outputs().iter().zip(model.outputs());
        Self {
            inputs: graph.inputs().iter().map(edge).collect(),
            entries: entries.collect(),
            outputs: outputs.map(|(value, port)| Edge { name: port.name.clone(), ..edge(value) }).collect(),
        }
    }

    pub fn of_plan(session: &Session, plan: &Report) -> Self {
        let outputs = plan.outputs.iter().map(|(id, _)| *id).zip(session.outputs());
        let inputs = || plan.inputs.iter().copied().zip(session.inputs());
        let names: HashMap<_, _> = outputs.chain(inputs()).map(|(id, port)| (id, &port.name)).collect();
        let edge = |(id, fact): &(usize, Fact)| Edge {
            id: *id,
            name: names.get(id).map_or_else(|| format!("%{id}"), |name| name.to_string()),
            fact: fact.clone(),
        };
        let entries = plan.steps.iter().map(|step| Entry {
            name: step.name.clone(),
            operator: step.operator.clone(),
            kernel: how_it_runs(step),
            inputs: step.inputs.iter().map(edge).collect(),
            outputs: step.outputs.iter().map(edge).collect(),
        });
        let outputs = plan.outputs.iter().zip(session.outputs());
        Self {
            inputs: inputs().map(|(id, port)| edge(&(id, port.fact()))).collect(),
            entries: entries.collect(),
            outputs: outputs.map(|(value, port)| Edge { name: port.name.clone(), ..edge(value) }).collect(),
        }
    }

    /// One line for each entry. Values go by their numbers, since exporters' names are long.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let inputs: HashMap<_, _> = self.inputs.iter().map(|edge| (edge.id, &edge.name)).collect();
        let short =
            |edge: &Edge| inputs.get(&edge.id).map_or_else(|| format!("%{}", edge.id), |name| shortened(name, 32));
        let mut table = Table::new("><<<<");
        for entry in &self.entries {
            table.row(&[
                &shortened(&joined(entry.outputs.iter().map(short)), 14),
                &format!("= {}({})", entry.operator, joined(entry.inputs.iter().map(short))),
                &joined(entry.outputs.iter().map(|edge| &edge.fact)),
                &entry.kernel,
                &entry.name,
            ]);
        }
        table.write(out)
    }

    pub fn to_json(&self) -> Json {
        let edges = |edges: &[Edge]| -> Json {
            edges.iter().map(|edge| json!({"name": edge.name, "type": edge.fact.to_string()})).collect()
        };
        let entry = |entry: &Entry| {
            json!({
                "name": entry.name,
                "operator": entry.operator,
                "kernel": Some(&entry.kernel).filter(|kernel| !kernel.is_empty()),
                "inputs": edges(&entry.inputs),
                "outputs": edges(&entry.outputs),
            })
        };
        self.entries.iter().map(entry).collect()
    }
}
