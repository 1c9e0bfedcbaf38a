//! MatMul as a [`Product`].

use std::ops::Range;

use saltus::graph::{Arrangement, Op};
use saltus::ops::linalg::{JointMatMul, MatMul};
use saltus::shape::Facts;
use saltus::{Layout, Precision, Result, TensorView};
use saltus_kernels::Dims;

use super::{Epilogue, Product, describe, tuning};
use crate::kernels::step::spread;
use crate::kernels::{Launcher, Operands, Packing, all_f32, boxed};
use crate::source::{Floats, Map, Matrix, check_reach, index};

const RESIDUAL: usize = 3;

struct Multiply {
    op: MatMul,
    precision: Precision,
    /// The slots of the right operand, which are joined at load if there are several, and its rank.
    right: Range<usize>,
    right_rank: usize,
    bias: usize,
}

pub fn select(op: &dyn Op, inputs: Facts, precision: Precision) -> Option<Box<dyn Launcher>> {
    let (op, right, bias) = match op.downcast::<JointMatMul>() {
        Some(_) if (2..inputs.slots()).any(|slot| inputs.optional(slot).is_none_or(|b| b.constant().is_none())) => {
            return None;
        }
        Some(_) => (MatMul::default(), 2..inputs.slots(), 1),
        None => (*op.downcast::<MatMul>()?, 1..2, 2),
    };
    let right_rank = inputs.optional(right.start)?.rank().unwrap_or(0);
    all_f32(inputs).then(|| boxed(Multiply { op, precision, right, right_rank, bias }))?
}

/// Row-major, but for a matrix's two axes: the depth is innermost.
fn depth_innermost(rank: usize) -> Dims {
    let mut order: Dims = (0..rank).collect();
    order[rank.saturating_sub(2)..].reverse();
    order
}

fn has_adjacent_columns(layout: &Layout) -> bool {
    layout.rank() == 0 || layout.is_unit_stride(layout.rank() - 1)
}

/// `layout` with an axis of size 1 at `axis`.
fn with_axis(layout: &Layout, axis: usize) -> Layout {
    let (mut shape, mut strides) = (layout.shape().to_vec(), layout.strides().to_vec());
    shape.insert(axis, 1);
    strides.insert(axis, 0);
    Layout::new(&shape, &strides, 0)
}

fn rows_of(view: &TensorView, layout: &Layout) -> Result<Matrix> {
    Matrix::new(view, layout, layout.rank() - 1, &(0..layout.rank()).collect::<Dims>())
}

impl Launcher for Multiply {
    fn arrange(&self, arrangement: &mut Arrangement) {
        arrangement.accept_if(0, has_adjacent_columns);
        match arrangement.input(self.right.start) {
            Some(b) if !b.is_unit_stride(b.rank().saturating_sub(2)) => {
                arrangement.require_order(self.right.start, &depth_innermost(b.rank()));
            }
            _ => arrangement.accept(self.right.start),
        }
        arrangement.accept_if(RESIDUAL, has_adjacent_columns);
        arrangement.output_accepts(0, has_adjacent_columns);
    }

    fn packing(&self) -> Option<Packing> {
        (self.right_rank > 0).then(|| Packing { slots: self.right.clone(), order: depth_innermost(self.right_rank) })
    }

    fn launch(&self, operands: &Operands) -> Result<()> {
        let (a, b, output) = (operands.input(0)?, operands.input(self.right.start)?, operands.output());
        // A vector is a matrix of one column on the right, and of one row on the left.
        let (mut right, mut out) = (Layout::clone(b), Layout::clone(output));
        if b.rank() == 1 {
            (right, out) = (with_axis(&right, 1), with_axis(&out, out.rank()));
        }
        if a.rank() == 1 {
            out = with_axis(&out, out.rank() - 1);
        }
        let (leading, &[rows, columns]) = out.shape().split_last_chunk().expect("the output has a matrix's axes");
        let depth = a.shape()[a.rank() - 1];
        let left = rows_of(a, &spread(a, &[leading, &[rows, depth]].concat())?)?;
        let right = spread(&right, &[leading, &[depth, columns]].concat())?;
        check_reach(&right)?;
        let right_batches = Map::new(right.axes().take(leading.len()))?;
        let count: usize = leading.iter().product();
        let (batches, rows) = if right_batches.only_stride() == Some(0) { (1, count * rows) } else { (count, rows) };

        let residual = match self.op.residual.zip(operands.optional(RESIDUAL)) {
            Some((combine, residual)) => Some((combine, rows_of(residual, &spread(residual, out.shape())?)?)),
            None => None,
        };
        let epilogue =
            Epilogue::new(operands.optional(self.bias), self.op.activation, residual, rows_of(output, &out)?);
        let sizes = [index(rows)?, index(columns)?, index(depth)?];
        let product = Product {
            batches: index(batches)?,
            right_stride: index(if columns > 1 { right.strides()[leading.len() + 1] } else { depth })?,
            right_batches,
            ..Product::new(left, Floats::of(Some(b)), sizes, Epilogue { alpha: self.op.alpha, ..epilogue })?
        };
        tuning::run(operands.gpu, &product, self.precision)
    }

    fn describe(&self) -> String {
        describe(self.op.activation, self.op.residual)
    }
}
