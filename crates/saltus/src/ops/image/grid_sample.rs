//! GridSample.

use num_traits::Float;
use saltus_kernels::sample::{AxisMap, mix, remap};

use super::interpolation::floor;
use super::{Interpolation, Rounding, channels_last, pixels};
use crate::ops::math::Cast;
use crate::ops::prelude::*;

/// Reads the images in input 0 at the points in input 1, whose coordinates run from -1 to 1, the last axis's first.
#[derive(Clone, Debug, PartialEq)]
pub struct GridSample {
    /// How values between pixels are found.
    pub interpolation: Interpolation,
    /// What lies outside the image.
    pub beyond: Beyond,
    /// Whether -1 and 1 are the centres of the outermost pixels, and not their outer edges.
    pub align_corners: bool,
}

/// What a [`GridSample`] finds outside the image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Beyond {
    /// Zeros.
    Zeros,
    /// The nearest pixel.
    Border,
    /// The image, mirrored at -1 and 1.
    Reflection,
}

/// Each point reads 4 to this power pixels at most.
const MAX_SPATIAL_AXES: usize = 6;
const POINTS_PER_TASK: usize = 256;

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    use {Beyond::*, Interpolation::*};
    let (nearest, cubic) = (Nearest(Rounding::HalfEven), Cubic(-0.75));
    let modes = [("linear", Linear), ("bilinear", Linear), ("nearest", nearest), ("cubic", cubic), ("bicubic", cubic)];
    let op = GridSample {
        interpolation: node.choice("mode", &modes)?,
        beyond: node.choice("padding_mode", &[("zeros", Zeros), ("border", Border), ("reflection", Reflection)])?,
        align_corners: node.attribute_or("align_corners", false)?,
    };
    let (images, grid) = (node.input(0)?, node.input(1)?);
    let dtype = node.fact(images).dtype;
    if op.interpolation == nearest {
        return node.apply(op);
    }
    let float = if dtype.is_float() { dtype } else { DType::F64 };
    let grid_type = if float.is_half() { DType::F32 } else { float };
    let inputs = [Cast::if_needed(node, images, float)?, Cast::if_needed(node, grid, grid_type)?];
    let sampled = node.add(op, inputs)?;
    Ok(vec![Cast::if_needed(node, sampled, dtype)?])
}

impl Op for GridSample {
    fn name(&self) -> &str {
        "GridSample"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let (images, grid) = (inputs.get(0)?, inputs.get(1)?);
        ensure!(grid.dtype.is_float(), Type, "the grid must hold floats, but is {grid}");
        let Some((shape, points)) = images.shape().zip(grid.shape()) else {
            return Ok(vec![Fact::unranked(images.dtype)]);
        };
        let (misfit, rank) = (|| error!(Shape, "the grid {grid} does not fit the images {images}"), shape.len());
        if rank < 3 || points.len() != rank || unify(&points[rank - 1], &(rank - 2).into()).is_none() {
            return Err(misfit());
        }
        ensure!(rank - 2 <= MAX_SPATIAL_AXES, Limit, "{images} has over {MAX_SPATIAL_AXES} spatial axes");
        let batch = unify(&shape[0], &points[0]).ok_or_else(misfit)?;
        Ok(vec![Fact::new(images.dtype, [&batch, &shape[1]].into_iter().chain(&points[1..rank - 1]))])
    }
}

impl GridSample {
    /// The position, in pixels, that a coordinate names on an axis of `size`.
    #[inline(always)]
    fn position<T: Number + Float>(&self, coordinate: T, size: usize) -> f64 {
        let (size, one, half) = (T::from_i64(size as i64), T::one(), T::from_f64(0.5));
        let position = match self.align_corners {
            true => (coordinate + one) * half * (size - one),
            false => ((coordinate + one) * size - one) * half,
        };
        Number::to_f64(position)
    }

    /// The entry of an axis of `size` that stands at `index`, unless a zero does.
    #[inline(always)]
    fn entry(&self, index: i64, size: usize) -> Option<usize> {
        let size = size as i64;
        let entry = match self.beyond {
            _ if (0..size).contains(&index) => index,
            Beyond::Zeros => return None,
            Beyond::Border => index.clamp(0, size - 1),
            Beyond::Reflection => {
                let period = if self.align_corners { (2 * size - 2).max(1) } else { 2 * size };
                let phase = index.rem_euclid(period);
                if phase < size { phase } else { period - phase - i64::from(!self.align_corners) }
            }
        };
        Some(entry as usize)
    }

    /// The `N` entries around a coordinate, with their weights.
    #[inline(always)]
    fn neighbours<T: Number + Float, const N: usize>(&self, coordinate: T, size: usize) -> [(Option<usize>, T); N] {
        let position = self.position(coordinate, size);
        let below = floor(position);
        let fraction = (position - below as f64).clamp(0.0, 1.0);
        let mut neighbours = [(None, T::zero()); N];
        for (tap, neighbour) in neighbours.iter_mut().enumerate() {
            let step = tap as i64 + 1 - N as i64 / 2;
            let weight = match (N, tap) {
                (2, 0) => 1.0 - fraction,
                (2, _) => fraction,
                _ => self.interpolation.weight(fraction - step as f64),
            };
            *neighbour = (self.entry(below + step, size), T::from_f64(weight));
        }
        neighbours
    }

