//! Matrix products, softmax and normalisation.

use saltus_kernels::Dims;

use super::eager::{Eager, broadcast, or_panic};
use super::operand::Argument;
use super::{Device, Dim, Float, HasAxis, Matmul, Numeric, SameDevice, SameElement, SameSize, Scalar, Shape, Tensor};
use crate::ops::linalg::MatMul;
use crate::ops::math::{Binary, LayerNorm, Softmax, SoftmaxKind};
use crate::{DType, Element, Result};

impl<S: Shape, E: Element, D: Device> Tensor<S, E, D> {
    /// The matrix product, by NumPy's rule: leading axes broadcast, and a vector is a row on the left and a column on
    /// the right. Panics if sizes that are known only at run time do not fit.
    #[track_caller]
    pub fn matmul<T: Shape, F: Element, G: Device>(
        &self,
        other: &Tensor<T, F, G>,
    ) -> Tensor<<S as Matmul<T>>::Output, E, D>
    where
        S: Matmul<T>,
        E: Numeric + SameElement<F>,
        D: SameDevice<G>,
    {
        or_panic(self.try_matmul(other))
    }

    /// [`Tensor::matmul`], with an error where that panics.
    pub fn try_matmul<T: Shape, F: Element, G: Device>(
        &self,
        other: &Tensor<T, F, G>,
    ) -> Result<Tensor<<S as Matmul<T>>::Output, E, D>>
    where
        S: Matmul<T>,
        E: Numeric + SameElement<F>,
        D: SameDevice<G>,
    {
        Ok(self.result(multiply(self.eager("matmul"), self.lend(), other.lend())?))
    }

    /// Turns scores into shares that add up to one along axis `A`.
    #[track_caller]
    pub fn softmax<const A: i64>(&self) -> Self
    where
        S: HasAxis<A>,
        E: Float,
    {
        let op = Softmax { axis: A, kind: SoftmaxKind::Plain, flatten: false };
        self.result(or_panic(self.eager("softmax").run_checked(&op, self.lend(), None, Some(self.raw.shape()))))
    }

    /// The logarithm of [`Tensor::softmax`], which stays finite where that rounds to zero.
    #[track_caller]
    pub fn log_softmax<const A: i64>(&self) -> Self
    where
        S: HasAxis<A>,
        E: Float,
    {
        let op = Softmax { axis: A, kind: SoftmaxKind::Log, flatten: false };
        self.result(or_panic(self.eager("log_softmax").run_checked(&op, self.lend(), None, Some(self.raw.shape()))))
    }

    /// Scales each row along axis `A` to a Euclidean length of one. A row of zeros stays so.
    #[track_caller]
    pub fn normalize<const A: i64>(self) -> Self
    where
        S: HasAxis<A>,
        E: Float,
    {
        let least = if E::DTYPE == DType::F16 { half::f16::MIN_POSITIVE_SUBNORMAL.into() } else { f32::MIN_POSITIVE };
        let lengths = self.norm_keep::<A>().maximum(Scalar::from(least));
        or_panic(self.give("normalize", |eager, own| eager.binary(&Binary::Div, own, lengths.lend())))
    }

    /// `(x - mean) / sqrt(variance + epsilon) · scale + bias` along the last axis.
    pub fn layer_norm<N: Dim>(self, scale: &Tensor<(N,), E, D>, bias: &Tensor<(N,), E, D>, epsilon: f32) -> Result<Self>
    where
        S: HasAxis<-1, Size: SameSize<N>>,
        E: Float,
    {
        self.give("layer_norm", |eager, own| normalise(eager, own, scale.lend(), Some(bias.lend()), epsilon))
    }

    /// `x / sqrt(mean(x²) + epsilon) · scale` along the last axis.
    pub fn rms_norm<N: Dim>(self, scale: &Tensor<(N,), E, D>, epsilon: f32) -> Result<Self>
    where
        S: HasAxis<-1, Size: SameSize<N>>,
        E: Float,
    {
        self.give("rms_norm", |eager, own| normalise(eager, own, scale.lend(), None, epsilon))
    }
}

fn multiply(eager: Eager, a: Argument, b: Argument) -> Result<crate::Tensor> {
    let shape = product_shape(&a, &b).ok_or_else(|| eager.misfit(&[a.shape(), b.shape()], "cannot be multiplied"))?;
    eager.run_checked(&MatMul::default(), a, Some(b), Some(&shape))
}

fn product_shape(a: &Argument, b: &Argument) -> Option<Dims> {
    let [(a_batch, a_matrix), (b_batch, b_matrix)] = [a.shape(), b.shape()].map(|(sizes, kinds)| {
        let leading = sizes.len().saturating_sub(2);
        ((&sizes[..leading], &kinds[..leading]), &sizes[leading..])
    });
    let ((a_depth, rows), (b_depth, columns)) = (a_matrix.split_last()?, b_matrix.split_first()?);
    let mut shape = broadcast(&[a_batch, b_batch]).filter(|_| a_depth == b_depth)?;
    rows.iter().chain(columns).for_each(|&size| shape.push(size));
    Some(shape)
}

fn normalise(
    eager: Eager,
    x: Argument,
    scale: Argument,
    bias: Option<Argument>,
    epsilon: f32,
) -> Result<crate::Tensor> {
    let op = LayerNorm { axis: -1, epsilon, centred: bias.is_some(), keeps_sum: false };
    eager.run(&op, [x, scale].into_iter().chain(bias).map(Into::into).collect())
}
