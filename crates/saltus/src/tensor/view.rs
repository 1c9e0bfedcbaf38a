//! Borrowed tensors, and the step from them to the kernels' typed views.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

use saltus_kernels::{Cpu, Layout, View, ViewMut};

use super::owned::check_len;
use super::{DType, Device, Element, Storage, Tensor};
use crate::Result;

/// A borrowed tensor to read. Dereferences to its [`Layout`].
#[derive(Clone)]
pub struct TensorView<'a> {
    base: *const u8,
    dtype: DType,
    device: Device,
    layout: Cow<'a, Layout>,
    owner: Option<&'a Arc<Storage>>,
}

/// A borrowed tensor to write. Dereferences to its [`Layout`].
pub struct TensorMut<'a> {
    base: *mut u8,
    dtype: DType,
    device: Device,
    layout: Cow<'a, Layout>,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: a shared borrow of elements, all of which are `Send + Sync`.
unsafe impl Send for TensorView<'_> {}
// SAFETY: as above.
unsafe impl Sync for TensorView<'_> {}
// SAFETY: an exclusive borrow of elements, all of which are `Send`.
unsafe impl Send for TensorMut<'_> {}

macro_rules! common_methods {
    ($view:ident) => {
        impl Deref for $view<'_> {
            type Target = Layout;

            #[inline]
            fn deref(&self) -> &Layout {
                &self.layout
            }
        }

        impl std::fmt::Debug for $view<'_> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{}{:?}", self.dtype, self.shape())
            }
        }

        impl $view<'_> {
            /// The element type.
            #[inline]
            pub fn dtype(&self) -> DType {
                self.dtype
            }

            /// Where the elements are.
            #[inline]
            pub fn device(&self) -> Device {
                self.device
            }

            /// The address of the first element on its device.
            #[inline]
            pub fn address(&self) -> *mut u8 {
                self.base.wrapping_add(self.offset() * self.dtype.size()) as *mut u8
            }

            /// `len` entries of `axis`, from `start`.
            pub fn narrowed(mut self, axis: usize, start: usize, len: usize) -> Self {
                self.layout = Cow::Owned(self.layout.narrow(axis, start, len));
                self
            }

            /// The axes in this order.
            pub(crate) fn permuted(mut self, axes: &[usize]) -> Self {
                self.layout = Cow::Owned(self.layout.permute(axes));
                self
            }

            /// Entry `index` of `axis`, without that axis.
            pub fn selected(mut self, axis: usize, index: usize) -> Self {
                self.layout = Cow::Owned(self.layout.select(axis, index));
                self
            }

            #[inline]
            fn check<T: Element>(&self, reinterpret: bool) -> Result<()> {
                let same_width = || T::DTYPE != DType::Bool && T::DTYPE.carrier() == self.dtype.carrier();
                let fits = T::DTYPE == self.dtype || reinterpret && same_width();
                if fits && self.device == Device::Cpu { Ok(()) } else { Err(self.refusal(T::DTYPE, fits)) }
            }

            /// Apart from [`Self::check`], of which there are hundreds of copies.
            #[cold]
            #[inline(never)]
            fn refusal(&self, wanted: DType, fits: bool) -> crate::Error {
                match fits {
                    false => error!(Type, "expected {wanted} elements, got {}", self.dtype),
                    true => error!(Device, "the tensor is on {}: move it to the CPU", self.device),
                }
            }

            /// The number of elements, if they lie in row-major order.
            #[inline(never)]
            fn packed_len(&self) -> Result<usize> {
                ensure!(self.is_contiguous(), Shape, "the tensor is not row-major: make it contiguous first");
                Ok(self.len())
            }

            fn byte_len(&self) -> Result<usize> {
                ensure!(self.dtype != DType::String, Type, "strings have no plain bytes");
                if self.device != Device::Cpu {
                    return Err(self.refusal(self.dtype, true));
                }
                Ok(self.packed_len()? * self.dtype.size())
            }
        }
    };
}

common_methods!(TensorView);
common_methods!(TensorMut);

