//! Convolution and pooling over one to three spatial axes.
//!
//! Operands are `[batch, channels, spatial…]` views with the channels innermost in memory and any other strides.
//! A [`Convolution`] holds its weights in one form, and picks an algorithm for each call from the shapes alone,
//! so the number of threads changes no bits:
//!
//! | window | algorithm |
//! | --- | --- |
//! | one tap | the matrix product itself |
//! | one channel in each group | `depthwise`, on the loop that pooling uses |
//! | 2 to 7 taps a side, with enough channels and pixels | `winograd` |
//! | any other | `direct`: a matrix product whose rows are read from the image |

mod depthwise;
mod direct;
mod filters;
pub(crate) mod image;
mod job;
mod plain;
mod pool;
pub(crate) mod stage;
mod sweep;
#[cfg(test)]
mod tests;
mod transposed;
mod window;
mod winograd;

pub use plain::{convolve_plain, convolve_transposed_plain};
pub use pool::{Pooling, max_pool_indices, max_pool_integers, pool, pool_plain};
pub use transposed::TransposedConvolution;
pub use window::{MAX_SPATIAL_AXES, Window, WindowAxis};

use self::depthwise::Depthwise;
use self::filters::Filters;
use self::image::Image;
use self::job::Job;
use crate::math::Activation;
use crate::matmul::{Combine, Epilogue, PackedMatrix, multiply_packed};
use crate::{Buffer, Cpu, Isa, Layout, View, ViewMut};

/// An input with no more channels than this is as quick to read in planes as with its channels innermost.
pub const MAX_PLANAR_CHANNELS: usize = 4;

/// What follows the bias of a convolution.
#[derive(Clone, Debug, Default)]
pub struct Fused<'a> {
    /// The activation.
    pub activation: Activation,
    /// A tensor of the output's shape, with its channels innermost, to combine with the result.
    pub residual: Option<(Combine, View<'a, f32>)>,
}

/// The weights and the bias of a convolution, packed for one instruction set.
pub struct Convolution {
    isa: Isa,
    kernel: [usize; MAX_SPATIAL_AXES],
    groups: usize,
    inputs: usize,
    outputs: usize,
    /// Has a vector of zeros to spare, so that the last channels can be read as a whole one.
    bias: Buffer<f32>,
    weights: Weights,
}

enum Weights {
    Pointwise(PackedMatrix),
    Depthwise(Depthwise),
    Filters(Filters),
}

impl Convolution {
    /// Packs contiguous `[outputs, inputs / groups, kernel…]` weights, and a bias for each output.
    pub fn new(cpu: Cpu, weights: &View<f32>, bias: Option<&[f32]>, groups: usize) -> Self {
        let (&[outputs, group_inputs], kernel_shape) = weights.shape().split_first_chunk().expect("weights of rank 3");
        assert!(groups > 0 && outputs.is_multiple_of(groups), "the outputs do not divide into groups");
        let mut kernel = [1; MAX_SPATIAL_AXES];
        kernel[MAX_SPATIAL_AXES - kernel_shape.len()..].copy_from_slice(kernel_shape);
        let taps: usize = kernel.iter().product();
        let elements = weights.as_slice().expect("contiguous weights");
        let weights = if taps == 1 && groups == 1 {
            let matrix = View::contiguous(elements, &[outputs, group_inputs]).swapped(0, 1);
            Weights::Pointwise(PackedMatrix::new(cpu, &matrix))
        } else if group_inputs == 1 && outputs == groups {
            Weights::Depthwise(Depthwise::new(elements, outputs, taps))
        } else {
            Weights::Filters(Filters::new(cpu, elements, [groups, outputs / groups, group_inputs, taps]))
        };
        let mut padded_bias = Buffer::zeroed(outputs + cpu.isa.lanes());
        if let Some(bias) = bias {
            padded_bias[..outputs].copy_from_slice(bias);
        }
        Self { isa: cpu.isa, kernel, groups, inputs: groups * group_inputs, outputs, bias: padded_bias, weights }
    }

    /// Whether an input of this layout can be read as it is.
    pub fn accepts(&self, input: &Layout) -> bool {
        let is_planar = self.inputs <= MAX_PLANAR_CHANNELS && input.is_unit_stride(input.rank() - 1);
        match self.weights {
            Weights::Depthwise(_) => input.is_unit_stride(1),
            _ => input.is_unit_stride(1) || is_planar,
        }
    }

    /// Convolves `input`, which [`Convolution::accepts`], into `output`.
    pub fn run(&self, cpu: Cpu, window: &Window, input: View<f32>, fused: &Fused, output: ViewMut<f32>) {
        assert_eq!(self.isa.without_dot(), cpu.isa.without_dot(), "packed for another instruction set");
        assert!(input.rank() == output.rank() && input.shape()[0] == output.shape()[0], "the batches differ");
        assert!((input.shape()[1], output.shape()[1]) == (self.inputs, self.outputs), "the channels do not fit");
        assert!(
            window.kernel() == self.kernel && fused.residual.as_ref().is_none_or(|r| r.1.shape() == output.shape())
        );
        if output.is_empty() {
            return;
        }
        let job = self.job(window, &input, fused, &output);
        match &self.weights {
            Weights::Depthwise(weights) => weights.run(cpu, &job),
            Weights::Pointwise(matrix) if job.is_matrix_product() => {
                let order = Layout::channels_last_order(input.rank());
                let residual = fused.residual.clone().map(|(combine, view)| (combine, view.permuted(&order)));
                let bias = Some(&self.bias[..self.outputs]);
                let epilogue = Epilogue { bias, activation: fused.activation, residual, ..Epilogue::default() };
                multiply_packed(cpu, &input.permuted(&order), matrix, &epilogue, output.permuted(&order));
            }
            Weights::Pointwise(matrix) => direct::run(cpu, &job, 1, &|_| matrix.panels()),
            Weights::Filters(filters) => match winograd::Plan::choose(cpu.isa, &job.group(0, self.groups), filters) {
                Some(plan) => {
                    (0..self.groups).for_each(|g| plan.run(cpu, &job.group(g, self.groups), filters.group(g)))
                }
                None => direct::run(cpu, &job, self.groups, &|group| filters.group(group).panels()),
            },
        }
    }

    fn job(&self, window: &Window, input: &View<f32>, fused: &Fused, output: &ViewMut<f32>) -> Job<'_> {
        Job {
            window: *window,
            input: Image::input(input),
            output: Image::output(output).channels_last(),
            bias: &self.bias,
            activation: fused.activation,
            residual: fused.residual.as_ref().map(|(combine, view)| (*combine, Image::input(view).channels_last())),
        }
    }
}
