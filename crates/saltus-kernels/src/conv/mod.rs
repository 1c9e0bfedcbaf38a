//! Convolution and pooling over one to three spatial axes.
//!
//! Operands are `[batch, channels, spatial…]` views with the channels innermost in memory and any other strides.
//! A [`Convolution`] holds its weights in one form, and picks an algorithm for each call from the shapes alone,
//! so the number of threads changes no bits:
//!
//! | window | algorithm |
//! | --- | --- |
//! | one tap | the matrix product itself |
//! | one, two or four channels in each group | `depthwise`: vectors along the channels |
//! | at most four outputs | `narrow`: dot products |
//! | overlapping, with few outputs, in `i16` | `direct`, on an input that is `rounded` a block at a time |
//! | 2 to 7 taps a side, with enough channels and pixels | `winograd` |
//! | any other | `direct`: a matrix product whose rows are read from the image |
//!
//! [`convolve_chain`] runs several in strips, and [`TransposedConvolution`] is a convolution for each phase.

mod chain;
mod depthwise;
mod direct;
mod filters;
pub(crate) mod image;
mod job;
mod narrow;
mod plain;
mod planar;
mod pool;
mod rounded;
pub(crate) mod stage;
mod strips;
mod sweep;
#[cfg(test)]
mod tests;
mod transposed;
mod window;
mod winograd;

pub use chain::{Link, MAX_SMALL_CHAIN, MIN_STRIP_PIXELS, convolve_chain};
pub use plain::{convolve_plain, convolve_transposed_plain};
pub use planar::suits_planes;
pub use pool::{Pooling, max_pool_indices, max_pool_integers, pool, pool_plain};
pub use transposed::TransposedConvolution;
pub use window::{MAX_SPATIAL_AXES, Window, WindowAxis};

use self::depthwise::Depthwise;
use self::filters::Filters;
use self::image::Image;
use self::job::Job;
use self::narrow::Narrow;
use crate::math::Activation;
use crate::matmul::{Combine, Epilogue, Output, PackedMatrix, multiply_packed};
use crate::{Buffer, Cpu, Isa, Layout, View, ViewMut};

/// An input with no more channels than this is as quick to read in planes as with its channels innermost.
pub const MAX_PLANAR_CHANNELS: usize = 4;

/// Convolutions with more output channels than this never run as dot products.
pub const MAX_NARROW_OUTPUTS: usize = crate::simd::MAX_LANES / 4;

/// What follows the bias of a convolution.
#[derive(Clone, Debug, Default)]
pub struct Fused<'a> {
    /// The activation.
    pub activation: Activation,
    /// What to combine the result with, and how.
    pub residual: Option<(Combine, Residual<'a>)>,
}

/// A tensor of the output's shape.
#[derive(Clone, Debug)]
pub enum Residual<'a> {
    /// One with its channels innermost.
    Apart(View<'a, f32>),
    /// What the output holds before the call.
    InOutput,
}

/// What a convolution is packed from.
#[derive(Clone, Debug)]
pub struct Parameters<'a> {
    /// Contiguous, with the window's axes last.
    pub weights: View<'a, f32>,
    /// An element for each output channel.
    pub bias: Option<&'a [f32]>,
    /// The number of groups that the channels form.
    pub groups: usize,
    /// Whether products may run in `i16` where that is faster.
    pub int16: bool,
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
    /// `[taps × inputs, outputs]`, in whatever form multiplies fastest.
    Matrix(PackedMatrix),
    /// The same, for an input that is [rounded] a block at a time.
    Rounded(PackedMatrix),
    Depthwise(Depthwise),
    Filters(Filters),
    Narrow(Narrow),
}

