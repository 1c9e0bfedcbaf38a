//! The project's own kernels for products.

use saltus::{Precision, Result};

use super::{Epilogue, Product};
use crate::driver::{Gpu, Grid, WORKSPACE_BYTES};
use crate::kernels::window;
use crate::source::{Divisor, LANES, Map, Matrix, Source, index};

const EPILOGUE: &str = include_str!("epilogue.cuh");
/// The depth that a tile takes in one step.
pub const STEP: usize = 32;
/// The most rows of a skinny product.
pub const SKINNY_ROWS: usize = 8;

fn lanes_if(condition: bool) -> usize {
    if condition { LANES } else { 1 }
}

/// The rows and columns of the output that one block computes, and those of each of its warps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tile {
    pub block: [usize; 2],
    warp: [usize; 2],
    /// The steps whose operands are in shared memory at once.
    stages: usize,
}

/// The first fits any GPU and any product.
pub const TILES: [Tile; 7] = [
    Tile { block: [64, 64], warp: [32, 32], stages: 3 },
    Tile { block: [128, 128], warp: [32, 64], stages: 2 },
    Tile { block: [128, 64], warp: [32, 64], stages: 2 },
    Tile { block: [128, 32], warp: [32, 32], stages: 3 },
    Tile { block: [32, 64], warp: [16, 32], stages: 4 },
    Tile { block: [32, 32], warp: [16, 16], stages: 4 },
    Tile { block: [16, 64], warp: [16, 16], stages: 4 },
];

impl Tile {
    pub fn source(self, lanes: usize, precision: Precision) -> Source<Product> {
        Source::new("tiled_product", &[window::HEADER, EPILOGUE, include_str!("tiled.cu")])
            .with("TILE_ROWS", self.block[0])
            .with("TILE_COLUMNS", self.block[1])
            .with("WARP_ROWS", self.warp[0])
            .with("WARP_COLUMNS", self.warp[1])
            .with("STAGES", self.stages)
            .with("STEP", STEP)
            .with("LANES", lanes)
            .with("TENSOR_CORES", precision == Precision::Fast)
    }

    /// Room for the operands of each stage, and later for the sums.
    pub fn shared_bytes(self) -> usize {
        let [rows, columns] = self.block;
        size_of::<f32>() * (self.stages * (rows + columns) * (STEP + 4)).max(rows * (columns + 8))
    }

    /// The number of tiles in the output.
    pub fn count(self, product: &Product) -> usize {
        let across = |size: u32, axis: usize| (size as usize).div_ceil(self.block[axis]);
        product.batches as usize * across(product.rows, 0) * across(product.columns, 1)
    }

    /// Cuts the depth into at most `parts`, whose sums a second kernel adds in a fixed order.
    pub fn run(self, gpu: &Gpu, product: &Product, parts: usize, precision: Precision) -> Result<()> {
        let ([rows, columns], all_steps) = (product.extent(), (product.depth as usize).div_ceil(STEP));
        let parts = parts.min(WORKSPACE_BYTES / size_of::<f32>() / (rows * columns)).max(1);
        let steps = all_steps.div_ceil(parts).max(1);
        let parts = all_steps.div_ceil(steps).max(1);
        let threads = 32 * (self.block[0] / self.warp[0]) * (self.block[1] / self.warp[1]);
        let grid =
            Grid { blocks: [self.count(product), parts], threads: [threads, 1], shared_bytes: self.shared_bytes() };
        let source = self.source(lanes_if(product.loads_lanes()), precision);
        let whole = Product { steps: index(steps)?, ..*product };
        if parts == 1 {
            return gpu.launch(source, grid, &whole);
        }
        let sums = Matrix { data: gpu.workspace, rows: Map::linear(index(columns)?), step: 1 };
        gpu.launch(
            source,
            grid,
            &Product { part_stride: index(rows * columns)?, epilogue: Epilogue::plain(sums), ..whole },
        )?;
        finish(gpu, product, sums, parts, product.epilogue)
    }
}

shared_struct! {
    /// Sums that have yet to go through an epilogue.
    pub struct Unfinished {
        threads: u32,
        threads_per_row: Divisor,
        sums: Matrix,
        /// How many such matrices are added, and the distance between them.
        parts: u32,
        part_stride: u32,
        epilogue: Epilogue,
    }
}

pub fn finish_source(lanes: usize) -> Source<Unfinished> {
    Source::new("finish_product", &[EPILOGUE, include_str!("finish.cu")]).with("LANES", lanes)
}

/// Adds `parts` matrices of sums that lie one after another, and applies `epilogue`. One matrix may be the output.
pub fn finish(gpu: &Gpu, product: &Product, sums: Matrix, parts: usize, epilogue: Epilogue) -> Result<()> {
    let ([rows, columns], lanes) = (product.extent(), lanes_if(product.stores_lanes));
    let arguments = Unfinished {
        threads: index(rows * columns / lanes)?,
        threads_per_row: Divisor::new(columns / lanes)?,
        sums,
        parts: index(parts)?,
        part_stride: index(rows * columns)?,
        epilogue,
    };
    gpu.launch(finish_source(lanes), Grid::covering(rows * columns / lanes), &arguments)
}

pub fn skinny_source(rows: usize, lanes: usize) -> Source<Product> {
    Source::new("skinny_product", &[EPILOGUE, include_str!("skinny.cu")]).with("ROWS", rows).with("LANES", lanes)
}

/// Whether [`skinny`] can compute `product`.
pub fn is_skinny(product: &Product) -> bool {
    product.rows as usize <= SKINNY_ROWS && product.batches == 1 && product.left.step == 1 && product.window.is_point()
}

/// A warp for each column, which streams the right operand once.
pub fn skinny(gpu: &Gpu, product: &Product) -> Result<()> {
    const WARPS: usize = 4;
    let source = skinny_source((product.rows as usize).next_power_of_two(), lanes_if(product.loads_lanes()));
    gpu.launch(source, Grid::new((product.columns as usize).div_ceil(WARPS), 32 * WARPS), product)
}

pub fn depthwise_source(lanes: usize) -> Source<Product> {
    Source::new("depthwise", &[window::HEADER, EPILOGUE, include_str!("depthwise.cu")]).with("LANES", lanes)
}

/// Filters each channel alone. The right operand has a row of weights for each tap.
pub fn depthwise(gpu: &Gpu, product: &Product) -> Result<()> {
    let has_lanes =
        product.stores_lanes && product.left.has_lanes() && product.window.has_lanes() && product.right.has_lanes(0);
    let (lanes, [rows, columns]) = (lanes_if(has_lanes), product.extent());
    let arguments = Product { channels: Divisor::new(columns / lanes)?, ..*product };
    gpu.launch(depthwise_source(lanes), Grid::covering(rows * columns / lanes), &arguments)
}
