//! Layer and RMS normalisation, with their `com.microsoft` forms.

use saltus_kernels::math::{Binary, RowNorm};

use super::norm::Standardised;
use super::operands::*;
use super::{Axes, Cast};
use crate::ops::prelude::*;

/// Normalises along one axis. Its inputs are the data, a scale for each entry of the axis, and optionally a bias
/// for each and a residual that is added to the data first.
#[derive(Clone, Debug, PartialEq)]
pub struct LayerNorm {
    /// The axis, from the end if negative.
    pub axis: i64,
    /// Added to the variance.
    pub epsilon: f32,
    /// Whether the mean is taken out. RMS normalisation leaves it in.
    pub centred: bool,
    /// Whether the sum of the data and the residual is a second output.
    pub keeps_sum: bool,
}

impl Op for LayerNorm {
    fn name(&self) -> &str {
        if self.centred { "LayerNormalization" } else { "RMSNormalization" }
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let (x, dtype) = (inputs.get(0)?, inputs.common_dtype(0..4)?);
        ensure!(dtype == DType::F32 || dtype.is_half(), Type, "expected floats of 16 or 32 bits, got {dtype}");
        let len =
            x.shape().map(|shape| resolve_axis(self.axis, shape.len()).map(|axis| shape[axis].size())).transpose()?;
        for weights in [Some(inputs.get(1)?), inputs.optional(2)].into_iter().flatten() {
            let fits = weights.len().zip(len.flatten()).is_none_or(|(given, len)| given == len);
            ensure!(fits, Shape, "{weights} does not have a weight for each entry of axis {} of {x}", self.axis);
        }
        if let Some(residual) = if self.keeps_sum { Some(inputs.get(3)?) } else { inputs.optional(3) } {
            ensure!(residual.agrees_with(x), Shape, "the residual {residual} is not like the input {x}");
        }
        Ok(vec![x.like(dtype); 1 + usize::from(self.keeps_sum)])
    }
}

impl Kernel for LayerNorm {
    fn arrange(&self, arrangement: &mut Arrangement) {
        arrangement.accept(0);
        arrangement.accept(3);
        let Some(x) = arrangement.input(0) else { return };
        // Rows pass through the cache whole, so they can leave it packed at no cost, as products want them.
        let mut order = x.order();
        if let Ok(axis) = resolve_axis(self.axis, x.rank())
            && axis + 1 == x.rank()
        {
            order.retain(|other| *other != axis);
            order.push(axis);
        }
        for output in 0..=usize::from(self.keeps_sum) {
            arrangement.output_order(output, &order);
            arrangement.output_accepts(output, |_| true);
        }
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (x, y) = (call.input(0)?.typed()?, call.output(0)?.typed()?);
        let (scale, bias) = (call.slice(1)?, call.optional(2).map(|bias| bias.as_slice()).transpose()?);
        let residual = call.optional(3).map(|residual| residual.typed()).transpose()?;
        let sum = self.keeps_sum.then(|| call.output(1)?.typed()).transpose()?;
        let axis = resolve_axis(self.axis, x.rank())?;
        let norm = RowNorm { axis, centred: self.centred, epsilon: self.epsilon, scale, bias };
        norm.run(call.cpu(), x.into(), residual, y, sum);
        Ok(())
    }
}

/// A normalisation over `axis` and all after it, as a model states it.
pub(super) struct Layer {
    pub axis: i64,
    pub epsilon: f32,
    pub centred: bool,
    pub scale: ValueId,
    pub bias: Option<ValueId>,
}

