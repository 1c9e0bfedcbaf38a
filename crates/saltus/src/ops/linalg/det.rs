//! Det.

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
        let input = call.input(0)?;
        let (size, mut elements) = (input.shape()[input.rank() - 1], input.to_f64s()?);
        dispatch!(input.dtype(), [f32, f64], T => {
            for (index, result) in call.output_slice::<T>(0)?.iter_mut().enumerate() {
                *result = determinant(&mut elements[index * size * size..][..size * size], size, call)? as T;
            }
        });
        Ok(())
    }
}

/// Gaussian elimination with partial pivoting.
fn determinant(matrix: &mut [f64], size: usize, call: &Call) -> Result<f64> {
    let mut product = 1.0;
    for column in 0..size {
        call.context.check_interrupt()?;
        let magnitude = |row: &usize| matrix[row * size + column].abs();
        let best = (column..size).max_by(|a, b| magnitude(a).total_cmp(&magnitude(b))).unwrap_or(column);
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
                row.iter_mut()
                    .zip(&*pivot_row)
                    .skip(column + 1)
                    .for_each(|(element, above)| *element -= factor * above);
            }
        }
    }
    Ok(product)
}
