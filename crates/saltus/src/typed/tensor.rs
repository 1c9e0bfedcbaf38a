//! The typed tensor, and the ways out of it.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use super::device::whole_cpu;
use super::eager::{Eager, describe, or_panic};
use super::operand::Argument;
use super::{Const, Device, HasAxis, Primitive, Scalar, Shape, Size, With};
use crate::ops::math::Cast;
use crate::{Cpu, DType, Element, Error, Input, Result, Value};

/// A tensor of shape `S`, with elements of type `E`, on a device of type `D`.
///
/// Cloning is cheap: clones and views share storage, and nothing changes elements that another tensor can see.
/// Elementwise methods take `self`, and write over its buffer if nothing shares it. The others borrow.
pub struct Tensor<S, E = f32, D = Cpu> {
    pub(super) raw: crate::Tensor,
    device: D,
    types: PhantomData<fn() -> (S, E)>,
}

impl<S: Shape, E: Element, D: Device> Tensor<S, E, D> {
    /// Gives `raw` types that it is known to have.
    #[inline]
    pub(super) fn trusting(raw: crate::Tensor, device: D) -> Self {
        debug_assert!(check(&raw, S::SIZES, E::DTYPE, device.location()).is_ok(), "{raw:?} is not {:?}", S::SIZES);
        Self { raw, device, types: PhantomData }
    }

    /// A result on this tensor's device, with types that it is known to have.
    #[inline]
    pub(super) fn result<T: Shape, F: Element>(&self, raw: crate::Tensor) -> Tensor<T, F, D> {
        Tensor::trusting(raw, self.device.clone())
    }

    #[inline]
    pub(super) fn eager(&self, name: &'static str) -> Eager<'_> {
        Eager::new(name, &self.device)
    }

    #[inline]
    pub(super) fn lend(&self) -> Argument<'_> {
        Argument::Tensor(Cow::Borrowed(&self.raw), S::SIZES)
    }

    /// Hands the tensor over to `work`, which makes a result of the types that the caller states.
    #[inline]
    pub(super) fn give<T: Shape, F: Element>(
        self,
        name: &'static str,
        work: impl FnOnce(Eager, Argument) -> Result<crate::Tensor>,
    ) -> Result<Tensor<T, F, D>> {
        let raw = work(Eager::new(name, &self.device), Argument::Tensor(Cow::Owned(self.raw), S::SIZES))?;
        Ok(Tensor::trusting(raw, self.device))
    }

    /// Checks that an untyped tensor has these types and is on `device`. In main memory, `try_into` does the same.
    pub fn from_untyped(tensor: crate::Tensor, device: &D) -> Result<Self> {
        check(&tensor, S::SIZES, E::DTYPE, device.location())?;
        Ok(Self::trusting(tensor, device.clone()))
    }

    /// The same tensor without its types.
    pub fn untyped(&self) -> &crate::Tensor {
        &self.raw
    }

    /// The shape, as a value that other tensors can be made with.
    pub fn shape(&self) -> S {
        S::from_sizes(self.raw.shape()).expect("a tensor has the shape of its type")
    }

    /// The size of each axis.
    pub fn sizes(&self) -> S::Array {
        self.shape().sizes()
    }

    /// The size of axis `A`.
    pub fn size<const A: i64>(&self) -> usize
    where
        S: HasAxis<A>,
    {
        self.raw.shape()[S::INDEX]
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.raw.len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.raw.is_empty()
    }

    /// The device.
    pub fn device(&self) -> &D {
        &self.device
    }

    /// The tensor on `device`, copied only if its elements are elsewhere.
    pub fn to_device<G: Device>(&self, device: &G) -> Result<Tensor<S, E, G>> {
        let raw = transfer(&self.raw, self.eager("to_device"), Eager::new("to_device", device))?;
        Ok(Tensor::trusting(raw, device.clone()))
    }

    /// The tensor in main memory, to be computed on every core.
    pub fn to_cpu(&self) -> Result<Tensor<S, E>> {
        self.to_device(&whole_cpu())
    }

    /// The same tensor under another shape of the same rank, if its sizes fit that.
    pub fn into_shape<T: Shape<Array = S::Array>>(self) -> Result<Tensor<T, E, D>> {
        Tensor::from_untyped(self.raw, &self.device)
    }

    /// The same tensor with only its rank fixed.
    pub fn into_dyn(self) -> Tensor<S::Dynamic, E, D> {
        Tensor::trusting(self.raw, self.device)
    }

    /// The same tensor with a first axis of constant length. If it has another length, it is handed back.
    #[expect(clippy::result_large_err, reason = "the error is the tensor, and no larger than the result")]
    pub fn into_len<const N: usize>(self) -> Result<Tensor<With<S, 0, Const<N>>, E, D>, Self>
    where
        S: HasAxis<0>,
    {
        if self.size::<0>() == N { Ok(Tensor::trusting(self.raw, self.device)) } else { Err(self) }
    }

    /// The elements converted to `F`, much as `as` does. Whatever is not zero is `true`.
    #[track_caller]
    pub fn cast<F: Primitive>(&self) -> Tensor<S, F, D>
    where
        E: Primitive,
    {
        if F::DTYPE == E::DTYPE {
            return self.result(self.raw.clone());
        }
        self.result(or_panic(self.eager("cast").run(&Cast::to(F::DTYPE), vec![self.into()])))
    }

