//! Matrix products: one driver with an epilogue, over micro-kernels for each operand type.
//!
//! The left operand is read where it lies, a word at a time, and broadcast. The right operand is cut into
//! [`panels`] a few vectors wide. From the outside in:
//!
//! - [`multiply`] and [`multiply_packed`] walk batches and [`cut`] the output into blocks for threads;
//! - [`block`] runs one block on one thread, panel by panel; convolution and attention enter here;
//! - [`micro`] keeps a tile of sums in registers, and the [`Epilogue`] finishes it before it leaves the cache.
//!
//! A [`PackedMatrix`] may also have a quicker form, [`int16`] or [`pairing`] or both, for which each row of the left
//! operand is first [`converted`]. A narrow one may be [`woven`].
//!
//! Each output element is summed in an order that only the shapes and its own operands decide, so the thread count
//! changes no bits.
#![allow(rustdoc::private_intra_doc_links)]

pub(crate) mod block;
mod convert;
mod converted;
pub(crate) mod cut;
mod dots;
mod driver;
mod epilogue;
pub(crate) mod int16;
pub(crate) mod lookahead;
pub(crate) mod micro;
pub(crate) mod operands;
mod pack;
mod packed;
#[cfg(target_arch = "x86_64")]
mod paired_loop;
mod pairing;
pub(crate) mod panels;
mod plain;
mod stored;
#[cfg(test)]
mod tests;
mod tiles;
mod woven;

pub(crate) use driver::MAX_RESIDENT_WEIGHTS;
pub use driver::{multiply, multiply_packed};
pub use epilogue::{Combine, Epilogue, Output};
pub(crate) use pack::pack_into;
pub use packed::PackedMatrix;
pub use panels::Format;
pub use plain::{Ring, multiply_plain};
pub use stored::Stored;
