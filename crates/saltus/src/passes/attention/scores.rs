//! What is done to the products of queries and keys before their softmax.

use std::sync::Arc;

use super::operands::*;
use crate::ops::linalg::MatMul;
use crate::ops::math::{Activation, Binary, Cast, Unary, Where};
use crate::ops::shape::{Expand, Reshape, Sizes};
use crate::passes::prelude::*;
use crate::shape::broadcast;

/// The most steps between the product and the softmax. Each addition doubles the search.
const MAX_STEPS: usize = 8;
/// Adding any score to a number this low leaves the number.
const ABSORBING: f32 = -1e30;

enum Step {
    Scale(f32),
    Tanh,
    /// The product has the keys first.
    Transpose,
    Add(ValueId),
    /// An addition between two reshapes, of which this is the second and `split` the result of the first.
    AddReshaped {
        mask: ValueId,
        split: ValueId,
        merge: Arc<Node>,
    },
    /// `scores` are replaced by `fill` where `condition` is `fills_where`.
    Fill {
        condition: ValueId,
        fills_where: bool,
        fill: f32,
        scores: ValueId,
    },
    /// -∞ becomes the lowest float.
    Floor(Unary),
}

/// `cap(scale · query · transposed_key) + mask`.
pub(super) struct Scores {
    pub query: ValueId,
    pub transposed_key: ValueId,
    pub scale: f32,
    pub cap: Option<f32>,
    pub mask: Option<ValueId>,
}

/// The operands of `node`, if it is a bare product of matrices.
pub(super) fn product(patch: &Patch, node: &Node) -> Option<[ValueId; 2]> {
    require(node.op.downcast() == Some(&MatMul::default()) && node.input(2).is_none())?;
    let operands = [node.input(0)?, node.input(1)?];
    let suits = |fact: &Fact| fact.dtype == DType::F32 && matches!(fact.rank(), Some(2..=4));
    operands.iter().all(|&operand| suits(patch.fact(operand))).then_some(operands)
}

/// `value` before it was rounded to 16 bits and widened again, as half-precision models do around a softmax.
pub(super) fn unrounded(patch: &Patch, value: ValueId) -> ValueId {
    let before = || {
        let half =
            patch.made_only_for_reader::<Cast>(value)?.input(0).filter(|&half| patch.fact(half).dtype.is_half())?;
        patch.made_only_for_reader::<Cast>(half)?.input(0).filter(|&wide| patch.fact(wide).dtype == DType::F32)
    };
    before().unwrap_or(value)
}

/// The operands of the product that `value` comes from, and the steps from there.
fn trace(patch: &Patch, value: ValueId, steps_left: usize) -> Option<([ValueId; 2], Vec<Step>)> {
    let node = sole_source(patch, value)?;
    if let Some(operands) = product(patch, &node) {
        return Some((operands, Vec::new()));
    }
    let after = |earlier: ValueId, step: Step| {
        // A step may repeat rows, as attention can, but not columns.
        require(patch.fact(earlier).size(-1) != Some(1) || patch.fact(value).size(-1) == Some(1))?;
        let (operands, mut steps) = trace(patch, earlier, steps_left.checked_sub(1)?)?;
        steps.push(step);
        Some((operands, steps))
    };
    if let Some((earlier, factor)) = scaled(patch, &node) {
        return after(earlier, Step::Scale(factor));
    }
    if let Some(operands) = binary(&node, Binary::Add) {
        return either_order(operands).find_map(|[earlier, mask]| after(earlier, Step::Add(mask)));
    }
    if let Some(earlier) = transposed(patch, &node) {
        return after(earlier, Step::Transpose);
    }
    if node.op.downcast::<Where>().is_some() {
        return [(true, 1, 2), (false, 2, 1)].into_iter().find_map(|(fills_where, fill, scores)| {
            let (condition, scores) = (node.input(0)?, node.input(scores)?);
            let fill = number(patch, node.input(fill)?, scores).filter(|&fill| fill <= ABSORBING)?;
            after(scores, Step::Fill { condition, fills_where, fill, scores })
        });
    }
    if node.op.downcast::<Reshape>().is_some() {
        return either_order(binary(&*sole_source(patch, node.input(0)?)?, Binary::Add)?).find_map(|[split, mask]| {
            let earlier = patch.made_only_for_reader::<Reshape>(split)?.input(0)?;
            require(patch.fact(earlier).shape()?.get(1..)? == patch.fact(value).shape()?.get(1..)?)?;
            require(patch.fact(split).agrees_with(patch.fact(node.input(0)?)))?;
            after(earlier, Step::AddReshaped { mask, split, merge: node.clone() })
        });
    }
    match *node.op.downcast::<Unary>()? {
        Unary::Activation(Activation::Tanh) => after(node.input(0)?, Step::Tanh),
        floor @ Unary::Activation(Activation::Clip { low, high }) if low <= ABSORBING && high >= f32::MAX => {
            after(node.input(0)?, Step::Floor(floor))
        }
        _ => None,
    }
}

