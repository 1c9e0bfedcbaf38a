//! Visiting the elements of several strided operands of one shape together.

use std::ops::Range;

use smallvec::SmallVec;

use crate::{Cpu, Dims, Layout};

/// One number for each operand.
pub(crate) type PerOperand = SmallVec<[usize; 8]>;

/// How many tasks each thread gets, so that one that falls behind can be helped.
const TASKS_PER_THREAD: usize = 8;

/// The fewest axes that reach every element, innermost first, with each operand's stride along them.
#[derive(Debug)]
pub(crate) struct Walk {
    sizes: Dims,
    /// The strides of all operands along the first axis, then along the second, and so on.
    strides: SmallVec<[usize; 24]>,
    operands: usize,
}

impl Walk {
    /// Walks the given axes of `layouts` in the memory order of the first, to whose shape the others broadcast.
    pub(crate) fn new(layouts: &[&Layout], axes: impl DoubleEndedIterator<Item = usize>) -> Self {
        let (shape, leading) = (layouts[0].shape(), layouts[0].strides());
        let mut order = Dims::new();
        for axis in axes.rev().filter(|&axis| shape[axis] != 1) {
            // Wrapping makes a broadcast axis the outermost.
            let inner = order.iter().filter(|&&other| leading[other].wrapping_sub(1) <= leading[axis].wrapping_sub(1));
            order.insert(inner.count(), axis);
        }
        let mut walk = Self { sizes: Dims::new(), strides: SmallVec::new(), operands: layouts.len() };
        for &axis in &order {
            walk.push(shape[axis], layouts.iter().map(|layout| broadcast_stride(layout, shape, axis)));
        }
        walk
    }

    /// Adds an outermost axis, or lengthens the last one if the new one continues it in every operand.
    fn push(&mut self, size: usize, strides: impl Iterator<Item = usize>) {
        let start = self.strides.len();
        strides.for_each(|stride| self.strides.push(stride));
        let (earlier, added) = self.strides.split_at(start);
        let previous = &earlier[start.saturating_sub(self.operands)..];
        match self.sizes.last_mut() {
            Some(last) if previous.iter().zip(added).all(|(inner, &outer)| inner * *last == outer) => {
                *last *= size;
                self.strides.truncate(start);
            }
            _ => self.sizes.push(size),
        }
    }

    /// As [`Walk::new`] over all axes, but with `axis` first and merged with no other.
    pub(crate) fn along(layouts: &[&Layout], axis: usize) -> Self {
        let shape = layouts[0].shape();
        let mut walk = Self::new(layouts, (0..shape.len()).filter(|&other| other != axis));
        walk.sizes.insert(0, shape[axis]);
        walk.strides.insert_many(0, layouts.iter().map(|layout| broadcast_stride(layout, shape, axis)));
        walk
    }

    /// The number of positions.
    pub(crate) fn len(&self) -> usize {
        self.sizes.iter().product()
    }

    pub(crate) fn rank(&self) -> usize {
        self.sizes.len()
    }

    /// The size of `axis`; 1 past the last.
    #[inline]
    pub(crate) fn size(&self, axis: usize) -> usize {
        self.sizes.get(axis).copied().unwrap_or(1)
    }

    /// The stride of `operand` along `axis`; 0 past the last.
    #[inline]
    pub(crate) fn stride(&self, axis: usize, operand: usize) -> usize {
        self.strides.get(axis * self.operands + operand).copied().unwrap_or(0)
    }

    /// Makes the second axis the one that best completes a tile with the first. Tells whether that is
    /// because an operand is transposed: its neighbours in memory lie along the second axis.
    pub(crate) fn choose_rows(&mut self) -> bool {
        const SMALL_TILE: usize = 128;
        let transposed = (0..self.operands)
            .filter(|&operand| self.stride(0, operand) > 1)
            .find_map(|operand| (1..self.rank()).find(|&axis| self.stride(axis, operand) == 1));
        let small = self.size(0) * self.size(1) < SMALL_TILE;
        let longest = (1..self.rank()).rev().max_by_key(|&axis| self.size(axis)).filter(|_| small);
        if let Some(axis) = longest.or(transposed) {
            self.sizes[1..=axis].rotate_right(1);
            self.strides[self.operands..(axis + 1) * self.operands].rotate_right(self.operands);
        }
        transposed.is_some()
    }

