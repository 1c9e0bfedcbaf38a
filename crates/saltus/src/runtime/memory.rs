//! Gives each block of a segment its memory, from its lifetime.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::arena::ArenaPlanner;
use super::plan::{Plan, Status, StepPlan};
use super::program::{FOREVER, Program, Step};
use crate::graph::{Context, Operand};
use crate::{DType, Device, Result};

/// A cache line in main memory, and what GPU libraries ask for.
const ALIGNMENTS: [usize; 2] = [64, 256];
/// Blocks up to this size may have room to spare.
const MAX_WITH_SLACK: usize = 64 << 10;

/// A block that outlives the arena's contents, and so is allocated in every run.
pub struct Allocation {
    pub block: usize,
    pub device: Device,
    pub dtype: DType,
    pub len: usize,
    /// The output that is exactly this block, for which the caller may bring a buffer.
    pub output: Option<usize>,
}

#[derive(Default)]
pub struct MemoryPlan {
    /// The arena in main memory, and the one on the accelerator.
    pub arenas: [ArenaPlan; 2],
    pub allocations: Vec<Allocation>,
}

#[derive(Default)]
pub struct ArenaPlan {
    pub device: Device,
    pub space: ArenaPlanner,
    /// Blocks and their offsets.
    pub blocks: Vec<(usize, usize)>,
}

/// The ranges of the arenas that are in use at some step.
#[derive(Default)]
struct Live {
    /// Each block's arena and range.
    ranges: HashMap<usize, (usize, Range<usize>)>,
    /// Blocks, by the last step that needs them.
    endings: BinaryHeap<Reverse<(usize, usize)>>,
}

impl Plan {
    /// `last` is the step that ends the segment, unless the segment is the last.
    pub fn plan_memory(
        &mut self,
        program: &Program,
        range: Range<usize>,
        last: Option<usize>,
        context: &Context,
    ) -> Result<MemoryPlan> {
        let sized: Vec<usize> = range.filter(|&index| self.steps[index].status == Status::Sized).collect();
        self.find_reach(program, &sized);
        let outputs = self.outputs_by_extent(program);
        let (mut memory, mut live, mut planned) = (MemoryPlan::default(), Live::default(), HashSet::default());
        for index in sized {
            while let Some(&Reverse((_, block))) = live.endings.peek().filter(|&&Reverse((reach, _))| reach < index) {
                live.endings.pop();
                live.ranges
                    .remove(&block)
                    .into_iter()
                    .for_each(|(side, range)| memory.arenas[side].space.give_back(range));
            }
            self.steps[index].overwritten = None;
            for (block, dtype, len) in
                self.written_blocks(index).into_iter().filter(|&(block, ..)| planned.insert(block))
            {
                context.check_allocation(dtype, len).map_err(|error| program.steps[index].blame(error))?;
                let (device, reach) = (program.device_of(block, index), self.reach[block]);
                // An accelerator's outputs are copied out of its arena, where their addresses suit a recording.
                let output = outputs.get(&(block, len)).copied().filter(|_| device == Device::Cpu && reach == FOREVER);
                if output.is_some() || last.is_some_and(|last| reach > last) || dtype == DType::String {
                    self.room[block] = 0;
                    memory.allocations.push(Allocation { block, device, dtype, len, output });
                    continue;
                }
                let side = usize::from(device != Device::Cpu);
                let arena = &mut memory.arenas[side];
                let donor =
                    (block == program.steps[index].outputs.start).then(|| self.donor(index, &mut live)).flatten();
                let bytes = self.with_slack(block, len * dtype.size()).next_multiple_of(ALIGNMENTS[side]);
                let range = donor.unwrap_or_else(|| arena.space.take(bytes));
                let limit = context.memory_limit;
                ensure!(
                    arena.space.size() <= limit,
                    Memory,
                    "the intermediate results exceed the memory limit of {limit} bytes"
                );
                arena.device = device;
                arena.blocks.push((block, range.start));
                self.room[block] = range.len();
                live.ranges.insert(block, (side, range));
                live.endings.push(Reverse((reach, block)));
            }
        }
        Ok(memory)
    }

