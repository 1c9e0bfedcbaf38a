//! The normalisations that expand into reductions and arithmetic, and LRN.

use saltus_kernels::math::{Binary, LocalResponse, Reduction, Unary};

use super::operands::*;
use super::reduce::over_space;
use super::{Axes, Cast, Reduce};
use crate::ops::prelude::*;
use crate::ops::shape::{Concat, Expand, Reshape, ShapeOf};

/// The parts of `(x - mean) / sqrt(variance + epsilon)`.
pub(super) struct Standardised {
    pub mean: ValueId,
    /// `x - mean`, or `x` if the mean is left in.
    pub deviation: ValueId,
    pub variance: ValueId,
    pub inverse_spread: ValueId,
}

impl Standardised {
    pub fn over(node: &mut NodeBuilder, x: ValueId, axes: &Axes, centred: bool, epsilon: f32) -> Result<Self> {
        let reduce = |node: &mut NodeBuilder, reduction, x| {
            node.add(Reduce { reduction, axes: axes.clone(), keep_dims: true }, [x])
        };
        Self::by(node, x, centred, epsilon, reduce)
    }

    fn by(
        node: &mut NodeBuilder,
        x: ValueId,
        centred: bool,
        epsilon: f32,
        reduce: impl Fn(&mut NodeBuilder, Reduction, ValueId) -> Result<ValueId>,
    ) -> Result<Self> {
        require_float(node.fact(x).dtype)?;
        let mean = reduce(node, Reduction::Mean, x)?;
        let deviation = if centred { node.add(Binary::Sub, [x, mean])? } else { x };
        let variance = reduce(node, Reduction::MeanSquare, deviation)?;
        let spread = spread(node, variance, epsilon)?;
        Ok(Self { mean, deviation, variance, inverse_spread: node.add(Unary::Reciprocal, [spread])? })
    }

    /// The result, with a scale and a bias for each channel.
    fn affine(&self, node: &mut NodeBuilder, scale: ValueId, bias: ValueId) -> Result<ValueId> {
        let (scale, bias) = (per_channel(node, scale, self.deviation)?, per_channel(node, bias, self.deviation)?);
        let factor = node.add(Binary::Mul, [self.inverse_spread, scale])?;
        let scaled = node.add(Binary::Mul, [self.deviation, factor])?;
        node.add(Binary::Add, [scaled, bias])
    }
}

fn spread(node: &mut NodeBuilder, variance: ValueId, epsilon: f32) -> Result<ValueId> {
    let padded = with_scalar(node, Binary::Add, variance, epsilon.into())?;
    node.add(Unary::Sqrt, [padded])
}

fn reshape(node: &mut NodeBuilder, value: ValueId, shape: &[i64]) -> Result<ValueId> {
    let shape = node.ints(shape);
    node.add(Reshape::To { allow_zero: false }, [value, shape])
}

fn shape_from(node: &mut NodeBuilder, value: ValueId, start: i64) -> Result<ValueId> {
    node.add(ShapeOf { start, end: i64::MAX, product: false }, [value])
}

/// `values`, one for each channel of `image`, in its type and shaped to broadcast along its axis 1.
fn per_channel(node: &mut NodeBuilder, values: ValueId, image: ValueId) -> Result<ValueId> {
    let (list, like) = (node.fact(values), node.fact(image));
    let fits = list.len().zip(like.size(1)).is_none_or(|(len, channels)| len == channels);
    ensure!(fits, Shape, "{list} does not have one value for each channel of {like}");
    let (dtype, rank) = (like.dtype, like.rank());
    let values = Cast::if_needed(node, values, dtype)?;
    let all = node.ints(&[-1]);
    let ones = match rank {
        Some(rank) => node.ints(&vec![1; rank.saturating_sub(2)]),
        None => {
            let space = shape_from(node, image, 2)?;
            with_scalar(node, Binary::Pow, space, 0.0)?
        }
    };
    let shape = node.add(Concat { axis: 0 }, [all, ones])?;
    node.add(Reshape::To { allow_zero: false }, [values, shape])
}

pub(super) fn build_batch(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let (epsilon, momentum) = (node.attribute_or("epsilon", 1e-5)?, node.attribute_or("momentum", 0.9f32)?);
    let spatial = node.attribute_or("spatial", true)?;
    node.ignore("is_test");
    if node.attribute_or("training_mode", (1..node.output_count()).any(|output| node.wants(output)))? {
        return batch_in_training(node, epsilon, momentum.into());
    }
    let x = node.input(0)?;
    let dtype = node.fact(x).dtype;
    require_float(dtype)?;
    let mut parameter = |slot| match node.input(slot)? {
        values if spatial => per_channel(node, values, x),
        values => Cast::if_needed(node, values, dtype),
    };
    let (scale, bias, mean, variance) = (parameter(1)?, parameter(2)?, parameter(3)?, parameter(4)?);
    let spread = spread(node, variance, epsilon)?;
    let factor = node.add(Binary::Div, [scale, spread])?;
    let scaled_mean = node.add(Binary::Mul, [mean, factor])?;
    let shift = node.add(Binary::Sub, [bias, scaled_mean])?;
    let scaled = node.add(Binary::Mul, [x, factor])?;
    node.add_all(Binary::Add, [scaled, shift])
}

