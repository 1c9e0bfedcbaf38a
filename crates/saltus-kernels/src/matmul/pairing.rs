//! Winograd's inner product, which trades a multiplication for two additions.
//!
//! `a₀b₀ + a₁b₁ = (a₀ + b₁)(a₁ + b₀) - a₀a₁ - b₀b₁`, and the last two terms belong to a row or a column alone, so
//! they are summed once for each. Where adders would otherwise idle, pairing two steps in every three keeps all
//! pipes busy and runs a third faster.
//!
//! In integers this is exact. In floats the error follows the norms of the row and the column, where it would follow
//! their products. So rows are scaled to the size of the columns, and only operands for which the two are alike get
//! paired: dense weights with columns of like size, and rows whose norm does not rest on elements that count for
//! little.

use super::block::passes;
use super::operands::{Floats, Int16Pairs, Operands};
use super::panels::Panels;
use crate::simd::{I32, MAX_LANES, Simd, dispatch};
use crate::threads::SharedPtr;
use crate::{Buffer, Cpu};

/// Smaller matrices do not repay converting each row.
const MIN_DEPTH: usize = 96;
const MIN_COLUMNS: usize = 128;
/// Rows of `i16` are converted anyway, so pairing them pays sooner.
const MIN_INTEGER_DEPTH: usize = 32;
const MIN_INTEGER_WORDS: usize = 4 << 10;
/// The most that a column's norm may differ from the norm that rows are scaled to.
const MAX_COLUMN_RATIO: f32 = 16.0;
/// The least ratio of mean magnitude to root mean square in a column. It is 0.8 for normal weights, and small for
/// filter banks and selections, whose results can be far smaller than the row that they come from.
const MIN_DENSITY: f32 = 0.25;

/// What paired sums need to know of a right operand.
pub(super) struct Pairing {
    /// Minus the sum of `b₀b₁`, for each pass and each column of the standard panels.
    pub(super) corrections: Buffer<f32>,
    /// Absent for integers.
    pub(super) scaling: Option<Scaling>,
}

/// How rows of floats are readied for pairing.
pub(super) struct Scaling {
    /// The norm to scale them to.
    pub(super) norm: f32,
    /// How much each element of a row counts in the result: the size of its weights against the mean, then a spare
    /// vector.
    pub(super) influence: Buffer<f32>,
}

impl Pairing {
    /// Unless the matrix is too small to gain.
    pub(super) fn of_integers(cpu: Cpu, b: &Panels) -> Option<Self> {
        Some(Self { corrections: survey::<Int16Pairs>(cpu, b)?.0, scaling: None })
    }

    /// Unless the matrix is too small to gain, or would lose accuracy.
    pub(super) fn of_floats(cpu: Cpu, b: &Panels) -> Option<Self> {
        let (corrections, sizes) = survey::<Floats>(cpu, b)?;
        let (magnitudes, squares) = sizes.split_at(b.cut.standard_end);
        let dense = |(magnitude, square): (&f32, &f32)| *magnitude > MIN_DENSITY * (square * b.depth() as f32).sqrt();
        let typical = (squares.iter().sum::<f32>() / squares.len() as f32).sqrt();
        let low = squares.iter().copied().fold(0.0, f32::max).sqrt() / MAX_COLUMN_RATIO;
        let high = squares.iter().copied().fold(f32::MAX, f32::min).sqrt() * MAX_COLUMN_RATIO;
        let suits = magnitudes.iter().zip(squares).all(dense) && low <= high && (1e-6..1e6).contains(&typical);
        let scaling = suits.then(|| Scaling { norm: typical.clamp(low, high), influence: influence(b) })?;
        Some(Self { corrections, scaling: Some(scaling) })
    }
}

/// Minus `sums`.
#[inline(always)]
pub(super) fn negate<S: Simd, O: Operands>(s: S, sums: I32<S>) -> I32<S> {
    if O::INTEGER { s.splat_i32(0) - sums } else { (-sums.bits_as_f32()).to_bits() }
}

