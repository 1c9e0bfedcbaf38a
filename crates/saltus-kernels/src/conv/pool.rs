//! Pooling: the largest element, the mean or a norm of each window.

use bytemuck::Pod;
use num_traits::{Bounded, Float};

use super::image::{Blocks, Image, Pixel, for_each_block};
use super::planar::{self, PlaneFold};
use super::stage::{Staged, with_staged};
use super::sweep::{Fold, Group, Sweep, Weight};
use super::window::{Window, steps_inside};
use crate::simd::{F32, Simd, dispatch};
use crate::{Cpu, View, ViewMut};

/// What pooling makes of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    /// The largest element that is not NaN.
    Max,
    /// The mean.
    Average {
        /// Whether the window's padding counts, as zeros.
        count_padding: bool,
    },
    /// The norm of this order.
    Norm(u32),
}

/// Pools `input` into `output`, both `[batch, channels, spatial…]` with the channels innermost.
///
/// For a maximum or a mean, both may instead lie in planes, if the input [suits that](super::suits_planes).
pub fn pool(cpu: Cpu, pooling: Pooling, window: &Window, input: View<f32>, output: ViewMut<f32>) {
    if matches!(pooling, Pooling::Norm(order) if order != 2) {
        return pool_plain(cpu, pooling, window, input, output);
    }
    let in_planes = !matches!(pooling, Pooling::Norm(_)) && planar::applies(&input, window, &output);
    let (input, output) = if in_planes { planes(&input, &output) } else { operands(&input, &output) };
    let counts: [Vec<f32>; 3] = [0, 1, 2].map(|axis| match pooling {
        Pooling::Average { .. } => {
            (0..output.spatial()[axis]).map(|at| divisor(pooling, window, &input, axis, at) as f32).collect()
        }
        _ => Vec::new(),
    });
    if in_planes {
        let fold = if pooling == Pooling::Max { PlaneFold::Largest } else { PlaneFold::Sum(0.0, &[]) };
        return planar::run(cpu, (&input, window, &output), |_, lend| lend(fold), &|[_, layer, row, column], sums| {
            if pooling != Pooling::Max {
                let (rows, columns) = (counts[0][layer] * counts[1][row], &counts[2][column..]);
                dispatch!(cpu.isa, |_| sums.iter_mut().zip(columns).for_each(|(sum, columns)| *sum /= rows * columns));
            }
        });
    }
    let sweep = Sweep::new(cpu, input, *window, output);
    sweep.for_each_part(|block, channels| {
        macro_rules! fold {
            ($fold:expr, $taps:literal, $stride:literal, $sure:literal) => {
                // SAFETY: both views are alive, and no other task has the block.
                dispatch!(cpu.isa, |s| unsafe { sweep.fold::<_, $taps, $stride, $sure>(s, $fold, block, channels) })
            };
        }
        match (pooling, sweep.dense_shape()) {
            (Pooling::Max, Some((2, 1, 7..))) => fold!(Largest, 2, 1, 7),
            (Pooling::Max, Some((2, 2, 7..))) => fold!(Largest, 2, 2, 7),
            (Pooling::Max, Some((3, 2, 7..))) => fold!(Largest, 3, 2, 7),
            (Pooling::Max, Some((5, 1, 7..))) => fold!(Largest, 5, 1, 7),
            (Pooling::Max, _) => fold!(Largest, 1, 1, 1),
            (Pooling::Norm(_), _) => fold!(Length, 1, 1, 1),
            _ => fold!(Mean(&counts), 1, 1, 1),
        }
    });
}

fn planes<T, U>(input: &View<T>, output: &ViewMut<U>) -> (Image<T>, Image<U>) {
    assert!(input.rank() == output.rank() && input.shape()[..2] == output.shape()[..2], "the shapes do not fit");
    (Image::input(input), Image::output(output))
}

fn operands<T, U>(input: &View<T>, output: &ViewMut<U>) -> (Image<T>, Image<U>) {
    let (input, output) = planes(input, output);
    (input.channels_last(), output.channels_last())
}

/// The number of taps along `axis` that count towards the mean at `position`.
fn divisor<T>(pooling: Pooling, window: &Window, input: &Image<T>, axis: usize, position: usize) -> usize {
    let (along, size) = (&window.0[axis], input.spatial()[axis]);
    if pooling != (Pooling::Average { count_padding: true }) {
        return along.taps_inside(position, size).len();
    }
    // A last window can reach past the padding too.
    let padded = size.saturating_add_signed(along.pads[0] + along.pads[1]);
    steps_inside((position * along.stride) as isize, along.dilation, along.kernel, padded).len()
}

