//! What a program does on inputs of given shapes.
//!
//! Planning runs ahead of execution as far as sizes are known: that stretch is a segment. A step whose sizes depend
//! on data ends it, and the next segment is planned from what that step made. A plan is kept for the next run,
//! and when shapes change only the steps that they reach are looked at again.

use smallvec::SmallVec;

use super::memory::MemoryPlan;
use super::program::{Program, Step};
use super::replay::Replay;
use crate::graph::{Block, Context, Operand, infer_checked, invoke};
use crate::shape::{Fact, Kind};
use crate::{Device, Input, Result, Tensor, Value};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Status {
    #[default]
    Unplanned,
    /// Shape arithmetic, done while planning.
    Folded,
    /// Its sizes are known, but for outputs that its kernel supplies.
    Sized,
    /// Its sizes are worked out when it runs.
    Late,
}

#[derive(Default)]
pub struct StepPlan {
    pub status: Status,
    /// Whether later steps read something whose size only its run shows.
    pub ends_segment: bool,
    /// The epoch in which its sizes were last inferred.
    pub inferred: u64,
    /// Inputs to copy first, from and to.
    pub copies: Vec<(Operand, Operand)>,
    pub inputs: Vec<Option<Operand>>,
    pub outputs: Vec<Option<Operand>>,
    /// Whether the kernel has anything to do.
    pub computes: bool,
    pub overwritable: SmallVec<[usize; 2]>,
    pub overwritten: Option<usize>,
}

pub struct Segment {
    /// The steps that copy or compute.
    pub active: Vec<usize>,
    /// The step that ends it; `None` in the last segment.
    pub last: Option<usize>,
    pub memory: MemoryPlan,
    pub replay: Replay,
}

pub struct Plan {
    pub facts: Vec<Fact>,
    /// Where each value is; `None` if it is packed, or not made yet.
    pub places: Vec<Option<Operand>>,
    pub blocks: Vec<Block>,
    /// The last step that needs each block.
    pub reach: Vec<usize>,
    /// The bytes of the arena that each block has: 0 if it is allocated in each run, and no limit if no step writes it.
    pub room: Vec<usize>,
    pub steps: Vec<StepPlan>,
    pub segments: Vec<Segment>,
    /// The epoch in which each value's fact or place last changed. Each run is one epoch.
    pub changed: Vec<u64>,
    pub epoch: u64,
}

impl Plan {
    pub fn new(program: &Program) -> Self {
        let values = &program.values;
        let mut plan = Self {
            facts: values.iter().map(|value| value.fact.clone()).collect(),
            places: vec![None; values.len()],
            blocks: (0..program.blocks).map(|_| Block::default()).collect(),
            reach: (0..program.blocks).map(|block| values.get(block).map_or(0, |value| value.last_use)).collect(),
            room: vec![usize::MAX; program.blocks],
            steps: program.steps.iter().map(|_| StepPlan::default()).collect(),
            segments: Vec::new(),
            changed: vec![0; values.len()],
            epoch: 0,
        };
        for (value, info) in values.iter().enumerate() {
            if let Some(tensor) = info.resident.as_ref().or(info.fact.constant()) {
                plan.hold_constant(value, tensor.clone());
            }
        }
        plan
    }

    fn hold_constant(&mut self, value: usize, tensor: Tensor) {
        let (block, place) = Block::holding(tensor.into(), value);
        (self.blocks[value], self.places[value]) = (block, Some(place));
    }

    /// Puts an input, or what a step supplied, in its block. Returns whether it differs in shape or layout from last time.
    #[inline]
    pub fn observe(&mut self, value: usize, input: Input) -> bool {
        let other = matches!(input, Input::Owned(Value::Sequence(_) | Value::None)).then(|| Fact::of(&input));
        let (block, place) = Block::holding(input, value);
        self.blocks[value] = block;
        let known = &self.facts[value];
        let same_kind = other.as_ref().map_or(known.kind == Kind::Tensor && known.constant().is_none(), |f| f == known);
        if same_kind && self.places[value].as_ref() == Some(&place) {
            return false;
        }
        self.facts[value] = other.unwrap_or_else(|| Fact::new(place.dtype, place.layout.shape().iter().copied()));
        self.places[value] = Some(place);
        self.changed[value] = self.epoch;
        true
    }

