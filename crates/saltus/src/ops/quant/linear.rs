//! QuantizeLinear and DequantizeLinear.

use saltus_kernels::quant::{Coding, dequantize, dequantize_floats, quantize, quantize_floats};

use super::{code_of, floats, is_byte};
use crate::ops::math::{Cast, follow_first};
use crate::ops::prelude::*;
use crate::tensor::{Narrowing, convert, convert_with};

type VisitPart<'a> = dyn Fn([View<f32>; 2], ViewMut<f32>) + 'a;

/// Which elements share a scale (input 1) and a zero point (input 2), unless there is only one for all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Granularity {
    /// The axis that the scales run along, from the end if negative.
    pub axis: i64,
    /// If not 0, scales have the data's rank, and one entry of the axis for this many of the data's.
    pub block: usize,
}

impl Granularity {
    /// For parameters of one element, which need no axis.
    pub const TENSOR: Self = Self::along(0);

    /// One scale for each entry of `axis`.
    pub const fn along(axis: i64) -> Self {
        Self { axis, block: 0 }
    }

    fn from_attributes(node: &mut NodeBuilder) -> Result<Self> {
        Ok(Self { axis: node.attribute_or("axis", 1)?, block: node.attribute_or("block_size", 0)? })
    }

    fn check(self, inputs: Facts) -> Result<()> {
        let data = inputs.get(0)?;
        for parameter in [Some(inputs.get(1)?), inputs.optional(2)].into_iter().flatten() {
            let Some((shape, own)) = data.shape().zip(parameter.shape()) else { continue };
            if parameter.len().is_none_or(|len| len == 1) {
                continue;
            }
            let axis = resolve_axis(self.axis, shape.len())?;
            let fits_axis = |(index, own): (usize, &Dim)| match index == axis {
                true => unify(own, &shape[axis].div_ceil(self.block)).is_some(),
                false => *own == 1 || unify(own, &shape[index]).is_some(),
            };
            let fits = match self.block {
                0 => own.len() == 1 && unify(&own[0], &shape[axis]).is_some(),
                _ => own.len() == shape.len() && own.iter().enumerate().all(fits_axis),
            };
            ensure!(fits, Shape, "{parameter} does not suit {data} along axis {axis} in blocks of {}", self.block);
        }
        Ok(())
    }

    /// Calls `visit` with parts of `data`, and with the scales and the zero points that broadcast to them.
    fn for_each_part(self, call: &Call, mut data: ViewMut<f32>, visit: &VisitPart) -> Result<()> {
        let zeros = call.optional(2).map_or(Ok(Tensor::scalar(0f32)), |zeros| floats(&zeros, call.cpu()))?;
        let scales = floats(&call.input(1)?, call.cpu())?;
        let axis = resolve_axis(self.axis, data.rank()).unwrap_or(0);
        let (shape, block) = (Dims::from_slice(data.shape()), self.block.max(1));
        let parameters = [scales.view().typed::<f32>()?, zeros.view().typed()?];
        if parameters.iter().all(|parameter| parameter.len() == 1) {
            visit(parameters.map(|it| it.reshaped(&[]).expect("one element")), data);
            return Ok(());
        }
        // The axis becomes two, of blocks and within them. A short last block is a part of its own.
        let split = |shape: &[usize], sizes: [usize; 2]| [&shape[..axis], &sizes, &shape[axis + 1..]].concat();
        let whole = shape[axis] / block;
        for (first, count, len) in [(0, whole, block), (whole, 1, shape[axis] % block)] {
            if count * len == 0 {
                continue;
            }
            let spread = parameters.clone().map(|parameter| match parameter.len() {
                1 => parameter.reshaped(&[]),
                _ if self.block == 0 => parameter.reshaped(&split(&vec![1; shape.len()], [count, 1])),
                _ => parameter.clone().narrowed(axis, first, count).reshaped(&split(parameter.shape(), [count, 1])),
            });
            let part =
                data.reborrow().narrowed(axis, first * block, count * len).reshaped(&split(&shape, [count, len]));
            visit(
                spread.map(|it| it.expect("only axes of size 1 are new")),
                part.expect("an axis can always be split"),
            );
        }
        Ok(())
    }
}

