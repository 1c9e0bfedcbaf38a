//! Axes as constants: reading, replacing, removing and adding a dimension.

use super::{Dim, Shape};

/// A shape that has axis `A`, which counts from the end if it is negative.
#[diagnostic::on_unimplemented(
    message = "the shape `{Self}` has no axis {A}",
    label = "axis out of range",
    note = "axes count from 0, or from -1 for the last"
)]
pub trait HasAxis<const A: i64>: Shape {
    /// The axis, counted from 0.
    const INDEX: usize;
    /// Its dimension.
    type Size: Dim;
    /// The shape without it.
    type Without: Shape;
    /// The shape with `N` in its place.
    type With<N: Dim>: Shape;
}

/// A shape to which an axis can be added, so that it becomes axis `A` of the result.
#[diagnostic::on_unimplemented(
    message = "a new axis cannot become axis {A} of the shape `{Self}`",
    label = "axis out of range",
    note = "axes count from 0, or from -1 for the last, and a shape has at most six"
)]
pub trait NewAxis<const A: i64>: Shape {
    /// The new axis, counted from 0.
    const INDEX: usize;
    /// The shape with `N` added.
    type Inserted<N: Dim>: Shape;
}

/// The dimension of axis `A` of `S`.
pub type SizeAt<S, const A: i64> = <S as HasAxis<A>>::Size;
/// `S` without axis `A`.
pub type Without<S, const A: i64> = <S as HasAxis<A>>::Without;
/// `S` with `N` on axis `A`.
pub type With<S, const A: i64, N> = <S as HasAxis<A>>::With<N>;
/// `S` with a new axis `A` of dimension `N`.
pub type Inserted<S, const A: i64, N> = <S as NewAxis<A>>::Inserted<N>;

/// Walks along a shape. Each dimension comes with its axis, counted from the start and from the end.
macro_rules! axes {
    ([$($before:ident)*]) => {};
    ([$($before:ident)*] $dim:ident $index:literal, $negative:literal; $($after:ident $i:literal, $n:literal;)*) => {
        axes!(@one $index, $index, [$($before)*] $dim [$($after)*]);
        axes!(@one $negative, $index, [$($before)*] $dim [$($after)*]);
        axes!([$($before)* $dim] $($after $i, $n;)*);
    };
    (@one $axis:literal, $index:literal, [$($before:ident)*] $dim:ident [$($after:ident)*]) => {
        #[diagnostic::do_not_recommend]
        impl<$($before: Dim,)* $dim: Dim, $($after: Dim),*> HasAxis<$axis> for ($($before,)* $dim, $($after,)*) {
            const INDEX: usize = $index;
            type Size = $dim;
            type Without = ($($before,)* $($after,)*);
            type With<N: Dim> = ($($before,)* N, $($after,)*);
        }

        #[diagnostic::do_not_recommend]
        impl<$($before: Dim,)* $($after: Dim),*> NewAxis<$axis> for ($($before,)* $($after,)*) {
            const INDEX: usize = $index;
            type Inserted<N: Dim> = ($($before,)* N, $($after,)*);
        }
    };
}

axes!([] A 0, -1;);
axes!([] A 0, -2; B 1, -1;);
axes!([] A 0, -3; B 1, -2; C 2, -1;);
axes!([] A 0, -4; B 1, -3; C 2, -2; D 3, -1;);
axes!([] A 0, -5; B 1, -4; C 2, -3; D 3, -2; E 4, -1;);
axes!([] A 0, -6; B 1, -5; C 2, -4; D 3, -3; E 4, -2; F 5, -1;);
