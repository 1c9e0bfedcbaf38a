//! From ONNX's nodes, nested graphs and functions to a [`Graph`].

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::RangeInclusive;

use saltus_kernels::Cpu;

use super::weights::Weights;
use super::{Port, order, proto, tensor};
use crate::graph::{Graph, ValueId};
use crate::ops::{self, Attribute, Build, Nested, NodeBuilder, Operator, WideTwins};
use crate::shape::{Fact, Kind};
use crate::{Result, Tensor};

/// The versions of the standard operator set that load. Below 7, an operator whose attributes differed is refused.
pub const OPSETS: RangeInclusive<i64> = 1..=29;
/// How deep functions and nested graphs may go, together.
pub const MAX_NESTING: usize = 48;
/// How many nodes a model may have once its functions are expanded.
pub const MAX_NODES: usize = 1_000_000;

/// What the nodes of the main graph, or of one call of a function, are read against.
struct Environment<'m> {
    opsets: HashMap<&'m str, i64>,
    /// The attributes of the call.
    arguments: HashMap<&'m str, &'m proto::Attribute>,
}

struct Scope<'m> {
    names: HashMap<&'m str, ValueId>,
    /// The parameters of a function that its caller left out.
    omitted: Vec<&'m str>,
    graph: usize,
    /// Nested graphs see the names around them, and functions do not.
    sees_outside: bool,
}

struct Unfinished {
    nested: Nested,
    twins: WideTwins,
}

pub struct Import<'m> {
    weights: &'m Weights,
    builders: HashMap<(&'m str, &'m str), Build>,
    functions: HashMap<(&'m str, &'m str, &'m str), &'m proto::Function>,
    scopes: Vec<Scope<'m>>,
    graphs: Vec<Unfinished>,
    nodes: usize,
    cpu: Cpu,
}

fn opsets(imports: &[proto::Opset]) -> impl Iterator<Item = (&str, i64)> {
    imports.iter().map(|opset| (proto::canonical_domain(&opset.domain), opset.version))
}

impl<'m> Import<'m> {
    pub fn new(model: &'m proto::Model, weights: &'m Weights, custom: &[Operator], cpu: Cpu) -> Self {
        let builders =
            ops::builtin().copied().chain(custom.iter().copied()).map(|op| ((op.domain, op.name), op.build)).collect();
        let key = |f: &'m proto::Function| (proto::canonical_domain(&f.domain), f.name.as_str(), f.overload.as_str());
        let functions = model.functions.iter().map(|function| (key(function), function)).collect();
        Self { weights, builders, functions, scopes: Vec::new(), graphs: Vec::new(), nodes: 0, cpu }
    }

    /// The main graph, and its inputs.
    pub fn main(mut self, model: &'m proto::Model, main: &'m proto::Graph) -> Result<(Graph, Vec<Port>)> {
        let environment = Environment { opsets: opsets(&model.opset_import).collect(), arguments: HashMap::new() };
        if let Some(version) = environment.opsets.get("").filter(|version| !OPSETS.contains(version)) {
            let (first, last) = OPSETS.into_inner();
            bail!(
                Unsupported,
                "the model uses opset {version}, but opsets {first} to {last} are supported; export it for one of those"
            );
        }
        self.check_operators(main)?;
        self.graphs.push(self.unfinished());
        self.enter(false)?;
        self.define_initializers(main)?;
        let mut ports = Vec::new();
        for input in &main.input {
            let name = input.name.as_str();
            ensure!(ports.iter().all(|port: &Port| port.name != name), InvalidModel, "two inputs are named {name:?}");
            let default = self.find(0, name).and_then(|value| self.graph().constant(value).cloned());
            // Before IR version 4 every initializer had to be listed as an input, so that meant nothing.
            if default.is_some() && model.ir_version < 4 {
                continue;
            }
            let declared = Port::declared(name, input.value_type.as_ref())?;
            let port = declared.ok_or_else(|| error!(InvalidModel, "input {name:?} has no element type"))?;
            let fact = port.fact();
            fact.check()?;
            let value = self.graph().add_input(name, fact);
            self.define(name, value);
            ports.push(Port { default: default.inspect(Tensor::load), ..port });
        }
        let outputs = self.nodes_and_outputs(main, &environment)?;
        Ok((self.finish(&outputs).graph, ports))
    }

