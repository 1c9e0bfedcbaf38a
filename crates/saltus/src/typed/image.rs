//! Convolution, pooling and resizing.

use super::eager::Eager;
use super::{Convolves, Device, Float, Image, Interpolation, Numeric, Tensor};
use crate::ops::conv::{Conv, Padding, Pool, Pooling, Sliding};
use crate::ops::image::{Coordinates, Resize};
use crate::{Element, Result};

/// How a convolution or a pool moves. `Space` is an array with a number for each spatial axis.
///
/// The default takes every position, without padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window<Space> {
    /// The distance between windows.
    pub strides: Space,
    /// The padding on both sides.
    pub padding: Space,
    /// The distance between taps.
    pub dilations: Space,
}

impl<Space: Default + AsRef<[usize]> + AsMut<[usize]>> Window<Space> {
    /// The same stride and padding on every axis.
    pub fn new(stride: usize, padding: usize) -> Self {
        let everywhere = |number| {
            let mut numbers = Space::default();
            numbers.as_mut().fill(number);
            numbers
        };
        Self { strides: everywhere(stride), padding: everywhere(padding), dilations: everywhere(1) }
    }

    fn sliding(&self) -> Sliding {
        let (strides, dilations) = (self.strides.as_ref().to_vec(), self.dilations.as_ref().to_vec());
        Sliding { strides, dilations, padding: Padding::Explicit(self.padding.as_ref().repeat(2)), ceil_mode: false }
    }
}

impl<Space: Default + AsRef<[usize]> + AsMut<[usize]>> Default for Window<Space> {
    fn default() -> Self {
        Self::new(1, 0)
    }
}

/// Images like `S`, with `Channels` and with spatial sizes that are known only at run time.
type Resampled<S, Channels, E, D> = Tensor<<S as Image>::Resampled<Channels>, E, D>;

impl<S: Image, E: Element, D: Device> Tensor<S, E, D> {
    /// Convolves with `filters` of shape `(outputs, channels, ..)`, and adds a bias for each output.
    pub fn conv<F: Convolves<S>>(
        &self,
        filters: &Tensor<F, E, D>,
        bias: Option<&Tensor<(F::Count,), E, D>>,
        window: Window<S::Space>,
    ) -> Result<Resampled<S, F::Count, E, D>>
    where
        E: Float,
    {
        let inputs = [self.into(), filters.into()].into_iter().chain(bias.map(Into::into)).collect();
        Ok(self.result(self.eager("conv").run(&Conv::new(window.sliding(), 1), inputs)?))
    }

    /// As [`Tensor::conv`], where each output sees only the channels of its group. Axis 1 of `filters` is the size of
    /// a group, which is checked at run time.
    pub fn grouped_conv<F: Image<Space = S::Space>>(
        &self,
        filters: &Tensor<F, E, D>,
        bias: Option<&Tensor<(F::Count,), E, D>>,
        window: Window<S::Space>,
        groups: usize,
    ) -> Result<Resampled<S, F::Count, E, D>>
    where
        E: Float,
    {
        let inputs = [self.into(), filters.into()].into_iter().chain(bias.map(Into::into)).collect();
        Ok(self.result(self.eager("grouped_conv").run(&Conv::new(window.sliding(), groups), inputs)?))
    }

    /// The greatest element in each window of size `kernel`.
    pub fn max_pool(&self, kernel: S::Space, window: Window<S::Space>) -> Result<Resampled<S, S::Channels, E, D>>
    where
        E: Float,
    {
        let op = Pool { pooling: Pooling::Max, kernel: kernel.as_ref().to_vec(), sliding: window.sliding() };
        Ok(self.result(self.eager("max_pool").run(&op, vec![self.into()])?))
    }

    /// The mean of each window of size `kernel`, in which padding does not count.
    pub fn average_pool(&self, kernel: S::Space, window: Window<S::Space>) -> Result<Resampled<S, S::Channels, E, D>>
    where
        E: Float,
    {
        let pooling = Pooling::Average { count_padding: false };
        let op = Pool { pooling, kernel: kernel.as_ref().to_vec(), sliding: window.sliding() };
        Ok(self.result(self.eager("average_pool").run(&op, vec![self.into()])?))
    }

    /// Resamples the spatial axes to `sizes`, with the outer edges of the first and last pixels lined up.
    pub fn resize(&self, sizes: S::Space, interpolation: Interpolation) -> Result<Resampled<S, S::Channels, E, D>>
    where
        E: Numeric,
    {
        Ok(self.result(resize(self.eager("resize"), &self.raw, sizes.as_ref(), interpolation)?))
    }
}

fn resize(eager: Eager, x: &crate::Tensor, sizes: &[usize], interpolation: Interpolation) -> Result<crate::Tensor> {
    let sizes = x.shape()[..2].iter().chain(sizes).map(|&size| i64::try_from(size).unwrap_or(i64::MAX));
    let inputs = vec![Some(x.into()), None, None, Some(crate::Tensor::vector(Vec::from_iter(sizes)).into())];
    Ok(eager.run_all(&Resize::new(interpolation, Coordinates::HalfPixel), inputs)?.swap_remove(0))
}
