//! Runs a program.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use saltus_kernels::Layout;
use smallvec::SmallVec;

use super::memory::ArenaPlan;
use super::plan::{Plan, Status};
use super::program::{Program, Step};
use crate::graph::{Block, Body, Call, Context, invoke};
use crate::tensor::Storage;
use crate::{DType, Device, Input, Result, TensorMut, Value};

/// What one caller at a time runs a program with.
pub struct State {
    pub plan: Plan,
    /// In main memory, and on the accelerator.
    pub arenas: [Arena; 2],
    /// The blocks that own or borrow something for this run only.
    held: Vec<usize>,
    /// Whether some value has had another shape or layout in this run than in the last.
    stale: bool,
    /// Each step's time in the last run, if that was asked for.
    pub times: Option<Vec<Duration>>,
}

/// The memory of intermediate results on one device.
#[derive(Default)]
pub struct Arena {
    storage: Option<Arc<Storage>>,
    bytes: usize,
}

impl Arena {
    pub fn address(&self) -> usize {
        self.storage.as_ref().map_or(0, |storage| storage.address().addr())
    }

    /// Grows to fit `plan`, and points its blocks into the arena.
    #[inline]
    fn provide(&mut self, plan: &ArenaPlan, blocks: &mut [Block], context: &Context) -> Result<()> {
        if plan.blocks.is_empty() {
            return Ok(());
        }
        let needed = plan.space.size();
        let storage = match self.storage.take().filter(|_| self.bytes >= needed) {
            Some(storage) => storage,
            None => {
                // An arena that has grown once is likely to again, as when a sequence gets longer.
                self.bytes = if self.bytes == 0 { needed } else { (needed + needed / 8).min(context.memory_limit) };
                Context { recycler: None, ..*context }.allocate(plan.device, DType::U8, self.bytes)?
            }
        };
        let start = self.storage.insert(storage).address();
        plan.blocks
            .iter()
            .for_each(|&(block, offset)| blocks[block] = Block::lent(start.wrapping_add(offset), plan.device));
        Ok(())
    }
}

/// The caller's buffers for some of the outputs; may be empty.
pub type Destinations<'a, 'b> = &'a mut [Option<TensorMut<'b>>];

impl Program {
    /// Lends `work` a state. One that fails may be half planned, and is dropped.
    pub fn with_state<T>(&self, work: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        // Never waiting means that a lock held across `fork` does no harm.
        let idle = || (0..1000).find_map(|_| self.idle.try_lock().ok());
        let kept = idle().and_then(|mut idle| idle.pop());
        let fresh =
            || State { plan: Plan::new(self), arenas: Default::default(), held: Vec::new(), stale: false, times: None };
        let mut state = kept.unwrap_or_else(fresh);
        let result = work(&mut state)?;
        if let Some(mut idle) = idle() {
            idle.push(state);
        }
        Ok(result)
    }
}

impl Body for Program {
    fn call(&self, inputs: Vec<Input>, context: &Context) -> Result<Vec<Value>> {
        ensure!(inputs.len() == self.inputs.len(), Internal, "a nested graph got the wrong number of inputs");
        self.with_state(|state| state.run(self, inputs, &mut [], Device::Cpu, context))
    }
}

impl State {
    /// Runs `program`. An output that went to its destination comes back as [`Value::None`].
    pub fn run(
        &mut self,
        program: &Program,
        inputs: Vec<Input>,
        destinations: Destinations,
        outputs_on: Device,
        context: &Context,
    ) -> Result<Vec<Value>> {
        self.plan.epoch += 1;
        self.stale = false;
        for (&value, mut input) in program.inputs.iter().zip(inputs) {
            if context.backend.is_some()
                && program.values[value].is_read_on_cpu
                && let Some(view) = input.view().filter(|view| view.device() != Device::Cpu)
            {
                input = context.keep_on(&view, Device::Cpu)?.into();
            }
            self.hold(value, input);
        }
        let mut start = 0;
        for segment in 0.. {
            if self.stale || segment == self.plan.segments.len() {
                self.plan.plan_segment(program, segment, start, context)?;
            }
            self.provide_memory(program, segment, destinations, context)?;
            match context.backend.filter(|_| segment == 0 && self.times.is_none()) {
                Some(backend) => self.run_replayed(program, backend, context)?,
                None => self.run_active(program, segment, 0..self.plan.segments[segment].active.len(), context)?,
            }
            let Some(last) = self.plan.segments[segment].last else { break };
            if self.plan.steps[last].status == Status::Late {
                self.step(program, last, context, Self::run_late)?;
            }
            self.release(|reach| reach <= last);
            start = last + 1;
        }
        let outputs = (0..program.outputs.len()).map(|output| {
            self.output(
                program.outputs[output],
                destinations.get_mut(output).and_then(Option::as_mut),
                outputs_on,
                context,
            )
        });
        let outputs = outputs.collect();
        self.release(|_| true);
        outputs
    }

    /// Runs the steps at these positions among a segment's active ones.
    pub fn run_active(
        &mut self,
        program: &Program,
        segment: usize,
        mut positions: Range<usize>,
        context: &Context,
    ) -> Result<()> {
        positions.try_for_each(|position| {
            self.step(program, self.plan.segments[segment].active[position], context, Self::run_sized)
        })
    }

