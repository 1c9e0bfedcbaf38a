//! Which shapes fit together, and what they give.
//!
//! Implementations are marked `do_not_recommend`, so that the compiler reports the two whole shapes under the
//! operation's own message, and not the innermost bound that failed.

use super::{Const, Dim, Dyn, HasAxis, Inserted, Named, NewAxis, One, Shape};

/// A dimension that may be as large as `Other`.
#[diagnostic::on_unimplemented(message = "the dimensions `{Self}` and `{Other}` differ", label = "sizes must be equal")]
pub trait SameSize<Other> {}

/// A dimension that broadcasts with `Other`.
#[diagnostic::on_unimplemented(message = "the dimensions `{Self}` and `{Other}` do not broadcast")]
pub trait BroadcastDim<Other> {
    /// The one that says more.
    type Output: Dim;
}

macro_rules! same_size {
    ($([$($generics:tt)*] $a:ty, $b:ty;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> SameSize<$b> for $a {}
    )*};
}

macro_rules! broadcast {
    ($([$($generics:tt)*] $a:ty, $b:ty => $output:ty;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> BroadcastDim<$b> for $a {
            type Output = $output;
        }
    )*};
}

same_size! {
    [const N: usize] Const<N>, Const<N>;
    [] Const<1>, One;
    [const N: usize] Const<N>, Dyn;
    [const N: usize, T: Named] Const<N>, T;
    [] One, Const<1>;
    [] One, One;
    [] One, Dyn;
    [T: Named] One, T;
    [D: Dim] Dyn, D;
    [const N: usize, T: Named] T, Const<N>;
    [T: Named] T, One;
    [T: Named] T, Dyn;
    [T: Named] T, T;
}

broadcast! {
    [const N: usize] Const<N>, Const<N> => Const<N>;
    [const N: usize] Const<N>, One => Const<N>;
    [const N: usize] Const<N>, Dyn => Const<N>;
    [const N: usize, T: Named] Const<N>, T => Const<N>;
    [D: Dim] One, D => D;
    [const N: usize] Dyn, Const<N> => Const<N>;
    [] Dyn, One => Dyn;
    [] Dyn, Dyn => Dyn;
    [T: Named] Dyn, T => T;
    [const N: usize, T: Named] T, Const<N> => Const<N>;
    [T: Named] T, One => T;
    [T: Named] T, Dyn => T;
    [T: Named] T, T => T;
}

/// A shape that may be the same as `Other`.
#[diagnostic::on_unimplemented(message = "the shapes `{Self}` and `{Other}` differ", label = "shapes must be equal")]
pub trait SameShape<Other> {}

#[diagnostic::do_not_recommend]
impl SameShape<()> for () {}

#[diagnostic::do_not_recommend]
impl<A: HasAxis<-1>, B: HasAxis<-1>> SameShape<B> for A
where
    A::Size: SameSize<B::Size>,
    A::Without: SameShape<B::Without>,
{
}

/// A shape that broadcasts with `Other`, by NumPy's rule.
#[diagnostic::on_unimplemented(
    message = "the shapes `{Self}` and `{Other}` do not broadcast",
    label = "these shapes do not fit",
    note = "from the last axis back, dimensions must be the same, unless one of them is `One` or `Dyn`"
)]
pub trait Broadcast<Other> {
    /// The shape of the result.
    type Output: Shape;
}

/// The shape that `A` and `B` broadcast to.
pub type Broadcasted<A, B> = <A as Broadcast<B>>::Output;

#[diagnostic::do_not_recommend]
impl<B: Shape> Broadcast<B> for () {
    type Output = B;
}

#[diagnostic::do_not_recommend]
impl<A: HasAxis<-1>> Broadcast<()> for A {
    type Output = A;
}

#[diagnostic::do_not_recommend]
impl<A: HasAxis<-1>, B: HasAxis<-1>> Broadcast<B> for A
where
    A::Size: BroadcastDim<B::Size>,
    A::Without: Broadcast<B::Without, Output: NewAxis<-1>>,
{
    type Output = Inserted<Broadcasted<A::Without, B::Without>, -1, <A::Size as BroadcastDim<B::Size>>::Output>;
}

/// A shape that can be multiplied by `Other` as matrices or vectors, by NumPy's rule.
#[diagnostic::on_unimplemented(
    message = "cannot multiply matrices of shapes `{Self}` and `{Other}`",
    label = "these shapes do not fit",
    note = "the shapes must be `(.., M, K)` and `(.., K, N)`, with leading axes that broadcast"
)]
pub trait Matmul<Other> {
    /// The shape of the product.
    type Output: Shape;
}

