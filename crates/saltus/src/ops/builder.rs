//! One ONNX node on its way into the graph.

use std::collections::HashMap;
use std::sync::Arc;

use super::math::Cast;
use super::{Attribute, FromAttribute};
use crate::graph::{Graph, Halves, Op, ValueId, infer_checked};
use crate::shape::Fact;
use crate::{DType, Result, Tensor};

/// For each float16 or bfloat16 value, the float32 value that stands for it in arithmetic.
pub(crate) type WideTwins = HashMap<ValueId, ValueId>;

/// A graph attribute. The outer values that it reads follow its own inputs.
pub(crate) struct Nested {
    pub graph: Graph,
    pub captures: Vec<ValueId>,
}

/// What a builder needs of the importer.
pub(crate) trait Importer {
    fn graph(&self) -> &Graph;
    fn graph_mut(&mut self) -> (&mut Graph, &mut WideTwins);
    /// Imports the graph in an attribute, for inputs like these.
    fn nest(&mut self, attribute: &str, inputs: &[Fact]) -> Result<Nested>;
    /// Imports the graph in an attribute, which has no inputs, straight into the current one.
    fn inline(&mut self, attribute: &str) -> Result<Vec<ValueId>>;
}

/// An ONNX node's inputs and attributes, and the graph to add its operators to.
///
/// Every attribute must be read: one that is left over fails the load.
pub struct NodeBuilder<'a> {
    /// The version of the node's domain that the model imports.
    pub opset: i64,
    /// The name of the ONNX operator.
    pub op_type: &'a str,
    pub(crate) importer: &'a mut dyn Importer,
    pub(crate) inputs: Vec<Option<ValueId>>,
    pub(crate) wanted: Vec<bool>,
    pub(crate) attributes: Vec<(&'a str, Attribute)>,
}

