//! Split.

use crate::ops::prelude::*;

/// Cuts input 0 along an axis: into the sizes in input 1, or else evenly, with a smaller last part.
#[derive(Clone, Debug, PartialEq)]
pub struct Split {
    /// The axis, from the end if negative.
    pub axis: i64,
    /// The number of outputs.
    pub parts: usize,
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let op = Split { axis: node.attribute_or("axis", 0)?, parts: node.output_count() };
    let stated = node.attribute_or("num_outputs", op.parts)?;
    ensure!(stated == op.parts, InvalidModel, "num_outputs is {stated}, but the node has {} outputs", op.parts);
    let inputs = [node.optional(0), node.input_or_ints(1, "split")?];
    node.add_all(op, inputs)
}

impl Split {
    fn sizes(&self, total: &Dim, listed: Option<&Fact>) -> Result<Vec<Dim>> {
        let Some(listed) = listed.filter(|listed| listed.len() != Some(0)) else {
            let size = total.div_ceil(self.parts);
            let mut sizes = vec![size.clone(); self.parts - 1];
            sizes.push(total - size * (self.parts - 1));
            return Ok(sizes);
        };
        ensure!(listed.dtype.is_integer(), Type, "the sizes of the parts must be integers, not {}", listed.dtype);
        let known = listed.i64s().map(|sizes| sizes.into_iter().map(Dim::from).collect()).or_else(|| listed.ints());
        let Some(sizes) = known else { return Ok((0..self.parts).map(|_| Dim::unknown()).collect()) };
        let sum: Dim = sizes.iter().sum();
        let overflows = sum.known().is_none() && listed.constant().is_some();
        let fits = sizes.len() == self.parts && !overflows && unify(&sum, total).is_some();
        ensure!(fits, Shape, "cannot split an axis of {total} into {} parts of sizes {sizes:?}", self.parts);
        Ok(sizes)
    }
}

impl Op for Split {
    fn name(&self) -> &str {
        "Split"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        ensure!(self.parts > 0, InvalidModel, "there must be at least one output");
        let data = inputs.get(0)?;
        let Some(shape) = data.shape() else { return Ok(vec![Fact::unranked(data.dtype); self.parts]) };
        let axis = resolve_axis(self.axis, shape.len())?;
        let mut ints = data.symbolic().filter(|_| shape.len() == 1).map(<[Dim]>::iter);
        let part = |size: Dim| {
            let contents = ints.as_mut().zip(size.size()).map(|(ints, size)| ints.take(size).cloned().collect());
            ints = ints.take().filter(|_| contents.is_some());
            let mut shape = Shape::from(shape);
            shape[axis] = size;
            Fact::new(data.dtype, shape).with_ints(contents)
        };
        Ok(self.sizes(&shape[axis], inputs.optional(1))?.into_iter().map(part).collect())
    }

    fn role(&self, _inputs: Facts) -> Role {
        Role::View
    }

    fn halves(&self) -> Halves {
        Halves::Either
    }
}

impl Kernel for Split {
    fn arrange(&self, arrangement: &mut Arrangement) {
        arrangement.accept_all();
        let Some(input) = arrangement.input(0) else { return };
        let Ok(axis) = resolve_axis(self.axis, input.rank()) else { return };
        let mut start = 0;
        for part in 0..self.parts {
            let Some(&len) = arrangement.output_shape(part).get(axis) else { return };
            arrangement.view(part, input.narrow(axis, start, len));
            start += len;
        }
    }

    fn run(&self, _call: &mut Call) -> Result<()> {
        Err(super::reshape::undecided())
    }
}
