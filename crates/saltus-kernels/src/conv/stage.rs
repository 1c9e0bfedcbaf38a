//! The inputs under a block of windows, arranged so that every window has the same offsets from its first tap.
//!
//! A matrix product can then read them as rows made of segments. Where no window touches padding the input itself
//! is so arranged. Elsewhere its rows are copied once, with their padding, into memory that stays in the cache.

use std::ops::Range;

use bytemuck::Pod;

use super::image::{Block, Image, Pixel};
use super::window::{Window, WindowAxis, steps_inside};
use crate::Isa;
use crate::simd::dispatch;
use crate::threads::with_scratch;

/// Neighbouring taps share a segment only in sums so short that a product takes them in one pass. In longer ones
/// the segments decide where passes end, which must not depend on the block.
const MAX_MERGED_DEPTH: usize = 512;

/// The windows of a block: element `i` of segment `s` of window `w` is at `start + windows[w] + segments[s] + i`.
///
/// The segments, one after another, hold a group's channels for each tap in row-major order.
pub(crate) struct Staged<'a, T> {
    pub start: *const T,
    pub windows: &'a [usize],
    pub segments: &'a [usize],
    pub len: usize,
    /// The distance from one group of channels to the next.
    pub group_stride: usize,
}

/// The positions that a block reads along one axis, as runs of evenly spaced ones.
#[derive(Clone, Copy)]
struct Reach {
    first: isize,
    /// One run covers all windows, unless it would be mostly gaps: then each tap has a run.
    runs: usize,
    run_step: usize,
    len: usize,
    step: usize,
    /// The distances between windows and between taps, in copied positions.
    window_step: usize,
    tap_step: usize,
}

impl Reach {
    fn new(axis: &WindowAxis, outputs: Range<usize>) -> Self {
        let (first, len) = (axis.position(outputs.start, 0), outputs.len());
        let span = (len - 1) * axis.stride + axis.extent();
        if span <= len * axis.kernel {
            Self { first, runs: 1, run_step: 0, len: span, step: 1, window_step: axis.stride, tap_step: axis.dilation }
        } else {
            let (runs, run_step) = (axis.kernel, axis.dilation);
            Self { first, runs, run_step, len, step: axis.stride, window_step: 1, tap_step: len }
        }
    }

    fn copied(&self) -> usize {
        self.runs * self.len
    }

    fn run_start(&self, run: usize) -> isize {
        self.first + (run * self.run_step) as isize
    }

    fn is_inside(&self, size: usize) -> bool {
        self.first >= 0 && self.run_start(self.runs - 1) as usize + (self.len - 1) * self.step < size
    }

    /// Each position in turn, or `None` for padding.
    fn positions(self, size: usize) -> impl Iterator<Item = Option<usize>> {
        let all = (0..self.runs)
            .flat_map(move |run| (0..self.len).map(move |i| self.run_start(run) + (i * self.step) as isize));
        all.map(move |position| usize::try_from(position).ok().filter(|&position| position < size))
    }
}

/// Calls `work` with the windows of `block` over `input`, whose channels form `groups` groups.
///
/// # Safety
/// The view of `input` is alive, and has the block's samples.
pub(crate) unsafe fn with_staged<T: Pod>(
    isa: Isa,
    input: &Image<T>,
    (window, groups): (&Window, usize),
    block: &Block,
    padding: T,
    mut work: impl FnMut(&Staged<T>),
) {
    // SAFETY: the caller's promise.
    unsafe { stage(isa, input, (window, groups), block, padding, &mut work) }
}

unsafe fn stage<T: Pod>(
    isa: Isa,
    input: &Image<T>,
    (window, groups): (&Window, usize),
    block: &Block,
    padding: T,
    work: &mut dyn FnMut(&Staged<T>),
) {
    let along = |axis: usize| block.first[axis]..block.first[axis] + block.sizes[axis];
    let reaches = [0, 1, 2].map(|axis| Reach::new(&window.0[axis], along(axis + 1)));
    let input = Image { start: input.at([block.first[0], 0, 0, 0]), ..*input };
    if input.channel_stride == 1 && (0..3).all(|axis| reaches[axis].is_inside(input.sizes[axis + 1])) {
        let [z, y, x] = reaches.map(|reach| reach.first as usize);
        let steps = window.0.map(|axis| [axis.stride, axis.dilation]);
        return describe(isa, &Image { start: input.at([0, z, y, x]), ..input }, steps, (window, groups), block, work);
    }
    let [depth, height, width] = reaches.map(|reach| reach.copied());
    let row = width * input.channels;
    with_scratch(block.sizes[0] * depth * height * row, |copy: &mut [T]| {
        let mut rows = copy.chunks_exact_mut(row.max(1));
        for sample in 0..block.sizes[0] {
            for z in reaches[0].positions(input.sizes[1]) {
                for (y, target) in reaches[1].positions(input.sizes[2]).zip(&mut rows) {
                    match z.zip(y) {
                        // SAFETY: the row is inside the input.
                        Some((z, y)) => unsafe {
                            copy_row(isa, &input, [sample, z, y, 0], &reaches[2], padding, target)
                        },
                        None => target.fill(padding),
                    }
                }
            }
        }
        let strides = [depth * height * row, height * row, row, input.channels];
        let copy = Image { start: copy.as_mut_ptr(), channel_stride: 1, strides, ..input };
        describe(isa, &copy, reaches.map(|reach| [reach.window_step, reach.tap_step]), (window, groups), block, work);
    });
}

