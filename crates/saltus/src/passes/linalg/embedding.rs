//! Embedding tables are the largest weights of small language models, and need not be kept as they came.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use saltus_kernels::matmul::Stored;
use saltus_kernels::threads::with_scratch;
use saltus_kernels::{Cpu, Layout, View, ViewMut};

use crate::ops::index::Gather;
use crate::ops::linalg::{MatMul, TiedEmbedding, Weights};
use crate::ops::math::Cast;
use crate::passes::prelude::*;
use crate::tensor::convert;
use crate::{TensorMut, TensorView};

/// Smaller tables are not worth a look.
const MIN_LEN: usize = 1 << 16;
/// The elements that one task reads at a time, which stay in the level 2 cache.
const STRIP_LEN: usize = 1 << 15;
/// The elements of the projection that one task holds, which makes each of its reads long.
const BLOCK_LEN: usize = 1 << 20;

/// The table and the indices of a Gather of whole rows.
fn looked_up(patch: &Patch, node: &Node) -> Option<(Tensor, ValueId)> {
    require(matches!(node.op.downcast::<Gather>()?.axis, 0 | -2))?;
    let table = patch.constant(node.input(0)?).filter(|table| table.len() >= MIN_LEN)?;
    require(!Weights::new(table)?.is_column_major())?;
    Some((table.clone(), node.input(1)?))
}

/// A table that some product uses transposed, whether as a view or as a copy, is read from that product's weights.
pub(super) fn tie(patch: &mut Patch, node: &Node) -> Option<()> {
    let (table, indices) = looked_up(patch, node)?;
    let transposed = table.layout().swap_axes(0, 1);
    let weights = |node: &Node| node.op.downcast::<MatMul>().and(node.input(1));
    let projection = patch.sorted_nodes().iter().filter_map(|node| weights(node)).find(|&weights| {
        patch.constant(weights).filter(|weights| weights.shape() == transposed.shape()).is_some_and(|weights| {
            weights.shares_storage(&table) && *weights.layout() == transposed
                || is_transpose(patch.cpu, &table, weights).is_some()
        })
    })?;
    let rows = patch.add(TiedEmbedding, [projection, indices])?;
    patch.replace(node.output(), rows)
}

/// Compares every bit, without reading either matrix into memory whole.
fn is_transpose(cpu: Cpu, table: &Tensor, projection: &Tensor) -> Option<()> {
    let (table, projection) = (Weights::new(table)?, Weights::new(projection)?);
    let [entries, width] = table.sizes();
    let agree = |block: std::ops::Range<usize>| {
        let mut columns = vec![0.0; block.len() * width];
        projection.read([0..width, block.clone()], &mut columns);
        let order = if projection.is_column_major() { [0, 1] } else { [1, 0] };
        let columns = View::new(&columns, Layout::ordered(&[block.len(), width], &order));
        let step = STRIP_LEN.div_ceil(width).next_power_of_two();
        (0..block.len()).step_by(step).all(|first| {
            let count = step.min(block.len() - first);
            with_scratch(2 * count * width, |room: &mut [f32]| {
                let (rows, expected) = room.split_at_mut(count * width);
                table.read([block.start + first..block.start + first + count, 0..width], rows);
                let strip = columns.clone().narrowed(0, first, count);
                saltus_kernels::copy::copy(cpu.single(), strip, ViewMut::contiguous(expected, &[count, width]));
                same_bits(rows, expected)
            })
        })
    };
    require(agree(entries / 2..entries / 2 + 1))?;
    // An odd number of cache lines keeps the rows of a block from all falling in one set.
    let (step, differs) = ((BLOCK_LEN.div_ceil(width).div_ceil(16) | 1) * 16, AtomicBool::new(false));
    cpu.for_each(entries.div_ceil(step), |task| {
        if !differs.load(Relaxed) && !agree(task * step..entries.min((task + 1) * step)) {
            differs.store(true, Relaxed);
        }
    });
    require(!differs.into_inner() && table.finish().and(projection.finish()).is_ok())
}

fn same_bits(a: &[f32], b: &[f32]) -> bool {
    bytemuck::cast_slice::<f32, u8>(a) == bytemuck::cast_slice::<f32, u8>(b)
}

/// A table whose every element fits a 16-bit float is kept so, and the rows that are looked up are widened.
pub(super) fn narrow(patch: &mut Patch, node: &Node) -> Option<()> {
    let (table, indices) = looked_up(patch, node)?;
    require(patch.uses(node.input(0)?) == 1)?;
    let narrow = [DType::BF16, DType::F16].into_iter().find_map(|dtype| narrowed(patch.cpu, &table, dtype))?;
    let narrow = patch.add_constant(narrow);
    let rows = patch.add(Gather { axis: 0 }, [narrow, indices])?;
    let rows = patch.add(Cast::to(DType::F32), [rows])?;
    patch.replace(node.output(), rows)
}

fn narrowed(cpu: Cpu, table: &Tensor, dtype: DType) -> Option<Tensor> {
    let (shape, table) = (table.shape(), Weights::new(table)?);
    let fits = |first: usize, mut target: TensorMut| {
        let shape = [target.shape()[0], shape[1]];
        with_scratch(2 * target.len(), |room: &mut [f32]| {
            let (rows, widened) = room.split_at_mut(target.len());
            table.read([first..first + shape[0], 0..shape[1]], rows);
            convert(cpu.single(), &TensorView::new(rows, &shape).ok()?, target.reborrow()).ok()?;
            convert(cpu.single(), &target.view(), TensorMut::new(widened, &shape).ok()?).ok()?;
            require(same_bits(rows, widened))
        })
    };
    fits(shape[0] / 2, Tensor::zeros(dtype, &[1, shape[1]]).ok()?.view_mut()?)?;
    let (step, lossy) = (STRIP_LEN.div_ceil(shape[1]), AtomicBool::new(false));
    let narrow = Tensor::build(dtype, Layout::contiguous(shape), |narrow| {
        dispatch!(dtype, [half::bf16, half::f16], T => {
                   cpu.for_each_chunk(narrow.into_slice::<T>()?, step * shape[1], |task, strip| {
                       let rows = strip.len() / shape[1];
        let strip = TensorMut::new(strip, &[rows, shape[1]]).ok();
                       if lossy.load(Relaxed) || strip.and_then(|strip| fits(task * step, strip)).is_none() {
                           lossy.store(true, Relaxed);
                       }
                   });
               });
        Ok(())
    });
    narrow.ok().filter(|_| !lossy.into_inner() && table.finish().is_ok())
}