/// Normalises by the batch's own statistics, and blends those into the running ones.
fn batch_in_training(node: &mut NodeBuilder, epsilon: f32, momentum: f64) -> Result<Vec<ValueId>> {
    let x = node.input(0)?;
    let Some(rank) = node.fact(x).rank() else { bail!(Unsupported, "training mode needs an input of known rank") };
    let axes = Axes::Listed((0..rank as i64).filter(|&axis| axis != 1).collect());
    let batch = Standardised::over(node, x, &axes, true, epsilon)?;
    let mut outputs = vec![batch.affine(node, node.input(1)?, node.input(2)?)?];
    let current = [reshape(node, batch.mean, &[-1])?, reshape(node, batch.variance, &[-1])?];
    for (running, current) in [node.input(3)?, node.input(4)?].into_iter().zip(current) {
        let current = Cast::if_needed(node, current, node.fact(running).dtype)?;
        let parts = [
            with_scalar(node, Binary::Mul, running, momentum)?,
            with_scalar(node, Binary::Mul, current, 1.0 - momentum)?,
        ];
        outputs.push(node.add(Binary::Add, parts)?);
    }
    Ok(outputs.into_iter().chain(current).take(node.output_count()).collect())
}

pub(super) fn build_instance(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let epsilon = node.attribute_or("epsilon", 1e-5)?;
    let standardised = Standardised::over(node, node.input(0)?, &Axes::From(2), true, epsilon)?;
    Ok(vec![standardised.affine(node, node.input(1)?, node.input(2)?)?])
}

/// Averages each channel first and each group of those small results after, so that the image is never reshaped.
pub(super) fn build_group(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let (groups, epsilon) = (node.required::<usize>("num_groups")?, node.attribute_or("epsilon", 1e-5)?);
    node.ignore("stash_type");
    let (x, mut scale, mut bias) = (node.input(0)?, node.input(1)?, node.input(2)?);
    let channels = node.fact(x).size(1);
    let divides = groups > 0 && channels.is_none_or(|channels| channels % groups == 0);
    ensure!(divides, Shape, "the channels of {} do not make {groups} groups", node.fact(x));
    let (groups, members) = (groups as i64, channels.map_or(-1, |channels| (channels / groups) as i64));
    if node.opset < 21 {
        ensure!(members >= 0, Unsupported, "weights for each group need a known number of channels");
        for weights in [&mut scale, &mut bias] {
            let inputs = [reshape(node, *weights, &[groups, 1])?, node.ints(&[groups, members])];
            *weights = node.add(Expand, inputs)?;
        }
    }
    let standardised = Standardised::by(node, x, true, epsilon, |node, reduction, x| {
        let of_channels = over_space(node, reduction, x)?;
        let grouped = reshape(node, of_channels, &[0, groups, members])?;
        let inputs = [over_space(node, Reduction::Mean, grouped)?, shape_from(node, grouped, 0)?];
        let inputs = [node.add(Expand, inputs)?, shape_from(node, of_channels, 0)?];
        node.add(Reshape::To { allow_zero: true }, inputs)
    })?;
    Ok(vec![standardised.affine(node, scale, bias)?])
}

pub(super) fn build_mean_variance(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let (axes, epsilon) = (node.attribute_or("axes", vec![0i64, 2, 3])?, node.attribute_or("epsilon", 1e-9f32)?);
    let axes = if axes.is_empty() { Axes::From(0) } else { Axes::Listed(axes) };
    let Standardised { deviation, variance, .. } = Standardised::over(node, node.input(0)?, &axes, true, 0.0)?;
    let spread = node.add(Unary::Sqrt, [variance])?;
    let divisor = with_scalar(node, Binary::Add, spread, epsilon.into())?;
    node.add_all(Binary::Div, [deviation, divisor])
}

/// Divides by the largest magnitude first, so that no square overflows or vanishes. Zeros stay zeros.
pub(super) fn build_lp(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let axes = Axes::Listed(vec![node.attribute_or("axis", -1)?]);
    let norm = match node.attribute_or("p", 2i64)? {
        1 => Reduction::L1,
        2 => Reduction::L2,
        p => bail!(InvalidModel, "attribute p is {p}, but must be 1 or 2"),
    };
    let x = node.input(0)?;
    let dtype = node.fact(x).dtype;
    require_float(dtype)?;
    let (least, most) =
        if dtype == DType::F64 { (f64::MIN_POSITIVE, f64::MAX) } else { (f32::MIN_POSITIVE.into(), f32::MAX.into()) };
    let divide = |node: &mut NodeBuilder, x, reduction, of| {
        let size = node.add(Reduce { reduction, axes: axes.clone(), keep_dims: true }, [of])?;
        let divisor = clamped(node, size, least, most)?;
        node.add(Binary::Div, [x, divisor])
    };
    let magnitudes = node.add(Unary::Abs, [x])?;
    let scaled = divide(node, x, Reduction::Max, magnitudes)?;
    Ok(vec![divide(node, scaled, norm, scaled)?])
}

pub(super) fn build_local_response(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let (alpha, beta) = (node.attribute_or("alpha", 1e-4)?, node.attribute_or("beta", 0.75)?);
    let op = LocalResponse { size: node.required("size")?, alpha, beta, bias: node.attribute_or("bias", 1.0)? };
    node.apply(op)
}

impl Op for LocalResponse {
    fn name(&self) -> &str {
        "LRN"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let x = inputs.get(0)?;
        require_float(x.dtype)?;
        ensure!(self.size > 0, InvalidModel, "attribute size must be positive");
        ensure!(x.rank().is_none_or(|rank| rank >= 2), Shape, "{x} has no channels");
        Ok(vec![x.like(x.dtype)])
    }
}

impl Kernel for LocalResponse {
    fn arrange(&self, arrangement: &mut Arrangement) {
        follow_first(arrangement);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let y = call.output(0)?;
        dispatch!(y.dtype(), [f32, f64], T => LocalResponse::run::<T>(*self, call.cpu(), operand(call, 0)?, y.typed()?));
        Ok(())
    }
}
