//! A large result that one cheap convolution makes for another is passed on in strips, and never reaches memory.

use saltus_kernels::conv::{MAX_SMALL_CHAIN, MIN_STRIP_PIXELS};

use super::{constant_weights, has_plain_residual, slots};
use crate::ops::conv::{ChainLink, Conv, ConvChain, ConvTranspose, Pool, Pooling};
use crate::ops::shape::Concat;
use crate::passes::prelude::*;

/// The fewest elements in a sample that are worth keeping out of memory.
const MIN_PASSED_ELEMENTS: i64 = 180 << 10;
/// Fewer are too little work to share between threads.
const MIN_SMALL_ELEMENTS: usize = 16 << 10;
/// What a size is taken to be where the model leaves it open.
const TYPICAL_SIZE: i64 = 640;
/// Longer filters make the traffic small beside the arithmetic, and are better read once than for every strip.
const MAX_FILTER: usize = 200;
/// The most multiply-adds for each element that strips may repeat, for each row that their windows share.
const MAX_REPEATED: usize = 64;
/// Forks have tall strips, so they gain only where the joined image crowds the level 3 cache.
const MIN_JOINED_ELEMENTS: i64 = 2 << 20;
/// The longest filter that may read what a fork has joined.
const MAX_FILTER_AFTER_FORK: usize = 512;

/// Links, the image that they start from, and the weights and the bias of each convolution among them.
struct Chain {
    image: ValueId,
    links: Vec<ChainLink>,
    parameters: Vec<Option<ValueId>>,
}

impl Chain {
    /// What makes `value`, if it is a chain, a max pool or a convolution that `suits`, and has no residual.
    fn making(graph: &Graph, value: ValueId, suits: Suits) -> Option<Self> {
        let node = graph.producer(value)?;
        let (links, parameters) = if let Some(chain) = node.op.downcast::<ConvChain>() {
            require(node.input(1).is_none())?;
            (chain.links.clone(), node.inputs[2..].to_vec())
        } else if let Some(pool) = node.op.downcast::<Pool>() {
            require(pool.pooling == Pooling::Max && !pool.sliding.ceil_mode)?;
            (vec![ChainLink::Pool(pool.clone())], Vec::new())
        } else {
            let conv = node.op.downcast::<Conv>().filter(|conv| conv.residual.is_none())?;
            require(suits(conv, constant_weights(graph, &node)?.shape()))?;
            (vec![ChainLink::Conv(conv.clone())], vec![node.input(1), node.input(2)])
        };
        let mut chain = Self { image: node.input(0)?, links, parameters };
        chain.parameters.resize(chain.parameters.len().next_multiple_of(2), None);
        Some(chain)
    }

    fn then(mut self, links: impl IntoIterator<Item = ChainLink>, parameters: &[Option<ValueId>]) -> Self {
        self.links.extend(links);
        self.parameters.extend(parameters);
        self
    }

    fn has_fork(&self) -> bool {
        self.links.iter().any(|link| matches!(link, ChainLink::Fork(_)))
    }

    fn replace(self, patch: &mut Patch, node: &Node, residual: Option<ValueId>) -> Option<()> {
        let inputs = [Some(self.image), residual].into_iter().chain(self.parameters);
        let output = patch.add(ConvChain { links: self.links }, inputs)?;
        patch.replace(node.output(), output)
    }
}

/// Whether a convolution with weights of this shape may be a link.
type Suits = fn(&Conv, &[usize]) -> bool;

fn filter_len(weights: &[usize]) -> usize {
    weights[1..].iter().product()
}

fn is_short(_: &Conv, weights: &[usize]) -> bool {
    filter_len(weights) <= MAX_FILTER
}

/// Whether the filters are short, and Winograd's algorithm would have little to save.
fn is_cheap(conv: &Conv, weights: &[usize]) -> bool {
    let is_strided = conv.sliding.strides.iter().any(|&stride| stride > 1);
    is_short(conv, weights) && (filter_len(weights) == weights[1] || weights[1] < 16 || is_strided)
}

fn is_depthwise(conv: &Conv, weights: &[usize]) -> bool {
    weights[..2] == [conv.groups, 1]
}

/// Whether it mixes channels, and not pixels.
fn is_mixing(conv: &Conv, weights: &[usize]) -> bool {
    conv.groups == 1 && filter_len(weights) == weights[1]
}

/// The elements in one sample of `image`.
fn typical_len(graph: &Graph, image: ValueId) -> Option<i64> {
    let typical = |size: &Dim| size.evaluate(&|_| Some(TYPICAL_SIZE));
    graph.fact(image).shape()?.get(1..)?.iter().try_fold(1i64, |len, size| len.checked_mul(typical(size)?))
}