impl<'a> TensorView<'a> {
    /// Borrows `elements` as a row-major tensor.
    pub fn new<T: Element>(elements: &'a [T], shape: &[usize]) -> Result<Self> {
        let layout = Cow::Owned(check_len(shape, elements.len())?);
        // SAFETY: the layout covers exactly the borrowed slice.
        Ok(unsafe { Self::from_raw(elements.as_ptr().cast(), T::DTYPE, layout, Device::Cpu) })
    }

    /// # Safety
    /// `base` is aligned and not null, and for `'a` every element that `layout` places from it is a valid,
    /// unchanging `dtype` on `device`.
    #[inline]
    pub unsafe fn from_raw(base: *const u8, dtype: DType, layout: Cow<'a, Layout>, device: Device) -> Self {
        Self { base, dtype, device, layout, owner: None }
    }

    /// Names the storage that the base address is the start of, or forgets it.
    #[inline]
    pub(crate) fn owned_by(self, owner: Option<&'a Arc<Storage>>) -> Self {
        Self { owner, ..self }
    }

    /// The elements as their own type.
    #[inline]
    pub fn typed<T: Element>(&self) -> Result<View<'a, T>> {
        self.cast_view(false)
    }

    /// The elements as another type of the same width: see `dispatch_width!`.
    #[inline]
    pub fn bits<T: Element>(&self) -> Result<View<'a, T>> {
        self.cast_view(true)
    }

    #[inline]
    fn cast_view<T: Element>(&self, reinterpret: bool) -> Result<View<'a, T>> {
        self.check::<T>(reinterpret)?;
        // SAFETY: the elements are in main memory, and are valid as `T`.
        Ok(unsafe { View::from_raw(self.base.cast(), self.shared_layout()) })
    }

    /// A clone that copies out of line, since nearly all layouts are borrowed and there are hundreds of callers.
    #[inline]
    fn shared_layout(&self) -> Cow<'a, Layout> {
        match &self.layout {
            Cow::Borrowed(layout) => Cow::Borrowed(layout),
            Cow::Owned(layout) => Cow::Owned(Layout::new(layout.shape(), layout.strides(), layout.offset())),
        }
    }

    /// The elements in row-major order, which they must lie in.
    #[inline]
    pub fn as_slice<T: Element>(&self) -> Result<&'a [T]> {
        self.cast_slice(false)
    }

    /// [`TensorView::bits`] in row-major order, which they must lie in.
    pub fn as_bits<T: Element>(&self) -> Result<&'a [T]> {
        self.cast_slice(true)
    }

    #[inline]
    fn cast_slice<T: Element>(&self, reinterpret: bool) -> Result<&'a [T]> {
        self.check::<T>(reinterpret)?;
        // SAFETY: these are exactly the elements, which are in main memory and valid as `T`.
        Ok(unsafe { std::slice::from_raw_parts(self.address().cast(), self.packed_len()?) })
    }

    /// The bytes of a row-major tensor.
    pub fn as_bytes(&self) -> Result<&'a [u8]> {
        let len = self.byte_len()?;
        // SAFETY: these are exactly the elements, which are plain data in main memory.
        Ok(unsafe { std::slice::from_raw_parts(self.address(), len) })
    }

    /// The elements of an integer or boolean tensor, widened: for indices, axes and sizes.
    pub fn to_i64s(&self) -> Result<Vec<i64>> {
        ensure!(self.dtype.is_integer() || self.dtype == DType::Bool, Type, "expected integers, got {}", self.dtype);
        self.to_tensor(Cpu::serial())?.cast(DType::I64, Cpu::serial())?.to_vec()
    }

    /// The elements of a numeric tensor, widened: for scales and other parameters.
    pub fn to_f64s(&self) -> Result<Vec<f64>> {
        ensure!(self.dtype != DType::String, Type, "expected numbers, got strings");
        self.to_tensor(Cpu::serial())?.cast(DType::F64, Cpu::serial())?.to_vec()
    }

    /// A tensor on the same storage, unless the elements are only lent.
    pub fn shared(&self) -> Option<Tensor> {
        Some(Tensor { storage: self.owner?.clone(), dtype: self.dtype, layout: self.layout.as_ref().clone() })
    }

    /// An owned tensor: on the same storage if there is one, or else a row-major copy.
    pub fn to_tensor(&self, cpu: Cpu) -> Result<Tensor> {
        let copied = || Tensor::build(self.dtype, Layout::contiguous(self.shape()), |output| copy(cpu, self, output));
        self.shared().map_or_else(copied, Ok)
    }
}

