//! Convolutions that slide one window over one input become one, which reads and transforms that input once.

use super::affine::bias_or_zeros;
use super::constant_weights;
use crate::ops::conv::Conv;
use crate::ops::shape::{Concat, Split};
use crate::passes::prelude::*;

/// Parts whose channels are a multiple of this go first, so that as many as possible start on a cache line.
const ALIGNED_CHANNELS: usize = 16;

pub(super) fn merge(patch: &mut Patch, node: &Node) -> Option<()> {
    let conv = node.op.downcast::<Conv>().filter(|conv| conv.groups == 1 && conv.residual.is_none())?;
    let (input, filter) = (node.input(0)?, &constant_weights(patch, node)?.shape()[1..]);
    let outputs_if_mergeable = |other: &Matched<Conv>| {
        let shape = constant_weights(patch, other)?.shape();
        // A part of a merged result could no longer be written straight into a Concat.
        let is_joined = patch.read_by::<Concat>(other.output()).next().is_some();
        (other.input(0) == Some(input) && other.op() == conv && shape[1..] == *filter && !is_joined).then_some(shape[0])
    };
    let mut siblings: Vec<_> = patch.read_by(input).filter_map(|it| Some((outputs_if_mergeable(&it)?, it))).collect();
    require(siblings.len() > 1)?;
    let unaligned: Vec<_> = siblings.extract_if(.., |(outputs, _)| !outputs.is_multiple_of(ALIGNED_CHANNELS)).collect();
    siblings.extend(unaligned);

    let biases: Option<Vec<_>> =
        siblings.iter().map(|(outputs, it)| bias_or_zeros(patch, it.input(2), *outputs)).collect();
    let weights = patch.add(Concat { axis: 0 }, siblings.iter().map(|(_, it)| it.input(1)))?;
    let bias = patch.add(Concat { axis: 0 }, biases?)?;
    let merged = patch.add(conv.clone(), [input, weights, bias])?;
    let sizes = patch.ints(&siblings.iter().map(|&(outputs, _)| outputs as i64).collect::<Vec<_>>());
    let parts = patch.add_all(Split { axis: 1, parts: siblings.len() }, [merged, sizes])?;
    siblings.iter().zip(parts).try_for_each(|((_, sibling), part)| patch.replace(sibling.output(), part))
}
