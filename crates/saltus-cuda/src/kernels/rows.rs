//! Operators that make a few passes over each row: layer normalisation and softmax.

use saltus::graph::{Arrangement, Kernel, Op};
use saltus::ops::math::{LayerNorm, Softmax, SoftmaxKind};
use saltus::shape::{Facts, resolve_axis};
use saltus::{Layout, Precision, Result, TensorView};

use super::{Launcher, Operands, all_f32, boxed};
use crate::driver::Grid;
use crate::source::{Floats, Matrix, Source, index};

/// The elements of a row that a thread keeps in registers.
const KEPT: usize = 4;
const WARP: usize = 32;

shared_struct! {
    #[derive(Default)]
    pub struct Rows {
        count: u32,
        len: u32,
        input: Matrix,
        /// Added to the input first, if present.
        residual: Matrix,
        /// Gets that sum, if present.
        sum: Matrix,
        output: Matrix,
        scale: Floats,
        bias: Floats,
        epsilon: f32,
        is_centred: bool,
        is_logarithmic: bool,
    }
}

pub const ENTRIES: [&str; 2] = ["normalise", "softmax"];

pub fn source(entry: &'static str) -> Source<Rows> {
    Source::new(entry, &[include_str!("rows.cu")]).with("KEPT", KEPT)
}

pub fn select(op: &dyn Op, inputs: Facts, _: Precision) -> Option<Box<dyn Launcher>> {
    match op.downcast::<Softmax>() {
        _ if !all_f32(inputs) => None,
        Some(softmax) if softmax.kind != SoftmaxKind::Hard => boxed(softmax.clone()),
        _ => boxed(op.downcast::<LayerNorm>()?.clone()),
    }
}

/// Launches a warp for each short row, and a block for each long one.
fn launch(operands: &Operands, entry: &'static str, len: usize, rows: Rows) -> Result<()> {
    let count = operands.output().len() / len;
    let team = len.div_ceil(KEPT).next_multiple_of(WARP).min(1024);
    let teams = if team == WARP { 4 } else { 1 };
    let grid = Grid { threads: [team, teams], ..Grid::new(count.div_ceil(teams), team) };
    operands.gpu.launch(source(entry), grid, &Rows { count: index(count)?, len: index(len)?, ..rows })
}

impl Launcher for LayerNorm {
    fn arrange(&self, arrangement: &mut Arrangement) {
        Kernel::arrange(self, arrangement);
    }

    fn launch(&self, operands: &Operands) -> Result<()> {
        let output = operands.output();
        let (axis, order) = (resolve_axis(self.axis, output.rank())?, output.order());
        let rows =
            |view: Option<&TensorView>| view.map_or(Ok(Matrix::default()), |it| Matrix::new(it, it, axis, &order));
        let arguments = Rows {
            input: rows(operands.optional(0))?,
            residual: rows(operands.optional(3))?,
            sum: rows(operands.outputs.get(1))?,
            output: rows(Some(output))?,
            scale: Floats::of(operands.optional(1)),
            bias: Floats::of(operands.optional(2)),
            epsilon: self.epsilon,
            is_centred: self.centred,
            ..Rows::default()
        };
        launch(operands, ENTRIES[0], output.shape()[axis], arguments)
    }
}

impl Launcher for Softmax {
    fn arrange(&self, arrangement: &mut Arrangement) {
        Kernel::arrange(self, arrangement);
    }

    fn launch(&self, operands: &Operands) -> Result<()> {
        let (input, output) = (operands.input(0)?, operands.output());
        let axis = resolve_axis(self.axis, output.rank())?;
        let (outer, inner) = output.shape().split_at(axis);
        // Both tensors of a flattened softmax are row-major.
        let flat = self.flatten.then(|| Layout::contiguous(&[outer, &[inner.iter().product()]].concat()));
        let (from, to) = flat.as_ref().map_or((&**input, &**output), |flat| (flat, flat));
        let arguments = Rows {
            input: Matrix::new(input, from, axis, &to.order())?,
            output: Matrix::new(output, to, axis, &to.order())?,
            is_logarithmic: self.kind == SoftmaxKind::Log,
            ..Rows::default()
        };
        launch(operands, ENTRIES[1], to.shape()[axis], arguments)
    }
}
