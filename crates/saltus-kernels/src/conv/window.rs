//! The geometry of a sliding window, shared by convolution and pooling.

use std::ops::Range;

/// The most spatial axes that a window has.
pub const MAX_SPATIAL_AXES: usize = 3;

/// How a window slides along one spatial axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WindowAxis {
    /// The number of taps.
    pub kernel: usize,
    /// The distance between neighbouring windows.
    pub stride: usize,
    /// The distance between neighbouring taps.
    pub dilation: usize,
    /// The padding before and after the input. A negative amount crops it.
    pub pads: [isize; 2],
}

impl WindowAxis {
    /// One tap on every position.
    pub const POINT: Self = Self { kernel: 1, stride: 1, dilation: 1, pads: [0, 0] };

    /// The number of positions from the first tap to the last.
    #[inline]
    pub fn extent(&self) -> usize {
        (self.kernel - 1) * self.dilation + 1
    }

    /// The number of windows that fit on an input of `size` positions and its padding.
    pub fn count(&self, size: usize) -> usize {
        (size + self.stride).saturating_add_signed(self.pads[0] + self.pads[1] - self.extent() as isize) / self.stride
    }

    /// The input position under `tap` of the window of `output`. Outside the input it is padding.
    #[inline]
    pub fn position(&self, output: usize, tap: usize) -> isize {
        (output * self.stride + tap * self.dilation) as isize - self.pads[0]
    }

    /// Which of `count` windows have `tap` on an input of `size` positions.
    pub fn windows_inside(&self, tap: usize, count: usize, size: usize) -> Range<usize> {
        steps_inside(self.position(0, tap), self.stride, count, size)
    }

    /// The taps of the window of `output` that fall on an input of `size` positions.
    #[inline(always)]
    pub fn taps_inside(&self, output: usize, size: usize) -> Range<usize> {
        steps_inside(self.position(output, 0), self.dilation, self.kernel, size)
    }
}

/// The `i` below `count` for which `first + i * step` lies in `0..size`.
#[inline(always)]
pub(crate) fn steps_inside(first: isize, step: usize, count: usize, size: usize) -> Range<usize> {
    if first >= 0 && first as usize + count.saturating_sub(1) * step < size {
        return 0..count;
    }
    let steps_to = |position: isize| {
        let distance = (position - first).max(0) as usize;
        count.min(if step == 1 { distance } else { distance.div_ceil(step) })
    };
    steps_to(0)..steps_to(size as isize)
}

/// A window over depth, height and width. Data of fewer axes uses the last ones.
///
/// Kernels take the number of windows from their output's shape, and treat all that lies outside the input as padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window(pub [WindowAxis; MAX_SPATIAL_AXES]);

impl Window {
    /// The window with these axes, outermost first.
    pub fn new(axes: &[WindowAxis]) -> Self {
        assert!(axes.iter().all(|axis| axis.kernel > 0 && axis.stride > 0 && axis.dilation > 0), "degenerate window");
        let mut all = [WindowAxis::POINT; MAX_SPATIAL_AXES];
        all[MAX_SPATIAL_AXES - axes.len()..].copy_from_slice(axes);
        Self(all)
    }

    /// The number of taps along each axis.
    pub fn kernel(&self) -> [usize; MAX_SPATIAL_AXES] {
        self.0.map(|axis| axis.kernel)
    }

    /// The number of taps.
    pub fn taps(&self) -> usize {
        self.kernel().iter().product()
    }

    /// Turns the spatial sizes of an input into those of the result.
    pub fn slide_over(&self, sizes: &mut [usize]) {
        sizes.iter_mut().rev().zip(self.0.iter().rev()).for_each(|(size, axis)| *size = axis.count(*size));
    }

    /// Calls `visit` with the row-major number and the input position of each tap of the window of `output`
    /// that falls on an input of `sizes`.
    #[inline(always)]
    pub fn for_each_tap(&self, output: [usize; 3], sizes: [usize; 3], mut visit: impl FnMut(usize, [usize; 3])) {
        let [depth, height, width] = &self.0;
        let (rows, columns) = (height.taps_inside(output[1], sizes[1]), width.taps_inside(output[2], sizes[2]));
        for layer in depth.taps_inside(output[0], sizes[0]) {
            for row in rows.clone() {
                for column in columns.clone() {
                    let position = [
                        depth.position(output[0], layer) as usize,
                        height.position(output[1], row) as usize,
                        width.position(output[2], column) as usize,
                    ];
                    visit((layer * height.kernel + row) * width.kernel + column, position);
                }
            }
        }
    }

    /// The reverse of [`Window::for_each_tap`]: calls `visit` with the tap and the place of each window, among
    /// `counts` along each axis, that holds `position`.
    pub fn for_each_source(&self, position: [usize; 3], counts: [usize; 3], mut visit: impl FnMut(usize, [usize; 3])) {
        let sources = |axis: usize| {
            let along = self.0[axis];
            (0..along.kernel).filter_map(move |tap| {
                let distance = usize::try_from(position[axis] as isize - along.position(0, tap)).ok()?;
                let window = distance / along.stride;
                (distance.is_multiple_of(along.stride) && window < counts[axis]).then_some((tap, window))
            })
        };
        for (layer, z) in sources(0) {
            for (row, y) in sources(1) {
                for (column, x) in sources(2) {
                    visit((layer * self.0[1].kernel + row) * self.0[2].kernel + column, [z, y, x]);
                }
            }
        }
    }
}
