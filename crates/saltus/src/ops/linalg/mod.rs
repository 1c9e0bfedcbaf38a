//! Matrix products in all their forms, and determinants.

mod det;
mod einsum;
mod embedding;
mod equation;
mod gemm;
mod grouped;
mod joint;
mod matmul;
#[cfg(test)]
mod tests;
mod weights;

pub use det::Det;
pub use einsum::{Diagonal, Einsum};
pub use embedding::TiedEmbedding;
pub use grouped::GroupedMatMul;
pub use joint::JointMatMul;
pub use matmul::MatMul;
pub use saltus_kernels::matmul::Combine;
pub(crate) use weights::Weights;

use super::Operator;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::standard("Det", |node| node.apply(Det)),
    Operator::standard("Einsum", einsum::build),
    Operator::standard("Gemm", gemm::build),
    Operator::standard("GroupedMatMul", grouped::build),
    Operator::standard("MatMul", matmul::build),
    Operator::microsoft("FusedMatMul", gemm::build_fused),
    Operator::microsoft("TransposeMatMul", gemm::build_fused),
];
