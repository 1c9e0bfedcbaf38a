//! Integer products of one input become one product, whose result is split.

use super::products::Product;
use crate::ops::quant::IntegerProduct as Slot;
use crate::ops::shape::{Concat, Expand, Split};
use crate::passes::prelude::*;

/// More siblings than this would keep too many results alive at once.
const MAX_SIBLINGS: usize = 8;

pub(super) fn merge(patch: &mut Patch, node: &Node) -> Option<()> {
    let first = Product::making(patch, node.output())?;
    let sibling = |node: Matched<Slot>| {
        let product = Product::making(patch, node.output())?;
        let shares = |slot: usize| product.inputs[slot] == first.inputs[slot];
        require([Slot::INPUT, Slot::INPUT_ZERO, Slot::INPUT_SCALE].into_iter().all(shares))?;
        require(product.op == Slot::default() && product.is_linear() && product.has(Slot::SCALES))?;
        let weights = product.inputs[Slot::WEIGHTS]?;
        require(patch.uses(weights) == 1 && !patch.is_output(node.output()))?;
        let own = [Slot::WEIGHTS, Slot::WEIGHT_ZEROS, Slot::OFFSETS, Slot::SCALES, Slot::BIAS];
        require(own.into_iter().filter_map(|slot| product.inputs[slot]).all(|input| patch.constant(input).is_some()))?;
        Some((node.output(), product.channels(patch)? as i64, product))
    };
    let siblings: Vec<_> = patch.read_by::<Slot>(node.input(0)?).filter_map(sibling).take(MAX_SIBLINGS + 1).collect();
    require((2..=MAX_SIBLINGS).contains(&siblings.len()))?;

    let mut joint = siblings[0].2.clone();
    joint.inputs[Slot::WEIGHTS] =
        Some(patch.add(Concat { axis: 1 }, siblings.iter().map(|it| it.2.inputs[Slot::WEIGHTS]))?);
    for slot in [Slot::WEIGHT_ZEROS, Slot::OFFSETS, Slot::SCALES, Slot::BIAS] {
        let Some(some) = siblings.iter().find_map(|(_, _, product)| product.inputs[slot]) else { continue };
        let zero = patch.scalar(0.0, patch.fact(some).dtype)?;
        let parts = siblings.iter().map(|(_, width, product)| {
            let (list, width) = (patch.reshape(product.inputs[slot].unwrap_or(zero), &[-1])?, patch.ints(&[*width]));
            patch.add(Expand, [list, width])
        });
        let parts: Vec<_> = parts.collect::<Option<_>>()?;
        joint.inputs[slot] = Some(patch.add(Concat { axis: 0 }, parts)?);
    }
    let (joint, widths) =
        (patch.add(joint.op, joint.inputs)?, patch.ints(&siblings.iter().map(|it| it.1).collect::<Vec<_>>()));
    let parts = patch.add_all(Split { axis: -1, parts: siblings.len() }, [joint, widths])?;
    siblings.iter().zip(parts).try_for_each(|((old, ..), part)| patch.replace(*old, part))
}
