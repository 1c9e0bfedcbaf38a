//! Attention and rotary embedding. Every form of each, standard or not, becomes one [`Attention`] or [`Rotary`].

mod cache;
mod flex;
mod fused;
mod grouped;
mod heads;
mod linear;
mod multi_head;
mod rotary;
mod standard;
#[cfg(test)]
mod tests;
mod written_out;

pub use fused::{Attention, Cache};
pub use linear::LinearAttention;
pub use rotary::Rotary;
pub use saltus_kernels::attention::{Pairing, Undefined, Window};

use super::Operator;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::standard("Attention", standard::build),
    Operator::standard("LinearAttention", linear::build),
    Operator::standard("RotaryEmbedding", rotary::build),
    Operator::new("ai.onnx.preview", "FlexAttention", flex::build),
    Operator::microsoft("Attention", multi_head::build_with_projection),
    Operator::microsoft("GroupQueryAttention", grouped::build),
    Operator::microsoft("MultiHeadAttention", multi_head::build),
    Operator::microsoft("RotaryEmbedding", rotary::build_microsoft),
];
