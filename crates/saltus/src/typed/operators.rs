//! Functions of two tensors that broadcast: Rust's operators, and the methods that are like them.

use std::ops;

use half::{bf16, f16};

use super::eager::{Eager, or_panic};
use super::operand::Argument;
use super::{Broadcast, Broadcasted, Device, Logical, Numeric, Operand, Shape, Tensor};
use crate::ops::math::{Binary, Comparison, Unary};
use crate::{Element, Result};

impl<S: Shape, E: Element, D: Device> Tensor<S, E, D> {
    #[inline]
    fn binary<T: Shape>(self, name: &'static str, function: Binary, other: Argument) -> Result<Tensor<T, E, D>> {
        self.give(name, |eager, own| eager.binary(&function, own, other))
    }

    #[inline]
    fn lent_binary<T: Shape>(&self, name: &'static str, function: Binary, other: Argument) -> Result<Tensor<T, E, D>> {
        Ok(self.result(self.eager(name).binary(&function, self.lend(), other)?))
    }
}

/// An operator on one class of elements, with a method that returns its error.
macro_rules! operator {
    ($class:ident: $trait:ident $method:ident $fallible:ident $function:ident $symbol:literal) => {
        impl<S: Shape, E: Element, D: Device> Tensor<S, E, D> {
            #[doc = concat!("`self ", $symbol, " other`, with an error where the operator panics.")]
            pub fn $fallible<R>(self, other: R) -> Result<Tensor<Broadcasted<S, R::Shape>, E, D>>
            where
                R: Operand<E, D>,
                E: $class,
                S: Broadcast<R::Shape>,
            {
                self.binary(stringify!($method), Binary::$function, other.into_argument()?)
            }
        }

        impl<S: Shape + Broadcast<R::Shape>, E: Element, D: Device, R: Operand<E, D, Element: $class>> ops::$trait<R>
            for Tensor<S, E, D>
        {
            type Output = Tensor<Broadcasted<S, R::Shape>, E, D>;

            #[track_caller]
            fn $method(self, other: R) -> Self::Output {
                or_panic(self.binary(stringify!($method), Binary::$function, or_panic(other.into_argument())))
            }
        }

        impl<S: Shape + Broadcast<R::Shape>, E: Element, D: Device, R: Operand<E, D, Element: $class>> ops::$trait<R>
            for &Tensor<S, E, D>
        {
            type Output = Tensor<Broadcasted<S, R::Shape>, E, D>;

            #[track_caller]
            fn $method(self, other: R) -> Self::Output {
                or_panic(self.lent_binary(stringify!($method), Binary::$function, or_panic(other.into_argument())))
            }
        }
    };
}

operator!(Numeric: Add add try_add Add "+");
operator!(Numeric: Sub sub try_sub Sub "-");
operator!(Numeric: Mul mul try_mul Mul "*");
operator!(Numeric: Div div try_div Div "/");
operator!(Numeric: Rem rem try_rem Rem "%");
operator!(Logical: BitAnd bitand try_and And "&");
operator!(Logical: BitOr bitor try_or Or "|");
operator!(Logical: BitXor bitxor try_xor Xor "^");

/// `+=` and the like, whose right side must broadcast to the left side's sizes.
macro_rules! assignments {
    ($($trait:ident $method:ident $function:ident;)*) => {$(
        impl<S: Shape + Broadcast<R::Shape>, E: Numeric, D: Device, R: Operand<E, D>> ops::$trait<R> for Tensor<S, E, D> {
            #[track_caller]
            fn $method(&mut self, other: R) {
                let device = self.device().clone();
                let eager = Eager::new(stringify!($method), &device);
                or_panic(eager.update(&Binary::$function, &mut self.raw, S::SIZES, or_panic(other.into_argument())));
            }
        }
    )*};
}

assignments! {
    AddAssign add_assign Add;
    SubAssign sub_assign Sub;
    MulAssign mul_assign Mul;
    DivAssign div_assign Div;
}

