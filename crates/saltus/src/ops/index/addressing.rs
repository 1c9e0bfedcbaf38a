//! The two ways in which indices name parts of a tensor, shared by gathering and scattering.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::{check_indices, index_list, resolve_index};
use crate::ops::prelude::*;

/// How a tensor of indices names parts of a tensor of data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addressing {
    /// Each index names one element: the one at its own position, moved to that entry of `axis`.
    Elements {
        /// The axis, from the end if negative.
        axis: i64,
    },
    /// Each run along the last axis names a slice, by its entries on the first axes after the batch.
    Slices {
        /// The number of leading axes that both tensors share.
        batch_axes: usize,
    },
}

impl Addressing {
    /// What the named parts make together.
    pub(super) fn parts(self, data: &Fact, indices: &Fact) -> Result<Fact> {
        check_indices(indices)?;
        let misfit = || error!(Shape, "indices {indices} do not fit the data, {data}");
        match (self, data.shape().zip(indices.shape())) {
            (Self::Elements { axis }, Some((shape, listed))) => {
                let axis = resolve_axis(axis, shape.len())?;
                let exceeds = |other: usize| other != axis && listed[other].is_at_least(&shape[other] + 1);
                let fits = shape.len() == listed.len() && !(0..shape.len()).any(exceeds);
                if fits { Ok(indices.like(data.dtype)) } else { Err(misfit()) }
            }
            (Self::Elements { .. }, None) => Ok(indices.like(data.dtype)),
            (Self::Slices { batch_axes }, Some((shape, listed))) => {
                let (depth, runs) =
                    listed.split_last().filter(|(_, runs)| batch_axes <= runs.len()).ok_or_else(misfit)?;
                let Some(depth) = depth.size() else { return Ok(Fact::unranked(data.dtype)) };
                let slice = shape.get(batch_axes + depth..).ok_or_else(misfit)?;
                let fits = shape.iter().zip(runs).take(batch_axes).all(|(a, b)| unify(a, b).is_some());
                if fits { Ok(Fact::new(data.dtype, runs.iter().chain(slice))) } else { Err(misfit()) }
            }
            (Self::Slices { .. }, None) => Ok(Fact::unranked(data.dtype)),
        }
    }

    /// The parts that row-major `indices` name in row-major data of this shape.
    pub(super) fn locate<'a>(self, shape: &[usize], indices: &TensorView<'a>) -> Result<Parts<'a>> {
        let data = Layout::contiguous(shape);
        let (origins, indexed, len) = match self {
            Self::Elements { axis } => {
                let (axis, mut strides) = (resolve_axis(axis, shape.len())?, Dims::from_slice(data.strides()));
                strides[axis] = 0;
                (Layout::new(indices.shape(), &strides, 0), axis..axis + 1, 1)
            }
            Self::Slices { batch_axes } => {
                let (runs, depth) = indices.shape().split_at(indices.rank() - 1);
                let [batch, rest] = [&runs[..batch_axes], &runs[batch_axes..]].map(|sizes| sizes.iter().product());
                let origins = Layout::new(&[batch, rest], &[shape[batch_axes..].iter().product(), 0], 0);
                let end = batch_axes + depth[0];
                (origins, batch_axes..end, shape[end..].iter().product())
            }
        };
        let indexed = data.axes().take(indexed.end).skip(indexed.start).collect();
        Ok(Parts { len, origins, indexed, indices: index_list(indices)? })
    }
}

/// Runs of elements in a tensor, in the order in which indices name them.
pub(super) struct Parts<'a> {
    /// The number of elements in each.
    pub len: usize,
    /// Where each would start if its indices were zero.
    origins: Layout,
    /// The size and stride of each axis that is indexed.
    indexed: SmallVec<[(usize, usize); 4]>,
    indices: Cow<'a, [i64]>,
}

impl<'a> Parts<'a> {
    /// The most parts to locate at once, so that their starts stay in the cache.
    pub const BATCH: usize = 1024;

    /// The elements that row-major `indices` of any shape name in a list of `size`.
    pub fn of_list(size: usize, indices: &TensorView<'a>) -> Result<Self> {
        let origins = Layout::new(&[indices.len()], &[0], 0);
        Ok(Self { len: 1, origins, indexed: SmallVec::from_slice(&[(size, 1)]), indices: index_list(indices)? })
    }

    pub fn count(&self) -> usize {
        self.origins.len()
    }

    /// Calls `visit` with each of `items` and the start of its part. The first item goes with part number `first`.
    #[inline(always)]
    pub fn visit<T>(&self, mut first: usize, mut items: &mut [T], visit: impl Fn(&mut T, usize)) -> Result<()> {
        let (row_len, step) = self.origins.axes().next_back().unwrap_or((1, 0));
        let depth = self.indexed.len();
        while !items.is_empty() {
            let (row, rest) = items.split_at_mut(items.len().min(row_len - first % row_len));
            let (origin, indices) = (self.origins.nth_position(first), &self.indices[first * depth..]);
            match (&self.indexed[..], step) {
                (&[(size, 1)], 0) => {
                    for (item, &index) in row.iter_mut().zip(indices) {
                        visit(item, origin + resolve_index(index, size)?);
                    }
                }
                (&[(size, stride)], _) => {
                    for (column, (item, &index)) in row.iter_mut().zip(indices).enumerate() {
                        visit(item, origin + column * step + resolve_index(index, size)? * stride);
                    }
                }
                (indexed, _) => {
                    for (column, item) in row.iter_mut().enumerate() {
                        let mut start = origin + column * step;
                        for (&(size, stride), &index) in indexed.iter().zip(&indices[column * depth..]) {
                            start += resolve_index(index, size)? * stride;
                        }
                        visit(item, start);
                    }
                }
            }
            (first, items) = (first + row.len(), rest);
        }
        Ok(())
    }

    /// Finds where the parts from number `first` on start.
    #[inline(never)]
    pub fn starts(&self, first: usize, starts: &mut [usize]) -> Result<()> {
        self.visit(first, starts, |found, start| *found = start)
    }
}
