//! Optional, OptionalHasElement and OptionalGetElement.

use crate::ops::prelude::*;
use crate::{Input, Value};

#[derive(Debug, PartialEq)]
pub(super) enum Optional {
    /// Wraps its input, or makes an empty optional of such values.
    Make(Fact),
    Has,
    Get,
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let declared = node.attribute::<Fact>("type")?;
    let item = node.optional(0).map(|input| node.fact(input).outline()).or(declared);
    node.apply(Optional::Make(item.ok_or_else(|| error!(InvalidModel, "an empty optional needs the attribute type"))?))
}

impl Op for Optional {
    fn name(&self) -> &str {
        match self {
            Self::Make(_) => "Optional",
            Self::Has => "OptionalHasElement",
            Self::Get => "OptionalGetElement",
        }
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let as_kind = |item: &Fact, tensor, sequence| {
            let is_tensor = matches!(item.kind, Kind::Tensor | Kind::OptionalTensor);
            Fact::of_kind(if is_tensor { tensor } else { sequence }, item.dtype)
        };
        Ok(vec![match self {
            Self::Make(item) => as_kind(item, Kind::OptionalTensor, Kind::OptionalSequence),
            Self::Has => Fact::scalar(DType::Bool),
            Self::Get => as_kind(inputs.any_kind(0)?, Kind::Tensor, Kind::Sequence),
        }])
    }

    fn halves(&self) -> Halves {
        Halves::Unchanged
    }

    fn is_foldable(&self) -> bool {
        false
    }
}

impl Kernel for Optional {
    fn run(&self, call: &mut Call) -> Result<()> {
        let held = call.any_kind(0).filter(|input| !matches!(input, Input::Owned(Value::None)));
        let result = match (self, held) {
            (Self::Has, held) => Tensor::scalar(held.is_some()).into(),
            (_, Some(held)) => held.into_value(call.cpu())?,
            (Self::Make(_), None) => Value::None,
            (Self::Get, None) => bail!(Value, "the optional is empty"),
        };
        call.supply(0, result)
    }
}
