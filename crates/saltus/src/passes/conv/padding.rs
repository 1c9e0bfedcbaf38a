//! A Pad with zeros becomes the padding of the window that reads it.

use crate::ops::conv::{Conv, Padding, Pool, Pooling, Sliding};
use crate::ops::index::{Pad, PadMode};
use crate::passes::prelude::*;

pub(super) fn fold(patch: &mut Patch, node: &Node) -> Option<()> {
    let pad = patch.made_by::<Pad>(node.input(0)?).filter(|pad| pad.op().mode == PadMode::Constant)?;
    require(pad.input(2).is_none_or(|constant| patch.fact(constant).single() == Some(0.0)))?;
    let amounts = Pad::amounts(Facts(&patch.facts(&pad.inputs))).ok()??;
    let (leading, spatial) = amounts.split_at_checked(2)?;
    require(leading.iter().flatten().all(|amount| *amount == 0))?;
    let sides = [0, 1].into_iter().flat_map(|side| spatial.iter().map(move |amounts| amounts[side].size()));
    let added: Vec<usize> =
        sides.map(|amount| amount.filter(|&it| i32::try_from(it).is_ok())).collect::<Option<_>>()?;
    let mut inputs = node.inputs.clone();
    inputs[0] = pad.input(0);
    let output = if let Some(conv) = node.op.downcast::<Conv>() {
        patch.add(Conv { sliding: padded(&conv.sliding, &added)?, ..conv.clone() }, inputs)?
    } else {
        // The zeros count towards a mean, so the pool's own padding must too.
        let (pool, pooling) = (node.op.downcast::<Pool>()?, Pooling::Average { count_padding: true });
        let counts_all =
            matches!(pool.pooling, Pooling::Average { .. }) && super::is_unpadded(&pool.sliding, &pool.kernel);
        require((pool.pooling == pooling || counts_all) && !pool.sliding.ceil_mode)?;
        patch.add(Pool { pooling, sliding: padded(&pool.sliding, &added)?, ..pool.clone() }, inputs)?
    };
    patch.replace(node.output(), output)
}

fn padded(sliding: &Sliding, added: &[usize]) -> Option<Sliding> {
    let Padding::Explicit(pads) = &sliding.padding else { return None };
    let sums = added.iter().enumerate().map(|(index, added)| added + pads.get(index).unwrap_or(&0));
    Some(Sliding { padding: Padding::Explicit(sums.collect()), ..sliding.clone() })
}