    /// Cuts the first axes into tiles of the given sizes, so that each position is the corner of a tile.
    pub(crate) fn tile(&mut self, tile: &[usize]) {
        for ((size, strides), &step) in self.sizes.iter_mut().zip(self.strides.chunks_mut(self.operands)).zip(tile) {
            *size = size.div_ceil(step);
            strides.iter_mut().for_each(|stride| *stride *= step);
        }
    }

    /// The positions in `range`, in order.
    #[inline]
    pub(crate) fn cursor(&self, range: Range<usize>) -> Cursor<'_> {
        let mut index = Dims::from_elem(0, self.rank().max(2));
        let mut offsets = PerOperand::from_elem(0, self.operands);
        let (mut rest, mut axis) = (range.start, 0);
        while rest > 0 && axis < self.rank() {
            (index[axis], rest) = (rest % self.sizes[axis], rest / self.sizes[axis]);
            for (operand, offset) in offsets.iter_mut().enumerate() {
                *offset += index[axis] * self.stride(axis, operand);
            }
            axis += 1;
        }
        Cursor { walk: self, index, offsets, remaining: range.len(), started: false }
    }

    /// Shares the positions out among threads, in runs.
    pub(crate) fn split(&self, cpu: Cpu, visit: &(dyn Fn(Cursor) + Sync)) {
        split_range(cpu, self.len(), &|range| visit(self.cursor(range)));
    }
}

/// Shares `0..len` out among threads, in runs.
#[inline]
pub(crate) fn split_range(cpu: Cpu, len: usize, visit: &(dyn Fn(Range<usize>) + Sync)) {
    if cpu.threads <= 1 {
        return visit(0..len);
    }
    let run = len.div_ceil(cpu.threads.saturating_mul(TASKS_PER_THREAD)).max(1);
    cpu.for_each(len.div_ceil(run), |task| visit(task * run..len.min((task + 1) * run)));
}

/// The stride of `layout` along `axis` of `shape`, which it is broadcast to.
#[inline]
fn broadcast_stride(layout: &Layout, shape: &[usize], axis: usize) -> usize {
    match (axis + layout.rank()).checked_sub(shape.len()) {
        Some(own) if layout.shape()[own] != 1 => layout.strides()[own],
        _ => 0,
    }
}

/// A place in a [`Walk`].
pub(crate) struct Cursor<'a> {
    walk: &'a Walk,
    index: Dims,
    offsets: PerOperand,
    remaining: usize,
    started: bool,
}

impl Cursor<'_> {
    /// The next position's index (two axes at least) and each operand's offset there.
    #[inline(always)]
    pub(crate) fn advance(&mut self) -> Option<(&[usize], &[usize])> {
        self.remaining = self.remaining.checked_sub(1)?;
        if std::mem::replace(&mut self.started, true) {
            let (walk, offsets) = (self.walk, self.offsets.as_mut_slice());
            for (axis, (index, &size)) in self.index.iter_mut().zip(&walk.sizes).enumerate() {
                let strides = &walk.strides[axis * walk.operands..];
                let carries = *index + 1 == size;
                let steps = if carries { index.wrapping_neg() } else { 1 };
                *index = index.wrapping_add(steps);
                for (offset, stride) in offsets.iter_mut().zip(strides) {
                    *offset = offset.wrapping_add(steps.wrapping_mul(*stride));
                }
                if !carries {
                    break;
                }
            }
        }
        Some((&self.index, &self.offsets))
    }
}
