//! Pad.

use saltus_kernels::sample::AxisMap;

use super::listed_axes;
use crate::graph::Context;
use crate::ops::math::follow_first;
use crate::ops::prelude::*;

/// Adds entries around input 0, or removes them where a pad is negative.
///
/// The other inputs are the pads, and optionally the constant and the axes that the pads are for.
#[derive(Clone, Debug, PartialEq)]
pub struct Pad {
    /// What the added entries hold.
    pub mode: PadMode,
}

/// What the entries that a [`Pad`] adds hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PadMode {
    /// The constant, which is zero if absent.
    Constant,
    /// The entries mirrored in the first and the last.
    Reflect,
    /// The first or the last entry.
    Edge,
    /// The entries from the other end.
    Wrap,
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    use PadMode::*;
    let mode = node.choice("mode", &[("constant", Constant), ("reflect", Reflect), ("edge", Edge), ("wrap", Wrap)])?;
    let (data, pads) = (node.input(0)?, node.input_or_ints(1, "pads")?);
    let constant = match node.attribute::<f32>("value")?.filter(|value| value.to_bits() != 0) {
        Some(value) => Some(node.constant(Tensor::scalar(value).cast(node.fact(data).dtype, Cpu::serial())?)),
        None => node.optional(2),
    };
    node.add_all(Pad { mode }, [Some(data), pads, constant, node.optional(3)])
}

/// Pairs up `pads`, which lists the starts of `axes` and then their ends, for each of `rank` axes.
fn by_axis<T: Clone + From<i32>>(pads: &[T], axes: Option<&[i64]>, rank: usize) -> Result<Vec<[T; 2]>> {
    let axes = listed_axes(axes, rank)?;
    ensure!(pads.len() == 2 * axes.len(), Shape, "{} axes take twice as many pads, not {}", axes.len(), pads.len());
    let mut pairs = vec![[0.into(), 0.into()]; rank];
    for (index, &axis) in axes.iter().enumerate() {
        pairs[axis] = [pads[index].clone(), pads[axes.len() + index].clone()];
    }
    Ok(pairs)
}

impl Pad {
    /// The entries added before and after each axis; `None` if the rank, the pads or their axes are not known.
    pub fn amounts(inputs: Facts) -> Result<Option<Vec<[Dim; 2]>>> {
        let pads = inputs.get(1)?;
        ensure!(pads.dtype.is_integer(), Type, "pads must be integers, not {pads}");
        let pads = pads.ints().or_else(|| Some(pads.i64s()?.into_iter().map(Dim::from).collect()));
        match (inputs.get(0)?.rank(), pads, inputs.optional(3).map(Fact::i64s)) {
            (None, _, _) | (_, None, _) | (_, _, Some(None)) => Ok(None),
            (Some(rank), Some(pads), axes) => by_axis(&pads, axes.flatten().as_deref(), rank).map(Some),
        }
    }
}

impl PadMode {
    /// The sources of an axis of `size` that becomes `len` long. Entries are removed before any are added.
    pub(crate) fn map(self, context: &Context, size: usize, before: i64, len: usize) -> Result<AxisMap> {
        let start = before.min(0).unsigned_abs().min(size as u64) as usize;
        let added = before.clamp(0, len as i64) as usize;
        let kept = (size - start).min(len - added);
        ensure!(kept > 0 || self == Self::Constant, Shape, "an empty axis can only be padded with a constant");
        context.check_allocation(DType::U64, len - kept)?;
        let last = kept as i64 - 1;
        let source = |position: i64| match self {
            Self::Constant => AxisMap::OUTSIDE,
            Self::Reflect => start + (last - (position.rem_euclid((2 * last).max(1)) - last).abs()) as usize,
            Self::Edge => start + position.clamp(0, last) as usize,
            Self::Wrap => start + position.rem_euclid(last + 1) as usize,
        };
        let (head, tail) = (-(added as i64)..0, kept as i64..(len - added) as i64);
        Ok(AxisMap { head: head.map(source).collect(), run: start..start + kept, tail: tail.map(source).collect() })
    }
}

impl Op for Pad {
    fn name(&self) -> &str {
        "Pad"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let (data, dtype) = (inputs.get(0)?, inputs.common_dtype([0, 2])?);
        if let Some(constant) = inputs.optional(2) {
            ensure!(constant.len().is_none_or(|len| len <= 1), Shape, "the constant must be a scalar, not {constant}");
        }
        let Some(shape) = data.shape() else { return Ok(vec![Fact::unranked(dtype)]) };
        let Some(pads) = Self::amounts(inputs)? else { return Ok(vec![Fact::with_rank(dtype, shape.len())]) };
        Ok(vec![Fact::new(dtype, shape.iter().zip(pads).map(|(size, [before, after])| size + before + after))])
    }

    fn halves(&self) -> Halves {
        Halves::Either
    }
}

impl Kernel for Pad {
    fn arrange(&self, arrangement: &mut Arrangement) {
        follow_first(arrangement);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (data, output) = (call.input(0)?, call.output(0)?);
        let axes = call.optional(3).map(|axes| axes.to_i64s()).transpose()?;
        let mut maps = Vec::new();
        for (axis, pads) in by_axis(&call.input(1)?.to_i64s()?, axes.as_deref(), data.rank())?.into_iter().enumerate() {
            if pads != [0, 0] {
                let (size, len) = (data.shape()[axis], output.shape()[axis]);
                maps.push((axis, self.mode.map(call.context, size, pads[0], len)?));
            }
        }
        super::remap(call.cpu(), &data, &maps, call.optional(2), output)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::run;

    #[test]
    fn each_mode_crops_before_it_pads() {
        let (data, pads) = (Tensor::vector([1, 2, 3, 4]), Tensor::vector([4i64, -1]));
        for (mode, expected) in [
            (PadMode::Constant, [0, 0, 0, 0, 1, 2, 3]),
            (PadMode::Reflect, [1, 2, 3, 2, 1, 2, 3]),
            (PadMode::Edge, [1, 1, 1, 1, 1, 2, 3]),
            (PadMode::Wrap, [3, 1, 2, 3, 1, 2, 3]),
        ] {
            assert_eq!(run(&Pad { mode }, &[&data, &pads]).unwrap(), [Tensor::vector(expected)], "{mode:?}");
        }
    }

    #[test]
    fn only_a_constant_can_pad_nothing() {
        let inputs = [&Tensor::vector([1, 2]), &Tensor::vector([-3i64, 3]), &Tensor::scalar(7)];
        assert_eq!(run(&Pad { mode: PadMode::Constant }, &inputs).unwrap(), [Tensor::vector([7, 7])]);
        assert!(run(&Pad { mode: PadMode::Edge }, &inputs).is_err());
    }
}
