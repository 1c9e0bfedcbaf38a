//! Convolution with fewer multiplications, by Winograd's algorithm.
//!
//! A block of tiles is transformed, multiplied point by point with the transformed filters, and transformed back,
//! all within the level 2 cache. The filters are transformed during the call too. That costs about as much as
//! fetching them ready-made would, since they are up to four times larger, and it leaves one copy of the weights
//! in memory and the choice of algorithm to the moment when the image's size is known.

mod block;
mod line;
mod outliers;
mod products;
mod rounded;
mod scheme;
mod tiles;
mod transform;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use smallvec::SmallVec;

use self::block::Worker;
pub(super) use self::rounded::RoundedFactors;
use self::scheme::{ALGORITHMS, Scheme};
use self::tiles::{TileAxis, Tiles};
use self::transform::{SLICE, Transforms};
use super::MAX_PLANAR_CHANNELS;
use super::filters::{Filters, GroupFilters};
use super::image::share;
use super::job::Job;
use super::window::{Window, WindowAxis};
use crate::matmul::panels::PanelCut;
use crate::{Cpu, Isa};

/// The transformed filters that a thread keeps in its level 2 cache. One panel may take twice as much.
const KEPT_ELEMENTS: usize = 256 << 10;
/// The elements of a block's inputs and sums, and its fewest tiles, beside filters that are kept.
const BLOCK_BESIDE_KEPT: (usize, usize) = (48 << 10, 24);
/// The same where the filters are transformed for every block, which more tiles must repay.
const BLOCK_BESIDE_STREAMED: (usize, usize) = (192 << 10, 54);
/// The input channels whose filters are then transformed together.
const STREAMED_INPUTS: usize = 2 * SLICE;
/// What it costs to transform a vector at one point, and one of a filter's factors, in vector multiply-adds.
const POINT_COST: usize = 7;
const FACTOR_COST: usize = 6;
/// What it costs to round a vector of inputs, and to fetch a vector of rounded factors from memory.
const ROUNDING_COST: usize = 4;
const FETCH_COST: usize = 16;
/// Fewer outputs never repay transforming the filters.
const MIN_PIXELS: usize = 16;
/// What each tile costs beyond its points.
const TILE_COST: usize = 200;
/// Blocks hold a multiple of this many tiles, which suits the heights of the micro-kernels.
const TILE_UNIT: usize = 6;
/// The fewest tiles that a thread transforms all filters for.
const MIN_BAND_TILES: usize = 12;

/// Whether the algorithm can beat a packed matrix on some image, given the numbers of inputs and outputs.
pub(super) fn may_win(isa: Isa, window: &Window, [inputs, outputs]: [usize; 2]) -> bool {
    // Stride 2 saves little, and large filters are slow to transform, while as a matrix they pair their sums.
    let largest = if window.0[2].stride > 1 && isa.has_spare_adders() { 128 * 256 } else { usize::MAX };
    inputs > MAX_PLANAR_CHANNELS && inputs * outputs <= largest && algorithms(isa, *window).next().is_some()
}

/// The tiles of a block, given its room in elements and its fewest tiles.
fn tiles_in((elements, least): (usize, usize), tile_elements: usize) -> usize {
    (elements / tile_elements / TILE_UNIT * TILE_UNIT).max(least)
}

/// The algorithms that can slide `window`.
fn algorithms(isa: Isa, window: Window) -> impl Iterator<Item = ([Scheme; 2], Transforms)> {
    let Window([depth, height, width]) = window;
    let suits = |scheme: Scheme, axis: WindowAxis| {
        (scheme.taps, scheme.stride) == (axis.kernel, axis.stride) && (axis.dilation == 1 || axis.stride == 1)
    };
    ALGORITHMS.into_iter().enumerate().filter_map(move |(index, schemes)| {
        let applies = depth == WindowAxis::POINT && suits(schemes[0], height) && suits(schemes[1], width);
        Some((schemes, Transforms::new(isa, applies.then_some(index)?)?))
    })
}

/// How one shape of job is computed. Nothing that affects rounding depends on the number of threads.
#[derive(Clone, Copy)]
pub(super) struct Plan<'a> {
    transforms: Transforms,
    /// The factors, if the products are in `i16`. What follows about floats then holds for tiles that cannot be rounded.
    pub rounded: Option<&'a RoundedFactors>,
    tiles: Tiles,
    cut: PanelCut,
    /// The most tiles in a block.
    block_tiles: usize,
    /// Whether a thread keeps its transformed filters from block to block. If not, it makes them a few input
    /// channels at a time, as it needs them.
    keeps_factors: bool,
    /// The input channels in one pass of the products.
    pass_inputs: usize,
    /// The fewest parts that the panels are cut into.
    panel_parts: usize,
    /// In vector multiply-adds.
    cost: usize,
}

impl<'a> Plan<'a> {
    /// The cheapest plan, unless direct convolution is cheaper still.
    pub fn choose(isa: Isa, job: &Job, filters: &'a Filters) -> Option<Self> {
        let direct = job.output.pixels().saturating_mul(filters.matrix.row_cost());
        if !filters.is_finite || job.output.pixels() < MIN_PIXELS {
            return None;
        }
        Self::candidates(isa, job, filters).filter(|plan| plan.cost < direct).min_by_key(|plan| plan.cost)
    }

