//! Reductions over any axes, in any memory order.

mod fold;
mod plan;

pub(super) use fold::{Fold, Rows, fold_doubles, fold_integers, fold_vectors};

use std::marker::PhantomData;

use bytemuck::{cast_slice, cast_slice_mut};
use plan::{Arithmetic, Plan};

use super::Number;
use crate::copy::tile::Plane;
use crate::threads::SharedPtr;
use crate::{Cpu, Isa, Layout, View, ViewMut};

/// What a set of numbers is reduced to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    /// The sum.
    Sum,
    /// The mean, truncated for integers.
    Mean,
    /// The product.
    Prod,
    /// The greatest, or NaN if there is one.
    Max,
    /// The least, or NaN if there is one.
    Min,
    /// The sum of magnitudes.
    L1,
    /// The square root of the sum of squares.
    L2,
    /// The sum of squares.
    SumSquare,
    /// The mean of squares.
    MeanSquare,
}

impl Reduction {
    fn fold(self) -> Fold {
        match self {
            Self::Sum | Self::Mean => Fold::Sum,
            Self::Prod => Fold::Product,
            Self::Max => Fold::Max,
            Self::Min => Fold::Min,
            Self::L1 => Fold::Magnitudes,
            Self::L2 | Self::SumSquare | Self::MeanSquare => Fold::Squares,
        }
    }

    fn finish<T: Number>(self, totals: &mut [T], count: usize) {
        let divisor = T::narrow(count as f64);
        let exact = divisor.widen() == count as f64 && count > 0;
        match self {
            Self::Mean | Self::MeanSquare if exact => totals.iter_mut().for_each(|total| *total = *total / divisor),
            Self::Mean | Self::MeanSquare => {
                totals.iter_mut().for_each(|total| *total = T::narrow(total.widen() / count as f64))
            }
            Self::L2 => totals.iter_mut().for_each(|total| *total = T::narrow(total.widen().sqrt())),
            _ => {}
        }
    }
}

/// Reduces `x` over the axes on which `y`, of the same rank, has size 1.
pub fn reduce<T: Number>(cpu: Cpu, reduction: Reduction, x: View<T>, y: ViewMut<T>) {
    let starts = [SharedPtr(x.as_ptr().cast_mut().cast()), SharedPtr(y.as_mut_ptr().cast())];
    let arithmetic = Typed::<T> { reduction, element: PhantomData };
    // SAFETY: the views vouch for the elements, which are of the arithmetic's type.
    unsafe { run(cpu, [&x, &y], size_of::<T>(), &starts, &arithmetic) }
}

/// The part of [`reduce`] that is the same for every element type.
#[inline(never)]
unsafe fn run(cpu: Cpu, [x, y]: [&Layout; 2], width: usize, starts: &[SharedPtr<u8>; 2], arithmetic: &dyn Arithmetic) {
    let fits = x.rank() == y.rank() && x.shape().iter().zip(y.shape()).all(|(&full, &size)| size == full || size == 1);
    assert!(fits, "{:?} does not reduce to {:?}", x.shape(), y.shape());
    if x.is_empty() {
        let mut result = 0u64;
        let result = &mut bytemuck::bytes_of_mut(&mut result)[..width];
        arithmetic.start(result);
        arithmetic.finish(result, 0);
        for flat in 0..y.len() {
            // SAFETY: the caller answers for the elements of `y`.
            unsafe {
                starts[1].get().add((y.nth_position(flat) - y.offset()) * width).copy_from(result.as_ptr(), width)
            };
        }
        return;
    }
    // SAFETY: the caller answers for the elements, which are of the arithmetic's type.
    unsafe { Plan::new(cpu.isa, x, y, width).run(cpu.for_work(x.len()), starts, arithmetic) }
}

/// Reduces the rows of `x`, one for each element of `y`, on the calling thread. It spares small work [`reduce`]'s plan.
///
/// # Panics
/// If `x` is empty, or does not make rows of one length.
pub fn reduce_rows<T: Number>(isa: Isa, reduction: Reduction, x: &[T], y: &mut [T]) {
    assert!(!x.is_empty() && x.len().is_multiple_of(y.len()), "{} elements are not {} rows", x.len(), y.len());
    let (fold, len) = (reduction.fold(), x.len() / y.len());
    y.fill(fold.identity());
    T::fold(isa, fold, Rows::packed(x, len), y);
    reduction.finish(y, len);
}

struct Typed<T> {
    reduction: Reduction,
    element: PhantomData<T>,
}

impl<T: Number> Arithmetic for Typed<T> {
    fn start(&self, totals: &mut [u8]) {
        cast_slice_mut::<_, T>(totals).fill(self.reduction.fold().identity());
    }

