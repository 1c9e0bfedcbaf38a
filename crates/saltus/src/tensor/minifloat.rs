//! The floating-point formats of 8 bits and fewer.

use super::DType;

/// What a format does with the codes that are not numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Specials {
    /// Every code is a number.
    None,
    /// All ones is NaN; there is no infinity.
    TopIsNan,
    /// Negative zero is NaN; there is no infinity.
    NegativeZeroIsNan,
    /// As in IEEE 754.
    Ieee,
}

/// A signed floating-point format of at most 8 bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Minifloat {
    exponent_bits: u32,
    mantissa_bits: u32,
    bias: i32,
    specials: Specials,
}

impl Minifloat {
    /// The format of `dtype`. `float8_e8m0fnu` has no sign or mantissa, and is not one: see [`decode_e8m0`].
    pub fn of(dtype: DType) -> Option<Self> {
        let (exponent_bits, mantissa_bits, bias, specials) = match dtype {
            DType::F8E4M3FN => (4, 3, 7, Specials::TopIsNan),
            DType::F8E4M3FNUZ => (4, 3, 8, Specials::NegativeZeroIsNan),
            DType::F8E5M2 => (5, 2, 15, Specials::Ieee),
            DType::F8E5M2FNUZ => (5, 2, 16, Specials::NegativeZeroIsNan),
            DType::F6E2M3 => (2, 3, 1, Specials::None),
            DType::F6E3M2 => (3, 2, 3, Specials::None),
            DType::F4E2M1 => (2, 1, 1, Specials::None),
            _ => return None,
        };
        Some(Self { exponent_bits, mantissa_bits, bias, specials })
    }

    fn sign_bit(self) -> u8 {
        1 << (self.exponent_bits + self.mantissa_bits)
    }

    fn largest_code(self) -> u8 {
        let reserved = match self.specials {
            Specials::None | Specials::NegativeZeroIsNan => 0,
            Specials::TopIsNan => 1,
            Specials::Ieee => 1 << self.mantissa_bits,
        };
        self.sign_bit() - 1 - reserved
    }

    /// The value of `code`.
    pub fn decode(self, code: u8) -> f32 {
        let magnitude = code & (self.sign_bit() - 1);
        let value = if self.specials == Specials::NegativeZeroIsNan && code == self.sign_bit() {
            f32::NAN
        } else if magnitude > self.largest_code() {
            let infinite = self.specials == Specials::Ieee && magnitude == self.largest_code() + 1;
            if infinite { f32::INFINITY } else { f32::NAN }
        } else {
            let exponent = i32::from(magnitude >> self.mantissa_bits);
            let fraction = magnitude & ((1 << self.mantissa_bits) - 1);
            let significand = fraction | u8::from(exponent > 0) << self.mantissa_bits;
            libm::scalbnf(significand.into(), exponent.max(1) - self.bias - self.mantissa_bits as i32)
        };
        if code & self.sign_bit() == 0 { value } else { -value }
    }

    /// The nearest code, ties to even. With `saturate`, whatever is too large becomes the largest number.
    pub fn encode(self, value: f64, saturate: bool) -> u8 {
        let sign = if value.is_sign_negative() { self.sign_bit() } else { 0 };
        let nan = match self.specials {
            Specials::None => sign ^ self.sign_bit(),
            Specials::NegativeZeroIsNan => self.sign_bit(),
            Specials::TopIsNan | Specials::Ieee => sign | (self.sign_bit() - 1),
        };
        if value.is_nan() {
            return nan;
        }
        let lowest_exponent = 1 - self.bias;
        let exponent = libm::ilogb(value).clamp(lowest_exponent, 64);
        let significand = libm::scalbn(value.abs(), self.mantissa_bits as i32 - exponent).round_ties_even();
        let code = f64::from((exponent - lowest_exponent) << self.mantissa_bits) + significand;
        match self.specials {
            Specials::NegativeZeroIsNan if code == 0.0 => 0,
            _ if code <= f64::from(self.largest_code()) => sign | code as u8,
            specials if saturate || specials == Specials::None => sign | self.largest_code(),
            Specials::Ieee => sign | (self.largest_code() + 1),
            _ => nan,
        }
    }
}

/// The value of a `float8_e8m0fnu` code.
pub fn decode_e8m0(code: u8) -> f32 {
    if code == u8::MAX { f32::NAN } else { libm::scalbnf(1.0, i32::from(code) - 127) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_survives_a_round_trip() {
        for (dtype, format) in DType::ALL.iter().filter_map(|&dtype| Some((dtype, Minifloat::of(dtype)?))) {
            for code in (0..=u8::MAX >> (8 - dtype.bits())).filter(|&code| !format.decode(code).is_nan()) {
                assert_eq!(format.encode(format.decode(code).into(), false), code, "{dtype}");
            }
        }
    }

    #[test]
    fn large_values_saturate_at_the_documented_limits() {
        use DType::*;
        let limits = [(F8E4M3FN, 448.0), (F8E4M3FNUZ, 240.0), (F8E5M2, 57344.0), (F6E2M3, 7.5), (F4E2M1, 6.0)];
        for (dtype, limit) in limits {
            let format = Minifloat::of(dtype).unwrap();
            assert_eq!(format.decode(format.encode(f64::NEG_INFINITY, true)), -limit, "{dtype}");
        }
    }
}
