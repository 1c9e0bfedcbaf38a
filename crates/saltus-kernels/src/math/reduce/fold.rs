//! Adding one tile to a reduction's totals.

use std::marker::PhantomData;

use crate::math::Number;
use crate::simd::{F32, Isa, Simd, dispatch};

/// How terms join a total.
#[derive(Clone, Copy, PartialEq)]
pub enum Fold {
    Sum,
    Magnitudes,
    Squares,
    Product,
    Max,
    Min,
}

/// Evaluates `body` once for each fold, with that fold a constant.
macro_rules! specialised {
    ($fold:ident, $body:expr) => {
        specialised!($fold, $body; Sum Magnitudes Squares Product Max Min)
    };
    ($fold:ident, $body:expr; $($variant:ident)*) => {
        match $fold {
            $(Fold::$variant => {
                let $fold = Fold::$variant;
                $body
            })*
        }
    };
}

impl Fold {
    /// The total of no terms.
    #[inline(always)]
    pub fn identity<T: Number>(self) -> T {
        match self {
            Self::Sum | Self::Magnitudes | Self::Squares => T::zero(),
            Self::Product => T::one(),
            Self::Max => T::LOWEST,
            Self::Min => T::HIGHEST,
        }
    }

    /// The total of two totals.
    #[inline(always)]
    fn join<T: Number>(self, a: T, b: T) -> T {
        match self {
            Self::Sum | Self::Magnitudes | Self::Squares => a.plus(b),
            Self::Product => a.times(b),
            Self::Max => a.greater(b),
            Self::Min => a.lesser(b),
        }
    }

    #[inline(always)]
    fn add<T: Number>(self, total: T, term: T) -> T {
        match self {
            Self::Magnitudes => total.plus(term.magnitude()),
            Self::Squares => total.plus(term.times(term)),
            _ => self.join(total, term),
        }
    }

    /// Joins each of `partial` to its total.
    pub(super) fn merge<T: Number>(self, totals: &mut [T], partial: &[T]) {
        totals.iter_mut().zip(partial).for_each(|(total, &partial)| *total = self.join(*total, partial));
    }

    #[inline(always)]
    fn join_vectors<S: Simd>(self, a: F32<S>, b: F32<S>) -> F32<S> {
        match self {
            Self::Sum | Self::Magnitudes | Self::Squares => a + b,
            Self::Product => a * b,
            Self::Max => b.is_nan().select(b, b.max(a)),
            Self::Min => b.is_nan().select(b, b.min(a)),
        }
    }

    #[inline(always)]
    fn add_vector<S: Simd>(self, total: F32<S>, term: F32<S>) -> F32<S> {
        match self {
            Self::Magnitudes => total + term.abs(),
            Self::Squares => term.mul_add(term, total),
            _ => self.join_vectors(total, term),
        }
    }

    #[inline(always)]
    fn join_lanes<S: Simd>(self, totals: F32<S>) -> f32 {
        match self {
            Self::Sum | Self::Magnitudes | Self::Squares => totals.reduce_sum(),
            Self::Product => totals.lanes().iter().product(),
            _ if totals.is_nan().any() => f32::NAN,
            Self::Max => totals.reduce_max(),
            Self::Min => totals.reduce_min(),
        }
    }
}

/// A tile: evenly spaced rows of neighbouring elements.
pub struct Rows<'a, T> {
    start: *const T,
    stride: usize,
    count: usize,
    len: usize,
    /// Whether each row has a total, and not each column.
    along: bool,
    borrow: PhantomData<&'a [T]>,
}

impl<'a, T> Rows<'a, T> {
    /// # Safety
    /// `count` rows of `len` elements, `stride` apart from `start`, are readable for `'a`.
    pub(super) unsafe fn new(start: *const T, stride: usize, count: usize, len: usize, along: bool) -> Self {
        Self { start, stride, count, len, along, borrow: PhantomData }
    }

    /// Rows of `len` elements, each with a total.
    pub fn packed(elements: &'a [T], len: usize) -> Self {
        Self {
            start: elements.as_ptr(),
            stride: len,
            count: elements.len() / len,
            len,
            along: true,
            borrow: PhantomData,
        }
    }

    #[inline(always)]
    fn row(&self, number: usize) -> &'a [T] {
        assert!(number < self.count);
        // SAFETY: the promise made to `new`.
        unsafe { std::slice::from_raw_parts(self.start.add(number * self.stride), self.len) }
    }
}

