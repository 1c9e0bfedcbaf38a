//! What can stand on the right of an operator.

use std::borrow::Cow;

use super::{Device, Primitive, SameDevice, SameElement, Scalar, Shape, Size, Tensor};
use crate::{DType, Element, Input, Result, TensorView};

/// What can be combined with a tensor of `E` on `D`: such a tensor, a reference to one, an `E`, or a [`Scalar`].
///
/// A tensor passed by value gives its buffer to the result, if nothing else shares it. A `Scalar` is converted to `E`,
/// which is an error if that is an integer or `bool` and cannot hold its value.
#[diagnostic::on_unimplemented(
    message = "cannot combine a tensor of `{E}` with `{Self}`",
    label = "expected a tensor of `{E}`, or one `{E}`"
)]
pub trait Operand<E, D> {
    /// Its shape, which is `()` for a single value.
    type Shape: Shape;
    /// `E`. An operator that bounds this, and not `E`, gets to explain why it does not apply.
    type Element;

    #[doc(hidden)]
    fn into_argument<'a>(self) -> Result<Argument<'a>>
    where
        Self: 'a;
}

impl<S: Shape, E: SameElement<F>, D: SameDevice<G>, F: Element, G: Device> Operand<E, D> for Tensor<S, F, G> {
    type Shape = S;
    type Element = E;

    #[inline]
    fn into_argument<'a>(self) -> Result<Argument<'a>> {
        Ok(Argument::Tensor(Cow::Owned(self.raw), S::SIZES))
    }
}

impl<S: Shape, E: SameElement<F>, D: SameDevice<G>, F: Element, G: Device> Operand<E, D> for &Tensor<S, F, G> {
    type Shape = S;
    type Element = E;

    #[inline]
    fn into_argument<'a>(self) -> Result<Argument<'a>>
    where
        Self: 'a,
    {
        Ok(self.lend())
    }
}

#[diagnostic::do_not_recommend]
impl<E: Primitive, D> Operand<E, D> for E {
    type Shape = ();
    type Element = E;

    #[inline]
    fn into_argument<'a>(self) -> Result<Argument<'a>> {
        Ok(Argument::Scalar(self.into()))
    }
}

#[diagnostic::do_not_recommend]
impl<E: Primitive, D> Operand<E, D> for Scalar {
    type Shape = ();
    type Element = E;

    fn into_argument<'a>(self) -> Result<Argument<'a>> {
        converted(self, E::DTYPE).map(Argument::Scalar)
    }
}

fn converted(scalar: Scalar, dtype: DType) -> Result<Scalar> {
    let converted = scalar.cast(dtype)?;
    let kept = dtype.is_float() || converted.to_f64() == scalar.to_f64();
    ensure!(kept, Value, "{scalar:?} cannot be an operand of {dtype}, which does not hold it");
    Ok(converted)
}

/// An operand without its types.
pub enum Argument<'a> {
    Tensor(Cow<'a, crate::Tensor>, &'static [Size]),
    Scalar(Scalar),
}

impl Argument<'_> {
    #[inline]
    pub(super) fn view(&self) -> TensorView<'_> {
        match self {
            Self::Tensor(tensor, _) => tensor.view(),
            Self::Scalar(scalar) => scalar.view(),
        }
    }

    #[inline]
    pub(super) fn dtype(&self) -> DType {
        match self {
            Self::Tensor(tensor, _) => tensor.dtype(),
            Self::Scalar(scalar) => scalar.dtype(),
        }
    }

    /// Its sizes, and what its type says of them.
    #[inline]
    pub(super) fn shape(&self) -> (&[usize], &[Size]) {
        match self {
            Self::Tensor(tensor, sizes) => (tensor.shape(), sizes),
            Self::Scalar(_) => (&[], &[]),
        }
    }

    #[inline]
    pub(super) fn is_contiguous(&self) -> bool {
        !matches!(self, Self::Tensor(tensor, _) if !tensor.layout.is_contiguous())
    }
}

impl<'a> From<Argument<'a>> for Input<'a> {
    fn from(argument: Argument<'a>) -> Self {
        match argument {
            Argument::Tensor(Cow::Borrowed(tensor), _) => tensor.into(),
            Argument::Tensor(Cow::Owned(tensor), _) => tensor.into(),
            Argument::Scalar(scalar) => crate::Tensor::from(scalar).into(),
        }
    }
}
