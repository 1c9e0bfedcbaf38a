//! Reductions over any axes, in any memory order.
//!
//! The input is cut into tiles of outputs by reduced elements, by its layout alone: the order of the arithmetic,
//! and so every bit of the result, is the same at any thread count.

mod fold;

pub(super) use fold::{Fold, Rows, fold_doubles, fold_scalars, fold_vectors};

use super::Number;
use crate::copy::tile::{CopyTile, Plane, copier};
use crate::copy::walk::Walk;
use crate::threads::with_scratch;
use crate::{Cpu, Isa, Layout, View, ViewMut};

/// The elements in a tile that is read where it lies.
const TILE: usize = 16 << 10;
/// The elements in a tile that is first copied.
const STAGED_TILE: usize = 4 << 10;
/// Reductions with fewer tiles of outputs than this are also cut along the reduced axes.
const MIN_TASKS: usize = 64;

/// What a set of numbers is reduced to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    /// The sum.
    Sum,
    /// The mean, truncated for integers.
    Mean,
    /// The product.
    Prod,
    /// The greatest, or NaN if there is one.
    Max,
    /// The least, or NaN if there is one.
    Min,
    /// The sum of magnitudes.
    L1,
    /// The square root of the sum of squares.
    L2,
    /// The sum of squares.
    SumSquare,
    /// The mean of squares.
    MeanSquare,
}

impl Reduction {
    fn fold(self) -> Fold {
        match self {
            Self::Sum | Self::Mean => Fold::Sum,
            Self::Prod => Fold::Product,
            Self::Max => Fold::Max,
            Self::Min => Fold::Min,
            Self::L1 => Fold::Magnitudes,
            Self::L2 | Self::SumSquare | Self::MeanSquare => Fold::Squares,
        }
    }

    fn finish<T: Number>(self, totals: &mut [T], count: usize) {
        let divisor = T::narrow(count as f64);
        let exact = divisor.widen() == count as f64 && count > 0;
        match self {
            Self::Mean | Self::MeanSquare if exact => totals.iter_mut().for_each(|total| *total = *total / divisor),
            Self::Mean | Self::MeanSquare => {
                totals.iter_mut().for_each(|total| *total = T::narrow(total.widen() / count as f64))
            }
            Self::L2 => totals.iter_mut().for_each(|total| *total = T::narrow(total.widen().sqrt())),
            _ => {}
        }
    }
}

/// Reduces `x` over the axes on which `y`, of the same rank, has size 1.
pub fn reduce<T: Number>(cpu: Cpu, reduction: Reduction, x: View<T>, y: ViewMut<T>) {
    let fits = x.rank() == y.rank() && x.shape().iter().zip(y.shape()).all(|(&full, &size)| size == full || size == 1);
    assert!(fits, "{:?} does not reduce to {:?}", x.shape(), y.shape());
    let fold = reduction.fold();
    if x.is_empty() {
        let mut result = [fold.identity()];
        reduction.finish(&mut result, 0);
        let everywhere = View::contiguous(&result, &[]).broadcasted(y.shape()).expect("a scalar broadcasts");
        return crate::copy::copy(cpu, everywhere, y);
    }
    let plan = Plan::new(cpu.isa, &x, &y, size_of::<T>());
    let (cpu, count) = (cpu.for_work(x.len()), plan.count);
    let deliver = |totals: &mut [T], offset: usize| {
        reduction.finish(totals, count);
        let start = y.as_mut_ptr().wrapping_add(offset).cast();
        let target = Plane { start, row_stride: 0, column_stride: plan.output_stride };
        // SAFETY: these are the outputs of one tile, which is delivered once.
        unsafe { (plan.copy)(plan.isa, Plane::packed(totals.as_mut_ptr().cast(), 0), target, 1, totals.len()) };
    };
    let fold_tile = |tile: Plane, rows: usize, columns: usize, totals: *mut u8| {
        // SAFETY: the plan gives tiles of `x` or copies of them, and room for a total for each output in them.
        unsafe {
            let totals = std::slice::from_raw_parts_mut(totals.cast(), if plan.along_rows { rows } else { columns });
            T::fold(
                plan.isa,
                fold,
                Rows::new(tile.start.cast(), tile.row_stride, rows, columns, plan.along_rows),
                totals,
            );
        }
    };
    let total = |totals: &mut [T], offset: usize, segment: usize| {
        totals.fill(fold.identity());
        let start = x.as_ptr().wrapping_add(offset).cast_mut().cast();
        plan.accumulate(start, totals.len(), segment, &mut |tile, rows, columns| {
            fold_tile(tile, rows, columns, totals.as_mut_ptr().cast())
        });
    };
    plan.run(cpu, &total, &|totals, partial| fold.merge(totals, partial), &deliver);
}

