//! Chooses how to compute a product, by timing the candidates the first time that one like it comes up.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

use saltus::{Precision, Result};

use super::methods::{self, STEP, TILES, Tile};
use super::{Product, cublas, cudnn};
use crate::driver::{Gpu, lock};

/// Below this many multiplications every method takes about as long as its launch.
const MIN_WORK_TO_TUNE: usize = 1 << 18;
/// The libraries take a while to start, and their kernels only pay off from this many multiplications.
const MIN_WORK_FOR_LIBRARIES: usize = 1 << 24;
/// Up to this many rows, nothing beats reading the right operand once.
const ALWAYS_SKINNY_ROWS: u32 = 2;
/// A shallower product gains nothing from tensor cores. It may well multiply positions, which need all their bits.
const MIN_DEPTH_TO_ROUND: u32 = 16;
const PART_COUNTS: [usize; 10] = [1, 2, 3, 4, 6, 8, 12, 16, 24, 36];

#[derive(Clone, Copy, Debug)]
enum Method {
    Skinny,
    Tiled { tile: Tile, parts: usize },
    Cublas(cublas::Algorithm),
    Cudnn,
}

/// Computes any product.
const GENERAL: Method = Method::Tiled { tile: TILES[0], parts: 1 };

impl Method {
    /// Returns `false`, having queued nothing, if the method cannot compute this product.
    fn run(self, gpu: &Gpu, product: &Product, precision: Precision) -> Result<bool> {
        match self {
            Self::Skinny if !methods::is_skinny(product) => Ok(false),
            Self::Skinny => methods::skinny(gpu, product).map(|()| true),
            Self::Tiled { tile, parts } => tile.run(gpu, product, parts, precision).map(|()| true),
            Self::Cublas(algorithm) => cublas::run(gpu, product, precision, &algorithm),
            Self::Cudnn => cudnn::run(gpu, product, precision),
        }
    }
}

/// Products that share a choice. Sizes are rounded, so that a growing sequence is not timed at every length.
#[derive(PartialEq, Eq, Hash)]
struct Class {
    ordinal: u16,
    precision: Precision,
    sizes: [u32; 6],
    activation: u32,
    flags: [bool; 3],
}

/// Rounds up to three significant bits.
fn rounded(size: u32) -> u32 {
    size.next_multiple_of((size.next_power_of_two() / 8).max(1))
}

impl Class {
    fn of(gpu: &Gpu, product: &Product, precision: Precision) -> Self {
        let Product { batches, rows, columns, depth, window, epilogue, .. } = product;
        Self {
            ordinal: gpu.ordinal,
            precision,
            sizes: [*batches, *rows, *columns, *depth, window.taps(), window.x.stride.unsigned_abs()].map(rounded),
            activation: epilogue.curve.kind,
            flags: [product.loads_lanes(), product.stores_lanes, epilogue.residual.data.is_null()],
        }
    }
}

fn work(product: &Product) -> usize {
    let [rows, columns] = product.extent();
    (rows * columns).saturating_mul(product.depth as usize)
}

/// The tiles that would keep the GPU busy without much waste, each with the depth cut in suitable ways.
fn tilings(gpu: &Gpu, product: &Product) -> Vec<Method> {
    let (steps, sizes) = ((product.depth as usize).div_ceil(STEP), [product.rows, product.columns]);
    let mut tilings = Vec::new();
    for tile in TILES {
        let (count, area) = (tile.count(product), tile.block[0] * tile.block[1]);
        let is_mostly_empty = sizes.iter().zip(tile.block).any(|(&size, side)| side > 32 && 2 * size as usize <= side);
        let is_too_fine = area < 64 * 64 && count > 16 * gpu.processors;
        let is_too_coarse = area > 64 * 64 && count * steps < 2 * gpu.processors;
        if is_mostly_empty || is_too_fine || is_too_coarse || tile.shared_bytes() + 4096 > gpu.shared_bytes {
            continue;
        }
        let pays = |&parts: &usize| parts == 1 || 2 * parts <= steps && count * parts <= 6 * gpu.processors;
        let cuts: Vec<_> = PART_COUNTS.into_iter().filter(pays).collect();
        let fills = |&(position, &parts): &(usize, &usize)| {
            position == 0 || position + 3 >= cuts.len() || 2 * count * parts >= gpu.processors
        };
        tilings.extend(cuts.iter().enumerate().filter(fills).map(|(_, &parts)| Method::Tiled { tile, parts }));
    }
    tilings
}

fn fastest(gpu: &'static Gpu, product: &Product, precision: Precision) -> Result<Method> {
    let mut candidates = tilings(gpu, product);
    candidates.push(Method::Skinny);
    if work(product) >= MIN_WORK_FOR_LIBRARIES {
        candidates.extend(cublas::algorithms(gpu, product, precision)?.into_iter().map(Method::Cublas));
        candidates.push(Method::Cudnn);
    }
    let mut timed = Vec::new();
    for method in candidates {
        if method.run(gpu, product, precision)? {
            timed.push((gpu.time(&|| method.run(gpu, product, precision).map(drop))?, method));
        }
    }
    Ok(timed.into_iter().min_by_key(|&(time, _)| time).map_or(GENERAL, |(_, method)| method))
}

/// Queues `product`. Within one process, equal products are always computed in the same way.
pub fn run(gpu: &'static Gpu, product: &Product, precision: Precision) -> Result<()> {
    static CHOICES: LazyLock<Mutex<HashMap<Class, Method>>> = LazyLock::new(Mutex::default);
    let is_small = work(product) < MIN_WORK_TO_TUNE;
    let precision = if is_small || product.depth < MIN_DEPTH_TO_ROUND { Precision::Full } else { precision };
    let method = if methods::is_skinny(product) && (is_small || product.rows <= ALWAYS_SKINNY_ROWS) {
        Method::Skinny
    } else if is_small {
        GENERAL
    } else {
        let class = Class::of(gpu, product, precision);
        let known = lock(&CHOICES).get(&class).copied();
        let method = known.map_or_else(|| fastest(gpu, product, precision), Ok)?;
        lock(&CHOICES).insert(class, method);
        method
    };
    if !method.run(gpu, product, precision)? {
        GENERAL.run(gpu, product, precision)?;
    }
    Ok(())
}
