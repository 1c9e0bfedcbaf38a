//! The engine under kernels that step along an outer axis, with a vector's lanes on neighbouring rows.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use bytemuck::Pod;

use crate::copy::walk::Walk;
use crate::{Cpu, Layout, View, ViewMut};

/// The most lanes in a band: a page of `f32`, since threads that share pages spoil each other's prefetching.
pub(super) const MAX_BAND: usize = 1024;
/// With fewer lanes than this, it is quicker to transpose.
pub(super) const MIN_BAND: usize = 8;

/// Some neighbouring lanes of an input and an output, at every place along an axis.
pub(super) struct Band<X, Y> {
    x: *const X,
    y: *mut Y,
    strides: [usize; 2],
    /// The number of lanes.
    pub(super) width: usize,
    /// The number of places.
    pub(super) len: usize,
}

impl<X, Y> Band<X, Y> {
    /// The lanes of the input and of the output at `place`. An output of size 1 on the axis is the same at each.
    #[inline(always)]
    pub(super) fn at(&mut self, place: usize) -> (&[X], &mut [Y]) {
        self.read_and_write(place, place)
    }

    /// The lanes of the input at one place, and those of the output at another.
    #[inline(always)]
    pub(super) fn read_and_write(&mut self, read: usize, written: usize) -> (&[X], &mut [Y]) {
        assert!(read < self.len && written < self.len);
        // SAFETY: `for_bands` makes bands of the views' own elements, and gives each to one thread.
        unsafe {
            let (x, y) = (self.x.add(read * self.strides[0]), self.y.add(written * self.strides[1]));
            (from_raw_parts(x, self.width), from_raw_parts_mut(y, self.width))
        }
    }
}

/// Shows `kernel` the operands in bands, and returns true, if another axis than `axis` is innermost in both.
/// `y` has the shape of `x`, or size 1 on `axis`.
pub(super) fn for_bands<X: Pod + Sync, Y: Pod + Send + Sync>(
    cpu: Cpu,
    axis: usize,
    x: &View<X>,
    y: &mut ViewMut<Y>,
    kernel: &(dyn Fn(Band<X, Y>) + Sync),
) -> bool {
    let y = &*y;
    for_offsets(cpu, axis, x, y, &|[from, to], strides, width| {
        let len = x.shape()[axis];
        kernel(Band { x: x.as_ptr().wrapping_add(from), y: y.as_mut_ptr().wrapping_add(to), strides, width, len });
    })
}

/// Takes a band's offsets in the input and the output, their strides along the axis, and its width.
type Visit<'a> = &'a (dyn Fn([usize; 2], [usize; 2], usize) + Sync);

/// The part of [`for_bands`] that is the same for every element type.
fn for_offsets(cpu: Cpu, axis: usize, x: &Layout, y: &Layout, visit: Visit) -> bool {
    let fits = |at: usize| y.shape()[at] == x.shape()[at] || (at == axis && y.shape()[at] == 1);
    assert!(x.rank() == y.rank() && (0..x.rank()).all(fits), "{:?} does not match {:?}", y.shape(), x.shape());
    if x.is_empty() || x.strides()[axis] == 1 {
        return false;
    }
    let mut walk = Walk::new(&[x, y], |other| other != axis);
    let lanes = walk.inner[0];
    if lanes.size < MIN_BAND || lanes.strides[..2] != [1, 1] {
        return false;
    }
    let strides = [x.strides()[axis], if y.shape()[axis] == 1 { 0 } else { y.strides()[axis] }];
    walk.tile([MAX_BAND, 1]);
    walk.split(cpu.for_work(x.len()), &|cursor| {
        while let Some((index, offsets)) = cursor.advance() {
            visit([offsets[0], offsets[1]], strides, MAX_BAND.min(lanes.size - index[0] * MAX_BAND));
        }
    });
    true
}
