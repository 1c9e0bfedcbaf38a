//! Trilu and EyeLike, which treat each element of a matrix by its diagonal.

use super::{TASK_LEN, check_scalar, sizes_of};
use crate::ops::math::Cast;
use crate::ops::prelude::*;

/// Zeroes the matrices of input 0 on one side of the diagonal in input 1, which is the main one if absent.
#[derive(Clone, Debug, PartialEq)]
pub struct Trilu {
    /// Whether the part above that diagonal is kept, and not the part below.
    pub upper: bool,
}

/// A `bool` matrix of input 0's shape that is true on one diagonal.
#[derive(Clone, Debug, PartialEq)]
pub struct EyeLike {
    /// How far above the main diagonal that is.
    pub diagonal: i64,
}

pub(super) fn build_trilu(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let upper = node.attribute_or("upper", true)?;
    node.apply(Trilu { upper })
}

pub(super) fn build_eye(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let (input, diagonal) = (node.input(0)?, node.attribute_or("k", 0)?);
    let dtype = node.attribute_or("dtype", node.fact(input).dtype)?;
    let eye = node.add(EyeLike { diagonal }, [input])?;
    Ok(vec![Cast::if_needed(node, eye, dtype)?])
}

impl Op for Trilu {
    fn name(&self) -> &str {
        "Trilu"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let data = inputs.get(0)?;
        ensure!(data.rank().is_none_or(|rank| rank >= 2), Shape, "expected matrices, got {data}");
        inputs.optional(1).map(|diagonal| check_scalar("k", diagonal)).transpose()?;
        Ok(vec![data.outline()])
    }

    fn halves(&self) -> Halves {
        Halves::Either
    }
}

impl Trilu {
    fn keep<T: Element>(&self, cpu: Cpu, input: &[T], [rows, columns]: [usize; 2], diagonal: i64, output: &mut [T]) {
        let per_task = TASK_LEN.div_ceil(columns);
        cpu.for_work(output.len()).for_each_chunk(output, per_task * columns, |task, output| {
            for (output, row) in output.chunks_mut(columns).zip(task * per_task..) {
                let edge = diagonal.saturating_add((row % rows) as i64 + i64::from(!self.upper));
                let edge = edge.clamp(0, columns as i64) as usize;
                let (kept, zeroed) = if self.upper { (edge..columns, 0..edge) } else { (0..edge, edge..columns) };
                output[kept.clone()].clone_from_slice(&input[row * columns..][kept]);
                output[zeroed].fill(T::default());
            }
        });
    }
}

impl Kernel for Trilu {
    fn run(&self, call: &mut Call) -> Result<()> {
        let (cpu, input, output) = (call.cpu(), call.input(0)?, call.output(0)?);
        let diagonal = call.optional(1).map_or(Ok(vec![0]), |diagonal| diagonal.to_i64s())?[0];
        let matrix = *input.shape().last_chunk().expect("checked by the shape rule");
        dispatch_width!(input.dtype(), T => self.keep::<T>(cpu, input.as_bits()?, matrix, diagonal, output.into_bits()?));
        Ok(())
    }
}

impl Op for EyeLike {
    fn name(&self) -> &str {
        "EyeLike"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        Ok(vec![Fact::new(DType::Bool, sizes_of::<2>("the input", inputs.get(0)?)?)])
    }

    fn halves(&self) -> Halves {
        Halves::Unchanged
    }
}

impl Kernel for EyeLike {
    fn arrange(&self, arrangement: &mut Arrangement) {
        arrangement.accept(0);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let columns = call.input(0)?.shape()[1];
        let output = call.output(0)?.into_bits::<u8>()?;
        output.fill(0);
        for (elements, row) in output.chunks_mut(columns).zip(0..) {
            let column = usize::try_from(self.diagonal.saturating_add(row)).ok();
            column.and_then(|column| elements.get_mut(column)).into_iter().for_each(|element| *element = 1);
        }
        Ok(())
    }
}
