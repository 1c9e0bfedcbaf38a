//! Resize and Upsample.

use num_traits::Float;
use saltus_kernels::copy::copy;
use saltus_kernels::sample::{Taps, filter};

use super::interpolation::ResizedAxis;
use super::{Coordinates, Interpolation, Rounding};
use crate::graph::Context;
use crate::ops::index::{as_size, listed_axes, order_by, remap};
use crate::ops::math::{Binary, Cast, Unary, follow_first};
use crate::ops::prelude::*;
use crate::ops::shape::listed_sizes;

/// Resamples input 0. The optional inputs are the region of interest, the scales and the sizes.
#[derive(Clone, Debug, PartialEq)]
pub struct Resize {
    /// How values between entries are found.
    pub interpolation: Interpolation,
    /// How output positions map to input positions.
    pub coordinates: Coordinates,
    /// Whether the filter widens as an axis shrinks.
    pub antialias: bool,
    /// Whether taps past an end get no weight, and do not repeat that end.
    pub exclude_outside: bool,
    /// The value outside the input, under [`Coordinates::TfCropAndResize`].
    pub extrapolation: f32,
    /// How the sizes are read.
    pub aspect: AspectPolicy,
    /// The axes that the other inputs describe; all of them if `None`.
    pub axes: Option<Vec<i64>>,
}

/// How a [`Resize`] reads its sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AspectPolicy {
    /// As they are.
    Stretch,
    /// As upper bounds, with one scale for all axes.
    NotLarger,
    /// As lower bounds, with one scale for all axes.
    NotSmaller,
}

const REGION: usize = 1;
const SCALES: usize = 2;
const SIZES: usize = 3;

/// Past this length, float32 positions are too coarse to tell halves apart.
const LONGEST_SINGLE_PRECISION_AXIS: usize = 1 << 22;

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    use {AspectPolicy::*, Coordinates::*, Interpolation::*, Rounding::*};
    if node.opset < 11 {
        return build_legacy(node);
    }
    let roundings = [("round_prefer_floor", HalfDown), ("round_prefer_ceil", HalfUp), ("floor", Floor), ("ceil", Ceil)];
    let (rounding, slope) = (node.choice("nearest_mode", &roundings)?, node.attribute_or("cubic_coeff_a", -0.75)?);
    let coordinates = [
        ("half_pixel", HalfPixel),
        ("half_pixel_symmetric", HalfPixelSymmetric),
        ("pytorch_half_pixel", PytorchHalfPixel),
        ("tf_half_pixel_for_nn", TfHalfPixelForNearest),
        ("align_corners", AlignCorners),
        ("asymmetric", Asymmetric),
        ("tf_crop_and_resize", TfCropAndResize),
    ];
    let aspects = [("stretch", Stretch), ("not_larger", NotLarger), ("not_smaller", NotSmaller)];
    let modes = [("nearest", Nearest(rounding)), ("linear", Linear), ("cubic", Cubic(slope))];
    let op = Resize {
        interpolation: node.choice("mode", &modes)?,
        coordinates: node.choice("coordinate_transformation_mode", &coordinates)?,
        antialias: node.attribute_or("antialias", false)?,
        exclude_outside: node.attribute_or("exclude_outside", false)?,
        extrapolation: node.attribute_or("extrapolation_value", 0.0)?,
        aspect: node.choice("keep_aspect_ratio_policy", &aspects)?,
        axes: node.attribute("axes")?,
    };
    let region = node.optional(REGION).filter(|_| op.coordinates == TfCropAndResize);
    add(node, op, [region, node.optional(SCALES), node.optional(SIZES)])
}

/// Upsample, and Resize at opset 10.
pub(super) fn build_legacy(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    use Interpolation::*;
    let modes = [("nearest", Nearest(Rounding::Legacy)), ("linear", Linear), ("bilinear", Linear)];
    let op = Resize::new(node.choice("mode", &modes)?, Coordinates::Asymmetric);
    let scales = node.attribute::<Vec<f32>>("scales")?.map(|scales| node.constant(Tensor::vector(scales)));
    add(node, op, [None, scales.or(node.optional(1)), None])
}

/// Integers are interpolated as floats, and then rounded to the nearest of their type.
fn add(node: &mut NodeBuilder, op: Resize, [region, scales, sizes]: [Option<ValueId>; 3]) -> Result<Vec<ValueId>> {
    let data = node.input(0)?;
    let dtype = node.fact(data).dtype;
    if !dtype.is_integer() || matches!(op.interpolation, Interpolation::Nearest(_)) {
        return node.add_all(op, [Some(data), region, scales, sizes]);
    }
    let (low, high): (f64, f64) = dispatch_number!(dtype, T => (Number::to_f64(T::MIN), Number::to_f64(T::MAX)));
    let float = if dtype.size() == 1 { DType::F32 } else { DType::F64 };
    let data = node.add(Cast::to(float), [data])?;
    let exact = node.add(op, [Some(data), region, scales, sizes])?;
    let mut rounded = node.add(Unary::Round, [exact])?;
    for (function, bound) in [(Binary::Max, low), (Binary::Min, high)] {
        let bound = node.scalar(bound, float)?;
        rounded = node.add(function, [rounded, bound])?;
    }
    Ok(vec![node.add(Cast::to(dtype), [rounded])?])
}

