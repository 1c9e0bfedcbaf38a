//! Copying between any two layouts, and the walk over strided operands that other kernels share.

pub(crate) mod tile;
pub(crate) mod walk;

use tile::{CopyTile, Plane};
use walk::Walk;

use crate::threads::SharedPtr;
use crate::{Cpu, Isa, Layout, View, ViewMut};

/// The most elements in a tile that is copied row by row.
const TILE: usize = 8 << 10;
/// The side of a transposed tile, whose source and target both stay in the first-level cache.
const TRANSPOSED_SIDE: usize = 64;

/// Copies each element of `source` to the same index of `target`. Elements with no destructor move bit for bit.
///
/// # Panics
/// If the shapes differ.
pub fn copy<T: Clone + Send + Sync>(cpu: Cpu, source: View<T>, target: ViewMut<T>) {
    assert!(source.shape().iter().eq(target.shape()), "a copy needs equal shapes");
    let plain = !std::mem::needs_drop::<T>() && align_of::<T>() == size_of::<T>();
    let copy_tile = tile::copier(size_of::<T>()).filter(|_| plain).unwrap_or(clone_tile::<T>);
    let starts = [target.as_mut_ptr().cast(), source.as_ptr().cast_mut().cast()];
    // SAFETY: the views vouch for their elements, which may cross threads, and `copy_tile` is for their type.
    unsafe { copy_tiles(cpu, [&target, &source], starts, size_of::<T>(), copy_tile) }
}

/// See [`CopyTile`].
unsafe fn clone_tile<T: Clone>(_: Isa, source: Plane, target: Plane, rows: usize, columns: usize) {
    for row in 0..rows {
        for column in 0..columns {
            // SAFETY: both elements are in the tile.
            unsafe { (*target.at::<T>(row, column)).clone_from(&*source.at(row, column)) };
        }
    }
}

/// # Safety
/// `layouts` and `starts` describe the target and then the source, whose elements `copy_tile` can copy.
unsafe fn copy_tiles(cpu: Cpu, layouts: [&Layout; 2], starts: [*mut u8; 2], width: usize, copy_tile: CopyTile) {
    let len = layouts[0].len();
    if len == 0 {
        return;
    }
    if len <= TILE && layouts.iter().all(|layout| layout.is_contiguous()) {
        // SAFETY: each operand is one row.
        return unsafe { copy_tile(cpu.isa, Plane::packed(starts[1], len), Plane::packed(starts[0], len), 1, len) };
    }
    let mut walk = Walk::new(&layouts, |_| true);
    let transposed = walk.choose_rows();
    let (columns, rows) = (walk.inner[0].size, walk.inner[1].size);
    let (area, widest) = match transposed {
        true => (TRANSPOSED_SIDE.pow(2), TRANSPOSED_SIDE.pow(2) / rows.min(TRANSPOSED_SIDE)),
        false => (TILE, TILE),
    };
    let tile_columns = columns.min(widest.next_multiple_of(16));
    let tile_rows = if transposed { (area / tile_columns).next_multiple_of(16) } else { area / tile_columns };
    let (axes, starts) = (walk.inner, [SharedPtr(starts[0]), SharedPtr(starts[1])]);
    walk.tile([tile_columns, tile_rows]);
    walk.split(cpu.for_work(len * width.max(2) / 4), &|cursor| {
        while let Some((index, offsets)) = cursor.advance() {
            let plane = |operand: usize| Plane {
                start: starts[operand].get().wrapping_add(offsets[operand] * width),
                row_stride: axes[1].strides[operand],
                column_stride: axes[0].strides[operand],
            };
            let height = tile_rows.min(rows - index[1] * tile_rows);
            // SAFETY: the tiles cover each element once.
            unsafe {
                copy_tile(cpu.isa, plane(1), plane(0), height, tile_columns.min(columns - index[0] * tile_columns))
            };
        }
    });
}

#[cfg(test)]
pub(crate) mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Seeded, so that a failure repeats.
    pub(crate) fn config(cases: u32) -> ProptestConfig {
        let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
        ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
    }

    /// Shapes with empty, unit, short and long axes.
    pub(crate) fn shapes() -> impl Strategy<Value = Vec<usize>> {
        let size =
            prop_oneof![1 => Just(0), 30 => 1..5usize, 16 => 5..40usize, 6 => 60..300usize, 2 => 2000..9000usize];
        prop::collection::vec(size, 0..5).prop_filter("too large", |shape| shape.iter().product::<usize>() < 40_000)
    }

    /// A layout of `shape` that `seed` picks: any order of axes, often with gaps, and with repeats if allowed.
    pub(crate) fn scrambled(shape: &[usize], mut seed: u64, repeats: bool) -> Layout {
        let mut draw = |choices: usize| {
            let drawn = seed as usize % choices;
            seed /= choices as u64;
            drawn
        };
        let mut order: Vec<_> = (0..shape.len()).collect();
        if draw(3) > 0 {
            (1..order.len()).for_each(|axis| order.swap(axis, draw(axis + 1)));
        }
        let (mut strides, mut stride) = (vec![0; shape.len()], 1 + usize::from(draw(6) == 0));
        for &axis in order.iter().rev() {
            if !(repeats && draw(5) == 0) {
                strides[axis] = stride;
                stride *= shape[axis].max(1) + usize::from(draw(4) == 0);
            }
        }
        Layout::new(shape, &strides, draw(3))
    }

    fn check<T: Clone + Send + Sync + PartialEq>(cpu: Cpu, from: &Layout, to: &Layout, make: fn(usize) -> T) {
        let source: Vec<T> = (1..=from.span()).map(make).collect();
        let mut target = vec![make(0); to.span()];
        let mut expected = target.clone();
        (0..to.len()).for_each(|flat| expected[to.nth_position(flat)] = source[from.nth_position(flat)].clone());
        copy(cpu, View::new(&source, from.clone()), ViewMut::new(&mut target, to.clone()));
        assert!(target == expected, "{cpu:?}, {} bytes, {from:?} to {to:?}", size_of::<T>());
    }

    proptest! {
        #![proptest_config(config(250))]

        #[test]
        fn copies_between_any_layouts(shape in shapes(), seeds: [u64; 2], threads in 1..4usize) {
            let (from, to) = (scrambled(&shape, seeds[0], true), scrambled(&shape, seeds[1], false));
            for isa in Isa::available() {
                check(Cpu { isa, threads }, &from, &to, |n| n as u32);
            }
            let cpu = Cpu { isa: Isa::best(), threads };
            check(cpu, &from, &to, |n| (n % 251) as u8);
            check(cpu, &from, &to, |n| n as u16);
            check(cpu, &from, &to, |n| n as u64);
            check(cpu, &from, &to, Box::new);
        }
    }
}
