//! RoiAlign and MaxRoiPool.

use std::sync::OnceLock;

use num_traits::Float;
use saltus_kernels::sample::mix;

use super::{channels_last, pixels};
use crate::ops::index::{check_indices, could_be, index_list, out_of_range, sizes_of};
use crate::ops::prelude::*;

/// Pools each region in input 1 of the images in input 0 into a grid of bins.
///
/// A region is `[left, top, right, bottom]`. The number of its image comes before those, or else in input 2.
#[derive(Clone, Debug, PartialEq)]
pub struct RegionPool {
    /// The rows and columns of bins.
    pub bins: [usize; 2],
    /// The pixels in one unit of the regions' coordinates.
    pub scale: f32,
    /// Which pixels make a bin.
    pub binning: Binning,
    /// Whether a bin is the greatest of its weighted pixels, and not their sum.
    pub max: bool,
}

/// Which pixels make a bin of a [`RegionPool`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binning {
    /// Those that it touches, once the region is rounded to whole pixels.
    Snapped,
    /// Those around evenly spaced points, with bilinear weights.
    Sampled {
        /// The points along each side of a bin; about one for each pixel if 0.
        points: usize,
        /// Whether whole coordinates are the edges of pixels, and not their centres.
        half_pixel: bool,
    },
}

const MAX_POINTS: usize = 4096;

/// The entries of one axis that make a bin, with their weights.
type Side<T> = Vec<(usize, T)>;

pub(super) fn build_align(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let modes = [("half_pixel", true), ("output_half_pixel", false)];
    let half_pixel = node.opset >= 16 && node.choice("coordinate_transformation_mode", &modes)?;
    let points = node.attribute_or("sampling_ratio", 0i64)?.max(0) as usize;
    let op = RegionPool {
        bins: [node.attribute_or("output_height", 1)?, node.attribute_or("output_width", 1)?],
        scale: node.attribute_or("spatial_scale", 1.0)?,
        binning: Binning::Sampled { points, half_pixel },
        max: node.choice("mode", &[("avg", false), ("max", true)])?,
    };
    node.add_all(op, [node.input(0)?, node.input(1)?, node.input(2)?])
}

pub(super) fn build_max_pool(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let bins = node.required::<Vec<usize>>("pooled_shape")?.try_into();
    let bins = bins.map_err(|bins| error!(InvalidModel, "pooled_shape must have 2 entries, but is {bins:?}"))?;
    let scale = node.attribute_or("spatial_scale", 1.0)?;
    node.apply(RegionPool { bins, scale, binning: Binning::Snapped, max: true })
}

impl Op for RegionPool {
    fn name(&self) -> &str {
        if self.binning == Binning::Snapped { "MaxRoiPool" } else { "RoiAlign" }
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let (dtype, regions) = (inputs.common_dtype(0..2)?, inputs.get(1)?);
        let ([_, channels, _, _], [count, fields]) = (sizes_of("X", inputs.get(0)?)?, sizes_of("rois", regions)?);
        let expected = if inputs.optional(2).is_some() { 4 } else { 5 };
        ensure!(fields.size().is_none_or(|fields| fields == expected), Shape, "rois {regions} need {expected} columns");
        if let Some(images) = inputs.optional(2) {
            check_indices(images)?;
            ensure!(could_be(images, std::slice::from_ref(&count)), Shape, "{images} does not number rois {regions}");
        }
        Ok(vec![Fact::new(dtype, [count, channels, self.bins[0].into(), self.bins[1].into()])])
    }
}

fn snapped<T: Number + Float>([start, end]: [T; 2], bins: usize, size: usize) -> Vec<Side<T>> {
    let (start, end) = (start.round(), end.round());
    let step = (end - start + T::one()).max(T::one()) / T::from_i64(bins as i64);
    let entry = |offset: T| Number::to_i64(offset + start).clamp(0, size as i64) as usize;
    let side = |bin: i64| entry((step * T::from_i64(bin)).floor())..entry((step * T::from_i64(bin + 1)).ceil());
    (0..bins as i64).map(|bin| side(bin).map(|entry| (entry, T::one())).collect()).collect()
}

