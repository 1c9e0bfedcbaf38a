//! The transforms of whole tiles and filters, compiled for each algorithm.
//!
//! Points and factors are numbered column by column. A tile keeps its points side by side, [`SLICE`] channels at a
//! time, so transforms read and write memory in order and leave the jumps to the products, which can hide them.
#![expect(clippy::needless_range_loop, reason = "plain loops over constants are what unrolls reliably")]

use std::mem::MaybeUninit;
use std::ops::Range;

use super::line::{Line, to_factors, to_outputs, to_points};
use super::scheme::{ALGORITHMS, MAX_POINTS, with_algorithm};
use crate::Isa;
use crate::simd::{F32, MAX_LANES, Simd, dispatch};

/// The channels that lie together at a point: a cache line.
pub(super) const SLICE: usize = MAX_LANES;

/// Values for each point of some tiles, as `[channels / SLICE][tiles][points][SLICE]` with gaps.
#[derive(Clone, Copy)]
pub(super) struct Spectrum {
    pub start: *mut f32,
    pub slice_stride: usize,
    pub tile_stride: usize,
}

impl Spectrum {
    /// The first point of a tile, at `channel`.
    #[inline(always)]
    pub fn at(self, tile: usize, channel: usize) -> *mut f32 {
        self.start.wrapping_add(channel / SLICE * self.slice_stride + tile * self.tile_stride + channel % SLICE)
    }

    /// The same values from a later tile and slice on.
    #[inline(always)]
    pub fn shifted(self, tile: usize, channel: usize) -> Self {
        Self { start: self.at(tile, channel), ..self }
    }
}

/// Rows and columns of runs of channels.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub start: *mut f32,
    pub row_stride: usize,
    pub column_stride: usize,
}

impl Grid {
    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> *mut f32 {
        self.start.wrapping_add(row * self.row_stride + column * self.column_stride)
    }
}

/// The inputs of one tile, of which only those in the ranges exist.
pub(super) struct Patch {
    pub pixels: Grid,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub channels: usize,
}

/// The transforms of one algorithm on one instruction set.
#[derive(Clone, Copy)]
pub(super) struct Transforms {
    /// Transforms a patch into the first tile of a spectrum, in whole vectors. Returns whether some input may be
    /// larger than the given limit, or NaN.
    pub inputs: unsafe fn(&Patch, Spectrum, f32) -> bool,
    /// Transforms taps into factors, each a run of this many elements in whole vectors, with this distance between
    /// the runs of factors.
    pub filters: unsafe fn(Grid, usize, (*mut f32, usize)),
    /// Transforms this many tiles and channels into pixels of whole vectors side by side, plus the bias.
    pub outputs: unsafe fn(Spectrum, [usize; 2], *const f32, Grid),
}

impl Transforms {
    /// Those of an algorithm. Plain Rust has none, which spares compiling them for processors that are hardly used.
    pub fn new(isa: Isa, algorithm: usize) -> Option<Self> {
        #[inline(always)]
        fn on<S: Simd>(_: S, algorithm: usize) -> Option<Transforms> {
            if const { matches!(S::ISA, Isa::Portable) } {
                return None;
            }
            Some(with_algorithm!(algorithm, |A| Transforms {
                inputs: inputs::<S, A>,
                filters: filters::<S, A>,
                outputs: outputs::<S, A>
            }))
        }
        dispatch!(isa, |s| on(s, algorithm))
    }
}

/// What lies between the two passes over a tile.
struct Halfway<S: Simd>([[MaybeUninit<F32<S>>; MAX_POINTS]; MAX_POINTS]);

impl<S: Simd> Halfway<S> {
    const EMPTY: Self = Self([[const { MaybeUninit::uninit() }; MAX_POINTS]; MAX_POINTS]);

    #[inline(always)]
    fn put(&mut self, index: usize, line: &Line<S>, len: usize) {
        for i in 0..len {
            self.0[i][index].write(line[i]);
        }
    }

    /// Entry `index` of each of the first `len` lines that were put.
    ///
    /// # Safety
    /// Those lines were put, with more than `index` entries.
    #[inline(always)]
    unsafe fn across(&self, s: S, index: usize, len: usize) -> Line<S> {
        let mut line = [s.zero(); MAX_POINTS];
        for i in 0..len {
            // SAFETY: the caller's promise.
            line[i] = unsafe { self.0[index][i].assume_init() };
        }
        line
    }
}

/// # Safety
/// `len` vectors, `step` apart, are readable at `source`.
#[inline(always)]
unsafe fn read_line<S: Simd>(s: S, source: *const f32, step: usize, len: usize) -> Line<S> {
    let mut line = [s.zero(); MAX_POINTS];
    for i in 0..len {
        // SAFETY: the caller's promise.
        line[i] = unsafe { s.read(source.add(i * step)) };
    }
    line
}