impl Layer {
    /// One node where the weights are plain lists for the last axis, and the written-out formula otherwise.
    pub fn normalise(&self, node: &mut NodeBuilder, x: ValueId) -> Result<ValueId> {
        let fact = node.fact(x);
        let is_last = self.axis == -1 || fact.rank().is_some_and(|rank| self.axis == rank as i64 - 1);
        let is_list =
            |weights| node.fact(weights).rank() == Some(1) && node.fact(weights).len().is_some_and(|len| len > 1);
        if is_last && fact.dtype != DType::F64 && is_list(self.scale) && self.bias.is_none_or(is_list) {
            let op = LayerNorm { axis: -1, epsilon: self.epsilon, centred: self.centred, keeps_sum: false };
            return node.add(op, [Some(x), Some(self.scale), self.bias]);
        }
        let Standardised { deviation, inverse_spread, .. } = self.statistics(node, x)?;
        let normalised = node.add(Binary::Mul, [deviation, inverse_spread])?;
        let scaled = node.add(Binary::Mul, [normalised, self.scale])?;
        self.bias.map_or(Ok(scaled), |bias| node.add(Binary::Add, [scaled, bias]))
    }

    fn statistics(&self, node: &mut NodeBuilder, x: ValueId) -> Result<Standardised> {
        Standardised::over(node, x, &Axes::From(self.axis), self.centred, self.epsilon)
    }

    /// The mean and the inverse deviation, as `stash` elements. If the node does not want them, `x` stands in.
    fn wanted_statistics(&self, node: &mut NodeBuilder, x: ValueId, stash: DType) -> Result<[ValueId; 2]> {
        if !node.wants(1) && !node.wants(2) {
            return Ok([x; 2]);
        }
        let wide = if node.fact(x).dtype.is_half() { node.add(Cast::to(DType::F32), [x])? } else { x };
        let Standardised { mean, inverse_spread, .. } = self.statistics(node, wide)?;
        Ok([Cast::if_needed(node, mean, stash)?, Cast::if_needed(node, inverse_spread, stash)?])
    }
}

pub(super) fn build(node: &mut NodeBuilder, centred: bool) -> Result<Vec<ValueId>> {
    let (axis, epsilon) = (node.attribute_or("axis", -1)?, node.attribute_or("epsilon", 1e-5)?);
    let stash = node.attribute_or("stash_type", DType::F32)?;
    let layer = Layer { axis, epsilon, centred, scale: node.input(1)?, bias: node.optional(2) };
    // RMS normalisation gives the type of its scale, which need not be that of its data.
    let x = node.input(0)?;
    let (given, wanted) = (node.fact(x).dtype, node.fact(layer.scale).dtype);
    require_float(given)?;
    let y = if given == wanted {
        layer.normalise(node, x)?
    } else {
        let common = if [given, wanted].contains(&DType::F64) { DType::F64 } else { DType::F32 };
        let (x, scale) = (Cast::if_needed(node, x, common)?, Cast::if_needed(node, layer.scale, common)?);
        let y = Layer { scale, ..layer }.normalise(node, x)?;
        Cast::if_needed(node, y, wanted)?
    };
    let [mean, inverse_spread] = layer.wanted_statistics(node, x, stash)?;
    let mut outputs = if centred { vec![y, mean, inverse_spread] } else { vec![y, inverse_spread] };
    outputs.truncate(node.output_count());
    Ok(outputs)
}

pub(super) fn build_skip(node: &mut NodeBuilder, centred: bool) -> Result<Vec<ValueId>> {
    let epsilon = node.attribute_or("epsilon", 1e-12)?;
    let (bias, input_bias) = if centred { (node.optional(3), node.optional(4)) } else { (None, node.optional(3)) };
    let layer = Layer { axis: -1, epsilon, centred, scale: node.input(2)?, bias };
    let (x, skip) = (node.input(0)?, node.input(1)?);
    let biased = input_bias.map_or(Ok(x), |bias| node.add(Binary::Add, [x, bias]))?;
    let sum = node.add(Binary::Add, [biased, skip])?;
    let y = layer.normalise(node, sum)?;
    let [mean, inverse_spread] = layer.wanted_statistics(node, sum, DType::F32)?;
    Ok([y, mean, inverse_spread, sum].into_iter().take(node.output_count()).collect())
}
