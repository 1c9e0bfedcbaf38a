//! The product or the convolution of bytes, with whatever has been fused into it.

use saltus_kernels::conv::Window;
use saltus_kernels::math::{Activation, Binary, Input, Unary};
use saltus_kernels::quant::{self, Codes, Coding, IntegerEpilogue, IntegerWeights, Output, Residual, Table};

use super::{code_of, dtype_of, is_byte};
use crate::graph::evaluate;
use crate::ops::conv::{Conv, conv_shape};
use crate::ops::prelude::*;

/// The exact sums of `(input - input zero) · (weights - weight zeros)` and the offsets, as `int32`.
///
/// With scales the result is a float, `sum · input scale · scales + bias`, which then goes through the steps that the
/// fields list, in their order. The constants name the inputs, of which only the first two are required. Weight zeros,
/// offsets, scales and the bias have one element for each output channel, or one for all.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct IntegerProduct {
    /// The window and the groups of a convolution. Without it the weights are a matrix.
    pub conv: Option<Conv>,
    /// Follows the bias.
    pub activation: Activation,
    /// Rounds to the nearest value that this coding has.
    pub rounding: Option<Coding>,
    /// What the residual, which is added next and broadcasts, stands for, if it is of bytes.
    pub residual_coding: Option<Coding>,
    /// Follows the residual.
    pub last_activation: Activation,
    /// Quantises the result.
    pub output: Option<Coding>,
    /// Maps the quantised result to other bytes of its type.
    pub table: Option<Box<Table>>,
    /// Whether a second output holds the least and the greatest of zero and a result of floats.
    pub measures: bool,
}

#[allow(missing_docs, reason = "the type's own text describes them")]
impl IntegerProduct {
    pub const INPUT: usize = 0;
    pub const WEIGHTS: usize = 1;
    pub const INPUT_ZERO: usize = 2;
    pub const WEIGHT_ZEROS: usize = 3;
    pub const OFFSETS: usize = 4;
    pub const INPUT_SCALE: usize = 5;
    pub const SCALES: usize = 6;
    pub const BIAS: usize = 7;
    pub const RESIDUAL: usize = 8;
}

impl IntegerProduct {
    /// The axis of the weights that runs over the output channels.
    pub fn weights_axis(&self) -> usize {
        usize::from(self.conv.is_none())
    }

    /// The shape of the sums, if the ranks are known.
    fn own_shape(&self, inputs: Facts) -> Result<Option<Shape>> {
        let (input, weights) = (inputs.get(Self::INPUT)?, inputs.get(Self::WEIGHTS)?);
        if let Some(conv) = &self.conv {
            return conv_shape(&conv.sliding, conv.groups, input, weights);
        }
        match input.shape().zip(weights.shape()) {
            Some(([leading @ .., depth], [rows, columns])) if unify(depth, rows).is_some() => {
                Ok(Some(leading.iter().chain([columns]).cloned().collect()))
            }
            Some(_) => bail!(Shape, "cannot multiply {input} by the matrix {weights}"),
            None => Ok(None),
        }
    }

    fn check_operands(&self, inputs: Facts) -> Result<()> {
        let (input, weights) = (inputs.get(Self::INPUT)?, inputs.get(Self::WEIGHTS)?);
        ensure!(is_byte(input.dtype) && is_byte(weights.dtype), Type, "expected bytes, got {input} and {weights}");
        let channels = weights.size(self.weights_axis() as i64);
        for (slot, name, dtype, count) in [
            (Self::INPUT_ZERO, "input's zero point", input.dtype, Some(1)),
            (Self::WEIGHT_ZEROS, "weights' zero point", weights.dtype, channels),
            (Self::OFFSETS, "integer bias", DType::I32, channels),
            (Self::INPUT_SCALE, "input's scale", DType::F32, Some(1)),
            (Self::SCALES, "weights' scale", DType::F32, channels),
            (Self::BIAS, "bias", DType::F32, channels),
            (Self::RESIDUAL, "residual", self.residual_coding.map_or(DType::F32, dtype_of), None),
        ] {
            let Some(fact) = inputs.optional(slot) else { continue };
            ensure!(fact.dtype == dtype, Type, "the {name} must be {dtype}, but is {fact}");
            let fits = fact.len().zip(count).is_none_or(|(len, count)| len == 1 || len == count);
            ensure!(fits, Shape, "the {name}, {fact}, does not suit {input} and the weights {weights}");
        }
        Ok(())
    }