    fn hold(&mut self, value: usize, input: Input) {
        self.held.push(value);
        self.stale |= self.plan.observe(value, input);
    }

    fn release(&mut self, is_over: impl Fn(usize) -> bool) {
        let Plan { blocks, reach, .. } = &mut self.plan;
        self.held.extract_if(.., |block| is_over(reach[*block])).for_each(|block| blocks[block] = Block::default());
    }

    fn provide_memory(
        &mut self,
        program: &Program,
        segment: usize,
        destinations: Destinations,
        context: &Context,
    ) -> Result<()> {
        let Plan { segments, blocks, places, .. } = &mut self.plan;
        let memory = &segments[segment].memory;
        for (arena, plan) in self.arenas.iter_mut().zip(&memory.arenas) {
            arena.provide(plan, blocks, context)?;
        }
        for allocation in &memory.allocations {
            let destination = allocation.output.and_then(|output| {
                let (destination, place) =
                    (destinations.get(output)?.as_ref()?, places[program.outputs[output]].as_ref()?);
                let fits = destination.dtype() == place.dtype && destination.shape() == place.layout.shape();
                (fits && destination.is_contiguous() && destination.device() == Device::Cpu).then_some(destination)
            });
            blocks[allocation.block] = match destination {
                Some(destination) => Block::lent(destination.address(), Device::Cpu),
                None => Block::owning(context.allocate(allocation.device, allocation.dtype, allocation.len)?),
            };
            self.held.push(allocation.block);
        }
        Ok(())
    }

    #[inline]
    fn step(
        &mut self,
        program: &Program,
        index: usize,
        context: &Context,
        run: impl FnOnce(&mut Self, &Step, usize, &Context) -> Result<()>,
    ) -> Result<()> {
        context.check_interrupt()?;
        let (step, started) = (&program.steps[index], self.times.is_some().then(Instant::now));
        let result = run(self, step, index, context).map_err(|error| step.blame(error));
        if let (Some(times), Some(started)) = (&mut self.times, started) {
            context.backend.map_or(Ok(()), |backend| backend.synchronize())?;
            times[index] = started.elapsed();
        }
        result
    }

    #[inline]
    fn run_sized(&mut self, step: &Step, index: usize, context: &Context) -> Result<()> {
        let (planned, blocks) = (&self.plan.steps[index], &self.plan.blocks);
        for (from, to) in &planned.copies {
            // SAFETY: the plan gave the copy a block of its own, while the source's is still alive.
            context.copy(&unsafe { from.view(blocks) }, unsafe { to.view_mut(blocks) })?;
        }
        if !planned.computes {
            return Ok(());
        }
        // SAFETY: the plan keeps apart all values that are alive at once, except as `Call::new` allows.
        let mut call = unsafe { Call::new(context, blocks, &planned.inputs, &planned.outputs, planned.overwritten) };
        step.kernel().run(&mut call)?;
        let supplied = call.into_supplied()?;

        supplied.into_iter().for_each(|(output, value)| self.hold(step.outputs.start + output, value.into()));
        Ok(())
    }

    fn run_late(&mut self, step: &Step, _index: usize, context: &Context) -> Result<()> {
        let Plan { facts, places, blocks, .. } = &self.plan;
        let mut input_facts: SmallVec<[_; 4]> =
            step.inputs.iter().map(|input| Some(facts[(*input)?].clone())).collect();
        // SAFETY: the plan keeps a late step's inputs alive, and its outputs get new memory.
        let input = |input: &Option<usize>| Some(unsafe { places[(*input)?].as_ref()?.input(blocks) });
        let mut inputs: SmallVec<[_; 4]> = step.inputs.iter().map(input).collect();
        let results = invoke(&*step.op, step.kernel(), step.device, &mut input_facts, &mut inputs, context)?;
        drop(inputs);
        ensure!(results.len() == step.outputs.len(), Internal, "the number of outputs depends on the inputs");
        step.outputs.clone().zip(results).for_each(|(value, result)| self.hold(value, result.into()));
        Ok(())
    }

    fn output(
        &self,
        value: usize,
        destination: Option<&mut TensorMut>,
        device: Device,
        context: &Context,
    ) -> Result<Value> {
        let place = self.plan.places[value].as_ref().ok_or_else(|| error!(Internal, "an output was not made"))?;
        // SAFETY: outputs stay alive to the end of the run, and no step is running.
        let view = match unsafe { place.input(&self.plan.blocks) } {
            Input::Borrowed(view) => view,
            Input::Owned(other) => return Ok(other),
        };
        if let Some(destination) = destination.filter(|to| to.dtype() == view.dtype() && to.shape() == view.shape()) {
            if (destination.address(), destination.device()) != (view.address(), view.device()) {
                context.copy(&view, destination.reborrow())?;
            }
            return Ok(Value::None);
        }
        match view.shared().filter(|_| view.device() == device) {
            Some(tensor) if view.is_contiguous() || tensor.storage.claimed.load(Ordering::Relaxed) > 0 => {
                Ok(tensor.into())
            }
            _ => Ok(context.copy_to(&view, device, Layout::contiguous(view.shape()))?.into()),
        }
    }
}
