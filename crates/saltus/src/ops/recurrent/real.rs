//! What differs between layers in `float32` and in `float64`.

use num_traits::{Float, NumAssign};
use saltus_kernels::math::{self, Input, Unary, unary};
use saltus_kernels::matmul::{Epilogue, PackedMatrix, multiply_packed, multiply_plain};

use crate::ops::prelude::*;

/// A type that cells compute in.
pub(super) trait Real: Number + math::Number + Float + NumAssign {
    /// Weights, in the form that they are multiplied in.
    type Matrix: Send + Sync + 'static;

    fn pack(cpu: Cpu, weights: &View<Self>) -> Self::Matrix;

    /// The depth and the columns.
    fn sizes(matrix: &Self::Matrix) -> [usize; 2];

    /// `out = rows · matrix + bias`.
    fn multiply(cpu: Cpu, rows: &View<Self>, matrix: &Self::Matrix, bias: Option<&[Self]>, out: ViewMut<Self>);

    fn apply(cpu: Cpu, function: Unary, values: &mut [Self]) {
        apply_any(cpu, function, values);
    }
}

fn apply_any<T: math::Number>(cpu: Cpu, function: Unary, values: &mut [T]) {
    let shape = [values.len()];
    unary(cpu.single(), function, Input::Output, ViewMut::contiguous(values, &shape));
}

impl Real for f32 {
    type Matrix = PackedMatrix;

    fn pack(cpu: Cpu, weights: &View<Self>) -> PackedMatrix {
        PackedMatrix::new(cpu, weights)
    }

    fn sizes(matrix: &PackedMatrix) -> [usize; 2] {
        [matrix.depth(), matrix.columns()]
    }

    fn multiply(cpu: Cpu, rows: &View<Self>, matrix: &PackedMatrix, bias: Option<&[Self]>, out: ViewMut<Self>) {
        multiply_packed(cpu, rows, matrix, &Epilogue { bias, ..Epilogue::default() }, out);
    }

    fn apply(cpu: Cpu, function: Unary, values: &mut [Self]) {
        match function {
            Unary::Activation(activation) => activation.apply_slice(cpu.isa, values),
            _ => apply_any(cpu, function, values),
        }
    }
}

impl Real for f64 {
    /// Row-major elements, and their shape.
    type Matrix = (Vec<Self>, [usize; 2]);

    fn pack(_cpu: Cpu, weights: &View<Self>) -> Self::Matrix {
        (weights.iter().copied().collect(), [weights.shape()[0], weights.shape()[1]])
    }

    fn sizes(matrix: &Self::Matrix) -> [usize; 2] {
        matrix.1
    }

    fn multiply(
        cpu: Cpu,
        rows: &View<Self>,
        (weights, sizes): &Self::Matrix,
        bias: Option<&[Self]>,
        mut out: ViewMut<Self>,
    ) {
        let batched = [&rows.shape()[..rows.rank() - 2], sizes].concat();
        let weights = View::contiguous(weights, sizes).broadcasted(&batched).expect("only leading axes are new");
        multiply_plain(cpu, rows, &weights, out.reborrow());
        if let Some(bias) = bias {
            let bias =
                View::contiguous(bias, &sizes[1..]).broadcasted(out.shape()).expect("an element for each column");
            math::binary(cpu, math::Binary::Add, Input::Output, bias.into(), out);
        }
    }
}