/// # Safety
/// `len` vectors, `step` apart, are writable at `target`.
#[inline(always)]
unsafe fn write_line<S: Simd>(line: &Line<S>, target: *mut f32, step: usize, len: usize) {
    for i in 0..len {
        // SAFETY: the caller's promise.
        unsafe { line[i].write(target.add(i * step)) };
    }
}

unsafe fn inputs<S: Simd, const A: usize>(patch: &Patch, target: Spectrum, limit: f32) -> bool {
    S::new().outlined(
        #[inline(always)]
        |s| {
            let ([vertical, horizontal], pixels, channels) = (const { ALGORITHMS[A] }, patch.pixels, patch.channels);
            let (height, width, rows, columns) =
                (vertical.points(), horizontal.points(), patch.rows.clone(), patch.columns.clone());
            // As integers, the bits of magnitudes keep their order, and NaN is the largest.
            let (mut largest, mut channel) = (s.splat_i32(0), 0);
            while channel < channels {
                let (mut halfway, lanes) = (Halfway::EMPTY, channels - channel);
                let is_whole = columns.len() == width && lanes >= S::LANES;
                for y in 0..height {
                    let (source, mut line) = (pixels.at(y, 0).wrapping_add(channel), [s.zero(); MAX_POINTS]);
                    if rows.contains(&y) && is_whole {
                        // SAFETY: the whole row exists.
                        line = unsafe { read_line(s, source, pixels.column_stride, width) };
                    } else if rows.contains(&y) {
                        for x in 0..width {
                            if columns.contains(&x) {
                                // SAFETY: this pixel exists.
                                line[x] =
                                    unsafe { s.read_partial(source.wrapping_add(x * pixels.column_stride), lanes) };
                            }
                        }
                    }
                    let points = to_points::<S, A, 1>(&line);
                    // Between them, these points hold every input at nearly full size.
                    let mut witness = points[0].abs().to_bits();
                    for point in horizontal.interpolated - 1..width {
                        witness = witness.max(points[point].abs().to_bits());
                    }
                    largest = largest.max(witness);
                    halfway.put(y, &points, width);
                }
                for x in 0..width {
                    // SAFETY: every row was put, and the spectrum has a slice for each point.
                    unsafe {
                        let points = to_points::<S, A, 0>(&halfway.across(s, x, height));
                        write_line(&points, target.at(0, channel).add(x * height * SLICE), SLICE, height);
                    }
                }
                channel += S::LANES;
            }
            largest.gt((limit / 4.0).to_bits() as i32).any()
        },
    )
}

unsafe fn filters<S: Simd, const A: usize>(taps: Grid, len: usize, (target, stride): (*mut f32, usize)) {
    S::new().outlined(
        #[inline(always)]
        |s| {
            let [vertical, horizontal] = const { ALGORITHMS[A] };
            for at in (0..len).step_by(S::LANES) {
                let (mut halfway, mut target) = (Halfway::EMPTY, target.wrapping_add(at));
                // SAFETY: the caller answers for the taps and the factors, and every row is put.
                unsafe {
                    for y in 0..vertical.taps {
                        let row = read_line(s, taps.at(y, 0).add(at), taps.column_stride, horizontal.taps);
                        halfway.put(y, &to_factors::<S, A, 1>(&row), horizontal.factors());
                    }
                    for x in 0..horizontal.factors() {
                        let factors = to_factors::<S, A, 0>(&halfway.across(s, x, vertical.taps));
                        write_line(&factors, target, stride, vertical.factors());
                        target = target.wrapping_add(vertical.factors() * stride);
                    }
                }
            }
        },
    );
}

unsafe fn outputs<S: Simd, const A: usize>(
    source: Spectrum,
    [tiles, channels]: [usize; 2],
    bias: *const f32,
    target: Grid,
) {
    S::new().outlined(
        #[inline(always)]
        |s| {
            let [vertical, horizontal] = const { ALGORITHMS[A] };
            for channel in (0..channels).step_by(S::LANES) {
                for tile in 0..tiles {
                    let mut halfway = Halfway::EMPTY;
                    // SAFETY: the caller answers for the spectrum, the bias and the pixels, and every column is put.
                    unsafe {
                        for x in 0..horizontal.points() {
                            let column = source.at(tile, channel).add(x * vertical.points() * SLICE);
                            let column = to_outputs::<S, A, 0>(&read_line(s, column, SLICE, vertical.points()));
                            halfway.put(x, &column, vertical.outputs);
                        }
                        let bias = s.read(bias.add(channel));
                        for y in 0..vertical.outputs {
                            let mut row = to_outputs::<S, A, 1>(&halfway.across(s, y, horizontal.points()));
                            for x in 0..horizontal.outputs {
                                row[x] += bias;
                            }
                            let first = target.at(y, tile * horizontal.outputs).add(channel);
                            write_line(&row, first, target.column_stride, horizontal.outputs);
                        }
                    }
                }
            }
        },
    );
}
