//! Turns an accelerator's stretches of a segment into recordings, each of which is one launch.

use std::ops::Range;

use super::execute::State;
use super::placement::Transfer;
use super::program::Program;
use crate::graph::{Backend, Context, Recording};
use crate::{Device, Result};

/// Positions among a segment's active steps, and their recording if they have one.
type Stretch = (Range<usize>, Option<Box<dyn Recording>>);

/// How far a segment is on its way to being replayed.
#[derive(Default)]
pub enum Replay {
    /// It has not run yet.
    #[default]
    Cold,
    /// It has run, with the device's arena at this address.
    Warm(usize),
    /// It is recorded, for the arena at this address.
    Recorded(usize, Vec<Stretch>),
}

impl State {
    /// Runs the first segment, the only one whose operands can all have the same addresses in every run.
    pub fn run_replayed(&mut self, program: &Program, backend: &dyn Backend, context: &Context) -> Result<()> {
        let arena = self.arenas[1].address();
        let stretches = match std::mem::take(&mut self.plan.segments[0].replay) {
            Replay::Recorded(address, stretches) if address == arena => stretches,
            Replay::Warm(address) if address == arena => self.record(program, backend, context)?,
            _ => {
                self.plan.segments[0].replay = Replay::Warm(arena);
                return self.run_active(program, 0, 0..self.plan.segments[0].active.len(), context);
            }
        };
        for (stretch, recording) in &stretches {
            match recording {
                Some(recording) => context.check_interrupt().and_then(|()| recording.replay())?,
                None => self.run_active(program, 0, stretch.clone(), context)?,
            }
        }
        self.plan.segments[0].replay = Replay::Recorded(arena, stretches);
        Ok(())
    }

    fn record(&mut self, program: &Program, backend: &dyn Backend, context: &Context) -> Result<Vec<Stretch>> {
        let segment = &self.plan.segments[0];
        let is_recordable = |&index: &usize| {
            let (step, planned) = (&program.steps[index], &self.plan.steps[index]);
            let copied = planned.copies.iter().map(|(from, _)| from);
            let mut operands = planned.inputs.iter().chain(&planned.outputs).flatten().chain(copied);
            step.device != Device::Cpu
                && step.op.downcast::<Transfer>().is_none()
                && planned.outputs.iter().all(Option::is_some)
                && operands.all(|operand| segment.memory.allocations.iter().all(|fresh| fresh.block != operand.block))
        };
        let recordable: Vec<bool> = segment.active.iter().map(is_recordable).collect();
        let (mut stretches, mut start) = (Vec::new(), 0);
        for run in recordable.chunk_by(|a, b| a == b) {
            let stretch = start..start + run.len();
            start = stretch.end;
            let mut work = || self.run_active(program, 0, stretch.clone(), context);
            let recording = if run[0] { backend.record(&mut work)? } else { None };
            stretches.push((stretch, recording));
        }
        Ok(stretches)
    }
}