/// Operators with a number on the left.
macro_rules! number_first {
    ($($number:ty)*) => {$(number_first!(@each $number: Add add, Sub sub, Mul mul, Div div);)*};
    (@each $number:ty: $($trait:ident $method:ident),*) => {$(
        impl<S: Shape, D: Device> ops::$trait<Tensor<S, $number, D>> for $number {
            type Output = Tensor<S, $number, D>;

            #[track_caller]
            fn $method(self, other: Self::Output) -> Self::Output {
                let number = Argument::Scalar(self.into());
                or_panic(other.give(stringify!($method), |eager, other| eager.binary(&Binary::$trait, number, other)))
            }
        }

        impl<S: Shape, D: Device> ops::$trait<&Tensor<S, $number, D>> for $number {
            type Output = Tensor<S, $number, D>;

            #[track_caller]
            fn $method(self, other: &Self::Output) -> Self::Output {
                ops::$trait::$method(self, other.clone())
            }
        }
    )*};
}

number_first!(f16 bf16 f32 f64 i8 i16 i32 i64 u8 u16 u32 u64);

macro_rules! prefix_operator {
    ([$($generics:tt)*] $element:ty: $trait:ident $method:ident) => {
        impl<S: Shape, D: Device, $($generics)*> ops::$trait for Tensor<S, $element, D> {
            type Output = Self;

            #[track_caller]
            fn $method(self) -> Self {
                self.unary(stringify!($method), Unary::$trait)
            }
        }

        impl<S: Shape, D: Device, $($generics)*> ops::$trait for &Tensor<S, $element, D> {
            type Output = Tensor<S, $element, D>;

            #[track_caller]
            fn $method(self) -> Self::Output {
                ops::$trait::$method(self.clone())
            }
        }
    };
}

prefix_operator!([E: Numeric] E: Neg neg);
prefix_operator!([] bool: Not not);

macro_rules! functions {
    ($($method:ident $fallible:ident $function:ident $doc:literal;)*) => {$(
        #[doc = concat!($doc, " Panics if the shapes do not broadcast.")]
        #[track_caller]
        pub fn $method<R: Operand<E, D>>(self, other: R) -> Tensor<Broadcasted<S, R::Shape>, E, D>
        where
            E: Numeric,
            S: Broadcast<R::Shape>,
        {
            or_panic(self.$fallible(other))
        }

        #[doc = concat!("[`Tensor::", stringify!($method), "`], with an error where that panics.")]
        pub fn $fallible<R: Operand<E, D>>(self, other: R) -> Result<Tensor<Broadcasted<S, R::Shape>, E, D>>
        where
            E: Numeric,
            S: Broadcast<R::Shape>,
        {
            self.binary(stringify!($method), Binary::$function, other.into_argument()?)
        }
    )*};
}

macro_rules! comparisons {
    ($($method:ident $fallible:ident $comparison:ident $symbol:literal;)*) => {$(
        #[doc = concat!("`self ", $symbol, " other`, element by element. Panics if the shapes do not broadcast.")]
        #[track_caller]
        pub fn $method<R: Operand<E, D>>(&self, other: R) -> Tensor<Broadcasted<S, R::Shape>, bool, D>
        where
            S: Broadcast<R::Shape>,
        {
            or_panic(self.$fallible(other))
        }

        #[doc = concat!("[`Tensor::", stringify!($method), "`], with an error where that panics.")]
        pub fn $fallible<R: Operand<E, D>>(&self, other: R) -> Result<Tensor<Broadcasted<S, R::Shape>, bool, D>>
        where
            S: Broadcast<R::Shape>,
        {
            let arguments = vec![self.lend(), other.into_argument()?];
            Ok(self.result(self.eager(stringify!($method)).elementwise(&Comparison::$comparison, arguments)?))
        }
    )*};
}

impl<S: Shape, E: Element, D: Device> Tensor<S, E, D> {
    functions! {
        pow try_pow Pow "Each element to the power of `other`.";
        minimum try_minimum Min "The lesser of each pair, or NaN if either is.";
        maximum try_maximum Max "The greater of each pair, or NaN if either is.";
    }

    comparisons! {
        equal try_equal Equal "==";
        not_equal try_not_equal NotEqual "!=";
        less try_less Less "<";
        less_equal try_less_equal LessOrEqual "<=";
        greater try_greater Greater ">";
        greater_equal try_greater_equal GreaterOrEqual ">=";
    }
}
