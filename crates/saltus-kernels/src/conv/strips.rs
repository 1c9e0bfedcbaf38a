//! Cuts an image into strips, so that what passes between the steps that make each one stays in the cache.

use std::borrow::Cow;
use std::ops::Range;

use super::image::share;
use super::window::MAX_SPATIAL_AXES;
use crate::{Cpu, Layout, ViewMut};

/// The elements of a strip, which stay in the level 2 cache.
const STRIP_ELEMENTS: usize = 64 << 10;
/// Fewer strips would not keep threads evenly busy, and mean that the image is small anyway.
const MIN_STRIPS: usize = 4;
/// Strips are cut across only into pieces at least this wide.
const MIN_WIDTH: usize = 20;
/// The first spatial axis, which strips divide.
pub(super) const ROWS: usize = 2;

/// Some samples of an image, and some positions along each axis of a window. Axes that it lacks have one.
#[derive(Clone, Debug)]
pub(super) struct Region {
    pub samples: Range<usize>,
    pub spatial: [Range<usize>; MAX_SPATIAL_AXES],
}

/// The axes of an image of this rank, each with its place in a window.
pub(super) fn spatial_axes(rank: usize) -> impl Iterator<Item = (usize, usize)> {
    (ROWS..rank).zip(MAX_SPATIAL_AXES + ROWS - rank..)
}

impl Region {
    pub fn whole(shape: &[usize]) -> Self {
        let mut spatial = [0..1, 0..1, 0..1];
        spatial_axes(shape.len()).for_each(|(axis, place)| spatial[place] = 0..shape[axis]);
        Self { samples: 0..shape[0], spatial }
    }

    /// Each axis, with the start and the length of this region in an image of this rank that holds the region `held`.
    pub fn within(&self, held: &Self, rank: usize) -> impl Iterator<Item = (usize, usize, usize)> {
        let spatial = spatial_axes(rank).map(|(axis, place)| (axis, &self.spatial[place], &held.spatial[place]));
        let all = [(0, &self.samples, &held.samples)].into_iter().chain(spatial);
        all.filter(|(_, part, held)| part != held).map(|(axis, part, held)| (axis, part.start - held.start, part.len()))
    }
}

/// How many parts each sample has along its first spatial axis, and along its last.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Strips {
    pub down: usize,
    pub across: usize,
}

impl Strips {
    /// Strips of `output` that keep the `elements` of a sample's work in the cache, unless those are few.
    /// Where whole rows would leave them under `min_rows` high, they are cut across too.
    pub fn cached(elements: usize, output: &[usize], min_rows: usize) -> Option<Self> {
        let (count, rows) = (elements.div_ceil(STRIP_ELEMENTS).next_multiple_of(2), output[ROWS]);
        let widest = if output.len() > ROWS + 1 { output[output.len() - 1] / MIN_WIDTH } else { 1 };
        let across = count.div_ceil((rows / min_rows).max(1)).min(widest).max(1);
        let down = count.div_ceil(across).next_multiple_of(2);
        (count >= MIN_STRIPS && down <= rows / 2).then_some(Self { down, across })
    }

    /// Strip `index` of an image of this shape.
    pub fn region(self, shape: &[usize], index: usize) -> Region {
        let (sample, mut region) = (index / self.across / self.down, Region::whole(shape));
        region.samples = sample..sample + 1;
        region.spatial[2] = share(shape[shape.len() - 1], self.across, index % self.across);
        region.spatial[MAX_SPATIAL_AXES + ROWS - shape.len()] =
            share(shape[ROWS], self.down, index / self.across % self.down);
        region
    }
}

/// Calls `task` with the place and the elements of each strip of `output`. Without `strips` there is one call, which
/// keeps its threads.
pub(super) fn for_each_strip(
    cpu: Cpu,
    mut output: ViewMut<f32>,
    strips: Option<Strips>,
    task: impl Fn(Cpu, Region, ViewMut<f32>) + Sync,
) {
    let whole = Region::whole(output.shape());
    let Some(strips) = strips else { return task(cpu, whole, output.reborrow()) };
    cpu.for_each(whole.samples.len() * strips.down * strips.across, |index| {
        let region = strips.region(output.shape(), index);
        let cuts = region.within(&whole, output.rank());
        let layout =
            Cow::Owned(cuts.fold(Layout::clone(&output), |all, (axis, start, len)| all.narrow(axis, start, len)));
        // SAFETY: the strips are distinct parts of the output, which nothing else uses meanwhile.
        task(cpu.single(), region, unsafe {
            ViewMut::from_raw(output.as_mut_ptr().wrapping_sub(output.offset()), layout)
        });
    });
}
