//! Einsum, as diagonals, sums, transposes and products of two operands at a time.

use std::ops::Range;

use super::MatMul;
use super::equation::{Equation, Label, Labelled};
use crate::graph::{Context, Role, evaluate};
use crate::ops::math::{Axes, Binary, Reduce, Reduction};
use crate::ops::prelude::*;
use crate::ops::shape::{Concat, Reshape, ShapeOf, Transpose};

/// An Einsum whose operands have no known rank at load. Any other becomes the operators that it is made of.
#[derive(Clone, Debug, PartialEq)]
pub struct Einsum {
    pub(super) equation: Equation,
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let equation = Equation::parse(&node.required::<String>("equation")?)?;
    let operands: Vec<_> = (0..node.inputs().len()).map(|slot| node.input(slot)).collect::<Result<_>>()?;
    match equation.label(&operands.iter().map(|&operand| node.fact(operand)).collect::<Vec<_>>())? {
        Some(labelled) => Ok(vec![expand(node, labelled, operands)?]),
        None => node.apply(Einsum { equation }),
    }
}

impl Op for Einsum {
    fn name(&self) -> &str {
        "Einsum"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let dtype = inputs.common_dtype(0..inputs.slots())?;
        let labelled = self.equation.label(&inputs.iter().collect::<Vec<_>>())?;
        Ok(vec![labelled.map_or(Fact::unranked(dtype), |labelled| Fact::new(dtype, labelled.shape))])
    }
}

impl Kernel for Einsum {
    fn run(&self, call: &mut Call) -> Result<()> {
        let operands: Vec<_> =
            (0..call.slots()).map(|slot| call.context.keep(&call.input(slot)?)).collect::<Result<_>>()?;
        let facts: Vec<Fact> = operands.iter().cloned().map(Fact::from).collect();
        let labelled = self.equation.label(&facts.iter().collect::<Vec<_>>())?;
        let labelled = labelled.ok_or_else(|| error!(Internal, "a tensor has a rank"))?;
        let result = expand(&mut { *call.context }, labelled, operands)?;
        call.supply(0, result)
    }
}

/// Where the steps of an Einsum go: into a graph, or straight to their kernels.
trait Steps {
    type Value: Clone;

    fn step(&mut self, op: impl Op, inputs: &[Self::Value]) -> Result<Self::Value>;
    fn list(&mut self, ints: &[i64]) -> Self::Value;
}

impl Steps for NodeBuilder<'_> {
    type Value = ValueId;

    fn step(&mut self, op: impl Op, inputs: &[ValueId]) -> Result<ValueId> {
        self.add(op, inputs.iter().copied())
    }

    fn list(&mut self, ints: &[i64]) -> ValueId {
        self.ints(ints)
    }
}

impl Steps for Context<'_> {
    type Value = Tensor;

    fn step(&mut self, op: impl Op, inputs: &[Tensor]) -> Result<Tensor> {
        evaluate(&op, inputs.iter().map(|input| Some(input.into())), self)?.swap_remove(0).into_tensor()
    }

    fn list(&mut self, ints: &[i64]) -> Tensor {
        Tensor::vector(ints)
    }
}

struct Operand<V> {
    value: V,
    labels: Vec<Label>,
}

fn expand<S: Steps>(steps: &mut S, labelled: Labelled, values: Vec<S::Value>) -> Result<S::Value> {
    let Labelled { inputs, output, .. } = labelled;
    let mut result: Option<Operand<S::Value>> = None;
    for (slot, value) in values.into_iter().enumerate() {
        let later: Vec<Label> = inputs[slot + 1..].iter().flatten().chain(&output).copied().collect();
        let is_needed =
            |label: &Label| later.contains(label) || result.as_ref().is_some_and(|it| it.labels.contains(label));
        let operand = Operand { value, labels: inputs[slot].clone() }.distinct(steps)?.summed(steps, is_needed)?;
        result = Some(match result {
            Some(so_far) => so_far.times(steps, operand, &later)?,
            None => operand,
        });
    }
    result.ok_or_else(|| error!(InvalidModel, "there must be an input"))?.arranged(steps, &output)
}

impl<V: Clone> Operand<V> {
    /// The diagonal of every label that comes twice.
    fn distinct(mut self, steps: &mut impl Steps<Value = V>) -> Result<Self> {
        for second in (0..self.labels.len()).rev() {
            if let Some(first) = self.labels[..second].iter().position(|&label| label == self.labels[second]) {
                self.value = steps.step(Diagonal { first, second }, &[self.value])?;
                self.labels.remove(second);
            }
        }
        Ok(self)
    }

    /// The sum over every label that is not needed.
    fn summed(mut self, steps: &mut impl Steps<Value = V>, is_needed: impl Fn(&Label) -> bool) -> Result<Self> {
        let axes: Vec<i64> =
            (0..).zip(&self.labels).filter(|(_, label)| !is_needed(label)).map(|(axis, _)| axis).collect();
        if !axes.is_empty() {
            let sum = Reduce { reduction: Reduction::Sum, axes: Axes::Listed(axes), keep_dims: false };
            self.value = steps.step(sum, &[self.value])?;
            self.labels.retain(is_needed);
        }
        Ok(self)
    }

