//! The classes of element type.

use half::{bf16, f16};

use crate::Element;
use crate::tensor::Scalar;

/// An element type whose values are [`Scalar`]s: all but `String`.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a number or a `bool`")]
pub trait Primitive: Element + Copy + Into<Scalar> {}

/// An element type with arithmetic: the integers and the floats.
#[diagnostic::on_unimplemented(
    message = "tensors of `{Self}` have no arithmetic",
    label = "this needs integers or floats",
    note = "convert with `.cast::<f32>()`; tensors of `bool` have `&`, `|`, `^` and `!`"
)]
pub trait Numeric: Primitive {}

/// A floating-point element type. `f16` and `bf16` are computed in `f32`.
#[diagnostic::on_unimplemented(
    message = "this operation needs floats, but the tensor holds `{Self}`",
    label = "this needs floats",
    note = "convert with `.cast::<f32>()`"
)]
pub trait Float: Numeric {}

/// The element type with `&`, `|` and `^`: `bool`.
#[diagnostic::on_unimplemented(
    message = "this operator needs tensors of `bool`, not of `{Self}`",
    label = "this needs `bool`",
    note = "compare first, as in `.not_equal(0)`"
)]
pub trait Logical: Primitive {}

macro_rules! implement {
    ($trait:ident: $($type:ty)*) => {$(
        #[diagnostic::do_not_recommend]
        impl $trait for $type {}
    )*};
}

implement!(Primitive: bool f16 bf16 f32 f64 i8 i16 i32 i64 u8 u16 u32 u64);
implement!(Numeric: f16 bf16 f32 f64 i8 i16 i32 i64 u8 u16 u32 u64);
implement!(Float: f16 bf16 f32 f64);
implement!(Logical: bool);

/// Holds only between an element type and itself.
#[diagnostic::on_unimplemented(
    message = "cannot combine a tensor of `{Self}` with a tensor of `{Other}`",
    label = "the element types differ",
    note = "nothing converts by itself: use `.cast::<{Self}>()`"
)]
pub trait SameElement<Other> {}

#[diagnostic::do_not_recommend]
impl<E> SameElement<E> for E {}
