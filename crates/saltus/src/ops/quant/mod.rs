//! Quantisation, and the operators that compute on quantised tensors.
//!
//! Only products have integer operators of their own. Every other quantised operator of a model is built as
//! dequantisation, the float operator and quantisation, which rewrites then fuse like any such written-out chain.

mod block;
mod bytes;
mod dynamic;
mod embedding;
mod gguf;
mod integer;
mod linear;
mod packing;
mod products;
mod wrapped;

pub use block::BlockMatMul;
pub use bytes::{ByteBinary, LookUp};
pub use dynamic::DynamicQuantize;
pub use embedding::BlockEmbedding;
pub use integer::IntegerProduct;
pub use linear::{Dequantize, Granularity, Quantize};
pub use packing::{Pack, Packing, Unpack};
pub use saltus_kernels::quant::{BlockFormat, Coding, Operands, Table};

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::standard("ConvInteger", products::conv_integer),
    Operator::standard("DequantizeLinear", linear::build_dequantize),
    Operator::standard("DequantizePacked", gguf::build),
    Operator::standard("DynamicQuantizeLinear", dynamic::build),
    Operator::standard("MatMulInteger", products::matmul_integer),
    Operator::standard("Pack", packing::build_pack),
    Operator::standard("QLinearConv", products::linear_conv),
    Operator::standard("QLinearMatMul", products::linear_matmul),
    Operator::standard("QuantizeLinear", linear::build_quantize),
    Operator::standard("Unpack", packing::build_unpack),
    Operator::microsoft("DequantizeLinear", linear::build_dequantize),
    Operator::microsoft("DynamicQuantizeLSTM", wrapped::lstm),
    Operator::microsoft("DynamicQuantizeMatMul", products::dynamic_matmul),
    Operator::microsoft("GatherBlockQuantized", embedding::build),
    Operator::microsoft("MatMulIntegerToFloat", products::matmul_to_float),
    Operator::microsoft("MatMulNBits", block::build),
    Operator::microsoft("QAttention", wrapped::attention),
    Operator::microsoft("QGemm", products::gemm),
    Operator::microsoft("QLinearAdd", |node| wrapped::elementwise(node, "Add", 2)),
    Operator::microsoft("QLinearAveragePool", |node| wrapped::pool(node, "AveragePool")),
    Operator::microsoft("QLinearConcat", wrapped::concat),
    Operator::microsoft("QLinearConv", |node| wrapped::in_either_order(node, &products::linear_conv)),
    Operator::microsoft("QLinearGlobalAveragePool", |node| wrapped::pool(node, "GlobalAveragePool")),
    Operator::microsoft("QLinearLeakyRelu", |node| wrapped::elementwise(node, "LeakyRelu", 1)),
    Operator::microsoft("QLinearMul", |node| wrapped::elementwise(node, "Mul", 2)),
    Operator::microsoft("QLinearReduceMean", |node| wrapped::elementwise(node, "ReduceMean", 1)),
    Operator::microsoft("QLinearSigmoid", |node| wrapped::elementwise(node, "Sigmoid", 1)),
    Operator::microsoft("QLinearSoftmax", wrapped::softmax),
    Operator::microsoft("QLinearWhere", wrapped::select),
    Operator::microsoft("QuantizeLinear", linear::build_quantize),
];

fn is_byte(dtype: DType) -> bool {
    matches!(dtype, DType::U8 | DType::I8)
}

/// The type of the bytes that a coding is for.
fn dtype_of(coding: Coding) -> DType {
    if coding.signed { DType::I8 } else { DType::U8 }
}

/// The integer that a byte of `dtype` is.
fn code_of(byte: u8, dtype: DType) -> i32 {
    if dtype.is_signed_integer() { (byte as i8).into() } else { byte.into() }
}

/// Adds a Reshape, in whose `shape` 0 keeps a size and -1 takes the rest.
fn reshaped(node: &mut NodeBuilder, value: ValueId, shape: &[i64]) -> Result<ValueId> {
    let shape = node.ints(shape);
    node.add(super::shape::Reshape::To { allow_zero: false }, [value, shape])
}

/// The elements as `float32`, in row-major order.
fn floats(view: &TensorView, cpu: Cpu) -> Result<Tensor> {
    view.to_tensor(cpu)?.cast(DType::F32, cpu)?.contiguous(cpu)
}
