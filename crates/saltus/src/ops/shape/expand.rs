//! Expand.

use super::listed_sizes;
use crate::ops::prelude::*;

/// Broadcasts input 0 against the shape in input 1, both ways.
#[derive(Clone, Debug, PartialEq)]
pub struct Expand;

impl Op for Expand {
    fn name(&self) -> &str {
        "Expand"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let data = inputs.get(0)?;
        let (Some(shape), Some(mut target)) = (data.shape(), listed_sizes(inputs.get(1)?)?) else {
            return Ok(vec![Fact::unranked(data.dtype)]);
        };
        let negative = target.iter().any(|size| size.known().is_some_and(|size| size < 0));
        ensure!(!negative, Shape, "cannot expand {data} to {target:?}, which has a negative size");
        let decided = target.iter().all(|size| size.known().is_some());
        target.iter_mut().filter(|size| size.lower_bound().is_none()).for_each(|size| *size = Dim::unknown());
        let output = Fact::new(data.dtype, broadcast(shape, &target)?);
        // The data alone may seem to settle every size, but a target that comes at run time has yet to be checked.
        if !decided && output.len().is_some() && inputs.get(1)?.symbolic().is_none() {
            return Ok(vec![Fact::with_rank(data.dtype, shape.len().max(target.len()))]);
        }
        let repeated = data.symbolic().zip(output.len()).filter(|(ints, len)| ints.len() == 1 && *len <= Fact::SMALL);
        Ok(vec![output.with_ints(repeated.map(|(ints, len)| vec![ints[0].clone(); len]))])
    }

    fn role(&self, _inputs: Facts) -> Role {
        Role::View
    }

    fn halves(&self) -> Halves {
        Halves::Either
    }
}

impl Kernel for Expand {
    fn arrange(&self, arrangement: &mut Arrangement) {
        arrangement.accept_all();
        if let Some(layout) = arrangement.input(0).and_then(|input| input.broadcast(&arrangement.output_shape(0))) {
            arrangement.view(0, layout);
        }
    }

    fn run(&self, _call: &mut Call) -> Result<()> {
        Err(super::reshape::undecided())
    }
}