impl Scores {
    /// What `value` is, if nothing else reads any part of it. Adds the nodes that make the mask.
    pub fn of(patch: &mut Patch, value: ValueId) -> Option<Self> {
        let ([query, transposed_key], steps) = trace(patch, value, MAX_STEPS)?;
        let mut scores = Self { query, transposed_key, scale: 1.0, cap: None, mask: None };
        for step in &steps {
            scores.apply(patch, step)?;
        }
        (scores.scale.is_normal() && scores.cap.is_none_or(f32::is_normal)).then_some(scores)
    }

    fn apply(&mut self, patch: &mut Patch, step: &Step) -> Option<()> {
        match *step {
            Step::Scale(factor) => {
                (self.scale, self.cap) = (self.scale * factor, self.cap.map(|cap| cap * factor));
                if let Some(mask) = self.mask {
                    let factor = patch.scalar(factor.into(), DType::F32)?;
                    self.mask = Some(patch.add(Binary::Mul, [mask, factor])?);
                }
            }
            Step::Tanh => require(self.mask.is_none() && self.cap.replace(1.0).is_none())?,
            Step::Transpose => {
                require(self.mask.is_none())?;
                (self.query, self.transposed_key) =
                    (transpose(patch, self.transposed_key)?, transpose(patch, self.query)?);
            }
            Step::Add(mask) => self.add(patch, mask)?,
            Step::AddReshaped { mask, split, ref merge } => {
                let shape = self.shape_of(patch, split)?;
                let expanded = patch.add(Expand, [mask, shape])?;
                let merged = patch.add(*merge.op.downcast::<Reshape>()?, [Some(expanded), merge.input(1)])?;
                self.add(patch, merged)?;
            }
            Step::Fill { condition, fills_where, fill, scores } => {
                let fill = patch.scalar(fill.into(), DType::F32)?;
                let kept = self.mask.or_else(|| patch.scalar(0.0, DType::F32))?;
                let condition = unexpanded(patch, condition, scores).unwrap_or(condition);
                let inputs = if fills_where { [condition, fill, kept] } else { [condition, kept, fill] };
                self.mask = Some(patch.add(Where, inputs)?);
            }
            Step::Floor(floor) => self.mask = Some(patch.add(floor, [self.mask?])?),
        }
        Some(())
    }

    fn add(&mut self, patch: &mut Patch, mask: ValueId) -> Option<()> {
        self.mask = Some(self.mask.map_or(Some(mask), |earlier| patch.add(Binary::Add, [earlier, mask]))?);
        Some(())
    }

    /// The shape of `value`, worked out from tensors that outlive it.
    fn shape_of(&self, patch: &mut Patch, value: ValueId) -> Option<ValueId> {
        let (elements, mut needed) = (patch.fact(value).shape()?.to_vec(), Vec::new());
        elements.iter().for_each(|size| size.for_each_symbol(&mut |symbol| needed.push(symbol.clone())));
        let locate = |symbol| {
            patch.inputs().iter().chain([&self.query, &self.transposed_key]).find_map(|&source| {
                let axis = patch.fact(source).shape()?.iter().position(|size| size.symbol() == Some(symbol))?;
                Some((source, (symbol.clone(), axis)))
            })
        };
        let (sources, symbols) = needed.iter().map(locate).collect::<Option<(Vec<_>, Vec<_>)>>()?;
        patch.add(Sizes { dtype: DType::I64, shape: [elements.len()][..].into(), elements, symbols }, sources)
    }
}

/// What `condition` is an expansion of, if `scores` would repeat it as far.
fn unexpanded(patch: &Patch, condition: ValueId, scores: ValueId) -> Option<ValueId> {
    let small = patch.made_by::<Expand>(condition)?.input(0)?;
    let with_scores = |value| broadcast(patch.fact(value).shape()?, patch.fact(scores).shape()?).ok();
    (with_scores(small)? == with_scores(condition)?).then_some(small)
}
