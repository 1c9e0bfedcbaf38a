//! Gives each block of a segment its memory, from its lifetime.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use super::arena::ArenaPlanner;
use super::plan::{Plan, Status};
use super::program::{FOREVER, Program};
use crate::graph::{Context, Operand};
use crate::{DType, Device, Result};

/// A cache line in main memory, and what GPU libraries ask for.
const ALIGNMENTS: [usize; 2] = [64, 256];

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

#[derive(Clone, Default)]
enum Spot {
    /// Not written in this segment, or not yet.
    #[default]
    None,
    /// A range of the arena with this index.
    Arena(usize, Range<usize>),
    Settled,
}

impl Plan {
    pub fn plan_memory(
        &mut self,
        program: &Program,
        range: Range<usize>,
        is_last: bool,
        context: &Context,
    ) -> Result<MemoryPlan> {
        let end = range.end;
        let sized: Vec<usize> = range.filter(|&index| self.steps[index].status == Status::Sized).collect();
        self.find_reach(program, &sized);
        // A segment's own blocks have neighbouring numbers: its values first, and then its copies.
        let (Some(&first), Some(&last)) = (sized.first(), sized.last()) else { return Ok(MemoryPlan::default()) };
        let (first, last) = (&program.steps[first], &program.steps[last]);
        let (values, copies) =
            (first.outputs.start..last.outputs.end, first.first_copy..last.first_copy + last.inputs.len());
        let spot_of = |block: usize| match block {
            _ if values.contains(&block) => Some(block - values.start),
            _ => copies.contains(&block).then(|| values.len() + block - copies.start),
        };
        let mut spots = vec![Spot::None; values.len() + copies.len()];

        let mut memory = MemoryPlan::default();
        let mut endings = BinaryHeap::new();
        for index in sized {
            while let Some(&Reverse((_, spot))) = endings.peek().filter(|&&Reverse((reach, _))| reach < index) {
                endings.pop();
                if let Spot::Arena(side, range) = std::mem::replace(&mut spots[spot], Spot::Settled) {
                    memory.arenas[side].space.give_back(range);
                }
            }
            let (step, mut overwritten) = (&self.steps[index], None);
            let views = |place: &&Operand| step.inputs.iter().flatten().any(|input| input.block == place.block);
            for written in
                step.copies.iter().map(|(_, to)| to).chain(step.outputs.iter().flatten().filter(|place| !views(place)))
            {
                let block = written.block;
                let Some(spot) = spot_of(block).filter(|&spot| matches!(spots[spot], Spot::None)) else { continue };
                let (dtype, reach) = (written.dtype, self.reach[block]);
                let len = self.places.get(block).and_then(Option::as_ref).unwrap_or(written).layout.len();
                context.check_allocation(dtype, len).map_err(|error| program.steps[index].blame(error))?;
                let device = program.device_of(block, index);
                let side = usize::from(device != Device::Cpu);
                // An accelerator's outputs are copied out of its arena, where their addresses suit a recording.
                let output = (reach == FOREVER && device == Device::Cpu)
                    .then(|| self.output_that_is(program, block, len))
                    .flatten();
                if output.is_some() || reach > end && !is_last || dtype == DType::String {
                    spots[spot] = Spot::Settled;
                    memory.allocations.push(Allocation { block, device, dtype, len, output });
                    continue;
                }
                let is_first_output = block == program.steps[index].outputs.start;
                let donor = step.overwritable.iter().filter(|_| is_first_output).find_map(|&slot| {
                    let input = step.inputs.get(slot)?.as_ref().filter(|input| self.reach[input.block] == index)?;
                    let alone = step.inputs.iter().flatten().filter(|other| other.block == input.block).count() == 1;
                    let spot = spot_of(input.block).filter(|&spot| matches!(spots[spot], Spot::Arena(..)))?;
                    (alone && input.dtype == dtype && input.layout == written.layout).then_some((slot, spot))
                });
                let arena = &mut memory.arenas[side];
                let range = match donor.map(|(slot, spot)| (slot, std::mem::replace(&mut spots[spot], Spot::Settled))) {
                    Some((slot, Spot::Arena(_, range))) => {
                        overwritten = Some(slot);
                        range
                    }
                    _ => arena.space.take((len * dtype.size()).next_multiple_of(ALIGNMENTS[side])),
                };
                let limit = context.memory_limit;
                ensure!(
                    arena.space.size() <= limit,
                    Memory,
                    "the intermediate results exceed the memory limit of {limit} bytes"
                );
                arena.device = device;
                arena.blocks.push((block, range.start));
                spots[spot] = Spot::Arena(side, range);
                endings.push(Reverse((reach, spot)));
            }
            self.steps[index].overwritten = overwritten;
        }

        Ok(memory)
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

    /// The first output that fills `block`, which has `len` elements, in row-major order.
    fn output_that_is(&self, program: &Program, block: usize, len: usize) -> Option<usize> {
        let fills = |place: &Operand| place.block == block && place.layout.len() == len && place.layout.is_contiguous();
        program.outputs.iter().position(|&value| self.places[value].as_ref().is_some_and(fills))
    }
}
