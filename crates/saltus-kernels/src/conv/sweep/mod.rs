//! Slides a window over each channel on its own: the loop under depthwise convolution and pooling.
//!
//! Vectors run along the channels. A run of neighbouring outputs is kept in registers, so that where the window's
//! width and stride are known at compile time, each input is loaded once for all that use it. Where the runs lie is
//! worked out once for all channels.
#![expect(clippy::needless_range_loop, reason = "plain loops over constants are what unrolls reliably")]

mod patches;

use std::ops::Range;

pub(super) use self::patches::PATCH_PIXELS;
use self::patches::{PATCH_ROWS, Row, Run, bits};
use super::image::{Block, Image, Pixel};
use super::window::{Window, WindowAxis, steps_inside};
use crate::simd::{F32, Simd, opaque, prefetch_far, prefetch_to_write};
use crate::{Cpu, Isa};

/// The neighbouring outputs in a run. The sides of most images are multiples of it, or long.
const RUN: usize = 7;
/// The most columns that the windows of a run cover, where their shape is known at compile time.
const MAX_INPUTS: usize = 17;
/// Images that are narrower, or have no more elements for each thread, are not fetched ahead.
const MIN_FETCHED_WIDTH: usize = 32;
const MAX_CACHED_LEN: usize = 64 << 10;

/// How the elements under a window combine. Padding takes no part.
pub(super) trait Fold: Copy {
    /// The value before the first tap.
    fn start<S: Simd>(&self, s: S, channel: usize) -> F32<S>;

    /// What [`Fold::step`] needs to know of a tap.
    #[inline(always)]
    fn weight<S: Simd>(&self, s: S, _tap: usize, _channel: usize) -> Weight<S> {
        [s.zero(); MAX_MEMBERS]
    }

    /// Takes in one element.
    fn step<S: Simd>(&self, value: F32<S>, input: F32<S>, weight: &Weight<S>) -> F32<S>;

    /// Turns the values of the pixels from `first` on into results.
    #[inline(always)]
    fn end<S: Simd>(&self, _values: &mut Group<S>, _first: Pixel) {}

    /// Where a patch's results go in place of the output, row by row from channel 0, and the distance between pixels.
    #[inline(always)]
    fn staged(&self) -> Option<(*mut f32, usize)> {
        None
    }

    /// Follows the staging of `len` pixels from `first` on, at `results`.
    #[inline(always)]
    fn written<S: Simd>(&self, _s: S, _results: *mut f32, _first: Pixel, _len: usize) {}
}

/// The most channels that an output may mix.
pub(super) const MAX_MEMBERS: usize = 4;
/// A weight for each of the channels that an output mixes, and then some that mean nothing.
pub(super) type Weight<S> = [F32<S>; MAX_MEMBERS];

/// One vector of channels in neighbouring pixels.
pub(super) type Group<S> = [F32<S>; RUN];

/// Images with the same samples and channels, the latter innermost, and a window between them.
#[derive(Clone, Copy)]
pub(super) struct Sweep {
    cpu: Cpu,
    input: Image<f32>,
    window: Window,
    output: Image<f32>,
    /// Whether to fetch rows ahead. Those of a small image are in the cache, or better left in another thread's.
    fetches: bool,
}

/// Repeats a block for each number that an input of a run can have. A loop this large would not be unrolled.
macro_rules! for_each_input {
    (|$index:ident| $body:block) => {
        for_each_input!($index $body 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16)
    };
    ($index:ident $body:block $($number:literal)*) => {$({
        const $index: usize = $number;
        $body
    })*};
}

/// The same for each of `N` rows, which are one or two.
macro_rules! for_each_row {
    (|$index:ident| $body:expr) => {{
        let $index = 0;
        $body;
        if N > 1 {
            let $index = N - 1;
            $body
        }
    }};
}

impl Sweep {
    pub fn new(cpu: Cpu, input: Image<f32>, window: Window, output: Image<f32>) -> Self {
        let cpu = cpu.for_work((output.pixels() * output.channels).saturating_mul(window.taps()) / 2);
        let is_large = input.pixels() * input.channels > MAX_CACHED_LEN * cpu.threads;
        let fetches = is_large && input.sizes[2] > 1 && input.sizes[3] >= MIN_FETCHED_WIDTH;
        Self { cpu, input, window, output, fetches }
    }

