//! A chain of elementwise functions on `f32`, run in one pass over memory.

use smallvec::SmallVec;

use super::map::map_vectors;
use super::{Binary, Input, Unary, binary, map_many, unary};
use crate::simd::dispatch;
use crate::threads::with_scratch;
use crate::{Cpu, Isa, ViewMut};

/// The elements that pass through all the steps together. Their intermediate values stay in the first-level cache.
const BLOCK: usize = 512;

/// One function in a [`Program`]. Its operands number the program's inputs first, and then the results of its steps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// A function of one value.
    Unary(Unary, usize),
    /// A function of two values.
    Binary(Binary, usize, usize),
}

/// What is run for a step.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Work {
    Step(Step),
    /// `a · b + c`, rounded after each operation.
    MulAdd([usize; 3]),
    /// A product that its only reader computes.
    Deferred,
}

impl Work {
    fn reads(self) -> impl Iterator<Item = usize> {
        match self {
            Self::Step(Step::Unary(_, x)) => [x; 3].into_iter().take(1),
            Self::Step(Step::Binary(_, a, b)) => [a, b, b].into_iter().take(2),
            Self::MulAdd(operands) => operands.into_iter().take(3),
            Self::Deferred => [0; 3].into_iter().take(0),
        }
    }
}

/// Joins each sum to a product that only it reads.
fn plan_work(inputs: usize, steps: &[Step]) -> Vec<Work> {
    let mut work: Vec<_> = steps.iter().copied().map(Work::Step).collect();
    for (number, &step) in steps.iter().enumerate() {
        assert!(work[number].reads().all(|read| read < inputs + number), "a step reads a later value");
        let Step::Binary(Binary::Add, left, right) = step else { continue };
        for (product, addend) in [(left, right), (right, left)] {
            let readers = work.iter().flat_map(|work| work.reads()).filter(|&read| read == product).count();
            if let (1, Some(Step::Binary(Binary::Mul, a, b))) =
                (readers, product.checked_sub(inputs).map(|at| steps[at]))
            {
                (work[product - inputs], work[number]) = (Work::Deferred, Work::MulAdd([a, b, addend]));
                break;
            }
        }
    }
    work
}

/// Steps whose last result is the output. They give the same bits as if each ran alone.
#[derive(Clone, Debug, PartialEq)]
pub struct Program {
    inputs: usize,
    steps: Vec<Step>,
    /// For each step, what is run and the block of scratch memory that holds its result.
    work: Vec<(Work, usize)>,
    registers: usize,
    cost: usize,
}

impl Program {
    /// # Panics
    /// If there is no step, or one reads a value that does not come before it.
    pub fn new(inputs: usize, steps: Vec<Step>) -> Self {
        assert!(!steps.is_empty(), "a program has a step");
        let planned = plan_work(inputs, &steps);
        // The value that each register holds.
        let mut held = Vec::new();
        let mut work = Vec::new();
        for (number, &step) in planned.iter().enumerate() {
            let is_dead =
                |&value: &usize| planned[number..].iter().flat_map(|work| work.reads()).all(|read| read != value);
            let register = held.iter().position(is_dead).unwrap_or(held.len());
            held.resize(held.len().max(register + 1), 0);
            held[register] = inputs + number;
            work.push((step, register));
        }
        let cost = |step: &Step| match step {
            Step::Unary(function, _) => function.cost(),
            Step::Binary(function, ..) => function.cost(),
        };
        Self { inputs, cost: steps.iter().map(cost).sum(), steps, work, registers: held.len() }
    }

    /// The number of inputs.
    pub fn inputs(&self) -> usize {
        self.inputs
    }

    /// The steps, in order.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// Fills `y` from `inputs`, which broadcast to it.
    pub fn run(&self, cpu: Cpu, inputs: &[Input<f32>], y: ViewMut<f32>) {
        assert_eq!(inputs.len(), self.inputs);
        map_many(cpu, self.cost, inputs, y, |inputs, y| {
            with_scratch(self.registers * BLOCK, |scratch| {
                let mut registers: SmallVec<[_; 8]> = scratch.chunks_mut(BLOCK).collect();
                for (block, y) in y.chunks_mut(BLOCK).enumerate() {
                    self.run_block(cpu.isa, inputs, block * BLOCK, &mut registers, y);
                }
            });
        });
    }

    fn run_block(&self, isa: Isa, inputs: &[&[f32]], start: usize, registers: &mut [&mut [f32]], y: &mut [f32]) {
        let len = y.len();
        for (number, &(work, register)) in self.work.iter().enumerate() {
            let own = std::mem::take(&mut registers[register]);
            let result = if number + 1 == self.steps.len() { &mut *y } else { &mut own[..len] };
            let value = |value: usize| match inputs.get(value) {
                Some(input) => &input[start..start + len],
                None => &registers[self.work[value - inputs.len()].1][..len],
            };
            match work {
                Work::Step(Step::Unary(function, x)) => unary::singles(isa, function, value(x), result),
                Work::Step(Step::Binary(function, a, b)) => binary::singles(isa, function, value(a), value(b), result),
                Work::MulAdd([a, b, c]) => mul_add(isa, [value(a), value(b), value(c)], result),
                Work::Deferred => {}
            }
            registers[register] = own;
        }
    }
}

fn mul_add(isa: Isa, inputs: [&[f32]; 3], y: &mut [f32]) {
    dispatch!(isa, |s| map_vectors(
        s,
        inputs,
        y,
        #[inline(always)]
        |[a, b, c]| a * b + c
    ));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::View;

    #[test]
    fn values_live_until_their_last_reader() {
        let steps = vec![
            Step::Unary(Unary::Neg, 0),
            Step::Unary(Unary::Abs, 2),
            Step::Binary(Binary::Sub, 3, 1),
            Step::Unary(Unary::Square, 4),
            Step::Binary(Binary::Mul, 5, 2),
            Step::Binary(Binary::Add, 0, 6),
        ];
        let (x, row): (Vec<f32>, _) = ((0..3000).map(|n| n as f32 * 0.01 - 7.0).collect(), [1.0, 2.0, 3.0]);
        let expected: Vec<f32> =
            x.iter().zip(row.iter().cycle()).map(|(x, r)| (x.abs() - r).powi(2) * -x + x).collect();
        for isa in Isa::available() {
            let mut y = x.clone();
            let inputs = [Input::Output, View::contiguous(&row, &[3]).into()];
            Program::new(2, steps.clone()).run(
                Cpu { isa, threads: 2 },
                &inputs,
                ViewMut::contiguous(&mut y, &[1000, 3]),
            );
            assert_eq!(y, expected);
        }
    }
}