/// The corrections of a matrix and, for floats, the sum of magnitudes and then the sum of squares of each column.
fn survey<O: Operands>(cpu: Cpu, b: &Panels) -> Option<(Buffer<f32>, Buffer<f32>)> {
    let (columns, depth) = (b.cut.standard_end, b.depth());
    let gains = match O::INTEGER {
        true => depth >= MIN_INTEGER_DEPTH && depth * columns >= MIN_INTEGER_WORDS,
        false => depth >= MIN_DEPTH && columns >= MIN_COLUMNS,
    };
    if !gains {
        return None;
    }
    let (corrections, sizes) =
        (Buffer::<f32>::zeroed(passes(depth).count() * columns), Buffer::<f32>::zeroed(2 * columns));
    let outputs = (SharedPtr(corrections.start()), SharedPtr(sizes.start()));
    cpu.for_work(depth * columns).for_each(columns / b.cut.width, |panel| {
        let first = panel * b.cut.width;
        // SAFETY: these columns are this task's alone.
        dispatch!(b.isa, |s| unsafe {
            survey_panel::<_, O>(s, b, first, outputs.0.get().add(first), outputs.1.get().add(first));
        });
    });
    Some((corrections, sizes))
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain loops over constants are what unrolls reliably")]
unsafe fn survey_panel<S: Simd, O: Operands>(s: S, b: &Panels, first: usize, corrections: *mut f32, sizes: *mut f32) {
    let (panel, columns, vectors) = (b.panel(first, 0), b.cut.standard_end, S::REGISTERS / 8);
    let [mut magnitudes, mut squares] = [[s.zero(); 4]; 2];
    // SAFETY: the rows lie in the panel, and the caller's promise covers its columns of the outputs.
    unsafe {
        for (index, pass) in passes(b.depth()).enumerate() {
            let (mut surplus, mut before) = ([s.splat_i32(0); 4], [s.splat_i32(0); 4]);
            for row in pass.clone() {
                let ends_pair = (row - pass.start) % 3 == 1 && row + 1 < pass.end;
                for v in 0..vectors {
                    let value = panel.read(s, row, v);
                    if ends_pair {
                        surplus[v] = O::add_product(surplus[v], before[v], value.to_bits());
                    }
                    before[v] = value.to_bits();
                    if !O::INTEGER {
                        (magnitudes[v], squares[v]) = (magnitudes[v] + value.abs(), value.mul_add(value, squares[v]));
                    }
                }
            }
            for v in 0..vectors {
                negate::<S, O>(s, surplus[v]).write_bits(corrections.add(index * columns + v * S::LANES));
            }
        }
        for v in 0..vectors {
            magnitudes[v].write(sizes.add(v * S::LANES));
            squares[v].write(sizes.add(columns + v * S::LANES));
        }
    }
}

/// The size of each row against the mean: the least in the first, middle and last panels, which stand for the rest.
fn influence(b: &Panels) -> Buffer<f32> {
    let (depth, vectors, panels) = (b.depth(), b.cut.width / b.isa.lanes(), b.cut.standard_end / b.cut.width);
    let (mut least, mut sizes) = (Buffer::zeroed(depth + MAX_LANES), vec![0.0; depth]);
    least[..depth].fill(f32::MAX);
    for panel in [0, panels / 2, panels - 1].map(|panel| b.panel(panel * b.cut.width, 0)) {
        dispatch!(b.isa, |s| for (row, size) in sizes.iter_mut().enumerate() {
            let mut magnitudes = s.zero();
            for v in 0..vectors {
                // SAFETY: the vector lies in the panel.
                magnitudes += unsafe { panel.read(s, row, v) }.abs();
            }
            *size = magnitudes.reduce_sum();
        });
        let per_mean = depth as f32 / sizes.iter().sum::<f32>();
        least.iter_mut().zip(&sizes).for_each(|(least, size)| *least = least.min(size * per_mean));
    }
    least
}
