//! A compiled graph: a flat list of steps over numbered values.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::execute::State;
use crate::graph::{Kernel, Op};
use crate::shape::Fact;
use crate::{Device, Error, Tensor};

/// The last use of a value that the caller gets.
pub const FOREVER: usize = usize::MAX;

pub struct Step {
    pub name: Arc<str>,
    pub op: Arc<dyn Op>,
    pub prepared: Option<Box<dyn Kernel>>,
    /// Where its outputs are.
    pub device: Device,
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
    pub device: Device,
    /// The copy of a constant on the accelerator.
    pub resident: Option<Tensor>,
    /// The last step that needs it.
    pub last_use: usize,
    /// Whether a step reads it.
    pub is_read: bool,
    /// Whether a step needs its elements in main memory.
    pub is_read_on_cpu: bool,
    /// The Concat, and the slot of it, that the value may be written straight into.
    pub home: Option<(usize, usize)>,
}

impl ValueInfo {
    pub fn new(fact: Fact, device: Device) -> Self {
        Self { fact, device, resident: None, last_use: 0, is_read: false, is_read_on_cpu: false, home: None }
    }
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

impl Program {
    /// The device of a block that `step` writes. The copy of an input stays on the input's device.
    pub fn device_of(&self, block: usize, step: usize) -> Device {
        let step = &self.steps[step];
        let copied = block.checked_sub(step.first_copy).and_then(|slot| step.inputs[slot]);
        self.values[copied.unwrap_or(block)].device
    }
}
