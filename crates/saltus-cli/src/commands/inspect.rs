//! `saltus inspect`.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::ValueHint;
use saltus::runtime::Report;
use saltus::shape::Kind;
use saltus::{Metadata, Port, PortDim, Session};
use serde_json::{Value as Json, json};

use crate::diagram::draw;
use crate::engine::{Engine, locate};
use crate::feed::Sizes;
use crate::listing::Listing;
use crate::text::{Table, bytes, counted, inert, joined, named, report, shortened};

/// Show a model's inputs, outputs, metadata and graph
#[derive(clap::Args)]
#[command(after_help = "Examples:
  saltus inspect model.onnx
  saltus inspect model.onnx --plan --dim batch=8
  saltus inspect model.onnx --svg graph.svg")]
pub struct Args {
    /// An ONNX file, or hf:OWNER/REPO/FILE
    #[arg(value_hint = ValueHint::FilePath)]
    model: PathBuf,
    /// Show the steps after rewriting, with their kernels and the arena's size
    #[arg(short, long)]
    plan: bool,
    /// Draw the graph, or the plan, as SVG; - is standard output
    #[arg(long, value_name = "FILE", conflicts_with = "json")]
    svg: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sizes: Sizes,
    #[command(flatten)]
    engine: Engine,
}

/// All that is shown.
struct Description {
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    metadata: Metadata,
    listing: Listing,
    /// Present for a plan.
    arena_bytes: Option<usize>,
}

impl Args {
    pub fn execute(self, out: &mut dyn Write) -> Result<()> {
        let description = self.describe()?;
        match &self.svg {
            Some(path) if path.as_os_str() == "-" => Ok(out.write_all(draw(&description.listing).as_bytes())?),
            Some(path) => fs::write(path, draw(&description.listing)).with_context(named(path)),
            None if self.json => Ok(writeln!(out, "{:#}", description.to_json())?),
            None => description.write(out),
        }
    }

    fn describe(&self) -> Result<Description> {
        ensure!(self.plan || self.sizes.is_empty(), "--dim and --shape size a plan: add --plan");
        let options = self.engine.options()?;
        let model = options.read(locate(&self.model)?)?;
        let (inputs, outputs, metadata) = (model.inputs().to_vec(), model.outputs().to_vec(), model.metadata().clone());
        let (listing, arena_bytes) = if self.plan {
            let session = options.compile(model)?;
            let plan = self.plan(&session)?;
            (Listing::of_plan(&session, &plan), Some(plan.arena_bytes))
        } else {
            (Listing::of_model(&model), None)
        };
        Ok(Description { inputs, outputs, metadata, listing, arena_bytes })
    }

    fn plan(&self, session: &Session) -> Result<Report> {
        let ports = || session.inputs().iter().filter(|port| port.kind == Kind::Tensor && self.sizes.knows_rank(port));
        let shapes = self.sizes.resolve(session, ports())?;
        let named: Vec<_> = ports().zip(&shapes).map(|(port, shape)| (port.name.as_str(), shape.as_slice())).collect();
        match session.plan(&named) {
            // Sizes of 1 were only a guess, and some models cannot take them.
            Err(cause) if self.sizes.is_empty() => {
                report("note", format_args!("leaving the sizes open, since {cause}"));
                Ok(session.plan(&[])?)
            }
            plan => Ok(plan?),
        }
    }
}

impl Description {
    fn operators(&self) -> BTreeMap<&str, usize> {
        let mut counts = BTreeMap::new();
        self.listing.entries.iter().for_each(|entry| *counts.entry(entry.operator.as_str()).or_default() += 1);
        counts
    }

    fn write(&self, out: &mut dyn Write) -> Result<()> {
        for (title, ports) in [("Inputs", &self.inputs), ("Outputs", &self.outputs)] {
            let mut table = Table::new("<<<");
            for port in ports {
                table.row(&[&port.name, port, &if port.default.is_some() { "has a default" } else { "" }]);
            }
            writeln!(out, "{title}")?;
            table.write(out)?;
        }
        writeln!(out, "Metadata")?;
        self.metadata_table().write(out)?;
        let count = self.listing.entries.len();
        match self.arena_bytes {
            Some(arena) => writeln!(out, "Plan: {}, with an arena of {}", counted(count, "step"), bytes(arena))?,
            None => writeln!(out, "Graph: {}, with constants folded", counted(count, "node"))?,
        }
        self.listing.write(out)?;
        let counts = self.operators().into_iter().map(|(operator, count)| format!("{count} {operator}"));
        Ok(writeln!(out, "Operators: {}", inert(joined(counts)))?)
    }

    fn metadata_table(&self) -> Table {
        let metadata = &self.metadata;
        let opset = |(domain, version): (&String, _)| {
            format!("{} {version}", if domain.is_empty() { "ai.onnx" } else { domain })
        };
        let standard = [
            ("producer", format!("{} {}", metadata.producer_name, metadata.producer_version)),
            ("opsets", joined(metadata.opsets.iter().map(opset))),
            ("IR version", metadata.ir_version.to_string()),
            ("graph", metadata.graph_name.clone()),
            ("domain", metadata.domain.clone()),
            ("description", metadata.description.clone()),
        ];
        let own = metadata.properties.iter().map(|(key, value)| (key.as_str(), value.clone()));
        let mut table = Table::new("<<");
        for (key, value) in standard.into_iter().filter(|(_, value)| !value.trim().is_empty()).chain(own) {
            table.row(&[&key, &shortened(value.trim(), 100)]);
        }
        table
    }

    fn to_json(&self) -> Json {
        let dim = |dim: &PortDim| match dim {
            PortDim::Fixed(size) => json!(size),
            PortDim::Named(name) => json!(name),
            PortDim::Unknown => Json::Null,
        };
        let port = |port: &Port| {
            json!({
                "name": port.name,
                "type": port.to_string(),
                "dtype": port.dtype.name(),
                "shape": port.shape.as_ref().map(|shape| shape.iter().map(dim).collect::<Json>()),
                "has_default": port.default.is_some(),
            })
        };
        let metadata = &self.metadata;
        json!({
            "inputs": self.inputs.iter().map(port).collect::<Json>(),
            "outputs": self.outputs.iter().map(port).collect::<Json>(),
            "metadata": {
                "producer_name": metadata.producer_name,
                "producer_version": metadata.producer_version,
                "domain": metadata.domain,
                "version": metadata.version,
                "description": metadata.description,
                "graph_name": metadata.graph_name,
                "ir_version": metadata.ir_version,
                "opsets": metadata.opsets,
                "properties": metadata.properties,
            },
            "operators": self.operators(),
            "arena_bytes": self.arena_bytes,
            "nodes": self.listing.to_json(),
        })
    }
}
