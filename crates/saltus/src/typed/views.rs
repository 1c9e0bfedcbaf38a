//! The same elements under other shapes. All of these are views, except a reshape that strides cannot express.

use saltus_kernels::Dims;

use super::eager::or_panic;
use super::shape::counts::{self, require};
use super::{
    Broadcast, Device, Dim, Dyn, HasAxis, Inserted, IntoShape, NewAxis, One, SameSize, Shape, SizeAt, Tensor, With,
    Without,
};
use crate::{Element, Layout, Result};

/// `S` with axes `A` and `B` exchanged.
type Swapped<S, const A: i64, const B: i64> = With<With<S, A, SizeAt<S, B>>, B, SizeAt<S, A>>;

impl<S: Shape, E: Element, D: Device> Tensor<S, E, D> {
    /// A view under `layout`, which comes from this tensor's own.
    #[inline]
    pub(super) fn viewed<T: Shape>(&self, layout: Layout) -> Tensor<T, E, D> {
        self.result(self.raw.relaid(layout))
    }

    /// The same elements in row-major order under `shape`. Constant sizes that cannot fit fail the build.
    pub fn reshape<T: Shape>(&self, shape: impl IntoShape<Shape = T>) -> Result<Tensor<T, E, D>> {
        require!(counts::reshape(S::SIZES, T::SIZES));
        Ok(self.result(self.eager("reshape").reshape(&self.raw, shape.into_shape().sizes().as_ref())?))
    }

    /// All the elements in a row.
    #[track_caller]
    pub fn flatten(&self) -> Tensor<(Dyn,), E, D> {
        or_panic(self.reshape([self.len()]))
    }

    /// Repeats the elements to fill `shape`, by stretching axes and adding leading ones.
    pub fn expand<T: Shape>(&self, shape: impl IntoShape<Shape = T>) -> Result<Tensor<T, E, D>>
    where
        S: Broadcast<T>,
    {
        let sizes = shape.into_shape().sizes();
        self.eager("expand").check_stretches(self.lend().shape(), (sizes.as_ref(), T::SIZES))?;
        Ok(self.viewed(self.raw.layout.broadcast(sizes.as_ref()).expect("just checked")))
    }

    /// Exchanges axes `A` and `B`.
    pub fn transpose<const A: i64, const B: i64>(&self) -> Tensor<Swapped<S, A, B>, E, D>
    where
        S: HasAxis<A> + HasAxis<B>,
        With<S, A, SizeAt<S, B>>: HasAxis<B>,
    {
        self.viewed(self.raw.layout.swap_axes(<S as HasAxis<A>>::INDEX, <S as HasAxis<B>>::INDEX))
    }

    /// Exchanges the last two axes.
    pub fn t(&self) -> Tensor<Swapped<S, -2, -1>, E, D>
    where
        S: HasAxis<-2> + HasAxis<-1>,
        With<S, -2, SizeAt<S, -1>>: HasAxis<-1>,
    {
        self.transpose::<-2, -1>()
    }

    /// Adds an axis of [`One`], which is axis `A` of the result.
    pub fn unsqueeze<const A: i64>(&self) -> Tensor<Inserted<S, A, One>, E, D>
    where
        S: NewAxis<A>,
    {
        self.viewed(unsqueezed(&self.raw.layout, S::INDEX))
    }

    /// Removes axis `A`, whose size must be 1.
    pub fn squeeze<const A: i64>(&self) -> Result<Tensor<Without<S, A>, E, D>>
    where
        S: HasAxis<A, Size: SameSize<One>>,
    {
        ensure!(self.size::<A>() == 1, Shape, "squeeze: axis {A} of {:?} does not have size 1", self.raw.shape());
        Ok(self.viewed(self.raw.layout.select(S::INDEX, 0)))
    }
}

fn unsqueezed(layout: &Layout, axis: usize) -> Layout {
    let (mut shape, mut strides) = (Dims::from_slice(layout.shape()), Dims::from_slice(layout.strides()));
    shape.insert(axis, 1);
    strides.insert(axis, 0);
    Layout::new(&shape, &strides, layout.offset())
}

macro_rules! permute {
    ($($shape:ty: $($dim:ident $axis:ident)*;)*) => {$(
        impl<$($dim: Dim,)* E: Element, D: Device> Tensor<$shape, E, D> {
            /// Reorders the axes: each parameter is the axis of this tensor that takes its place.
            #[allow(clippy::type_complexity, reason = "it is long only at high ranks")]
            pub fn permute<$(const $axis: i64),*>(&self) -> Tensor<($(SizeAt<$shape, $axis>,)*), E, D>
            where
                $($shape: HasAxis<$axis>,)*
            {
                require!(counts::permutation(&[$(<$shape as HasAxis<$axis>>::INDEX),*]));
                self.viewed(self.raw.layout.permute(&[$(<$shape as HasAxis<$axis>>::INDEX),*]))
            }
        }
    )*};
}

permute! {
    (P, Q): P I Q J;
    (P, Q, R): P I Q J R K;
    (P, Q, R, S): P I Q J R K S L;
    (P, Q, R, S, T): P I Q J R K S L T M;
    (P, Q, R, S, T, U): P I Q J R K S L T M U N;
}