/// How a reduction is cut up.
struct Plan {
    isa: Isa,
    copy: CopyTile,
    element_bytes: usize,
    /// Tiles of outputs: offsets in the input and in the output.
    kept: Walk,
    /// The tiles that one tile of outputs totals: offsets in the input.
    reduced: Walk,
    /// Along the innermost kept axis and the innermost reduced one: the size, a tile's size and the input's stride.
    outputs: Extent,
    terms: Extent,
    output_stride: usize,
    /// Whether a tile has a row for each output, and not a column.
    along_rows: bool,
    /// The parts that the reduced tiles are split into, each with totals of its own.
    segments: usize,
    /// The number of elements behind each output.
    count: usize,
}

#[derive(Clone, Copy)]
struct Extent {
    size: usize,
    tile: usize,
    stride: usize,
}

impl Extent {
    fn of_tile(self, index: usize) -> usize {
        self.tile.min(self.size - index * self.tile)
    }
}

/// Adds a tile with the given rows and columns to the totals.
type FoldTile<'a> = &'a mut dyn FnMut(Plane, usize, usize);

impl Plan {
    #[inline(always)]
    fn new(isa: Isa, x: &Layout, y: &Layout, element_bytes: usize) -> Self {
        let mut kept = Walk::new(&[x, y], |axis| y.shape()[axis] != 1);
        let mut reduced = Walk::new(&[x], |axis| y.shape()[axis] == 1);
        let extent = |walk: &Walk| Extent { size: walk.inner[0].size, tile: 0, stride: walk.inner[0].strides[0] };
        let (mut outputs, mut terms) = (extent(&kept), extent(&reduced));
        // Vectors run along the axis that lies innermost in memory, unless it is too short to fill them.
        let (inner, outer) = if terms.stride == 1 { (terms, outputs) } else { (outputs, terms) };
        let too_short = inner.size < if terms.stride == 1 { 16 } else { 5 } && outer.size > inner.size;
        let along_rows = (terms.stride == 1) != too_short;
        let (along, across) = if along_rows { (&mut terms, &mut outputs) } else { (&mut outputs, &mut terms) };
        let (area, longest) = match (along.stride, along_rows) {
            (1, true) => (TILE / 2, TILE),
            (1, false) => (TILE, 512),
            _ => (STAGED_TILE, 512),
        };
        along.tile = along.size.min(longest);
        across.tile = (area / along.tile).clamp(1, across.size);
        let (count, output_stride) = (reduced.len(), kept.inner[0].strides[1]);
        kept.tile([outputs.tile, 1]);
        reduced.tile([terms.tile, 1]);
        let segments = (MIN_TASKS / kept.len()).min(count * outputs.tile / TILE).clamp(1, reduced.len());
        let copy = copier(element_bytes).expect("numbers are as wide as an integer");
        Self { isa, copy, element_bytes, kept, reduced, outputs, terms, output_stride, along_rows, segments, count }
    }

    /// Shows `fold` one segment's tiles, for `outputs` outputs whose first term is at `start`.
    fn accumulate(&self, start: *mut u8, outputs: usize, segment: usize, fold: FoldTile) {
        let boundary = |segment| self.reduced.len() * segment / self.segments;
        let mut cursor = self.reduced.cursor(boundary(segment)..boundary(segment + 1));
        let (along, across) = if self.along_rows { (self.terms, self.outputs) } else { (self.outputs, self.terms) };
        while let Some((index, offsets)) = cursor.advance() {
            let terms = self.terms.of_tile(index[0]);
            let (rows, columns) = if self.along_rows { (outputs, terms) } else { (terms, outputs) };
            let start = start.wrapping_add(offsets[0] * self.element_bytes);
            let tile = Plane { start, row_stride: across.stride, column_stride: along.stride };
            if along.stride == 1 || columns == 1 {
                fold(tile, rows, columns);
                continue;
            }
            with_scratch(rows * columns * self.element_bytes, |scratch: &mut [u8]| {
                let staged = Plane::packed(scratch.as_mut_ptr(), columns);
                // SAFETY: the tile is in the input, and the scratch memory has room for it.
                unsafe { (self.copy)(self.isa, tile, staged, rows, columns) };
                fold(staged, rows, columns);
            });
        }
    }