    fn pack(&self, cpu: Cpu, weights: &TensorView, zeros: Option<TensorView>) -> Result<PackedProduct> {
        let (shape, bytes) = (weights.shape(), weights.bits::<u8>()?);
        let zeros = zeros.map(|zeros| zeros.bits::<u8>()).transpose()?;
        let zeros: Vec<i32> =
            zeros.map_or(vec![0], |it| it.iter().map(|&zero| code_of(zero, weights.dtype())).collect());
        let (bytes, groups, kernel) = match &self.conv {
            Some(conv) => {
                (bytes.reshaped(&[shape[0], shape[1], shape[2..].iter().product()]), conv.groups, &shape[2..])
            }
            None => (bytes.swapped(0, 1).reshaped(&[shape[1], shape[0], 1]), 1, &[][..]),
        };
        let codes =
            Codes { bytes: bytes.expect("the taps lie evenly"), signed: weights.dtype() == DType::I8, zeros: &zeros };
        Ok(PackedProduct { op: self.clone(), kernel: kernel.into(), weights: IntegerWeights::new(cpu, &codes, groups) })
    }
}

impl Op for IntegerProduct {
    fn name(&self) -> &str {
        if self.conv.is_some() { "IntegerConv" } else { "IntegerMatMul" }
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        self.check_operands(inputs)?;
        let dtype = inputs.optional(Self::SCALES).map_or(DType::I32, |_| self.output.map_or(DType::F32, dtype_of));
        let shape = match (self.own_shape(inputs)?, inputs.optional(Self::RESIDUAL)) {
            (Some(own), Some(residual)) => residual.shape().map(|other| broadcast(&own, other)).transpose()?,
            (own, _) => own,
        };
        let result = shape.map_or(Fact::unranked(dtype), |shape| Fact::new(dtype, shape));
        Ok([result].into_iter().chain(self.measures.then(|| Fact::new(DType::F32, [2usize]))).collect())
    }

    fn prepare(&self, inputs: Facts, prepare: &Prepare) -> Result<Option<Prepared>> {
        let (weights, zeros) =
            (inputs.get(Self::WEIGHTS)?.constant(), inputs.optional(Self::WEIGHT_ZEROS).map(Fact::constant));
        let (Some(weights), None | Some(Some(_)), Some(_)) = (weights, zeros, self.own_shape(inputs)?) else {
            return Ok(None);
        };
        let weights = if self.conv.is_some() || weights.layout().may_repeat() {
            &weights.contiguous(prepare.cpu)?
        } else {
            weights
        };
        let packed = self.pack(prepare.cpu, &weights.view(), zeros.flatten().map(Tensor::view))?;
        Ok(Some(Prepared::new(packed, [Self::WEIGHTS, Self::WEIGHT_ZEROS])))
    }

    fn flops(&self, inputs: Facts, outputs: &[Fact]) -> u64 {
        let depth = |weights: &Fact| weights.len()?.checked_div(weights.size(self.weights_axis() as i64)?);
        2 * outputs[0].len().unwrap_or(0) as u64 * inputs.optional(Self::WEIGHTS).and_then(depth).unwrap_or(0) as u64
    }
}

/// Whether an image has its channels innermost and its pixels evenly spaced.
fn is_matrix(image: &Layout) -> bool {
    let pixels = [image.len() / image.shape()[1].max(1), image.shape()[1]];
    image.is_unit_stride(1) && image.permute(&Layout::channels_last_order(image.rank())).reshape(&pixels).is_some()
}