    fn function(&self, node: &proto::Node) -> Option<&'m proto::Function> {
        self.functions
            .get(&(proto::canonical_domain(&node.domain), node.op_type.as_str(), node.overload.as_str()))
            .copied()
    }

    fn builder(&self, node: &proto::Node) -> Option<Build> {
        self.builders.get(&(proto::canonical_domain(&node.domain), node.op_type.as_str())).copied()
    }

    /// Lists all unsupported operators at once.
    fn check_operators(&self, main: &'m proto::Graph) -> Result<()> {
        let (mut missing, mut visited) = (BTreeSet::new(), HashSet::new());
        let mut nodes: Vec<&proto::Node> = main.node.iter().collect();
        while let Some(node) = nodes.pop() {
            nodes.extend(node.bodies().flat_map(|body| &body.node));
            match self.function(node) {
                Some(function) if visited.insert(std::ptr::from_ref(function)) => nodes.extend(&function.node),
                None if self.builder(node).is_none() => {
                    let separator = if node.domain.is_empty() { "" } else { "." };
                    missing.insert(format!("{}{separator}{}", node.domain, node.op_type).escape_debug().to_string());
                }
                _ => {}
            }
        }
        if missing.is_empty() { Ok(()) } else { Err(crate::Error::UnsupportedOperators(missing.into_iter().collect())) }
    }

    fn unfinished(&self) -> Unfinished {
        Unfinished { nested: Nested { graph: Graph::new(self.cpu), captures: Vec::new() }, twins: WideTwins::new() }
    }

    fn current(&mut self) -> &mut Unfinished {
        self.graphs.last_mut().expect("a graph is being imported")
    }

    fn graph(&mut self) -> &mut Graph {
        &mut self.current().nested.graph
    }

    fn finish(&mut self, outputs: &[ValueId]) -> Nested {
        let mut nested = self.graphs.pop().expect("a graph is being imported").nested;
        outputs.iter().for_each(|&output| nested.graph.add_output(output));
        nested.graph.prune_since((0, 0), []);
        nested
    }

    fn enter(&mut self, sees_outside: bool) -> Result<()> {
        let shallow = self.scopes.len() < MAX_NESTING;
        ensure!(shallow, Limit, "functions and graphs are recursive, or nested past the limit of {MAX_NESTING}");
        self.scopes.push(Scope {
            names: HashMap::new(),
            omitted: Vec::new(),
            graph: self.graphs.len() - 1,
            sees_outside,
        });
        Ok(())
    }

    fn scoped<T>(&mut self, sees_outside: bool, import: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.enter(sees_outside)?;
        let result = import(self);
        self.scopes.pop();
        result
    }

    fn define(&mut self, name: &'m str, value: ValueId) {
        self.graph().set_name(value, name);
        self.scopes.last_mut().expect("a scope is open").names.insert(name, value);
    }

    /// The value of a name in a scope. One from an outer graph becomes an input of the inner, or a copy if constant.
    fn find(&mut self, depth: usize, name: &'m str) -> Option<ValueId> {
        let scope = &self.scopes[depth];
        if let Some(&value) = scope.names.get(name) {
            return Some(value);
        }
        let inner = scope.sees_outside.then_some(scope.graph)?;
        let (mut value, outer) = (self.find(depth - 1, name)?, self.scopes[depth - 1].graph);
        if inner != outer {
            let fact = self.graphs[outer].nested.graph.fact(value).clone();
            let Nested { graph, captures } = &mut self.graphs[inner].nested;
            value = match fact.constant() {
                Some(tensor) => graph.add_constant(tensor.clone()),
                None => {
                    captures.push(value);
                    graph.add_input(name, fact)
                }
            };
        }
        self.scopes[depth].names.insert(name, value);
        Some(value)
    }

    fn resolve(&mut self, name: &'m str) -> Result<ValueId> {
        let found = self.find(self.scopes.len() - 1, name);
        found.ok_or_else(|| error!(InvalidModel, "{name:?} is read, but no input, initializer or node defines it"))
    }

    fn define_initializers(&mut self, graph: &'m proto::Graph) -> Result<()> {
        let weights = self.weights;
        let dense = graph.initializer.iter().map(|stored| (stored.name.as_str(), tensor::dense(stored, weights)));
        let sparse = graph.sparse_initializer.iter().map(|stored| (stored.name(), tensor::sparse(stored, weights)));
        for (name, tensor) in dense.chain(sparse) {
            let value = self.graph().add_constant(tensor?);
            self.define(name, value);
        }
        Ok(())
    }

    fn nodes_and_outputs(&mut self, graph: &'m proto::Graph, environment: &Environment<'m>) -> Result<Vec<ValueId>> {
        self.add_nodes(&graph.node, environment)?;
        graph.output.iter().map(|output| self.resolve(&output.name)).collect()
    }

    fn add_nodes(&mut self, nodes: &'m [proto::Node], environment: &Environment<'m>) -> Result<()> {
        self.nodes += nodes.len();
        ensure!(self.nodes <= MAX_NODES, Limit, "the model expands past the limit of {MAX_NODES} nodes");
        for node in order::sorted(nodes)? {
            self.add_node(node, environment).map_err(|error| match error {
                crate::Error::Limit(_) => error,
                _ => error.in_node(&node.label(), &node.op_type),
            })?;
        }
        Ok(())
    }

    fn add_node(&mut self, node: &'m proto::Node, environment: &Environment<'m>) -> Result<()> {
        let mut inputs = Vec::with_capacity(node.input.len());
        for name in &node.input {
            inputs.push(if name.is_empty() || self.is_omitted(name) { None } else { Some(self.resolve(name)?) });
        }
        let bound = |attribute: &'m proto::Attribute| match attribute.ref_attr_name.as_str() {
            "" => Some((attribute.name.as_str(), attribute)),
            reference => Some((attribute.name.as_str(), *environment.arguments.get(reference)?)),
        };
        let attributes: Vec<_> = node.attribute.iter().filter_map(bound).collect();
        let outputs = match self.function(node) {
            Some(function) => self.call(function, &inputs, attributes, environment)?,
            None => self.build(node, inputs, &attributes, environment)?,
        };
        for (index, name) in node.output.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let Some(&value) = outputs.get(index) else {
                bail!(InvalidModel, "it names output {index}, but the operator has {} here", outputs.len());
            };
            self.define(name, value);
        }
        Ok(())
    }

    /// Whether `name` is a parameter of the enclosing function that its caller left out.
    fn is_omitted(&self, name: &str) -> bool {
        let visible = self.scopes.iter().rposition(|scope| !scope.sees_outside).unwrap_or(0);
        let defined = self.scopes[visible..].iter().any(|scope| scope.names.contains_key(name));
        !defined && self.scopes[visible].omitted.contains(&name)
    }

    fn call(
        &mut self,
        function: &'m proto::Function,
        inputs: &[Option<ValueId>],
        attributes: Vec<(&'m str, &'m proto::Attribute)>,
        caller: &Environment<'m>,
    ) -> Result<Vec<ValueId>> {
        let defaults = function.attribute_defaults.iter().map(|attribute| (attribute.name.as_str(), attribute));
        let environment = Environment {
            opsets: caller.opsets.clone().into_iter().chain(opsets(&function.opset_import)).collect(),
            arguments: defaults.chain(attributes).collect(),
        };
        self.scoped(false, |import| {
            for (slot, name) in function.input.iter().enumerate() {
                match inputs.get(slot).copied().flatten() {
                    Some(value) => import.define(name, value),
                    None => import.scopes.last_mut().expect("a scope is open").omitted.push(name),
                }
            }
            import.add_nodes(&function.node, &environment)?;
            function.output.iter().map(|name| import.resolve(name)).collect()
        })
    }

    fn build(
        &mut self,
        node: &'m proto::Node,
        mut inputs: Vec<Option<ValueId>>,
        attributes: &[(&'m str, &'m proto::Attribute)],
        environment: &Environment<'m>,
    ) -> Result<Vec<ValueId>> {
        let domain = proto::canonical_domain(&node.domain);
        let opset = environment.opsets.get(domain).copied().or((!domain.is_empty()).then_some(1));
        let opset = opset.ok_or_else(|| error!(InvalidModel, "the model imports no standard opset"))?;
        let build = self.builder(node).ok_or_else(|| error!(Unsupported, "the operator is not supported"))?;
        let decoded = attributes.iter().map(|&(name, stored)| Ok((name, self.attribute(name, stored)?)));
        let decoded = decoded.collect::<Result<_>>()?;
        inputs.truncate(inputs.iter().rposition(Option::is_some).map_or(0, |last| last + 1));
        self.graph().name_nodes(&node.label());
        let mut builder = NodeBuilder {
            opset,
            op_type: &node.op_type,
            importer: &mut Site { import: self, attributes, environment },
            inputs,
            wanted: node.output.iter().map(|name| !name.is_empty()).collect(),
            attributes: decoded,
        };
        let outputs = build(&mut builder)?;
        match builder.attributes.iter().find(|(_, attribute)| !matches!(attribute, Attribute::Graph)) {
            Some((name, _)) => bail!(Unsupported, "attribute {name:?} is not supported at opset {opset}"),
            None => Ok(outputs),
        }
    }

    fn attribute(&self, name: &str, stored: &proto::Attribute) -> Result<Attribute> {
        // Old files leave the type out, and some writers leave out a value that is zero or empty.
        Ok(match (stored, stored.kind) {
            (proto::Attribute { t: Some(dense), .. }, _) => Attribute::Tensor(tensor::dense(dense, self.weights)?),
            (proto::Attribute { sparse_tensor: Some(s), .. }, _) => Attribute::Tensor(tensor::sparse(s, self.weights)?),
            (proto::Attribute { g: Some(_), .. }, _) => Attribute::Graph,
            (proto::Attribute { tp: Some(declared), .. }, _) => match Port::declared(name, Some(declared))? {
                Some(port) => Attribute::Type(port.fact()),
                None => bail!(InvalidModel, "attribute {name:?} has no element type"),
            },
            (_, 1) | (proto::Attribute { f: Some(_), .. }, 0) => Attribute::Float(stored.f()),
            (_, 2) | (proto::Attribute { i: Some(_), .. }, 0) => Attribute::Int(stored.i()),
            (_, 3) | (proto::Attribute { s: Some(_), .. }, 0) => Attribute::String(proto::text(stored.s())),
            (_, kind) if kind == 6 || !stored.floats.is_empty() => Attribute::Floats(stored.floats.clone()),
            (_, kind) if kind == 8 || !stored.strings.is_empty() => {
                Attribute::Strings(stored.strings.iter().map(|bytes| proto::text(bytes)).collect())
            }
            (_, 0 | 7) => Attribute::Ints(stored.ints.clone()),
            (_, kind) => bail!(Unsupported, "attribute {name:?} has type {kind}, which is not supported"),
        })
    }

    fn body(&mut self, body: &'m proto::Graph, inputs: &[Fact], environment: &Environment<'m>) -> Result<Vec<ValueId>> {
        let (declared, given) = (body.input.len(), inputs.len());
        ensure!(declared == given, InvalidModel, "its nested graph has {declared} inputs, but is given {given}");
        self.scoped(true, |import| {
            import.define_initializers(body)?;
            for (input, fact) in body.input.iter().zip(inputs) {
                let declared = Port::declared(&input.name, input.value_type.as_ref())?;
                let optional =
                    declared.filter(|port| matches!(port.kind, Kind::OptionalTensor | Kind::OptionalSequence));
                let value = import.graph().add_input(&input.name, optional.map_or(fact.clone(), |port| port.fact()));
                import.define(&input.name, value);
            }
            import.nodes_and_outputs(body, environment)
        })
    }
}

