//! TopK.

use saltus_kernels::{Isa, math};

use super::{TASK_LEN, scalar_size, sort_key, with_last};
use crate::ops::prelude::*;

/// As many of the most extreme entries along an axis of input 0 as input 1 says, and their indices.
///
/// They come in order, the first of equal ones first. NaN counts as the greatest value.
#[derive(Clone, Debug, PartialEq)]
pub struct TopK {
    /// The axis, from the end if negative.
    pub axis: i64,
    /// Whether the greatest are wanted, and not the least.
    pub largest: bool,
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    node.ignore("sorted");
    let op = TopK { axis: node.attribute_or("axis", -1)?, largest: node.attribute_or("largest", true)? };
    let count = node.attribute::<i64>("k")?.map(|count| node.ints(&[count])).or(node.optional(1));
    node.add_all(op, [node.optional(0), count])
}

impl Op for TopK {
    fn name(&self) -> &str {
        "TopK"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let (data, count) = (inputs.get(0)?, scalar_size("k", inputs.get(1)?)?);
        let Some(mut shape) = data.shape().map(Shape::from) else {
            return Ok(vec![Fact::unranked(data.dtype), Fact::unranked(DType::I64)]);
        };
        let axis = resolve_axis(self.axis, shape.len())?;
        ensure!(!count.is_at_least(&shape[axis] + 1), Shape, "k is {count}, which is more than axis {axis} of {data}");
        shape[axis] = count;
        Ok(vec![Fact::new(data.dtype, &shape), Fact::new(DType::I64, &shape)])
    }
}

/// A rank in the high half and an index in the low half, so that the least candidate is the best.
type Candidate = u128;

/// Drops all but the best `count` candidates, and returns the worst that is left.
fn prune(candidates: &mut Vec<Candidate>, count: usize) -> Candidate {
    let worst = *candidates.select_nth_unstable(count - 1).1;
    candidates.truncate(count);
    worst
}

impl TopK {
    /// Collects candidates, among which are the best `count` of `line`.
    ///
    /// Once some are known, few elements beat the worst of them, and vectors find those.
    fn shortlist<T: Number + math::Number>(&self, isa: Isa, line: &[T], count: usize, candidates: &mut Vec<Candidate>) {
        let flip = if self.largest { u64::MAX } else { 0 };
        let candidate = |index: usize| Candidate::from(sort_key(line[index]) ^ flip) << 64 | index as Candidate;
        let mut next = line.len().min(2 * count);
        candidates.extend((0..next).map(candidate));
        while next < line.len() {
            let bar = line[prune(candidates, count) as usize];
            while next < line.len() && candidates.len() < 2 * count {
                let (skipped, mut bits) = math::next_contenders(isa, &line[next..], bar, self.largest);
                let first = next + skipped;
                next = first + bits.checked_ilog2().map_or(0, |last| last as usize + 1);
                while bits != 0 {
                    candidates.push(candidate(first + bits.trailing_zeros() as usize));
                    bits &= bits - 1;
                }
            }
        }
    }

    /// The operands are in lines along their last axis.
    fn select<T: Number + math::Number>(
        &self,
        cpu: Cpu,
        input: &TensorView,
        values: TensorMut,
        indices: &mut [i64],
    ) -> Result<()> {
        let (size, count) = (input.shape()[input.rank() - 1], values.shape()[input.rank() - 1]);
        let (input, values, isa) = (input.as_slice::<T>()?, values.into_slice::<T>()?, cpu.isa);
        let shortlist =
            |line: usize, candidates: &mut _| self.shortlist(isa, &input[line * size..][..size], count, candidates);
        rank_lines(cpu.for_work(input.len() * 2), size, count, &shortlist, indices);
        for ((values, indices), line) in values.chunks_mut(count).zip(indices.chunks(count)).zip(input.chunks(size)) {
            values.iter_mut().zip(indices).for_each(|(value, &index)| *value = line[index as usize]);
        }
        Ok(())
    }
}

fn rank_lines(
    cpu: Cpu,
    size: usize,
    count: usize,
    shortlist: &(dyn Fn(usize, &mut Vec<Candidate>) + Sync),
    indices: &mut [i64],
) {
    let per_task = TASK_LEN.div_ceil(size);
    cpu.for_each_chunk(indices, per_task * count, |task, indices| {
        let mut candidates = Vec::new();
        for (indices, line) in indices.chunks_mut(count).zip(task * per_task..) {
            shortlist(line, &mut candidates);
            prune(&mut candidates, count);
            candidates.sort_unstable();
            indices.iter_mut().zip(candidates.drain(..)).for_each(|(index, candidate)| *index = candidate as i64);
        }
    });
}

impl Kernel for TopK {
    fn arrange(&self, arrangement: &mut Arrangement) {
        let rank = arrangement.input(0).map_or(0, Layout::rank);
        if let Ok(axis) = resolve_axis(self.axis, rank) {
            let order = with_last(axis, rank);
            arrangement.require_order(0, &order);
            (0..2).for_each(|output| arrangement.output_order(output, &order));
        }
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (input, values, indices) = (call.input(0)?, call.output(0)?, call.output(1)?);
        let order = with_last(resolve_axis(self.axis, input.rank())?, input.rank());
        let (input, values, indices) =
            (input.permuted(&order), values.permuted(&order), indices.permuted(&order).into_slice()?);
        dispatch_number!(input.dtype(), T => self.select::<T>(call.cpu(), &input, values, indices))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::run;

    #[test]
    fn agrees_with_a_stable_sort() {
        let line: Vec<f32> = (0..500).map(|n| if n == 77 { f32::NAN } else { (n * 37 % 101 - 50) as f32 }).collect();
        for (largest, count) in [(true, 1), (true, 12), (false, 7), (false, 500)] {
            let mut expected: Vec<i64> = (0..500).collect();
            expected.sort_by(|&a, &b| {
                let order = line[a as usize].total_cmp(&line[b as usize]);
                if largest { order.reverse() } else { order }
            });
            let inputs = [&Tensor::vector(line.clone()), &Tensor::vector([count as i64])];
            assert_eq!(run(&TopK { axis: 0, largest }, &inputs).unwrap()[1], Tensor::vector(&expected[..count]));
        }
    }
}