    /// Calls `total` with each input offset and segment, and `deliver` with the merged totals and their output offset.
    fn run<T: Number>(
        &self,
        cpu: Cpu,
        total: &(dyn Fn(&mut [T], usize, usize) + Sync),
        merge: &dyn Fn(&mut [T], &[T]),
        deliver: &(dyn Fn(&mut [T], usize) + Sync),
    ) {
        let (tiles, width) = (self.kept.len(), self.outputs.tile);
        if self.segments == 1 {
            return self.kept.split(cpu, &|cursor| {
                with_scratch(width, |totals| {
                    while let Some((index, offsets)) = cursor.advance() {
                        let totals = &mut totals[..self.outputs.of_tile(index[0])];
                        total(totals, offsets[0], 0);
                        deliver(totals, offsets[1]);
                    }
                });
            });
        }
        // Whole cache lines keep the threads' totals apart.
        let pitch = width.next_multiple_of(16);
        with_scratch(self.segments * tiles * pitch, |partials: &mut [T]| {
            cpu.for_each_chunk(partials, pitch, |task, totals| {
                if let Some((index, offsets)) = self.kept.cursor(task % tiles..tiles).advance() {
                    total(&mut totals[..self.outputs.of_tile(index[0])], offsets[0], task / tiles);
                }
            });
            let (first, later) = partials.split_at_mut(tiles * pitch);
            later.chunks(first.len()).for_each(|partial| merge(first, partial));
            let (mut cursor, mut merged) = (self.kept.cursor(0..tiles), first.chunks_mut(pitch));
            while let Some(((index, offsets), totals)) = cursor.advance().zip(merged.next()) {
                deliver(&mut totals[..self.outputs.of_tile(index[0])], offsets[1]);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::copy::tests::{config, scrambled, shapes};

    fn by_definition(reduction: Reduction, terms: &[f64]) -> f64 {
        let sum = |term: fn(f64) -> f64| terms.iter().map(|&x| term(x)).sum::<f64>();
        match reduction {
            Reduction::Sum => sum(|x| x),
            Reduction::Mean => sum(|x| x) / terms.len() as f64,
            Reduction::Prod => terms.iter().product(),
            Reduction::Max => terms.iter().copied().fold(f64::NEG_INFINITY, f64::max),
            Reduction::Min => terms.iter().copied().fold(f64::INFINITY, f64::min),
            Reduction::L1 => sum(f64::abs),
            Reduction::L2 => sum(|x| x * x).sqrt(),
            Reduction::SumSquare => sum(|x| x * x),
            Reduction::MeanSquare => sum(|x| x * x) / terms.len() as f64,
        }
    }

    fn run<T: Number>(cpu: Cpu, reduction: Reduction, data: &[f64], from: &Layout, to: &Layout) -> Vec<f64> {
        let data: Vec<T> = data.iter().map(|&x| T::narrow(x)).collect();
        let mut y = vec![T::one(); to.span()];
        reduce(cpu, reduction, View::new(&data, from.clone()), ViewMut::new(&mut y, to.clone()));
        View::new(&y, to.clone()).iter().map(|y| y.widen()).collect()
    }

    proptest! {
        #![proptest_config(config(250))]

        #[test]
        fn any_axes_of_any_layout_reduce(shape in shapes(), axes: u8, seeds: [u64; 2], kind in 0..9usize) {
            use Reduction::*;
            let reduction = [Sum, Mean, Prod, Max, Min, L1, L2, SumSquare, MeanSquare][kind];
            let kept: Vec<_> = (0..shape.len()).map(|axis| if axes >> axis & 1 == 1 { 1 } else { shape[axis] }).collect();
            let (from, to) = (scrambled(&shape, seeds[0], true), scrambled(&kept, seeds[1], false));
            // Small whole numbers add up exactly in any order.
            let element = |n: usize| if reduction == Prod { [1.0, -1.0][n * n % 7 % 2] } else { (n * n % 23) as f64 - 12.0 };
            let data: Vec<f64> = (0..from.span()).map(element).collect();
            let mut terms = vec![Vec::new(); to.len()];
            let output_of = Layout::contiguous(&kept).broadcast(&shape).unwrap();
            (0..from.len()).for_each(|flat| terms[output_of.nth_position(flat)].push(data[from.nth_position(flat)]));
            let matches = |results: Vec<f64>| results.iter().zip(&terms).all(|(&y, terms)| {
                let expected = by_definition(reduction, terms);
                y as f32 == expected as f32 || (y.is_nan() && expected.is_nan())
            });
            for isa in Isa::available() {
                prop_assert!(matches(run::<f32>(Cpu { isa, threads: 3 }, reduction, &data, &from, &to)), "{isa}");
            }
            let cpu = Cpu { isa: Isa::Portable, threads: 1 };
            prop_assert!(matches(run::<f64>(cpu, reduction, &data, &from, &to)));
        }
    }

    #[test]
    fn results_keep_nan_and_do_not_depend_on_threads() {
        let mut data: Vec<f64> = (0..120_000).map(|n| f64::from(n).sin()).collect();
        let from = Layout::contiguous(&[3000, 40]);
        for to in [[1, 1], [1, 40], [3000, 1]].map(|shape| Layout::contiguous(&shape)) {
            let on = |threads, reduction, data: &[f64]| {
                run::<f32>(Cpu { isa: Isa::best(), threads }, reduction, data, &from, &to)
            };
            data[0] = 0.5;
            assert_eq!(on(1, Reduction::Sum, &data), on(3, Reduction::Sum, &data));
            data[0] = f64::NAN;
            assert!(on(2, Reduction::Max, &data)[0].is_nan() && on(2, Reduction::Min, &data)[0].is_nan());
        }
    }
}
