//! Where the elements of a tensor lie in its buffer.

use smallvec::SmallVec;

/// Sizes, strides or axes: inline up to rank 6.
pub type Dims = SmallVec<[usize; 6]>;

/// A shape, with the strides and the offset (both in elements) that place it in a buffer.
///
/// Every method that derives a layout from another one addresses a subset of the same elements.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Layout {
    shape: Dims,
    strides: Dims,
    offset: usize,
}

impl Clone for Layout {
    #[inline]
    fn clone(&self) -> Self {
        Self { shape: Dims::from_slice(&self.shape), strides: Dims::from_slice(&self.strides), offset: self.offset }
    }
}

impl Layout {
    /// A layout with the given strides.
    #[inline(never)]
    pub fn new(shape: &[usize], strides: &[usize], offset: usize) -> Self {
        assert_eq!(shape.len(), strides.len(), "one stride per axis");
        Self { shape: Dims::from_slice(shape), strides: Dims::from_slice(strides), offset }
    }

    /// Row-major, without gaps.
    #[inline]
    pub fn contiguous(shape: &[usize]) -> Self {
        Self::packed(shape, 0..shape.len())
    }

    /// Without gaps, with the axes lying in memory in `order`, outermost first.
    #[inline(never)]
    pub fn ordered(shape: &[usize], order: &[usize]) -> Self {
        Self::packed(shape, order.iter().copied())
    }

    /// A `[batch, channels, spatial…]` shape without gaps, with the channels innermost.
    pub fn channels_last(shape: &[usize]) -> Self {
        Self::ordered(shape, &Self::channels_last_order(shape.len()))
    }

    /// The axis order of [`Layout::channels_last`].
    #[inline(never)]
    pub fn channels_last_order(rank: usize) -> Dims {
        (0..rank).filter(|&axis| axis != 1).chain((rank > 1).then_some(1)).collect()
    }

    #[inline]
    fn packed(shape: &[usize], order: impl DoubleEndedIterator<Item = usize>) -> Self {
        let mut strides = Dims::from_slice(shape);
        let mut stride = 1usize;
        for axis in order.rev() {
            strides[axis] = stride;
            stride = stride.saturating_mul(shape[axis].max(1));
        }
        Self { shape: Dims::from_slice(shape), strides, offset: 0 }
    }

    /// The size of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The distance between neighbours along each axis; 0 on a broadcast axis, meaningless on one of size 1.
    #[inline]
    pub fn strides(&self) -> &[usize] {
        &self.strides
    }

    /// The position of the first element.
    #[inline]
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.shape.iter().fold(1, |len, &size| len.saturating_mul(size))
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The length of the smallest buffer that holds every element.
    #[inline(never)]
    pub fn span(&self) -> usize {
        if self.is_empty() {
            return 0;
        }
        let reach = |end: usize, (size, stride): (usize, usize)| end.saturating_add((size - 1).saturating_mul(stride));
        self.axes().fold(self.offset.saturating_add(1), reach)
    }