    /// Every plan that can run the job.
    pub fn candidates(isa: Isa, job: &Job, filters: &'a Filters) -> impl Iterator<Item = Self> {
        let (input, output) = (&job.input, &job.output);
        let applies = input.sizes[1] == output.sizes[1] && input.channel_stride == 1 && input.channels > 0;
        algorithms(isa, job.window).filter(move |_| applies).flat_map(move |(schemes, transforms)| {
            let [rows, columns] = [2, 3].map(|axis| {
                TileAxis::new(schemes[axis - 2], job.window.0[axis - 1], [input.sizes[axis], output.sizes[axis]])
            });
            let plan = Self::new(
                isa,
                job,
                Tiles { rows, columns, samples: output.sizes[0], layers: output.sizes[1] },
                transforms,
            );
            let rounded = filters.rounded.as_ref().filter(|rounded| rounded.schemes == schemes);
            [plan].into_iter().chain(rounded.map(|rounded| plan.rounding(isa, job, rounded)))
        })
    }

    fn new(isa: Isa, job: &Job, tiles: Tiles, transforms: Transforms) -> Self {
        let (inputs, cut) = (job.input.channels, PanelCut::new(isa, job.output.channels));
        let (count, width) = (tiles.count(), cut.width.min(cut.padded));
        let tile_elements = tiles.points() * (inputs + width);

        let streamed_tiles = tiles_in(BLOCK_BESIDE_STREAMED, tile_elements);
        let keeps_factors = count > streamed_tiles && tiles.factors() * inputs * width <= 2 * KEPT_ELEMENTS;
        let (block_tiles, pass_inputs, panel_parts) = if keeps_factors {
            let parts = (tiles.factors() * inputs * cut.padded).div_ceil(KEPT_ELEMENTS).min(cut.count());
            (tiles_in(BLOCK_BESIDE_KEPT, tile_elements), inputs, parts)
        } else {
            (streamed_tiles, inputs.min(STREAMED_INPUTS), 1)
        };

        let (input_vectors, vectors) = (inputs.div_ceil(isa.lanes()), cut.padded / isa.lanes());
        let per_point = inputs * vectors + POINT_COST * (input_vectors * panel_parts + vectors);
        // Each thread makes the factors that it keeps, but the plan may not depend on their number.
        let makings = if keeps_factors { 2 } else { count.div_ceil(block_tiles) };
        let factors = (makings * tiles.factors()).saturating_mul(FACTOR_COST * inputs * vectors);
        let cost = count.saturating_mul(tiles.points() * per_point + TILE_COST).saturating_add(factors);
        Self { transforms, rounded: None, tiles, cut, block_tiles, keeps_factors, pass_inputs, panel_parts, cost }
    }

    /// The same algorithm with products in `i16`.
    fn rounding(self, isa: Isa, job: &Job, rounded: &'a RoundedFactors) -> Self {
        let (Self { tiles, cut, .. }, inputs) = (self, job.input.channels);
        let (words, vectors) = (inputs.div_ceil(2), cut.padded / isa.lanes());
        let stay_cached = tiles.factors() * words * cut.padded <= KEPT_ELEMENTS / 2;
        let room = if stay_cached { BLOCK_BESIDE_KEPT } else { BLOCK_BESIDE_STREAMED };
        let block_tiles = tiles_in(room, tiles.points() * (words + cut.width.min(cut.padded)));
        let transforms = (POINT_COST + ROUNDING_COST) * inputs.div_ceil(isa.lanes()) + POINT_COST * vectors;
        let products = tiles.count().max(FETCH_COST).saturating_mul(tiles.points() * words * vectors);
        let cost = tiles.count().saturating_mul(tiles.points() * transforms + 2 * TILE_COST).saturating_add(products);
        let pass_inputs = inputs.min(STREAMED_INPUTS);
        Self { rounded: Some(rounded), block_tiles, keeps_factors: false, pass_inputs, panel_parts: 1, cost, ..self }
    }

    pub fn run(&self, cpu: Cpu, job: &Job, filters: GroupFilters) {
        let threads = cpu.for_work(self.cost.saturating_mul(2)).threads;
        let (count, panels) = (self.tiles.count(), self.cut.count());
        // Each worker has a band of tiles, as in the steps before and after. Only where that would leave too few
        // tiles to repay transforming the filters do workers share a band and divide the panels.
        let bands = threads.min((count / MIN_BAND_TILES).max(threads.div_ceil(panels))).min(count);
        let teams = (threads / bands).min(panels);
        let parts = self.panel_parts.div_ceil(teams);
        let blocks = count.div_ceil(bands).div_ceil(TILE_UNIT).div_ceil(self.block_tiles / TILE_UNIT);
        let tiles_of = |band: usize, block: usize| {
            let band = share(count, bands, band);
            let units = share(band.len().div_ceil(TILE_UNIT), blocks, block);
            (band.start + units.start * TILE_UNIT).min(band.end)..(band.start + units.end * TILE_UNIT).min(band.end)
        };
        // A worker keeps state from task to task, so the tasks are handed out here: its own, then others'.
        let workers = bands * teams;
        let taken: SmallVec<[_; 8]> = (0..workers).map(|_| Cursor(AtomicUsize::new(0))).collect();
        cpu.for_each(workers, |index| {
            Worker::with(cpu.isa, self, job, filters, panels.div_ceil(teams * parts), |worker| {
                for owner in (index..workers).chain(0..index) {
                    let (band, team) = (owner / teams, owner % teams);
                    while let Some(task) = (0..blocks * parts).nth(taken[owner].0.fetch_add(1, Relaxed)) {
                        let (block, panels) =
                            (task % blocks, share(panels, teams * parts, team * parts + task / blocks));
                        // SAFETY: each task is handed out once, and has outputs of its own.
                        unsafe { worker.run(tiles_of(band, block), tiles_of(band, block + 1), panels) };
                    }
                }
            });
        });
    }
}

/// How many of a worker's tasks are taken, on a cache line of its own.
#[repr(align(64))]
struct Cursor(AtomicUsize);
