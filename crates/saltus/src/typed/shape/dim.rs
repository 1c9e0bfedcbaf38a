//! The four kinds of dimension.

use std::fmt::{self, Debug};

use super::{BroadcastDim, SameSize};

/// What a dimension's type says of its size.
// No variant is named as its type is, because the compiler shortens only unique names in its messages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Size {
    /// [`Const`], with its number.
    Fixed(usize),
    /// [`One`].
    Unit,
    /// [`Dyn`].
    Any,
    /// A [`Named`] dimension, with its name.
    Named(&'static str),
}

impl Size {
    /// The number, if the type fixes it.
    #[inline]
    pub const fn fixed(self) -> Option<usize> {
        match self {
            Self::Fixed(size) => Some(size),
            Self::Unit => Some(1),
            Self::Any | Self::Named(_) => None,
        }
    }

    /// Whether `actual` are sizes that a shape of `sizes` can have.
    pub(crate) fn admit(sizes: &[Self], actual: &[usize]) -> bool {
        let admits = |(size, &actual): (&Self, &usize)| size.fixed().is_none_or(|fixed| fixed == actual);
        sizes.len() == actual.len() && sizes.iter().zip(actual).all(admits)
    }
}

impl Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => write!(f, "{size}"),
            Self::Unit => f.write_str("1"),
            Self::Any => f.write_str("?"),
            Self::Named(name) => f.write_str(name),
        }
    }
}

mod sealed {
    pub trait Sealed {}
    impl<const N: usize> Sealed for super::Const<N> {}
    impl Sealed for super::One {}
    impl Sealed for super::Dyn {}
    impl<T: super::Named> Sealed for T {}
}

/// The size of one axis: [`Const`], [`One`], [`Dyn`], or a name made with [`dims!`](crate::dims).
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a dimension",
    note = "use `Const<N>`, `One`, `Dyn`, or a name declared with `saltus::dims!`"
)]
pub trait Dim:
    sealed::Sealed
    + Copy
    + Debug
    + Send
    + Sync
    + 'static
    + SameSize<Self>
    + BroadcastDim<Self, Output = Self>
    + BroadcastDim<One, Output = Self>
{
    /// What the type says of the size.
    const SIZE: Size;

    /// The size.
    fn size(self) -> usize;

    /// The dimension of this size, if it can have it.
    fn from_size(size: usize) -> Option<Self>;
}

/// A size fixed at compile time. It never stretches in a broadcast, even if it is 1: that is [`One`].
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Const<const N: usize>;

impl<const N: usize> Debug for Const<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Const<{N}>")
    }
}

impl<const N: usize> Dim for Const<N> {
    const SIZE: Size = Size::Fixed(N);

    fn size(self) -> usize {
        N
    }

    fn from_size(size: usize) -> Option<Self> {
        (size == N).then_some(Self)
    }
}

/// The size 1, which stretches to any other in a broadcast.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct One;

impl Dim for One {
    const SIZE: Size = Size::Unit;

    fn size(self) -> usize {
        1
    }

    fn from_size(size: usize) -> Option<Self> {
        (size == 1).then_some(Self)
    }
}

/// A size known only at run time. It may meet any other dimension, and stretches in a broadcast if it is 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dyn(pub usize);

impl Dim for Dyn {
    const SIZE: Size = Size::Any;

    fn size(self) -> usize {
        self.0
    }

    fn from_size(size: usize) -> Option<Self> {
        Some(Self(size))
    }
}

/// A size known only at run time, which never meets one of another name and never stretches.
/// [`dims!`](crate::dims) implements it.
pub trait Named: Copy + Debug + From<usize> + Into<usize> + Send + Sync + 'static {
    /// The name in messages. A [`Session`](crate::typed::Session) takes dimensions of one name to have one size.
    const NAME: &'static str;
}

#[diagnostic::do_not_recommend]
impl<T: Named> Dim for T {
    const SIZE: Size = Size::Named(T::NAME);

    fn size(self) -> usize {
        self.into()
    }

    fn from_size(size: usize) -> Option<Self> {
        Some(size.into())
    }
}

/// Declares [`Named`](crate::typed::Named) dimensions. Each is a struct that holds its size.
///
/// ```
/// use saltus::typed::Tensor;
///
/// saltus::dims!(pub Batch, Sequence);
/// let tokens: Tensor<(Batch, Sequence), i64> = Tensor::zeros((Batch(2), Sequence(7)));
/// assert_eq!(tokens.shape().1, Sequence(7));
/// ```
#[macro_export]
macro_rules! dims {
    ($($(#[$attribute:meta])* $visibility:vis $name:ident),+ $(,)?) => {$(
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $visibility struct $name(pub usize);

        impl $crate::typed::Named for $name {
            const NAME: &'static str = stringify!($name);
        }

        impl From<usize> for $name {
            fn from(size: usize) -> Self {
                Self(size)
            }
        }

        impl From<$name> for usize {
            fn from(dim: $name) -> usize {
                dim.0
            }
        }
    )+};
}