fn scaled(size: &Dim, scale: f64) -> Result<Dim> {
    ensure!(scale > 0.0 && scale.is_finite(), Value, "a scale must be positive, but is {scale}");
    Ok(match size.known() {
        _ if scale.fract() == 0.0 => size * scale as i64,
        // In float32, so that 10 entries at a scale of 0.7 become 7.
        Some(size) => ((size as f32 * scale as f32) as i64).into(),
        None => Dim::unknown(),
    })
}

impl Resize {
    /// Resizes every axis, with no antialiasing.
    pub fn new(interpolation: Interpolation, coordinates: Coordinates) -> Self {
        let aspect = AspectPolicy::Stretch;
        Self {
            interpolation,
            coordinates,
            antialias: false,
            exclude_outside: false,
            extrapolation: 0.0,
            aspect,
            axes: None,
        }
    }

    /// The one scale that takes sizes `from` towards sizes `to`, unless each axis has its own.
    fn shared_scale(&self, from: &[i64], to: &[i64]) -> Option<f64> {
        let ratios = from.iter().zip(to).map(|(&from, &to)| to as f64 / from as f64);
        match self.aspect {
            AspectPolicy::Stretch => None,
            AspectPolicy::NotLarger => ratios.reduce(f64::min),
            AspectPolicy::NotSmaller => ratios.reduce(f64::max),
        }
    }

    /// What the sizes `from` become, if that is known.
    fn new_sizes(&self, from: &[Dim], inputs: Facts) -> Result<Option<Vec<Dim>>> {
        let given = |slot| inputs.optional(slot).filter(|list| list.len() != Some(0));
        let check_count = |name: &str, count: usize| {
            ensure!(count == from.len(), Shape, "{} axes take as many {name}, not {count}", from.len());
            Ok(())
        };
        match (given(SCALES), given(SIZES)) {
            (None, None) => bail!(InvalidModel, "either scales or sizes must be given"),
            (Some(scales), Some(sizes)) => {
                ensure!(scales.len().and(sizes.len()).is_none(), InvalidModel, "scales and sizes exclude each other");
                Ok(None)
            }
            (Some(scales), None) => {
                let Some(scales) = scales.f64s() else { return Ok(None) };
                check_count("scales", scales.len())?;
                from.iter().zip(scales).map(|(size, scale)| scaled(size, scale)).collect::<Result<_>>().map(Some)
            }
            (None, Some(sizes)) => {
                let Some(sizes) = listed_sizes(sizes)? else { return Ok(None) };
                check_count("sizes", sizes.len())?;
                if self.aspect == AspectPolicy::Stretch {
                    return Ok(Some(sizes.into_iter().map(as_size).collect()));
                }
                let known = |sizes: &[Dim]| sizes.iter().map(Dim::known).collect::<Option<Vec<i64>>>();
                Ok(known(from).zip(known(&sizes)).and_then(|(from, to)| {
                    let scale = self.shared_scale(&from, &to)?;
                    Some(from.iter().map(|&size| Dim::from((size as f64 * scale).round() as i64)).collect())
                }))
            }
        }
    }

    /// The axes along which entries move, given the shapes before and after.
    fn changed_axes(&self, call: &Call, from: &[usize], to: &[usize]) -> Result<Vec<ResizedAxis>> {
        let floats = |slot| call.optional(slot).map_or(Ok(Vec::new()), |list| list.to_f64s());
        let (axes, scales, region) = (listed_axes(self.axes.as_deref(), from.len())?, floats(SCALES)?, floats(REGION)?);
        let fits = region.is_empty() || region.len() == 2 * axes.len();
        ensure!(fits, Shape, "the region of interest of {} axes cannot be {region:?}", axes.len());
        let shared = match call.optional(SIZES).filter(|_| self.aspect != AspectPolicy::Stretch) {
            Some(sizes) => {
                self.shared_scale(&axes.iter().map(|&axis| from[axis] as i64).collect::<Vec<_>>(), &sizes.to_i64s()?)
            }
            None => None,
        };
        let is_double =
            call.input(0)?.dtype() == DType::F64 && !matches!(self.interpolation, Interpolation::Nearest(_));
        let resized = axes.iter().enumerate().map(|(index, &axis)| ResizedAxis {
            axis,
            size: from[axis],
            len: to[axis],
            scale: scales.get(index).copied().or(shared).unwrap_or(to[axis] as f64 / from[axis] as f64),
            region: if region.is_empty() { [0.0, 1.0] } else { [region[index], region[axes.len() + index]] },
            coordinates: self.coordinates,
            single_precision: !is_double && from[axis].max(to[axis]) <= LONGEST_SINGLE_PRECISION_AXIS,
        });
        Ok(resized.filter(|axis| !axis.is_unchanged()).collect())
    }

