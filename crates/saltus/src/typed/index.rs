//! Reading and writing parts of a tensor: by ranges, indices and masks.

use std::ops::{self, Bound, RangeBounds};

use super::direct;
use super::eager::Eager;
use super::operand::Argument;
use super::shape::counts::{self, require};
use super::{
    Broadcast, Device, Dim, Dyn, HasAxis, Masks, Numeric, Operand, Rank2, SameShape, Shape, Size, SizeAt, Tensor, With,
    Without,
};
use crate::ops::index::{Addressing, Combine, Compress, Gather, NonZero, Pick, Scatter};
use crate::{Element, Layout, Result};

type Bounds = (Bound<usize>, Bound<usize>);

/// A range of one axis. `..` keeps its dimension, and any other makes it [`Dyn`].
#[diagnostic::on_unimplemented(message = "`{Self}` is not a range of `usize`")]
pub trait Span: RangeBounds<usize> {
    /// The dimension of the part, on an axis of dimension `N`.
    type Size<N: Dim>: Dim;
}

macro_rules! spans {
    ($($range:ty => $size:ty,)*) => {$(
        impl Span for $range {
            type Size<N: Dim> = $size;
        }
    )*};
}

spans! {
    ops::RangeFull => N,
    ops::Range<usize> => Dyn,
    ops::RangeFrom<usize> => Dyn,
    ops::RangeTo<usize> => Dyn,
    ops::RangeInclusive<usize> => Dyn,
    ops::RangeToInclusive<usize> => Dyn,
}

fn bounds(span: &impl Span) -> Bounds {
    (span.start_bound().cloned(), span.end_bound().cloned())
}

/// A [`Span`] for each axis of `S`: a tuple such as `(.., 1..3)`, or an array such as `[0..2, 1..3]`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot slice the shape `{S}`",
    label = "expected one range for each axis",
    note = "write `..` for an axis that is kept whole, as in `(.., 1..3)`"
)]
pub trait Ranges<S> {
    /// The shape of the part.
    type Output: Shape;

    /// The start and the end on each axis.
    fn bounds(&self) -> impl AsRef<[Bounds]>;
}

macro_rules! ranges {
    ($($rank:literal: $($dim:ident $span:ident $axis:tt)*;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($dim: Dim, $span: Span),*> Ranges<($($dim,)*)> for ($($span,)*) {
            type Output = ($($span::Size<$dim>,)*);

            fn bounds(&self) -> impl AsRef<[Bounds]> {
                [$(bounds(&self.$axis)),*]
            }
        }

        #[diagnostic::do_not_recommend]
        impl<$($dim: Dim,)* R: Span> Ranges<($($dim,)*)> for [R; $rank] {
            type Output = ($(R::Size<$dim>,)*);

            fn bounds(&self) -> impl AsRef<[Bounds]> {
                self.each_ref().map(bounds)
            }
        }
    )*};
}

ranges! {
    1: A P 0;
    2: A P 0 B Q 1;
    3: A P 0 B Q 1 C R 2;
    4: A P 0 B Q 1 C R 2 D S 3;
    5: A P 0 B Q 1 C R 2 D S 3 E T 4;
    6: A P 0 B Q 1 C R 2 D S 3 E T 4 F U 5;
}

impl<S: Shape, E: Element, D: Device> Tensor<S, E, D> {
    /// A view of a range of each axis.
    pub fn slice<R: Ranges<S>>(&self, ranges: R) -> Result<Tensor<R::Output, E, D>> {
        Ok(self.viewed(sliced("slice", &self.raw.layout, ranges.bounds().as_ref())?))
    }

    /// Writes `value`, which must broadcast to it, over a range of each axis.
    /// If another tensor shares the storage, this one gets a copy first.
    pub fn slice_assign<R: Ranges<S>, V: Operand<E, D>>(&mut self, ranges: R, value: V) -> Result<()>
    where
        R::Output: Broadcast<V::Shape>,
    {
        let device = self.device().clone();
        let eager = Eager::new("slice_assign", &device);
        assign(eager, &mut self.raw, ranges.bounds().as_ref(), <R::Output>::SIZES, value.into_argument()?)
    }

    /// A view of `len` entries of axis `A`, from `start`.
    pub fn narrow<const A: i64, N: Dim>(&self, start: usize, len: N) -> Result<Tensor<With<S, A, N>, E, D>>
    where
        S: HasAxis<A>,
    {
        require!(counts::part(N::SIZE, <SizeAt<S, A>>::SIZE));
        Ok(self.viewed(narrowed("narrow", &self.raw.layout, S::INDEX, start, start.saturating_add(len.size()))?))
    }

    /// A view of entry `index` of axis `A`, which goes.
    pub fn at<const A: i64>(&self, index: usize) -> Result<Tensor<Without<S, A>, E, D>>
    where
        S: HasAxis<A>,
    {
        ensure!(index < self.size::<A>(), Value, "at: {index} is out of range for axis {A} of {:?}", self.raw.shape());
        Ok(self.viewed(self.raw.layout.select(S::INDEX, index)))
    }

