//! Where the tiles of an output lie, and the order that they are worked in.
//!
//! With dilation `d`, every `d`th output along an axis belongs to one undilated convolution, so a tile takes
//! outputs that are `d` apart.

use std::ops::Range;

use super::scheme::Scheme;
use super::transform::{Grid, Patch};
use crate::conv::image::{Image, Pixel};
use crate::conv::window::{WindowAxis, steps_inside};

/// The tiles of one phase of a dilated axis that are worked in turn, before the other phases of the same stretch.
const DILATED_STRETCH: usize = 8;

/// The tiles along one axis.
#[derive(Clone, Copy, Debug)]
pub(super) struct TileAxis {
    pub scheme: Scheme,
    pub window: WindowAxis,
    outputs: usize,
    inputs: usize,
    per_phase: usize,
}

impl TileAxis {
    pub fn new(scheme: Scheme, window: WindowAxis, [inputs, outputs]: [usize; 2]) -> Self {
        Self { scheme, window, outputs, inputs, per_phase: outputs.div_ceil(window.dilation).div_ceil(scheme.outputs) }
    }

    pub fn count(&self) -> usize {
        self.per_phase * self.window.dilation
    }

    /// The first output of tile `index`, and the number of tiles from there that follow each other without a gap.
    fn locate(&self, index: usize) -> (usize, usize) {
        let (dilation, span) = (self.window.dilation, self.scheme.outputs);
        if dilation == 1 {
            return (index * span, self.per_phase - index);
        }
        let (first, rest) =
            (index / (DILATED_STRETCH * dilation) * DILATED_STRETCH, index % (DILATED_STRETCH * dilation));
        let len = DILATED_STRETCH.min(self.per_phase - first);
        let (phase, tile) = (rest / len, rest % len);
        ((first + tile) * span * dilation + phase, len - tile)
    }

    /// How many outputs of `tiles` tiles from the output `first` exist.
    #[inline(always)]
    pub fn outputs_from(&self, first: usize, tiles: usize) -> usize {
        steps_inside(first as isize, self.window.dilation, tiles * self.scheme.outputs, self.outputs).len()
    }

    /// The position of the first input that `tiles` tiles from the output `first` read, and which of them exist.
    #[inline(always)]
    fn inputs_from(&self, first: usize, tiles: usize) -> (isize, Range<usize>) {
        let (position, scheme) = (self.window.position(first, 0), self.scheme);
        let reach = (tiles - 1) * scheme.outputs * scheme.stride + scheme.points();
        (position, steps_inside(position, self.window.dilation, reach, self.inputs))
    }
}

/// Tiles that follow each other along a row.
#[derive(Clone, Copy)]
pub(super) struct Run {
    /// The first output of the first tile.
    pub first: Pixel,
    /// The number of the first tile in its block.
    pub tile: usize,
    pub len: usize,
}

/// All tiles of an output: row by row, for each layer of each sample.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tiles {
    pub rows: TileAxis,
    pub columns: TileAxis,
    pub samples: usize,
    pub layers: usize,
}

impl Tiles {
    pub fn count(&self) -> usize {
        (self.samples * self.layers).saturating_mul(self.rows.count()).saturating_mul(self.columns.count())
    }

    #[inline]
    pub fn schemes(&self) -> [Scheme; 2] {
        [self.rows.scheme, self.columns.scheme]
    }

    /// The number of products for each tile, input channel and output channel.
    pub fn points(&self) -> usize {
        self.rows.scheme.points() * self.columns.scheme.points()
    }

    /// The number of transformed taps.
    pub fn factors(&self) -> usize {
        self.rows.scheme.factors() * self.columns.scheme.factors()
    }

    /// The tiles of `block` as runs of at most `longest`.
    #[inline]
    pub fn runs(&self, block: Range<usize>, longest: usize) -> impl Iterator<Item = Run> {
        let (mut next, mut stretch) = (block.start, Run { first: [0; 4], tile: 0, len: 0 });
        std::iter::from_fn(move || {
            if stretch.len == 0 {
                stretch = self.stretch_at(next, &block)?;
                next += stretch.len;
            }
            let run = Run { len: stretch.len.min(longest), ..stretch };
            stretch = Run { first: self.first_of(&run, run.len), tile: run.tile + run.len, len: stretch.len - run.len };
            Some(run)
        })
    }

    /// The first output of one of the tiles of `run`.
    #[inline(always)]
    pub fn first_of(&self, run: &Run, tile: usize) -> Pixel {
        let [sample, layer, row, column] = run.first;
        [sample, layer, row, column + tile * self.columns.scheme.outputs * self.columns.window.dilation]
    }

    /// The inputs of `tiles` neighbouring tiles, whose first output is `first`.
    #[inline(always)]
    pub fn patch(&self, input: &Image<f32>, first: Pixel, tiles: usize) -> Patch {
        let ((y, rows), (x, columns)) = (self.rows.inputs_from(first[2], 1), self.columns.inputs_from(first[3], tiles));
        let pixels = Grid {
            start: input.at([first[0], first[1], y as usize, x as usize]),
            row_stride: self.rows.window.dilation * input.strides[2],
            column_stride: self.columns.window.dilation * input.strides[3],
        };
        Patch { pixels, rows, columns, channels: input.channels }
    }

    /// The longest run in `block` from tile `index`.
    fn stretch_at(&self, index: usize, block: &Range<usize>) -> Option<Run> {
        block.contains(&index).then(|| {
            let (line, (column, len)) =
                (index / self.columns.count(), self.columns.locate(index % self.columns.count()));
            let (plane, (row, _)) = (line / self.rows.count(), self.rows.locate(line % self.rows.count()));
            let first = [plane / self.layers, plane % self.layers, row, column];
            Run { first, tile: index - block.start, len: len.min(block.end - index) }
        })
    }
}
