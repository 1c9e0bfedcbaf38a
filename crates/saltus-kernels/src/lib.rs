//! The CPU kernels of Saltus: arithmetic on strided views, with no knowledge of graphs or ONNX.
//!
//! Every kernel takes a [`Cpu`], which names the instruction set and the number of threads to use.
//! Kernels panic on operands whose shapes do not fit; the engine checks shapes before it calls them.

pub mod attention;
mod buffer;
pub mod conv;
pub mod copy;
mod layout;
pub mod math;
pub mod matmul;
pub mod quant;
pub mod sample;
pub mod simd;
pub mod threads;
mod view;

pub use buffer::{Buffer, keeping_weights};
pub use layout::{Dims, Layout};
pub use simd::Isa;
pub use threads::Cpu;
pub use view::{View, ViewMut};

impl Cpu {
    /// The calling thread alone, on the default instruction set: for work too small to be worth a setting.
    pub fn serial() -> Self {
        static DEFAULT: std::sync::LazyLock<Isa> = std::sync::LazyLock::new(|| Isa::detect().unwrap_or(Isa::best()));
        Self { isa: *DEFAULT, threads: 1 }
    }
}