impl Convolution {
    /// Packs `[outputs, inputs / groups, kernel…]` weights. The window's pads do not matter yet.
    pub fn new(cpu: Cpu, window: &Window, parameters: &Parameters) -> Self {
        let &Parameters { ref weights, bias, groups, int16 } = parameters;
        let ([outputs, group_inputs], kernel, taps) =
            ([0, 1].map(|axis| weights.shape()[axis]), window.kernel(), window.taps());
        assert!(groups > 0 && outputs.is_multiple_of(groups), "the outputs do not divide into groups");
        assert_eq!(weights.len(), outputs * group_inputs * taps, "the weights do not fit the window");
        let elements = weights.as_slice().expect("contiguous weights");
        let weights = if outputs == groups * group_inputs
            && (group_inputs == 1 && (groups > 1 || taps > 1) || Depthwise::suits(cpu.isa, groups, group_inputs))
        {
            Weights::Depthwise(Depthwise::new(elements, [outputs, group_inputs, taps]))
        } else if groups == 1 && Narrow::suits(cpu.isa, group_inputs, outputs) {
            Weights::Narrow(Narrow::new(cpu, elements, [outputs, group_inputs, taps]))
        } else if let Some(matrix) = (int16 && groups == 1 && rounded::suits(cpu.isa, window, [group_inputs, outputs]))
            .then(|| filters::matrix(cpu, elements, [outputs, group_inputs, taps]).rounded(cpu))
            .filter(PackedMatrix::has_int16)
        {
            Weights::Rounded(matrix.woven())
        } else if groups > 1 || winograd::may_win(cpu.isa, window, [group_inputs, outputs]) {
            let filters = Filters::new(cpu, elements, [groups, outputs / groups, group_inputs, taps]);
            Weights::Filters(if int16 && groups == 1 { filters.with_int16(cpu, window) } else { filters })
        } else {
            let matrix = filters::matrix(cpu, elements, [outputs, group_inputs, taps]);
            let matrix = if int16 { matrix.with_int16(cpu) } else { matrix };
            Weights::Matrix(if group_inputs.is_multiple_of(2) { matrix.woven() } else { matrix })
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
        input.is_unit_stride(1) || is_planar && !self.is_depthwise()
    }

    /// Whether each channel is convolved on its own. Without a residual, an input that [`suits_planes`] may then
    /// go to an output in planes.
    pub fn is_depthwise(&self) -> bool {
        matches!(self.weights, Weights::Depthwise(Depthwise { members: 1, .. }))
    }

    /// Convolves `input`, which [`Convolution::accepts`], into `output`.
    pub fn run(&self, cpu: Cpu, window: &Window, input: View<f32>, fused: &Fused, output: ViewMut<f32>) {
        let job = self.job(cpu, window, &input, fused, &output);
        if output.is_empty() {
            return;
        }
        if let (Weights::Depthwise(weights), None) = (&self.weights, &fused.residual)
            && weights.members == 1
            && planar::applies(&input, window, &output)
        {
            return weights.run_in_planes(cpu, &job);
        }
        assert!(output.is_unit_stride(1), "the output's channels must be innermost");
        match &self.weights {
            Weights::Depthwise(weights) => weights.run(cpu, &job),
            Weights::Matrix(matrix) if job.is_matrix_product() => {
                let order = Layout::channels_last_order(input.rank());
                let (residual, holds_residual) = match &fused.residual {
                    Some((combine, Residual::Apart(view))) => (Some((*combine, view.clone().permuted(&order))), None),
                    other => (None, other.as_ref().map(|(combine, _)| *combine)),
                };
                let bias = Some(&self.bias[..self.outputs]);
                let epilogue = Epilogue { bias, activation: fused.activation, residual, ..Epilogue::default() };
                let output = Output { view: output.permuted(&order), holds_residual };
                multiply_packed(cpu, &input.permuted(&order), matrix, &epilogue, output);
            }
            Weights::Matrix(matrix) => direct::run(cpu, &job, 1, direct::Weights::Matrix(matrix)),
            Weights::Rounded(matrix) => direct::run(cpu, &job, 1, direct::Weights::Rounded(matrix)),
            Weights::Narrow(weights) => direct::run(cpu, &job, 1, direct::Weights::Narrow(weights)),
            Weights::Filters(filters) => {
                let groups = self.groups;
                match winograd::Plan::choose(cpu.isa, &job.group(0, groups), filters) {
                    Some(plan) if groups == 1 => plan.run(cpu, &job, filters.group(0)),
                    Some(plan) => {
                        let (outer, inner) =
                            if groups >= cpu.threads { (cpu, cpu.single()) } else { (cpu.single(), cpu) };
                        outer.for_each(groups, |it| plan.run(inner, &job.group(it, groups), filters.group(it)));
                    }
                    None if groups == 1 => direct::run(cpu, &job, 1, direct::Weights::Matrix(&filters.matrix)),
                    None => direct::run(cpu, &job, groups, direct::Weights::Filters(filters)),
                }
            }
        }
    }

    /// Runs a pointwise convolution, with one group and more than [`MAX_NARROW_OUTPUTS`] outputs, on `input` times
    /// `gates`, which has an element for each channel of each sample. All images have their channels innermost.
    pub fn run_gated(&self, cpu: Cpu, (input, gates): (View<f32>, &[f32]), fused: &Fused, output: ViewMut<f32>) {
        let job = self.job(cpu, &Window::new(&[]), &input, fused, &output);
        let Weights::Matrix(matrix) = &self.weights else { panic!("the weights are not one matrix") };
        assert!(job.is_matrix_product() && output.is_unit_stride(1) && gates.len() == input.shape()[0] * self.inputs);
        if !output.is_empty() {
            direct::run_gated(cpu, &job, gates, matrix);
        }
    }

    fn job(&self, cpu: Cpu, window: &Window, input: &View<f32>, fused: &Fused, output: &ViewMut<f32>) -> Job<'_> {
        assert_eq!(self.isa.without_dot(), cpu.isa.without_dot(), "packed for another instruction set");
        assert!(input.rank() == output.rank() && input.shape()[0] == output.shape()[0], "the batches differ");
        assert!((input.shape()[1], output.shape()[1]) == (self.inputs, self.outputs), "the channels do not fit");
        assert_eq!(window.kernel(), self.kernel, "packed for another window");
        let (input, image) = (Image::input(input), Image::output(output));
        let residual = fused.residual.as_ref().map(|(combine, residual)| match residual {
            Residual::Apart(view) => {
                assert_eq!(view.shape(), output.shape(), "the residual does not fit");
                (*combine, Image::input(view).channels_last())
            }
            Residual::InOutput => (*combine, image),
        });
        Job { window: *window, input, output: image, bias: &self.bias, activation: fused.activation, residual }
    }
}
