//! A plan, described for people.

use std::time::Duration;

use super::plan::{Plan, Status};
use super::program::Program;
use crate::Device;
use crate::graph::infer_checked;
use crate::shape::{Fact, Facts};

/// What a step does in a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Nothing: it is shape arithmetic, done while planning.
    Folded,
    /// Nothing, unless it has copies: its results are views, or empty.
    View,
    /// It runs its kernel.
    Compute,
    /// It is sized when it is reached, since that takes data or an input shape that was not given.
    Late,
}

/// One step of a compiled model.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StepReport {
    /// The name of the model's node that it comes from.
    pub name: String,
    /// The operator.
    pub operator: String,
    /// The kernel's algorithm, where there is a choice.
    pub kernel: String,
    /// What it does.
    pub action: Action,
    /// Where its results are.
    pub device: Device,
    /// Each input's number in the plan, and what is known of it.
    pub inputs: Vec<(usize, Fact)>,
    /// The same for each output.
    pub outputs: Vec<(usize, Fact)>,
    /// How many inputs are first copied into another layout.
    pub copies: usize,
    /// The floating-point operations of the direct algorithm.
    pub flops: u64,
    /// How long it took, in a profile.
    pub time: Duration,
}

/// A compiled model's steps, for inputs of some shapes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The steps, in the order in which they run.
    pub steps: Vec<StepReport>,
    /// The numbers of the model's inputs.
    pub inputs: Vec<usize>,
    /// The number of each of the model's outputs, and what is known of it.
    pub outputs: Vec<(usize, Fact)>,
    /// The size of the arena for intermediate results, as far as the plan goes.
    pub arena_bytes: usize,
}

impl Plan {
    /// Infers what can be known of the steps that no segment has reached.
    pub fn look_ahead(&mut self, program: &Program) -> crate::Result<()> {
        let start = self.segments.last().map_or(0, |last| last.last.unwrap_or(program.steps.len()));
        for step in &program.steps[start..] {
            let facts = infer_checked(&*step.op, &Self::input_facts(&self.facts, step)).map_err(|e| step.blame(e))?;
            step.outputs.clone().zip(facts).for_each(|(value, fact)| self.facts[value] = fact);
        }
        Ok(())
    }

    pub fn report(&self, program: &Program, times: &[Duration]) -> Report {
        let described = |value: usize| (value, self.facts[value].outline());
        let steps = program.steps.iter().zip(&self.steps).enumerate().map(|(index, (step, planned))| {
            let (inputs, outputs) = (Self::input_facts(&self.facts, step), &self.facts[step.outputs.clone()]);
            let is_sized = inputs.iter().flatten().copied().chain(outputs).all(|fact| fact.len().is_some());
            StepReport {
                name: step.name.to_string(),
                operator: step.op.name().into(),
                kernel: step.kernel().describe(),
                device: step.device,
                action: match planned.status {
                    Status::Folded => Action::Folded,
                    Status::Sized if planned.computes => Action::Compute,
                    Status::Sized => Action::View,
                    Status::Late | Status::Unplanned => Action::Late,
                },
                inputs: step.inputs.iter().flatten().copied().map(described).collect(),
                outputs: step.outputs.clone().map(described).collect(),
                copies: if planned.status == Status::Sized { planned.copies.len() } else { 0 },
                flops: if is_sized { step.op.flops(Facts(&inputs), outputs) } else { 0 },
                time: times.get(index).copied().unwrap_or_default(),
            }
        });
        Report {
            steps: steps.collect(),
            inputs: program.inputs.clone(),
            outputs: program.outputs.iter().copied().map(described).collect(),
            arena_bytes: self
                .segments
                .iter()
                .map(|segment| segment.memory.arenas.iter().map(|arena| arena.space.size()).sum())
                .max()
                .unwrap_or(0),
        }
    }
}
