//! A large result that one cheap convolution makes for another is passed on in strips, and never reaches memory.

use super::{constant_weights, has_plain_residual, slots};
use crate::ops::conv::{Conv, ConvChain};
use crate::passes::prelude::*;

/// The fewest elements in a sample that are worth keeping out of memory.
const MIN_PASSED_ELEMENTS: i64 = 180 << 10;
/// What a size is taken to be where the model leaves it open.
const TYPICAL_SIZE: i64 = 640;
/// Longer filters make the traffic small beside the arithmetic, and are better read once than for every strip.
const MAX_FILTER: usize = 200;
/// The most multiply-adds for each element that strips may repeat, for each row that their windows share.
const MAX_REPEATED: usize = 64;

pub(super) fn extend(patch: &mut Patch, node: &Node) -> Option<()> {
    let (conv, [input, weights, bias, residual]) = (node.op.downcast::<Conv>()?, slots(node));
    let shape = cheap_weights(patch, conv, node)?;
    require(has_plain_residual(patch, conv, node))?;
    let typical = |size: &Dim| size.evaluate(&|_| Some(TYPICAL_SIZE));
    let passed = patch.fact(input?).shape()?[1..].iter().try_fold(1i64, |len, size| len.checked_mul(typical(size)?))?;
    let earlier = patch
        .producer(input?)
        .filter(|_| passed >= MIN_PASSED_ELEMENTS && input.is_some_and(|it| patch.uses(it) == 1))?;
    let (mut links, mut inputs) = match earlier.op.downcast::<ConvChain>() {
        Some(chain) => (chain.links.clone(), earlier.inputs.clone()),
        None => {
            let first = earlier.op.downcast::<Conv>().filter(|it| cheap_weights(patch, it, &earlier).is_some())?;
            (vec![first.clone()], [0, 3, 1, 2].map(|slot| earlier.input(slot)).to_vec())
        }
    };
    inputs.resize(2 + 2 * links.len(), None);
    let filter_len = |weights: &Option<ValueId>| Some(patch.fact((*weights)?).sizes()?[1..].iter().product::<usize>());
    let work: usize = inputs[2..].iter().step_by(2).map(filter_len).sum::<Option<_>>()?;
    let rows = conv.sliding.axes(&shape[2..]).next()?;
    require(inputs[1].is_none() && work * rows.extent().saturating_sub(rows.stride) <= MAX_REPEATED * rows.stride)?;
    links.push(conv.clone());
    inputs[1] = residual;
    inputs.extend([weights, bias]);
    let output = patch.add(ConvChain { links }, inputs)?;
    patch.replace(node.output(), output)
}

/// The shape of the weights, if they are constant and short, and Winograd's algorithm would have little to save.
fn cheap_weights<'a>(graph: &'a Graph, conv: &Conv, node: &Node) -> Option<&'a [usize]> {
    let shape = constant_weights(graph, node)?.shape();
    let filter: usize = shape[1..].iter().product();
    let is_strided = conv.sliding.strides.iter().any(|&stride| stride > 1);
    (filter <= MAX_FILTER && (filter == shape[1] || shape[1] < 16 || is_strided)).then_some(shape)
}