    pub fn input_facts<'a>(facts: &'a [Fact], step: &Step) -> SmallVec<[Option<&'a Fact>; 8]> {
        step.inputs.iter().map(|input| input.map(|value| &facts[value])).collect()
    }

    pub fn inputs_changed(&self, step: &Step) -> bool {
        step.inputs.iter().flatten().any(|&value| self.changed[value] == self.epoch)
    }

    /// Brings up to date the segment with this number, which begins at step `start`.
    pub fn plan_segment(&mut self, program: &Program, segment: usize, start: usize, context: &Context) -> Result<()> {
        let (mut last, mut keeps_memory) = (None, true);
        for (index, step) in program.steps.iter().enumerate().skip(start) {
            if self.steps[index].status == Status::Unplanned || self.inputs_changed(step) {
                let status = self.infer(step, context).map_err(|error| step.blame(error))?;
                let is_awaited =
                    |(output, value): (usize, usize)| step.kernel().supplies(output) && program.values[value].is_read;
                let planned = &mut self.steps[index];
                keeps_memory &= planned.status == status;
                planned.ends_segment = status == Status::Late || step.outputs.clone().enumerate().any(is_awaited);
                (planned.status, planned.inferred) = (status, self.epoch);
            }
            if self.steps[index].ends_segment {
                last = Some(index);
                break;
            }
        }
        let range = start..last.map_or(program.steps.len(), |last| last + 1);
        keeps_memory &= self.arrange(program, range.clone());
        if let Some(kept) = self.segments.get_mut(segment).filter(|kept| keeps_memory && kept.last == last) {
            kept.replay = Replay::Cold;
            return Ok(());
        }
        // Later segments rest on this one's lifetimes.
        self.segments.truncate(segment);
        let memory = self.plan_memory(program, range.clone(), last, context)?;
        let is_active = |step: &StepPlan| step.status == Status::Sized && (step.computes || !step.copies.is_empty());
        let active = range.filter(|&index| is_active(&self.steps[index])).collect();
        self.segments.push(Segment { active, last, memory, replay: Replay::Cold });
        Ok(())
    }

    fn infer(&mut self, step: &Step, context: &Context) -> Result<Status> {
        let inputs = Self::input_facts(&self.facts, step);
        let mut outputs = infer_checked(&*step.op, &inputs)?;
        ensure!(outputs.len() == step.outputs.len(), Internal, "the number of outputs depends on the inputs");
        let is_constant = |fact: &Fact| fact.constant().is_some();
        let is_small = |fact: &Fact| fact.len().is_some_and(|len| len <= Fact::SMALL);
        if step.op.is_foldable() && inputs.iter().flatten().copied().all(is_constant) && outputs.iter().all(is_small) {
            let mut facts: Vec<_> = inputs.iter().map(|fact| fact.cloned()).collect();
            let mut constants: Vec<_> =
                inputs.iter().map(|fact| fact.and_then(Fact::constant).map(Input::from)).collect();
            let kernel = if step.device == Device::Cpu { step.kernel() } else { &*step.op };
            let results = invoke(&*step.op, kernel, Device::Cpu, &mut facts, &mut constants, context)?;
            let settled = |result: Value| Ok(result.into_tensor()?.contiguous(context.cpu)?.into());
            outputs = results.into_iter().map(settled).collect::<Result<_>>()?;
        }
        drop(inputs);
        let folded = outputs.iter().all(is_constant);
        let is_late = |(index, fact): (usize, &Fact)| fact.len().is_none() && !step.kernel().supplies(index);
        if !folded && outputs.iter().enumerate().any(is_late) {
            return Ok(Status::Late);
        }
        for (value, fact) in step.outputs.clone().zip(outputs) {
            let fact = if !folded && is_constant(&fact) { fact.outline() } else { fact };
            if self.facts[value] != fact || self.places[value].is_none() {
                if let Some(tensor) = fact.constant() {
                    self.hold_constant(value, context.keep_on(&tensor.view(), step.device)?);
                }
                self.facts[value] = fact;
                self.changed[value] = self.epoch;
            }
        }
        Ok(if folded { Status::Folded } else { Status::Sized })
    }
}
