//! Threads.

/// What a kernel may use of the processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cpu {
    /// The instruction set.
    pub isa: crate::Isa,
    /// The most threads that may work on one kernel.
    pub threads: usize,
}
