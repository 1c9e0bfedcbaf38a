//! `com.microsoft`'s EmbedLayerNormalization: BERT's three embeddings, summed and normalised.

use super::layer_norm::Layer;
use super::operands::with_scalar;
use super::{Axes, Binary, Cast, Comparison, Reduce, Reduction};
use crate::ops::index::Gather;
use crate::ops::prelude::*;
use crate::ops::shape::{ShapeOf, Slice};

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let epsilon = node.attribute_or("epsilon", 1e-12)?;
    node.ignore("mask_index_type");
    let (tokens, positions) = (node.input(0)?, node.input(3)?);
    let words = node.add(Gather { axis: 0 }, [node.input(2)?, tokens])?;
    let places = match node.optional(8) {
        Some(ids) => node.add(Gather { axis: 0 }, [positions, ids])?,
        None => {
            let (start, len) = (node.ints(&[0]), node.add(ShapeOf { start: 1, end: 2, product: false }, [tokens])?);
            node.add(Slice, [positions, start, len])?
        }
    };
    let mut sum = node.add(Binary::Add, [words, places])?;
    if let Some(ids) = node.optional(1) {
        let segments = node.add(Gather { axis: 0 }, [node.input(4)?, ids])?;
        sum = node.add(Binary::Add, [sum, segments])?;
    }
    let layer = Layer { axis: -1, epsilon, centred: true, scale: node.input(5)?, bias: Some(node.input(6)?) };
    let outputs = [layer.normalise(node, sum)?, unmasked_lengths(node)?, sum];
    Ok(outputs.into_iter().take(node.output_count()).collect())
}

/// The number of ones in each row of the mask; zero if there is no mask.
fn unmasked_lengths(node: &mut NodeBuilder) -> Result<ValueId> {
    let mask = node.optional(7).map_or_else(|| with_scalar(node, Binary::Mul, node.input(0)?, 0.0), Ok)?;
    let one = node.scalar(1.0, node.fact(mask).dtype)?;
    let kept = node.add(Comparison::Equal, [mask, one])?;
    let counts = node.add(Cast::to(DType::I32), [kept])?;
    node.add(Reduce { reduction: Reduction::Sum, axes: Axes::Listed(vec![1]), keep_dims: false }, [counts])
}
