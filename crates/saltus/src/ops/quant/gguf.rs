//! DequantizePacked: the block formats of GGUF files, apart from those that need a large codebook.

use half::f16;

use crate::ops::math::Cast;
use crate::ops::prelude::*;

/// A name, the elements and the bytes of a block, and the value of one element given the block's bytes.
type Format = (&'static str, usize, usize, fn(&[u8], usize) -> f32);

const FORMATS: &[Format] = &[
    ("q1_0", 128, 18, |b, i| half(b, 0) * (2.0 * field(b, 2, 1, 1, i) - 1.0)),
    ("q2_0", 64, 18, |b, i| half(b, 0) * (field(b, 2, 2, 1, i) - 1.0)),
    ("q4_0", 32, 18, |b, i| half(b, 0) * (field(b, 2, 4, 16, i) - 8.0)),
    ("q4_1", 32, 20, |b, i| half(b, 0) * field(b, 4, 4, 16, i) + half(b, 2)),
    ("q5_0", 32, 22, |b, i| half(b, 0) * (field(b, 6, 4, 16, i) + 16.0 * field(b, 2, 1, 1, i) - 16.0)),
    ("q5_1", 32, 24, |b, i| half(b, 0) * (field(b, 8, 4, 16, i) + 16.0 * field(b, 4, 1, 1, i)) + half(b, 2)),
    ("q8_0", 32, 34, |b, i| half(b, 0) * signed(b[2 + i])),
    ("q8_1", 32, 36, |b, i| half(b, 0) * signed(b[4 + i])),
    ("q2_k", 256, 84, |b, i| {
        half(b, 80) * f32::from(b[i / 16] & 15) * field(b, 16, 2, 32, i) - half(b, 82) * f32::from(b[i / 16] >> 4)
    }),
    ("q3_k", 256, 110, |b, i| {
        let scale = field(b, 96, 4, 8, i / 16) + 16.0 * field(b, 104, 2, 4, i / 16) - 32.0;
        half(b, 108) * scale * (field(b, 32, 2, 32, i) + 4.0 * field(b, 0, 1, 32, i) - 4.0)
    }),
    ("q4_k", 256, 144, |b, i| with_minimum(b, i, field(b, 16, 4, 32, i))),
    ("q5_k", 256, 176, |b, i| with_minimum(b, i, field(b, 48, 4, 32, i) + 16.0 * field(b, 16, 1, 32, i))),
    ("q6_k", 256, 210, |b, i| {
        half(b, 208) * signed(b[192 + i / 16]) * (field(b, 0, 4, 64, i) + 16.0 * field(b, 128, 2, 32, i) - 32.0)
    }),
    ("q8_k", 256, 292, |b, i| f32::from_le_bytes([b[0], b[1], b[2], b[3]]) * signed(b[4 + i])),
    ("iq4_nl", 32, 18, |b, i| half(b, 0) * uneven_level(field(b, 2, 4, 16, i))),
    ("iq4_xs", 256, 136, |b, i| {
        let scale = field(b, 4, 4, 1, i / 32) + 16.0 * field(b, 2, 2, 1, i / 32) - 32.0;
        half(b, 0) * scale * uneven_level(field(b, 8, 4, 16, i))
    }),
    ("tq1_0", 256, 54, |b, i| {
        // A byte is a fraction whose leading digits in base 3 are the codes.
        let (first, start, run) = if i < 160 {
            (0, 0, 32)
        } else if i < 240 {
            (160, 32, 16)
        } else {
            (240, 48, 4)
        };
        let fraction = b[start + (i - first) % run].wrapping_mul(3u8.pow(((i - first) / run) as u32));
        half(b, 52) * (f32::from(u16::from(fraction) * 3 / 256) - 1.0)
    }),
    ("tq2_0", 256, 66, |b, i| half(b, 64) * (field(b, 0, 2, 32, i) - 1.0)),
    ("mxfp4", 32, 17, |b, i| libm::ldexpf(doubled_float4(field(b, 1, 4, 16, i)), i32::from(b[0]) - 128)),
    ("nvfp4", 64, 36, |b, i| {
        let (exponent, mantissa) = (i32::from(b[i / 16] >> 3 & 15), f32::from(b[i / 16] & 7));
        let scale = libm::ldexpf(mantissa + if exponent > 0 { 8.0 } else { 0.0 }, exponent.max(1) - 11);
        (if b[i / 16] == 127 { 0.0 } else { scale }) * doubled_float4(field(b, 4, 4, 8, i))
    }),
];

fn half(block: &[u8], at: usize) -> f32 {
    f16::from_le_bytes([block[at], block[at + 1]]).to_f32()
}

fn signed(byte: u8) -> f32 {
    (byte as i8).into()
}

/// Field `index` of those of `bits` bits from `start` on, where `run` neighbours have the same bits of `run` bytes.
#[inline]
fn field(block: &[u8], start: usize, bits: usize, run: usize, index: usize) -> f32 {
    let (plane, planes) = (index / run, 8 / bits);
    (block[start + plane / planes * run + index % run] >> (plane % planes * bits) & u8::MAX >> (8 - bits)).into()
}

/// The value of a code in a block whose eighths each have a scale and a minimum of 6 bits.
fn with_minimum(block: &[u8], index: usize, code: f32) -> f32 {
    let (part, packed) = (index / 32, &block[4..]);
    let [scale, minimum] = match part {
        0..4 => [packed[part] & 63, packed[part + 4] & 63],
        _ => [packed[part + 4] & 15 | packed[part - 4] >> 6 << 4, packed[part + 4] >> 4 | packed[part] >> 6 << 4],
    };
    half(block, 0) * f32::from(scale) * code - half(block, 2) * f32::from(minimum)
}

fn uneven_level(code: f32) -> f32 {
    [-127i8, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113][code as usize].into()
}

fn doubled_float4(code: f32) -> f32 {
    let magnitude = [0i8, 1, 2, 3, 4, 6, 8, 12][code as usize % 8];
    (if code < 8.0 { magnitude } else { -magnitude }).into()
}

/// Decodes the bytes in input 0 into `float32`.
#[derive(Clone, Debug, PartialEq)]
struct DequantizePacked {
    /// A place in [`FORMATS`].
    format: usize,
    shape: Vec<usize>,
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let name: String = node.required("format")?;
    let format = FORMATS.iter().position(|format| name.strip_prefix("gguf:") == Some(format.0));
    let format = format.ok_or_else(|| error!(Unsupported, "the packed format {name:?} is not supported"))?;
    let (shape, to) = (node.required("shape")?, DType::from_onnx(node.attribute_or("output_dtype", 1)?)?);
    ensure!(to.is_float() && to.bits() >= 16, InvalidModel, "cannot dequantise to {to}");
    let values = node.add(DequantizePacked { format, shape }, [node.input(0)?])?;
    Ok(vec![Cast::if_needed(node, values, to)?])
}

impl Op for DequantizePacked {
    fn name(&self) -> &str {
        "DequantizePacked"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let ((name, elements, size, _), bytes, shape) = (FORMATS[self.format], inputs.get(0)?, &self.shape);
        ensure!(
            bytes.dtype == DType::U8 && bytes.rank().is_none_or(|rank| rank == 1),
            Type,
            "{bytes} is not a list of bytes"
        );
        let is_whole = shape.last().is_some_and(|last| last.is_multiple_of(elements));
        ensure!(is_whole, Shape, "the rows of {shape:?} are not whole blocks of {name}");
        let result = Fact::new(DType::F32, shape.iter().copied());
        let needed = result.len().map(|len| (len / elements).saturating_mul(size));
        ensure!(bytes.len().is_none_or(|len| Some(len) == needed), Shape, "{bytes} does not hold {shape:?} as {name}");
        Ok(vec![result])
    }
}

impl Kernel for DequantizePacked {
    fn run(&self, call: &mut Call) -> Result<()> {
        let ((_, elements, size, value), bytes) = (FORMATS[self.format], call.slice::<u8>(0)?);
        let values = call.output_slice::<f32>(0)?;
        call.cpu().for_work(16 * values.len()).for_each_chunk(values, elements, |index, values| {
            let block = &bytes[index * size..][..size];
            values.iter_mut().enumerate().for_each(|(element, target)| *target = value(block, element));
        });
        Ok(())
    }
}
