//! Separable interpolation: each output entry of an axis is a weighted sum of a few input entries.

use std::ops::Range;
use std::slice;

use bytemuck::Pod;
use num_traits::Float;

use super::{Axes, Axis};
use crate::copy::walk::split_range;
use crate::threads::{SharedPtr, with_scratch};
use crate::{Cpu, Dims, Isa, View, ViewMut, dispatch};

/// The input entries that make each output entry of an axis, with their weights.
#[derive(Clone, Debug, PartialEq)]
pub struct Taps<T> {
    /// How many each output entry has.
    pub count: usize,
    /// The taps of the first output entry, then those of the second, and so on.
    pub taps: Vec<(usize, T)>,
}

impl<T> Taps<T> {
    #[inline(always)]
    fn of(&self, entry: usize) -> &[(usize, T)] {
        &self.taps[entry * self.count..][..self.count]
    }
}

/// Filters along `columns` into a small cache of rows, and then blends those into the output.
struct Job<'a, T> {
    pixel: usize,
    columns: Axis<&'a Taps<T>>,
    column_taps: &'a Taps<T>,
    rows: Axis<&'a Taps<T>>,
    outer: &'a [Axis<&'a Taps<T>>],
    input: SharedPtr<T>,
    output: SharedPtr<T>,
}

/// Sets `sum` to the weighted sum of the runs that `run` finds for `taps`.
#[inline(always)]
fn blend<'a, T: Float + 'a>(sum: &mut [T], taps: &[(usize, T)], run: impl Fn(usize) -> &'a [T]) {
    let rest = match *taps {
        [(a, u), (b, v), ref rest @ ..] => {
            sum.iter_mut().zip(run(a)).zip(run(b)).for_each(|((sum, &a), &b)| *sum = a * u + b * v);
            rest
        }
        _ => {
            sum.fill(T::zero());
            taps
        }
    };
    for &(source, weight) in rest {
        sum.iter_mut().zip(run(source)).for_each(|(sum, &x)| *sum = *sum + x * weight);
    }
}

/// [`blend`] for a pixel that is too short for a vector loop to pay.
#[inline(always)]
fn blend_short<'a, T: Float + 'a, const N: usize>(sum: &mut [T], taps: &[(usize, T)], run: impl Fn(usize) -> &'a [T]) {
    let mut total = [T::zero(); N];
    for &(source, weight) in taps {
        let pixel = &run(source)[..N];
        for channel in 0..N {
            total[channel] = total[channel] + pixel[channel] * weight;
        }
    }
    sum[..N].copy_from_slice(&total);
}

/// [`blend`] for a pixel of any length.
#[inline(always)]
fn blend_pixel<'a, T: Float + 'a>(sum: &mut [T], taps: &[(usize, T)], run: impl Fn(usize) -> &'a [T]) {
    match sum.len() {
        1 => blend_short::<T, 1>(sum, taps, run),
        2 => blend_short::<T, 2>(sum, taps, run),
        3 => blend_short::<T, 3>(sum, taps, run),
        _ => blend(sum, taps, run),
    }
}

