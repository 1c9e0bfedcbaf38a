//! Convolutions and pools in a row, computed a strip of rows at a time so that what passes between them stays in the cache.
//!
//! Strips depend on the shapes alone. Where a window spans rows, neighbouring strips each compute the rows they share.

use std::borrow::Cow;
use std::ops::Range;

use super::image::share;
use super::window::Window;
use super::{Convolution, Fused, Pooling, Residual, pool};
use crate::threads::with_scratch;
use crate::{Cpu, Dims, Layout, View, ViewMut};

/// The elements of a strip, which stay in the level 2 cache.
const STRIP_ELEMENTS: usize = 64 << 10;
/// The branches of a fork share several rows with the next strip, so their strips are taller, and fit only level 3.
const FORKED_STRIP_FACTOR: usize = 8;
/// Fewer strips would not keep threads evenly busy, and mean that the image is small anyway.
const MIN_STRIPS: usize = 4;
/// The axis that is cut: the first spatial one.
pub(super) const ROWS: usize = 2;

/// Calls `task` with the sample, the rows and the elements of each strip of `output`, where a sample's work touches
/// `elements` in all. A small output is one strip, which keeps its threads.
pub(super) fn for_each_strip(
    cpu: Cpu,
    mut output: ViewMut<f32>,
    elements: usize,
    task: impl Fn(Cpu, Range<usize>, Range<usize>, ViewMut<f32>) + Sync,
) {
    let (samples, rows) = (output.shape()[0], output.shape()[ROWS]);
    let strips = elements.div_ceil(STRIP_ELEMENTS).next_multiple_of(2);
    if strips < MIN_STRIPS || strips > rows / 2 {
        return task(cpu, 0..samples, 0..rows, output.reborrow());
    }
    cpu.for_each(samples * strips, |index| {
        let (sample, rows) = (index / strips, share(rows, strips, index % strips));
        let layout = output.narrow(0, sample, 1).narrow(ROWS, rows.start, rows.len());
        // SAFETY: the strips are distinct parts of the output, which nothing else uses meanwhile.
        let strip = unsafe { ViewMut::from_raw(output.as_mut_ptr().wrapping_sub(output.offset()), Cow::Owned(layout)) };
        task(cpu.single(), sample..sample + 1, rows, strip);
    });
}

/// One step of a chain. The pads of a window decide the size of its result.
pub enum Link<'a> {
    /// A convolution, and what follows its bias. Only the last link of a chain may have a residual.
    Convolve(&'a Convolution, Window, Fused<'a>),
    /// The largest element of each window.
    MaxPool(Window),
    /// Chains that all start from the same image, and whose results are joined along the channels.
    Fork(Vec<Vec<Link<'a>>>),
}

impl Link<'_> {
    fn output_shape(&self, input: &[usize]) -> Dims {
        let (channels, window) = match self {
            Self::Convolve(convolution, window, _) => (convolution.outputs, window),
            Self::MaxPool(window) => (input[1], window),
            Self::Fork(branches) => {
                let mut shape = shape_after(&branches[0], input);
                shape[1] = branches.iter().map(|branch| shape_after(branch, input)[1]).sum();
                return shape;
            }
        };
        let mut shape = Dims::from_slice(input);
        shape[1] = channels;
        window.slide_over(&mut shape[ROWS..]);
        shape
    }

    /// The rows of an input of this shape that `rows` of the result are made from.
    fn needs(&self, input: &[usize], rows: Range<usize>) -> Range<usize> {
        match self {
            Self::Convolve(_, window, _) | Self::MaxPool(window) => {
                let axis = &window.0[5 - input.len()];
                let inside = |position: isize| position.clamp(0, input[ROWS] as isize) as usize;
                let last = axis.position(rows.end.max(rows.start + 1) - 1, axis.kernel - 1);
                inside(axis.position(rows.start, 0))..inside(last + 1)
            }
            Self::Fork(branches) => {
                let of_branch = |branch: &Vec<Link>| {
                    (0..branch.len()).rev().fold(rows.clone(), |rows, index| {
                        branch[index].needs(&shape_after(&branch[..index], input), rows)
                    })
                };
                branches.iter().map(of_branch).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
            }
        }
    }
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

/// Passes `input` through `links`, and writes what the last one makes.
pub fn convolve_chain(cpu: Cpu, input: View<f32>, links: &[Link], output: ViewMut<f32>) {
    assert!(output.shape() == &shape_after(links, input.shape())[..], "the output does not fit");
    let factor = if links.iter().any(|link| matches!(link, Link::Fork(_))) { FORKED_STRIP_FACTOR } else { 1 };
    for_each_strip(cpu, output, passed_elements(links, input.shape()) / factor, |cpu, samples, rows, strip| {
        let part = input.clone().narrowed(0, samples.start, samples.len());
        Strip { cpu, part, first_row: 0, shape: input.shape(), samples }.compute(links, rows, strip);
    });
}

/// Some samples and rows of the image that a chain starts from.
struct Strip<'a> {
    cpu: Cpu,
    part: View<'a, f32>,
    first_row: usize,
    /// Of the whole image.
    shape: &'a [usize],
    samples: Range<usize>,
}

impl Strip<'_> {
    /// Writes `rows` of the last link's result, after computing the rows that it needs of the links before it.
    fn compute(&self, links: &[Link], rows: Range<usize>, output: ViewMut<f32>) {
        let (link, earlier) = links.split_last().expect("a chain has a link");
        let shape = shape_after(earlier, self.shape);
        let needed = link.needs(&shape, rows.clone());
        let finish = |part: View<f32>| {
            let strip = Strip { part, first_row: needed.start, shape: &shape, samples: self.samples.clone(), ..*self };
            strip.apply(link, rows, output);
        };
        if earlier.is_empty() {
            return finish(self.part.clone().narrowed(ROWS, needed.start - self.first_row, needed.len()));
        }
        let mut sizes = shape.clone();
        (sizes[0], sizes[ROWS]) = (self.samples.len(), needed.len());
        let layout = Layout::channels_last(&sizes);
        with_scratch(layout.len(), |passed: &mut [f32]| {
            self.compute(earlier, needed.clone(), ViewMut::new(passed, layout.clone()));
            finish(View::new(passed, layout));
        });
    }

    /// Writes `rows` of what one link makes of the strip, which holds just the rows that they need.
    fn apply(self, link: &Link, rows: Range<usize>, mut output: ViewMut<f32>) {
        let shifted = |mut window: Window| {
            let axis = &mut window.0[5 - self.shape.len()];
            axis.pads[0] = self.first_row as isize - axis.position(rows.start, 0);
            window
        };
        match link {
            Link::Convolve(convolution, window, fused) => {
                let mut fused = fused.clone();
                if let Some((_, Residual::Apart(residual))) = &mut fused.residual {
                    let samples = residual.clone().narrowed(0, self.samples.start, self.samples.len());
                    *residual = samples.narrowed(ROWS, rows.start, rows.len());
                }
                convolution.run(self.cpu, &shifted(*window), self.part.clone(), &fused, output);
            }
            Link::MaxPool(window) => pool(self.cpu, Pooling::Max, &shifted(*window), self.part.clone(), output),
            Link::Fork(branches) => {
                let mut first = 0;
                for branch in branches {
                    let channels = shape_after(branch, self.shape)[1];
                    self.compute(branch, rows.clone(), output.reborrow().narrowed(1, first, channels));
                    first += channels;
                }
            }
        }
    }
}