/// The coding of bytes that all share one `float32` scale and one zero point.
fn byte_coding(call: &Call, dtype: DType) -> Option<Coding> {
    let scale = call.optional(1).filter(|scale| scale.len() == 1 && scale.dtype() == DType::F32 && is_byte(dtype))?;
    let zero = match call.optional(2) {
        Some(zero) if zero.len() == 1 => code_of(zero.as_bits().ok()?[0], dtype),
        Some(_) => return None,
        None => 0,
    };
    Some(Coding { scale: scale.as_slice().ok()?[0], zero, signed: dtype == DType::I8 })
}

/// `saturate(round(x / scale) + zero)`, on the inputs `x`, `scale` and an optional `zero`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantize {
    /// Which elements share their parameters.
    pub granularity: Granularity,
    /// The element type of the result.
    pub to: DType,
    /// Whether a number that is too large for an 8-bit float becomes the largest one.
    pub saturate: bool,
}

impl Quantize {
    /// Quantisation with one scale for the whole tensor.
    pub fn to(to: DType) -> Self {
        Self { granularity: Granularity::TENSOR, to, saturate: true }
    }
}

fn optional_dtype(node: &mut NodeBuilder, attribute: &str) -> Result<Option<DType>> {
    node.attribute(attribute)?.filter(|&code| code != 0).map(DType::from_onnx).transpose()
}

pub(super) fn build_quantize(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let (granularity, zero) = (Granularity::from_attributes(node)?, node.optional(2));
    let to = optional_dtype(node, "output_dtype")?.or(zero.map(|zero| node.fact(zero).dtype)).unwrap_or(DType::U8);
    // The division is in float32, like all arithmetic on narrower floats, but its operands are rounded if asked.
    let precision = optional_dtype(node, "precision")?;
    let mut operand = |slot: usize| {
        let value = node.input(slot)?;
        let value = precision.map_or(Ok(value), |precision| Cast::if_needed(node, value, precision))?;
        if node.fact(value).dtype.is_half() { Ok(value) } else { Cast::if_needed(node, value, DType::F32) }
    };
    let inputs = [Some(operand(0)?), Some(operand(1)?), zero];
    let saturate = node.attribute_or("saturate", true)?;
    node.add_all(Quantize { granularity, to, saturate }, inputs)
}

fn check_float(fact: &Fact) -> Result<()> {
    ensure!(fact.dtype == DType::F32 || fact.dtype.is_half(), Type, "expected floats of 16 or 32 bits, got {fact}");
    Ok(())
}

fn check_codes(dtype: DType, zero: Option<&Fact>) -> Result<()> {
    let is_code = if dtype.is_float() { dtype.bits() <= 8 } else { dtype.is_integer() && dtype.bits() <= 32 };
    ensure!(is_code, Type, "{dtype} is not a quantised type");
    let other = zero.map_or(dtype, |zero| zero.dtype);
    ensure!(other == dtype, Type, "the zero point of {dtype} elements cannot be {other}");
    Ok(())
}

impl Op for Quantize {
    fn name(&self) -> &str {
        "Quantize"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        check_float(inputs.get(0)?)?;
        check_float(inputs.get(1)?)?;
        check_codes(self.to, inputs.optional(2))?;
        self.granularity.check(inputs)?;
        Ok(vec![inputs.get(0)?.like(self.to)])
    }
}

