//! The operators that make, change and take apart sequences.

use super::nested::stack;
use crate::graph::evaluate;
use crate::ops::prelude::*;
use crate::ops::shape::Concat;
use crate::tensor::Sequence;

#[derive(Debug, PartialEq)]
pub(super) enum SequenceOp {
    Empty(DType),
    Construct,
    Insert,
    Erase,
    At,
    Length,
    Concat { axis: i64, new_axis: bool },
}

pub(super) fn build_empty(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let dtype = node.attribute_or("dtype", DType::F32)?;
    node.apply(SequenceOp::Empty(dtype))
}

pub(super) fn build_concat(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let op = SequenceOp::Concat { axis: node.required("axis")?, new_axis: node.attribute_or("new_axis", false)? };
    node.apply(op)
}

/// The position in `slot`, counted back from `len` if negative, which must be below `end`. It defaults to the last.
fn position(call: &Call, slot: usize, len: usize, end: usize) -> Result<usize> {
    let given = match call.optional(slot).map(|position| position.to_i64s()).transpose()?.as_deref() {
        None => end as i64 - 1,
        Some(&[position]) => position,
        Some(positions) => bail!(Shape, "a position must have one element, but has {}", positions.len()),
    };
    let resolved = usize::try_from(if given < 0 { given + len as i64 } else { given }).ok().filter(|&at| at < end);
    resolved.ok_or_else(|| error!(Value, "position {given} is out of range for a sequence of {len}"))
}

impl Op for SequenceOp {
    fn name(&self) -> &str {
        match self {
            Self::Empty(_) => "SequenceEmpty",
            Self::Construct => "SequenceConstruct",
            Self::Insert => "SequenceInsert",
            Self::Erase => "SequenceErase",
            Self::At => "SequenceAt",
            Self::Length => "SequenceLength",
            Self::Concat { .. } => "ConcatFromSequence",
        }
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let held = || {
            let sequence = inputs.any_kind(0)?;
            ensure!(sequence.kind == Kind::Sequence, Type, "input 0 must be a sequence, but is {sequence}");
            Ok(sequence.dtype)
        };
        Ok(vec![match self {
            Self::Empty(dtype) => Fact::of_kind(Kind::Sequence, *dtype),
            Self::Construct => Fact::of_kind(Kind::Sequence, inputs.common_dtype(0..inputs.slots())?),
            Self::Insert | Self::Erase => Fact::of_kind(Kind::Sequence, held()?),
            Self::At | Self::Concat { .. } => Fact::unranked(held()?),
            Self::Length => held().map(|_| Fact::scalar(DType::I64))?,
        }])
    }

    fn halves(&self) -> Halves {
        Halves::Unchanged
    }

    fn is_foldable(&self) -> bool {
        false
    }
}

impl Kernel for SequenceOp {
    fn run(&self, call: &mut Call) -> Result<()> {
        let sequence = match self {
            Self::Empty(dtype) => Sequence::new(*dtype, Vec::new())?,
            Self::Construct => {
                let tensors = (0..call.slots()).map(|slot| call.value(slot)?.into_tensor());
                Sequence::new(call.input(0)?.dtype(), tensors.collect::<Result<_>>()?)?
            }
            _ => call.value(0)?.into_sequence()?,
        };
        let (dtype, tensors, len) = (sequence.dtype(), sequence.tensors(), sequence.tensors().len());
        match *self {
            Self::Empty(_) | Self::Construct => call.supply(0, sequence),
            Self::Insert => {
                let (before, after) = tensors.split_at(position(call, 2, len, len + 1)?);
                call.supply(0, Sequence::new(dtype, [before, &[call.value(1)?.into_tensor()?], after].concat())?)
            }
            Self::Erase => {
                let at = position(call, 1, len, len)?;
                call.supply(0, Sequence::new(dtype, [&tensors[..at], &tensors[at + 1..]].concat())?)
            }
            Self::At => call.supply(0, tensors[position(call, 1, len, len)?].clone()),
            Self::Length => call.supply(0, Tensor::scalar(len as i64)),
            Self::Concat { .. } if len == 0 => bail!(Value, "an empty sequence cannot be joined"),
            Self::Concat { axis, new_axis: true } => {
                call.supply(0, stack(tensors, axis, &Fact::unranked(dtype), call.context)?)
            }
            Self::Concat { axis, new_axis: false } => {
                let mut joined =
                    evaluate(&Concat { axis }, tensors.iter().map(|part| Some(part.into())), call.context)?;
                call.supply(0, joined.remove(0))
            }
        }
    }
}

#[derive(Debug, PartialEq)]
pub(super) struct SplitToSequence {
    axis: i64,
    keep_dims: bool,
}

impl SplitToSequence {
    pub fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
        let op = Self { axis: node.attribute_or("axis", 0)?, keep_dims: node.attribute_or("keepdims", true)? };
        node.apply(op)
    }

    fn sizes(split: Option<&TensorView>, total: usize) -> Result<Vec<usize>> {
        let listed = split.map_or(Ok(vec![1]), TensorView::to_i64s)?;
        let misfit = || error!(Shape, "cannot split an axis of {total} by {listed:?}");
        let sizes: Vec<usize> =
            listed.iter().map(|&size| size.try_into()).collect::<Result<_, _>>().map_err(|_| misfit())?;
        match sizes[..] {
            [size] if size > 0 && split.is_none_or(|split| split.rank() == 0) => {
                Ok((0..total).step_by(size).map(|start| size.min(total - start)).collect())
            }
            _ if sizes.iter().try_fold(0usize, |sum, &size| sum.checked_add(size)) == Some(total) => Ok(sizes),
            _ => Err(misfit()),
        }
    }
}

impl Op for SplitToSequence {
    fn name(&self) -> &str {
        "SplitToSequence"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        Ok(vec![Fact::of_kind(Kind::Sequence, inputs.get(0)?.dtype)])
    }

    fn halves(&self) -> Halves {
        Halves::Unchanged
    }

    fn is_foldable(&self) -> bool {
        false
    }
}

impl Kernel for SplitToSequence {
    fn run(&self, call: &mut Call) -> Result<()> {
        let (whole, split) = (call.value(0)?.into_tensor()?, call.optional(1));
        let axis = resolve_axis(self.axis, whole.rank())?;
        call.context.check_allocation(DType::U8, whole.shape()[axis].saturating_mul(size_of::<Tensor>()))?;
        let mut start = 0;
        let parts = Self::sizes(split.as_ref(), whole.shape()[axis])?.into_iter().map(|size| {
            let part = whole.layout().narrow(axis, start, size);
            start += size;
            whole.relaid(if split.is_none() && !self.keep_dims { part.select(axis, 0) } else { part })
        });
        call.supply(0, Sequence::new(whole.dtype(), parts.collect())?)
    }
}