pub fn fold_integers<T: Number>(_: Isa, fold: Fold, rows: Rows<T>, totals: &mut [T]) {
    specialised!(fold, fold_scalars::<T, 1>(fold, &rows, totals));
}

pub fn fold_doubles(isa: Isa, fold: Fold, rows: Rows<f64>, totals: &mut [f64]) {
    dispatch!(isa, |_| specialised!(fold, fold_scalars::<f64, 16>(fold, &rows, totals)));
}

/// The compiler reorders integer arithmetic by itself. Floats vectorise only if they are given `LANES` totals.
#[inline(always)]
fn fold_scalars<T: Number, const LANES: usize>(fold: Fold, rows: &Rows<T>, totals: &mut [T]) {
    for number in 0..rows.count {
        let row = rows.row(number);
        if rows.along {
            let (groups, rest) = row.as_chunks::<LANES>();
            let mut lanes = [fold.identity(); LANES];
            for group in groups {
                (0..LANES).for_each(|lane| lanes[lane] = fold.add(lanes[lane], group[lane]));
            }
            let total = lanes.iter().fold(totals[number], |total, &lane| fold.join(total, lane));
            totals[number] = rest.iter().fold(total, |total, &term| fold.add(total, term));
        } else {
            let totals = &mut totals[..row.len()];
            (0..row.len()).for_each(|at| totals[at] = fold.add(totals[at], row[at]));
        }
    }
}

pub fn fold_vectors(isa: Isa, fold: Fold, rows: Rows<f32>, totals: &mut [f32]) {
    if rows.along {
        dispatch!(isa, |s| specialised!(fold, along_rows(s, fold, &rows, totals)));
    } else {
        dispatch!(isa, |s| specialised!(fold, down_columns(s, fold, &rows, totals)));
    }
}

/// Independent totals, to hide the latency of each addition.
const CHAINS: usize = 4;

#[inline(always)]
fn along_rows<S: Simd>(s: S, fold: Fold, rows: &Rows<f32>, totals: &mut [f32]) {
    let identity = s.splat(fold.identity());
    let in_last = s.first(rows.len % S::LANES);
    for (number, total) in totals[..rows.count].iter_mut().enumerate() {
        let row = rows.row(number);
        let mut chains = [identity; CHAINS];
        let mut groups = row.chunks_exact(CHAINS * S::LANES);
        for group in &mut groups {
            for (chain, sum) in chains.iter_mut().enumerate() {
                *sum = fold.add_vector(*sum, s.load(&group[chain * S::LANES..]));
            }
        }
        let mut sum =
            fold.join_vectors(fold.join_vectors(chains[0], chains[1]), fold.join_vectors(chains[2], chains[3]));
        let mut vectors = groups.remainder().chunks_exact(S::LANES);
        for vector in &mut vectors {
            sum = fold.add_vector(sum, s.load(vector));
        }
        if !vectors.remainder().is_empty() {
            sum = fold.add_vector(sum, in_last.select(s.load_partial(vectors.remainder()), identity));
        }
        *total = fold.join(*total, fold.join_lanes(sum));
    }
}

#[inline(always)]
fn down_columns<S: Simd>(s: S, fold: Fold, rows: &Rows<f32>, totals: &mut [f32]) {
    // A few rows at a time: the prefetcher follows each, and their sum is rounded into the totals once.
    const BAND: usize = 8;
    assert_eq!(totals.len(), rows.len);
    let identity = s.splat(fold.identity());
    for first in (0..rows.count).step_by(BAND) {
        let height = BAND.min(rows.count - first);
        for (vector, totals) in totals.chunks_mut(S::LANES).enumerate() {
            let top = rows.start.wrapping_add(first * rows.stride + vector * S::LANES);
            let mut sum = identity;
            // SAFETY: the rows are in the tile, and have as many elements from here as the totals have.
            unsafe {
                if height == BAND && totals.len() == S::LANES {
                    for row in 0..BAND {
                        sum = fold.add_vector(sum, s.read(top.add(row * rows.stride)));
                    }
                    fold.join_vectors(s.load(totals), sum).store(totals);
                } else {
                    for row in 0..height {
                        sum = fold.add_vector(sum, s.read_partial(top.add(row * rows.stride), totals.len()));
                    }
                    fold.join_vectors(s.load_partial(totals), sum).store_partial(totals);
                }
            }
        }
    }
}
