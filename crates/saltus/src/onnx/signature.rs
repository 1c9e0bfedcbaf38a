//! The inputs and outputs that a model declares.

use std::fmt;

use super::proto;
use crate::shape::{Dim, Fact, Kind};
use crate::{DType, Result, Tensor};

/// A size as the model declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PortDim {
    /// A number.
    Fixed(usize),
    /// Any size, under the model's name for it.
    Named(String),
    /// Any size.
    Unknown,
}

/// An input or output of a model.
#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    /// Its name.
    pub name: String,
    /// What sort of value it is.
    pub kind: Kind,
    /// The type of its elements.
    pub dtype: DType,
    /// Its sizes, unless the rank is open.
    pub shape: Option<Vec<PortDim>>,
    /// What an input is if the caller leaves it out.
    pub default: Option<Tensor>,
}

impl Port {
    /// What the model declares; `None` if that is not even the type.
    pub(super) fn declared(name: &str, declared: Option<&proto::Type>) -> Result<Option<Self>> {
        let Some(mut inner) = declared.filter(|&declared| *declared != proto::Type::default()) else { return Ok(None) };
        let mut unwrap = |wrapper: fn(&proto::Type) -> &Option<Box<proto::Wrapper>>| {
            wrapper(inner).as_ref().and_then(|wrapper| wrapper.inner.as_deref()).map(|next| inner = next).is_some()
        };
        let kind = match (unwrap(|of| &of.optional), unwrap(|of| &of.sequence)) {
            (false, false) => Kind::Tensor,
            (false, true) => Kind::Sequence,
            (true, false) => Kind::OptionalTensor,
            (true, true) => Kind::OptionalSequence,
        };
        let Some(tensor) = inner.tensor.as_ref().or(inner.sparse_tensor.as_ref()) else {
            bail!(Unsupported, "{name:?} is a map or a nested sequence, which are not supported");
        };
        if tensor.elem_type == 0 {
            return Ok(None);
        }
        let dim = |dim: &proto::Dimension| match dim.value.map(usize::try_from) {
            Some(Ok(size)) => PortDim::Fixed(size),
            _ if dim.param.is_empty() => PortDim::Unknown,
            _ => PortDim::Named(dim.param.clone()),
        };
        let shape = tensor.shape.as_ref().filter(|_| kind == Kind::Tensor).map(|s| s.dim.iter().map(dim).collect());
        Ok(Some(Self {
            name: name.into(),
            kind,
            dtype: DType::from_onnx(tensor.elem_type.into())?,
            shape,
            default: None,
        }))
    }

    /// A port for a value of which `fact` is known.
    pub(crate) fn inferred(name: &str, fact: &Fact) -> Self {
        let dim = |dim: &Dim| match (dim.size(), dim.to_string()) {
            (Some(size), _) => PortDim::Fixed(size),
            (None, text) if text.contains('?') => PortDim::Unknown,
            (None, text) => PortDim::Named(text),
        };
        let shape = fact.shape().map(|shape| shape.iter().map(dim).collect());
        Self { name: name.into(), kind: fact.kind, dtype: fact.dtype, shape, default: None }
    }

    /// What is known of a value that fits the port. Each open size is a new symbol.
    pub fn fact(&self) -> Fact {
        let dim = |dim: &PortDim| match dim {
            PortDim::Fixed(size) => Dim::from(*size),
            PortDim::Named(name) => Dim::named(name),
            PortDim::Unknown => Dim::unknown(),
        };
        match &self.shape {
            Some(shape) => Fact::new(self.dtype, shape.iter().map(dim)),
            None => Fact::of_kind(self.kind, self.dtype),
        }
    }

    /// Whether a tensor of this shape fits.
    #[inline]
    pub fn admits(&self, sizes: &[usize]) -> bool {
        let fits = |(dim, size): (&PortDim, &usize)| !matches!(dim, PortDim::Fixed(fixed) if fixed != size);
        self.shape.as_ref().is_none_or(|shape| shape.len() == sizes.len() && shape.iter().zip(sizes).all(fits))
    }
}

/// Prints the type, as in `float32[batch, 3, 224, 224]`.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fact().fmt(f)
    }
}