macro_rules! matmul {
    ($([$($batch:ident)*])*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($batch: Dim,)* M: Dim, K: Dim + SameSize<L>, L: Dim> Matmul<(L,)> for ($($batch,)* M, K) {
            type Output = ($($batch,)* M,);
        }

        #[diagnostic::do_not_recommend]
        impl<$($batch: Dim,)* K: Dim + SameSize<L>, L: Dim, N: Dim> Matmul<($($batch,)* L, N)> for (K,) {
            type Output = ($($batch,)* N,);
        }

        matmul!(@left [$($batch)*]: [] [P] [P Q] [P Q R] [P Q R S]);
    )*};
    (@left $left:tt: $($right:tt)*) => { $(matmul!(@both $left $right);)* };
    (@both [$($left:ident)*] [$($right:ident)*]) => {
        #[diagnostic::do_not_recommend]
        impl<$($left: Dim,)* $($right: Dim,)* M: Dim, K: Dim + SameSize<L>, L: Dim, N: Dim>
            Matmul<($($right,)* L, N)> for ($($left,)* M, K)
        where
            ($($left,)*): Broadcast<($($right,)*), Output: NewAxis<-1, Inserted<M>: NewAxis<-1>>>,
        {
            type Output = Inserted<Inserted<Broadcasted<($($left,)*), ($($right,)*)>, -1, M>, -1, N>;
        }
    };
}

matmul!([] [A] [A B] [A B C] [A B C D]);

#[diagnostic::do_not_recommend]
impl<K: Dim + SameSize<L>, L: Dim> Matmul<(L,)> for (K,) {
    type Output = ();
}

/// The shape of a mask that has one element for each row of a tensor of shape `Data`.
#[diagnostic::on_unimplemented(
    message = "a mask of shape `{Self}` cannot select rows from the shape `{Data}`",
    label = "the mask has the wrong length",
    note = "a mask is a vector with one `bool` for each entry of the first axis"
)]
pub trait Masks<Data>: Shape {}

#[diagnostic::do_not_recommend]
impl<N: Dim + SameSize<Data::Size>, Data: HasAxis<0>> Masks<Data> for (N,) {}

/// A shape that may be the same as `First` on every axis but `A`.
#[diagnostic::on_unimplemented(
    message = "cannot concatenate the shapes `{First}` and `{Self}` along axis {A}",
    label = "these shapes do not fit",
    note = "every other axis must have the same size in both"
)]
pub trait Joins<First, const A: i64>: HasAxis<A> {}

#[diagnostic::do_not_recommend]
impl<First: HasAxis<A>, S: HasAxis<A, Without: SameShape<First::Without>>, const A: i64> Joins<First, A> for S {}

/// A shape of a batch, channels, and one to three spatial axes.
#[diagnostic::on_unimplemented(
    message = "the shape `{Self}` is not that of images",
    note = "images are `(batch, channels, ..)`, with one to three spatial axes"
)]
pub trait Image: Shape {
    /// Axis 0: the batch, or the output channels of filters.
    type Count: Dim;
    /// Axis 1.
    type Channels: Dim;
    /// A number for each spatial axis.
    type Space: Copy + Default + AsRef<[usize]> + AsMut<[usize]>;
    /// The shape with `Channels`, and spatial sizes that are known only at run time.
    type Resampled<Channels: Dim>: Shape;
}

macro_rules! images {
    ($($rank:literal: $($dim:ident $resampled:ident)*;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<N: Dim, C: Dim, $($dim: Dim),*> Image for (N, C, $($dim),*) {
            type Count = N;
            type Channels = C;
            type Space = [usize; $rank];
            type Resampled<Channels: Dim> = (N, Channels, $($resampled),*);
        }
    )*};
}

images! {
    1: W Dyn;
    2: H Dyn W Dyn;
    3: D Dyn H Dyn W Dyn;
}

/// The shape of filters that suit images of shape `Input`.
#[diagnostic::on_unimplemented(
    message = "filters of shape `{Self}` do not suit images of shape `{Input}`",
    label = "these shapes do not fit",
    note = "images are `(batch, channels, ..)`, and filters `(outputs, channels, ..)` of the same rank"
)]
pub trait Convolves<Input>: Image {}

#[diagnostic::do_not_recommend]
impl<Input: Image, S: Image<Space = Input::Space, Channels: SameSize<Input::Channels>>> Convolves<Input> for S {}