pub(super) fn extend(patch: &mut Patch, node: &Node) -> Option<()> {
    let (conv, [input, weights, bias, residual]) = (node.op.downcast::<Conv>()?, slots(node));
    let shape = constant_weights(patch, node)?.shape();
    require(has_plain_residual(patch, conv, node))?;
    require(typical_len(patch, input?)? >= MIN_PASSED_ELEMENTS && patch.uses(input?) == 1)?;
    let earlier = Chain::making(patch, input?, is_cheap)?;
    require(match earlier.links.last()? {
        ChainLink::Fork(_) => filter_len(shape) <= MAX_FILTER_AFTER_FORK,
        ChainLink::Conv(_) if !earlier.has_fork() => {
            let len = |weights: &Option<ValueId>| Some(filter_len(&patch.fact((*weights)?).sizes()?));
            let work: usize = earlier.parameters.iter().step_by(2).map(len).sum::<Option<_>>()?;
            let rows = conv.sliding.axes(&shape[2..]).next()?;
            is_cheap(conv, shape) && work * rows.extent().saturating_sub(rows.stride) <= MAX_REPEATED * rows.stride
        }
        _ => false,
    })?;
    earlier.then([ChainLink::Conv(conv.clone())], &[weights, bias]).replace(patch, node, residual)
}

/// Joins transposed convolutions that enlarge an image step by step, as at the end of segmentation networks.
pub(super) fn spread(patch: &mut Patch, node: &Node) -> Option<()> {
    let link = |node: &Node| {
        let (conv, weights) = (node.op.downcast::<ConvTranspose>()?, constant_weights(patch, node)?.shape());
        (weights[0] <= MAX_FILTER && conv.tiles(&weights[2..])).then(|| ChainLink::Spread(conv.clone()))
    };
    let (last, [input, weights, bias, _]) = (link(node)?, slots(node));
    require(typical_len(patch, input?)? >= MIN_PASSED_ELEMENTS && patch.uses(input?) == 1)?;
    let first = patch.producer(input?)?;
    let earlier =
        Chain { image: first.input(0)?, links: vec![link(&first)?], parameters: slots(&first)[1..3].to_vec() };
    earlier.then([last], &[weights, bias]).replace(patch, node, None)
}

/// Joins a small depthwise convolution to the pointwise ones around it, so that each thread keeps to rows of its own.
pub(super) fn extend_small(patch: &mut Patch, node: &Node) -> Option<()> {
    let (conv, [input, weights, bias, residual]) = (node.op.downcast::<Conv>()?, slots(node));
    let shape = constant_weights(patch, node)?.shape();
    // An image of open size may turn out large, and then thin strips would repeat too much.
    let sizes = patch.fact(node.output()).shape()?.get(2..)?;
    let pixels = sizes.iter().try_fold(1usize, |pixels, size| pixels.checked_mul(size.size()?))?;
    require(has_plain_residual(patch, conv, node) && pixels >= 2 * MIN_STRIP_PIXELS && patch.uses(input?) == 1)?;
    let earlier =
        Chain::making(patch, input?, |conv, weights| is_depthwise(conv, weights) || is_mixing(conv, weights))?;
    let is_like = |index: usize, suits: Suits| match (&earlier.links[index], earlier.parameters.get(2 * index)) {
        (ChainLink::Conv(conv), Some(&Some(weights))) => patch.fact(weights).sizes().is_some_and(|it| suits(conv, &it)),
        _ => false,
    };
    // How many times this input the chain then passes on.
    let factor = match &earlier.links[..] {
        [_] if is_like(0, is_mixing) && is_depthwise(conv, shape) => 1,
        [_] if is_like(0, is_depthwise) && is_mixing(conv, shape) => 1,
        [_, ChainLink::Conv(last)] if is_like(0, is_mixing) && is_like(1, is_depthwise) && is_mixing(conv, shape) => {
            last.sliding.strides.iter().try_fold(1usize, |all, &stride| all.checked_mul(stride))?.checked_add(1)?
        }
        _ => return None,
    };
    let passed = usize::try_from(typical_len(patch, input?)?).ok()?;
    require(passed >= MIN_SMALL_ELEMENTS && passed.checked_mul(factor)? <= MAX_SMALL_CHAIN)?;
    earlier.then([ChainLink::Conv(conv.clone())], &[weights, bias]).replace(patch, node, residual)
}

/// Joins short branches from one large image, as in the stems of some networks, and what makes that image.
pub(super) fn fork(patch: &mut Patch, node: &Node) -> Option<()> {
    let (axis, joined) = (node.op.downcast::<Concat>()?.axis, patch.fact(node.output()));
    require(joined.dtype == DType::F32 && resolve_axis(axis, joined.rank()?).ok()? == 1 && node.inputs.len() > 1)?;
    let own =
        |value: ValueId| Chain::making(patch, value, is_short).filter(|it| patch.uses(value) == 1 && !it.has_fork());
    let branch = |part: &Option<ValueId>| {
        let last = own((*part)?)?;
        Some(match own(last.image) {
            Some(first) => first.then(last.links, &last.parameters),
            None => last,
        })
    };
    let branches: Vec<Chain> = node.inputs.iter().map(branch).collect::<Option<_>>()?;
    let image = branches[0].image;
    require(branches.iter().all(|branch| branch.image == image) && patch.uses(image) == branches.len())?;
    require(typical_len(patch, node.output())? >= MIN_JOINED_ELEMENTS)?;
    let source = Chain::making(patch, image, is_cheap).filter(|source| !source.has_fork())?;
    let parameters: Vec<_> = branches.iter().flat_map(|branch| branch.parameters.clone()).collect();
    let fork = ChainLink::Fork(branches.into_iter().map(|branch| branch.links).collect());
    source.then([fork], &parameters).replace(patch, node, None)
}
