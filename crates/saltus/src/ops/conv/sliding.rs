//! The attributes that place a window, and the layouts that window operators take and give.

use saltus_kernels::conv::{MAX_SPATIAL_AXES, Window, WindowAxis, suits_planes};

use crate::ops::prelude::*;

/// The most taps in a window, and the most positions from its first tap to its last along an axis.
const MAX_WINDOW: usize = 1 << 28;

/// How an input is padded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Padding {
    /// By the amounts before each axis, then those after each. An empty list pads nothing.
    Explicit(Vec<usize>),
    /// So that there is a window for every `stride` inputs, with any odd amount after the input.
    SameUpper,
    /// The same, with any odd amount before the input.
    SameLower,
}

impl Default for Padding {
    fn default() -> Self {
        Self::Explicit(Vec::new())
    }
}

/// How a window slides over the axes after the batch and the channels. An empty list stands for ones.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sliding {
    /// The distance between windows.
    pub strides: Vec<usize>,
    /// The distance between taps.
    pub dilations: Vec<usize>,
    /// The padding.
    pub padding: Padding,
    /// Whether a last window may reach past the padding, as long as it starts before the input ends.
    pub ceil_mode: bool,
}

impl Sliding {
    /// Reads `strides`, `dilations`, `pads` and `auto_pad`.
    pub fn from_attributes(node: &mut NodeBuilder) -> Result<Self> {
        let pads = node.attribute_or("pads", Vec::new())?;
        let padding = match node.attribute::<String>("auto_pad")?.as_deref() {
            None | Some("" | "NOTSET") => Padding::Explicit(pads),
            Some("VALID") => Padding::default(),
            Some("SAME_UPPER") => Padding::SameUpper,
            Some("SAME_LOWER") => Padding::SameLower,
            Some(other) => bail!(InvalidModel, "auto_pad is {other:?}, not NOTSET, VALID, SAME_UPPER or SAME_LOWER"),
        };
        let (strides, dilations) =
            (node.attribute_or("strides", Vec::new())?, node.attribute_or("dilations", Vec::new())?);
        Ok(Self { strides, dilations, padding, ceil_mode: false })
    }

    /// Checks that the attributes suit a window of `kernel` taps along each axis.
    pub fn check(&self, kernel: &[usize]) -> Result<()> {
        let rank = kernel.len();
        ensure!((1..=MAX_SPATIAL_AXES).contains(&rank), Shape, "a window has 1 to {MAX_SPATIAL_AXES} axes, not {rank}");
        self.check_lists(kernel)
    }

    /// As [`Sliding::check`], for any number of axes.
    pub(super) fn check_lists(&self, kernel: &[usize]) -> Result<()> {
        let rank = kernel.len();
        for (name, list) in [("kernel sizes", kernel), ("strides", &self.strides), ("dilations", &self.dilations)] {
            let fits = list.is_empty() || list.len() == rank && !list.contains(&0);
            ensure!(fits, InvalidModel, "the {name} must be {rank} positive numbers, but are {list:?}");
        }
        if let Padding::Explicit(pads) = &self.padding {
            let fits = pads.is_empty() || pads.len() == 2 * rank;
            ensure!(fits, InvalidModel, "the pads must be {} numbers, but are {pads:?}", 2 * rank);
        }
        let taps = kernel.iter().fold(1usize, |taps, &size| taps.saturating_mul(size));
        let is_small = taps <= MAX_WINDOW && self.axes(kernel).all(|axis| axis.extent() <= MAX_WINDOW);
        ensure!(is_small, Limit, "a window of {kernel:?} taps with dilations {:?} is too large", self.dilations);
        Ok(())
    }

    /// The axes of a window that passed [`Sliding::check`], with pads only where those are explicit.
    pub fn axes<'a>(&'a self, kernel: &'a [usize]) -> impl Iterator<Item = WindowAxis> + 'a {
        kernel.iter().enumerate().map(|(axis, &taps)| {
            let pads = [axis, kernel.len() + axis].map(|index| match &self.padding {
                Padding::Explicit(pads) => pads.get(index).map_or(0, |&pad| pad as isize),
                _ => 0,
            });
            let [stride, dilation] = [&self.strides, &self.dilations].map(|list| list.get(axis).copied().unwrap_or(1));
            WindowAxis { kernel: taps, stride, dilation, pads }
        })
    }

    /// The number of windows along each axis of an input of these spatial sizes.
    pub fn output_sizes(&self, kernel: &[usize], input: &[Dim]) -> Result<Shape> {
        self.check(kernel)?;
        ensure!(input.len() == kernel.len(), Shape, "a window of {kernel:?} taps does not suit the sizes {input:?}");
        let count = |(axis, size): (WindowAxis, &Dim)| {
            if !matches!(self.padding, Padding::Explicit(_)) {
                return Ok(size.div_ceil(axis.stride));
            }
            let [before, after] = axis.pads.map(|pad| pad as i64);
            let reach = size + (before + after + axis.stride as i64 - axis.extent() as i64);
            let fits = reach.known().is_none_or(|reach| reach >= 0);
            ensure!(fits, Shape, "a window of {kernel:?} taps is larger than the padded input, of sizes {input:?}");
            Ok(match self.ceil_mode {
                true => reach.div_ceil(axis.stride).at_most((size + before).div_ceil(axis.stride)),
                false => reach.div_floor(axis.stride),
            })
        };
        self.axes(kernel).zip(input).map(count).collect()
    }