impl NodeBuilder<'_> {
    /// An attribute that may be absent.
    pub fn attribute<T: FromAttribute>(&mut self, name: &str) -> Result<Option<T>> {
        let Some(position) = self.attributes.iter().position(|(other, _)| *other == name) else { return Ok(None) };
        let (_, attribute) = self.attributes.remove(position);
        let wrong = || error!(InvalidModel, "attribute {name} must be {}, but is {attribute:?}", T::EXPECTED);
        T::from_attribute(&attribute).ok_or_else(wrong).map(Some)
    }

    /// An attribute with a default.
    pub fn attribute_or<T: FromAttribute>(&mut self, name: &str, default: T) -> Result<T> {
        Ok(self.attribute(name)?.unwrap_or(default))
    }

    /// An attribute that must be present.
    pub fn required<T: FromAttribute>(&mut self, name: &str) -> Result<T> {
        self.attribute(name)?.ok_or_else(|| error!(InvalidModel, "attribute {name} is required, but missing"))
    }

    /// A string attribute that names one of `choices`, the first by default.
    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let Some(text) = self.attribute::<String>(name)? else { return Ok(choices[0].1) };
        choices.iter().find(|(choice, _)| *choice == text).map(|&(_, value)| value).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(choice, _)| choice).collect();
            error!(InvalidModel, "attribute {name} is {text:?}, but must be one of {names:?}")
        })
    }

    /// Passes over an attribute that has no bearing on the result.
    pub fn ignore(&mut self, name: &str) {
        self.attributes.retain(|(other, _)| *other != name);
    }

    /// The inputs by slot.
    #[inline(never)]
    pub fn inputs(&self) -> Vec<Option<ValueId>> {
        self.inputs.clone()
    }

    /// A required input.
    #[inline(never)]
    pub fn input(&self, slot: usize) -> Result<ValueId> {
        self.optional(slot).ok_or_else(|| error!(InvalidModel, "input {slot} is required, but missing"))
    }

    /// An input that may be left out.
    #[inline(never)]
    pub fn optional(&self, slot: usize) -> Option<ValueId> {
        *self.inputs.get(slot)?
    }

    /// A list of integers that is an input in newer versions of the operator and an attribute in older ones.
    pub fn input_or_ints(&mut self, slot: usize, attribute: &str) -> Result<Option<ValueId>> {
        Ok(self.attribute::<Vec<i64>>(attribute)?.map(|ints| self.ints(&ints)).or(self.optional(slot)))
    }

    /// The number of output slots.
    pub fn output_count(&self) -> usize {
        self.wanted.len()
    }

    /// Whether the model names this output.
    pub fn wants(&self, output: usize) -> bool {
        self.wanted.get(output) == Some(&true)
    }

    /// What is known of a value.
    pub fn fact(&self, value: ValueId) -> &Fact {
        self.importer.graph().fact(value)
    }

    /// Adds a constant.
    #[inline(never)]
    pub fn constant(&mut self, tensor: Tensor) -> ValueId {
        self.importer.graph_mut().0.add_constant(tensor)
    }

    /// Adds a constant list of `int64`.
    #[inline(never)]
    pub fn ints(&mut self, ints: &[i64]) -> ValueId {
        self.constant(Tensor::vector(ints))
    }

    /// Adds a constant of rank 0. As a float16 or bfloat16, it keeps float32's precision in arithmetic.
    #[inline(never)]
    pub fn scalar(&mut self, value: f64, dtype: DType) -> Result<ValueId> {
        let cpu = self.importer.graph().cpu;
        let wide = self.constant(Tensor::scalar(value).cast(if dtype.is_half() { DType::F32 } else { dtype }, cpu)?);
        self.narrowed(wide, dtype)
    }

    /// Adds `op` on the node's own inputs.
    pub fn apply(&mut self, op: impl Op) -> Result<Vec<ValueId>> {
        self.add_node(Arc::new(op), self.inputs())
    }

    /// Adds an operator, and returns its first output.
    pub fn add(
        &mut self,
        op: impl Op,
        inputs: impl IntoIterator<Item = impl Into<Option<ValueId>>>,
    ) -> Result<ValueId> {
        Ok(self.add_all(op, inputs)?[0])
    }

    /// Adds an operator, and returns all its outputs.
    pub fn add_all(
        &mut self,
        op: impl Op,
        inputs: impl IntoIterator<Item = impl Into<Option<ValueId>>>,
    ) -> Result<Vec<ValueId>> {
        self.add_node(Arc::new(op), inputs.into_iter().map(Into::into).collect())
    }

    #[inline(never)]
    fn add_node(&mut self, op: Arc<dyn Op>, mut inputs: Vec<Option<ValueId>>) -> Result<Vec<ValueId>> {
        let (graph, twins) = self.importer.graph_mut();
        let mut halves = inputs.iter().flatten().filter(|&&input| graph.fact(input).dtype.is_half());
        let widens = match op.halves() {
            Halves::Widened => halves.next().is_some(),
            Halves::Either => halves.any(|half| twins.contains_key(half)),
            Halves::Unchanged => false,
        };
        if !widens {
            return graph.add_node(op, inputs);
        }
        let narrow_facts = infer_checked(&*op, &graph.facts(&inputs))?;
        for input in inputs.iter_mut().flatten() {
            if graph.fact(*input).dtype.is_half() {
                let wide = twins.get(input).copied().map_or_else(|| graph.add(Cast::to(DType::F32), [*input]), Ok)?;
                twins.insert(*input, wide);
                *input = wide;
            }
        }
        let outputs = graph.add_node(op, inputs)?;
        outputs.into_iter().zip(narrow_facts).map(|(wide, fact)| self.narrowed(wide, fact.dtype)).collect()
    }

    /// `wide` as a `dtype`. The cast is dropped later if only arithmetic reads it.
    fn narrowed(&mut self, wide: ValueId, dtype: DType) -> Result<ValueId> {
        if self.fact(wide).dtype == dtype {
            return Ok(wide);
        }
        let (graph, twins) = self.importer.graph_mut();
        let narrow = graph.add(Cast::to(dtype), [wide])?;
        twins.insert(narrow, wide);
        Ok(narrow)
    }
}
