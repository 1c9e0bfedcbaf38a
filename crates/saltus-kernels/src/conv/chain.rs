//! Convolutions and pools in a row, computed a strip at a time.
//!
//! Where a window spans pixels, neighbouring strips each compute the ones they share. The strips of a large image depend
//! on the shapes alone. A small one gets a strip for each thread, but only where the cut changes no bits.

use super::strips::{ROWS, Region, Strips, for_each_strip, spatial_axes};
use super::window::{MAX_SPATIAL_AXES, Window, WindowAxis};
use super::{Convolution, Fused, Pooling, Residual, TransposedConvolution, Weights, pool};
use crate::math::Activation;
use crate::matmul::block::MIN_ROWS_WIDENED;
use crate::threads::with_scratch;
use crate::{Cpu, Dims, Layout, View, ViewMut};

/// A chain that passes on no more elements of a sample stays in the cache anyway. What strips spare it is the traffic
/// between cores, and their waiting for each other after every link.
pub const MAX_SMALL_CHAIN: usize = 256 << 10;
/// From this many pixels on, a product takes the same form however many there are.
pub const MIN_STRIP_PIXELS: usize = MIN_ROWS_WIDENED;
/// The branches of a fork share several pixels with the next strip, so their strips are larger, and fit only level 3.
const FORKED_STRIP_FACTOR: usize = 8;

/// One step of a chain. The pads of a window decide the size of its result.
pub enum Link<'a> {
    /// A convolution, and what follows its bias. Only the last link of a chain may have a residual.
    Convolve(&'a Convolution, Window, Fused<'a>),
    /// A transposed convolution whose windows lie side by side, uncropped, and its activation.
    Spread(&'a TransposedConvolution, Activation),
    /// The largest element of each window.
    MaxPool(Window),
    /// Chains that all start from the same image, and whose results are joined along the channels.
    Fork(Vec<Vec<Link<'a>>>),
}

impl Link<'_> {
    fn output_shape(&self, input: &[usize]) -> Dims {
        let mut shape = Dims::from_slice(input);
        match self {
            Self::Convolve(convolution, window, _) => {
                shape[1] = convolution.outputs;
                window.slide_over(&mut shape[ROWS..]);
            }
            Self::Spread(convolution, _) => {
                shape[1] = convolution.outputs();
                spatial_axes(input.len()).for_each(|(axis, place)| shape[axis] *= convolution.window.0[place].stride);
            }
            Self::MaxPool(window) => window.slide_over(&mut shape[ROWS..]),
            Self::Fork(branches) => {
                shape = shape_after(&branches[0], input);
                shape[1] = branches.iter().map(|branch| shape_after(branch, input)[1]).sum();
            }
        }
        shape
    }

    /// The part of an input of this shape that `region` of the result is made from.
    fn needs(&self, input: &[usize], region: &Region) -> Region {
        let mut needed = region.clone();
        let axes = spatial_axes(input.len());
        match self {
            Self::Convolve(_, window, _) | Self::MaxPool(window) => {
                for (axis, place) in axes {
                    let (along, made) = (&window.0[place], &region.spatial[place]);
                    let inside = |position: isize| position.clamp(0, input[axis] as isize) as usize;
                    let last = along.position(made.end.max(made.start + 1) - 1, along.kernel - 1);
                    needed.spatial[place] = inside(along.position(made.start, 0))..inside(last + 1);
                }
            }
            Self::Spread(convolution, _) => {
                for (positions, along) in needed.spatial.iter_mut().zip(convolution.window.0) {
                    *positions = positions.start / along.stride..positions.end.div_ceil(along.stride);
                }
            }
            Self::Fork(branches) => {
                needed = needs(&branches[0], input, region);
                for other in branches[1..].iter().map(|branch| needs(branch, input, region)) {
                    for (all, more) in needed.spatial.iter_mut().zip(other.spatial) {
                        *all = all.start.min(more.start)..all.end.max(more.end);
                    }
                }
            }
        }
        needed
    }

    /// Whether any [`MIN_STRIP_PIXELS`] outputs come out as they do in the whole image, and need as many inputs.
    fn ignores_cuts(&self) -> bool {
        let never_grows = |axis: &WindowAxis| axis.pads[0].max(0) + axis.pads[1].max(0) < axis.extent() as isize;
        // Winograd's tiles, and blocks that share a scale, start where the strip does.
        matches!(self, Self::Convolve(convolution, window, _)
            if !matches!(convolution.weights, Weights::Filters(_) | Weights::Rounded(_)) && window.0.iter().all(never_grows))
    }
}

/// The part of an input of this shape that `region` of the last link's result is made from.
fn needs(links: &[Link], input: &[usize], region: &Region) -> Region {
    let before = |region: Region, index: usize| links[index].needs(&shape_after(&links[..index], input), &region);
    (0..links.len()).rev().fold(region.clone(), before)
}

fn shape_after(links: &[Link], input: &[usize]) -> Dims {
    links.iter().fold(input.into(), |shape, link| link.output_shape(&shape))
}

/// The elements of one sample that pass between `links`.
fn passed_elements(links: &[Link], input: &[usize]) -> usize {
    let within = |(index, link): (usize, &Link)| {
        let shape = shape_after(&links[..index], input);
        let before = if index > 0 { shape[1..].iter().product() } else { 0 };
        let Link::Fork(branches) = link else { return before };
        before + branches.iter().map(|branch| passed_elements(branch, &shape)).sum::<usize>()
    };
    links.iter().enumerate().map(within).sum()
}

