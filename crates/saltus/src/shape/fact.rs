//! What is known of a value before it is computed.

use std::fmt;
use std::sync::Arc;

use saltus_kernels::{Cpu, Dims};
use smallvec::SmallVec;

use super::{Dim, Dimensions};
use crate::tensor::{Input, Value};
use crate::{DType, Result, Tensor};

/// The sizes of a tensor whose rank is known.
pub type Shape = SmallVec<[Dim; 4]>;

/// What sort of value something is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A tensor.
    Tensor,
    /// A sequence of tensors.
    Sequence,
    /// A tensor or nothing.
    OptionalTensor,
    /// A sequence or nothing.
    OptionalSequence,
}

#[derive(Clone, PartialEq)]
enum Contents {
    Unknown,
    Symbolic(Arc<[Dim]>),
    Constant(Arc<Tensor>),
}

/// A value's kind and element type, with as much of its shape and contents as is known.
#[derive(Clone, PartialEq)]
pub struct Fact {
    /// What sort of value it is. Only a plain tensor has a shape.
    pub kind: Kind,
    /// The type of its elements.
    pub dtype: DType,
    shape: Option<Shape>,
    contents: Contents,
}

impl Fact {
    /// The most elements of a tensor that counts as shape arithmetic, whose contents are tracked.
    pub const SMALL: usize = 64;

    /// A tensor of a known rank.
    #[inline]
    pub fn new(dtype: DType, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Self {
        Self::from_sizes(dtype, &mut shape.into_iter().map(Into::into))
    }

    /// One copy for the hundred kinds of iterator that [`Fact::new`] is given.
    #[inline(never)]
    fn from_sizes(dtype: DType, shape: &mut dyn Iterator<Item = Dim>) -> Self {
        Self { shape: Some(shape.collect()), ..Self::unranked(dtype) }
    }

    /// A tensor of rank 0.
    pub fn scalar(dtype: DType) -> Self {
        Self::with_rank(dtype, 0)
    }

    /// A tensor of which only the rank is known.
    pub fn with_rank(dtype: DType, rank: usize) -> Self {
        Self::new(dtype, (0..rank).map(|_| Dim::unknown()))
    }

    /// A tensor of which not even the rank is known.
    #[inline]
    pub fn unranked(dtype: DType) -> Self {
        Self::of_kind(Kind::Tensor, dtype)
    }

    /// A value of which only the kind and element type are known.
    #[inline]
    pub fn of_kind(kind: Kind, dtype: DType) -> Self {
        Self { kind, dtype, shape: None, contents: Contents::Unknown }
    }

    /// The kind, element type and shape of an actual value. An empty optional is taken to be of `float32` tensors.
    #[inline]
    pub fn of(input: &Input) -> Self {
        match input {
            Input::Borrowed(view) => Self::new(view.dtype(), view.shape().iter().copied()),
            Input::Owned(Value::Tensor(tensor)) => Self::new(tensor.dtype(), tensor.shape().iter().copied()),
            Input::Owned(Value::Sequence(sequence)) => Self::of_kind(Kind::Sequence, sequence.dtype()),
            Input::Owned(Value::None) => Self::of_kind(Kind::OptionalTensor, DType::F32),
        }
    }

    /// A tensor of this shape and another element type, whose contents are not known.
    #[inline(never)]
    pub fn like(&self, dtype: DType) -> Self {
        Self { shape: self.shape.clone(), ..Self::unranked(dtype) }
    }

    /// This fact without its contents.
    #[inline(never)]
    pub fn outline(&self) -> Self {
        Self { kind: self.kind, ..self.like(self.dtype) }
    }

    /// Adds the contents, in row-major order, if this is a small `int64`, `int32` or `bool` (0 or 1) tensor of that size.
    pub fn with_ints(self, ints: Option<Vec<Dim>>) -> Self {
        let tracked = matches!(self.dtype, DType::I64 | DType::I32 | DType::Bool);
        let fits = |ints: &Vec<Dim>| tracked && ints.len() <= Self::SMALL && self.len() == Some(ints.len());
        let Some((ints, sizes)) = ints.filter(fits).zip(self.sizes()) else { return self };
        match ints.iter().map(Dim::known).collect::<Option<Vec<i64>>>() {
            Some(known) => {
                Tensor::new(known, &sizes).and_then(|t| t.cast(self.dtype, Cpu::serial())).map_or(self, Self::from)
            }
            None => Self { contents: Contents::Symbolic(ints.into()), ..self },
        }
    }

    /// The sizes, if the rank is known.
    #[inline]
    pub fn shape(&self) -> Option<&[Dim]> {
        self.shape.as_deref()
    }

    /// The number of axes, if it is known.
    #[inline]
    pub fn rank(&self) -> Option<usize> {
        self.shape().map(<[Dim]>::len)
    }

    /// The sizes, if all are numbers.
    #[inline(never)]
    pub fn sizes(&self) -> Option<Dims> {
        self.shape()?.iter().map(Dim::size).collect()
    }

    /// The size of `axis` (from the end, if negative), if it is a number.
    #[inline(never)]
    pub fn size(&self, axis: i64) -> Option<usize> {
        let shape = self.shape()?;
        shape.get(usize::try_from(if axis < 0 { axis + shape.len() as i64 } else { axis }).ok()?)?.size()
    }

    /// The number of elements, if it is known.
    #[expect(clippy::len_without_is_empty, reason = "whether there are none may be unknown too")]
    #[inline(never)]
    pub fn len(&self) -> Option<usize> {
        self.shape()?.iter().try_fold(1usize, |len, dim| Some(len.saturating_mul(dim.size()?)))
    }

    /// The value itself, if it is known. It may have any strides.
    #[inline]
    pub fn constant(&self) -> Option<&Tensor> {
        if let Contents::Constant(tensor) = &self.contents { Some(tensor) } else { None }
    }

    /// The contents of a small tensor that are known only as expressions.
    pub fn symbolic(&self) -> Option<&[Dim]> {
        if let Contents::Symbolic(ints) = &self.contents { Some(ints) } else { None }
    }

    /// The contents of a small integer or boolean tensor, as numbers or expressions.
    pub fn ints(&self) -> Option<Vec<Dim>> {
        match &self.contents {
            Contents::Constant(tensor) if tensor.len() <= Self::SMALL && self.dtype != DType::U64 => {
                Some(self.i64s()?.into_iter().map(Dim::from).collect())
            }
            _ => self.symbolic().map(<[Dim]>::to_vec),
        }
    }

    /// The contents of a constant integer or boolean tensor.
    pub fn i64s(&self) -> Option<Vec<i64>> {
        self.constant()?.view().to_i64s().ok()
    }

    /// The contents of a constant numeric tensor.
    pub fn f64s(&self) -> Option<Vec<f64>> {
        self.constant()?.view().to_f64s().ok()
    }

    /// The only element of a numeric constant, whatever its rank.
    pub fn single(&self) -> Option<f64> {
        (self.len()? == 1).then(|| self.f64s()?.pop())?
    }

    /// Whether the two could describe one value.
    pub fn agrees_with(&self, other: &Fact) -> bool {
        let same_size = |(a, b): (&Dim, &Dim)| a.known().zip(b.known()).is_none_or(|(a, b)| a == b);
        let same_shape = |(a, b): (&[Dim], &[Dim])| a.len() == b.len() && a.iter().zip(b).all(same_size);
        self.kind == other.kind && self.dtype == other.dtype && self.shape().zip(other.shape()).is_none_or(same_shape)
    }

    /// This fact with the shape that `other`, a fact about the same value, gives it where that says as much or more.
    pub(crate) fn refined_by(mut self, other: &Fact) -> Self {
        match (&mut self.shape, other.shape()) {
            (Some(shape), Some(others)) => {
                shape.iter_mut().zip(others).filter(|(dim, _)| dim.known().is_none()).for_each(|(d, o)| *d = o.clone());
            }
            (shape @ None, others) => *shape = others.map(Shape::from),
            (Some(_), None) => {}
        }
        self
    }

    /// Refuses sizes that no tensor can have.
    pub(crate) fn check(&self) -> Result<()> {
        let mut known = self.shape().unwrap_or_default().iter().filter_map(Dim::known);
        let len = known.try_fold(1i64, |len, size| if size < 0 { None } else { len.checked_mul(size.max(1)) });
        ensure!(len.is_some(), Shape, "the result would be {self}, whose sizes are negative or too large");
        Ok(())
    }
}

impl From<Tensor> for Fact {
    fn from(tensor: Tensor) -> Self {
        let outline = Self::new(tensor.dtype(), tensor.shape().iter().copied());
        Self { contents: Contents::Constant(Arc::new(tensor)), ..outline }
    }
}

impl fmt::Display for Fact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dtype = self.dtype;
        match (self.kind, self.shape()) {
            (Kind::Tensor, Some(shape)) => write!(f, "{dtype}{}", Dimensions(shape)),
            (Kind::Tensor, None) => write!(f, "{dtype}[…]"),
            (Kind::Sequence, _) => write!(f, "a sequence of {dtype}"),
            (Kind::OptionalTensor, _) => write!(f, "an optional {dtype} tensor"),
            (Kind::OptionalSequence, _) => write!(f, "an optional sequence of {dtype}"),
        }
    }
}

