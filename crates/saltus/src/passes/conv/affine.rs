//! Arithmetic with a constant for each channel, such as a batch normalisation, moves into weights and biases.

use super::{constant_weights, is_unpadded, slots};
use crate::ops::conv::{Conv, ConvTranspose};
use crate::ops::math::{Activation, Binary};
use crate::passes::prelude::*;

/// `image ∘ constants`, with a constant for each channel.
struct PerChannel {
    image: ValueId,
    function: Binary,
    constants: Vec<f32>,
}

impl PerChannel {
    fn of(graph: &Graph, node: &Node) -> Option<Self> {
        let (&function, a, b) = (node.op.downcast()?, node.input(0)?, node.input(1)?);
        let (image, constant) = match (function, graph.constant(a), graph.constant(b)) {
            (Binary::Add | Binary::Sub | Binary::Mul | Binary::Div, None, Some(constant)) => (a, constant),
            (Binary::Add | Binary::Mul, Some(constant), None) => (b, constant),
            _ => return None,
        };
        let (rank, channels) = (graph.fact(image).rank()?, graph.fact(image).size(1)?);
        let missing_axes = rank.checked_sub(constant.rank())?;
        let fits = |(axis, &size): (usize, &usize)| size == 1 || missing_axes + axis == 1 && size == channels;
        let is_beside_window =
            |node: &Node| node.op.downcast::<Conv>().is_some() || node.op.downcast::<ConvTranspose>().is_some();
        let is_wanted =
            graph.producer(image).into_iter().chain(graph.readers(node.output())).any(|it| is_beside_window(&it));
        require(is_wanted && constant.dtype() == DType::F32 && constant.shape().iter().enumerate().all(fits))?;
        let constants = constant.to_vec::<f32>().ok()?;
        // An infinite factor, taken into a sum, would make NaN of what was infinite.
        require(constants.iter().all(|&it| it.is_finite() && (function != Binary::Div || it.recip().is_finite())))?;
        Some(Self { image, function, constants })
    }

    fn scales(&self) -> bool {
        matches!(self.function, Binary::Mul | Binary::Div)
    }

    /// Adds the constants as `channels` entries along `axis` of a tensor of `rank`.
    fn along(&self, patch: &mut Patch, channels: usize, axis: usize, rank: usize) -> Option<ValueId> {
        let mut shape = vec![1; rank];
        shape[axis] = channels;
        let constants = self.constants.iter().copied().cycle().take(channels).collect();
        Some(patch.add_constant(Tensor::new(constants, &shape).ok()?))
    }
}

/// `conv(x, w, b) ∘ c` is `conv(x, w ∘ c, b ∘ c)` for a scale, and `conv(x, w, b ∘ c)` for a shift.
pub(super) fn fold_backwards(patch: &mut Patch, node: &Node) -> Option<()> {
    let step = PerChannel::of(patch, node)?;
    let producer = patch.producer(step.image).filter(|_| patch.uses(step.image) == 1)?;
    let channel_axis = match (producer.op.downcast::<Conv>(), producer.op.downcast::<ConvTranspose>()) {
        (Some(conv), _) if conv.is_linear() => 0,
        (_, Some(conv)) if conv.activation == Activation::Identity && (conv.groups == 1 || !step.scales()) => 1,
        _ => return None,
    };
    let (rank, channels) = (constant_weights(patch, &producer)?.rank(), patch.fact(step.image).size(1)?);
    let [input, mut weights, bias, _] = slots(&producer);
    if step.scales() {
        let factors = step.along(patch, channels, channel_axis, rank)?;
        weights = patch.add(step.function, [weights?, factors]);
    }
    let (bias, constants) = (bias_or_zeros(patch, bias, channels)?, step.along(patch, channels, 0, 1)?);
    let bias = patch.add(step.function, [bias, constants])?;
    let output = patch.graph.add_node(producer.op.clone(), vec![input, Some(weights?), Some(bias)]).ok()?;
    patch.replace(node.output(), output[0])
}

/// `conv(x ∘ c, w, b)` is `conv(x, w ∘ c, b)` for a scale. A shift joins the bias if there is no padding to miss it.
pub(super) fn fold_forwards(patch: &mut Patch, node: &Node) -> Option<()> {
    let conv = node.op.downcast::<Conv>()?;
    let [input, mut weights, mut bias, residual] = slots(node);
    let step =
        PerChannel::of(patch, &*patch.producer(input?).filter(|_| input.is_some_and(|it| patch.uses(it) == 1))?)?;
    let (shape, channels) = (constant_weights(patch, node)?.shape().to_vec(), patch.fact(step.image).size(1)?);
    if step.scales() {
        let is_depthwise = conv.groups == channels && conv.groups == shape[0];
        require(conv.groups == 1 || is_depthwise)?;
        let factors = step.along(patch, channels, usize::from(!is_depthwise), shape.len())?;
        weights = Some(patch.add(step.function, [weights?, factors])?);
    } else {
        // A large shift may be there to cancel a large mean, which has to happen before the sum.
        require(is_unpadded(&conv.sliding, &shape[2..]) && step.constants.iter().all(|it| it.abs() <= MAX_SHIFT))?;
        let window: Vec<usize> = [1, channels].into_iter().chain(shape[2..].iter().copied()).collect();
        let (zeros, shifts) = (Tensor::zeros(DType::F32, &window).ok()?, step.along(patch, channels, 1, shape.len())?);
        let zeros = patch.add_constant(zeros);
        let shifted = patch.add(step.function, [zeros, shifts]);
        let summed = patch.add(Conv::new(Default::default(), conv.groups), [Some(shifted?), weights, bias])?;
        bias = patch.reshape(summed, &[-1]).filter(|&bias| patch.constant(bias).is_some());
        bias?;
    }
    let output = patch.add(conv.clone(), [Some(step.image), weights, bias, residual])?;
    patch.replace(node.output(), output)
}

/// The largest shift that moves from a convolution's input into its bias.
const MAX_SHIFT: f32 = 4.0;

pub(super) fn bias_or_zeros(patch: &mut Patch, bias: Option<ValueId>, channels: usize) -> Option<ValueId> {
    bias.or_else(|| Some(patch.add_constant(Tensor::zeros(DType::F32, &[channels]).ok()?)))
}
