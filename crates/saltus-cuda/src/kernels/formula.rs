//! Elementwise operators as C++.

use saltus::DType;
use saltus::graph::Op;
use saltus::ops::index::Range;
use saltus::ops::math::{Activation, Binary, Cast, Classify, Comparison, Program, Step, Unary, Where};
use saltus::shape::Facts;

use crate::source::{Curve, c_type, c_word};

/// The body of a function of one element of each input. Those are `v0`, `v1`…, and `position` is their number.
pub struct Formula {
    pub inputs: Vec<&'static str>,
    pub output: &'static str,
    pub body: String,
}

impl Formula {
    fn new(inputs: &[&'static str], output: &'static str, expression: &str) -> Self {
        Self { inputs: inputs.to_vec(), output, body: format!("return {expression};") }
    }

    /// Moves elements as they are.
    pub fn identity(dtype: DType) -> Self {
        Self::new(&[c_word(dtype)], c_word(dtype), "v0")
    }

    /// The formula of `op`, if it is elementwise and kernels can compute in its types.
    pub fn of(op: &dyn Op, inputs: Facts) -> Option<Self> {
        let dtype = inputs.optional(0)?.dtype;
        if let Some(cast) = op.downcast::<Cast>() {
            return Self::cast(dtype, cast.to);
        }
        if op.downcast::<Where>().is_some() {
            let word = c_word(inputs.optional(1)?.dtype);
            return Some(Self::new(&[c_word(dtype), word, word], word, "v0 ? v1 : v2"));
        }
        let (number, truth) = (c_type(dtype)?, c_word(DType::Bool));
        if let Some(program) = op.downcast::<Program>() {
            return Self::program(dtype, program.inputs(), program.steps());
        }
        if let Some(&function) = op.downcast::<Unary>() {
            return Self::program(dtype, 1, &[Step::Unary(function, 0)]);
        }
        if let Some(&function) = op.downcast::<Binary>() {
            return Self::program(dtype, 2, &[Step::Binary(function, 0, 1)]);
        }
        if let Some(&comparison) = op.downcast::<Comparison>() {
            return Some(Self::new(&[number; 2], truth, &format!("v0 {} v1", comparison_operator(comparison))));
        }
        if let Some(class) = op.downcast::<Classify>() {
            let test = match class {
                Classify::Nan => "v0 != v0".into(),
                Classify::Infinite { positive, negative } => format!("isinf(v0) && (v0 > 0 ? {positive} : {negative})"),
            };
            return Some(Self::new(&[number], truth, &test));
        }
        let term = if dtype.is_float() { "v0 + double(v2) * position" } else { "wide(v0) + wide(v2) * position" };
        op.downcast::<Range>().map(|_| Self::new(&[number; 3], number, term))
    }

    fn program(dtype: DType, inputs: usize, steps: &[Step]) -> Option<Self> {
        let (number, mut body) = (c_type(dtype)?, String::new());
        for (value, step) in (inputs..).zip(steps) {
            let (operands, expression) = match *step {
                Step::Unary(function, x) if dtype.is_float() => (format!("x = v{x}"), float_unary(function)),
                Step::Unary(function, x) => (format!("x = v{x}"), integer_unary(function)?.into()),
                Step::Binary(function, x, y) => (format!("x = v{x}, y = v{y}"), binary(function, dtype)?.into()),
            };
            body += &format!("T v{value}; {{ const T {operands}; v{value} = {expression}; }} ");
        }
        body += &format!("return v{};", inputs + steps.len() - 1);
        Some(Self { inputs: vec![number; inputs], output: number, body })
    }

    fn cast(from: DType, to: DType) -> Option<Self> {
        let stored = |dtype: DType| if dtype.is_half() { Some(c_word(dtype)) } else { c_type(dtype) };
        let value = match from {
            DType::F16 => "from_half(v0)",
            DType::BF16 => "from_bfloat(v0)",
            _ => "v0",
        };
        let expression = match to {
            // By way of float32, wider numbers would be rounded twice.
            DType::F16 | DType::BF16 if from != DType::F32 && from.size() > 2 => return None,
            DType::F16 => format!("to_half({value})"),
            DType::BF16 => format!("to_bfloat({value})"),
            DType::Bool => format!("{value} != 0"),
            // What becomes of a float outside an integer's range is the CPU's to say, unless the device saturates too.
            _ if from.is_float() && to.is_integer() && to.size() < 4 => return None,
            _ if from.is_float() && to.is_integer() => format!("isnan({value}) ? 0 : T({value})"),
            _ => format!("T({value})"),
        };
        Some(Self::new(&[stored(from)?], stored(to)?, &expression))
    }
}

/// A number, to the bit.
fn literal(value: f32) -> String {
    format!("__uint_as_float({:#x}u)", value.to_bits())
}

fn float_unary(function: Unary) -> String {
    let fixed = match function {
        Unary::Activation(activation) => {
            let Curve { kind, first, second } = activation.into();
            return format!("activate(Curve{{{kind}, {}, {}}}, x)", literal(first), literal(second));
        }
        Unary::Elu { alpha, gain, rate } => {
            return format!("(x > 0 ? x : expm1(x * {}) * {}) * {}", literal(rate), literal(alpha), literal(gain));
        }
        Unary::ThresholdedRelu(threshold) => return format!("x > {} ? x : 0", literal(threshold)),
        Unary::Shrink { bias, threshold } => {
            let (bias, threshold) = (literal(bias), literal(threshold));
            return format!("x < -{threshold} ? x + {bias} : x > {threshold} ? x - {bias} : 0");
        }
        Unary::Neg => "-x",
        Unary::Abs => "fabs(x)",
        Unary::Sign => "x > 0 ? 1 : x < 0 ? -1 : fabs(x)",
        Unary::Square => "x * x",
        Unary::Sqrt => "sqrt(x)",
        Unary::Reciprocal => "1 / x",
        Unary::Floor => "floor(x)",
        Unary::Ceil => "ceil(x)",
        Unary::Round => "rint(x)",
        Unary::Exp => "exp(x)",
        Unary::Expm1 => "expm1(x)",
        Unary::Log => "log(x)",
        Unary::Log1p => "log1p(x)",
        Unary::Erf => "erf(x)",
        Unary::Sin => "sin(x)",
        Unary::Cos => "cos(x)",
        Unary::Tan => "tan(x)",
        Unary::Asin => "asin(x)",
        Unary::Acos => "acos(x)",
        Unary::Atan => "atan(x)",
        Unary::Sinh => "sinh(x)",
        Unary::Cosh => "cosh(x)",
        Unary::Asinh => "asinh(x)",
        Unary::Acosh => "acosh(x)",
        Unary::Atanh => "atanh(x)",
        Unary::Softplus => "softplus(x)",
        Unary::Softsign => "x / (1 + fabs(x))",
        Unary::Mish => "x * tanh(softplus(x))",
        Unary::Not => "x == 0",
        Unary::BitNot => "-1 - x",
    };
    fixed.into()
}

fn integer_unary(function: Unary) -> Option<&'static str> {
    Some(match function {
        Unary::Activation(Activation::Identity) | Unary::Floor | Unary::Ceil | Unary::Round => "x",
        Unary::Activation(Activation::Relu) => "x > 0 ? x : 0",
        Unary::Neg => "0 - wide(x)",
        Unary::Abs => "x > 0 ? wide(x) : 0 - wide(x)",
        Unary::Sign => "x > 0 ? 1 : x == 0 ? 0 : -1",
        Unary::Square => "wide(x) * wide(x)",
        Unary::Not => "x == 0",
        Unary::BitNot => "~x",
        _ => return None,
    })
}