    /// The tensor in row-major order, copied only if it is a view with other strides.
    #[track_caller]
    pub fn contiguous(&self) -> Self {
        if self.raw.layout.is_contiguous() {
            return self.clone();
        }
        self.result(or_panic(self.eager("contiguous").copy(&self.raw, self.raw.device())))
    }

    /// A copy of the elements in row-major order.
    #[track_caller]
    pub fn to_vec(&self) -> Vec<E> {
        or_panic(self.to_cpu().and_then(|tensor| tensor.raw.to_vec()))
    }

    /// The element at `index`, unless that is out of range.
    #[track_caller]
    pub fn get(&self, index: S::Array) -> Option<E> {
        let index = index.as_ref();
        let position =
            index.iter().zip(self.raw.shape()).all(|(at, size)| at < size).then(|| self.raw.layout.position(index))?;
        Some(self.result::<(), E>(self.raw.relaid(crate::Layout::default().at_offset(position))).item())
    }
}

impl<E: Element, D: Device> Tensor<(), E, D> {
    /// The only element.
    #[track_caller]
    pub fn item(&self) -> E {
        self.to_vec().swap_remove(0)
    }
}

impl<S: Shape, E: Element> Tensor<S, E> {
    /// The elements in row-major order, unless this is a view with other strides: see [`Tensor::contiguous`].
    pub fn as_slice(&self) -> Option<&[E]> {
        self.raw.as_slice().ok()
    }

    /// The elements in row-major order, to write. They are copied first if they are shared, or have other strides.
    #[track_caller]
    pub fn as_mut_slice(&mut self) -> &mut [E] {
        if !self.raw.layout.is_contiguous() || self.raw.view_mut().is_none() {
            self.raw = or_panic(self.eager("as_mut_slice").copy(&self.raw, crate::Device::Cpu));
        }
        or_panic(self.raw.view_mut().expect("nothing shares it now").into_slice())
    }
}

fn check(tensor: &crate::Tensor, sizes: &[Size], dtype: DType, device: crate::Device) -> Result<()> {
    let misfit = || format!("expected {dtype}{sizes:?}, got {}{:?}", tensor.dtype(), tensor.shape());
    ensure!(tensor.dtype() == dtype, Type, "{}", misfit());
    ensure!(Size::admit(sizes, tensor.shape()), Shape, "{}", misfit());
    ensure!(tensor.device() == device, Device, "expected a tensor on {device}, got one on {}", tensor.device());
    Ok(())
}

fn transfer(tensor: &crate::Tensor, from: Eager, to: Eager) -> Result<crate::Tensor> {
    const CPU: crate::Device = crate::Device::Cpu;
    match (tensor.device(), to.location()) {
        (source, target) if source == target => Ok(tensor.clone()),
        (CPU, target) => to.copy(tensor, target),
        _ => transfer(&from.copy(tensor, CPU)?, from, to),
    }
}

impl<S, E, D: Clone> Clone for Tensor<S, E, D> {
    #[inline]
    fn clone(&self) -> Self {
        Self { raw: self.raw.clone(), device: self.device.clone(), types: PhantomData }
    }
}

/// Tensors are equal when their sizes and elements are. [`Tensor::equal`] compares element by element.
impl<S: Shape, T: Shape, E: Element, D: Device> PartialEq<Tensor<T, E, D>> for Tensor<S, E, D> {
    fn eq(&self, other: &Tensor<T, E, D>) -> bool {
        self.raw.shape() == other.raw.shape() && self.to_vec() == other.to_vec()
    }
}

/// Prints the elements as NumPy does: see the untyped [`Tensor`](crate::Tensor).
impl<S: Shape, E: Element, D: Device> fmt::Display for Tensor<S, E, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.to_cpu() {
            Ok(tensor) => fmt::Display::fmt(&tensor.raw, f),
            Err(_) => fmt::Display::fmt(&self.raw, f),
        }
    }
}

/// Prints the type, the sizes and the device, and then the elements.
impl<S: Shape, E: Element, D: Device> fmt::Debug for Tensor<S, E, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}{} on {}", E::DTYPE, describe(self.raw.shape(), S::SIZES), self.raw.device())?;
        fmt::Display::fmt(self, f)
    }
}

impl<S, E, D> From<Tensor<S, E, D>> for crate::Tensor {
    fn from(tensor: Tensor<S, E, D>) -> Self {
        tensor.raw
    }
}

impl<S, E, D> From<Tensor<S, E, D>> for Value {
    fn from(tensor: Tensor<S, E, D>) -> Self {
        tensor.raw.into()
    }
}

impl<'a, S, E, D> From<&'a Tensor<S, E, D>> for Input<'a> {
    fn from(tensor: &'a Tensor<S, E, D>) -> Self {
        (&tensor.raw).into()
    }
}

impl<E: Primitive, D: Device> From<Tensor<(), E, D>> for Scalar {
    fn from(tensor: Tensor<(), E, D>) -> Self {
        tensor.item().into()
    }
}

impl<S: Shape, E: Element> TryFrom<crate::Tensor> for Tensor<S, E> {
    type Error = Error;

    fn try_from(tensor: crate::Tensor) -> Result<Self> {
        Self::from_untyped(tensor, &whole_cpu())
    }
}

impl<E: Primitive> TryFrom<Scalar> for Tensor<(), E> {
    type Error = Error;

    fn try_from(scalar: Scalar) -> Result<Self> {
        crate::Tensor::from(scalar).try_into()
    }
}
