//! Det.

use num_traits::AsPrimitive;

use crate::ops::prelude::*;

/// The determinant of each square matrix in the last two axes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Det;

impl Op for Det {
    fn name(&self) -> &str {
        "Det"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let matrices = inputs.get(0)?;
        ensure!(matrices.dtype.is_float(), Type, "a determinant needs floats, not {}", matrices.dtype);
        match matrices.shape() {
            None => Ok(vec![Fact::unranked(matrices.dtype)]),
            Some([batches @ .., rows, columns]) if unify(rows, columns).is_some() => {
                Ok(vec![Fact::new(matrices.dtype, batches)])
            }
            Some(_) => bail!(Shape, "a determinant needs square matrices, not {matrices}"),
        }
    }
}

impl Kernel for Det {
    fn run(&self, call: &mut Call) -> Result<()> {
        let (cpu, input) = (call.cpu(), call.input(0)?);
        let size = input.shape()[input.rank() - 1];
        dispatch!(input.dtype(), [f32, f64], T => {
            determinants::<T>(cpu, input.as_slice()?, size, call.output_slice(0)?);
        });
        Ok(())
    }
}

fn determinants<T: Number + AsPrimitive<f64>>(cpu: Cpu, matrices: &[T], size: usize, results: &mut [T])
where
    f64: AsPrimitive<T>,
{
    let (len, per_task) = (size * size, results.len().div_ceil(4 * cpu.threads));
    cpu.for_work(matrices.len().saturating_mul(size)).for_each_chunk(results, per_task, |task, results| {
        let mut matrix = vec![0.0; len];
        for (index, result) in (task * per_task..).zip(results) {
            matrix.iter_mut().zip(&matrices[index * len..]).for_each(|(wide, element)| *wide = element.as_());
            *result = saltus_kernels::simd::dispatch!(cpu.isa, |_| determinant(&mut matrix, size)).as_();
        }
    });
}

/// Gaussian elimination with partial pivoting.
#[inline(always)]
fn determinant(matrix: &mut [f64], size: usize) -> f64 {
    let mut product = 1.0;
    for column in 0..size {
        let magnitude = |row: &usize| matrix[row * size + column].abs().to_bits();
        let best = (column..size).max_by_key(magnitude).unwrap_or(column);
        let (pivot_row, below) = matrix[column * size..].split_at_mut(size);
        if best != column {
            pivot_row.swap_with_slice(&mut below[(best - column - 1) * size..][..size]);
            product = -product;
        }
        let pivot = pivot_row[column];
        product *= pivot;
        if pivot != 0.0 {
            for row in below.chunks_exact_mut(size) {
                let factor = row[column] / pivot;
                // Whole rows vectorise better than their ends, and the columns that are done are not read again.
                row.iter_mut().zip(&*pivot_row).for_each(|(element, above)| *element -= factor * above);
            }
        }
    }
    product
}
