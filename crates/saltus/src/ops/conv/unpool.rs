//! MaxUnpool.

use super::sliding::Sliding;
use crate::ops::prelude::*;
use crate::ops::shape::listed_sizes;

/// Puts each element of input 0 at the flat position that input 1 gives, among zeros of the shape in input 2.
#[derive(Clone, Debug, PartialEq)]
pub struct MaxUnpool {
    /// The taps of the pool that this undoes. With `sliding`, they give the shape when there is no input 2.
    pub kernel: Vec<usize>,
    /// How that pool's window moved.
    pub sliding: Sliding,
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let op = MaxUnpool { kernel: node.required("kernel_shape")?, sliding: Sliding::from_attributes(node)? };
    node.apply(op)
}

impl Op for MaxUnpool {
    fn name(&self) -> &str {
        "MaxUnpool"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let (input, indices, rank) = (inputs.get(0)?, inputs.get(1)?, self.kernel.len() + 2);
        self.sliding.check_lists(&self.kernel)?;
        ensure!(input.rank().is_none_or(|it| it == rank), Shape, "the input must have rank {rank}, but is {input}");
        let expected = input.like(DType::I64);
        ensure!(indices.agrees_with(&expected), Shape, "the indices must be {expected}, but are {indices}");
        let shape = match (inputs.optional(2), input.shape()) {
            (Some(stated), _) => listed_sizes(stated)?,
            (None, shape) => shape.map(|shape| {
                let spatial = self.sliding.axes(&self.kernel).zip(&shape[2..]).map(|(axis, size)| {
                    (size - 1) * axis.stride + (axis.extent() as isize - axis.pads[0] - axis.pads[1]) as i64
                });
                shape[..2].iter().cloned().chain(spatial).collect()
            }),
        };
        Ok(vec![shape.map_or_else(|| Fact::with_rank(input.dtype, rank), |shape| Fact::new(input.dtype, shape))])
    }
}

impl Kernel for MaxUnpool {
    fn run(&self, call: &mut Call) -> Result<()> {
        dispatch!(call.input(0)?.dtype(), [f32, f64], T => {
            let (values, indices, output) = (call.slice::<T>(0)?, call.slice::<i64>(1)?, call.output_slice::<T>(0)?);
            let len = output.len();
            output.fill(0.0);
            for (&value, &index) in values.iter().zip(indices) {
                let place = usize::try_from(index).ok().and_then(|index| output.get_mut(index));
                *place.ok_or_else(|| error!(Shape, "index {index} is out of range for {len} elements"))? = value;
            }
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::run;

    #[test]
    fn elements_go_to_their_indices_which_must_be_in_range() {
        let op = MaxUnpool { kernel: vec![2], sliding: Sliding { strides: vec![2], ..Sliding::default() } };
        let input = Tensor::new(vec![5f32, 7.0], &[1, 1, 2]).unwrap();
        let unpool = |indices: [i64; 2]| run(&op, &[&input, &Tensor::new(indices.to_vec(), &[1, 1, 2]).unwrap()]);
        assert_eq!(unpool([1, 2]).unwrap()[0].to_vec::<f32>().unwrap(), [0.0, 5.0, 7.0, 0.0]);
        assert!(unpool([1, 4]).is_err() && unpool([-1, 2]).is_err());
    }
}
