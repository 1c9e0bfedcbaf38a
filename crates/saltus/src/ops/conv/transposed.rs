//! ConvTranspose.

use saltus_kernels::conv::{Parameters, TransposedConvolution, Window, WindowAxis, convolve_transposed_plain};
use saltus_kernels::math::Activation;

use super::convolution::{Conv, check_bias, float_dtype, image_and_weights, parameters_of, with_constant_parameters};
use super::sliding::{Padding, Sliding, arrange_image_output, take_channels_last};
use crate::ops::prelude::*;

/// Spreads each pixel of input 0 over a window of the weights in input 1, adds the bias in input 2, and activates.
#[derive(Clone, Debug, PartialEq)]
pub struct ConvTranspose {
    /// How the window moves over the output, which the pads crop.
    pub sliding: Sliding,
    /// The number of groups that the channels form.
    pub groups: usize,
    /// What is added at the end of each spatial axis. An empty list adds nothing.
    pub output_padding: Vec<usize>,
    /// The output's spatial sizes, which then decide the pads. Empty if the pads decide the sizes.
    pub output_sizes: Vec<usize>,
    /// Follows the bias. Only `float32` and narrower convolutions have one.
    pub activation: Activation,
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let Conv { sliding, groups, activation, .. } = Conv::from_attributes(node, 1)?;
    let output_padding = node.attribute_or("output_padding", Vec::new())?;
    let mut output_sizes: Vec<usize> = node.attribute_or("output_shape", Vec::new())?;
    // Some exporters list the batch and the channels too.
    if node.fact(node.input(1)?).rank().is_some_and(|rank| rank > 2 && rank == output_sizes.len()) {
        output_sizes.drain(..2);
    }
    node.apply(ConvTranspose { sliding, groups, output_padding, output_sizes, activation })
}

impl ConvTranspose {
    /// Whether windows of this size lie side by side, and just cover the output.
    pub fn tiles(&self, kernel: &[usize]) -> bool {
        let is_tile =
            |axis: WindowAxis| axis == WindowAxis { kernel: axis.stride, stride: axis.stride, ..WindowAxis::POINT };
        self.output_sizes.is_empty()
            && self.output_padding.iter().all(|&it| it == 0)
            && self.sliding.axes(kernel).all(is_tile)
    }

    /// What the windows reach beyond `stride` outputs for each input, before any cropping.
    fn overhang(&self, index: usize, axis: &WindowAxis) -> i64 {
        (axis.extent() + self.output_padding.get(index).unwrap_or(&0)) as i64 - axis.stride as i64
    }

    fn spatial_sizes(&self, kernel: &[usize], input: &[Dim]) -> Result<Shape> {
        self.sliding.check(kernel)?;
        for (name, list) in [("output_padding", &self.output_padding), ("output_shape", &self.output_sizes)] {
            let fits = list.is_empty() || list.len() == kernel.len();
            ensure!(fits, InvalidModel, "{name} must have {} entries, but is {list:?}", kernel.len());
        }
        let size = |(index, axis): (usize, WindowAxis)| match (self.output_sizes.get(index), &self.sliding.padding) {
            (Some(&size), _) => size.into(),
            (None, Padding::Explicit(_)) => {
                &input[index] * axis.stride + (self.overhang(index, &axis) - (axis.pads[0] + axis.pads[1]) as i64)
            }
            (None, _) => &input[index] * axis.stride,
        };
        Ok(self.sliding.axes(kernel).enumerate().map(size).collect())
    }

    /// The window that spreads an input of these spatial sizes over an output of those that the shape rule gave.
    pub fn window(&self, kernel: &[usize], input: &[usize], output: &[usize]) -> Window {
        let is_explicit = self.output_sizes.is_empty() && matches!(self.sliding.padding, Padding::Explicit(_));
        self.sliding.window_with(kernel, |index, axis| {
            let uncropped = (input[index] * axis.stride).saturating_add_signed(self.overhang(index, axis) as isize);
            (!is_explicit).then(|| uncropped.saturating_sub(output[index]))
        })
    }
}