#[derive(Clone, Copy)]
struct Largest;

impl Fold for Largest {
    #[inline(always)]
    fn start<S: Simd>(&self, s: S, _channel: usize) -> F32<S> {
        s.splat(f32::NEG_INFINITY)
    }

    #[inline(always)]
    fn step<S: Simd>(&self, value: F32<S>, input: F32<S>, _weight: &Weight<S>) -> F32<S> {
        input.max(value)
    }
}

/// Holds, for each position along each axis, the number of taps that count.
#[derive(Clone, Copy)]
struct Mean<'a>(&'a [Vec<f32>; 3]);

impl Fold for Mean<'_> {
    #[inline(always)]
    fn start<S: Simd>(&self, s: S, _channel: usize) -> F32<S> {
        s.zero()
    }

    #[inline(always)]
    fn step<S: Simd>(&self, value: F32<S>, input: F32<S>, _weight: &Weight<S>) -> F32<S> {
        value + input
    }

    #[inline(always)]
    fn end<S: Simd>(&self, values: &mut Group<S>, [_, layer, row, column]: Pixel) {
        let rows = self.0[0][layer] * self.0[1][row];
        for (index, value) in values.iter_mut().enumerate() {
            *value = *value / (rows * self.0[2].get(column + index).unwrap_or(&1.0));
        }
    }
}

#[derive(Clone, Copy)]
struct Length;

impl Fold for Length {
    #[inline(always)]
    fn start<S: Simd>(&self, s: S, _channel: usize) -> F32<S> {
        s.zero()
    }

    #[inline(always)]
    fn step<S: Simd>(&self, value: F32<S>, input: F32<S>, _weight: &Weight<S>) -> F32<S> {
        input.mul_add(input, value)
    }

    #[inline(always)]
    fn end<S: Simd>(&self, values: &mut Group<S>, _first: Pixel) {
        for value in values {
            *value = value.sqrt();
        }
    }
}

/// Calls `visit` with each pixel of `output` and its channels, where each channel costs `work`.
pub(super) fn for_each_pixel<T: Send + Sync>(
    cpu: Cpu,
    output: &Image<T>,
    work: usize,
    visit: impl Fn(Pixel, &mut [T]) + Sync,
) {
    let cpu = cpu.for_work((output.pixels() * output.channels).saturating_mul(work));
    for_each_block(cpu, output.sizes, |block| {
        block.for_each_row(|[sample, layer, row, _]| {
            for pixel in (0..block.sizes[3]).map(|column| block.place([sample, layer, row, column])) {
                // SAFETY: each pixel comes once, and its channels are neighbours.
                visit(pixel, unsafe { std::slice::from_raw_parts_mut(output.at(pixel), output.channels) });
            }
        });
    });
}

/// Calls `visit` with the number, the position and the channels of each input under the window of `pixel`.
#[inline(always)]
pub(super) fn for_each_input<T>(
    input: &Image<T>,
    window: &Window,
    [sample, layer, row, column]: Pixel,
    mut visit: impl FnMut(usize, [usize; 3], &[T]),
) {
    window.for_each_tap(
        [layer, row, column],
        input.spatial(),
        #[inline(always)]
        |tap, [z, y, x]| {
            // SAFETY: the position is inside the input, whose channels are neighbours.
            visit(tap, [z, y, x], unsafe { std::slice::from_raw_parts(input.at([sample, z, y, x]), input.channels) });
        },
    );
}

/// As [`pool`], for any float and without vectors of its own.
pub fn pool_plain<T: Float + Send + Sync>(
    cpu: Cpu,
    pooling: Pooling,
    window: &Window,
    input: View<T>,
    output: ViewMut<T>,
) {
    let (input, output) = operands(&input, &output);
    let float = |count: usize| T::from(count).unwrap_or_else(T::infinity);
    for_each_pixel(cpu, &output, window.taps(), |pixel, values| {
        values.fill(if pooling == Pooling::Max { T::neg_infinity() } else { T::zero() });
        for_each_input(&input, window, pixel, |_, _, inputs| {
            let pairs = values.iter_mut().zip(inputs);
            match pooling {
                Pooling::Max => pairs.for_each(|(value, &x)| *value = value.max(x)),
                Pooling::Average { .. } => pairs.for_each(|(value, &x)| *value = *value + x),
                Pooling::Norm(1) => pairs.for_each(|(value, &x)| *value = *value + x.abs()),
                Pooling::Norm(order) => pairs.for_each(|(value, &x)| *value = *value + x.abs().powi(order as i32)),
            }
        });
        match pooling {
            Pooling::Max | Pooling::Norm(1) => {}
            Pooling::Average { .. } => {
                let count = float((0..3).map(|axis| divisor(pooling, window, &input, axis, pixel[axis + 1])).product());
                values.iter_mut().for_each(|value| *value = *value / count);
            }
            Pooling::Norm(order) => {
                values.iter_mut().for_each(|value| *value = value.powf(float(order as usize).recip()))
            }
        }
    });
}

