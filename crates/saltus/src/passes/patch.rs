//! What a rule sees of the graph, and how it changes it.

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

use crate::graph::{Graph, Node, Op, ValueId};
use crate::ops::shape::Reshape;
use crate::{DType, Tensor};

/// A guard: `require(condition)?`.
pub fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

/// A node whose operator is a `T`. Dereferences to the node.
pub struct Matched<T>(Arc<Node>, PhantomData<T>);

impl<T: Op> Matched<T> {
    fn new(node: Arc<Node>) -> Option<Self> {
        node.op.downcast::<T>().is_some().then_some(Self(node, PhantomData))
    }

    /// The operator.
    pub fn op(&self) -> &T {
        self.0.op.downcast().expect("checked when matched")
    }
}

impl<T> Deref for Matched<T> {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0
    }
}

/// The graph, open to additions, with the replacements that the driver will check and make.
///
/// Nothing is ever removed by hand: a node goes when nothing reads it, so a value that is read elsewhere stays.
pub struct Patch<'a> {
    pub(super) graph: &'a mut Graph,
    pub(super) replacements: Vec<(ValueId, ValueId)>,
}

impl Deref for Patch<'_> {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        self.graph
    }
}

impl Patch<'_> {
    /// The `T` that computes `value`, whoever else reads it.
    pub fn made_by<T: Op>(&self, value: ValueId) -> Option<Matched<T>> {
        Matched::new(self.producer(value)?)
    }

    /// The `T` that computes `value`, which is used once only: replacing its reader then saves the work.
    pub fn made_only_for_reader<T: Op>(&self, value: ValueId) -> Option<Matched<T>> {
        self.made_by(value).filter(|_| self.uses(value) == 1)
    }

    /// The readers of `value` that are a `T`.
    pub fn read_by<T: Op>(&self, value: ValueId) -> impl Iterator<Item = Matched<T>> {
        self.readers(value).filter_map(Matched::new)
    }

    /// Adds a node, and returns its first output. On constants it is computed at once. `None` if the inputs do not fit.
    pub fn add(
        &mut self,
        op: impl Op,
        inputs: impl IntoIterator<Item = impl Into<Option<ValueId>>>,
    ) -> Option<ValueId> {
        self.graph.add(op, inputs).ok()
    }

    /// As [`Patch::add`], with all the outputs.
    pub fn add_all(
        &mut self,
        op: impl Op,
        inputs: impl IntoIterator<Item = impl Into<Option<ValueId>>>,
    ) -> Option<Vec<ValueId>> {
        self.graph.add_node(Arc::new(op), inputs.into_iter().map(Into::into).collect()).ok()
    }

    /// Adds a constant.
    pub fn add_constant(&mut self, tensor: Tensor) -> ValueId {
        self.graph.add_constant(tensor)
    }

    /// Adds a constant list of `int64`.
    pub fn ints(&mut self, ints: &[i64]) -> ValueId {
        self.add_constant(Tensor::vector(ints))
    }

    /// Adds a constant of rank 0.
    pub fn scalar(&mut self, value: f64, dtype: DType) -> Option<ValueId> {
        Some(self.add_constant(Tensor::scalar(value).cast(dtype, self.cpu).ok()?))
    }

    /// Adds a Reshape, in whose `shape` 0 keeps a size and -1 takes the rest.
    pub fn reshape(&mut self, value: ValueId, shape: &[i64]) -> Option<ValueId> {
        let shape = self.ints(shape);
        self.add(Reshape::To { allow_zero: false }, [value, shape])
    }

    /// Has every reader of `old` read `new`, which must have the same type, shape and contents.
    pub fn replace(&mut self, old: ValueId, new: ValueId) -> Option<()> {
        self.replacements.push((old, new));
        Some(())
    }
}