    /// The blocks that a step writes and does not read, each with its element type and whole length.
    fn written_blocks(&self, index: usize) -> SmallVec<[(usize, DType, usize); 2]> {
        let step = &self.steps[index];
        let is_read = |place: &&Operand| step.inputs.iter().flatten().any(|input| input.block == place.block);
        let written =
            step.copies.iter().map(|(_, to)| to).chain(step.outputs.iter().flatten().filter(|place| !is_read(place)));
        let whole = |part: &Operand| self.places.get(part.block).and_then(Option::as_ref).unwrap_or(part).layout.len();
        written.map(|place| (place.block, place.dtype, whole(place))).collect()
    }

    /// A small block that has just changed size is likely to grow again, as a mask does with each token.
    fn with_slack(&self, block: usize, bytes: usize) -> usize {
        let may_grow = self.epoch > 1 && bytes <= MAX_WITH_SLACK && self.changed.get(block) == Some(&self.epoch);
        if may_grow { bytes + bytes / 4 } else { bytes }
    }

    /// Takes over the range of an input that the step may overwrite with output 0, if nothing else needs it.
    fn donor(&mut self, index: usize, live: &mut Live) -> Option<Range<usize>> {
        let step = &self.steps[index];
        let (slot, (_, range)) = step.overwritable.iter().find_map(|&slot| {
            let input = step.inputs.get(slot)?.as_ref().filter(|input| self.reach[input.block] == index)?;
            let alone = step.inputs.iter().flatten().filter(|other| other.block == input.block).count() == 1;
            (alone && step.lies_like_output(slot)).then(|| live.ranges.remove(&input.block))?.map(|range| (slot, range))
        })?;
        self.steps[index].overwritten = Some(slot);
        Some(range)
    }

    /// Whether a step that was arranged again uses the same blocks as before, and still fits them well.
    pub fn keeps_memory(&self, step: &Step, before: &StepPlan, after: &StepPlan) -> bool {
        let fits = |old: &Operand, new: &Operand| {
            let (bytes, room) = (new.layout.span().saturating_mul(new.dtype.size()), self.room[new.block]);
            let wastes = step.outputs.contains(&new.block) && room > MAX_WITH_SLACK.max(bytes.saturating_mul(2));
            old == new || old.block == new.block && bytes.max(1) <= room && !wastes
        };
        let all_fit = |old: &[Option<Operand>], new: &[Option<Operand>]| {
            old.len() == new.len()
                && old.iter().zip(new).all(|pair| match pair {
                    (Some(old), Some(new)) => fits(old, new),
                    (old, new) => old == new,
                })
        };
        before.computes == after.computes
            && before.copies.iter().map(|(from, _)| from.block).eq(after.copies.iter().map(|(from, _)| from.block))
            && all_fit(&before.inputs, &after.inputs)
            && all_fit(&before.outputs, &after.outputs)
            && after.overwritten.is_none_or(|slot| after.overwritable.contains(&slot) && after.lies_like_output(slot))
    }

    /// A block is needed for as long as any value that lies in it.
    fn find_reach(&mut self, program: &Program, sized: &[usize]) {
        for &index in sized {
            program.steps[index].outputs.clone().for_each(|value| self.reach[value] = program.values[value].last_use);
        }
        for &index in sized {
            let step = &self.steps[index];
            step.copies.iter().for_each(|(_, to)| self.reach[to.block] = index);
            for (value, place) in program.steps[index].outputs.clone().zip(&step.outputs) {
                if let Some(place) = place {
                    self.reach[place.block] = self.reach[place.block].max(program.values[value].last_use);
                }
            }
        }
    }

    /// The first row-major output of each length in each block. One as long as its block can be that block.
    fn outputs_by_extent(&self, program: &Program) -> HashMap<(usize, usize), usize> {
        let extent = |(output, &value): (usize, &usize)| {
            let place = self.places[value].as_ref().filter(|place| place.layout.is_contiguous())?;
            Some(((place.block, place.layout.len()), output))
        };
        program.outputs.iter().enumerate().rev().filter_map(extent).collect()
    }
}

impl StepPlan {
    fn lies_like_output(&self, slot: usize) -> bool {
        let pair = self.inputs[slot].as_ref().zip(self.outputs[0].as_ref());
        pair.is_some_and(|(input, output)| input.dtype == output.dtype && input.layout == output.layout)
    }
}
