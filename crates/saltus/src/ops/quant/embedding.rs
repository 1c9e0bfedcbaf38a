//! GatherBlockQuantized.

use std::sync::Arc;

use saltus_kernels::quant::{BlockFormat, BlockMatrix};

use super::block::{Matrices, check_matrix, slots_of};
use super::packing::unpacked;
use super::{Dequantize, Granularity};
use crate::ops::index::Gather;
use crate::ops::prelude::*;
use crate::ops::shape::Expand;

/// Gathers columns of a matrix of block weights as rows of floats, or zeros for an index that is out of range.
///
/// The inputs are the indices, and the matrix as [`super::BlockMatMul`] takes it, with which it shares one packed copy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BlockEmbedding(pub BlockFormat);

const MATRIX: &[usize] = &[1];

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let (mut data, indices, scales, mut zeros) = (node.input(0)?, node.input(1)?, node.input(2)?, node.optional(3));
    let (dtype, Some(shape)) = (node.fact(data).dtype, node.fact(data).sizes()) else {
        bail!(Shape, "the table must have a known shape, but is {}", node.fact(data))
    };
    let gathered = resolve_axis(node.attribute_or("gather_axis", 0)?, shape.len())?;
    let axis = resolve_axis(node.attribute_or("quantize_axis", 1)?, shape.len())?;
    let (bits, block) = (node.attribute_or("bits", 4usize)?, node.attribute_or("block_size", 128usize)?);
    let is_packed = dtype == DType::U8;
    ensure!(!is_packed || [2, 4, 8].contains(&bits), InvalidModel, "weights have 2, 4 or 8 bits, not {bits}");
    let (last, per_byte) = (shape.len() - 1, if is_packed { 8 / bits } else { 1 });
    let width = shape[last].saturating_mul(per_byte);
    let format = BlockFormat { depth: width, columns: shape[0], block, bits };
    let is_matrix = is_packed && (shape.len(), gathered, axis) == (2, 0, 1) && node.fact(data).constant().is_some();
    if is_matrix && block > 0 && block.is_multiple_of(16) && width.is_multiple_of(block) {
        return node.add_all(BlockEmbedding(format), [Some(indices), Some(data), Some(scales), zeros]);
    }

    let (blocks, mut scales) = (node.fact(scales).size(-1), scales);
    let gathers_first = gathered != axis && (per_byte == 1 || gathered != last);
    let mut axis = axis as i64;
    if gathers_first {
        for part in [Some(&mut data), Some(&mut scales), zeros.as_mut()].into_iter().flatten() {
            *part = gather_or_repeat(node, *part, indices, gathered, shape[gathered])?;
        }
        axis -= if axis > gathered as i64 { shape.len() as i64 } else { 0 };
    }
    if is_packed {
        data = unpacked(node, data, bits, width)?;
        zeros = Some(match zeros.zip(blocks) {
            Some((zeros, blocks)) => unpacked(node, zeros, bits, blocks)?,
            None => node.constant(Tensor::scalar(1u8 << (bits - 1))),
        });
    }
    let block = if block == 0 { node.fact(data).size(axis).unwrap_or(1).max(1) } else { block };
    let values = node.add(Dequantize(Granularity { axis, block }), [Some(data), Some(scales), zeros])?;
    if gathers_first { Ok(vec![values]) } else { node.add_all(Gather { axis: gathered as i64 }, [values, indices]) }
}

/// Gathers from a part of a table of `entries`, along whose `axis` it may have one entry for all.
fn gather_or_repeat(
    node: &mut NodeBuilder,
    mut part: ValueId,
    indices: ValueId,
    axis: usize,
    entries: usize,
) -> Result<ValueId> {
    if let Some(sizes) = node.fact(part).sizes().filter(|sizes| sizes.get(axis) == Some(&1) && entries != 1) {
        let sizes = (0..sizes.len()).map(|other| if other == axis { entries as i64 } else { 1 });
        let sizes = node.ints(&sizes.collect::<Vec<_>>());
        part = node.add(Expand, [part, sizes])?;
    }
    node.add(Gather { axis: axis as i64 }, [part, indices])
}

impl Op for BlockEmbedding {
    fn name(&self) -> &str {
        "BlockEmbedding"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let (indices, dtype) = (inputs.get(0)?, check_matrix(self.0, inputs, MATRIX[0])?);
        ensure!(indices.dtype.is_integer(), Type, "indices must be integers, not {}", indices.dtype);
        let ranked = |shape: &[Dim]| Fact::new(dtype, shape.iter().cloned().chain([self.0.depth.into()]));
        Ok(vec![indices.shape().map_or(Fact::unranked(dtype), ranked)])
    }

    fn prepare(&self, inputs: Facts, prepare: &Prepare) -> Result<Option<Prepared>> {
        let matrix = Matrices::pack_constants(self.0, inputs, MATRIX, prepare)?;
        Ok(matrix.map(|matrix| Prepared::new(PackedTable(matrix), slots_of(MATRIX))))
    }
}

impl Kernel for BlockEmbedding {
    fn run(&self, call: &mut Call) -> Result<()> {
        PackedTable(Arc::new(Matrices::pack_inputs(self.0, call, MATRIX)?)).run(call)
    }
}

struct PackedTable(Arc<BlockMatrix>);

impl Kernel for PackedTable {
    fn run(&self, call: &mut Call) -> Result<()> {
        let (BlockFormat { depth, columns, .. }, indices) = (self.0.format(), call.input(0)?.to_i64s()?);
        let rows = call.output_slice::<f32>(0)?;
        call.cpu().for_work(8 * rows.len()).for_each_chunk(rows, depth, |row, values| {
            match resolve_axis(indices[row], columns) {
                Ok(column) => self.0.read_column(column, values),
                Err(_) => values.fill(0.0),
            }
        });
        Ok(())
    }
}
