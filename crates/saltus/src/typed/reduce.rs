//! Reductions, searches, sorting and running totals along an axis.

use saltus_kernels::Dims;

use super::eager::{Eager, or_panic};
use super::operand::Argument;
use super::shape::counts::{self, require};
use super::{Device, Dim, Float, HasAxis, Numeric, One, Shape, SizeAt, Tensor, With, Without, direct};
use crate::ops::index::TopK;
use crate::ops::math::{Accumulate, Axes, Binary, Cumulative, Extreme, Locate, Reduce, Reduction, Running};
use crate::{Element, Result};

/// Elements, and the places along an axis that they came from.
type Ranked<S, E, D> = (Tensor<S, E, D>, Tensor<S, i64, D>);

macro_rules! reductions {
    ($($method:ident $keeping:ident $all:ident $reduction:ident $bound:ident, $what:literal;)*) => {$(
        #[doc = concat!($what, " along axis `A`, which goes.")]
        #[track_caller]
        pub fn $method<const A: i64>(&self) -> Tensor<Without<S, A>, E, D>
        where
            S: HasAxis<A>,
            E: $bound,
        {
            self.reduced(stringify!($method), Reduction::$reduction, Some(S::INDEX), false)
        }

        #[doc = concat!($what, " along axis `A`, which stays as [`One`], so that the result broadcasts back.")]
        #[track_caller]
        pub fn $keeping<const A: i64>(&self) -> Tensor<With<S, A, One>, E, D>
        where
            S: HasAxis<A>,
            E: $bound,
        {
            self.reduced(stringify!($keeping), Reduction::$reduction, Some(S::INDEX), true)
        }

        #[doc = concat!($what, " of the whole tensor.")]
        #[track_caller]
        pub fn $all(&self) -> Tensor<(), E, D>
        where
            E: $bound,
        {
            self.reduced(stringify!($all), Reduction::$reduction, None, false)
        }
    )*};
}

impl<S: Shape, E: Element, D: Device> Tensor<S, E, D> {
    #[inline]
    #[track_caller]
    fn reduced<T: Shape>(
        &self,
        name: &'static str,
        reduction: Reduction,
        axis: Option<usize>,
        keep: bool,
    ) -> Tensor<T, E, D> {
        self.result(or_panic(reduce(self.eager(name), self.lend(), reduction, axis, keep)))
    }

    reductions! {
        sum sum_keep sum_all Sum Numeric, "The sum";
        product product_keep product_all Prod Numeric, "The product";
        max max_keep max_all Max Numeric, "The greatest element, or any NaN,";
        min min_keep min_all Min Numeric, "The least element, or any NaN,";
        mean mean_keep mean_all Mean Float, "The mean";
        norm norm_keep norm_all L2 Float, "The Euclidean length";
    }

    /// The mean squared distance from the mean along axis `A`, which goes.
    #[track_caller]
    pub fn variance<const A: i64>(&self) -> Tensor<Without<S, A>, E, D>
    where
        S: HasAxis<A>,
        E: Float,
    {
        let (eager, mean) = (self.eager("variance"), self.mean_keep::<A>());
        let deviations: Self = self.result(or_panic(eager.binary(&Binary::Sub, self.lend(), mean.lend())));
        deviations.reduced("variance", Reduction::MeanSquare, Some(S::INDEX), false)
    }

    /// Where along axis `A` the first greatest element is. It is an error if that axis is empty.
    pub fn argmax<const A: i64>(&self) -> Result<Tensor<Without<S, A>, i64, D>>
    where
        S: HasAxis<A>,
        E: Numeric,
    {
        Ok(self.result(locate(self.eager("argmax"), &self.raw, A, true)?))
    }

    /// Where along axis `A` the first least element is. It is an error if that axis is empty.
    pub fn argmin<const A: i64>(&self) -> Result<Tensor<Without<S, A>, i64, D>>
    where
        S: HasAxis<A>,
        E: Numeric,
    {
        Ok(self.result(locate(self.eager("argmin"), &self.raw, A, false)?))
    }

    /// The `count` greatest elements along axis `A`, greatest first, and their indices. NaN is the greatest of all.
    pub fn top_k<const A: i64, K: Dim>(&self, count: K) -> Result<Ranked<With<S, A, K>, E, D>>
    where
        S: HasAxis<A>,
        E: Numeric,
    {
        require!(counts::part(K::SIZE, <SizeAt<S, A>>::SIZE));
        self.ranked("top_k", TopK { axis: A, largest: true }, count.size())
    }

