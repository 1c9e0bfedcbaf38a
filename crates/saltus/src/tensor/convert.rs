//! Conversion between element types.

use half::{bf16, f16};
use saltus_kernels::Cpu;

use super::minifloat::{Minifloat, decode_e8m0};
use super::{DType, Number, TensorMut, TensorView};
use crate::Result;

enum Wide {
    Floats(Vec<f64>),
    Integers(Vec<i64>),
}

/// Converts between row-major tensors of one shape, as ONNX's Cast does by default.
pub fn convert(_cpu: Cpu, from: &TensorView, to: TensorMut) -> Result<()> {
    let wide = match from.dtype() {
        DType::F16 => Wide::Floats(from.as_slice::<f16>()?.iter().map(|x| x.to_f64()).collect()),
        DType::BF16 => Wide::Floats(from.as_slice::<bf16>()?.iter().map(|x| x.to_f64()).collect()),
        DType::F32 => Wide::Floats(from.as_slice::<f32>()?.iter().map(|&x| x.into()).collect()),
        DType::F64 => Wide::Floats(from.as_slice()?.to_vec()),
        DType::F8E8M0 => Wide::Floats(from.as_bytes()?.iter().map(|&x| decode_e8m0(x).into()).collect()),
        DType::Bool | DType::U4 | DType::U2 => Wide::Integers(from.as_bytes()?.iter().map(|&x| x.into()).collect()),
        DType::I4 | DType::I2 => Wide::Integers(from.as_bits::<i8>()?.iter().map(|&x| x.into()).collect()),
        dtype => match Minifloat::of(dtype) {
            Some(format) => Wide::Floats(from.as_bytes()?.iter().map(|&x| format.decode(x).into()).collect()),
            None => {
                dispatch_number!(dtype, T => Wide::Integers(from.as_slice::<T>()?.iter().map(|x| x.to_i64()).collect()))
            }
        },
    };
    fn fill<T>(to: &mut [T], wide: &Wide, float: impl Fn(f64) -> T, integer: impl Fn(i64) -> T) {
        match wide {
            Wide::Floats(from) => to.iter_mut().zip(from).for_each(|(to, &x)| *to = float(x)),
            Wide::Integers(from) => to.iter_mut().zip(from).for_each(|(to, &x)| *to = integer(x)),
        }
    }
    match to.dtype() {
        DType::F16 => fill(to.into_slice()?, &wide, f16::from_f64, |x| f16::from_f64(x as f64)),
        DType::BF16 => fill(to.into_slice()?, &wide, bf16::from_f64, |x| bf16::from_f64(x as f64)),
        DType::Bool => fill(to.into_slice()?, &wide, |x| x != 0.0, |x| x != 0),
        DType::String => fill(to.into_slice()?, &wide, |x| x.to_string(), |x| x.to_string()),
        dtype => dispatch_number!(dtype, T => fill(to.into_slice()?, &wide, T::from_f64, T::from_i64)),
    }
    Ok(())
}
