//! Applying a function of slices to strided operands, with broadcasting, threads and work in place.
//!
//! `cost` is the work for one element, in the units of [`Cpu::for_work`]. Each function is shown some elements of
//! every operand, as slices of one length, and must fill the whole of the output's.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use bytemuck::Pod;

use super::tiles::{Operand, for_elements, for_rows};
use crate::copy::walk::MAX_OPERANDS;
use crate::simd::{F32, Simd};
use crate::{Cpu, View, ViewMut};

/// The most inputs that one pass takes.
pub const MAX_INPUTS: usize = MAX_OPERANDS - 1;

/// An operand to read.
#[derive(Clone, Debug)]
pub enum Input<'a, T> {
    /// Elements apart from the output's.
    View(View<'a, T>),
    /// What the output holds before the call, whose elements must be as wide as `T`.
    Output,
}

impl<'a, T> From<View<'a, T>> for Input<'a, T> {
    fn from(view: View<'a, T>) -> Self {
        Self::View(view)
    }
}

impl<T> Input<'_, T> {
    #[inline]
    pub(super) fn operand<'a>(&'a self, output: Operand<'a>) -> Operand<'a> {
        let width = size_of::<T>();
        match self {
            Self::View(view) => Operand { start: view.as_ptr().cast_mut().cast(), layout: view, width, written: false },
            Self::Output => {
                assert!(output.width == width, "an output of another width is no input");
                Operand { written: false, ..output }
            }
        }
    }
}

/// `y = f(a)`.
pub fn map<A: Pod, Y: Pod>(cpu: Cpu, cost: usize, a: Input<A>, y: ViewMut<Y>, f: impl Fn(&[A], &mut [Y]) + Sync) {
    let y = Operand::written(&y);
    // SAFETY: the views vouch for the operands, and the engine for each tile.
    unsafe {
        for_elements(cpu, cost, &[y, a.operand(y)], &|tiles, _, len| {
            f(from_raw_parts(tiles[1].cast(), len), from_raw_parts_mut(tiles[0].cast(), len));
        });
    }
}

/// `y = f(a, b)`.
pub fn map2<A: Pod, B: Pod, Y: Pod>(
    cpu: Cpu,
    cost: usize,
    (a, b): (Input<A>, Input<B>),
    y: ViewMut<Y>,
    f: impl Fn(&[A], &[B], &mut [Y]) + Sync,
) {
    let y = Operand::written(&y);
    // SAFETY: the views vouch for the operands, and the engine for each tile.
    unsafe {
        for_elements(cpu, cost, &[y, a.operand(y), b.operand(y)], &|tiles, _, len| {
            let (a, b) = (from_raw_parts(tiles[1].cast(), len), from_raw_parts(tiles[2].cast(), len));
            f(a, b, from_raw_parts_mut(tiles[0].cast(), len));
        });
    }
}

/// `y = f(a, b, c)`.
pub fn map3<A: Pod, T: Pod>(
    cpu: Cpu,
    cost: usize,
    (a, b, c): (Input<A>, Input<T>, Input<T>),
    y: ViewMut<T>,
    f: impl Fn(&[A], &[T], &[T], &mut [T]) + Sync,
) {
    let y = Operand::written(&y);
    // SAFETY: the views vouch for the operands, and the engine for each tile.
    unsafe {
        for_elements(cpu, cost, &[y, a.operand(y), b.operand(y), c.operand(y)], &|tiles, _, len| {
            let (b, c) = (from_raw_parts(tiles[2].cast(), len), from_raw_parts(tiles[3].cast(), len));
            f(from_raw_parts(tiles[1].cast(), len), b, c, from_raw_parts_mut(tiles[0].cast(), len));
        });
    }
}

/// `y = f(inputs…)`, for up to [`MAX_INPUTS`] inputs.
pub fn map_many<T: Pod>(
    cpu: Cpu,
    cost: usize,
    inputs: &[Input<T>],
    y: ViewMut<T>,
    f: impl Fn(&[&[T]], &mut [T]) + Sync,
) {
    let y = Operand::written(&y);
    let mut operands = [y; MAX_OPERANDS];
    inputs.iter().enumerate().for_each(|(number, input)| operands[1 + number] = input.operand(y));
    // SAFETY: the views vouch for the operands, and the engine for each tile.
    unsafe {
        for_elements(cpu, cost, &operands[..=inputs.len()], &|tiles, _, len| {
            let mut slices = [&[][..]; MAX_INPUTS];
            tiles[1..].iter().enumerate().for_each(|(number, tile)| slices[number] = from_raw_parts(tile.cast(), len));
            f(&slices[..tiles.len() - 1], from_raw_parts_mut(tiles[0].cast(), len));
        });
    }
}

/// Shows `f` the length of `axis`, and some whole rows along it: packed, of `x` and of `y`.
/// `y` has the shape of `x`, or one element for each row.
pub fn map_rows<X: Pod, Y: Pod>(
    cpu: Cpu,
    cost: usize,
    axis: usize,
    x: Input<X>,
    y: ViewMut<Y>,
    f: impl Fn(usize, &[X], &mut [Y]) + Sync,
) {
    let y = Operand::written(&y);
    let x = x.operand(y);
    let (read, written) = (x.layout.shape()[axis], y.layout.shape()[axis]);
    // SAFETY: the views vouch for the operands, and the engine for each tile.
    unsafe {
        for_rows(cpu, cost, &[x, y], axis, &|tiles, rows, len| {
            f(read, from_raw_parts(tiles[0].cast(), len), from_raw_parts_mut(tiles[1].cast(), rows * written));
        });
    }
}

/// Sets each vector of `y` to `f` of the same vector of each input. Lanes past the end read as zero.
#[inline(always)]
pub(super) fn map_vectors<S: Simd, const N: usize>(
    s: S,
    inputs: [&[f32]; N],
    y: &mut [f32],
    mut f: impl FnMut([F32<S>; N]) -> F32<S>,
) {
    let len = y.len();
    assert!(inputs.iter().all(|input| input.len() >= len));
    let (mut vectors, mut at) = ([s.zero(); N], 0);
    // SAFETY: every access is below `len`.
    unsafe {
        while at + S::LANES <= len {
            for input in 0..N {
                vectors[input] = s.read(inputs[input].as_ptr().add(at));
            }
            f(vectors).write(y.as_mut_ptr().add(at));
            at += S::LANES;
        }
        if at < len {
            for input in 0..N {
                vectors[input] = s.read_partial(inputs[input].as_ptr().add(at), len - at);
            }
            f(vectors).write_partial(y.as_mut_ptr().add(at), len - at);
        }
    }
}

/// `y[i] = f(x[i])`, for the whole of `y`.
#[inline(always)]
pub fn each<X: Copy, Y>(x: &[X], y: &mut [Y], f: impl Fn(X) -> Y) {
    let x = &x[..y.len()];
    for at in 0..y.len() {
        y[at] = f(x[at]);
    }
}

/// `y[i] = f(a[i], b[i])`.
#[inline(always)]
pub(super) fn each_pair<T: Copy, Y>(a: &[T], b: &[T], y: &mut [Y], f: impl Fn(T, T) -> Y) {
    let (a, b) = (&a[..y.len()], &b[..y.len()]);
    for at in 0..y.len() {
        y[at] = f(a[at], b[at]);
    }
}