    /// The elements in rising order along axis `A`, and their indices. Equal ones keep their order, and NaN is last.
    #[track_caller]
    pub fn sort<const A: i64>(&self) -> Ranked<S, E, D>
    where
        S: HasAxis<A>,
        E: Numeric,
    {
        or_panic(self.ranked("sort", TopK { axis: A, largest: false }, self.size::<A>()))
    }

    /// As [`Tensor::sort`], in falling order.
    #[track_caller]
    pub fn sort_descending<const A: i64>(&self) -> Ranked<S, E, D>
    where
        S: HasAxis<A>,
        E: Numeric,
    {
        or_panic(self.ranked("sort_descending", TopK { axis: A, largest: true }, self.size::<A>()))
    }

    fn ranked<T: Shape>(&self, name: &'static str, op: TopK, count: usize) -> Result<Ranked<T, E, D>> {
        let count = crate::Tensor::vector([i64::try_from(count).unwrap_or(i64::MAX)]);
        let results = self.eager(name).run_all(&op, vec![Some(self.into()), Some(count.into())])?;
        Ok((self.result(results[0].clone()), self.result(results[1].clone())))
    }

    /// The running sums along axis `A`.
    #[track_caller]
    pub fn cumsum<const A: i64>(self) -> Self
    where
        S: HasAxis<A>,
        E: Numeric,
    {
        or_panic(self.give("cumsum", |eager, own| accumulate(eager, own, A, Running::Sum)))
    }

    /// The running products along axis `A`.
    #[track_caller]
    pub fn cumprod<const A: i64>(self) -> Self
    where
        S: HasAxis<A>,
        E: Numeric,
    {
        or_panic(self.give("cumprod", |eager, own| accumulate(eager, own, A, Running::Product)))
    }
}

impl<S: Shape, D: Device> Tensor<S, bool, D> {
    /// Whether any element is true.
    #[track_caller]
    pub fn any(&self) -> bool {
        self.reduced::<()>("any", Reduction::Max, None, false).item()
    }

    /// Whether no element is false.
    #[track_caller]
    pub fn all(&self) -> bool {
        self.reduced::<()>("all", Reduction::Min, None, false).item()
    }

    /// [`Tensor::any`] along axis `A`, which goes.
    #[track_caller]
    pub fn any_along<const A: i64>(&self) -> Tensor<Without<S, A>, bool, D>
    where
        S: HasAxis<A>,
    {
        self.reduced("any_along", Reduction::Max, Some(S::INDEX), false)
    }

    /// [`Tensor::all`] along axis `A`, which goes.
    #[track_caller]
    pub fn all_along<const A: i64>(&self) -> Tensor<Without<S, A>, bool, D>
    where
        S: HasAxis<A>,
    {
        self.reduced("all_along", Reduction::Min, Some(S::INDEX), false)
    }
}

/// Reduces one axis, or all of them.
fn reduce(
    eager: Eager,
    x: Argument,
    reduction: Reduction,
    axis: Option<usize>,
    keep_dims: bool,
) -> Result<crate::Tensor> {
    let mut shape = Dims::from_slice(x.shape().0);
    let along_rows = axis.is_none_or(|axis| axis + 1 == shape.len());
    match axis {
        Some(axis) if keep_dims => shape[axis] = 1,
        Some(axis) => drop(shape.remove(axis)),
        None => shape.clear(),
    }
    if let Some(elements) = direct::floats(&eager, &x, direct::SMALL).filter(|_| along_rows) {
        return direct::reduce(&eager, reduction, elements, &shape);
    }
    let axes = axis.map_or(Axes::From(0), |axis| Axes::Listed(vec![axis as i64]));
    eager.run_checked(&Reduce { reduction, axes, keep_dims }, x, None, Some(&shape))
}

fn locate(eager: Eager, x: &crate::Tensor, axis: i64, greatest: bool) -> Result<crate::Tensor> {
    eager.run(&Locate { extreme: Extreme { greatest, last: false }, axis, keep_dims: false }, vec![x.into()])
}

fn accumulate(eager: Eager, x: Argument, axis: i64, running: Running) -> Result<crate::Tensor> {
    let op = Accumulate { cumulative: Cumulative { running, exclusive: false, reverse: false } };
    eager.run(&op, vec![x.into(), crate::Tensor::scalar(axis).into()])
}
