//! Concat. The planner has producers write straight into the result where it can, and the rest is copied.

use crate::ops::prelude::*;

/// Joins its inputs along an axis.
#[derive(Clone, Debug, PartialEq)]
pub struct Concat {
    /// The axis, from the end if negative.
    pub axis: i64,
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let axis = node.required("axis")?;
    node.apply(Concat { axis })
}

impl Op for Concat {
    fn name(&self) -> &str {
        "Concat"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let dtype = inputs.common_dtype(0..inputs.slots())?;
        (0..inputs.slots()).try_for_each(|slot| inputs.get(slot).map(drop))?;
        let Some(first) = inputs.iter().find_map(Fact::shape) else { return Ok(vec![Fact::unranked(dtype)]) };
        let axis = resolve_axis(self.axis, first.len())?;
        let mut shape = Shape::from(first);
        shape[axis] = 0.into();
        for input in inputs.iter() {
            let Some(other) = input.shape() else {
                shape[axis] = &shape[axis] + Dim::unknown();
                continue;
            };
            let misfit = || error!(Shape, "cannot join {first:?} and {other:?} along axis {axis}");
            if other.len() != shape.len() {
                return Err(misfit());
            }
            for (index, (size, other)) in shape.iter_mut().zip(other).enumerate() {
                *size = if index == axis { &*size + other } else { unify(size, other).ok_or_else(misfit)? };
            }
        }
        let output = Fact::new(dtype, shape);
        if axis > 0 || !inputs.iter().any(|input| input.symbolic().is_some()) {
            return Ok(vec![output]);
        }
        let unknowns = |input: &Fact| {
            input.len().filter(|&len| len <= Fact::SMALL).map(|len| (0..len).map(|_| Dim::unknown_integer()).collect())
        };
        let parts: Option<Vec<Vec<Dim>>> =
            inputs.iter().map(|input| input.ints().or_else(|| unknowns(input))).collect();
        Ok(vec![output.with_ints(parts.map(|parts| parts.concat()))])
    }

    fn role(&self, _inputs: Facts) -> Role {
        Role::Join
    }

    fn halves(&self) -> Halves {
        Halves::Either
    }
}

impl Kernel for Concat {
    fn arrange(&self, arrangement: &mut Arrangement) {
        arrangement.accept_all();
        let inputs = (0..arrangement.slots()).rev().filter_map(|slot| arrangement.input(slot));
        if let Some(largest) = inputs.max_by_key(|input| input.len()) {
            arrangement.output_order(0, &largest.order());
        }
        arrangement.output_accepts(0, |_| true);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let mut output = call.output(0)?;
        let axis = resolve_axis(self.axis, output.rank())?;
        let mut start = 0;
        for slot in 0..call.slots() {
            let input = call.input(slot)?;
            let place = output.reborrow().narrowed(axis, start, input.shape()[axis]);
            start += input.shape()[axis];
            if input.address() != place.address() && !input.is_empty() {
                call.context.copy(&input, place)?;
            }
        }
        Ok(())
    }
}