impl<'a> TensorMut<'a> {
    /// Borrows `elements` as a row-major tensor.
    pub fn new<T: Element>(elements: &'a mut [T], shape: &[usize]) -> Result<Self> {
        let layout = Cow::Owned(check_len(shape, elements.len())?);
        // SAFETY: the layout covers exactly the borrowed slice.
        Ok(unsafe { Self::from_raw(elements.as_mut_ptr().cast(), T::DTYPE, layout, Device::Cpu) })
    }

    /// # Safety
    /// `base` is aligned and not null, and for `'a` every element that `layout` places from it is a distinct
    /// `dtype` on `device` that nothing else uses.
    #[inline]
    pub unsafe fn from_raw(base: *mut u8, dtype: DType, layout: Cow<'a, Layout>, device: Device) -> Self {
        Self { base, dtype, device, layout, borrow: PhantomData }
    }

    /// The same elements for a shorter time.
    pub fn reborrow(&mut self) -> TensorMut<'_> {
        TensorMut { layout: Cow::Borrowed(&self.layout), ..*self }
    }

    /// The same elements, to read.
    pub fn view(&self) -> TensorView<'_> {
        let layout = Cow::Borrowed(&*self.layout);
        TensorView { base: self.base, dtype: self.dtype, device: self.device, layout, owner: None }
    }

    /// The elements as their own type.
    #[inline]
    pub fn typed<T: Element>(self) -> Result<ViewMut<'a, T>> {
        self.cast_view(false)
    }

    /// The elements as another type of the same width. What is written must be valid as their own type.
    #[inline]
    pub(crate) fn bits<T: Element>(self) -> Result<ViewMut<'a, T>> {
        self.cast_view(true)
    }

    #[inline]
    fn cast_view<T: Element>(self, reinterpret: bool) -> Result<ViewMut<'a, T>> {
        self.check::<T>(reinterpret)?;
        // SAFETY: the elements are in main memory and valid as `T`, and this view is used up.
        Ok(unsafe { ViewMut::from_raw(self.base.cast(), self.layout) })
    }

    /// The elements in row-major order, which they must lie in.
    #[inline]
    pub fn into_slice<T: Element>(self) -> Result<&'a mut [T]> {
        self.cast_slice(false)
    }

    /// [`TensorMut::bits`] in row-major order, which they must lie in.
    pub(crate) fn into_bits<T: Element>(self) -> Result<&'a mut [T]> {
        self.cast_slice(true)
    }

    #[inline]
    fn cast_slice<T: Element>(self, reinterpret: bool) -> Result<&'a mut [T]> {
        self.check::<T>(reinterpret)?;
        // SAFETY: these are exactly the elements, which are in main memory and valid as `T`, and this view is used up.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.address().cast(), self.packed_len()?) })
    }

    pub(crate) fn into_bytes(self) -> Result<&'a mut [u8]> {
        let len = self.byte_len()?;
        // SAFETY: these are exactly the elements, which are plain data in main memory, and this view is used up.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.address(), len) })
    }
}

/// Copies between tensors of one shape and element type in main memory, whatever their strides.
pub fn copy(cpu: Cpu, from: &TensorView, to: TensorMut) -> Result<()> {
    ensure!(from.dtype == to.dtype, Type, "cannot copy {from:?} into {to:?}");
    ensure!(from.shape() == to.shape(), Shape, "cannot copy {from:?} into {to:?}");
    dispatch_width!(from.dtype, T => saltus_kernels::copy::copy::<T>(cpu, from.bits()?, to.bits()?));
    Ok(())
}
