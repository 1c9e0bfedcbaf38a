//! Conversion between element types.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::{bf16, f16};
use saltus_kernels::math::{self, cast};
use saltus_kernels::threads::with_scratch;
use saltus_kernels::{Cpu, Isa};

use super::minifloat::{Minifloat, decode_e8m0};
use super::{DType, Element, Tensor, TensorMut, TensorView};
use crate::Result;

/// The elements that go through an intermediate type together.
const BLOCK: usize = 1024;

/// How a number becomes a power of two, which is all that `float8_e8m0fnu` holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// Away from zero.
    Up,
    /// Towards zero.
    Down,
    /// To the nearest, ties away from zero.
    Nearest,
}

/// What becomes of numbers that an 8-bit float cannot hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Narrowing {
    /// Whether one out of range becomes the nearest in range, and not NaN or infinity.
    pub saturate: bool,
    /// The rounding to `float8_e8m0fnu`.
    pub rounding: Rounding,
}

impl Default for Narrowing {
    fn default() -> Self {
        Self { saturate: true, rounding: Rounding::Up }
    }
}

/// Converts between tensors of one shape, as ONNX's Cast does by default. Strings must be row-major.
pub fn convert(cpu: Cpu, from: &TensorView, to: TensorMut) -> Result<()> {
    convert_with(cpu, from, to, Narrowing::default())
}

/// As [`convert`], with a choice of how 8-bit floats are made.
pub fn convert_with(cpu: Cpu, from: &TensorView, to: TensorMut, narrowing: Narrowing) -> Result<()> {
    ensure!(from.shape() == to.shape(), Shape, "cannot convert {from:?} into {to:?}");
    let (source, target) = (from.dtype(), to.dtype());
    match (source, target) {
        (DType::String, DType::String) => super::copy(cpu, from, to),
        (DType::String, _) => convert_with(cpu, &parse(from, target)?.view(), to, narrowing),
        (_, DType::String) => print(cpu, from, to.into_slice()?),
        _ => {
            let conversion = Conversion { isa: cpu.isa, narrowing };
            let cost = if target.is_float() && target.bits() <= 8 { 64 } else { 1 };
            let run = |x: &[u8], y: &mut [u8]| conversion.run(source, x, target, y).expect("every type converts");
            dispatch!(source.carrier(), [u8, u16, u32, u64], X => dispatch!(target.carrier(), [u8, u16, u32, u64], Y => {
                math::map::<X, Y>(cpu, cost, from.bits()?.into(), to.bits()?, |x, y| run(cast_slice(x), cast_slice_mut(y)));
            }));
            Ok(())
        }
    }
}

/// The element of `dtype`, a type under 8 bits, that the low bits of `byte` make.
pub(crate) fn sub_byte(dtype: DType, byte: u8) -> u8 {
    let unused = 8 - dtype.bits();
    if dtype.is_signed_integer() { ((byte << unused) as i8 >> unused) as u8 } else { byte << unused >> unused }
}

fn each<X: Pod, Y: Pod>(x: &[u8], y: &mut [u8], convert: impl Fn(X) -> Y) {
    math::each(cast_slice(x), cast_slice_mut(y), convert);
}

#[derive(Clone, Copy)]
struct Conversion {
    isa: Isa,
    narrowing: Narrowing,
}

impl Conversion {
    /// Converts the elements whose bytes are `x`. Types that Rust has no arithmetic for go by way of one that it has.
    fn run(self, from: DType, x: &[u8], to: DType, y: &mut [u8]) -> Result<()> {
        use DType::*;
        let is_narrow_float = |dtype: DType| dtype.is_float() && dtype.bits() < 32;
        if let (Some(format), F32) = (Minifloat::of(from), to) {
            each(x, y, |code| format.decode(code));
            return Ok(());
        }
        if let (F64, Some(format)) = (from, Minifloat::of(to)) {
            each(x, y, |value| format.encode(value, self.narrowing.saturate));
            return Ok(());
        }
        match (from, to) {
            (Bool | U4 | U2, _) => self.run(U8, x, to, y)?,
            (I4 | I2, _) => self.run(I8, x, to, y)?,
            (F16, F32) => cast::widen_f16(self.isa, cast_slice(x), cast_slice_mut(y)),
            (BF16, F32) => each(x, y, |bits: u16| u32::from(bits) << 16),
            (F8E8M0, F32) => each(x, y, decode_e8m0),
            _ if is_narrow_float(from) => self.by_way_of(F32, from, x, to, y)?,
            (F32, F16) => cast::narrow_f16(self.isa, cast_slice(x), cast_slice_mut(y)),
            (F32, BF16) => each(x, y, bf16::from_f32),
            (F64, F16) => each(x, y, f16::from_f64),
            (F64, BF16) => each(x, y, bf16::from_f64),
            (F64, F8E8M0) => each(x, y, |value| self.encode_e8m0(value)),
            _ if is_narrow_float(to) => self.by_way_of(F64, from, x, to, y)?,
            (I64, U4 | I4 | U2 | I2) => each(x, y, |value: i64| sub_byte(to, value as u8)),
            (F64, U4 | I4 | U2 | I2) => {
                let count = 1i8 << to.bits();
                let least = if to.is_signed_integer() { -count / 2 } else { 0 };
                // ONNX leaves floats out of range undefined, and its reference makes them zero.
                each(x, y, |value: f64| {
                    Some(value as i8).filter(|whole| (least..least + count).contains(whole)).unwrap_or(0)
                });
            }
            (_, U4 | I4 | U2 | I2) => self.by_way_of(if from.is_float() { F64 } else { I64 }, from, x, to, y)?,
            (_, Bool) => dispatch_number!(from, X => each(x, y, |value: X| u8::from(value != X::default()))),
            _ => dispatch_number!(from, X => dispatch_number!(to, Y => {
                cast::numbers::<X, Y>(self.isa, cast_slice(x), cast_slice_mut(y));
            })),
        }
        Ok(())
    }

