//! Embeddings that are read from the weights of a product.

use std::sync::Arc;

use saltus_kernels::matmul::PackedMatrix;

use super::weights::{self, Weights};
use crate::ops::index::resolve_index;
use crate::ops::prelude::*;

/// Gathers columns of a `float32` matrix `[width, entries]` as rows: the result is `[indices…, width]`.
///
/// A language model projects onto the table that it looks tokens up in, and this lets both share one packed copy.
/// The inputs are the matrix and the indices, which count from the end if negative.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TiedEmbedding;

impl Op for TiedEmbedding {
    fn name(&self) -> &str {
        "TiedEmbedding"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let (matrix, indices) = (inputs.get(0)?, inputs.get(1)?);
        ensure!(indices.dtype.is_integer(), Type, "indices must be integers, not {}", indices.dtype);
        let (DType::F32, Some([width, _])) = (matrix.dtype, matrix.shape()) else {
            bail!(Type, "{matrix} is not a float32 matrix")
        };
        let ranked = |shape: &[Dim]| Fact::new(DType::F32, shape.iter().chain([width]));
        Ok(vec![indices.shape().map_or(Fact::unranked(DType::F32), ranked)])
    }

    fn prepare(&self, inputs: Facts, prepare: &Prepare) -> Result<Option<Prepared>> {
        let Some(matrix) = Weights::of(inputs.get(0)?) else { return Ok(None) };
        Ok(Some(Prepared::new(Packed(weights::pack(vec![matrix], prepare)?), [0])))
    }
}

/// Fills each row of the output with `read` of its index.
fn look_up(call: &mut Call, [width, entries]: [usize; 2], read: &(dyn Fn(usize, &mut [f32]) + Sync)) -> Result<()> {
    let indices =
        call.input(1)?.to_i64s()?.into_iter().map(|index| resolve_index(index, entries)).collect::<Result<Vec<_>>>()?;
    let out = call.output_slice::<f32>(0)?;
    // Every element of a column lies in a cache line of its own.
    call.cpu().for_work(16 * out.len()).for_each_chunk(out, width, |row, target| read(indices[row], target));
    Ok(())
}

impl Kernel for TiedEmbedding {
    fn run(&self, call: &mut Call) -> Result<()> {
        let matrix = call.input(0)?.typed::<f32>()?;
        look_up(call, [matrix.shape()[0], matrix.shape()[1]], &|column, target| {
            target.iter_mut().enumerate().for_each(|(row, element)| *element = *matrix.get(&[row, column]));
        })
    }
}

struct Packed(Arc<PackedMatrix>);

impl Kernel for Packed {
    fn run(&self, call: &mut Call) -> Result<()> {
        look_up(call, [self.0.depth(), self.0.columns()], &|column, target| self.0.read_column(column, target))
    }
}
