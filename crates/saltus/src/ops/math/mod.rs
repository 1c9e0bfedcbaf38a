//! Elementwise maths, reductions and normalisations.
//!
//! Where a kernel's own description says all that there is to say, such as [`Binary::Add`], that is the operator.

mod activations;
mod binary;
mod cast;
mod compare;
mod cumulative;
mod dropout;
mod embedding;
mod fused;
mod layer_norm;
mod norm;
mod operands;
mod reduce;
mod softmax;
#[cfg(test)]
mod tests;
mod unary;

pub use cast::{BitCast, Cast};
pub use compare::Where;
pub use cumulative::Accumulate;
pub use dropout::DropoutMask;
pub use layer_norm::LayerNorm;
pub(crate) use operands::{follow_first, follow_inputs};
pub use reduce::{Axes, Locate, Reduce};
pub use saltus_kernels::math::{
    Activation, Binary, Comparison, Cumulative, Extreme, LocalResponse, Program, Reduction, Running, Step, Unary,
};
pub use softmax::{Softmax, SoftmaxKind};
pub use unary::Classify;

use super::Operator;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::standard("Abs", |node| node.apply(Unary::Abs)),
    Operator::standard("Acos", |node| node.apply(Unary::Acos)),
    Operator::standard("Acosh", |node| node.apply(Unary::Acosh)),
    Operator::standard("Add", |node| node.apply(Binary::Add)),
    Operator::standard("And", |node| node.apply(Binary::And)),
    Operator::standard("ArgMax", |node| reduce::build_locate(node, true)),
    Operator::standard("ArgMin", |node| reduce::build_locate(node, false)),
    Operator::standard("Asin", |node| node.apply(Unary::Asin)),
    Operator::standard("Asinh", |node| node.apply(Unary::Asinh)),
    Operator::standard("Atan", |node| node.apply(Unary::Atan)),
    Operator::standard("Atanh", |node| node.apply(Unary::Atanh)),
    Operator::standard("BatchNormalization", norm::build_batch),
    Operator::standard("BitCast", cast::build_bits),
    Operator::standard("BitShift", binary::build_shift),
    Operator::standard("BitwiseAnd", |node| node.apply(Binary::And)),
    Operator::standard("BitwiseNot", |node| node.apply(Unary::BitNot)),
    Operator::standard("BitwiseOr", |node| node.apply(Binary::Or)),
    Operator::standard("BitwiseXor", |node| node.apply(Binary::Xor)),
    Operator::standard("Cast", cast::build),
    Operator::standard("CastLike", cast::build_like),
    Operator::standard("Ceil", |node| node.apply(Unary::Ceil)),
    Operator::standard("Celu", activations::celu),
    Operator::standard("Clip", unary::build_clip),
    Operator::standard("Cos", |node| node.apply(Unary::Cos)),
    Operator::standard("Cosh", |node| node.apply(Unary::Cosh)),
    Operator::standard("CumProd", |node| cumulative::build(node, Running::Product)),
    Operator::standard("CumSum", |node| cumulative::build(node, Running::Sum)),
    Operator::standard("Div", |node| node.apply(Binary::Div)),
    Operator::standard("Dropout", dropout::build),
    Operator::standard("Elu", activations::elu),
    Operator::standard("Equal", |node| node.apply(Comparison::Equal)),
    Operator::standard("Erf", |node| node.apply(Unary::Erf)),
    Operator::standard("Exp", |node| node.apply(Unary::Exp)),
    Operator::standard("Expm1", |node| node.apply(Unary::Expm1)),
    Operator::standard("Floor", |node| node.apply(Unary::Floor)),
    Operator::standard("GeGLU", |node| activations::gated(node, activations::gelu_kind)),
    Operator::standard("Gelu", |node| activations::chosen(node, activations::gelu_kind)),
    Operator::standard("GlobalAveragePool", |node| reduce::build_global_pool(node, Reduction::Mean)),
    Operator::standard("GlobalLpPool", reduce::build_global_lp_pool),
    Operator::standard("GlobalMaxPool", |node| reduce::build_global_pool(node, Reduction::Max)),
    Operator::standard("Greater", |node| node.apply(Comparison::Greater)),
    Operator::standard("GreaterOrEqual", |node| node.apply(Comparison::GreaterOrEqual)),
    Operator::standard("GroupNormalization", norm::build_group),
    Operator::standard("HardSigmoid", activations::hard_sigmoid),
    Operator::standard("HardSwish", |node| activations::plain(node, Activation::HardSwish)),
    Operator::standard("Hardmax", |node| softmax::build(node, SoftmaxKind::Hard)),
    Operator::standard("InstanceNormalization", norm::build_instance),
    Operator::standard("IsInf", unary::build_is_inf),
    Operator::standard("IsNaN", |node| unary::build_classify(node, Classify::Nan)),
    Operator::standard("LRN", norm::build_local_response),
    Operator::standard("LayerNormalization", |node| layer_norm::build(node, true)),
    Operator::standard("LeakyRelu", activations::leaky_relu),
    Operator::standard("Less", |node| node.apply(Comparison::Less)),
    Operator::standard("LessOrEqual", |node| node.apply(Comparison::LessOrEqual)),
    Operator::standard("Log", |node| node.apply(Unary::Log)),
    Operator::standard("Log1p", |node| node.apply(Unary::Log1p)),
    Operator::standard("LogCumSumExp", cumulative::build_log_sum_exp),
    Operator::standard("LogSoftmax", |node| softmax::build(node, SoftmaxKind::Log)),
    Operator::standard("LpNormalization", norm::build_lp),
    Operator::standard("Max", |node| binary::build_variadic(node, Binary::Max)),
    Operator::standard("Mean", binary::build_mean),
    Operator::standard("MeanVarianceNormalization", norm::build_mean_variance),
    Operator::standard("Min", |node| binary::build_variadic(node, Binary::Min)),
    Operator::standard("Mish", |node| node.apply(Unary::Mish)),
    Operator::standard("Mod", binary::build_mod),
    Operator::standard("Mul", |node| node.apply(Binary::Mul)),
    Operator::standard("Neg", |node| node.apply(Unary::Neg)),
    Operator::standard("Not", |node| node.apply(Unary::Not)),
    Operator::standard("Or", |node| node.apply(Binary::Or)),
    Operator::standard("PRelu", |node| node.apply(Binary::PRelu)),
    Operator::standard("Pow", binary::build_pow),
    Operator::standard("RMSNormalization", |node| layer_norm::build(node, false)),
    Operator::standard("Reciprocal", |node| node.apply(Unary::Reciprocal)),
    Operator::standard("ReduceL1", |node| reduce::build(node, Reduction::L1)),
    Operator::standard("ReduceL2", |node| reduce::build(node, Reduction::L2)),
    Operator::standard("ReduceLogSum", reduce::build_log_sum),
    Operator::standard("ReduceLogSumExp", reduce::build_log_sum_exp),
    Operator::standard("ReduceMax", |node| reduce::build(node, Reduction::Max)),
    Operator::standard("ReduceMean", |node| reduce::build(node, Reduction::Mean)),
    Operator::standard("ReduceMin", |node| reduce::build(node, Reduction::Min)),
    Operator::standard("ReduceProd", |node| reduce::build(node, Reduction::Prod)),
    Operator::standard("ReduceSum", |node| reduce::build(node, Reduction::Sum)),
    Operator::standard("ReduceSumSquare", |node| reduce::build(node, Reduction::SumSquare)),
    Operator::standard("Relu", |node| activations::plain(node, Activation::Relu)),
    Operator::standard("Round", |node| node.apply(Unary::Round)),
    Operator::standard("Selu", activations::selu),
    Operator::standard("Shrink", activations::shrink),
    Operator::standard("Sigmoid", |node| activations::plain(node, Activation::Sigmoid)),
    Operator::standard("Sign", |node| node.apply(Unary::Sign)),
    Operator::standard("SimplifiedLayerNormalization", |node| layer_norm::build(node, false)),
    Operator::standard("Sin", |node| node.apply(Unary::Sin)),
    Operator::standard("Sinh", |node| node.apply(Unary::Sinh)),
    Operator::standard("Softmax", |node| softmax::build(node, SoftmaxKind::Plain)),
    Operator::standard("Softplus", |node| node.apply(Unary::Softplus)),
    Operator::standard("Softsign", |node| node.apply(Unary::Softsign)),
    Operator::standard("Sqrt", |node| node.apply(Unary::Sqrt)),
    Operator::standard("Sub", |node| node.apply(Binary::Sub)),
    Operator::standard("Sum", |node| binary::build_variadic(node, Binary::Add)),
    Operator::standard("SwiGLU", |node| activations::gated(node, activations::swish_kind)),
    Operator::standard("Swish", |node| activations::chosen(node, activations::swish_kind)),
    Operator::standard("Tan", |node| node.apply(Unary::Tan)),
    Operator::standard("Tanh", |node| activations::plain(node, Activation::Tanh)),
    Operator::standard("ThresholdedRelu", activations::thresholded_relu),
    Operator::standard("Where", |node| node.apply(Where)),
    Operator::standard("Xor", |node| node.apply(Binary::Xor)),
    Operator::microsoft("BiasGelu", |node| activations::biased(node, Activation::Gelu)),
    Operator::microsoft("EmbedLayerNormalization", embedding::build),
    Operator::microsoft("FastGelu", |node| activations::biased(node, Activation::GeluTanh)),
    Operator::microsoft("Gelu", |node| activations::plain(node, Activation::Gelu)),
    Operator::microsoft("QuickGelu", activations::quick_gelu),
    Operator::microsoft("SkipLayerNormalization", |node| layer_norm::build_skip(node, true)),
    Operator::microsoft("SkipSimplifiedLayerNormalization", |node| layer_norm::build_skip(node, false)),
];