    unsafe fn add(&self, isa: Isa, tile: Plane, [rows, columns]: [usize; 2], along_rows: bool, totals: &mut [u8]) {
        // SAFETY: the caller's promise.
        let rows = unsafe { Rows::new(tile.start.cast(), tile.row_stride, rows, columns, along_rows) };
        T::fold(isa, self.reduction.fold(), rows, cast_slice_mut(totals));
    }

    fn merge(&self, totals: &mut [u8], partial: &[u8]) {
        self.reduction.fold().merge::<T>(cast_slice_mut(totals), cast_slice(partial));
    }

    fn finish(&self, totals: &mut [u8], count: usize) {
        self.reduction.finish::<T>(cast_slice_mut(totals), count);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    use crate::copy::tests::{config, scrambled, shapes};

    fn by_definition(reduction: Reduction, terms: &[f64]) -> f64 {
        let sum = |term: fn(f64) -> f64| terms.iter().map(|&x| term(x)).sum::<f64>();
        match reduction {
            Reduction::Sum => sum(|x| x),
            Reduction::Mean => sum(|x| x) / terms.len() as f64,
            Reduction::Prod => terms.iter().product(),
            Reduction::Max => terms.iter().copied().fold(f64::NEG_INFINITY, f64::max),
            Reduction::Min => terms.iter().copied().fold(f64::INFINITY, f64::min),
            Reduction::L1 => sum(f64::abs),
            Reduction::L2 => sum(|x| x * x).sqrt(),
            Reduction::SumSquare => sum(|x| x * x),
            Reduction::MeanSquare => sum(|x| x * x) / terms.len() as f64,
        }
    }

    fn run<T: Number>(cpu: Cpu, reduction: Reduction, data: &[f64], from: &Layout, to: &Layout) -> Vec<f64> {
        let data: Vec<T> = data.iter().map(|&x| T::narrow(x)).collect();
        let mut y = vec![T::one(); to.span()];
        reduce(cpu, reduction, View::new(&data, from.clone()), ViewMut::new(&mut y, to.clone()));
        View::new(&y, to.clone()).iter().map(|y| y.widen()).collect()
    }

    proptest! {
        #![proptest_config(config(250))]

        #[test]
        fn any_axes_of_any_layout_reduce(shape in shapes(), axes: u8, seeds: [u64; 2], kind in 0..9usize) {
            use Reduction::*;
            let reduction = [Sum, Mean, Prod, Max, Min, L1, L2, SumSquare, MeanSquare][kind];
            let kept: Vec<_> = (0..shape.len()).map(|axis| if axes >> axis & 1 == 1 { 1 } else { shape[axis] }).collect();
            let (from, to) = (scrambled(&shape, seeds[0], true), scrambled(&kept, seeds[1], false));
            // Small whole numbers add up exactly in any order.
            let element = |n: usize| if reduction == Prod { [1.0, -1.0][n * n % 7 % 2] } else { (n * n % 23) as f64 - 12.0 };
            let data: Vec<f64> = (0..from.span()).map(element).collect();
            let mut terms = vec![Vec::new(); to.len()];
            let output_of = Layout::contiguous(&kept).broadcast(&shape).unwrap();
            (0..from.len()).for_each(|flat| terms[output_of.nth_position(flat)].push(data[from.nth_position(flat)]));
            let matches = |results: Vec<f64>| results.iter().zip(&terms).all(|(&y, terms)| {
                let expected = by_definition(reduction, terms);
                y as f32 == expected as f32 || (y.is_nan() && expected.is_nan())
            });
            for isa in Isa::available() {
                prop_assert!(matches(run::<f32>(Cpu { isa, threads: 3 }, reduction, &data, &from, &to)), "{isa}");
            }
            let cpu = Cpu { isa: Isa::Portable, threads: 1 };
            prop_assert!(matches(run::<f64>(cpu, reduction, &data, &from, &to)));
        }
    }

    #[test]
    fn results_keep_nan_and_do_not_depend_on_threads() {
        let mut data: Vec<f64> = (0..120_000).map(|n| f64::from(n).sin()).collect();
        let from = Layout::contiguous(&[3000, 40]);
        for to in [[1, 1], [1, 40], [3000, 1]].map(|shape| Layout::contiguous(&shape)) {
            let on = |threads, reduction, data: &[f64]| {
                run::<f32>(Cpu { isa: Isa::best(), threads }, reduction, data, &from, &to)
            };
            data[0] = 0.5;
            assert_eq!(on(1, Reduction::Sum, &data), on(3, Reduction::Sum, &data));
            data[0] = f64::NAN;
            assert!(on(2, Reduction::Max, &data)[0].is_nan() && on(2, Reduction::Min, &data)[0].is_nan());
        }
    }
}