    /// The value with its axes in `order`, and an axis of size 1 for each label that it lacks.
    fn arranged(&self, steps: &mut impl Steps<Value = V>, order: &[Label]) -> Result<V> {
        let axes: Dims = order.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect();
        let value = steps.step(Transpose::new(&axes), std::slice::from_ref(&self.value))?;
        let lacking: Vec<i64> =
            (0..).zip(order).filter(|(_, it)| !self.labels.contains(it)).map(|(axis, _)| axis).collect();
        if lacking.is_empty() {
            return Ok(value);
        }
        let lacking = steps.list(&lacking);
        steps.step(Reshape::Unsqueeze, &[value, lacking])
    }

    /// The product with `other`, summed over the shared labels that are not needed `later`.
    fn times(self, steps: &mut impl Steps<Value = V>, other: Self, later: &[Label]) -> Result<Self> {
        let (shared, rows): (Vec<Label>, Vec<Label>) = self.labels.iter().partition(|it| other.labels.contains(it));
        let (batches, depth): (Vec<Label>, Vec<Label>) = shared.iter().partition(|label| later.contains(label));
        let columns: Vec<Label> = other.labels.iter().copied().filter(|label| !shared.contains(label)).collect();
        let labels = [&batches[..], &rows, &columns].concat();
        if depth.is_empty() {
            let factors = [self.arranged(steps, &labels)?, other.arranged(steps, &labels)?];
            return Ok(Self { value: steps.step(Binary::Mul, &factors)?, labels });
        }
        let a = self.arranged(steps, &[&batches[..], &rows, &depth].concat())?;
        let b = other.arranged(steps, &[&batches[..], &depth, &columns].concat())?;
        let (kept, a_split, b_split) = (batches.len(), batches.len() + rows.len(), batches.len() + depth.len());
        let matrices = [
            as_matrices(steps, &a, [kept..a_split, a_split..self.labels.len()])?,
            as_matrices(steps, &b, [kept..b_split, b_split..other.labels.len()])?,
        ];
        let mut value = steps.step(MatMul::default(), &matrices)?;
        if rows.len() != 1 || columns.len() != 1 {
            let parts = [(&value, 0..kept), (&a, kept..a_split), (&b, b_split..other.labels.len())];
            let parts =
                parts.into_iter().map(|(value, axes)| sizes(steps, value, axes, false)).collect::<Result<Vec<_>>>()?;
            value = reshaped(steps, value, &parts)?;
        }
        Ok(Self { value, labels })
    }
}

/// A list of the sizes of some axes, or of their `product` alone.
fn sizes<S: Steps>(steps: &mut S, value: &S::Value, axes: Range<usize>, product: bool) -> Result<S::Value> {
    let sizes = ShapeOf { start: axes.start as i64, end: axes.end as i64, product };
    let sizes = steps.step(sizes, std::slice::from_ref(value))?;
    if !product {
        return Ok(sizes);
    }
    let first = steps.list(&[0]);
    steps.step(Reshape::Unsqueeze, &[sizes, first])
}

fn reshaped<S: Steps>(steps: &mut S, value: S::Value, parts: &[S::Value]) -> Result<S::Value> {
    let shape = steps.step(Concat { axis: 0 }, parts)?;
    steps.step(Reshape::To { allow_zero: true }, &[value, shape])
}

/// `value` with each of its last two runs of axes as one axis.
fn as_matrices<S: Steps>(steps: &mut S, value: &S::Value, [rows, columns]: [Range<usize>; 2]) -> Result<S::Value> {
    if rows.len() == 1 && columns.len() == 1 {
        return Ok(value.clone());
    }
    let batches = sizes(steps, value, 0..rows.start, false)?;
    let parts = [batches, sizes(steps, value, rows, true)?, sizes(steps, value, columns, true)?];
    reshaped(steps, value.clone(), &parts)
}

/// The elements whose indices on two axes are equal. The result lacks the second axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Diagonal {
    /// The axis that stays.
    pub first: usize,
    /// A later axis of the same size.
    pub second: usize,
}

impl Op for Diagonal {
    fn name(&self) -> &str {
        "Diagonal"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let (data, &Self { first, second }) = (inputs.get(0)?, self);
        let refuse = || error!(Shape, "axes {first} and {second} of {data} have no diagonal");
        let mut shape =
            Shape::from(data.shape().filter(|shape| first < second && second < shape.len()).ok_or_else(refuse)?);
        shape[first] = unify(&shape.remove(second), &shape[first]).ok_or_else(refuse)?;
        Ok(vec![Fact::new(data.dtype, shape)])
    }

    fn halves(&self) -> Halves {
        Halves::Either
    }

    fn role(&self, _inputs: Facts) -> Role {
        Role::View
    }
}

impl Kernel for Diagonal {
    fn arrange(&self, arrangement: &mut Arrangement) {
        arrangement.accept_all();
        let Some(input) = arrangement.input(0) else { return };
        let (mut shape, mut strides) = (Dims::from_slice(input.shape()), Dims::from_slice(input.strides()));
        shape.remove(self.second);
        strides[self.first] += strides.remove(self.second);
        arrangement.view(0, Layout::new(&shape, &strides, input.offset()));
    }

    fn run(&self, _call: &mut Call) -> Result<()> {
        bail!(Shape, "the size of a diagonal cannot be worked out from its input")
    }
}
