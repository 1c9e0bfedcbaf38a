//! The untyped tensor.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use saltus_kernels::{Cpu, Layout};

use super::{DType, Device, Element, ForeignMemory, Storage, TensorMut, TensorView, convert, copy};
use crate::Result;

/// A tensor whose shape and element type are known at run time.
///
/// Cloning is cheap, and clones and views share storage. Nothing changes elements that another tensor can see.
#[derive(Clone)]
pub struct Tensor {
    pub(crate) storage: Arc<Storage>,
    pub(crate) dtype: DType,
    pub(crate) layout: Layout,
}

pub(super) fn check_len(shape: &[usize], len: usize) -> Result<Layout> {
    let layout = Layout::contiguous(shape);
    ensure!(layout.len() == len, Shape, "shape {shape:?} takes {} elements, but {len} were given", layout.len());
    Ok(layout)
}

impl Tensor {
    /// A row-major tensor that takes over `elements`.
    pub fn new<T: Element>(elements: Vec<T>, shape: &[usize]) -> Result<Self> {
        Ok(Self { layout: check_len(shape, elements.len())?, storage: Storage::from_vec(elements), dtype: T::DTYPE })
    }

    /// A tensor of rank 1.
    pub fn vector<T: Element>(elements: impl Into<Vec<T>>) -> Self {
        let elements = elements.into();
        Self { layout: Layout::contiguous(&[elements.len()]), storage: Storage::from_vec(elements), dtype: T::DTYPE }
    }

    /// A tensor of rank 0.
    pub fn scalar<T: Element>(element: T) -> Self {
        Self { layout: Layout::default(), storage: Storage::from_vec(vec![element]), dtype: T::DTYPE }
    }