    /// The size and stride of each axis.
    #[inline]
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> + ExactSizeIterator + '_ {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// Whether the elements are row-major without gaps.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.is_packed(0..self.rank())
    }

    /// Whether the elements have no gaps, with the axes lying in `order`, outermost first.
    #[inline(never)]
    pub fn is_ordered(&self, order: &[usize]) -> bool {
        self.is_packed(order.iter().copied())
    }

    /// Whether the elements have no gaps and no repeats, in any order of axes.
    #[inline(never)]
    pub fn is_dense(&self) -> bool {
        self.is_contiguous() || self.is_ordered(&self.order())
    }

    #[inline]
    fn is_packed(&self, order: impl DoubleEndedIterator<Item = usize>) -> bool {
        let mut expected = 1usize;
        for axis in order.rev() {
            if self.shape[axis] != 1 && self.strides[axis] != expected {
                return self.is_empty();
            }
            expected = expected.saturating_mul(self.shape[axis]);
        }
        true
    }

    /// Whether neighbours along `axis` are neighbours in memory.
    #[inline]
    pub fn is_unit_stride(&self, axis: usize) -> bool {
        self.strides[axis] == 1 || self.shape[axis] <= 1
    }

    /// Whether two indices can name one element, as after a broadcast. Errs towards `true`.
    pub fn may_repeat(&self) -> bool {
        if self.is_contiguous() {
            return false;
        }
        let mut axes: SmallVec<[_; 6]> =
            self.axes().filter(|&(size, _)| size > 1).map(|(size, stride)| (stride, size)).collect();
        axes.sort_unstable();
        let mut reach = 0;
        axes.iter().any(|&(stride, size)| {
            let overlaps = stride <= reach;
            reach += (size - 1) * stride;
            overlaps
        })
    }

    /// The axes as they lie in memory, outermost first. Broadcast and size-1 axes keep their places.
    #[inline(never)]
    pub fn order(&self) -> Dims {
        let placed = |&axis: &usize| self.shape[axis] > 1 && self.strides[axis] != 0;
        let largest_first = |axis: usize| (usize::MAX - self.strides[axis], axis);
        let mut by_stride: SmallVec<[_; 6]> = (0..self.rank()).filter(placed).map(largest_first).collect();
        by_stride.sort_unstable();
        let mut by_stride = by_stride.iter().map(|&(_, axis)| axis);
        (0..self.rank()).map(|axis| if placed(&axis) { by_stride.next().unwrap_or(axis) } else { axis }).collect()
    }

    /// The position of the element at `index`.
    #[inline]
    pub fn position(&self, index: &[usize]) -> usize {
        assert!(index.len() == self.rank() && index.iter().zip(&self.shape).all(|(i, size)| i < size));
        self.offset + index.iter().zip(&self.strides).map(|(i, stride)| i * stride).sum::<usize>()
    }

    /// The position of the `flat`th element in row-major order.
    #[inline(never)]
    pub fn nth_position(&self, mut flat: usize) -> usize {
        let mut position = self.offset;
        for (size, stride) in self.axes().rev() {
            position += flat % size * stride;
            flat /= size;
        }
        position
    }

    /// The same strides from another first element.
    pub fn at_offset(mut self, offset: usize) -> Self {
        self.offset = offset;
        self
    }

    /// Axis `i` of the result is axis `axes[i]` of this layout.
    #[inline(never)]
    pub fn permute(&self, axes: &[usize]) -> Self {
        assert!(axes.len() == self.rank() && (0..self.rank()).all(|axis| axes.contains(&axis)), "not a permutation");
        Self {
            shape: axes.iter().map(|&axis| self.shape[axis]).collect(),
            strides: axes.iter().map(|&axis| self.strides[axis]).collect(),
            offset: self.offset,
        }
    }

    /// Exchanges two axes.
    #[inline(never)]
    pub fn swap_axes(&self, a: usize, b: usize) -> Self {
        let mut swapped = self.clone();
        swapped.shape.swap(a, b);
        swapped.strides.swap(a, b);
        swapped
    }

    /// `len` entries of `axis`, from `start`.
    #[inline(never)]
    pub fn narrow(&self, axis: usize, start: usize, len: usize) -> Self {
        self.slice(axis, start, len, 1)
    }

    /// `len` entries of `axis`, from `start` and `step` apart.
    #[inline(never)]
    pub fn slice(&self, axis: usize, start: usize, len: usize, step: usize) -> Self {
        let mut sliced = self.clone();
        sliced.shape[axis] = len;
        if len > 0 {
            assert!(start.saturating_add((len - 1).saturating_mul(step)) < self.shape[axis], "slice out of range");
            sliced.offset += start * self.strides[axis];
        }
        if len > 1 {
            sliced.strides[axis] *= step;
        }
        sliced
    }

    /// Entry `index` of `axis`, without that axis.
    #[inline(never)]
    pub fn select(&self, axis: usize, index: usize) -> Self {
        let mut selected = self.narrow(axis, index, 1);
        selected.shape.remove(axis);
        selected.strides.remove(axis);
        selected
    }

    /// Repeats the elements to fill `shape`, by NumPy's rule.
    #[inline(never)]
    pub fn broadcast(&self, shape: &[usize]) -> Option<Self> {
        let added = shape.len().checked_sub(self.rank())?;
        let mut strides = Dims::from_elem(0, shape.len());
        for (axis, (size, stride)) in self.axes().enumerate() {
            if size == shape[added + axis] {
                strides[added + axis] = stride;
            } else if size != 1 {
                return None;
            }
        }
        Some(Self { shape: Dims::from_slice(shape), strides, offset: self.offset })
    }

    /// The same elements in row-major order under another shape, unless that takes a copy.
    #[inline(never)]
    pub fn reshape(&self, shape: &[usize]) -> Option<Self> {
        let mut reshaped = Self::contiguous(shape).at_offset(self.offset);
        if reshaped.len() != self.len() {
            return None;
        }
        if self.is_contiguous() {
            return Some(reshaped);
        }
        // Innermost first, each new axis takes its entries from a run of evenly spaced elements.
        let mut axes = self.axes().rev().filter(|&(size, _)| size != 1);
        let (mut run, mut stride) = (1, 1);
        for (axis, &size) in shape.iter().enumerate().rev() {
            while run % size != 0 {
                let (next_size, next_stride) = axes.next()?;
                if run == 1 {
                    stride = next_stride;
                } else if next_stride != run * stride {
                    return None;
                }
                run *= next_size;
            }
            reshaped.strides[axis] = stride;
            run /= size;
            stride *= size;
        }
        Some(reshaped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn positions(layout: &Layout) -> Vec<usize> {
        (0..layout.len()).map(|flat| layout.nth_position(flat)).collect()
    }

    #[test]
    fn a_reshape_that_succeeds_keeps_the_order_of_elements() {
        let image = Layout::channels_last(&[2, 12, 3, 4]).narrow(1, 2, 6);
        for shape in [&[2, 6, 12][..], &[2, 2, 3, 12], &[2, 1, 6, 6, 2, 1], &[2, 3, 2, 2, 6]] {
            assert_eq!(positions(&image.reshape(shape).unwrap()), positions(&image), "{shape:?}");
        }
        for shape in [&[12, 12][..], &[2, 72], &[2, 4, 18], &[5]] {
            assert_eq!(image.reshape(shape), None, "{shape:?}");
        }
    }

    #[test]
    fn order_and_density_follow_the_strides() {
        let image = Layout::channels_last(&[2, 8, 3, 4]);
        assert_eq!(image.order().as_slice(), [0, 2, 3, 1]);
        assert!(image.is_dense() && !image.is_contiguous() && !image.may_repeat());
        assert!(!image.narrow(1, 0, 4).is_dense());
        assert!(Layout::contiguous(&[3]).broadcast(&[2, 3]).unwrap().may_repeat());
    }
}