fn binary(function: Binary, dtype: DType) -> Option<&'static str> {
    Some(match (function, dtype.is_float()) {
        (Binary::Min, _) => "lesser(x, y)",
        (Binary::Max, _) => "greater(x, y)",
        (Binary::Add, true) => "x + y",
        (Binary::Sub, true) => "x - y",
        (Binary::Mul, true) => "product(x, y)",
        (Binary::Div, true) => "x / y",
        (Binary::Pow, true) => "pow(x, y)",
        (Binary::Rem, true) => "fmod(x, y)",
        (Binary::Mod, true) => "fmod(x, y) == 0 ? copysign(T(0), y) : floored(fmod(x, y), y)",
        (Binary::PRelu, true) => "x < 0 ? x * y : x",
        (Binary::Add, false) => "wide(x) + wide(y)",
        (Binary::Sub, false) => "wide(x) - wide(y)",
        (Binary::Mul, false) => "wide(x) * wide(y)",
        (Binary::Div, false) => "y == 0 ? 0 : is_minus_one(y) ? T(0 - wide(x)) : x / y",
        (Binary::Rem, false) => "y == 0 || is_minus_one(y) ? 0 : x % y",
        (Binary::Mod, false) => "y == 0 || is_minus_one(y) ? 0 : floored(T(x % y), y)",
        (Binary::And, false) => "x & y",
        (Binary::Or, false) => "x | y",
        (Binary::Xor, false) => "x ^ y",
        _ => return None,
    })
}

fn comparison_operator(comparison: Comparison) -> &'static str {
    match comparison {
        Comparison::Equal => "==",
        Comparison::NotEqual => "!=",
        Comparison::Less => "<",
        Comparison::LessOrEqual => "<=",
        Comparison::Greater => ">",
        Comparison::GreaterOrEqual => ">=",
    }
}