    /// A row-major tensor of zero bits, or of empty strings.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::build(dtype, Layout::contiguous(shape), |output| {
            if dtype != DType::String {
                output.into_bytes()?.fill(0);
            }
            Ok(())
        })
    }

    /// A row-major copy of `bytes`, which hold elements as they lie in memory: see [`DType`].
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Self> {
        let layout = Layout::contiguous(shape);
        let needed = layout.len().saturating_mul(dtype.size());
        ensure!(needed == bytes.len(), Shape, "{dtype}{shape:?} takes {needed} bytes, but {} were given", bytes.len());
        Self::build(dtype, layout, |output| {
            let output = output.into_bytes()?;
            output.copy_from_slice(bytes);
            let unused = 8u32.saturating_sub(dtype.bits() as u32);
            match dtype {
                DType::Bool => output.iter_mut().for_each(|byte| *byte = (*byte != 0).into()),
                DType::I4 | DType::I2 => output.iter_mut().for_each(|b| *b = ((*b << unused) as i8 >> unused) as u8),
                _ if unused > 0 => output.iter_mut().for_each(|byte| *byte &= u8::MAX >> unused),
                _ => {}
            }
            Ok(())
        })
    }

    /// A tensor on memory that something else allocated.
    pub fn from_foreign(memory: Box<dyn ForeignMemory>, dtype: DType, layout: Layout) -> Result<Self> {
        ensure!(dtype != DType::String, Type, "strings cannot live in foreign memory");
        let fits = layout.span().saturating_mul(dtype.size()) <= memory.bytes();
        ensure!(fits, Shape, "{dtype}{:?} does not fit in {} bytes", layout.shape(), memory.bytes());
        Ok(Self { storage: Storage::foreign(memory), dtype, layout })
    }

    /// A new tensor, every element of which `fill` must write.
    pub(crate) fn build(dtype: DType, layout: Layout, fill: impl FnOnce(TensorMut) -> Result<()>) -> Result<Self> {
        let mut tensor = Self::unfilled(dtype, layout)?;
        fill(tensor.view_mut().expect("a new tensor is not shared"))?;
        Ok(tensor)
    }

    #[inline(never)]
    pub(crate) fn unfilled(dtype: DType, layout: Layout) -> Result<Self> {
        Ok(Self { storage: Storage::allocate(dtype, layout.span())?, dtype, layout })
    }

    /// The element type.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The shape with its strides.
    #[inline]
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.layout.rank()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.layout.len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.layout.is_empty()
    }

    /// Where the elements are.
    pub fn device(&self) -> Device {
        self.storage.device()
    }

    /// Whether both tensors lie in the same storage.
    pub fn shares_storage(&self, other: &Tensor) -> bool {
        Arc::ptr_eq(&self.storage, &other.storage)
    }

    /// Borrows the elements.
    #[inline]
    pub fn view(&self) -> TensorView<'_> {
        // SAFETY: the layout lies within the storage, which is written only while it is not shared.
        let view = unsafe {
            TensorView::from_raw(self.storage.address(), self.dtype, Cow::Borrowed(&self.layout), self.device())
        };
        view.owned_by(Some(&self.storage))
    }

    /// Borrows the elements to write them, unless another tensor shares them or a broadcast repeats them.
    #[inline(never)]
    pub fn view_mut(&mut self) -> Option<TensorMut<'_>> {
        let exclusive = Arc::get_mut(&mut self.storage).is_some() && !self.layout.may_repeat();
        let layout = Cow::Borrowed(&self.layout);
        // SAFETY: nothing else holds the storage, and no element repeats.
        exclusive.then(|| unsafe { TensorMut::from_raw(self.storage.address(), self.dtype, layout, self.device()) })
    }

    /// The elements in row-major order. A tensor with other strides has none: use [`Tensor::to_vec`].
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        self.view().as_slice()
    }

    /// A copy of the elements in row-major order.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        Ok(self.contiguous(Cpu::serial())?.as_slice()?.to_vec())
    }

    /// The tensor in row-major order, copied only if it has other strides.
    pub fn contiguous(&self, cpu: Cpu) -> Result<Self> {
        if self.layout.is_contiguous() {
            return Ok(self.clone());
        }
        Self::build(self.dtype, Layout::contiguous(self.shape()), |output| copy(cpu, &self.view(), output))
    }

    /// The same elements under another shape, copied only if the strides demand it.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        let packed = check_len(shape, self.len())?;
        Ok(match self.layout.reshape(shape) {
            Some(layout) => self.relaid(layout),
            None => self.contiguous(Cpu::serial())?.relaid(packed),
        })
    }

    /// The elements converted to `dtype`, as ONNX's Cast does by default.
    pub fn cast(&self, dtype: DType, cpu: Cpu) -> Result<Self> {
        if dtype == self.dtype {
            return Ok(self.clone());
        }
        let source = self.contiguous(cpu)?;
        Self::build(dtype, Layout::contiguous(self.shape()), |output| convert(cpu, &source.view(), output))
    }

    /// Reads the elements now, if they are still in a model's file.
    pub(crate) fn load(&self) {
        self.storage.address();
    }

    /// Fills `target` from position `first` of the storage on. A weight that is still in its file stays there,
    /// so that it can be packed strip by strip without a whole unpacked copy.
    pub(crate) fn read_run(&self, first: usize, target: &mut [u8]) -> Result<()> {
        let (size, is_plain) = (self.dtype.size(), self.dtype != DType::String && self.device() == Device::Cpu);
        assert!(is_plain && first * size + target.len() <= self.layout.span() * size, "the run is not in the tensor");
        // SAFETY: just checked.
        unsafe { self.storage.read_part(first * size, target) }
    }

    /// The same storage under `layout`, which must come from this tensor's own through [`Layout`]'s methods.
    #[inline]
    pub(crate) fn relaid(&self, layout: Layout) -> Self {
        debug_assert!(layout.span() <= self.layout.span());
        Self { storage: self.storage.clone(), dtype: self.dtype, layout }
    }
}

/// Tensors are equal when their types, shapes and bits are.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        let same_bits = || -> Result<bool> {
            dispatch_width!(self.dtype, T => Ok(self.view().bits::<T>()?.iter().eq(other.view().bits::<T>()?.iter())))
        };
        self.dtype == other.dtype && self.shape() == other.shape() && same_bits().unwrap_or(false)
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape())?;
        match (self.len() <= 16).then(|| self.cast(DType::String, Cpu::serial())?.to_vec::<String>()) {
            Some(Ok(elements)) => write!(f, " [{}]", elements.join(", ").escape_debug()),
            _ => Ok(()),
        }
    }
}
