//! Visiting the elements of several strided operands of one shape together.

use std::ops::Range;

use smallvec::SmallVec;

use crate::{Cpu, Layout};

/// The most operands in a walk.
pub(crate) const MAX_OPERANDS: usize = 8;

/// How many tasks each thread gets, so that one that falls behind can be helped.
const TASKS_PER_THREAD: usize = 8;

/// A size, and each operand's stride along it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Axis {
    pub(crate) size: usize,
    pub(crate) strides: [usize; MAX_OPERANDS],
}

impl Axis {
    const UNIT: Self = Self { size: 1, strides: [0; MAX_OPERANDS] };

    /// Whether `outer` carries on where this axis ends, in every operand.
    #[inline(always)]
    fn continues_into(&self, outer: &Self, operands: usize) -> bool {
        (0..operands).all(|operand| self.strides[operand] * self.size == outer.strides[operand])
    }
}

/// The fewest axes that reach every element, innermost first. There are at least two, if only of size 1.
#[derive(Debug)]
pub(crate) struct Walk {
    /// The first two axes, which tiles are cut from.
    pub(crate) inner: [Axis; 2],
    outer: SmallVec<[Axis; 2]>,
    operands: usize,
}

impl Walk {
    /// Walks the axes that `picks` chooses, in the memory order of the first layout, to whose shape the others broadcast.
    #[inline(always)]
    pub(crate) fn new(layouts: &[&Layout], picks: impl Fn(usize) -> bool) -> Self {
        let mut walk = Self { inner: [Axis::UNIT; 2], outer: SmallVec::new(), operands: layouts.len() };
        walk.fill(layouts, None, &picks);
        walk
    }

    /// As [`Walk::new`] over all axes, but with `axis` first and merged with no other.
    #[inline(always)]
    pub(crate) fn along(layouts: &[&Layout], axis: usize) -> Self {
        let mut walk = Self { inner: [Axis::UNIT; 2], outer: SmallVec::new(), operands: layouts.len() };
        walk.fill(layouts, Some(axis), &|other| other != axis);
        walk
    }

    fn fill(&mut self, layouts: &[&Layout], first: Option<usize>, picks: &dyn Fn(usize) -> bool) {
        let (shape, leading) = (layouts[0].shape(), layouts[0].strides());
        let describe = |axis: usize, place: &mut Axis| {
            place.size = shape[axis];
            for (operand, layout) in layouts.iter().enumerate() {
                place.strides[operand] = broadcast_stride(layout, shape.len(), axis);
            }
        };
        let fixed = usize::from(first.is_some());
        if let Some(axis) = first {
            describe(axis, &mut self.inner[0]);
        }
        // Wrapping makes a broadcast axis the outermost.
        let depth = |axis: usize| (leading[axis].wrapping_sub(1), !axis);
        let (mut rank, mut previous) = (fixed, None);
        loop {
            let later =
                |&axis: &usize| shape[axis] != 1 && previous.is_none_or(|done| depth(axis) > done) && picks(axis);
            let Some(axis) = (0..shape.len()).filter(later).min_by_key(|&axis| depth(axis)) else { break };
            previous = Some(depth(axis));
            if rank >= 2 {
                self.outer.push(Axis::UNIT);
            }
            describe(axis, self.axis_mut(rank));
            if rank > fixed && self.axis(rank - 1).continues_into(self.axis(rank), self.operands) {
                self.axis_mut(rank - 1).size *= shape[axis];
                *self.axis_mut(rank) = Axis::UNIT;
                self.outer.truncate(rank.saturating_sub(2));
            } else {
                rank += 1;
            }
        }
    }

    #[inline(always)]
    fn axis(&self, axis: usize) -> &Axis {
        if axis < 2 { &self.inner[axis] } else { &self.outer[axis - 2] }
    }

    #[inline(always)]
    fn axis_mut(&mut self, axis: usize) -> &mut Axis {
        if axis < 2 { &mut self.inner[axis] } else { &mut self.outer[axis - 2] }
    }

