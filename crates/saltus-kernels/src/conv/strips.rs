//! Convolutions in a row, computed a strip of rows at a time so that what passes between them stays in the cache.
//!
//! Strips depend on the shapes alone. Where a window spans rows, neighbouring strips each compute the rows they share.

use std::borrow::Cow;
use std::ops::Range;

use super::image::share;
use super::window::Window;
use super::{Convolution, Fused, Residual};
use crate::threads::with_scratch;
use crate::{Cpu, Dims, Layout, View, ViewMut};

/// The elements of a strip, which stay in the level 2 cache.
const STRIP_ELEMENTS: usize = 64 << 10;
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

/// One convolution of a chain.
#[derive(Clone)]
pub struct Link<'a> {
    /// The weights.
    pub convolution: &'a Convolution,
    /// The window, whose pads decide the size of the result.
    pub window: Window,
    /// What follows the bias. Only the last link may have a residual.
    pub fused: Fused<'a>,
}

impl Link<'_> {
    fn output_shape(&self, input: &[usize]) -> Dims {
        let spatial = self.window.0.iter().rev().zip(input[ROWS..].iter().rev()).rev();
        [input[0], self.convolution.outputs].into_iter().chain(spatial.map(|(axis, &size)| axis.count(size))).collect()
    }
}

/// Passes `input` through `links`, and writes what the last one makes.
pub fn convolve_chain(cpu: Cpu, input: View<f32>, links: &[Link], output: ViewMut<f32>) {
    let mut shapes = vec![Dims::from_slice(input.shape())];
    links.iter().for_each(|link| shapes.push(link.output_shape(&shapes[shapes.len() - 1])));
    assert!(!links.is_empty() && output.shape() == &shapes[links.len()][..], "the output does not fit");
    let passed = shapes[1..links.len()].iter().map(|shape| shape[1..].iter().product::<usize>()).sum();
    for_each_strip(cpu, output, passed, |cpu, samples, rows, strip| {
        let input = input.clone().narrowed(0, samples.start, samples.len());
        compute(cpu, &input, (links, &shapes), (&samples, rows), strip);
    });
}

/// Writes `rows` of the last link's result, after computing the rows that it needs of the links before it.
fn compute(
    cpu: Cpu,
    input: &View<f32>,
    (links, shapes): (&[Link], &[Dims]),
    (samples, rows): (&Range<usize>, Range<usize>),
    output: ViewMut<f32>,
) {
    let Some((link, earlier)) = links.split_last() else { return };
    let (mut link, mut shape) = (link.clone(), shapes[earlier.len()].clone());
    if let Some((_, Residual::Apart(residual))) = &mut link.fused.residual {
        *residual = residual.clone().narrowed(0, samples.start, samples.len()).narrowed(ROWS, rows.start, rows.len());
    }
    let axis = &mut link.window.0[5 - input.rank()];
    let first = axis.position(rows.start, 0);
    let inside = |position: isize| position.clamp(0, shape[ROWS] as isize) as usize;
    let needed = inside(first)..inside(axis.position(rows.end.max(rows.start + 1) - 1, axis.kernel - 1) + 1);
    axis.pads[0] = needed.start as isize - first;
    if earlier.is_empty() {
        let input = input.clone().narrowed(ROWS, needed.start, needed.len());
        return link.convolution.run(cpu, &link.window, input, &link.fused, output);
    }
    (shape[0], shape[ROWS]) = (samples.len(), needed.len());
    let layout = Layout::channels_last(&shape);
    with_scratch(layout.len(), |passed: &mut [f32]| {
        compute(cpu, input, (earlier, shapes), (samples, needed), ViewMut::new(passed, layout.clone()));
        link.convolution.run(cpu, &link.window, View::new(passed, layout), &link.fused, output);
    });
}
