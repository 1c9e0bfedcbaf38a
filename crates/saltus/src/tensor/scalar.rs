//! One value whose type is chosen at run time.

use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

use half::{bf16, f16};
use saltus_kernels::{Cpu, Layout};

use super::{DType, Device, Element, Tensor, TensorMut, TensorView, convert};
use crate::{Error, Result};

static RANK_ZERO: LazyLock<Layout> = LazyLock::new(Layout::default);

/// A number or a `bool` whose type is chosen at run time. It is a value of rank 0, and lives without the heap.
///
/// `{}` prints the value, and `{:#}` and `{:?}` print its type too. All honour width and precision. Scalars are equal
/// when their types and values are.
///
/// ```
/// use saltus::{DType, Scalar};
///
/// let half = Scalar::from(0.5f32);
/// assert_eq!((half.dtype(), half.size()), (DType::F32, 4));
/// assert_eq!(format!("{half:6.2} {half:#}"), "  0.50 float32(0.5)");
/// assert_eq!(Scalar::one(DType::I64)?, Scalar::from(1isize));
/// # Ok::<(), saltus::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Scalar {
    /// Never [`DType::String`].
    dtype: DType,
    /// Starts with the element as it lies in a tensor.
    bits: u64,
}

impl Scalar {
    /// Zero, or `false`. Strings and `float8_e8m0fnu` have none.
    pub fn zero(dtype: DType) -> Result<Self> {
        ensure!(dtype != DType::F8E8M0, Type, "{dtype} has no zero");
        Self::from(false).cast(dtype)
    }

    /// One, or `true`. Strings have none.
    pub fn one(dtype: DType) -> Result<Self> {
        Self::from(true).cast(dtype)
    }

    #[inline]
    fn from_bytes(dtype: DType, bytes: &[u8]) -> Self {
        let mut bits = 0u64;
        bytemuck::bytes_of_mut(&mut bits)[..bytes.len()].copy_from_slice(bytes);
        Self { dtype, bits }
    }

    /// The type.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.dtype.size()
    }

    /// The shape, which has no axes.
    pub fn shape(&self) -> &'static [usize] {
        &[]
    }

    /// The value as it lies in memory, aligned for its type: for a copy to a device.
    pub fn as_bytes(&self) -> &[u8] {
        &bytemuck::bytes_of(&self.bits)[..self.size()]
    }

    /// Lends the value as a tensor of rank 0, with one element.
    #[inline]
    pub fn view(&self) -> TensorView<'_> {
        // SAFETY: the bits start with one aligned, valid element.
        unsafe {
            TensorView::from_raw((&raw const self.bits).cast(), self.dtype, Cow::Borrowed(&RANK_ZERO), Device::Cpu)
        }
    }

    /// The value, if it is a `T`.
    pub fn get<T: Element>(&self) -> Result<T> {
        Ok(self.view().as_slice::<T>()?[0].clone())
    }

    /// The value converted to `dtype`, as ONNX's Cast does by default.
    pub fn cast(self, dtype: DType) -> Result<Self> {
        ensure!(dtype != DType::String, Type, "a scalar cannot be a string");
        let mut bits = 0u64;
        // SAFETY: the bits are aligned, and have room for one element of any type but a string.
        let target =
            unsafe { TensorMut::from_raw((&raw mut bits).cast(), dtype, Cow::Borrowed(&RANK_ZERO), Device::Cpu) };
        convert(Cpu::serial(), &self.view(), target)?;
        Ok(Self { dtype, bits })
    }

    /// The value as an `f64`, which rounds only the largest 64-bit integers.
    pub fn to_f64(self) -> f64 {
        self.widened()
    }

    fn widened<T: Element>(self) -> T {
        self.cast(T::DTYPE).and_then(|wide| wide.get()).expect("every scalar converts to every number")
    }
}

macro_rules! from_numbers {
    ($($type:ty)*) => {$(
        impl From<$type> for Scalar {
            #[inline]
            fn from(value: $type) -> Self {
                Self::from_bytes(<$type>::DTYPE, bytemuck::bytes_of(&value))
            }
        }
    )*};
}