    /// The entries of axis `A` that `indices` lists. Negative ones count from the end.
    #[doc(alias = "index_select")]
    pub fn select<const A: i64, N: Dim>(&self, indices: &Tensor<(N,), i64, D>) -> Result<Tensor<With<S, A, N>, E, D>>
    where
        S: HasAxis<A>,
    {
        Ok(self.result(self.eager("select").run(&Gather { axis: A }, vec![self.into(), indices.into()])?))
    }

    /// The rows for which `mask` is true, as a variable-length tensor.
    #[doc(alias = "mask_select")]
    pub fn filter<M: Masks<S>>(&self, mask: &Tensor<M, bool, D>) -> Result<Tensor<With<S, 0, Dyn>, E, D>>
    where
        S: HasAxis<0>,
    {
        Ok(self.result(filter(self.eager("filter"), self.lend(), mask.lend())?))
    }

    /// One element for each of `indices`: the one at its own position, moved to that entry of axis `A`.
    pub fn gather<const A: i64, I>(&self, indices: &Tensor<I, i64, D>) -> Result<Tensor<I, E, D>>
    where
        S: HasAxis<A>,
        I: Shape<Array = S::Array>,
    {
        let op = Pick(Addressing::Elements { axis: A });
        Ok(self.result(self.eager("gather").run(&op, vec![self.into(), indices.into()])?))
    }

    /// Writes `values` where [`Tensor::gather`] would read. Of several for one place, the last stays.
    pub fn scatter<const A: i64, I: Shape<Array = S::Array>>(
        self,
        indices: &Tensor<I, i64, D>,
        values: &Tensor<impl Shape + SameShape<I>, E, D>,
    ) -> Result<Self>
    where
        S: HasAxis<A>,
    {
        let op = Scatter { addressing: Addressing::Elements { axis: A }, combine: Combine::Replace };
        self.give("scatter", |eager, own| eager.run(&op, vec![own.into(), indices.into(), values.into()]))
    }

    /// Adds `values` where [`Tensor::gather`] would read.
    pub fn scatter_add<const A: i64, I: Shape<Array = S::Array>>(
        self,
        indices: &Tensor<I, i64, D>,
        values: &Tensor<impl Shape + SameShape<I>, E, D>,
    ) -> Result<Self>
    where
        S: HasAxis<A>,
        E: Numeric,
    {
        let op = Scatter { addressing: Addressing::Elements { axis: A }, combine: Combine::Add };
        self.give("scatter_add", |eager, own| eager.run(&op, vec![own.into(), indices.into(), values.into()]))
    }

    /// The index of each element that is not zero, false or empty: a row for each, in row-major order.
    #[doc(alias = "nonzero")]
    pub fn argwhere(&self) -> Result<Tensor<Rank2, i64, D>> {
        let by_axis: Tensor<Rank2, i64, D> = self.result(self.eager("argwhere").run(&NonZero, vec![self.into()])?);
        Ok(by_axis.t())
    }
}

fn narrowed(name: &str, layout: &Layout, axis: usize, start: usize, end: usize) -> Result<Layout> {
    let shape = layout.shape();
    ensure!(
        start <= end && end <= shape[axis],
        Value,
        "{name}: {start}..{end} is out of range for axis {axis} of {shape:?}"
    );
    Ok(layout.narrow(axis, start, end - start))
}

fn sliced(name: &str, whole: &Layout, bounds: &[Bounds]) -> Result<Layout> {
    let mut part = whole.clone();
    for (axis, bounds) in bounds.iter().enumerate() {
        let start = if let Bound::Included(start) = bounds.0 { start } else { 0 };
        let end = match bounds.1 {
            Bound::Included(last) => last.saturating_add(1),
            Bound::Excluded(end) => end,
            Bound::Unbounded => whole.shape()[axis],
        };
        part = part.narrow(axis, start, narrowed(name, whole, axis, start, end)?.shape()[axis]);
    }
    Ok(part)
}

fn assign(eager: Eager, target: &mut crate::Tensor, bounds: &[Bounds], kinds: &[Size], value: Argument) -> Result<()> {
    eager.check_stretches(value.shape(), (sliced(eager.name, &target.layout, bounds)?.shape(), kinds))?;
    if target.view_mut().is_none() {
        *target = eager.copy(target, target.device())?;
    }
    let part = sliced(eager.name, &target.layout, bounds)?;
    let value = value.view().to_tensor(crate::Cpu::serial())?;
    let value = value.relaid(value.layout.broadcast(part.shape()).expect("just checked"));
    let whole = std::mem::replace(&mut target.layout, part);
    let written =
        eager.within(|context| context.copy(&value.view(), target.view_mut().expect("nothing shares it now")));
    target.layout = whole;
    written
}

fn filter(eager: Eager, data: Argument, mask: Argument) -> Result<crate::Tensor> {
    if data.shape().0[0] != mask.shape().0[0] {
        return Err(eager.misfit(&[data.shape(), mask.shape()], "differ in length"));
    }
    if let Some(kept) = direct::filter(&eager, &data, &mask) {
        return kept;
    }
    eager.run_checked(&Compress { axis: Some(0) }, data, Some(mask), None)
}
