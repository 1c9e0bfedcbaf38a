//! Operators that read shapes, or that only rearrange elements. Most are views, and cost nothing in a run.

mod concat;
mod constant;
mod expand;
mod reshape;
mod sizes;
mod slice;
mod split;
mod transpose;

pub use concat::Concat;
pub use expand::Expand;
pub use reshape::Reshape;
pub use sizes::{ShapeOf, Sizes};
pub use slice::{Slice, SliceRange};
pub use split::Split;
pub use transpose::Transpose;

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::standard("Concat", concat::build),
    Operator::standard("Constant", constant::build),
    Operator::standard("ConstantOfShape", constant::build_of_shape),
    Operator::standard("Expand", |node| node.apply(Expand)),
    Operator::standard("Flatten", reshape::build_flatten),
    Operator::standard("Identity", |node| Ok(vec![node.input(0)?])),
    Operator::standard("Reshape", reshape::build),
    Operator::standard("Shape", sizes::build_shape),
    Operator::standard("Size", sizes::build_size),
    Operator::standard("Slice", slice::build),
    Operator::standard("Split", split::build),
    Operator::standard("Squeeze", |node| reshape::build_with_axes(node, Reshape::Squeeze)),
    Operator::standard("Transpose", transpose::build),
    Operator::standard("Unsqueeze", |node| reshape::build_with_axes(node, Reshape::Unsqueeze)),
];

/// The highest rank that a shape given as a tensor may ask for.
const MAX_RANK: usize = Fact::SMALL;

/// The contents of an input that lists sizes, with unknowns where they are not known; `None` if not even their number is.
pub fn listed_sizes(list: &Fact) -> Result<Option<Vec<Dim>>> {
    ensure!(list.dtype.is_integer(), Type, "a shape must be given as integers, not as {list}");
    ensure!(list.rank().is_none_or(|rank| rank <= 1), Shape, "a shape must be given as a list, not as {list}");
    let Some(rank) = list.len() else { return Ok(None) };
    ensure!(rank <= MAX_RANK, Limit, "a shape of {rank} axes is past the limit of {MAX_RANK}");
    Ok(Some(list.ints().unwrap_or_else(|| (0..rank).map(|_| Dim::unknown_integer()).collect())))
}