impl Kernel for Quantize {
    fn arrange(&self, arrangement: &mut Arrangement) {
        follow_first(arrangement);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (cpu, x, y) = (call.cpu(), call.input(0)?, call.output(0)?);
        if let Some(coding) = byte_coding(call, self.to) {
            quantize(cpu, x.typed()?, coding, y.bits()?);
            return Ok(());
        }
        let (codes, signed) = ((self.to.bits() as f32).exp2(), self.to.is_signed_integer());
        let lowest = if signed { -codes / 2.0 } else { 0.0 };
        let bounds = self.to.is_integer().then_some([lowest, lowest + codes - 1.0]);
        let steps = call.context.build(DType::F32, Layout::ordered(x.shape(), &x.order()), |mut steps| {
            call.context.copy(&x, steps.reborrow())?;
            self.granularity
                .for_each_part(call, steps.typed()?, &|parameters, part| quantize_floats(cpu, parameters, bounds, part))
        })?;
        convert_with(cpu, &steps.view(), y, Narrowing { saturate: self.saturate, ..Narrowing::default() })
    }
}

/// `(x - zero) * scale` in the scale's type, on the inputs `x`, `scale` and an optional `zero`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dequantize(pub Granularity);

pub(super) fn build_dequantize(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let (granularity, scale) = (Granularity::from_attributes(node)?, node.input(1)?);
    let own = Some(node.fact(scale).dtype).filter(|dtype| dtype.is_half()).unwrap_or(DType::F32);
    let to = optional_dtype(node, "output_dtype")?.unwrap_or(own);
    let scale = Cast::if_needed(node, scale, if to == own { own } else { DType::F32 })?;
    let values = node.add(Dequantize(granularity), [node.optional(0), Some(scale), node.optional(2)])?;
    Ok(vec![Cast::if_needed(node, values, to)?])
}

impl Op for Dequantize {
    fn name(&self) -> &str {
        "Dequantize"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        check_float(inputs.get(1)?)?;
        check_codes(inputs.get(0)?.dtype, inputs.optional(2))?;
        self.0.check(inputs)?;
        Ok(vec![inputs.get(0)?.like(inputs.get(1)?.dtype)])
    }

    /// Products would rather have the codes. A rewrite folds the constants that none of them takes.
    fn is_foldable(&self) -> bool {
        false
    }
}

impl Kernel for Dequantize {
    fn arrange(&self, arrangement: &mut Arrangement) {
        follow_first(arrangement);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (cpu, x, mut y) = (call.cpu(), call.input(0)?, call.output(0)?);
        if let Some(coding) = byte_coding(call, x.dtype()) {
            dequantize(cpu, x.bits()?, coding, y.typed()?);
            return Ok(());
        }
        convert(cpu, &x, y.reborrow())?;
        self.0.for_each_part(call, y.typed()?, &|parameters, part| dequantize_floats(cpu, parameters, part))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::run;

    #[test]
    fn ties_round_to_even_before_the_zero_point_is_added() {
        let x = Tensor::vector([0.5f32, 1.5, 2.5, -0.5, 1e9, f32::NEG_INFINITY]);
        for scale in [Tensor::scalar(1f32), Tensor::vector([1f32; 6])] {
            let codes = run(&Quantize::to(DType::U8), &[&x, &scale, &Tensor::scalar(3u8)]).unwrap();
            assert_eq!(codes[0], Tensor::vector([3u8, 5, 5, 3, 255, 0]));
        }
    }

    #[test]
    fn a_short_last_block_has_its_own_scale() {
        let (op, codes) = (Dequantize(Granularity { axis: -1, block: 2 }), Tensor::new(vec![1i8; 6], &[2, 3]).unwrap());
        let values = run(&op, &[&codes, &Tensor::new(vec![1f32, 2.0, 3.0, 4.0], &[2, 2]).unwrap()]).unwrap();
        assert_eq!(values[0].to_vec::<f32>().unwrap(), [1.0, 1.0, 2.0, 3.0, 3.0, 4.0]);
        assert!(run(&op, &[&codes, &Tensor::zeros(DType::F32, &[2, 3]).unwrap()]).is_err());
    }
}
