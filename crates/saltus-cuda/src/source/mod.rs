//! The text of a kernel, and the arguments that it shares with the host.
//!
//! Each kernel takes one struct. That struct is written once, in Rust, and its C++ declaration is generated.

#[macro_use]
mod declare;

mod addressing;
mod curve;

use std::fmt::Display;
use std::marker::PhantomData;

pub use addressing::{Address, Divisor, Floats, LANES, MAX_RANK, Map, Matrix, Operand, check_reach, index};
pub use curve::Curve;
pub use declare::{Declarations, Shared, c_type, c_word};

/// A kernel that takes an `A`, with the macros that choose one variant of it.
pub struct Source<A> {
    /// The name of the kernel's function.
    pub entry: &'static str,
    /// The macros.
    pub definitions: String,
    files: &'static [&'static str],
    arguments: PhantomData<A>,
}

impl<A: Shared> Source<A> {
    /// The kernel `entry` of these files, which are joined in order.
    pub fn new(entry: &'static str, files: &'static [&'static str]) -> Self {
        Self { entry, definitions: String::new(), files, arguments: PhantomData }
    }

    /// Defines a macro.
    pub fn with(mut self, name: &str, value: impl Display) -> Self {
        self.definitions += &format!("#define {name} {value}\n");
        self
    }

    /// Everything that the compiler needs.
    pub fn text(&self) -> String {
        let mut declarations = Declarations::default();
        [Operand::define, Matrix::define, Curve::define, A::define].iter().for_each(|define| define(&mut declarations));
        [&declarations.into_text(), include_str!("common.cuh"), &self.definitions, &self.files.concat()].concat()
    }
}
