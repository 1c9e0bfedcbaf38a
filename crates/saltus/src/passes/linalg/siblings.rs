//! Products of one input by several constant matrices become one product, whose result is split.

use crate::ops::linalg::{JointMatMul, MatMul};
use crate::ops::shape::{Concat, Split};
use crate::passes::prelude::*;

/// More siblings than this, as in a dense mixture of experts, would keep too many results alive at once.
const MAX_SIBLINGS: usize = 8;

pub(super) fn merge(patch: &mut Patch, node: &Node) -> Option<()> {
    node.op.downcast::<MatMul>()?;
    let input = node.input(0)?;
    require(patch.fact(input).dtype == DType::F32 && patch.fact(input).rank()? >= 2)?;
    let width = |product: &Matched<MatMul>| {
        let weights = product.input(1)?;
        require(*product.op() == MatMul::default() && product.input(0) == Some(input))?;
        // Weights that another node uses are packed once for both, and an output of its own needs no copy.
        require(patch.uses(weights) == 1 && !patch.is_output(product.output()))?;
        require(product.input(2).is_none_or(|bias| patch.constant(bias).is_some()))?;
        patch.constant(weights).filter(|it| it.rank() == 2 && !it.is_empty()).map(|it| it.shape()[1])
    };
    let siblings: Vec<_> =
        patch.read_by::<MatMul>(input).filter_map(|it| Some((width(&it)?, it))).take(MAX_SIBLINGS + 1).collect();
    require((2..=MAX_SIBLINGS).contains(&siblings.len()))?;

    let mut bias = None;
    if siblings.iter().any(|(_, product)| product.input(2).is_some()) {
        let mut zeros = |width| Some(patch.add_constant(Tensor::zeros(DType::F32, &[width]).ok()?));
        let parts: Option<Vec<_>> = siblings.iter().map(|(width, it)| it.input(2).or_else(|| zeros(*width))).collect();
        bias = Some(patch.add(Concat { axis: 0 }, parts?)?);
    }
    let matrices = siblings.iter().map(|(_, product)| product.input(1));
    let joint = patch.add(JointMatMul, [Some(input), bias].into_iter().chain(matrices))?;
    let widths = patch.ints(&siblings.iter().map(|&(width, _)| width as i64).collect::<Vec<_>>());
    let parts = patch.add_all(Split { axis: -1, parts: siblings.len() }, [joint, widths])?;
    siblings.iter().zip(parts).try_for_each(|((_, product), part)| patch.replace(product.output(), part))
}