impl<T: Float + Pod> Job<'_, T> {
    /// Filters the row at `from` into pixels `stride` apart at `to`.
    ///
    /// # Safety
    /// Both point to whole rows, and nothing else uses the second.
    #[inline(always)]
    unsafe fn filter_row(&self, from: *const T, to: *mut T, stride: usize) {
        let (Taps { count, taps }, step) = (self.column_taps, self.columns.input_stride);
        // SAFETY: the taps stay within the input's row, and there is a set of them for each pixel of the output's.
        unsafe {
            let weighted = |&(source, weight): &(usize, T)| *from.add(source * step) * weight;
            match (self.pixel, count) {
                (1, 2) => {
                    for (entry, [a, b]) in taps.as_chunks().0.iter().enumerate() {
                        *to.add(entry * stride) = weighted(a) + weighted(b);
                    }
                }
                (1, _) => {
                    for (entry, taps) in taps.chunks_exact(*count).enumerate() {
                        *to.add(entry * stride) = taps.iter().fold(T::zero(), |sum, tap| sum + weighted(tap));
                    }
                }
                (pixel, _) => {
                    for (entry, taps) in taps.chunks_exact(*count).enumerate() {
                        let sum = slice::from_raw_parts_mut(to.add(entry * stride), pixel);
                        blend_pixel(sum, taps, |source| slice::from_raw_parts(from.add(source * step), pixel));
                    }
                }
            }
        }
    }

    /// The rows that the cache holds: enough for the taps of any output row to fall in different slots.
    fn slots(&self) -> usize {
        let reach = |taps: &[(usize, T)]| {
            let sources = taps.iter().map(|tap| tap.0);
            sources.clone().max().zip(sources.min()).map_or(0, |(high, low)| high - low + 1)
        };
        self.rows.sampling.and_then(|rows| rows.taps.chunks(rows.count).map(reach).max()).unwrap_or(0)
    }

    /// # Safety
    /// Nothing else uses these rows of the output.
    #[inline(always)]
    unsafe fn write_rows(&self, rows: Range<usize>, cache: &mut [T]) {
        let width = self.columns.len * self.pixel;
        let slots = cache.len() / width;
        let mut cached = Dims::from_elem(usize::MAX, slots);
        let (pieces, piece) =
            if self.columns.output_stride == self.pixel { (1, width) } else { (self.columns.len, self.pixel) };
        for row in rows {
            let (mut plane, entry) = (row / self.rows.len, row % self.rows.len);
            let (from, to) = self.outer.iter().fold((0, entry * self.rows.output_stride), |(from, to), axis| {
                let entry = plane % axis.len;
                plane /= axis.len;
                (from + entry * axis.input_stride, to + entry * axis.output_stride)
            });
            let taps = self.rows.sampling.map(|rows| rows.of(entry));
            // SAFETY: the offsets are those of rows, the taps stay within the input, and the cache is this task's.
            unsafe {
                let to = self.output.get().add(to);
                let Some(taps) = taps else {
                    self.filter_row(self.input.get().add(from), to, self.columns.output_stride);
                    continue;
                };
                for &(source, _) in taps {
                    let offset = from + source * self.rows.input_stride;
                    if std::mem::replace(&mut cached[source % slots], offset) != offset {
                        let slot = cache[source % slots * width..].as_mut_ptr();
                        self.filter_row(self.input.get().add(offset), slot, self.pixel);
                    }
                }
                for index in 0..pieces {
                    let sum = slice::from_raw_parts_mut(to.add(index * self.columns.output_stride), piece);
                    blend(sum, taps, |source| &cache[source % slots * width + index * piece..]);
                }
            }
        }
    }
}

/// Interpolates `input` along one or two axes.
///
/// # Panics
/// If the taps do not fit their axes, or if another axis differs in size.
pub fn filter<T: Float + Pod + Send + Sync>(cpu: Cpu, input: View<T>, axes: &[(usize, &Taps<T>)], output: ViewMut<T>) {
    if output.is_empty() {
        return;
    }
    for &(axis, Taps { count, taps }) in axes {
        let fits = taps.len() == output.shape()[axis] * count && taps.iter().all(|tap| tap.0 < input.shape()[axis]);
        assert!(fits && *count > 0, "taps do not fit");
    }
    let Axes { pixel, rest } = Axes::new(&input, &output, axes);
    let (sampled, outer): (Vec<_>, Vec<_>) = rest.into_iter().partition(|axis| axis.sampling.is_some());
    let (columns, rows) = match sampled[..] {
        [columns] => (columns, Axis::UNIT),
        [columns, rows] => (columns, rows),
        _ => panic!("one or two axes are filtered at a time"),
    };
    let job = Job {
        pixel,
        columns,
        column_taps: columns.sampling.expect("a sampled axis has taps"),
        rows,
        outer: &outer,
        input: SharedPtr(input.as_ptr().cast_mut()),
        output: SharedPtr(output.as_mut_ptr()),
    };
    let (width, slots) = (columns.len * pixel, job.slots());
    split_range(cpu.for_work(output.len() * job.column_taps.count), output.len() / width, &|rows| {
        with_scratch(slots * width, |cache| {
            // SAFETY: each row is in one range only.
            unsafe {
                match size_of::<T>() {
                    4 => dispatch!(cpu.isa, |_| job.write_rows(rows, cache)),
                    _ => job.write_rows(rows, cache),
                }
            }
        });
    });
}

/// Sets each pixel of `output` to a weighted sum of pixels of `input`, which are all `channels` long.
///
/// `taps` holds their numbers and weights, and `ends` where those of each output pixel end in it.
///
/// # Panics
/// If a tap is out of range.
pub fn mix<T: Float>(isa: Isa, input: &[T], channels: usize, taps: &[(usize, T)], ends: &[usize], output: &mut [T]) {
    assert_eq!(output.len(), ends.len() * channels, "a set of taps for each pixel");
    dispatch!(isa, |_| {
        let mut start = 0;
        for (sum, &end) in output.chunks_exact_mut(channels).zip(ends) {
            let taps = &taps[std::mem::replace(&mut start, end)..end];
            blend_pixel(sum, taps, |source| &input[source * channels..][..channels]);
        }
    });
}
