//! Conv and FusedConv.

use saltus_kernels::conv::{Convolution, Fused, Parameters, Residual, Window, convolve_plain};
use saltus_kernels::math::Activation;
use saltus_kernels::matmul::Combine;

use super::sliding::{Sliding, arrange_image_output, arrange_in_planes, check_kernel_shape, take_channels_last};
use crate::ops::prelude::*;

/// Convolves input 0 with the weights in input 1, adds the bias in input 2 if there is one, and activates.
#[derive(Clone, Debug, PartialEq)]
pub struct Conv {
    /// How the window moves. Its size is that of the weights.
    pub sliding: Sliding,
    /// The number of groups that the channels form.
    pub groups: usize,
    /// Follows the bias. Only `float32` and narrower convolutions have one.
    pub activation: Activation,
    /// How input 3 joins the result, which it has the rank and the channels of. Other axes broadcast.
    pub residual: Option<Combine>,
}

impl Conv {
    /// A convolution with nothing fused into it.
    pub fn new(sliding: Sliding, groups: usize) -> Self {
        Self { sliding, groups, activation: Activation::Identity, residual: None }
    }

    /// Reads the attributes that all of ONNX's convolutions have, for weights in the slot `weights`.
    pub fn from_attributes(node: &mut NodeBuilder, weights: usize) -> Result<Self> {
        check_kernel_shape(node, weights)?;
        Ok(Self::new(Sliding::from_attributes(node)?, node.attribute_or("group", 1)?))
    }

    /// Whether nothing follows the bias.
    pub fn is_linear(&self) -> bool {
        self.activation == Activation::Identity && self.residual.is_none()
    }
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let conv = Conv::from_attributes(node, 1)?;
    node.apply(conv)
}

pub(super) fn build_fused(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let name = node.attribute_or("activation", String::new())?;
    let activation = match (name.as_str(), &node.attribute_or("activation_params", Vec::<f32>::new())?[..]) {
        ("", _) => Activation::Identity,
        ("Relu", _) => Activation::Relu,
        ("Tanh", _) => Activation::Tanh,
        ("Sigmoid", _) => Activation::Sigmoid,
        ("HardSwish", _) => Activation::HardSwish,
        ("LeakyRelu", &[slope]) => Activation::LeakyRelu(slope),
        ("Clip", &[low, high]) => Activation::Clip { low, high },
        ("HardSigmoid", &[alpha, beta]) => Activation::HardSigmoid { alpha, beta },
        (_, parameters) => bail!(InvalidModel, "there is no activation {name:?} with the parameters {parameters:?}"),
    };
    let conv =
        Conv { activation, residual: node.optional(3).map(|_| Combine::AddBefore), ..Conv::from_attributes(node, 1)? };
    node.apply(conv)
}

/// The shapes of an image and of weights that suit it, if both ranks are known.
pub(super) fn image_and_weights<'a>(input: &'a Fact, weights: &'a Fact) -> Result<Option<[&'a [Dim]; 2]>> {
    let Some((image, filters)) = input.shape().zip(weights.shape()) else { return Ok(None) };
    let fits = image.len() >= 3 && image.len() == filters.len();
    ensure!(fits, Shape, "the input and the weights must have one rank of 3 or more, but are {input} and {weights}");
    Ok(Some([image, filters]))
}

/// Checks that `bias` has an element for each output channel.
pub(super) fn check_bias(bias: Option<&Fact>, channels: &Dim) -> Result<()> {
    let Some((bias, shape)) = bias.and_then(|bias| Some((bias, bias.shape()?))) else { return Ok(()) };
    let fits = matches!(shape, [len] if unify(len, channels).is_some());
    ensure!(fits, Shape, "the bias must have the shape [{channels}], but is {bias}");
    Ok(())
}

/// The output shape of a convolution of any element type; `None` if a rank is not known.
pub fn conv_shape(sliding: &Sliding, groups: usize, input: &Fact, weights: &Fact) -> Result<Option<Shape>> {
    ensure!(groups > 0, InvalidModel, "the number of groups must be positive");
    let Some([image, filters]) = image_and_weights(input, weights)? else { return Ok(None) };
    let divides = filters[0].size().is_none_or(|outputs| outputs.is_multiple_of(groups));
    let fits = divides && unify(&image[1], &(&filters[1] * groups)).is_some();
    ensure!(fits, Shape, "the channels of the input, {input}, do not suit the weights, {weights}, in {groups} groups");
    let spatial = match filters[2..].iter().map(Dim::size).collect::<Option<Dims>>() {
        Some(kernel) => sliding.output_sizes(&kernel, &image[2..])?,
        None => image[2..].iter().map(|_| Dim::unknown()).collect(),
    };
    Ok(Some([image[0].clone(), filters[0].clone()].into_iter().chain(spatial).collect()))
}

