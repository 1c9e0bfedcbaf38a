//! Operands of window kernels, brought to one form whatever their rank, and the cutting of outputs into tasks.

use std::ops::Range;

use crate::{Cpu, Layout, View, ViewMut};

/// Sample, depth, row and column.
pub(crate) type Pixel = [usize; 4];

/// The elements of a `[batch, channels, spatial…]` view, which must outlive it. Missing spatial axes have size 1.
#[derive(Debug)]
pub(crate) struct Image<T> {
    pub start: *mut T,
    pub channels: usize,
    pub channel_stride: usize,
    pub sizes: Pixel,
    pub strides: Pixel,
}

// SAFETY: an image only works out addresses. Each access is in an `unsafe` block of its own.
unsafe impl<T: Send + Sync> Sync for Image<T> {}

impl<T> Clone for Image<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Image<T> {}

impl<T> Image<T> {
    /// An image that is only read.
    pub fn input(view: &View<'_, T>) -> Self {
        Self::new(view.as_ptr().cast_mut(), view)
    }

    /// An image that tasks write distinct parts of.
    pub fn output(view: &ViewMut<'_, T>) -> Self {
        Self::new(view.as_mut_ptr(), view)
    }

    fn new(start: *mut T, layout: &Layout) -> Self {
        let rank = layout.rank();
        assert!((3..=5).contains(&rank), "an image has one to three spatial axes");
        let (mut sizes, mut strides) = ([layout.shape()[0], 1, 1, 1], [layout.strides()[0], 0, 0, 0]);
        sizes[6 - rank..].copy_from_slice(&layout.shape()[2..]);
        strides[6 - rank..].copy_from_slice(&layout.strides()[2..]);
        let channel_stride = if layout.is_unit_stride(1) || layout.is_empty() { 1 } else { layout.strides()[1] };
        Self { start, channels: layout.shape()[1], channel_stride, sizes, strides }
    }

    /// The same image, whose channels must be neighbours in memory.
    pub fn channels_last(self) -> Self {
        assert_eq!(self.channel_stride, 1, "channels must be innermost");
        self
    }

    /// Some of the channels.
    pub fn with_channels(self, channels: Range<usize>) -> Self {
        debug_assert!(channels.end <= self.channels);
        Self { start: self.start.wrapping_add(channels.start * self.channel_stride), channels: channels.len(), ..self }
    }

    pub fn spatial(&self) -> [usize; 3] {
        [self.sizes[1], self.sizes[2], self.sizes[3]]
    }

    pub fn pixels(&self) -> usize {
        self.sizes.iter().product()
    }

    /// The first channel of a pixel.
    #[inline(always)]
    pub fn at(&self, pixel: Pixel) -> *mut T {
        let offset = |axis: usize| pixel[axis].wrapping_mul(self.strides[axis]);
        self.start.wrapping_add(offset(0)).wrapping_add(offset(1)).wrapping_add(offset(2)).wrapping_add(offset(3))
    }

    /// The distance between pixels that follow each other in row-major order, if it is always the same.
    pub fn pixel_stride(&self) -> Option<usize> {
        let mut axes = self.sizes.iter().zip(self.strides).rev().filter(|&(&size, _)| size > 1);
        let Some((size, stride)) = axes.next() else { return Some(self.channels) };
        axes.try_fold(size * stride, |expected, (size, outer)| (outer == expected).then(|| size * outer))?;
        Some(stride)
    }
}

/// Pixels that follow each other in row-major order and also form a box.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Block {
    pub first: Pixel,
    pub sizes: Pixel,
}

impl Block {
    pub fn pixels(&self) -> usize {
        self.sizes.iter().product()
    }

    /// Calls `visit` with the first pixel of each row, counted from the block's own first pixel.
    #[inline(always)]
    pub fn for_each_row(&self, mut visit: impl FnMut(Pixel)) {
        for sample in 0..self.sizes[0] {
            for layer in 0..self.sizes[1] {
                for row in 0..self.sizes[2] {
                    visit([sample, layer, row, 0]);
                }
            }
        }
    }

    /// Calls `visit` with each of `values` and the address of `channel` in the pixel of `image` that it is for.
    #[inline(always)]
    pub fn zip<T>(&self, image: &Image<T>, channel: usize, values: &mut [T], mut visit: impl FnMut(&mut T, *mut T)) {
        let mut rows = values.chunks_exact_mut(self.sizes[3]);
        self.for_each_row(|row| {
            let first = image.at(self.place(row)).wrapping_add(channel * image.channel_stride);
            for (column, value) in rows.next().unwrap_or_default().iter_mut().enumerate() {
                visit(value, first.wrapping_add(column * image.strides[3]));
            }
        });
    }

    /// The place in the image of one of the block's pixels.
    #[inline(always)]
    pub fn place(&self, pixel: Pixel) -> Pixel {
        let first = self.first;
        [first[0] + pixel[0], first[1] + pixel[1], first[2] + pixel[2], first[3] + pixel[3]]
    }
}

/// An image cut into blocks of similar size.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Blocks {
    sizes: Pixel,
    parts: Pixel,
}

impl Blocks {
    /// Blocks of at most `pixels` pixels.
    pub fn new(sizes: Pixel, pixels: usize) -> Self {
        let mut room = pixels.max(1);
        let mut parts = [0; 4];
        for axis in (0..4).rev() {
            parts[axis] = sizes[axis].div_ceil(room);
            room = (room / sizes[axis].max(1)).max(1);
        }
        Self { sizes, parts }
    }

    pub fn count(&self) -> usize {
        self.parts.iter().product()
    }

    pub fn get(&self, mut index: usize) -> Block {
        let mut block = Block { first: [0; 4], sizes: [0; 4] };
        for axis in (0..4).rev() {
            let range = share(self.sizes[axis], self.parts[axis], index % self.parts[axis]);
            (block.first[axis], block.sizes[axis]) = (range.start, range.len());
            index /= self.parts[axis];
        }
        block
    }
}

/// Calls `visit` with blocks that together cover an image of `sizes`, two for each thread.
pub(crate) fn for_each_block(cpu: Cpu, sizes: Pixel, visit: impl Fn(Block) + Sync) {
    let tasks = if cpu.threads > 1 { 2 * cpu.threads } else { 1 };
    let blocks = Blocks::new(sizes, sizes.iter().product::<usize>().div_ceil(tasks));
    cpu.for_each(blocks.count(), |index| visit(blocks.get(index)));
}

/// Part `index` of `0..len` cut into `parts` nearly equal ones.
#[inline]
pub(crate) fn share(len: usize, parts: usize, index: usize) -> Range<usize> {
    let bound = |index: usize| len / parts * index + len % parts * index / parts;
    bound(index)..bound(index + 1)
}

/// `range` in pieces of `len`. The last may be short.
#[inline(always)]
pub(crate) fn pieces(range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let end = range.end;
    range.step_by(len).map(move |start| start..(start + len).min(end))
}
