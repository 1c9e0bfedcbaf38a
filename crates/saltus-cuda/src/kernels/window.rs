//! A window that slides over an image of one or two axes, as convolutions and pools see it.

use saltus::ops::conv::Sliding;
use saltus::{Layout, Result, TensorView};
use saltus_kernels::conv::WindowAxis;

use crate::source::{Divisor, LANES, Matrix, check_reach, index};

/// The ranks of the images that kernels take.
pub const RANKS: std::ops::RangeInclusive<usize> = 3..=4;
pub const HEADER: &str = include_str!("window.cuh");

shared_struct! {
    /// How a window moves along one axis.
    pub struct Slide {
        outputs: Divisor,
        taps: Divisor,
        size: u32,
        stride: i32,
        dilation: i32,
        /// The padding before the input.
        before: i32,
        /// The end of the padding after the input.
        end: i32,
        /// The distance in memory between neighbouring inputs.
        step: i32,
    }
}

impl Slide {
    fn new(axis: WindowAxis, (size, step): (usize, usize), outputs: usize) -> Result<Self> {
        let signed = |value| index(value).map(u32::cast_signed);
        let [before, after] = axis.pads.map(isize::unsigned_abs);
        let end = size.saturating_add(after);
        // No position that a kernel works out may overflow.
        index(end.saturating_add(before).saturating_add(axis.stride).saturating_add(axis.extent()))?;
        Ok(Self {
            outputs: Divisor::new(outputs)?,
            taps: Divisor::new(axis.kernel)?,
            size: index(size)?,
            stride: signed(axis.stride)?,
            dilation: signed(axis.dilation)?,
            before: signed(before)?,
            end: signed(end)?,
            step: signed(step)?,
        })
    }
}

shared_struct! {
    pub struct Window {
        y: Slide,
        x: Slide,
    }
}

impl Window {
    /// One tap on one pixel: each row of a matrix is an image of its own.
    pub fn point() -> Result<Self> {
        let slide = Slide::new(WindowAxis::POINT, (1, 0), 1)?;
        Ok(Self { y: slide, x: slide })
    }

    /// The window of `kernel` taps that makes `output` of `input`.
    pub fn new(sliding: &Sliding, kernel: &[usize], input: &Layout, output: &[usize]) -> Result<Self> {
        let axes = sliding.window(kernel, &input.shape()[2..]).0;
        let slide = |from_end: usize| {
            let (window, axis) = (axes[axes.len() - from_end], input.rank() - from_end);
            if axis < 2 {
                return Slide::new(window, (1, 0), 1);
            }
            let slide = Slide::new(window, (input.shape()[axis], input.strides()[axis]), output[axis])?;
            // A residual can stretch the only window along an axis over many outputs.
            let is_stretched = !sliding.ceil_mode && window.count(input.shape()[axis]) == 1;
            Ok(if is_stretched { Slide { stride: 0, ..slide } } else { slide })
        };
        Ok(Self { y: slide(2)?, x: slide(1)? })
    }

    pub fn taps(&self) -> u32 {
        self.y.taps.value * self.x.taps.value
    }

    /// Whether this is [`Window::point`].
    pub fn is_point(&self) -> bool {
        [self.y, self.x]
            .iter()
            .all(|slide| (slide.outputs.value, slide.taps.value, slide.size, slide.before) == (1, 1, 1, 0))
    }

    /// Whether every tap is as well aligned as the image's first pixel.
    pub fn has_lanes(&self) -> bool {
        [self.y, self.x].iter().all(|slide| slide.size == 1 || slide.step % LANES as i32 == 0)
    }
}

/// An image as a matrix with a row for each pixel. `layout` places the pixels in `image`.
pub fn pixels(image: &TensorView, layout: &Layout) -> Result<Matrix> {
    Matrix::new(image, layout, 1, &Layout::channels_last_order(layout.rank()))
}

/// A matrix with a row for each pixel of `output`: the first pixel of the image in `input` that it is made from.
pub fn origins(input: &TensorView, output: &[usize]) -> Result<Matrix> {
    check_reach(input)?;
    let (mut shape, mut strides) = (output.to_vec(), vec![0; output.len()]);
    shape[1] = input.shape()[1];
    strides[0] = if input.shape()[0] > 1 { input.strides()[0] } else { 0 };
    strides[1] = input.strides()[1];
    pixels(input, &Layout::new(&shape, &strides, 0))
}