    /// The number of positions.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.outer.iter().fold(self.inner[0].size * self.inner[1].size, |len, axis| len * axis.size)
    }

    /// Makes the second axis the one that best completes a tile with the first. Tells whether that is
    /// because an operand is transposed: its neighbours in memory lie along the second axis.
    #[inline]
    pub(crate) fn choose_rows(&mut self) -> bool {
        const SMALL_TILE: usize = 128;
        let others = 1..2 + self.outer.len();
        let transposed = (0..self.operands)
            .filter(|&operand| self.inner[0].strides[operand] > 1)
            .find_map(|operand| others.clone().find(|&axis| self.axis(axis).strides[operand] == 1));
        if !self.outer.is_empty() {
            let small = self.inner[0].size * self.axis(transposed.unwrap_or(1)).size < SMALL_TILE;
            let longest = others.rev().max_by_key(|&axis| self.axis(axis).size).filter(|_| small);
            if let Some(axis @ 2..) = longest.or(transposed) {
                self.outer[..=axis - 2].rotate_right(1);
                std::mem::swap(&mut self.inner[1], &mut self.outer[0]);
            }
        }
        transposed.is_some()
    }

    /// Cuts the first two axes into tiles of the given sizes, so that each position is the corner of a tile.
    #[inline]
    pub(crate) fn tile(&mut self, tile: [usize; 2]) {
        for (axis, Axis { size, strides }) in self.inner.iter_mut().enumerate() {
            if tile[axis] >= *size {
                *size = 1;
            } else {
                *size = size.div_ceil(tile[axis]);
                strides[..self.operands].iter_mut().for_each(|stride| *stride *= tile[axis]);
            }
        }
    }

    /// The positions in `range`, in order.
    #[inline(always)]
    pub(crate) fn cursor(&self, range: Range<usize>) -> Cursor<'_> {
        let mut cursor = Cursor { walk: self, range, index: [0; 2], offsets: [0; MAX_OPERANDS], started: false };
        if cursor.range.start > 0 {
            cursor.seek();
        }
        cursor
    }

    /// Shares the positions out among threads, in runs.
    #[inline]
    pub(crate) fn split(&self, cpu: Cpu, visit: &(dyn Fn(&mut Cursor) + Sync)) {
        split_range(cpu, self.len(), &|range| visit(&mut self.cursor(range)));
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

/// The stride of `layout` along `axis` of a shape of `rank` that it is broadcast to.
#[inline(always)]
fn broadcast_stride(layout: &Layout, rank: usize, axis: usize) -> usize {
    match (axis + layout.rank()).checked_sub(rank) {
        Some(own) if layout.shape()[own] != 1 => layout.strides()[own],
        _ => 0,
    }
}

/// A place in a [`Walk`].
pub(crate) struct Cursor<'a> {
    walk: &'a Walk,
    /// The positions still to come.
    range: Range<usize>,
    index: [usize; 2],
    offsets: [usize; MAX_OPERANDS],
    started: bool,
}

impl Cursor<'_> {
    /// The next position's index on the first two axes, and each operand's offset there.
    #[inline(always)]
    pub(crate) fn advance(&mut self) -> Option<([usize; 2], &[usize; MAX_OPERANDS])> {
        if self.range.is_empty() {
            return None;
        }
        if std::mem::replace(&mut self.started, true) {
            let [first, second] = &self.walk.inner;
            if self.index[0] + 1 < first.size {
                self.step(0);
            } else if first.size == 1 && self.index[1] + 1 < second.size {
                self.step(1);
            } else {
                self.seek();
            }
        }
        self.range.start += 1;
        Some((self.index, &self.offsets))
    }

    #[inline(always)]
    fn step(&mut self, axis: usize) {
        self.index[axis] += 1;
        for operand in 0..MAX_OPERANDS {
            self.offsets[operand] += self.walk.inner[axis].strides[operand];
        }
    }

    /// Goes to the start of the range.
    fn seek(&mut self) {
        (self.index, self.offsets) = ([0; 2], [0; MAX_OPERANDS]);
        let (mut rest, mut number) = (self.range.start, 0);
        while rest > 0 && number < 2 + self.walk.outer.len() {
            let axis = self.walk.axis(number);
            let index = rest % axis.size;
            rest /= axis.size;
            if let Some(inner) = self.index.get_mut(number) {
                *inner = index;
            }
            for operand in 0..self.walk.operands {
                self.offsets[operand] += index * axis.strides[operand];
            }
            number += 1;
        }
    }
}