    /// The four pixels around a point of a plane, with their linear weights, if all are inside it.
    #[inline(always)]
    fn inner_square<T: Number + Float>(
        &self,
        [x, y]: [T; 2],
        [height, width]: [usize; 2],
        first: usize,
    ) -> Option<[(usize, T); 4]> {
        let (x, y) = (self.position(x, width), self.position(y, height));
        let is_inside = |position: f64, size: usize| position >= 0.0 && position < (size as i64 - 1) as f64;
        if !is_inside(x, width) || !is_inside(y, height) {
            return None;
        }
        let (column, row, one) = (x as i64, y as i64, T::one());
        let (u, v) = (T::from_f64(x - column as f64), T::from_f64(y - row as f64));
        let top = first + row as usize * width + column as usize;
        let bottom = top + width;
        Some([(top, (one - u) * (one - v)), (top + 1, u * (one - v)), (bottom, (one - u) * v), (bottom + 1, u * v)])
    }

    /// Adds the pixels that make the value at `point`, with their weights. `first` numbers the image's first pixel.
    #[inline(always)]
    fn add_taps<T: Number + Float, const N: usize>(
        &self,
        point: &[T],
        sizes: &[usize],
        first: usize,
        taps: &mut Vec<(usize, T)>,
    ) {
        if let (&[x, y], &[height, width]) = (point, sizes) {
            if N == 2
                && let Some(square) = self.inner_square([x, y], [height, width], first)
            {
                return taps.extend_from_slice(&square);
            }
            let (columns, rows) = (self.neighbours::<T, N>(x, width), self.neighbours::<T, N>(y, height));
            for &(row, v) in &rows {
                for &(column, u) in &columns {
                    if let (Some(row), Some(column)) = (row, column) {
                        taps.push((first + row * width + column, u * v));
                    }
                }
            }
            return;
        }
        let (start, mut stride) = (taps.len(), 1);
        taps.push((first, T::one()));
        for (&coordinate, &size) in point.iter().zip(sizes.iter().rev()) {
            let so_far = start..taps.len();
            for (entry, weight) in self.neighbours::<T, N>(coordinate, size) {
                for tap in so_far.clone() {
                    taps.extend(entry.map(|entry| (taps[tap].0 + entry * stride, taps[tap].1 * weight)));
                }
            }
            taps.drain(so_far);
            stride *= size;
        }
    }

    fn interpolate<T: Number + Float>(&self, call: &mut Call) -> Result<()> {
        let (cpu, images, grid) = (call.cpu(), call.input(0)?, call.slice::<T>(1)?);
        let (input, output) = pixels::<T>(&images, call.output(0)?)?;
        let (channels, sizes) = (images.shape()[1], &images.shape()[2..]);
        let (area, points) = (sizes.iter().product::<usize>(), grid.len() / sizes.len() / images.shape()[0]);
        cpu.for_work(4 * output.len() + 16 * grid.len()).for_each_chunk(
            output,
            POINTS_PER_TASK * channels,
            |task, output| {
                let (first, count) = (task * POINTS_PER_TASK, output.len() / channels);
                let (mut taps, mut ends) = (Vec::with_capacity(4 * count), [0; POINTS_PER_TASK]);
                let mut image = first / points;
                let coordinates = grid[first * sizes.len()..].chunks_exact(sizes.len());
                for ((end, point), number) in ends[..count].iter_mut().zip(coordinates).zip(first..) {
                    image += usize::from(number == (image + 1) * points);
                    match self.interpolation {
                        Interpolation::Linear => self.add_taps::<T, 2>(point, sizes, image * area, &mut taps),
                        _ => self.add_taps::<T, 4>(point, sizes, image * area, &mut taps),
                    }
                    *end = taps.len();
                }
                mix(cpu.isa, input, channels, &taps, &ends[..count], output);
            },
        );
        Ok(())
    }

    /// The pixel that is nearest to each of `points`.
    fn nearest<T: Number + Float>(&self, points: &[T], sizes: &[usize], rounding: Rounding) -> AxisMap {
        let pixel = |point: &[T]| {
            point.iter().rev().zip(sizes).try_fold(0, |pixel, (&coordinate, &size)| {
                Some(pixel * size + self.entry(rounding.apply(self.position(coordinate, size)), size)?)
            })
        };
        points.chunks_exact(sizes.len()).map(|point| pixel(point).unwrap_or(AxisMap::OUTSIDE)).collect()
    }

    fn copy_nearest(&self, call: &mut Call, rounding: Rounding) -> Result<()> {
        let (images, grid, mut output) = (call.input(0)?, call.input(1)?, call.output(0)?);
        let (channels, sizes) = (images.shape()[1], &images.shape()[2..]);
        for image in 0..images.shape()[0] {
            let points = grid.clone().selected(0, image);
            let map = dispatch!(grid.dtype(), [f32, f64], T => self.nearest::<T>(points.as_slice()?, sizes, rounding));
            let (input, output) = (images.clone().selected(0, image), output.reborrow().selected(0, image));
            dispatch_width!(images.dtype(), T => {
                let input = input.bits::<T>()?.reshaped(&[channels, sizes.iter().product()]);
                let flat = input.zip(output.bits()?.reshaped(&[channels, map.head.len()]));
                let (input, output) = flat.expect("arranged without gaps");
                remap(call.cpu(), input, &[(1, &map)], &T::default(), output);
            });
        }
        Ok(())
    }
}

impl Kernel for GridSample {
    fn arrange(&self, arrangement: &mut Arrangement) {
        let copies_planes = matches!(self.interpolation, Interpolation::Nearest(_))
            && arrangement.input(0).is_some_and(Layout::is_contiguous);
        if !copies_planes {
            channels_last(arrangement);
        }
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let images = call.input(0)?;
        ensure!(!images.is_empty(), Shape, "cannot sample {images:?}, which is empty");
        match self.interpolation {
            Interpolation::Nearest(rounding) => self.copy_nearest(call, rounding),
            _ => dispatch!(images.dtype(), [f32, f64], T => self.interpolate::<T>(call)),
        }
    }
}