impl Op for ConvTranspose {
    fn name(&self) -> &str {
        "ConvTranspose"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let (input, weights, groups) = (inputs.get(0)?, inputs.get(1)?, self.groups);
        let dtype = float_dtype(inputs, self.activation == Activation::Identity)?;
        ensure!(groups > 0, InvalidModel, "the number of groups must be positive");
        let Some([image, filters]) = image_and_weights(input, weights)? else { return Ok(vec![Fact::unranked(dtype)]) };
        let fits = unify(&image[1], &filters[0]).is_some_and(|it| it.size().is_none_or(|it| it.is_multiple_of(groups)));
        ensure!(
            fits,
            Shape,
            "the channels of the input, {input}, do not suit the weights, {weights}, in {groups} groups"
        );
        let channels = &filters[1] * groups;
        check_bias(inputs.optional(2), &channels)?;
        let spatial = match filters[2..].iter().map(Dim::size).collect::<Option<Dims>>() {
            Some(kernel) => self.spatial_sizes(&kernel, &image[2..])?,
            None => image[2..].iter().map(|_| Dim::unknown()).collect(),
        };
        Ok(vec![Fact::new(dtype, [image[0].clone(), channels].into_iter().chain(spatial))])
    }

    fn prepare(&self, inputs: Facts, prepare: &Prepare) -> Result<Option<Prepared>> {
        let kernel = with_constant_parameters(inputs, 1, prepare, self.groups, |it| {
            PackedTranspose::new(self, prepare.cpu, it)
        })?;
        Ok(kernel.map(|kernel| Prepared::new(kernel, [1, 2])))
    }

    fn flops(&self, inputs: Facts, _outputs: &[Fact]) -> u64 {
        let filter = inputs.optional(1).and_then(|weights| weights.len()?.checked_div(weights.size(0)?));
        2 * inputs.optional(0).and_then(Fact::len).unwrap_or(0) as u64 * filter.unwrap_or(0) as u64
    }
}

impl Kernel for ConvTranspose {
    fn arrange(&self, arrangement: &mut Arrangement) {
        take_channels_last(arrangement, 0);
        arrange_image_output(arrangement);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (cpu, input, weights, bias) = (call.cpu(), call.input(0)?, call.input(1)?, call.optional(2));
        if input.dtype() == DType::F32 {
            return PackedTranspose::new(self, cpu, &parameters_of(call, 1, self.groups)?).run(call);
        }
        let output = call.output(0)?.typed::<f64>()?;
        let window = self.window(&weights.shape()[2..], &input.shape()[2..], &output.shape()[2..]);
        let parameters = (weights.as_slice()?, bias.map(|bias| bias.as_slice()).transpose()?, self.groups);
        convolve_transposed_plain(cpu, &window, input.typed()?, parameters, output);
        Ok(())
    }
}

pub(super) struct PackedTranspose {
    pub op: ConvTranspose,
    kernel: Dims,
    pub convolution: TransposedConvolution,
}

impl PackedTranspose {
    pub fn new(op: &ConvTranspose, cpu: Cpu, parameters: &Parameters) -> Self {
        let kernel = &parameters.weights.shape()[2..];
        let window = op.sliding.window_with(kernel, |_, _| None);
        let convolution = TransposedConvolution::new(cpu, &window, parameters);
        Self { op: op.clone(), kernel: kernel.into(), convolution }
    }
}

impl Kernel for PackedTranspose {
    fn arrange(&self, arrangement: &mut Arrangement) {
        self.op.arrange(arrangement);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (input, output) = (call.input(0)?.typed::<f32>()?, call.output(0)?.typed()?);
        let window = self.op.window(&self.kernel, &input.shape()[2..], &output.shape()[2..]);
        self.convolution.run(call.cpu(), &window, input, self.op.activation, output);
        Ok(())
    }

    fn describe(&self) -> String {
        let ConvTranspose { sliding, groups, activation, .. } = self.op.clone();
        format!("transposed {}", Conv { sliding, groups, activation, residual: None }.describe_with(&self.kernel))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::run;

    #[test]
    fn stated_sizes_crop_the_start_more_and_extend_the_end() {
        let spread = |output_sizes: Vec<usize>| {
            let (sliding, activation) = (Sliding { strides: vec![2], ..Sliding::default() }, Activation::Identity);
            let op = ConvTranspose { sliding, groups: 1, output_padding: vec![], output_sizes, activation };
            let [input, weights] =
                [vec![1f32, 2.0], vec![1.0, 10.0, 100.0]].map(|it| Tensor::new(it.clone(), &[1, 1, it.len()]).unwrap());
            run(&op, &[&input, &weights]).unwrap()[0].to_vec::<f32>().unwrap()
        };
        assert_eq!(spread(vec![]), [1.0, 10.0, 102.0, 20.0, 200.0]);
        assert_eq!(spread(vec![4]), [10.0, 102.0, 20.0, 200.0]);
        assert_eq!(spread(vec![6]), [1.0, 10.0, 102.0, 20.0, 200.0, 0.0]);
    }
}
