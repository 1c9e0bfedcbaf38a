//! Lending elements to `ndarray`.

use ndarray::{ArrayViewD, IxDyn, ShapeBuilder};

use super::{Element, Tensor};
use crate::Result;

impl Tensor {
    /// Lends the elements to `ndarray`, whatever their strides. They must be `T`s in main memory.
    pub fn as_ndarray<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        let (elements, shape) = (self.view().typed::<T>()?, IxDyn(self.shape()));
        if self.is_empty() {
            return ArrayViewD::from_shape(shape, &[]).map_err(|cause| error!(Shape, "{:?}: {cause}", self.shape()));
        }
        ensure!(isize::try_from(self.len()).is_ok(), Shape, "{:?} is too large for ndarray", self.shape());
        let strides: Vec<_> = self.layout.axes().map(|(size, stride)| if size > 1 { stride } else { 0 }).collect();
        // SAFETY: these are the elements that the borrow covers, all in one allocation, and nothing writes them.
        Ok(unsafe { ArrayViewD::from_shape_ptr(shape.strides(IxDyn(&strides)), elements.as_ptr()) })
    }
}
