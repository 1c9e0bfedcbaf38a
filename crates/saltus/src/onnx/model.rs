//! A model as the file describes it, before any rewriting.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use prost::Message;
use saltus_kernels::Cpu;

use super::import::Import;
use super::weights::Weights;
use super::{Port, diagnose, proto};
use crate::Result;
use crate::error::contain;
use crate::graph::Graph;
use crate::ops::Operator;

/// What a model says about itself.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Metadata {
    /// The tool that wrote it.
    pub producer_name: String,
    /// That tool's version.
    pub producer_version: String,
    /// The model's namespace.
    pub domain: String,
    /// The model's own version.
    pub version: i64,
    /// The model's description.
    pub description: String,
    /// The main graph's name.
    pub graph_name: String,
    /// The main graph's description.
    pub graph_description: String,
    /// The version of the file format.
    pub ir_version: i64,
    /// The version of each operator domain that it imports; the standard domain is the empty string.
    pub opsets: BTreeMap<String, i64>,
    /// Free-form entries, such as class names.
    pub properties: BTreeMap<String, String>,
    /// The files of external data that it names, with links resolved.
    pub weight_files: Vec<PathBuf>,
}

/// As `collect`, which would link a sort for each type of value.
fn map_of<V>(entries: impl Iterator<Item = (String, V)>) -> BTreeMap<String, V> {
    let mut map = BTreeMap::new();
    map.extend(entries);
    map
}

impl Metadata {
    fn of(model: &proto::Model, main: &proto::Graph, weight_files: Vec<PathBuf>) -> Self {
        use proto::text;
        Self {
            producer_name: text(&model.producer_name),
            producer_version: text(&model.producer_version),
            domain: text(&model.domain),
            version: model.model_version,
            description: text(&model.doc_string),
            graph_name: text(&main.name),
            graph_description: text(&main.doc_string),
            ir_version: model.ir_version,
            opsets: map_of(model.opset_import.iter().map(|o| (proto::canonical_domain(&o.domain).into(), o.version))),
            properties: map_of(model.metadata_props.iter().map(|entry| (text(&entry.key), text(&entry.value)))),
            weight_files,
        }
    }
}

/// A graph with named inputs and outputs, ready to inspect or to compile into a [`Session`](crate::Session).
///
/// Large weights stay in the file until a session is made.
#[derive(Debug)]
pub struct Model {
    pub(crate) graph: Graph,
    pub(crate) inputs: Vec<Port>,
    pub(crate) outputs: Vec<Port>,
    pub(crate) metadata: Metadata,
}

impl Model {
    pub(crate) fn load(path: &Path, custom: &[Operator], cpu: Cpu) -> Result<Self> {
        let (weights, bytes) = Weights::open(path)?;
        Self::import(bytes, &weights, custom, cpu).map_err(|error| error.in_file(path))
    }

    pub(crate) fn from_bytes(bytes: &[u8], custom: &[Operator], cpu: Cpu) -> Result<Self> {
        Self::import(Bytes::copy_from_slice(bytes), &Weights::default(), custom, cpu)
    }

    fn import(bytes: Bytes, weights: &Weights, custom: &[Operator], cpu: Cpu) -> Result<Self> {
        let model = proto::Model::decode(bytes.clone()).map_err(|e| diagnose::not_a_model(&bytes, &e.to_string()))?;
        let main = model.graph.as_ref().ok_or_else(|| diagnose::not_a_model(&bytes, "it holds no graph"))?;
        let (graph, inputs) = contain(|| Import::new(&model, weights, custom, cpu).main(&model, main))?;
        let output = |(info, &value): (&proto::ValueInfo, _)| {
            let inferred = Port::inferred(&info.name, graph.fact(value));
            let declared = Port::declared(&info.name, info.value_type.as_ref())?;
            let shape = declared.and_then(|port| port.shape);
            Ok(Port { shape: shape.or(inferred.shape.clone()), ..inferred })
        };
        let outputs = main.output.iter().zip(graph.outputs()).map(output).collect::<Result<_>>()?;
        Ok(Self { graph, inputs, outputs, metadata: Metadata::of(&model, main, weights.side_paths()) })
    }

    /// The inputs, those with a default included.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The outputs, with the shapes that the model declares.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// What the model says about itself.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// The graph, with inferred shapes and with constants folded.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }
}

/// A model of a graph that was built by hand. An output that has no name of its own is `output0`, `output1` and so on.
impl From<Graph> for Model {
    fn from(graph: Graph) -> Self {
        let ports = |values: &[_], kind: &str| -> Vec<Port> {
            let name = |index, value| graph.name(value).map_or_else(|| format!("{kind}{index}"), String::from);
            values.iter().enumerate().map(|(i, &value)| Port::inferred(&name(i, value), graph.fact(value))).collect()
        };
        let (inputs, outputs) = (ports(graph.inputs(), "input"), ports(graph.outputs(), "output"));
        Self { graph, inputs, outputs, metadata: Metadata::default() }
    }
}