    /// The window's width and stride and the output's width, if the window has no gaps and one layer, and its middle is
    /// never on padding.
    pub fn dense_shape(&self) -> Option<(usize, usize, usize)> {
        let ([depth, _, width], len) = (&self.window.0, self.output.sizes[3]);
        let is_plain = width.dilation == 1 && *depth == WindowAxis::POINT && self.cpu.isa != Isa::Portable;
        let (first, last) =
            (width.position(0, width.kernel / 2), width.position(len.max(1) - 1, (width.kernel - 1) / 2));
        (is_plain && first >= 0 && last < self.input.sizes[3] as isize).then_some((width.kernel, width.stride, len))
    }

    /// Folds the windows of `block` in some channels, which start a vector.
    ///
    /// `TAPS` and `STRIDE` are those of the [`Sweep::dense_shape`], whose rows have at least `SURE` outputs. The more, the
    /// fewer inputs are checked. If all three are 1, any window is taken tap by tap.
    ///
    /// # Safety
    /// The images' views are alive, and no other task has these outputs or the fold's targets.
    #[inline(always)]
    pub unsafe fn fold<S: Simd, const TAPS: usize, const STRIDE: usize, const SURE: usize>(
        self,
        s: S,
        fold: impl Fold,
        block: Block,
        channels: Range<usize>,
    ) {
        const { assert!((RUN - 1) * STRIDE + TAPS <= MAX_INPUTS && SURE <= RUN) };
        assert!(self.output.sizes[3] >= SURE);
        // This spares compiling the loops that no dense shape picks.
        assert!(const { TAPS == 1 || !matches!(S::ISA, Isa::Portable) });
        let staged = fold.staged();
        let pixel_stride = staged.map_or(self.output.strides[3], |(_, stride)| stride);
        self.for_each_patch(&block, staged, SURE, &|rows, runs, len| {
            s.outlined(
                #[inline(always)]
                |s| {
                    let (sweep, fold) = (self, fold);
                    for channel in channels.clone().step_by(S::LANES) {
                        for index in (0..rows.len()).step_by(S::REGISTERS / 16) {
                            let (row, place) = (rows[index], (channel, pixel_stride));
                            // SAFETY: the caller's promise.
                            unsafe {
                                if S::REGISTERS < 32 {
                                    sweep.fold_rows::<S, TAPS, STRIDE, SURE, 1>(s, &fold, [row], runs, place);
                                } else {
                                    let pair = [row, *rows.get(index + 1).unwrap_or(&Row::NONE)];
                                    sweep.fold_rows::<S, TAPS, STRIDE, SURE, 2>(s, &fold, pair, runs, place);
                                }
                            }
                        }
                    }
                    for row in rows.iter().filter(|_| staged.is_some()) {
                        fold.written(s, row.target, row.first, len);
                    }
                },
            )
        });
    }

