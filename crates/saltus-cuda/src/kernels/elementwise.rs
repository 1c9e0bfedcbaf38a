//! Elementwise programs and strided copies.

use saltus::graph::{Arrangement, Kernel, Op};
use saltus::ops::math::Classify;
use saltus::shape::Facts;
use saltus::{Layout, Precision, Result, TensorView};

use super::formula::Formula;
use super::step::spread;
use super::{Launcher, Operands, boxed};
use crate::driver::{Gpu, Grid};
use crate::source::{LANES, MAX_RANK, Operand, Source, index};

const MAX_INPUTS: usize = 7;

shared_struct! {
    pub struct Elementwise {
        len: u32,
        output: Operand,
        inputs: [Operand; MAX_INPUTS],
    }
}

pub fn select(op: &dyn Op, inputs: Facts, _: Precision) -> Option<Box<dyn Launcher>> {
    boxed(Formula::of(op, inputs).filter(|formula| formula.inputs.len() <= MAX_INPUTS)?)
}

impl Formula {
    pub fn source(&self, lanes: usize) -> Source<Elementwise> {
        let inputs: String =
            self.inputs.iter().enumerate().map(|(slot, name)| format!("EACH({slot}, {name}) ")).collect();
        Source::new("elementwise", &[include_str!("elementwise.cu")])
            .with("LANES", lanes)
            .with("INPUTS(EACH)", inputs)
            .with("OUTPUT", self.output)
            .with("BODY", &self.body)
    }

    /// Walks the output in its own memory order.
    fn apply(&self, gpu: &Gpu, inputs: &[&TensorView], output: &TensorView) -> Result<()> {
        let order = output.order();
        let mut arguments = Elementwise {
            len: index(output.len())?,
            output: Operand::new(output, output, &order)?,
            inputs: Default::default(),
        };
        for (operand, input) in arguments.inputs.iter_mut().zip(inputs) {
            let single = (input.len() == 1).then(|| Layout::contiguous(&[]));
            *operand = Operand::new(input, &spread(single.as_ref().unwrap_or(input), output.shape())?, &order)?;
        }
        let has_lanes = output.len().is_multiple_of(LANES)
            && arguments.inputs.iter().chain([&arguments.output]).all(Operand::has_whole_lanes);
        let lanes = if has_lanes { LANES } else { 1 };
        gpu.launch(self.source(lanes), Grid::covering(output.len() / lanes), &arguments)
    }
}

impl Launcher for Formula {
    fn arrange(&self, arrangement: &mut Arrangement) {
        // Any layouts in, and the inputs' memory order out.
        Classify::Nan.arrange(arrangement);
    }

    fn launch(&self, operands: &Operands) -> Result<()> {
        let inputs = (0..self.inputs.len()).map(|slot| operands.input(slot)).collect::<Result<Vec<_>>>()?;
        self.apply(operands.gpu, &inputs, operands.output())
    }
}

/// Queues a copy between tensors of one shape and element type on `gpu`.
pub fn copy(gpu: &Gpu, from: &TensorView, to: &TensorView) -> Result<()> {
    if gpu.copy_in_batch(from, to)? {
        return Ok(());
    }
    if to.rank() > MAX_RANK && !(from.is_contiguous() && to.is_contiguous()) {
        return (0..to.shape()[0])
            .try_for_each(|entry| copy(gpu, &from.clone().selected(0, entry), &to.clone().selected(0, entry)));
    }
    Formula::identity(to.dtype()).apply(gpu, &[from], to)
}