    fn by_way_of(self, middle: DType, from: DType, x: &[u8], to: DType, y: &mut [u8]) -> Result<()> {
        with_scratch(BLOCK * middle.size(), |scratch| {
            x.chunks(BLOCK * from.size()).zip(y.chunks_mut(BLOCK * to.size())).try_for_each(|(x, y)| {
                let between = &mut scratch[..x.len() / from.size() * middle.size()];
                self.run(from, x, middle, between)?;
                self.run(middle, between, to, y)
            })
        })
    }

    fn encode_e8m0(self, value: f64) -> u8 {
        const NAN: u8 = u8::MAX;
        let bits = value.abs().to_bits();
        let (exponent, fraction) = ((bits >> 52) as i64 - 1023, bits << 12);
        let carries = match self.narrowing.rounding {
            Rounding::Up => fraction != 0,
            Rounding::Down => false,
            Rounding::Nearest => fraction >> 63 == 1,
        };
        let code = exponent + 127 + i64::from(carries);
        let in_range = code.clamp(0, 254);
        if value.is_nan() || (code != in_range && !self.narrowing.saturate) { NAN } else { in_range as u8 }
    }
}

/// The numbers that `strings` spell: as integers if `target` is one, so that none loses digits.
fn parse(strings: &TensorView, target: DType) -> Result<Tensor> {
    fn all<T: Element>(strings: &TensorView, parse: impl Fn(&str) -> Option<T>) -> Result<Tensor> {
        let number = |text: &String| parse(text.trim()).ok_or_else(|| error!(Value, "{text:?} is not a number"));
        Tensor::new(strings.typed()?.iter().map(number).collect::<Result<_>>()?, strings.shape())
    }
    let integer = |text: &str| text.parse::<i128>().ok().or_else(|| Some(text.parse::<f64>().ok()? as i128));
    match target {
        DType::F32 => all(strings, |text| text.parse::<f32>().ok()),
        _ if target.is_integer() => all(strings, |text| Some(integer(text)? as i64)),
        _ => all(strings, |text| text.parse::<f64>().ok()),
    }
}

fn print(cpu: Cpu, numbers: &TensorView, strings: &mut [String]) -> Result<()> {
    let wide = match numbers.dtype() {
        exact @ (DType::F64 | DType::U64) => exact,
        float if float.is_float() => DType::F32,
        _ => DType::I64,
    };
    let numbers = numbers.to_tensor(cpu)?.cast(wide, cpu)?;
    dispatch!(wide, [f32, f64, i64, u64], T => {
        for (string, number) in strings.iter_mut().zip(numbers.view().typed::<T>()?.iter()) {
            *string = number.to_string().replace("inf", "INF");
        }
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn through<T: Element, U: Element>(values: Vec<T>, middle: DType) -> Vec<U> {
        let cpu = Cpu::serial();
        Tensor::vector(values).cast(middle, cpu).and_then(|t| t.cast(U::DTYPE, cpu)?.to_vec()).unwrap()
    }

    #[test]
    fn every_type_holds_one() {
        for &dtype in DType::ALL {
            assert_eq!(through::<f32, i32>(vec![1.0; 2 * BLOCK + 3], dtype), [1; 2 * BLOCK + 3], "{dtype}");
        }
    }

    #[test]
    fn narrow_types_wrap_round_and_saturate() {
        assert_eq!(through::<i32, i32>(vec![-9, 7, 8], DType::I4), [7, 7, -8]);
        assert_eq!(through::<f32, i32>(vec![-9.0, 2.7, 8.0], DType::I4), [0, 2, 0]);
        assert_eq!(through::<f32, f32>(vec![0.0, 3.0, 4.0], DType::F8E8M0)[1..], [4.0, 4.0]);
        assert_eq!(through::<f32, f32>(vec![2049.0, 1e6], DType::F16), [2048.0, f32::INFINITY]);
        assert_eq!(through::<f32, i32>(vec![-1.9, 1e20, f32::NAN], DType::I32), [-1, i32::MAX, 0]);
    }

    #[test]
    fn strings_keep_every_digit() {
        assert_eq!(through::<u64, u64>(vec![u64::MAX - 1], DType::String), [u64::MAX - 1]);
        assert_eq!(through::<f32, String>(vec![0.1, f32::NEG_INFINITY], DType::String), ["0.1", "-INF"]);
        assert!(Tensor::scalar("one".to_string()).cast(DType::F32, Cpu::serial()).is_err());
    }
}