    /// Makes one vector of channels in the runs of `N` rows, which share each load of the weights.
    #[inline(always)]
    unsafe fn fold_rows<S: Simd, const TAPS: usize, const STRIDE: usize, const SURE: usize, const N: usize>(
        &self,
        s: S,
        fold: &impl Fold,
        rows: [Row; N],
        runs: &[Run],
        (channel, pixel_stride): (usize, usize),
    ) {
        let (input, [depth, height, width]) = (&self.input, &self.window.0);
        let (passes, input_step) = if TAPS == 1 { (width.kernel, width.stride) } else { (1, 1) };
        let [layer_step, row_step, tap_step] =
            [depth.dilation * input.strides[1], height.dilation * input.strides[2], width.dilation * input.strides[3]];
        let (step, lanes, start) = (input_step * input.strides[3], input.channels - channel, fold.start(s, channel));
        let either = |a: [usize; 2], b: [usize; 2]| a[0].min(b[0])..a[1].max(b[1]);
        let holds = |[start, end]: [usize; 2], tap: usize| (start..end).contains(&tap);
        let layers = if TAPS == 1 { either(rows[0].layers, rows[N - 1].layers) } else { 0..1 };
        let taps = either(rows[0].taps, rows[N - 1].taps);
        let fresh_rows = if self.fetches { height.stride.min(height.kernel) } else { 0 };
        let ahead = ((PATCH_ROWS - 1) * height.stride + height.extent()).wrapping_mul(input.strides[2]);
        let next_rows = if self.fetches { 2 * self.output.strides[2] } else { 0 };
        for &run in runs {
            let mut values = [[start; RUN]; N];
            for layer in layers.clone() {
                for tap in taps.clone() {
                    for pass in 0..passes {
                        let inside = || steps_inside(width.position(run.first, pass), input_step, RUN, input.sizes[3]);
                        let (kernel, inputs) = if TAPS == 1 { (passes, bits(inside())) } else { (TAPS, run.inputs) };
                        let mut weights = [[s.zero(); MAX_MEMBERS]; TAPS];
                        for i in 0..TAPS {
                            weights[i] = fold.weight(s, (layer * height.kernel + tap) * kernel + pass + i, channel);
                        }
                        let offset =
                            run.source.wrapping_add(layer * layer_step + tap * row_step + pass * tap_step + channel);
                        for_each_row!(|r| if holds(rows[r].taps, tap) && (TAPS > 1 || holds(rows[r].layers, layer)) {
                            let source = (rows[r].source.wrapping_add(offset), step, lanes);
                            // SAFETY: the row is inside the input, as are the columns that are read.
                            unsafe {
                                take_row::<S, TAPS, STRIDE, SURE>(fold, &mut values[r], &weights, source, inputs)
                            };
                        });
                    }
                }
            }
            for_each_row!(|r| if !rows[r].target.is_null() {
                let Row { first: [sample, layer, row, _], source, target, .. } = rows[r];
                for fresh in 0..fresh_rows {
                    let offset = ahead.wrapping_add(fresh * input.strides[2] + channel);
                    let mut line = source.wrapping_add(run.source).wrapping_add(offset);
                    for _ in 0..RUN * STRIDE {
                        prefetch_far(line);
                        line = advance(line.cast_mut(), step);
                    }
                }
                fold.end(&mut values[r], [sample, layer, row, run.first]);
                let mut target = target.wrapping_add(run.target).wrapping_add(channel);
                for index in 0..RUN {
                    if run.outputs & 1 << index != 0 {
                        prefetch_to_write::<S>(target.wrapping_add(next_rows));
                        // SAFETY: the caller of `fold` answers for the target.
                        unsafe { values[r][index].write_up_to(target, lanes) };
                    }
                    target = advance(target, pixel_stride);
                }
            });
        }
    }
}

/// The next pixel. Left to itself, the compiler would keep the distance to each one, and run out of registers.
#[inline(always)]
fn advance(pixel: *mut f32, step: usize) -> *mut f32 {
    pixel.wrapping_add(step).map_addr(opaque)
}

/// Gives each input of a row, `step` apart from `source`, to the outputs whose window holds it.
///
/// # Safety
/// The inputs that have a bit in `columns`, and those under the middles of the first `SURE` windows, have `lanes`
/// elements to read.
#[inline(always)]
unsafe fn take_row<S: Simd, const TAPS: usize, const STRIDE: usize, const SURE: usize>(
    fold: &impl Fold,
    values: &mut Group<S>,
    weights: &[Weight<S>; TAPS],
    (mut source, step, lanes): (*const f32, usize, usize),
    columns: u32,
) {
    let s = values[0].simd();
    for_each_input!(|INPUT| {
        if const { INPUT < (RUN - 1) * STRIDE + TAPS } {
            if INPUT != 0 {
                source = advance(source.cast_mut(), step);
            }
            let is_inner = TAPS > 1 && (TAPS / 2..=(SURE - 1) * STRIDE + (TAPS - 1) / 2).contains(&INPUT);
            if is_inner || columns & 1 << INPUT != 0 {
                // SAFETY: the caller's promise.
                let input = unsafe { s.read_partial(source, lanes) };
                for tap in 0..TAPS {
                    let start = INPUT.wrapping_sub(tap);
                    if start.is_multiple_of(STRIDE) && start / STRIDE < RUN {
                        values[start / STRIDE] = fold.step(values[start / STRIDE], input, &weights[tap]);
                    }
                }
            }
        }
    });
}