/// The importer as one node's builder sees it.
struct Site<'a, 'm> {
    import: &'a mut Import<'m>,
    attributes: &'a [(&'m str, &'m proto::Attribute)],
    environment: &'a Environment<'m>,
}

impl<'m> Site<'_, 'm> {
    fn stored_body(&self, attribute: &str) -> Result<&'m proto::Graph> {
        let stored = self.attributes.iter().find(|(name, _)| *name == attribute).and_then(|(_, a)| a.g.as_deref());
        stored.ok_or_else(|| error!(InvalidModel, "attribute {attribute} must be a graph"))
    }
}

impl ops::Importer for Site<'_, '_> {
    fn graph(&self) -> &Graph {
        &self.import.graphs.last().expect("a graph is being imported").nested.graph
    }

    fn graph_mut(&mut self) -> (&mut Graph, &mut WideTwins) {
        let current = self.import.current();
        (&mut current.nested.graph, &mut current.twins)
    }

    fn nest(&mut self, attribute: &str, inputs: &[Fact]) -> Result<Nested> {
        let body = self.stored_body(attribute)?;
        self.import.graphs.push(self.import.unfinished());
        let outputs = self.import.body(body, inputs, self.environment);
        let nested = self.import.finish(outputs.as_deref().unwrap_or_default());
        outputs.map(|_| nested)
    }

    fn inline(&mut self, attribute: &str) -> Result<Vec<ValueId>> {
        self.import.body(self.stored_body(attribute)?, &[], self.environment)
    }
}
