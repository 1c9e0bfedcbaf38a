//! What flows along a graph's edges: tensors, sequences and optionals.

use std::sync::Arc;

use saltus_kernels::Cpu;

use super::{DType, Tensor, TensorView};
use crate::Result;

/// A list of tensors of one element type. Cloning is cheap.
#[derive(Clone, Debug, PartialEq)]
pub struct Sequence {
    dtype: DType,
    tensors: Arc<[Tensor]>,
}

impl Sequence {
    /// A sequence of `tensors`, all of which have the element type `dtype`.
    pub fn new(dtype: DType, tensors: Vec<Tensor>) -> Result<Self> {
        if let Some(stray) = tensors.iter().find(|tensor| tensor.dtype() != dtype) {
            bail!(Type, "a sequence of {dtype} cannot hold a tensor of {}", stray.dtype());
        }
        Ok(Self { dtype, tensors: tensors.into() })
    }

    /// The element type of its tensors.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Its tensors.
    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }
}

/// An owned value. An optional that holds something is that thing.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// A tensor.
    Tensor(Tensor),
    /// A sequence of tensors.
    Sequence(Sequence),
    /// An empty optional.
    None,
}

impl Value {
    /// The tensor, if that is what this is.
    pub fn tensor(&self) -> Result<&Tensor> {
        match self {
            Self::Tensor(tensor) => Ok(tensor),
            other => bail!(Type, "expected a tensor, got {}", other.describe()),
        }
    }

    /// The tensor, if that is what this is.
    pub fn into_tensor(self) -> Result<Tensor> {
        match self {
            Self::Tensor(tensor) => Ok(tensor),
            other => other.tensor().cloned(),
        }
    }

    /// The sequence, if that is what this is.
    pub fn into_sequence(self) -> Result<Sequence> {
        match self {
            Self::Sequence(sequence) => Ok(sequence),
            other => bail!(Type, "expected a sequence, got {}", other.describe()),
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Tensor(tensor) => format!("{}{:?}", tensor.dtype(), tensor.shape()),
            Self::Sequence(sequence) => format!("a sequence of {}", sequence.dtype),
            Self::None => "an empty optional".into(),
        }
    }
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

impl From<Sequence> for Value {
    fn from(sequence: Sequence) -> Self {
        Self::Sequence(sequence)
    }
}

/// A value on its way into a model or an operator.
#[derive(Clone, Debug)]
pub enum Input<'a> {
    /// Lent for the call.
    Borrowed(TensorView<'a>),
    /// Handed over, so that a result may reuse its storage: a key/value cache then grows in place.
    Owned(Value),
}

impl Input<'_> {
    /// The tensor, if that is what this is.
    #[inline]
    pub fn view(&self) -> Option<TensorView<'_>> {
        match self {
            Self::Borrowed(view) => Some(view.clone()),
            Self::Owned(Value::Tensor(tensor)) => Some(tensor.view()),
            Self::Owned(_) => None,
        }
    }

    /// The value, copied if it is only lent.
    pub fn into_value(self, cpu: Cpu) -> Result<Value> {
        match self {
            Self::Borrowed(view) => view.to_tensor(cpu).map(Value::Tensor),
            Self::Owned(value) => Ok(value),
        }
    }

    pub(crate) fn describe(&self) -> String {
        match self {
            Self::Borrowed(view) => format!("{view:?}"),
            Self::Owned(value) => value.describe(),
        }
    }
}

impl<'a> From<TensorView<'a>> for Input<'a> {
    fn from(view: TensorView<'a>) -> Self {
        Self::Borrowed(view)
    }
}

impl<'a> From<&'a Tensor> for Input<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self::Borrowed(tensor.view())
    }
}

impl<T: Into<Value>> From<T> for Input<'_> {
    fn from(value: T) -> Self {
        Self::Owned(value.into())
    }
}
