//! Layer and RMS normalisation, written out.

use super::algebra::{Product, argument_of, as_binary, operands_of, with_scalar};
use crate::ops::math::{Binary, LayerNorm, Reduce, Reduction, Unary};
use crate::passes::prelude::*;

/// The longest axis that a list of ones is made for.
const MAX_LEN: usize = 1 << 20;

/// What `mean` is the mean of, along one axis that it keeps, and that axis.
fn averaged(patch: &Patch, mean: ValueId) -> Option<(ValueId, usize)> {
    let node = patch.made_by::<Reduce>(mean)?;
    require(node.op().reduction == Reduction::Mean && node.op().keep_dims)?;
    let axes = node.op().resolved_axes(Facts(&patch.facts(&node.inputs))).ok()??;
    let &[axis] = axes.as_slice() else { return None };
    Some((node.input(0)?, axis))
}

/// `sqrt(mean(of²) + epsilon)`.
struct Spread {
    of: ValueId,
    axis: usize,
    epsilon: f32,
}

impl Spread {
    fn at(patch: &Patch, spread: ValueId) -> Option<Self> {
        let padded = patch.producer(argument_of(patch, Unary::Sqrt, spread)?)?;
        let (Binary::Add, variance, epsilon) = with_scalar(patch, &padded)? else { return None };
        let (squares, axis) = averaged(patch, variance)?;
        Some(Self { of: argument_of(patch, Unary::Square, squares)?, axis, epsilon: epsilon as f32 })
    }

    fn inverted_at(patch: &Patch, inverse: ValueId) -> Option<Self> {
        Self::at(patch, argument_of(patch, Unary::Reciprocal, inverse)?)
    }

    /// The value that `self.of` is the deviation of from its mean, and that mean.
    fn centre(&self, patch: &Patch) -> Option<[ValueId; 2]> {
        operands_of(patch, Binary::Sub, self.of).filter(|&[x, mean]| averaged(patch, mean) == Some((x, self.axis)))
    }

    /// Adds `numerator / self`, if that is a normalisation.
    fn divide(&self, patch: &mut Patch, numerator: ValueId) -> Option<ValueId> {
        let fact = patch.fact(self.of);
        require(numerator == self.of && fact.dtype == DType::F32)?;
        let len = fact.size(self.axis as i64).filter(|len| (2..=MAX_LEN).contains(len))?;
        let axis = self.axis as i64 - fact.rank()? as i64;
        let centred = self.centre(patch).map(|[x, _]| x);
        let op = LayerNorm { axis, epsilon: self.epsilon, centred: centred.is_some(), keeps_sum: false };
        let ones = patch.add_constant(Tensor::vector(vec![1.0f32; len]));
        patch.add(op, [centred.unwrap_or(self.of), ones])
    }
}

pub(super) fn recognise(patch: &mut Patch, node: &Node) -> Option<()> {
    let result = match as_binary(node)? {
        (Binary::Div, numerator, spread) => Spread::at(patch, spread)?.divide(patch, numerator)?,
        _ => Product::at(patch, node)?.merge_pair(patch, |patch, numerator, inverse| {
            Some((Spread::inverted_at(patch, inverse)?.divide(patch, numerator)?, 1.0))
        })?,
    };
    patch.replace(node.output(), result)
}

/// TensorFlow's `x · factor + (bias - mean · factor)`, where `factor` is `scale / spread`.
pub(super) fn gather_distributed(patch: &mut Patch, node: &Node) -> Option<()> {
    let (Binary::Add, a, b) = as_binary(node)? else { return None };
    let either = |[a, b]: [ValueId; 2]| [[a, b], [b, a]].into_iter();
    let factors = |value| operands_of(patch, Binary::Mul, value).into_iter().flat_map(either);
    let (spread, scale, bias) = either([a, b]).find_map(|[scaled, shift]| {
        let [bias, scaled_mean] = operands_of(patch, Binary::Sub, shift)?;
        factors(scaled).find_map(|[x, factor]| {
            let (spread, scale) =
                factors(factor).find_map(|[inverse, scale]| Some((Spread::inverted_at(patch, inverse)?, scale)))?;
            let [centred, mean] = spread.centre(patch)?;
            (centred == x && factors(scaled_mean).any(|pair| pair == [mean, factor])).then_some((spread, scale, bias))
        })
    })?;
    let normalised = spread.divide(patch, spread.of)?;
    let scaled = patch.add(Binary::Mul, [normalised, scale])?;
    let result = patch.add(Binary::Add, [scaled, bias])?;
    patch.replace(node.output(), result)
}

/// A constant factor or addend that varies along the normalised axis alone.
pub(super) fn fold_weights(patch: &mut Patch, node: &Node) -> Option<()> {
    let (function @ (Binary::Mul | Binary::Add), a, b) = as_binary(node)? else { return None };
    let (value, weights) = if patch.constant(a).is_some() { (b, a) } else { (a, b) };
    let norm = patch.made_only_for_reader::<LayerNorm>(value).filter(|norm| !norm.op().keeps_sum)?;
    let (mut inputs, fact, list) = (norm.inputs.clone(), patch.fact(value), patch.constant(weights)?);
    let (rank, len) = (fact.rank()?, patch.constant(norm.input(1)?)?.len());
    let from_end = resolve_axis(norm.op().axis, rank).ok()? as i64 - rank as i64;
    require(list.rank() <= rank && list.len() == len && patch.fact(weights).size(from_end) == Some(len))?;
    let weights = patch.reshape(weights, &[-1])?;
    inputs.resize(inputs.len().max(3), None);
    if function == Binary::Mul {
        inputs[1] = Some(patch.add(function, [inputs[1]?, weights])?);
    }
    inputs[2] = match inputs[2] {
        Some(bias) => Some(patch.add(function, [bias, weights])?),
        None => (function == Binary::Add).then_some(weights),
    };
    let result = patch.add(norm.op().clone(), inputs)?;
    patch.replace(node.output(), result)
}

pub(super) fn fuse_residual(patch: &mut Patch, node: &Node) -> Option<()> {
    let op = node.op.downcast::<LayerNorm>().filter(|_| node.input(3).is_none())?;
    let (sum, weights) = (node.input(0)?, [node.input(1), node.input(2)]);
    let [x, residual] = operands_of(patch, Binary::Add, sum)?;
    require(patch.fact(x).shape()? == patch.fact(residual).shape()?)?;
    require(weights.iter().flatten().all(|&weights| patch.constant(weights).is_some()))?;
    let op = LayerNorm { keeps_sum: patch.uses(sum) > 1, ..op.clone() };
    let outputs = patch.add_all(op, [Some(x), weights[0], weights[1], Some(residual)])?;
    [node.output(), sum].into_iter().zip(outputs).try_for_each(|(old, new)| patch.replace(old, new))
}
