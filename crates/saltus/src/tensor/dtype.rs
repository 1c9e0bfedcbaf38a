//! Element types.

use std::fmt;

macro_rules! dtypes {
    ($($variant:ident = $code:literal, $name:literal, $bits:literal;)*) => {
        /// The type of a tensor's elements.
        ///
        /// Types under 8 bits take one byte each: integers as the `i8` or `u8` of the same value, floats in the low bits.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl DType {
            /// Every element type.
            pub const ALL: &[DType] = &[$(Self::$variant),*];

            /// The name that NumPy or `ml_dtypes` gives it.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// Its number in ONNX's `TensorProto.DataType`.
            pub const fn onnx_code(self) -> i32 {
                match self { $(Self::$variant => $code,)* }
            }

            /// The bits that one element takes in an ONNX file; 0 for strings.
            #[inline]
            pub const fn bits(self) -> usize {
                match self { $(Self::$variant => $bits,)* }
            }
        }
    };
}

dtypes! {
    F32 = 1, "float32", 32;
    U8 = 2, "uint8", 8;
    I8 = 3, "int8", 8;
    U16 = 4, "uint16", 16;
    I16 = 5, "int16", 16;
    I32 = 6, "int32", 32;
    I64 = 7, "int64", 64;
    String = 8, "string", 0;
    Bool = 9, "bool", 8;
    F16 = 10, "float16", 16;
    F64 = 11, "float64", 64;
    U32 = 12, "uint32", 32;
    U64 = 13, "uint64", 64;
    BF16 = 16, "bfloat16", 16;
    F8E4M3FN = 17, "float8_e4m3fn", 8;
    F8E4M3FNUZ = 18, "float8_e4m3fnuz", 8;
    F8E5M2 = 19, "float8_e5m2", 8;
    F8E5M2FNUZ = 20, "float8_e5m2fnuz", 8;
    U4 = 21, "uint4", 4;
    I4 = 22, "int4", 4;
    F4E2M1 = 23, "float4_e2m1fn", 4;
    F8E8M0 = 24, "float8_e8m0fnu", 8;
    U2 = 25, "uint2", 2;
    I2 = 26, "int2", 2;
    F6E2M3 = 27, "float6_e2m3fn", 6;
    F6E3M2 = 28, "float6_e3m2fn", 6;
}

impl DType {
    /// The type with this number in ONNX's `TensorProto.DataType`.
    pub fn from_onnx(code: i64) -> crate::Result<Self> {
        let known = Self::ALL.iter().copied().find(|dtype| i64::from(dtype.onnx_code()) == code);
        known.ok_or_else(|| match code {
            14 | 15 => error!(Unsupported, "complex numbers are not supported"),
            _ => error!(InvalidModel, "{code} is not an ONNX element type"),
        })
    }

    /// The bytes that one element takes in memory.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::String => size_of::<String>(),
            _ => self.bits().div_ceil(8),
        }
    }

    /// Whether it is a signed integer type.
    pub const fn is_signed_integer(self) -> bool {
        matches!(self, Self::I2 | Self::I4 | Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether it is an integer type, signed or not.
    pub const fn is_integer(self) -> bool {
        self.is_signed_integer() || matches!(self, Self::U2 | Self::U4 | Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    /// Whether it is a floating-point type of any width.
    pub const fn is_float(self) -> bool {
        !self.is_integer() && !matches!(self, Self::Bool | Self::String)
    }

    /// Whether it is float16 or bfloat16, which are computed in float32.
    #[inline]
    pub const fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
