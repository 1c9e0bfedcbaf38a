//! Products and convolutions of dequantised operands become integer ones.

use super::coded::{coding_of, constant};
use crate::ops::conv::Conv;
use crate::ops::linalg::MatMul;
use crate::ops::quant::{Dequantize, IntegerProduct};
use crate::passes::prelude::*;

/// The longest sum of products of two differences of bytes that cannot overflow.
const MAX_DEPTH: usize = i32::MAX as usize / (255 * 255);

/// An integer product that is being put together.
#[derive(Clone)]
pub(super) struct Product {
    pub op: IntegerProduct,
    pub inputs: [Option<ValueId>; IntegerProduct::RESIDUAL + 1],
}

impl Product {
    /// The product that makes `value`, whoever reads it.
    pub fn making(patch: &Patch, value: ValueId) -> Option<Self> {
        let node = patch.made_by::<IntegerProduct>(value).filter(|node| !node.op().measures)?;
        Some(Self { op: node.op().clone(), inputs: std::array::from_fn(|slot| node.input(slot)) })
    }

    /// The product that makes `value`, which only one node reads.
    pub fn of(patch: &Patch, value: ValueId) -> Option<Self> {
        require(patch.uses(value) == 1).and_then(|()| Self::making(patch, value))
    }

    pub fn has(&self, slot: usize) -> bool {
        self.inputs[slot].is_some()
    }

    /// Whether nothing follows the bias.
    pub fn is_linear(&self) -> bool {
        self.op == IntegerProduct { conv: self.op.conv.clone(), ..IntegerProduct::default() }
            && !self.has(IntegerProduct::RESIDUAL)
    }

    pub fn channels(&self, patch: &Patch) -> Option<usize> {
        patch.fact(self.inputs[IntegerProduct::WEIGHTS]?).size(self.op.weights_axis() as i64)
    }

    /// Whether `operand` broadcasts to the result with one element for each channel, or one for all.
    pub fn is_by_channel(&self, patch: &Patch, operand: ValueId) -> Option<()> {
        let (rank, sizes) = (patch.fact(self.inputs[IntegerProduct::INPUT]?).rank()?, patch.fact(operand).sizes()?);
        let (from_end, channels) = (if self.op.conv.is_some() { rank - 2 } else { 0 }, self.channels(patch)?);
        let fits = |(axis, &size): (usize, &usize)| size == 1 || axis == from_end && size == channels;
        require(sizes.len() <= rank && sizes.iter().rev().enumerate().all(fits))
    }

    /// Adds a bias of floats. One that is dequantised with the scales of the sums joins them as integers.
    pub fn add_bias(&mut self, patch: &mut Patch, bias: ValueId) -> Option<()> {
        require(self.is_linear() && !self.has(IntegerProduct::BIAS))?;
        match self.offsets_of(patch, bias) {
            Some(offsets) => self.inputs[IntegerProduct::OFFSETS] = Some(offsets),
            None => {
                self.inputs[IntegerProduct::BIAS] =
                    Some(constant(patch, bias).map_or(bias, |it| patch.add_constant(it)))
            }
        }
        Some(())
    }

    fn offsets_of(&self, patch: &Patch, bias: ValueId) -> Option<ValueId> {
        let node = patch
            .made_by::<Dequantize>(bias)
            .filter(|node| node.op().0.block == 0 && !self.has(IntegerProduct::OFFSETS))?;
        let floats = |value: Option<ValueId>| value.map_or(Some(vec![1.0]), |value| patch.fact(value).f64s());
        let (offsets, input_scale) =
            (patch.constant(node.input(0)?)?, floats(self.inputs[IntegerProduct::INPUT_SCALE])?[0]);
        let (own, scales) = (floats(node.input(1))?, floats(self.inputs[IntegerProduct::SCALES])?);
        let pairs = own.iter().cycle().zip(scales.iter().cycle()).take(own.len().max(scales.len()));
        let is_alike = pairs.into_iter().all(|(own, scale)| (own - input_scale * scale).abs() <= 2e-7 * own.abs());
        let is_centred = node.input(2).is_none() || floats(node.input(2))?.iter().all(|&zero| zero == 0.0);
        let leaves_room = offsets.as_slice::<i32>().ok()?.iter().all(|offset| offset.unsigned_abs() < 1 << 28);
        node.input(0).filter(|_| is_alike && is_centred && leaves_room)
    }

    pub fn replace(self, patch: &mut Patch, node: &Node) -> Option<()> {
        let fused = patch.add(self.op, self.inputs)?;
        patch.replace(node.output(), fused)
    }
}

/// `dequantize(x) · dequantize(w)`, where the weights are constant, with one scale or one for each output channel.
pub(super) fn multiply_codes(patch: &mut Patch, node: &Node) -> Option<()> {
    let conv = node.op.downcast::<Conv>().filter(|conv| conv.is_linear()).cloned();
    require(conv.is_some() || node.op.downcast::<MatMul>() == Some(&MatMul::default()))?;
    let op = IntegerProduct { conv, ..IntegerProduct::default() };
    let (x, w) = (patch.made_by::<Dequantize>(node.input(0)?)?, patch.made_by::<Dequantize>(node.input(1)?)?);
    coding_of(patch, &x)?;
    let (weights, granularity) = (patch.constant(w.input(0)?)?, w.op().0);
    let is_single = w.inputs[1..].iter().flatten().all(|&parameter| patch.fact(parameter).len() == Some(1));
    let is_by_channel =
        granularity.block == 0 && resolve_axis(granularity.axis, weights.rank()).ok() == Some(op.weights_axis());
    require((is_single || is_by_channel) && weights.len() <= MAX_DEPTH * weights.shape().get(op.weights_axis())?)?;
    require(op.conv.is_some() || weights.rank() == 2)?;
    let inputs = [x.input(0), w.input(0), x.input(2), w.input(2), None, x.input(1), w.input(1), None, None];
    let mut product = Product { op, inputs };
    if let Some(bias) = node.input(2) {
        product.add_bias(patch, bias)?;
    }
    product.replace(patch, node)
}