    fn interpolate<T: Number + Float>(
        &self,
        context: &Context,
        input: &TensorView,
        axes: &[ResizedAxis],
        mut output: ViewMut<T>,
    ) -> Result<()> {
        let (now, earlier) = axes.split_at(axes.len().min(2));
        let mut partial = None;
        if !earlier.is_empty() {
            let mut shape = Dims::from_slice(input.shape());
            earlier.iter().for_each(|axis| shape[axis.axis] = axis.len);
            let fill = |partial: TensorMut| self.interpolate::<T>(context, input, earlier, partial.typed()?);
            partial = Some(context.build(T::DTYPE, Layout::ordered(&shape, &input.order()), fill)?);
        }
        let mut taps: Vec<Taps<T>> = Vec::new();
        for axis in now {
            let count = axis.tap_count(self.interpolation, self.antialias);
            context.check_allocation(DType::U64, count.saturating_mul(axis.len).saturating_mul(2))?;
            taps.push(axis.taps(self.interpolation, self.antialias, self.exclude_outside));
        }
        let taps: Vec<_> = now.iter().map(|axis| axis.axis).zip(&taps).collect();
        filter(context.cpu, partial.as_ref().map_or(input.clone(), Tensor::view).typed()?, &taps, output.reborrow());
        let extrapolation = [T::from_f64(self.extrapolation.into())];
        for axis in axes.iter().filter(|axis| axis.coordinates == Coordinates::TfCropAndResize) {
            for entry in (0..axis.len).filter(|&entry| axis.is_outside(entry)) {
                let outside = output.reborrow().selected(axis.axis, entry);
                let filling = View::contiguous(&extrapolation, &[]).broadcasted(outside.shape());
                copy(context.cpu, filling.expect("a scalar broadcasts to any shape"), outside);
            }
        }
        Ok(())
    }
}

impl Op for Resize {
    fn name(&self) -> &str {
        "Resize"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let data = inputs.get(0)?;
        let Some(mut shape) = data.shape().map(Shape::from) else { return Ok(vec![Fact::unranked(data.dtype)]) };
        let axes = listed_axes(self.axes.as_deref(), shape.len())?;
        let from: Shape = axes.iter().map(|&axis| shape[axis].clone()).collect();
        let sizes = self.new_sizes(&from, inputs)?;
        for (index, &axis) in axes.iter().enumerate() {
            shape[axis] = sizes.as_ref().map_or_else(Dim::unknown, |sizes| sizes[index].clone());
        }
        Ok(vec![Fact::new(data.dtype, shape)])
    }

    fn halves(&self) -> Halves {
        if matches!(self.interpolation, Interpolation::Nearest(_)) { Halves::Either } else { Halves::Widened }
    }
}

impl Kernel for Resize {
    fn arrange(&self, arrangement: &mut Arrangement) {
        follow_first(arrangement);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (context, input, output) = (call.context, call.input(0)?, call.output(0)?);
        ensure!(!input.is_empty(), Shape, "cannot resize {input:?}, which is empty, to {output:?}");
        let axes = self.changed_axes(call, input.shape(), output.shape())?;
        let axes: Vec<_> =
            order_by(axes.iter().map(|axis| output.strides()[axis.axis])).map(|at| axes[at].clone()).collect();
        match (self.interpolation, input.dtype()) {
            _ if axes.is_empty() => context.copy(&input, output),
            (Interpolation::Nearest(rounding), dtype) => {
                axes.iter().try_for_each(|axis| context.check_allocation(DType::U64, axis.len))?;
                let maps: Vec<_> = axes.iter().map(|axis| (axis.axis, axis.nearest(rounding))).collect();
                let fill =
                    (self.extrapolation != 0.0).then(|| Tensor::scalar(self.extrapolation).cast(dtype, context.cpu));
                remap(context.cpu, &input, &maps, fill.transpose()?.as_ref().map(Tensor::view), output)
            }
            (_, DType::F32) => self.interpolate::<f32>(context, &input, &axes, output.typed()?),
            (_, DType::F64) => self.interpolate::<f64>(context, &input, &axes, output.typed()?),
            (_, dtype) => bail!(Type, "{dtype} elements cannot be interpolated"),
        }
    }

    fn describe(&self) -> String {
        match self.interpolation {
            Interpolation::Nearest(_) => "nearest",
            Interpolation::Linear => "linear",
            Interpolation::Cubic(_) => "cubic",
        }
        .into()
    }
}