/// The element type of a convolution's inputs, which can be `float64` only if it `is_linear`.
pub(super) fn float_dtype(inputs: Facts, is_linear: bool) -> Result<DType> {
    let dtype = inputs.common_dtype(0..inputs.slots())?;
    let fits = dtype == DType::F32 || dtype.is_half() || dtype == DType::F64 && is_linear;
    ensure!(fits, Type, "cannot convolve {dtype}");
    Ok(dtype)
}

/// Calls `pack` with the weights in `slot` and the bias in the next, if they are `float32` constants.
pub(super) fn with_constant_parameters<K>(
    inputs: Facts,
    slot: usize,
    prepare: &Prepare,
    groups: usize,
    pack: impl FnOnce(&Parameters) -> K,
) -> Result<Option<K>> {
    let (weights, bias) = (inputs.get(slot)?.constant(), inputs.optional(slot + 1).map(Fact::constant));
    // The shape rule has checked nothing until it has seen the input's rank.
    let is_checked = inputs.get(0)?.rank().is_some();
    let (Some(weights), None | Some(Some(_))) = (weights.filter(|it| it.dtype() == DType::F32 && is_checked), bias)
    else {
        return Ok(None);
    };
    let (weights, bias) = (weights.contiguous(prepare.cpu)?, bias.flatten().map(Tensor::to_vec).transpose()?);
    let int16 = prepare.precision == Precision::Fast;
    Ok(Some(pack(&Parameters { weights: weights.view().typed()?, bias: bias.as_deref(), groups, int16 })))
}

/// The weights in `slot` and the bias in the next, for a `float32` step that was not prepared.
pub(super) fn parameters_of<'a>(call: &Call<'a>, slot: usize, groups: usize) -> Result<Parameters<'a>> {
    let bias = call.optional(slot + 1).map(|bias| bias.as_slice()).transpose()?;
    Ok(Parameters { weights: call.input(slot)?.typed()?, bias, groups, int16: false })
}

impl Conv {
    /// The window of this size, and the epilogue, for a plan.
    pub(super) fn describe_with(&self, kernel: &[usize]) -> String {
        let Conv { sliding, groups, activation, residual } = self;
        let mut text = kernel.iter().map(usize::to_string).collect::<Vec<_>>().join("x");
        for (name, list) in [("stride", &sliding.strides[..]), ("dilation", &sliding.dilations), ("groups", &[*groups])]
        {
            text.extend(list.iter().max().filter(|&&amount| amount > 1).map(|amount| format!(", {name} {amount}")));
        }
        text.extend((*activation != Activation::Identity).then(|| format!(", {activation:?}")));
        text.extend(residual.map(|combine| format!(", {combine:?}")));
        text
    }
}

impl Op for Conv {
    fn name(&self) -> &str {
        "Conv"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let dtype = float_dtype(inputs, self.is_linear())?;
        let Some(mut shape) = conv_shape(&self.sliding, self.groups, inputs.get(0)?, inputs.get(1)?)? else {
            return Ok(vec![Fact::unranked(dtype)]);
        };
        check_bias(inputs.optional(2), &shape[1])?;
        ensure!(self.residual.is_some() == inputs.optional(3).is_some(), InvalidModel, "there are too many inputs");
        if let Some(residual) = inputs.optional(3).and_then(Fact::shape) {
            let fits = residual.len() == shape.len() && unify(&residual[1], &shape[1]).is_some();
            ensure!(fits, Shape, "cannot combine a result of the shape {shape:?} with one of {residual:?}");
            shape = broadcast(&shape, residual)?;
        }
        Ok(vec![Fact::new(dtype, shape)])
    }

    fn prepare(&self, inputs: Facts, prepare: &Prepare) -> Result<Option<Prepared>> {
        let kernel =
            with_constant_parameters(inputs, 1, prepare, self.groups, |it| PackedConv::new(self, prepare.cpu, it))?;
        Ok(kernel.map(|kernel| Prepared::new(kernel, [1, 2])))
    }

    fn flops(&self, inputs: Facts, outputs: &[Fact]) -> u64 {
        let filter = inputs.optional(1).and_then(|weights| weights.len()?.checked_div(weights.size(0)?));
        2 * outputs[0].len().unwrap_or(0) as u64 * filter.unwrap_or(0) as u64
    }
}

impl Kernel for Conv {
    fn arrange(&self, arrangement: &mut Arrangement) {
        take_channels_last(arrangement, 0);
        take_channels_last(arrangement, 3);
        arrange_image_output(arrangement);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (cpu, input, weights, bias) = (call.cpu(), call.input(0)?, call.input(1)?, call.optional(2));
        if input.dtype() == DType::F32 {
            return PackedConv::new(self, cpu, &parameters_of(call, 1, self.groups)?).run(call);
        }
        let window = self.sliding.window(&weights.shape()[2..], &input.shape()[2..]);
        let parameters = (weights.as_slice::<f64>()?, bias.map(|bias| bias.as_slice()).transpose()?, self.groups);
        convolve_plain(cpu, &window, input.typed()?, parameters, call.output(0)?.typed()?);
        Ok(())
    }
}

