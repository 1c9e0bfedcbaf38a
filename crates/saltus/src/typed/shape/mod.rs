//! Shapes as types: tuples of up to six dimensions.

mod axis;
pub(super) mod counts;
mod dim;
mod fit;

use std::fmt::Debug;

pub use axis::{HasAxis, Inserted, NewAxis, SizeAt, With, Without};
pub use dim::{Const, Dim, Dyn, Named, One, Size};
pub use fit::{Broadcast, BroadcastDim, Broadcasted, Convolves, Image, Joins, Masks, Matmul, SameShape, SameSize};

mod sealed {
    pub trait Sealed {}
}

/// A tuple of up to six [`Dim`]s. A value of it holds the sizes that are known only at run time.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a shape",
    note = "a shape is a tuple of up to six dimensions, such as `(Dyn, Const<3>)`; write `(Dyn,)` for one"
)]
pub trait Shape:
    sealed::Sealed + Copy + Debug + Send + Sync + 'static + Broadcast<Self, Output = Self> + Broadcast<(), Output = Self>
{
    /// What the type says of each axis.
    const SIZES: &'static [Size];
    /// A number for each axis: `[usize; RANK]`.
    type Array: Copy + Debug + Default + AsRef<[usize]> + AsMut<[usize]>;
    /// The shape of the same rank with every dimension [`Dyn`].
    type Dynamic: Shape<Array = Self::Array>;

    /// The size of each axis.
    fn sizes(self) -> Self::Array;

    /// The shape with these sizes, if it can have them.
    fn from_sizes(sizes: &[usize]) -> Option<Self>;
}

/// What a shape can be given as: itself, or an array of sizes for one with only its rank fixed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a shape",
    note = "give an array of sizes such as `[2, 3]`, or a tuple of dimensions such as `(Dyn(2), Const::<3>)`"
)]
pub trait IntoShape {
    /// The shape that it stands for.
    type Shape: Shape;

    /// Converts it.
    fn into_shape(self) -> Self::Shape;
}

macro_rules! dynamic {
    ($dim:ident) => {
        Dyn
    };
}

macro_rules! shapes {
    ($($name:ident $rank:literal: $($dim:ident $axis:tt)*;)*) => {$(
        #[doc = concat!("The shape of rank ", $rank, " whose sizes are all known only at run time.")]
        pub type $name = ($(dynamic!($dim),)*);

        impl<$($dim: Dim),*> sealed::Sealed for ($($dim,)*) {}

        impl<$($dim: Dim),*> Shape for ($($dim,)*) {
            const SIZES: &'static [Size] = &[$($dim::SIZE),*];
            type Array = [usize; $rank];
            type Dynamic = $name;

            fn sizes(self) -> Self::Array {
                [$(self.$axis.size()),*]
            }

            fn from_sizes(sizes: &[usize]) -> Option<Self> {
                if sizes.len() == Self::SIZES.len() { Some(($($dim::from_size(sizes[$axis])?,)*)) } else { None }
            }
        }

        impl<$($dim: Dim),*> IntoShape for ($($dim,)*) {
            type Shape = Self;

            fn into_shape(self) -> Self {
                self
            }
        }

        impl IntoShape for [usize; $rank] {
            type Shape = $name;

            fn into_shape(self) -> $name {
                $name::from_sizes(&self).expect("the ranks are equal")
            }
        }
    )*};
}

shapes! {
    Rank0 0: ;
    Rank1 1: A 0;
    Rank2 2: A 0 B 1;
    Rank3 3: A 0 B 1 C 2;
    Rank4 4: A 0 B 1 C 2 D 3;
    Rank5 5: A 0 B 1 C 2 D 3 E 4;
    Rank6 6: A 0 B 1 C 2 D 3 E 4 F 5;
}