/// Fills `target` with the pixels that `reach` picks from the row that starts at `row`.
///
/// # Safety
/// The row is inside `input`.
unsafe fn copy_row<T: Pod>(isa: Isa, input: &Image<T>, row: Pixel, reach: &Reach, padding: T, target: &mut [T]) {
    let channels = input.channels;
    for (run, target) in target.chunks_exact_mut(reach.len * channels).enumerate() {
        let first = reach.run_start(run);
        let inside = steps_inside(first, reach.step, reach.len, input.sizes[3]);
        target[..inside.start * channels].fill(padding);
        target[inside.end * channels..].fill(padding);
        let column = (first + (inside.start * reach.step) as isize) as usize;
        let (source, step) = (input.at([row[0], row[1], row[2], column]).cast_const(), reach.step * input.strides[3]);
        let target = &mut target[inside.start * channels..inside.end * channels];
        // SAFETY: these pixels are inside the row.
        unsafe {
            let elements = |offset: usize, len: usize| std::slice::from_raw_parts(source.add(offset), len);
            match (input.channel_stride, channels, step) {
                _ if target.is_empty() => {}
                (1, ..) if step == channels => target.copy_from_slice(elements(0, target.len())),
                (1, ..) => (target.chunks_exact_mut(channels).enumerate())
                    .for_each(|(index, pixel)| pixel.copy_from_slice(elements(index * step, channels))),
                (plane, 3, 1) => {
                    let planes = [0, 1, 2].map(|channel| elements(channel * plane, inside.len()));
                    dispatch!(isa, |_| interleave(planes, target.as_chunks_mut().0));
                }
                (plane, ..) => {
                    for (index, pixel) in target.chunks_exact_mut(channels).enumerate() {
                        (pixel.iter_mut().enumerate()).for_each(|(c, to)| *to = *source.add(index * step + c * plane));
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn interleave<T: Copy>([first, second, third]: [&[T]; 3], pixels: &mut [[T; 3]]) {
    let len = pixels.len();
    let (first, second, third) = (&first[..len], &second[..len], &third[..len]);
    for (index, pixel) in pixels.iter_mut().enumerate() {
        *pixel = [first[index], second[index], third[index]];
    }
}

/// Lists the offsets in `source`, which starts at the block's first tap and has `steps` between windows and taps.
fn describe<T>(
    isa: Isa,
    source: &Image<T>,
    steps: [[usize; 2]; 3],
    (window, groups): (&Window, usize),
    block: &Block,
    work: &mut dyn FnMut(&Staged<T>),
) {
    let distances = |kind: usize| [0, 1, 2].map(|axis| steps[axis][kind].wrapping_mul(source.strides[axis + 1]));
    let ([window_z, window_y, window_x], [tap_z, tap_y, tap_x]) = (distances(0), distances(1));
    let ([depth, height, width], channels) = (window.kernel(), source.channels / groups);
    let merges = tap_x == channels && window.taps() * channels <= MAX_MERGED_DEPTH;
    let (columns, len) = if merges { (1, width * channels) } else { (width, channels) };
    with_scratch(block.pixels() + depth * height * columns, |offsets: &mut [usize]| {
        let (windows, segments) = offsets.split_at_mut(block.pixels());
        dispatch!(isa, |_| fill_offsets(windows, block.sizes, [source.strides[0], window_z, window_y, window_x]));
        fill_offsets(segments, [1, depth, height, columns], [0, tap_z, tap_y, tap_x]);
        work(&Staged { start: source.start, windows, segments, len, group_stride: channels });
    });
}

/// Fills `offsets` with those of a box of `sizes`, in row-major order.
#[inline(always)]
fn fill_offsets(offsets: &mut [usize], sizes: Pixel, strides: Pixel) {
    let mut rows = offsets.chunks_exact_mut(sizes[3].max(1));
    Block { first: [0; 4], sizes }.for_each_row(
        #[inline(always)]
        |[a, b, c, _]| {
            let first = a * strides[0] + b * strides[1] + c * strides[2];
            for (index, offset) in rows.next().unwrap_or_default().iter_mut().enumerate() {
                *offset = first + index * strides[3];
            }
        },
    );
}