    /// The window on an input of these spatial sizes, which passed [`Sliding::output_sizes`].
    pub fn window(&self, kernel: &[usize], input: &[usize]) -> Window {
        self.window_with(kernel, |index, axis| {
            let needed = input[index].div_ceil(axis.stride).saturating_sub(1) * axis.stride + axis.extent();
            (!matches!(self.padding, Padding::Explicit(_))).then(|| needed.saturating_sub(input[index]))
        })
    }

    /// The window whose pads along an axis are the explicit ones, unless `total` gives an amount to share out.
    pub(super) fn window_with(&self, kernel: &[usize], total: impl Fn(usize, &WindowAxis) -> Option<usize>) -> Window {
        let mut axes = [WindowAxis::POINT; MAX_SPATIAL_AXES];
        for (index, mut axis) in self.axes(kernel).enumerate() {
            if let Some(total) = total(index, &axis) {
                let before = if self.padding == Padding::SameUpper { total / 2 } else { total.div_ceil(2) };
                axis.pads = [before as isize, (total - before) as isize];
            }
            axes[index] = axis;
        }
        Window::new(&axes[..kernel.len()])
    }
}

/// Checks a `kernel_shape` attribute, which only repeats what the weights in `slot` say.
pub(super) fn check_kernel_shape(node: &mut NodeBuilder, slot: usize) -> Result<()> {
    let stated: Vec<usize> = node.attribute_or("kernel_shape", Vec::new())?;
    let weights = node.fact(node.input(slot)?);
    let Some(kernel) = weights.shape().and_then(|shape| shape.get(2..)).filter(|_| !stated.is_empty()) else {
        return Ok(());
    };
    let agrees =
        kernel.len() == stated.len() && kernel.iter().zip(&stated).all(|(a, &b)| unify(a, &b.into()).is_some());
    ensure!(agrees, InvalidModel, "kernel_shape is {stated:?}, but the weights are {weights}");
    Ok(())
}

fn has_channels_last(layout: &Layout) -> bool {
    layout.is_unit_stride(1)
}

/// Takes an image as it is if its channels are innermost, and otherwise has it copied into that order.
pub fn take_channels_last(arrangement: &mut Arrangement, slot: usize) {
    match arrangement.input(slot) {
        Some(layout) if !has_channels_last(layout) => {
            arrangement.require_order(slot, &Layout::channels_last_order(layout.rank()));
        }
        _ => arrangement.accept(slot),
    }
}

/// Gives output 0 with its channels innermost, and any other strides that the planner likes.
pub fn arrange_image_output(arrangement: &mut Arrangement) {
    arrangement.output_order(0, &Layout::channels_last_order(arrangement.output_shape(0).len()));
    arrangement.output_accepts(0, has_channels_last);
}

/// Takes input 0 as it is and gives a row-major output, if the input lies in planes and is better left so.
pub(super) fn arrange_in_planes(arrangement: &mut Arrangement, sliding: &Sliding) -> bool {
    let stride = sliding.strides.last().copied().unwrap_or(1);
    let suits = arrangement.input(0).is_some_and(|layout| suits_planes(layout, stride));
    if suits {
        arrangement.accept(0);
    }
    suits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_pads_follow_the_attributes() {
        let strided = |padding, ceil_mode| Sliding { strides: vec![2], dilations: vec![], padding, ceil_mode };
        let count = |sliding: Sliding, size: usize| sliding.output_sizes(&[3], &[size.into()]).unwrap()[0].size();
        assert_eq!(count(strided(Padding::default(), false), 6), Some(2));
        assert_eq!(count(strided(Padding::default(), true), 6), Some(3));
        assert_eq!(count(strided(Padding::Explicit(vec![0, 2]), true), 6), Some(3));
        assert_eq!(count(strided(Padding::SameLower, false), 7), Some(4));
        assert_eq!(strided(Padding::SameUpper, false).window(&[3], &[6]).0[2].pads, [0, 1]);
        assert_eq!(strided(Padding::SameLower, false).window(&[3], &[6]).0[2].pads, [1, 0]);
    }

    #[test]
    fn attributes_that_do_not_fit_are_errors() {
        let sizes = |sliding: Sliding| sliding.output_sizes(&[3, 3], &[4.into(), 4.into()]);
        assert!(sizes(Sliding { strides: vec![1, 0], ..Sliding::default() }).is_err());
        assert!(sizes(Sliding { dilations: vec![3, 1], ..Sliding::default() }).is_err());
        assert!(sizes(Sliding { padding: Padding::Explicit(vec![1, 1]), ..Sliding::default() }).is_err());
    }
}
