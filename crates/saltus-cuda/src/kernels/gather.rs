//! Operators that pick elements by index.

use std::ops::Range;

use saltus::graph::{Arrangement, Op};
use saltus::ops::index::{Addressing, Gather, Pick};
use saltus::ops::linalg::TiedEmbedding;
use saltus::shape::{Facts, resolve_axis};
use saltus::{DType, Layout, Precision, Result, TensorView};
use saltus_kernels::Dims;

use super::{Launcher, Operands, Packing, boxed};
use crate::driver::Grid;
use crate::source::{Address, MAX_RANK, Operand, Source, c_type, c_word, check_reach, index};

shared_struct! {
    /// Three tensors in the shape of the output.
    pub struct Picks {
        len: u32,
        /// The first entry of the indexed axes.
        data: Operand,
        indices: Operand,
        output: Operand,
        /// The number of indexed axes, and the distance between the indices into them.
        depth: u32,
        index_step: u32,
        sizes: [u32; MAX_RANK],
        strides: [u32; MAX_RANK],
        fault: Address,
    }
}

pub fn source(data: DType, indices: DType) -> Source<Picks> {
    Source::new("gather", &[include_str!("gather.cu")])
        .with("ELEMENT", c_word(data))
        .with("INDEX", c_type(indices).unwrap_or_default())
}

pub fn select(op: &dyn Op, inputs: Facts, _: Precision) -> Option<Box<dyn Launcher>> {
    inputs
        .optional(0)?
        .rank()
        .filter(|_| inputs.optional(1).is_some_and(|it| matches!(it.dtype, DType::I32 | DType::I64)))?;
    match (op.downcast::<Gather>(), op.downcast::<Pick>()) {
        (Some(gather), _) => boxed(gather.clone()),
        (_, Some(pick)) => boxed(pick.clone()),
        _ => boxed(*op.downcast::<TiedEmbedding>()?),
    }
}

/// Fills the output from the data, which `layout` describes and whose `indexed` axes the indices choose along.
/// `strides` say how the data and the indices move along each axis of the output.
fn pick(operands: &Operands, layout: &Layout, indexed: Range<usize>, strides: [&[&[usize]]; 2]) -> Result<()> {
    let (data, indices, output) = (operands.input(0)?, operands.input(1)?, operands.output());
    let order = output.order();
    let operand = |view: &TensorView, strides: &[&[usize]]| {
        Operand::new(view, &Layout::new(output.shape(), &strides.concat(), 0), &order)
    };
    check_reach(layout).and(check_reach(indices))?;
    let mut arguments = Picks {
        len: index(output.len())?,
        data: operand(data, strides[0])?,
        indices: operand(indices, strides[1])?,
        output: Operand::new(output, output, &order)?,
        depth: index(indexed.len())?,
        index_step: index(indices.strides().last().copied().unwrap_or(0))?,
        sizes: [0; MAX_RANK],
        strides: [0; MAX_RANK],
        fault: operands.gpu.fault(),
    };
    for (number, axis) in indexed.enumerate() {
        (arguments.sizes[number], arguments.strides[number]) =
            (index(layout.shape()[axis])?, index(layout.strides()[axis])?);
    }
    operands.gpu.launch(source(data.dtype(), indices.dtype()), Grid::covering(output.len()), &arguments)
}

fn zeros(len: usize) -> Vec<usize> {
    vec![0; len]
}

/// Replaces `axis` of the data by the axes of the indices.
fn gather(operands: &Operands, layout: &Layout, axis: usize) -> Result<()> {
    let (before, indices, after) =
        (&layout.strides()[..axis], operands.input(1)?.strides(), &layout.strides()[axis + 1..]);
    let strides: [&[&[usize]]; 2] =
        [&[before, &zeros(indices.len()), after], &[&zeros(before.len()), indices, &zeros(after.len())]];
    pick(operands, layout, axis..axis + 1, strides)
}

impl Launcher for Pick {
    fn arrange(&self, arrangement: &mut Arrangement) {
        arrangement.accept_all();
    }

    fn launch(&self, operands: &Operands) -> Result<()> {
        let (data, indices) = (operands.input(0)?, operands.input(1)?);
        match self.0 {
            Addressing::Elements { axis } => {
                let axis = resolve_axis(axis, data.rank())?;
                let strides = [&data.strides()[..axis], &[0], &data.strides()[axis + 1..]];
                pick(operands, data, axis..axis + 1, [&strides, &[indices.strides()]])
            }
            Addressing::Slices { batch_axes } => {
                let runs = &indices.strides()[..indices.rank() - 1];
                let indexed = batch_axes..batch_axes + indices.shape()[runs.len()];
                let (batches, slice) = (&data.strides()[..batch_axes], &data.strides()[indexed.end..]);
                pick(
                    operands,
                    data,
                    indexed,
                    [&[batches, &zeros(runs.len() - batch_axes), slice], &[runs, &zeros(slice.len())]],
                )
            }
        }
    }
}

impl Launcher for Gather {
    fn arrange(&self, arrangement: &mut Arrangement) {
        arrangement.accept_all();
        arrangement.output_accepts(0, |_| true);
        if let Some(data) = arrangement.input(0).filter(|data| data.rank() == arrangement.output_shape(0).len()) {
            arrangement.output_order(0, &data.order());
        }
    }

    fn launch(&self, operands: &Operands) -> Result<()> {
        let data = operands.input(0)?;
        gather(operands, data, resolve_axis(self.axis, data.rank())?)
    }
}

impl Launcher for TiedEmbedding {
    fn arrange(&self, arrangement: &mut Arrangement) {
        arrangement.accept_all();
    }

    /// As a product packs its weights, so that the two share them.
    fn packing(&self) -> Option<Packing> {
        Some(Packing { slots: 0..1, order: Dims::from_slice(&[1, 0]) })
    }

    fn launch(&self, operands: &Operands) -> Result<()> {
        gather(operands, &operands.input(0)?.swap_axes(0, 1), 0)
    }
}
