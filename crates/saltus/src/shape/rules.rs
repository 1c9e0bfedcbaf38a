//! Pieces that many shape rules share.

use std::fmt;

use saltus_kernels::Dims;

use super::{Dim, Shape};
use crate::Result;

/// Prints sizes as `[batch, 3, 224]`.
pub struct Dimensions<'a>(pub &'a [Dim]);

impl fmt::Display for Dimensions<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0)
    }
}

/// The shape that two shapes broadcast to, by NumPy's rule.
pub fn broadcast(a: &[Dim], b: &[Dim]) -> Result<Shape> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = Shape::from(long);
    for (dim, other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        *dim = dim.broadcast(other).ok_or_else(|| error!(Shape, "shapes {a:?} and {b:?} do not broadcast"))?;
    }
    Ok(shape)
}

/// The better known of two sizes that must be equal; `None` if they are different numbers.
pub fn unify(a: &Dim, b: &Dim) -> Option<Dim> {
    match (a.known(), b.known()) {
        (Some(a), Some(b)) if a != b => None,
        (None, Some(_)) => Some(b.clone()),
        _ => Some(a.clone()),
    }
}

/// An axis, counted from the end if negative.
#[inline]
pub fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    let resolved = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok().filter(|&axis| axis < rank);
    resolved.ok_or_else(|| error!(Shape, "axis {axis} is out of range for rank {rank}"))
}

/// Distinct axes, in the order given.
pub fn resolve_axes(axes: &[i64], rank: usize) -> Result<Dims> {
    let mut resolved = Dims::new();
    for &axis in axes {
        let axis = resolve_axis(axis, rank)?;
        ensure!(!resolved.contains(&axis), Shape, "axes {axes:?} name axis {axis} twice");
        resolved.push(axis);
    }
    Ok(resolved)
}
