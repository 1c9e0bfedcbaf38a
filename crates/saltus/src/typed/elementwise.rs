//! Functions of one element, and choosing between elements.

use super::eager::or_panic;
use super::{Broadcast, Broadcasted, Device, Float, Numeric, Operand, Shape, Tensor};
use crate::ops::math::{Activation, Classify, Unary, Where};
use crate::{Element, Result};

macro_rules! functions {
    ($bound:ident: $($method:ident $function:expr, $doc:literal;)*) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $method(self) -> Self
        where
            E: $bound,
        {
            self.unary(stringify!($method), $function)
        }
    )*};
}

impl<S: Shape, E: Element, D: Device> Tensor<S, E, D> {
    #[inline]
    #[track_caller]
    pub(super) fn unary(self, name: &'static str, function: Unary) -> Self {
        or_panic(self.give(name, |eager, own| eager.unary(&function, own)))
    }

    functions! { Numeric:
        abs Unary::Abs, "The magnitudes.";
        sign Unary::Sign, "-1, 0 or 1, by the sign of each element.";
        square Unary::Square, "The squares.";
        relu Unary::Activation(Activation::Relu), "`max(x, 0)`.";
    }

    functions! { Float:
        sqrt Unary::Sqrt, "The square roots.";
        recip Unary::Reciprocal, "`1 / x`.";
        floor Unary::Floor, "Rounds down.";
        ceil Unary::Ceil, "Rounds up.";
        round Unary::Round, "Rounds to the nearest whole number, ties to even.";
        exp Unary::Exp, "`e^x`.";
        exp_m1 Unary::Expm1, "`e^x - 1`, accurate near zero.";
        ln Unary::Log, "The natural logarithms.";
        ln_1p Unary::Log1p, "`ln(1 + x)`, accurate near zero.";
        erf Unary::Erf, "The error function.";
        sin Unary::Sin, "The sines.";
        cos Unary::Cos, "The cosines.";
        tan Unary::Tan, "The tangents.";
        asin Unary::Asin, "The inverse sines.";
        acos Unary::Acos, "The inverse cosines.";
        atan Unary::Atan, "The inverse tangents.";
        sinh Unary::Sinh, "The hyperbolic sines.";
        cosh Unary::Cosh, "The hyperbolic cosines.";
        tanh Unary::Activation(Activation::Tanh), "The hyperbolic tangents.";
        sigmoid Unary::Activation(Activation::Sigmoid), "`1 / (1 + e^-x)`.";
        silu Unary::Activation(Activation::Silu), "`x · sigmoid(x)`.";
        gelu Unary::Activation(Activation::Gelu), "`x · (1 + erf(x / √2)) / 2`.";
        hard_swish Unary::Activation(Activation::HardSwish), "`x · clamp(x / 6 + 1/2, 0, 1)`.";
        softplus Unary::Softplus, "`ln(1 + e^x)`.";
        mish Unary::Mish, "`x · tanh(softplus(x))`.";
    }

    /// `x`, times `slope` where it is negative.
    #[track_caller]
    pub fn leaky_relu(self, slope: f32) -> Self
    where
        E: Float,
    {
        self.unary("leaky_relu", Unary::Activation(Activation::LeakyRelu(slope)))
    }

    /// Raises elements to `low`, and then lowers them to `high`.
    #[track_caller]
    pub fn clamp(self, low: E, high: E) -> Self
    where
        E: Numeric,
    {
        self.maximum(low).minimum(high)
    }

    /// Where the elements are NaN.
    #[track_caller]
    pub fn is_nan(&self) -> Tensor<S, bool, D>
    where
        E: Float,
    {
        self.result(or_panic(self.eager("is_nan").run(&Classify::Nan, vec![self.into()])))
    }

    /// Where the elements are infinite, of either sign.
    #[track_caller]
    pub fn is_infinite(&self) -> Tensor<S, bool, D>
    where
        E: Float,
    {
        let op = Classify::Infinite { positive: true, negative: true };
        self.result(or_panic(self.eager("is_infinite").run(&op, vec![self.into()])))
    }

    /// Takes `value` where `mask` is true. Both must broadcast to this tensor's sizes.
    pub fn masked_fill<M: Shape, R: Operand<E, D>>(self, mask: &Tensor<M, bool, D>, value: R) -> Result<Self>
    where
        S: Broadcast<M> + Broadcast<R::Shape>,
    {
        let (mask, value) = (mask.lend(), value.into_argument()?);
        self.give("masked_fill", |eager, own| {
            eager.check_stretches(mask.shape(), own.shape())?;
            eager.check_stretches(value.shape(), own.shape())?;
            eager.elementwise(&Where, vec![mask, value, own])
        })
    }
}

impl<S: Shape, D: Device> Tensor<S, bool, D> {
    /// Takes `if_true` where this mask is true, and `if_false` elsewhere. All three broadcast.
    #[doc(alias = "where")]
    #[expect(clippy::type_complexity, reason = "it says how the shapes combine")]
    pub fn choose<T: Shape + Broadcast<R::Shape>, E: Element, R: Operand<E, D>>(
        &self,
        if_true: &Tensor<T, E, D>,
        if_false: R,
    ) -> Result<Tensor<Broadcasted<S, Broadcasted<T, R::Shape>>, E, D>>
    where
        S: Broadcast<Broadcasted<T, R::Shape>>,
    {
        let arguments = vec![self.lend(), if_true.lend(), if_false.into_argument()?];
        Ok(self.result(self.eager("choose").elementwise(&Where, arguments)?))
    }
}