pub(super) struct PackedConv {
    pub op: Conv,
    kernel: Dims,
    pub convolution: Convolution,
}

impl PackedConv {
    pub fn new(op: &Conv, cpu: Cpu, parameters: &Parameters) -> Self {
        let kernel = &parameters.weights.shape()[2..];
        let convolution = Convolution::new(cpu, &op.sliding.window_with(kernel, |_, _| None), parameters);
        Self { op: op.clone(), kernel: kernel.into(), convolution }
    }

    pub fn window(&self, sizes: &[usize]) -> Window {
        self.op.sliding.window(&self.kernel, sizes)
    }

    /// What follows the bias, given the residual unless the output has taken its place.
    pub fn fused<'a>(&self, residual: Option<View<'a, f32>>) -> Fused<'a> {
        let residual = self.op.residual.map(|combine| (combine, residual.map_or(Residual::InOutput, Residual::Apart)));
        Fused { activation: self.op.activation, residual }
    }

    /// Convolves once for each entry of the axes along which the residual is longer than the convolution's result.
    fn convolve(&self, cpu: Cpu, window: &Window, input: &View<f32>, fused: &Fused, mut output: ViewMut<f32>) {
        let axes = &window.0[window.0.len() - self.kernel.len()..];
        let own_size =
            |axis: usize| if axis < 2 { input.shape()[axis] } else { axes[axis - 2].count(input.shape()[axis]) };
        let repeats = |&axis: &usize| axis != 1 && output.shape()[axis] > 1 && own_size(axis) == 1;
        let Some(axis) = fused.residual.as_ref().and_then(|_| (0..output.rank()).find(repeats)) else {
            return self.convolution.run(cpu, window, input.clone(), fused, output);
        };
        for index in 0..output.shape()[axis] {
            let mut fused = fused.clone();
            if let Some((_, Residual::Apart(residual))) = &mut fused.residual {
                *residual = residual.clone().narrowed(axis, index, 1);
            }
            self.convolve(cpu, window, input, &fused, output.reborrow().narrowed(axis, index, 1));
        }
    }
}

impl Kernel for PackedConv {
    fn arrange(&self, arrangement: &mut Arrangement) {
        let has_planar_kernel = self.convolution.is_depthwise() && self.op.residual.is_none();
        if has_planar_kernel && arrange_in_planes(arrangement, &self.op.sliding) {
            return;
        }
        self.op.arrange(arrangement);
        if arrangement.input(3).is_some() {
            arrangement.may_overwrite(3);
        }
        arrangement.accept_if(0, |layout| self.convolution.accepts(layout));
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (input, output) = (call.input(0)?.typed::<f32>()?, call.output(0)?.typed()?);
        let residual = call.optional(3).map(|residual| residual.typed()).transpose()?;
        let fused = self.fused(residual.and_then(|residual| residual.broadcasted(output.shape())));
        self.convolve(call.cpu(), &self.window(&input.shape()[2..]), &input, &fused, output);
        Ok(())
    }

    fn describe(&self) -> String {
        self.op.describe_with(&self.kernel)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::run;

    fn tensor(elements: &[f32], shape: &[usize]) -> Tensor {
        Tensor::new(elements.to_vec(), shape).unwrap()
    }

    #[test]
    fn a_residual_broadcasts_both_ways() {
        let conv = Conv {
            residual: Some(Combine::AddBefore),
            activation: Activation::Relu,
            ..Conv::new(Sliding::default(), 1)
        };
        let (input, weights) = (tensor(&[1.0, 2.0, 3.0, 4.0], &[2, 1, 2]), tensor(&[1.0, 10.0], &[1, 1, 2]));
        let (bias, residual) = (tensor(&[0.5], &[1]), tensor(&[0.0, -30.0, 100.0], &[1, 1, 3]));
        let output = run(&conv, &[&input, &weights, &bias, &residual]).unwrap();
        assert_eq!(output[0], tensor(&[21.5, 0.0, 121.5, 43.5, 13.5, 143.5], &[2, 1, 3]));
    }

    #[test]
    fn shapes_that_do_not_fit_are_errors() {
        let zeros = |shape: &[usize]| Tensor::zeros(DType::F32, shape).unwrap();
        let convolve = |groups, weights: &[usize], bias| {
            run(&Conv::new(Sliding::default(), groups), &[&zeros(&[1, 4, 5]), &zeros(weights), &zeros(&[bias])])
        };
        assert_eq!(convolve(2, &[6, 2, 3], 6).unwrap()[0].shape(), [1, 6, 3]);
        for (groups, weights, bias) in [
            (1, &[6, 2, 3][..], 6),
            (2, &[5, 2, 3], 5),
            (2, &[6, 2, 3], 5),
            (2, &[6, 2], 6),
            (0, &[6, 2, 3], 6),
            (2, &[6, 2, 7], 6),
        ] {
            assert!(convolve(groups, weights, bias).is_err(), "{groups} {weights:?} {bias}");
        }
    }
}
