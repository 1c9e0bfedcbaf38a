//! Kernels that read a tensor at positions worked out beforehand: gathering, padding and resizing.

mod filter;
mod remap;
#[cfg(test)]
mod tests;

pub use filter::{Taps, filter, mix};
pub use remap::{AxisMap, remap};

use smallvec::SmallVec;

use crate::Layout;

/// An axis of the output, with the stride of both operands along it.
#[derive(Clone, Copy, Debug)]
struct Axis<S> {
    len: usize,
    input_stride: usize,
    output_stride: usize,
    /// Where its entries come from, unless each comes from the same entry of the input.
    sampling: Option<S>,
}

/// The axes of an output, innermost first.
struct Axes<S> {
    /// How many neighbours in memory are sampled together, such as the channels of a pixel.
    pixel: usize,
    rest: SmallVec<[Axis<S>; 6]>,
}

impl<S: Copy> Axes<S> {
    /// Merges neighbouring axes that are not sampled.
    fn new(input: &Layout, output: &Layout, sampled: &[(usize, S)]) -> Self {
        assert!(input.rank() == output.rank() && sampled.iter().all(|&(axis, _)| axis < input.rank()));
        let mut axes = Self { pixel: 1, rest: SmallVec::new() };
        for axis in output.order().into_iter().rev() {
            let sampling = sampled.iter().find(|(other, _)| *other == axis).map(|&(_, sampling)| sampling);
            let (len, input_stride, output_stride) =
                (output.shape()[axis], input.strides()[axis], output.strides()[axis]);
            if sampling.is_none() {
                assert_eq!(input.shape()[axis], len, "an axis that is not sampled keeps its size");
                if len == 1 || (input_stride, output_stride) == (axes.pixel, axes.pixel) {
                    axes.pixel *= len;
                    continue;
                }
                if let Some(inner) = axes.rest.last_mut().filter(|inner| inner.sampling.is_none())
                    && (inner.input_stride * inner.len, inner.output_stride * inner.len)
                        == (input_stride, output_stride)
                {
                    inner.len *= len;
                    continue;
                }
            }
            axes.rest.push(Axis { len, input_stride, output_stride, sampling });
        }
        axes
    }
}

impl<S> Axis<S> {
    /// Stands in for an axis that a kernel needs and the tensor lacks.
    const UNIT: Self = Self { len: 1, input_stride: 0, output_stride: 0, sampling: None };
}