impl Kernel for IntegerProduct {
    fn arrange(&self, arrangement: &mut Arrangement) {
        if self.conv.is_none() {
            return arrangement.accept(Self::WEIGHTS);
        }
        let order = Layout::channels_last_order(arrangement.output_shape(0).len());
        arrangement.accept(Self::INPUT);
        match arrangement.input(Self::RESIDUAL) {
            Some(image) if image.rank() == order.len() && !is_matrix(image) => {
                arrangement.require_order(Self::RESIDUAL, &order)
            }
            _ => arrangement.accept(Self::RESIDUAL),
        }
        arrangement.output_order(0, &order);
        arrangement.output_accepts(0, is_matrix);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        self.pack(call.cpu(), &call.input(Self::WEIGHTS)?, call.optional(Self::WEIGHT_ZEROS))?.run(call)
    }
}

struct PackedProduct {
    op: IntegerProduct,
    /// The taps along each axis of a convolution.
    kernel: Dims,
    weights: IntegerWeights,
}

/// A matrix as the kernels take it: an image of one line, with a pixel for each row.
macro_rules! as_image {
    ($product:expr, $view:expr) => {{
        let view = $view;
        match view.shape().split_last().filter(|_| $product.op.conv.is_none()) {
            Some((&columns, leading)) => {
                let shape = [1, leading.iter().product(), columns];
                view.reshaped(&shape).expect("arranged in rows").swapped(1, 2)
            }
            None => view,
        }
    }};
}

impl PackedProduct {
    fn window(&self, input: &[usize]) -> Window {
        self.op.conv.as_ref().map_or(Window::new(&[]), |conv| conv.sliding.window(&self.kernel, &input[2..]))
    }

    /// The shape of the sums.
    fn own_shape(&self, input: &[usize]) -> Dims {
        let (mut shape, window) = (Dims::from_slice(input), self.window(input));
        shape[if self.op.conv.is_some() { 1 } else { input.len() - 1 }] = self.weights.outputs();
        window.slide_over(&mut shape[input.len() - self.kernel.len()..]);
        shape
    }

    /// The steps up to the residual.
    fn epilogue<'a>(&self, call: &Call<'a>) -> Result<IntegerEpilogue<'a>> {
        fn slice_or<'a, T: Element>(call: &Call<'a>, slot: usize, default: &'a [T]) -> Result<&'a [T]> {
            call.optional(slot).map_or(Ok(default), |input| input.as_slice())
        }
        Ok(IntegerEpilogue {
            offsets: slice_or(call, IntegerProduct::OFFSETS, &[0])?,
            input_scale: slice_or(call, IntegerProduct::INPUT_SCALE, &[1.0])?[0],
            scales: slice_or(call, IntegerProduct::SCALES, &[1.0])?,
            bias: slice_or(call, IntegerProduct::BIAS, &[0.0])?,
            activation: self.op.activation,
            rounding: self.op.rounding,
            ..IntegerEpilogue::default()
        })
    }

    fn multiply(&self, call: &Call, epilogue: &IntegerEpilogue, output: TensorMut) -> Result<[f32; 2]> {
        let input = call.input(IntegerProduct::INPUT)?;
        let zero = call.optional(IntegerProduct::INPUT_ZERO).map_or(Ok(&[0][..]), |zero| zero.as_bits())?;
        let (signed, zeros) = (input.dtype() == DType::I8, &[code_of(zero[0], input.dtype())]);
        let codes = Codes { bytes: as_image!(self, input.bits()?), signed, zeros };
        let output = match (output.dtype(), self.op.output) {
            (DType::I32, _) => Output::Sums(as_image!(self, output.typed()?)),
            (DType::F32, _) | (_, None) => Output::Floats(as_image!(self, output.typed()?)),
            (_, Some(coding)) => Output::Codes(as_image!(self, output.bits()?), coding, self.op.table.as_deref()),
        };
        Ok(self.weights.convolve(call.cpu(), &self.window(input.shape()), codes, epilogue, output))
    }

    fn residual<'a, T: Element>(&self, call: &Call<'a>) -> Result<Option<Input<'a, T>>> {
        let Some(residual) = call.optional(IntegerProduct::RESIDUAL) else {
            return Ok(call.overwritten().map(|_| Input::Output));
        };
        Ok(Some(as_image!(self, residual.bits()?).into()))
    }

    /// Takes the steps from the residual on one at a time, for a residual of another shape than the sums'.
    fn run_broadcast(&self, call: &Call, own: &[usize], residual: TensorView, output: TensorMut) -> Result<[f32; 2]> {
        let (cpu, context, op) = (call.cpu(), call.context, &self.op);
        let layout = if op.conv.is_some() { Layout::channels_last(own) } else { Layout::contiguous(own) };
        let own = context.build(DType::F32, layout, |own| self.multiply(call, &self.epilogue(call)?, own).map(drop))?;
        let other =
            context.build(DType::F32, Layout::contiguous(residual.shape()), |other| match op.residual_coding {
                Some(coding) => {
                    quant::dequantize(cpu, residual.bits()?, coding, other.typed()?);
                    Ok(())
                }
                None => context.copy(&residual, other),
            })?;
        let apply = |op: &dyn Op, inputs: Vec<Tensor>| {
            evaluate(op, inputs.into_iter().map(|input| Some(input.into())), context)?.remove(0).into_tensor()
        };
        let sum = apply(&Binary::Add, vec![own, other])?;
        let result = apply(&Unary::Activation(op.last_activation), vec![sum])?.contiguous(cpu)?;
        match op.output {
            Some(coding) => {
                let codes = context.build(DType::U8, Layout::contiguous(result.shape()), |codes| {
                    quant::quantize(cpu, result.view().typed()?, coding, codes.typed()?);
                    Ok(())
                })?;
                let table = op.table.as_deref().copied().unwrap_or(std::array::from_fn(|byte| byte as u8));
                quant::look_up(cpu, codes.view().typed()?, &table, output.bits()?);
            }
            None => context.copy(&result.view(), output)?,
        }
        Ok(quant::range_with_zero(cpu, result.as_slice()?))
    }
}

