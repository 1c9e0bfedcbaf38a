//! Reshape, Flatten, Squeeze and Unsqueeze: the same elements in the same order, under another shape.

use super::listed_sizes;
use crate::ops::prelude::*;

/// Gives input 0 another shape.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reshape {
    /// To the shape in input 1, where -1 stands for what is left.
    To {
        /// Whether 0 means 0, and not the input's size on that axis.
        allow_zero: bool,
    },
    /// To a matrix whose columns start at this axis.
    Flatten(i64),
    /// Without the axes in input 1, or without every axis of size 1 if that is absent.
    Squeeze,
    /// With axes of size 1 at the places in input 1.
    Unsqueeze,
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let allow_zero = node.attribute_or("allowzero", false)?;
    let inputs = [node.optional(0), node.input_or_ints(1, "shape")?];
    node.add_all(Reshape::To { allow_zero }, inputs)
}

pub(super) fn build_flatten(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let axis = node.attribute_or("axis", 1)?;
    node.apply(Reshape::Flatten(axis))
}

pub(super) fn build_with_axes(node: &mut NodeBuilder, op: Reshape) -> Result<Vec<ValueId>> {
    let inputs = [node.optional(0), node.input_or_ints(1, "axes")?];
    node.add_all(op, inputs)
}

pub(super) fn undecided() -> Error {
    error!(Shape, "the result's size is too large, or cannot be worked out from the inputs")
}

fn reshaped(data: &Fact, target: &[Dim], allow_zero: bool) -> Result<Shape> {
    let refuse = || error!(Shape, "cannot reshape {data} to {target:?}");
    let mut shape = Shape::new();
    let (mut open_axis, mut decided) = (None, true);
    for (axis, size) in target.iter().enumerate() {
        shape.push(match (size.known(), data.shape()) {
            (Some(-1), _) if open_axis.replace(axis).is_none() => 1.into(),
            (Some(..0), _) => return Err(refuse()),
            (Some(0), Some(input)) if !allow_zero => input.get(axis).ok_or_else(refuse)?.clone(),
            (Some(0), None) if !allow_zero => Dim::unknown(),
            _ if size.is_at_least(0) => size.clone(),
            _ => {
                decided = false;
                Dim::unknown()
            }
        });
    }
    let Some(input) = data.shape().filter(|_| decided) else {
        open_axis.into_iter().for_each(|axis| shape[axis] = Dim::unknown());
        return Ok(shape);
    };
    if let Some(axis) = open_axis {
        shape[axis] = remaining_size(input, &shape).ok_or_else(refuse)?;
    }
    let (before, after): (Dim, Dim) = (input.iter().product(), shape.iter().product());
    let overflows = after.known().is_none() && shape.iter().all(|size| size.known().is_some());
    if overflows || unify(&before, &after).is_none() { Err(refuse()) } else { Ok(shape) }
}

/// The size that `input` has beyond `taken`. Equal sizes cancel first, which also settles empty tensors.
fn remaining_size(input: &[Dim], taken: &[Dim]) -> Option<Dim> {
    let mut left = Shape::from(input);
    let mut divisor = Dim::from(1);
    for size in taken {
        match left.iter().position(|other| other == size) {
            Some(position) => drop(left.remove(position)),
            None => divisor = divisor * size,
        }
    }
    (divisor != 0).then(|| left.iter().product::<Dim>().div_floor(divisor))
}

fn squeezed(data: &Fact, shape: &[Dim], axes: Option<&Fact>) -> Result<Option<Shape>> {
    let removed: Option<Dims> = match axes.filter(|axes| axes.len() != Some(0)) {
        Some(axes) => axes.i64s().map(|axes| resolve_axes(&axes, shape.len())).transpose()?,
        None => data.sizes().map(|sizes| (0..sizes.len()).filter(|&axis| sizes[axis] == 1).collect()),
    };
    let Some(removed) = removed else { return Ok(None) };
    for &axis in &removed {
        ensure!(unify(&shape[axis], &1.into()).is_some(), Shape, "cannot squeeze axis {axis} of {data}: it is not 1");
    }
    Ok(Some((0..shape.len()).filter(|axis| !removed.contains(axis)).map(|axis| shape[axis].clone()).collect()))
}

fn unsqueezed(shape: &[Dim], axes: &[i64]) -> Result<Shape> {
    let rank = shape.len() + axes.len();
    ensure!(rank <= super::MAX_RANK, Limit, "a shape of {rank} axes is past the limit of {}", super::MAX_RANK);
    let added = resolve_axes(axes, rank)?;
    let mut shape = Shape::from(shape);
    (0..rank).filter(|axis| added.contains(axis)).for_each(|axis| shape.insert(axis, 1.into()));
    Ok(shape)
}

impl Op for Reshape {
    fn name(&self) -> &str {
        match self {
            Self::To { .. } => "Reshape",
            Self::Flatten(_) => "Flatten",
            Self::Squeeze => "Squeeze",
            Self::Unsqueeze => "Unsqueeze",
        }
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let data = inputs.get(0)?;
        let shape = match (*self, data.shape()) {
            (Self::To { allow_zero }, _) => {
                listed_sizes(inputs.get(1)?)?.map(|target| reshaped(data, &target, allow_zero)).transpose()?
            }
            (Self::Flatten(_), None) => return Ok(vec![Fact::with_rank(data.dtype, 2)]),
            (Self::Flatten(axis), Some(shape)) => {
                let axis = if axis == shape.len() as i64 { shape.len() } else { resolve_axis(axis, shape.len())? };
                Some([&shape[..axis], &shape[axis..]].iter().map(|part| part.iter().product()).collect())
            }
            (Self::Squeeze, Some(shape)) => squeezed(data, shape, inputs.optional(1))?,
            (Self::Unsqueeze, Some(shape)) => inputs.get(1)?.i64s().map(|axes| unsqueezed(shape, &axes)).transpose()?,
            (Self::Squeeze | Self::Unsqueeze, None) => None,
        };
        let output = shape.map_or(Fact::unranked(data.dtype), |shape| Fact::new(data.dtype, shape));
        Ok(vec![output.with_ints(data.symbolic().map(<[Dim]>::to_vec))])
    }

    fn role(&self, _inputs: Facts) -> Role {
        Role::View
    }

    fn halves(&self) -> Halves {
        Halves::Either
    }
}

impl Kernel for Reshape {
    fn arrange(&self, arrangement: &mut Arrangement) {
        let shape = arrangement.output_shape(0);
        let direct = arrangement.input(0).and_then(|input| input.reshape(&shape));
        arrangement.accept_if(0, |_| direct.is_some());
        arrangement.accept(1);
        arrangement.view(0, direct.unwrap_or_else(|| Layout::contiguous(&shape)));
    }

    fn run(&self, _call: &mut Call) -> Result<()> {
        Err(undecided())
    }
}
