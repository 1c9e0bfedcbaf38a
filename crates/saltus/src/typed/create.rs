//! Constructors. New tensors are in main memory; [`Tensor::to_device`] moves them.

use std::ops::Range;

use super::device::whole_cpu;
use super::eager::{Eager, or_panic, repeated};
use super::{Const, Dyn, Float, IntoShape, Numeric, Primitive, Scalar, Shape, Tensor};
use crate::ops::index;
use crate::ops::random::{Distribution, Random};
use crate::{DType, Element, Input, Result};

impl<S: Shape, E: Element> Tensor<S, E> {
    fn new(raw: crate::Tensor) -> Self {
        Self::trusting(raw, whole_cpu())
    }

    /// Takes over `elements`, which are in row-major order and must be as many as the shape has.
    pub fn from_vec(shape: impl IntoShape<Shape = S>, elements: Vec<E>) -> Result<Self> {
        crate::Tensor::new(elements, shape.into_shape().sizes().as_ref()).map(Self::new)
    }

    /// As [`Tensor::from_vec`], with a copy of `elements`.
    pub fn from_slice(shape: impl IntoShape<Shape = S>, elements: &[E]) -> Result<Self> {
        Self::from_vec(shape, elements.to_vec())
    }

    /// Calls `element` with each index, in row-major order.
    pub fn from_fn(shape: impl IntoShape<Shape = S>, mut element: impl FnMut(S::Array) -> E) -> Self {
        let mut tensor = Self::zeros(shape);
        let (sizes, mut index) = (tensor.sizes(), S::Array::default());
        for place in tensor.as_mut_slice() {
            *place = element(index);
            for (at, &size) in index.as_mut().iter_mut().zip(sizes.as_ref()).rev() {
                *at = if *at + 1 == size { 0 } else { *at + 1 };
                if *at != 0 {
                    break;
                }
            }
        }
        tensor
    }

    /// A tensor of zeros, of `false`, or of empty strings.
    #[track_caller]
    pub fn zeros(shape: impl IntoShape<Shape = S>) -> Self {
        Self::new(or_panic(crate::Tensor::zeros(E::DTYPE, shape.into_shape().sizes().as_ref())))
    }

    /// A tensor to assign to. Its elements are those of [`Tensor::zeros`]: no memory is ever shown unwritten.
    #[track_caller]
    pub fn empty(shape: impl IntoShape<Shape = S>) -> Self {
        Self::zeros(shape)
    }

    /// A tensor of ones, or of `true`.
    #[track_caller]
    pub fn ones(shape: impl IntoShape<Shape = S>) -> Self
    where
        E: Primitive,
    {
        let one = or_panic(Scalar::one(E::DTYPE));
        Self::new(or_panic(filled(one.into(), shape.into_shape().sizes().as_ref())))
    }

    /// A tensor with `value` everywhere.
    #[track_caller]
    pub fn full(shape: impl IntoShape<Shape = S>, value: E) -> Self {
        Self::new(or_panic(filled(crate::Tensor::scalar(value), shape.into_shape().sizes().as_ref())))
    }

    /// Draws evenly from `range`. One seed gives the same elements at any number of threads.
    #[track_caller]
    pub fn random_uniform(shape: impl IntoShape<Shape = S>, range: Range<f32>, seed: u32) -> Self
    where
        E: Float,
    {
        let distribution = Distribution::Uniform { low: range.start, high: range.end };
        Self::new(or_panic(random(distribution, E::DTYPE, shape.into_shape().sizes().as_ref(), seed)))
    }

    /// Draws from the normal distribution with mean 0 and deviation 1. The seed is as in [`Tensor::random_uniform`].
    #[track_caller]
    pub fn random_normal(shape: impl IntoShape<Shape = S>, seed: u32) -> Self
    where
        E: Float,
    {
        let distribution = Distribution::Normal { mean: 0.0, deviation: 1.0 };
        Self::new(or_panic(random(distribution, E::DTYPE, shape.into_shape().sizes().as_ref(), seed)))
    }
}

impl<E: Element> Tensor<(), E> {
    /// A tensor of rank 0.
    pub fn scalar(value: E) -> Self {
        Self::new(crate::Tensor::scalar(value))
    }
}

impl<E: Numeric> Tensor<(Dyn,), E> {
    /// The numbers from the start of `range` up to its end, which is left out, `step` apart.
    pub fn range(range: Range<E>, step: E) -> Result<Self> {
        counted([range.start, range.end, step].map(Into::into)).map(Self::new)
    }
}

fn filled(value: crate::Tensor, shape: &[usize]) -> Result<crate::Tensor> {
    Eager::new("full", &whole_cpu()).copy(&repeated(value, shape), crate::Device::Cpu)
}

fn random(distribution: Distribution, dtype: DType, shape: &[usize], seed: u32) -> Result<crate::Tensor> {
    let op = Random { distribution, dtype: if dtype.is_half() { DType::F32 } else { dtype }, seed: Some(seed) };
    let (cpu, template) = (whole_cpu(), repeated(crate::Tensor::scalar(false), shape));
    Eager::new("random", &cpu).run(&op, vec![template.into()])?.cast(dtype, cpu)
}

fn counted(parameters: [Scalar; 3]) -> Result<crate::Tensor> {
    let (cpu, dtype) = (whole_cpu(), parameters[0].dtype());
    let wide = if dtype.is_float() { dtype } else { DType::I64 };
    let input = |parameter: &Scalar| Ok(Input::from(crate::Tensor::from(parameter.cast(wide)?)));
    Eager::new("range", &cpu).run(&index::Range, parameters.iter().map(input).collect::<Result<_>>()?)?.cast(dtype, cpu)
}

/// Zeros, for a shape whose sizes are all constant.
impl<S: Shape + Default + IntoShape<Shape = S>, E: Element> Default for Tensor<S, E> {
    fn default() -> Self {
        Self::zeros(S::default())
    }
}

impl<E: Primitive> From<E> for Tensor<(), E> {
    fn from(value: E) -> Self {
        Self::scalar(value)
    }
}

impl From<isize> for Tensor<(), i64> {
    fn from(value: isize) -> Self {
        Self::scalar(value as i64)
    }
}

impl<E: Element> From<Vec<E>> for Tensor<(Dyn,), E> {
    fn from(elements: Vec<E>) -> Self {
        Self::new(crate::Tensor::vector(elements))
    }
}

impl<E: Element> From<&[E]> for Tensor<(Dyn,), E> {
    fn from(elements: &[E]) -> Self {
        elements.to_vec().into()
    }
}

impl<E: Element> FromIterator<E> for Tensor<(Dyn,), E> {
    fn from_iter<I: IntoIterator<Item = E>>(elements: I) -> Self {
        Vec::from_iter(elements).into()
    }
}

macro_rules! from_arrays {
    ($($array:ty: $($size:ident)* $(, $flatten:ident)*;)*) => {$(
        impl<E: Element, $(const $size: usize),*> From<$array> for Tensor<($(Const<$size>,)*), E> {
            fn from(array: $array) -> Self {
                or_panic(Self::from_vec(($(Const::<$size>,)*), Vec::from(array)$(.$flatten())*))
            }
        }
    )*};
}

from_arrays! {
    [E; A]: A;
    [[E; B]; A]: A B, into_flattened;
    [[[E; C]; B]; A]: A B C, into_flattened, into_flattened;
    [[[[E; D]; C]; B]; A]: A B C D, into_flattened, into_flattened, into_flattened;
}