impl RegionPool {
    /// The sides of the bins along an axis of `size`, for a region that spans `span`.
    fn sides<T: Number + Float>(&self, span: [T; 2], bins: usize, size: usize) -> Result<Vec<Side<T>>> {
        let [start, end] = span.map(|edge| edge * T::from_f64(self.scale.into()));
        let Binning::Sampled { points, half_pixel } = self.binning else {
            return Ok(snapped([start, end], bins, size));
        };
        let (number, half) = (|count: usize| T::from_i64(count as i64), T::from_f64(0.5));
        let (start, len) = if half_pixel { (start - half, end - start) } else { (start, (end - start).max(T::one())) };
        let step = len / number(bins);
        let points = if points > 0 { points } else { Number::to_i64(step.ceil()).max(0) as usize };
        ensure!(points <= MAX_POINTS, Limit, "{points} samples along a bin are past the limit of {MAX_POINTS}");
        let share = if self.max { T::one() } else { number(points).recip() };
        let side = |bin: usize| {
            let mut side = Side::new();
            for point in 0..points {
                let position = start + number(bin) * step + (number(point) + half) * step / number(points);
                if !(-T::one()..=number(size)).contains(&position) {
                    side.extend(self.max.then_some((0, T::zero())));
                    continue;
                }
                let position = position.max(T::zero()).min(number(size - 1));
                let below = Number::to_i64(position) as usize;
                let fraction = position - number(below);
                for (entry, weight) in [(below, T::one() - fraction), ((below + 1).min(size - 1), fraction)] {
                    match side.iter_mut().rev().take(2).find(|tap| !self.max && tap.0 == entry) {
                        Some(tap) => tap.1 += weight * share,
                        None => side.push((entry, weight * share)),
                    }
                }
            }
            side
        };
        Ok((0..bins).map(side).collect())
    }

    /// Pools one region of an image of `[channels, height, width]`.
    fn pool<T: Number + Float>(
        &self,
        cpu: Cpu,
        image: &[T],
        sizes: [usize; 3],
        region: &[T],
        output: &mut [T],
    ) -> Result<()> {
        let [channels, height, width] = sizes;
        let rows = self.sides([region[1], region[3]], self.bins[0], height)?;
        let columns = self.sides([region[0], region[2]], self.bins[1], width)?;
        let bins = rows.iter().flat_map(|rows| columns.iter().map(move |columns| (rows, columns)));
        let mut taps = Vec::new();
        for ((rows, columns), bin) in bins.zip(output.chunks_mut(channels)) {
            taps.clear();
            rows.iter()
                .for_each(|&(row, v)| taps.extend(columns.iter().map(|&(column, u)| (row * width + column, u * v))));
            if !self.max || taps.is_empty() {
                mix(cpu.isa, image, channels, &taps, &[taps.len()], bin);
                continue;
            }
            bin.fill(T::neg_infinity());
            for &(pixel, weight) in &taps {
                for (greatest, &value) in bin.iter_mut().zip(&image[pixel * channels..]) {
                    *greatest = if value * weight > *greatest { value * weight } else { *greatest };
                }
            }
        }
        Ok(())
    }

    fn pool_all<T: Number + Float>(&self, call: &mut Call) -> Result<()> {
        let (cpu, images, regions) = (call.cpu(), call.input(0)?, call.slice::<T>(1)?);
        ensure!(!images.is_empty(), Shape, "cannot pool {images:?}, which is empty");
        let (fields, numbers) = match call.optional(2) {
            Some(numbers) => (4, index_list(&numbers)?),
            None => (5, regions.iter().step_by(5).map(|&number| Number::to_i64(number)).collect()),
        };
        let (batch, sizes) = (images.shape()[0], *images.shape().last_chunk::<3>().expect("checked by the shape rule"));
        if let Some(&number) = numbers.iter().find(|number| !(0..batch as i64).contains(number)) {
            return Err(out_of_range(number, batch));
        }
        let ((input, output), failure) = (pixels::<T>(&images, call.output(0)?)?, OnceLock::new());
        cpu.for_work(8 * output.len()).for_each_chunk(output, output.len() / numbers.len(), |region, output| {
            let image = &input[input.len() / batch * numbers[region] as usize..];
            if let Err(error) = self.pool(cpu, image, sizes, &regions[(region + 1) * fields - 4..], output) {
                drop(failure.set(error));
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}

impl Kernel for RegionPool {
    fn arrange(&self, arrangement: &mut Arrangement) {
        channels_last(arrangement);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        dispatch!(call.input(0)?.dtype(), [f32, f64], T => self.pool_all::<T>(call))
    }
}
