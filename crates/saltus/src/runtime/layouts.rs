//! Settles the layout of each value in a segment: views, copies, and results written straight into a Concat.

use std::collections::HashSet;
use std::ops::Range;

use saltus_kernels::Layout;
use smallvec::SmallVec;

use super::plan::{Plan, Status, StepPlan};
use super::program::{FOREVER, Program};
use crate::graph::{Arrangement, Operand, Placement};
use crate::ops::shape::Concat;
use crate::shape::{Facts, Kind, resolve_axis};

/// How many Concats deep a result may be written.
const MAX_HOME_DEPTH: usize = 8;

struct Layouts<'a> {
    plan: &'a mut Plan,
    program: &'a Program,
    end: usize,
    /// The results of Concats that were laid out early, for the sake of one of their parts.
    laid_early: HashSet<usize>,
}

impl Plan {
    /// Returns whether the memory that was planned for these steps still serves.
    pub fn arrange(&mut self, program: &Program, range: Range<usize>) -> bool {
        let mut keeps_memory = true;
        let mut layouts = Layouts { plan: self, program, end: range.end, laid_early: HashSet::new() };
        for index in range {
            let (step, plan) = (&program.steps[index], &*layouts.plan);
            let depends_on_others = step.outputs.clone().any(|value| program.values[value].home.is_some())
                || step.op.downcast::<Concat>().is_some();
            let is_stale = plan.steps[index].inferred == plan.epoch || depends_on_others || plan.inputs_changed(step);
            if plan.steps[index].status == Status::Sized && is_stale {
                let before = std::mem::take(&mut layouts.plan.steps[index]);
                let after = layouts.arrange_step(index, &before);
                keeps_memory &= layouts.plan.keeps_memory(step, &before, &after);
                layouts.plan.steps[index] = after;
            }
        }
        keeps_memory
    }
}

impl Layouts<'_> {
    fn arrange_step(&mut self, index: usize, before: &StepPlan) -> StepPlan {
        let step = &self.program.steps[index];
        let StepPlan { status, ends_segment, inferred, overwritten, .. } = *before;
        let mut planned = StepPlan { status, ends_segment, inferred, overwritten, ..StepPlan::default() };
        planned.inputs.extend(step.inputs.iter().map(|input| self.plan.places[(*input)?].clone()));
        let (copies, placements) = {
            let facts = Plan::input_facts(&self.plan.facts, step);

            let layouts: SmallVec<[_; 8]> = (planned.inputs.iter().zip(&facts))
                .map(|(place, &fact)| (fact?.kind == Kind::Tensor).then_some(&place.as_ref()?.layout))
                .collect();
            let outputs = &self.plan.facts[step.outputs.clone()];
            let arrangement = Arrangement::settle(step.kernel(), Facts(&facts), &layouts, outputs);
            planned.overwritable = arrangement.overwritable;
            (arrangement.copies, arrangement.outputs)
        };

        for (slot, (input, layout)) in planned.inputs.iter_mut().zip(copies).enumerate() {
            if let (Some(input), Some(layout)) = (input, layout) {
                let copy = Operand { block: step.first_copy + slot, dtype: input.dtype, layout: *layout };
                planned.copies.push((std::mem::replace(input, copy.clone()), copy));
            }
        }

        for (output, (value, placement)) in step.outputs.clone().zip(placements).enumerate() {
            let is_written = matches!(placement, Placement::Written { .. });
            let place = match placement {
                _ if step.kernel().supplies(output) => None,
                Placement::View(layout) => planned.inputs[0].as_ref().map(|input| Operand { layout, ..*input }),
                Placement::Written { order, accepts } => {
                    let rank = self.plan.facts[value].rank().unwrap_or(0);
                    let order = order.unwrap_or_else(|| (0..rank).collect());
                    Some(match step.op.downcast::<Concat>() {
                        Some(_) => self.place_concat(value, &order, 0),
                        None => self.place(value, &order, accepts, 0),
                    })
                }
            };
            planned.computes |= place.as_ref().is_none_or(|place| is_written && !place.layout.is_empty());
            self.set_place(value, place.clone());
            planned.outputs.push(place);
        }
        planned
    }

    fn set_place(&mut self, value: usize, place: Option<Operand>) {
        if self.plan.places[value] != place {
            self.plan.places[value] = place;
            self.plan.changed[value] = self.plan.epoch;
        }
    }

    /// The place of a value that is written with its axes in `order`, or in any layout that `accepts` agrees to.
    fn place(&mut self, value: usize, order: &[usize], accepts: fn(&Layout) -> bool, depth: usize) -> Operand {
        let fact = &self.plan.facts[value];
        let own = Operand {
            block: value,
            dtype: fact.dtype,
            layout: Layout::ordered(&fact.sizes().unwrap_or_default(), order),
        };
        let in_home =
            (depth < MAX_HOME_DEPTH && !own.layout.is_empty()).then(|| self.place_in_home(value, order, depth));
        in_home.flatten().filter(|place| place.layout.is_ordered(order) || accepts(&place.layout)).unwrap_or(own)
    }

    fn place_in_home(&mut self, value: usize, order: &[usize], depth: usize) -> Option<Operand> {
        let is_ahead = |&(step, _): &(usize, usize)| step < self.end && self.plan.steps[step].status == Status::Sized;
        let (step, slot) = self.program.values[value].home.filter(is_ahead)?;
        let concat = &self.program.steps[step];
        let axis = resolve_axis(concat.op.downcast::<Concat>()?.axis, order.len()).ok()?;
        let size = |value: usize| self.plan.facts[value].size(axis as i64);
        let start = concat.inputs[..slot].iter().map(|&part| size(part?)).sum::<Option<usize>>()?;
        let len = size(value)?;
        let whole = self.place_concat(concat.outputs.start, order, depth + 1);
        Some(Operand { layout: whole.layout.narrow(axis, start, len), ..whole })
    }

    /// The first part to ask decides the order, unless the caller gets the result and so needs it row-major.
    fn place_concat(&mut self, value: usize, order: &[usize], depth: usize) -> Operand {
        if !self.laid_early.insert(value)
            && let Some(place) = &self.plan.places[value]
        {
            return place.clone();
        }
        let row_major: SmallVec<[usize; 6]> = (0..order.len()).collect();
        let order = if self.program.values[value].last_use == FOREVER { &row_major } else { order };
        let place = self.place(value, order, |_| true, depth);
        self.set_place(value, Some(place.clone()));
        place
    }
}