impl fmt::Debug for Fact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The facts of a node's inputs, by slot.
#[derive(Clone, Copy, Debug)]
pub struct Facts<'a>(pub &'a [Option<&'a Fact>]);

impl<'a> Facts<'a> {
    /// A required input that is a tensor.
    #[inline]
    pub fn get(self, slot: usize) -> Result<&'a Fact> {
        let fact = self.any_kind(slot)?;
        ensure!(fact.kind == Kind::Tensor, Type, "input {slot} must be a tensor, but is {fact}");
        Ok(fact)
    }

    /// A required input of any kind.
    #[inline]
    pub fn any_kind(self, slot: usize) -> Result<&'a Fact> {
        self.optional(slot).ok_or_else(|| error!(InvalidModel, "input {slot} is required, but missing"))
    }

    /// An input that may be left out.
    #[inline]
    pub fn optional(self, slot: usize) -> Option<&'a Fact> {
        *self.0.get(slot)?
    }

    /// The number of slots, empty ones included.
    pub fn slots(self) -> usize {
        self.0.len()
    }

    /// The inputs that are present.
    pub fn iter(self) -> impl Iterator<Item = &'a Fact> + Clone {
        self.0.iter().copied().flatten()
    }

    /// The element type that all present inputs among `slots` must share.
    pub fn common_dtype(self, slots: impl IntoIterator<Item = usize>) -> Result<DType> {
        let mut dtypes = slots.into_iter().filter_map(|slot| self.optional(slot)).map(|fact| fact.dtype);
        let Some(first) = dtypes.next() else { bail!(InvalidModel, "a required input is missing") };
        match dtypes.find(|&dtype| dtype != first) {
            Some(other) => bail!(Type, "the inputs must have one element type, but have {first} and {other}"),
            None => Ok(first),
        }
    }
}
