//! A compiled graph: a flat list of steps over numbered values.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::execute::State;
use crate::Error;
use crate::graph::{Kernel, Op};
use crate::shape::Fact;

/// The last use of a value that the caller gets.
pub const FOREVER: usize = usize::MAX;

pub struct Step {
    pub name: Arc<str>,
    pub op: Arc<dyn Op>,
    pub prepared: Option<Box<dyn Kernel>>,
    pub inputs: Vec<Option<usize>>,
    pub outputs: Range<usize>,
    /// The block for a copy of input 0 in another layout; those for the other slots follow.
    pub first_copy: usize,
}

impl Step {
    #[inline]
    pub fn kernel(&self) -> &dyn Kernel {
        self.prepared.as_deref().unwrap_or(&*self.op)
    }

    pub fn blame(&self, error: Error) -> Error {
        error.in_node(&self.name, self.op.name())
    }
}

pub struct ValueInfo {
    /// What is known at load. Constants are here, and a packed one as its outline.
    pub fact: Fact,
    /// The last step that needs it.
    pub last_use: usize,
    /// Whether a step reads it.
    pub is_read: bool,
    /// The Concat, and the slot of it, that the value may be written straight into.
    pub home: Option<(usize, usize)>,
}

/// Each value has a block of memory of the same number, which it may or may not use. Blocks for copies come after.
pub struct Program {
    pub steps: Vec<Step>,
    pub values: Vec<ValueInfo>,
    pub blocks: usize,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    /// A plan and an arena for each caller that has run at once, ready for the next.
    pub idle: Mutex<Vec<State>>,
}
