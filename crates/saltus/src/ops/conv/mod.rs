//! Convolution and pooling: the operators that slide a window over an image.

mod causal;
mod chain;
mod col2im;
mod convolution;
mod deform;
mod gated;
mod pool;
mod sliding;
mod transposed;
mod unpool;

pub use chain::{ChainLink, ConvChain};
pub use col2im::Col2Im;
pub use convolution::{Conv, conv_shape};
pub use deform::DeformedWindows;
pub use gated::GatedConv;
pub use pool::{MaxPoolIndices, Pool};
pub use saltus_kernels::conv::Pooling;
pub use sliding::{Padding, Sliding, arrange_image_output, take_channels_last};
pub use transposed::ConvTranspose;
pub use unpool::MaxUnpool;

use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::standard("AveragePool", pool::build_average),
    Operator::standard("CausalConvWithState", causal::build),
    Operator::standard("Col2Im", col2im::build),
    Operator::standard("Conv", convolution::build),
    Operator::standard("ConvTranspose", transposed::build),
    Operator::standard("DeformConv", deform::build),
    Operator::standard("LpPool", pool::build_norm),
    Operator::standard("MaxPool", pool::build_max),
    Operator::standard("MaxUnpool", unpool::build),
    Operator::microsoft("FusedConv", convolution::build_fused),
];