/// As [`pool`] with [`Pooling::Max`], for integers.
pub fn max_pool_integers<T>(cpu: Cpu, window: &Window, input: View<T>, output: ViewMut<T>)
where
    T: Bounded + Pod + Ord + Send + Sync,
{
    let (input, output) = operands(&input, &output);
    if output.channels == 0 {
        return;
    }
    let blocks = Blocks::new(output.sizes, INTEGER_BLOCK_PIXELS);
    cpu.for_work(output.pixels() * output.channels).for_each(blocks.count(), |index| {
        let block = blocks.get(index);
        let pool_block = |staged: &Staged<T>| {
            let mut windows = staged.windows.iter();
            dispatch!(cpu.isa, |_| block.for_each_row(
                #[inline(always)]
                |row| {
                    let first = output.at(block.place(row));
                    for (column, &window) in (0..block.sizes[3]).zip(&mut windows) {
                        // SAFETY: each pixel comes once, its channels are neighbours, and its window is staged.
                        unsafe {
                            let values =
                                std::slice::from_raw_parts_mut(first.add(column * output.strides[3]), output.channels);
                            let (chunks, rest) = values.as_chunks_mut::<32>();
                            largest_in_chunks(staged, window, chunks);
                            largest_in_chunks(staged, window + 32 * chunks.len(), rest.as_chunks_mut::<1>().0);
                        }
                    }
                },
            ));
        };
        // SAFETY: the block has the input's samples.
        unsafe { with_staged(cpu.isa, &input, (window, input.channels), &block, T::min_value(), pool_block) };
    });
}

/// The pixels whose inputs stay in the level 1 cache, when the elements are bytes.
const INTEGER_BLOCK_PIXELS: usize = 128;

/// Pools channels `N` at a time in registers, from the offset `first` in `staged`, which has a group for each.
///
/// # Safety
/// The window has that many channels.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "plain loops over constants are what unrolls reliably")]
unsafe fn largest_in_chunks<T: Bounded + Copy + Ord, const N: usize>(
    staged: &Staged<T>,
    first: usize,
    chunks: &mut [[T; N]],
) {
    for (index, chunk) in chunks.iter_mut().enumerate() {
        let mut largest = [T::min_value(); N];
        for segment in staged.segments {
            for tap in 0..if N == 1 { staged.len } else { 1 } {
                // SAFETY: the caller's promise.
                let inputs = unsafe { staged.start.add(first + index * N + segment + tap).cast::<[T; N]>().read() };
                for i in 0..N {
                    largest[i] = if inputs[i] > largest[i] { inputs[i] } else { largest[i] };
                }
            }
        }
        *chunk = largest;
    }
}

/// Finds the first largest element of each window, and writes the sum of its coordinates times `index_strides`,
/// which has an entry for each axis of `input`. A window of padding alone gives -1.
pub fn max_pool_indices<T: Copy + PartialOrd + Send + Sync>(
    cpu: Cpu,
    window: &Window,
    input: View<T>,
    index_strides: &[usize],
    indices: ViewMut<i64>,
) {
    assert_eq!(index_strides.len(), input.rank());
    let mut strides = [0; 3];
    strides[5 - input.rank()..].copy_from_slice(&index_strides[2..]);
    let (input, indices) = operands(&input, &indices);
    for_each_pixel(cpu, &indices, 4 * window.taps(), |pixel, found| {
        let mut largest = smallvec::SmallVec::<[T; 256]>::new();
        found.fill(-1);
        for_each_input(&input, window, pixel, |_, [z, y, x], inputs| {
            let first = pixel[0] * index_strides[0] + z * strides[0] + y * strides[1] + x * strides[2];
            if largest.is_empty() {
                largest.extend_from_slice(inputs);
            }
            for (channel, ((index, largest), &x)) in found.iter_mut().zip(&mut largest).zip(inputs).enumerate() {
                let is_nan = |value: T| value.partial_cmp(&value).is_none();
                if *index < 0 || x > *largest || (is_nan(*largest) && !is_nan(x)) {
                    (*index, *largest) = ((first + channel * index_strides[1]) as i64, x);
                }
            }
        });
    });
}
