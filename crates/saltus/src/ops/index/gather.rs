//! Gather: a view when there is one constant index.

use saltus_kernels::sample::{AxisMap, remap};

use super::addressing::Parts;
use super::pick::pick;
use super::{check_indices, index_list, resolve_index};
use crate::ops::math::follow_first;
use crate::ops::prelude::*;

/// Takes the entries of one axis of input 0 that input 1 lists.
#[derive(Clone, Debug, PartialEq)]
pub struct Gather {
    /// The axis, from the end if negative.
    pub axis: i64,
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let axis = node.attribute_or("axis", 0)?;
    node.apply(Gather { axis })
}

/// The result of gathering from a small tensor whose elements are expressions.
fn gathered_ints(data: &Fact, indices: &Fact, axis: usize) -> Option<Vec<Dim>> {
    let (ints, sizes) = data.symbolic().zip(data.sizes()).filter(|(ints, _)| !ints.is_empty())?;
    let entry = |index: &Dim| resolve_index(index.known()?, sizes[axis]).ok();
    let entries: Vec<usize> = indices.ints()?.iter().map(entry).collect::<Option<_>>()?;
    let inner: usize = sizes[axis + 1..].iter().product();
    let blocks = ints.chunks(sizes[axis] * inner);
    Some(blocks.flat_map(|block| entries.iter().flat_map(|entry| &block[entry * inner..][..inner])).cloned().collect())
}

impl Op for Gather {
    fn name(&self) -> &str {
        "Gather"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let (data, indices) = (inputs.get(0)?, inputs.get(1)?);
        check_indices(indices)?;
        let Some((shape, listed)) = data.shape().zip(indices.shape()) else {
            return Ok(vec![Fact::unranked(data.dtype)]);
        };
        let axis = resolve_axis(self.axis, shape.len())?;
        let output = Fact::new(data.dtype, shape[..axis].iter().chain(listed).chain(&shape[axis + 1..]));
        Ok(vec![output.with_ints(gathered_ints(data, indices, axis))])
    }

    fn halves(&self) -> Halves {
        Halves::Either
    }
}

impl Kernel for Gather {
    fn arrange(&self, arrangement: &mut Arrangement) {
        let (Some(data), Some(indices)) = (arrangement.input(0), arrangement.facts().optional(1)) else { return };
        let Ok(axis) = resolve_axis(self.axis, data.rank()) else { return };
        arrangement.accept(0);
        let only_index = (indices.len() == Some(1)).then(|| indices.i64s()).flatten();
        let entry = only_index.and_then(|index| resolve_index(index[0], data.shape()[axis]).ok());
        if let Some(layout) = entry.and_then(|entry| data.select(axis, entry).reshape(&arrangement.output_shape(0))) {
            arrangement.view(0, layout);
        } else if indices.rank() == Some(1) && data.rank() > 2 {
            follow_first(arrangement);
        }
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (data, indices, output) = (call.input(0)?, call.input(1)?, call.output(0)?);
        let axis = resolve_axis(self.axis, data.rank())?;
        if data.rank() == 1 && data.is_contiguous() {
            return pick(call.cpu(), &data, &Parts::of_list(data.len(), &indices)?, output);
        }
        let mut map = AxisMap { head: Dims::from_elem(0, indices.len()), ..AxisMap::default() };
        for (entry, &index) in map.head.iter_mut().zip(&*index_list(&indices)?) {
            *entry = resolve_index(index, data.shape()[axis])?;
        }
        let mut shape = Dims::from_slice(data.shape());
        shape[axis] = indices.len();
        dispatch_width!(data.dtype(), T => {
            let output = output.bits::<T>()?.reshaped(&shape).expect("only a row-major output has axes to merge");
            remap(call.cpu(), data.bits()?, &[(axis, &map)], &T::default(), output);
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::run;

    #[test]
    fn takes_entries_from_either_end() {
        let data = Tensor::new((0..6).collect::<Vec<i32>>(), &[2, 3]).unwrap();
        let indices = Tensor::new(vec![-1i64, 0], &[2, 1]).unwrap();
        let expected = Tensor::new(vec![2, 0, 5, 3], &[2, 2, 1]).unwrap();
        assert_eq!(run(&Gather { axis: 1 }, &[&data, &indices]).unwrap(), [expected]);
    }

    #[test]
    fn an_index_out_of_range_is_shown_with_the_size() {
        let error = run(&Gather { axis: 0 }, &[&Tensor::vector([1f32; 3]), &Tensor::scalar(-4i64)]).unwrap_err();
        assert_eq!(error.to_string(), "index -4 is out of range for an axis of size 3");
    }

    #[test]
    fn keeps_symbolic_contents() {
        let length = Dim::named("length");
        let shape = Fact::new(DType::I64, [2]).with_ints(Some(vec![8.into(), length.clone()]));
        let index = Fact::from(Tensor::scalar(-1i64));
        let output = Gather { axis: 0 }.infer(Facts(&[Some(&shape), Some(&index)])).unwrap();
        assert_eq!(output[0].ints(), Some(vec![length]));
    }
}