/// Whether a strip in the middle makes at most `percent` more than its share of the first link's rows.
fn repeats_at_most(percent: usize, links: &[Link], input: &[usize], down: usize) -> bool {
    let (first, output) = (links[0].output_shape(input), shape_after(links, input));
    let region = Strips { down, across: 1 }.region(&output, down / 2);
    let rows = needs(&links[1..], &first, &region).spatial[MAX_SPATIAL_AXES + ROWS - input.len()].len();
    100 * rows * down <= (100 + percent) * first[ROWS]
}

/// Strips that give all threads the same work, if they repeat little and change no bits.
fn even_strips(threads: usize, links: &[Link], input: &[usize], output: &[usize]) -> Option<Strips> {
    let samples = output[0];
    let down = (1..=threads).find(|down| samples >= 4 * threads || (down * samples).is_multiple_of(threads))?;
    let pixels = output[ROWS] / down * output[ROWS + 1..].iter().product::<usize>();
    let suits = pixels >= MIN_STRIP_PIXELS && links.iter().all(Link::ignores_cuts);
    (suits && repeats_at_most(25, links, input, down)).then_some(Strips { down, across: 1 })
}

/// Strips that keep `passed` elements in the cache, and are high enough to repeat little.
fn cached_strips(passed: usize, links: &[Link], input: &[usize], output: &[usize]) -> Option<Strips> {
    let factor = if links.iter().any(|link| matches!(link, Link::Fork(_))) { FORKED_STRIP_FACTOR } else { 1 };
    let rows = output[ROWS];
    let repeats_little = |height: &usize| repeats_at_most(35, links, input, (rows / height).max(1));
    Strips::cached(passed / factor, output, [2, 4, 7, 12].into_iter().find(repeats_little).unwrap_or(20))
}

/// Passes `input` through `links`, and writes what the last one makes.
pub fn convolve_chain(cpu: Cpu, input: View<f32>, links: &[Link], output: ViewMut<f32>) {
    let shape = input.shape();
    assert!(output.shape() == &shape_after(links, shape)[..], "the output does not fit");
    let strips = match passed_elements(links, shape) {
        ..=MAX_SMALL_CHAIN => even_strips(cpu.threads, links, shape, output.shape()),
        passed => cached_strips(passed, links, shape, output.shape()),
    };
    for_each_strip(cpu, output, strips, |cpu, region, strip| {
        Part { cpu, view: input.clone(), held: Region::whole(shape), shape }.compute(links, &region, strip);
    });
}

/// A region of the image that a chain starts from.
struct Part<'a> {
    cpu: Cpu,
    view: View<'a, f32>,
    held: Region,
    /// Of the whole image.
    shape: &'a [usize],
}

fn narrowed<'a>(view: &View<'a, f32>, held: &Region, region: &Region) -> View<'a, f32> {
    region.within(held, view.rank()).fold(view.clone(), |view, (axis, start, len)| view.narrowed(axis, start, len))
}

impl Part<'_> {
    /// Writes `region` of the last link's result, after computing what it needs of the links before it.
    fn compute(&self, links: &[Link], region: &Region, output: ViewMut<f32>) {
        let (link, earlier) = links.split_last().expect("a chain has a link");
        let shape = shape_after(earlier, self.shape);
        let needed = link.needs(&shape, region);
        let finish = |view: View<f32>| {
            Part { cpu: self.cpu, view, held: needed.clone(), shape: &shape }.apply(link, region, output)
        };
        if earlier.is_empty() {
            return finish(narrowed(&self.view, &self.held, &needed));
        }
        let mut sizes = shape.clone();
        sizes[0] = needed.samples.len();
        spatial_axes(shape.len()).for_each(|(axis, place)| sizes[axis] = needed.spatial[place].len());
        let layout = Layout::channels_last(&sizes);
        with_scratch(layout.len(), |passed: &mut [f32]| {
            self.compute(earlier, &needed, ViewMut::new(passed, layout.clone()));
            finish(View::new(passed, layout));
        });
    }

    /// Writes `region` of what one link makes of the part, which holds just what that needs.
    fn apply(self, link: &Link, region: &Region, mut output: ViewMut<f32>) {
        // Windows move over `from`, and have a place for each position of `to`.
        let shifted = |mut window: Window, from: &Region, to: &Region| {
            for (place, axis) in window.0.iter_mut().enumerate() {
                axis.pads[0] = from.spatial[place].start as isize - axis.position(to.spatial[place].start, 0);
            }
            window
        };
        match link {
            Link::Convolve(convolution, window, fused) => {
                let mut fused = fused.clone();
                if let Some((_, Residual::Apart(residual))) = &mut fused.residual {
                    *residual = narrowed(residual, &Region::whole(residual.shape()), region);
                }
                convolution.run(self.cpu, &shifted(*window, &self.held, region), self.view, &fused, output);
            }
            Link::Spread(convolution, activation) => {
                let window = shifted(convolution.window, region, &self.held);
                convolution.run(self.cpu, &window, self.view, *activation, output);
            }
            Link::MaxPool(window) => {
                pool(self.cpu, Pooling::Max, &shifted(*window, &self.held, region), self.view, output);
            }
            Link::Fork(branches) => {
                let mut first = 0;
                for branch in branches {
                    let channels = shape_after(branch, self.shape)[1];
                    self.compute(branch, region, output.reborrow().narrowed(1, first, channels));
                    first += channels;
                }
            }
        }
    }
}