from_numbers!(bool f16 bf16 f32 f64 i8 i16 i32 i64 u8 u16 u32 u64);

/// Held as an `i64`.
impl From<isize> for Scalar {
    fn from(value: isize) -> Self {
        (value as i64).into()
    }
}

/// Held as a `u64`.
impl From<usize> for Scalar {
    fn from(value: usize) -> Self {
        (value as u64).into()
    }
}

impl From<Scalar> for Tensor {
    fn from(scalar: Scalar) -> Self {
        Self::from_bytes(scalar.dtype, &[], scalar.as_bytes()).expect("the bytes are one element")
    }
}

/// The only element of a tensor in main memory, whatever its rank.
impl TryFrom<&Tensor> for Scalar {
    type Error = Error;

    fn try_from(tensor: &Tensor) -> Result<Self> {
        ensure!(tensor.len() == 1, Shape, "a scalar is one element, but the shape is {:?}", tensor.shape());
        Ok(Self::from_bytes(tensor.dtype(), tensor.view().as_bytes()?))
    }
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        self.dtype == other.dtype
            && if self.dtype.is_float() { self.to_f64() == other.to_f64() } else { self.bits == other.bits }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.alternate() { fmt::Debug::fmt(self, f) } else { self.write_value(f) }
    }
}

impl fmt::Debug for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}(", self.dtype)?;
        self.write_value(f)?;
        f.write_str(")")
    }
}

impl Scalar {
    fn write_value(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.dtype {
            // A precision would cut the word short.
            DType::Bool if f.precision().is_some() => write!(f, "{:1$}", self.bits != 0, f.width().unwrap_or(0)),
            DType::Bool => fmt::Display::fmt(&(self.bits != 0), f),
            DType::U64 => fmt::Display::fmt(&self.bits, f),
            DType::F64 => fmt::Display::fmt(&self.to_f64(), f),
            float if float.is_float() => fmt::Display::fmt(&self.widened::<f32>(), f),
            _ => fmt::Display::fmt(&self.widened::<i64>(), f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_but_strings_has_a_one_that_survives_a_tensor() {
        for &dtype in DType::ALL.iter().filter(|&&dtype| dtype != DType::String) {
            let one = Scalar::one(dtype).unwrap();
            assert_eq!((one.dtype(), one.as_bytes().len(), one.to_f64()), (dtype, dtype.size(), 1.0));
            assert_eq!(Scalar::try_from(&Tensor::from(one)).unwrap(), one);
            assert_eq!(Scalar::zero(dtype).ok().map(Scalar::to_f64), (dtype != DType::F8E8M0).then_some(0.0));
        }
        assert!(Scalar::zero(DType::String).is_err());
        assert!(Scalar::try_from(&Tensor::vector([1, 2])).is_err());
        assert!(Scalar::try_from(&Tensor::scalar(String::new())).is_err());
    }

    #[test]
    fn values_keep_their_types() {
        assert_eq!(Scalar::from(-3isize).get::<i64>().unwrap(), -3);
        assert!(Scalar::from(1u8).get::<bool>().is_err());
        assert_eq!(Scalar::from(258u16).as_bytes(), 258u16.to_ne_bytes());
        assert_ne!(Scalar::from(1i32), Scalar::from(1i64));
        assert_ne!(Scalar::from(f32::NAN), Scalar::from(f32::NAN));
    }

    #[test]
    fn formatting_honours_width_and_precision() {
        let (third, truth) = (Scalar::from(1.0 / 3.0), Scalar::from(true));
        assert_eq!(format!("{third:+8.3}|{third:#.1}|{truth:>5}|{truth:.1}"), "  +0.333|float64(0.3)| true|true");
        assert_eq!(
            format!("{:04} {:?}", Scalar::from(-7i8), Scalar::from(u64::MAX)),
            "-007 uint64(18446744073709551615)"
        );
    }
}