impl Kernel for PackedProduct {
    fn arrange(&self, arrangement: &mut Arrangement) {
        self.op.arrange(arrangement);
        let Some((input, residual)) = arrangement.input(0).zip(arrangement.input(IntegerProduct::RESIDUAL)) else {
            return;
        };
        let is_alike = self.op.output.is_some() == self.op.residual_coding.is_some();
        if is_alike && self.weights.can_overwrite_residual() && residual.shape() == &self.own_shape(input.shape())[..] {
            arrangement.may_overwrite(IntegerProduct::RESIDUAL);
        }
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (output, op) = (call.output(0)?, &self.op);
        let own = self.own_shape(call.input(IntegerProduct::INPUT)?.shape());
        let range = match call.optional(IntegerProduct::RESIDUAL).filter(|residual| residual.shape() != &own[..]) {
            Some(residual) => self.run_broadcast(call, &own, residual, output)?,
            None => {
                let residual = match op.residual_coding {
                    Some(coding) => self.residual(call)?.map(|bytes| Residual::Codes(bytes, coding)),
                    None => self.residual(call)?.map(Residual::Floats),
                };
                let (last_activation, measures) = (op.last_activation, op.measures);
                self.multiply(
                    call,
                    &IntegerEpilogue { residual, last_activation, measures, ..self.epilogue(call)? },
                    output,
                )?
            }
        };
        if op.measures {
            call.output_slice(1)?.copy_from_slice(&range);
        }
        Ok(())
    }

    fn describe(&self) -> String {
        let (op, kernel) = (&self.op, self.kernel.iter().map(usize::to_string).collect::<Vec<_>>().join("x"));
        let activated =
            |activation| if activation == Activation::Identity { String::new() } else { format!("{activation:?}") };
        let named = |name: &str, is_there: bool| if is_there { name.to_owned() } else { String::new() };
        let parts = [
            self.weights.algorithm().to_owned(),
            kernel,
            activated(op.activation),
            named("residual", op.residual_coding.is_some()),
            activated(op.last_activation),
            named("table", op.table.is_some()),
        ];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ")
    }
}
