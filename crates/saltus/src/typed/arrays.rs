//! Conversions to and from `ndarray`.

use ndarray::{Array, ArrayView, Dimension};

use super::eager::or_panic;
use super::{Shape, Tensor};
use crate::{Element, Error, Layout, Result};

impl<S: Shape, E: Element> Tensor<S, E>
where
    ndarray::Dim<S::Array>: Dimension,
{
    /// Lends the elements to `ndarray`, whatever their strides.
    pub fn as_ndarray(&self) -> ArrayView<'_, E, ndarray::Dim<S::Array>> {
        or_panic(self.raw.as_ndarray()).into_dimensionality().expect("the ranks are equal")
    }
}

/// Takes over the array's elements, which are copied only if they are not row-major. Rank and sizes must fit `S`.
impl<S: Shape, E: Element, D: Dimension> TryFrom<Array<E, D>> for Tensor<S, E> {
    type Error = Error;

    fn try_from(array: Array<E, D>) -> Result<Self> {
        if !array.is_standard_layout() {
            return array.view().try_into();
        }
        let layout = Layout::contiguous(array.shape());
        let (elements, offset) = array.into_raw_vec_and_offset();
        crate::Tensor::vector(elements).relaid(layout.at_offset(offset.unwrap_or(0))).try_into()
    }
}

/// Copies the view's elements. Rank and sizes must fit `S`.
impl<S: Shape, E: Element, D: Dimension> TryFrom<ArrayView<'_, E, D>> for Tensor<S, E> {
    type Error = Error;

    fn try_from(view: ArrayView<'_, E, D>) -> Result<Self> {
        crate::Tensor::new(view.iter().cloned().collect(), view.shape())?.try_into()
    }
}

#[cfg(test)]
mod tests {
    use ndarray::{array, s};

    use crate::typed::{Const, Dyn, Rank2, Tensor};

    #[test]
    fn views_are_lent_without_a_copy() {
        let x = Tensor::from([[1, 2, 3], [4, 5, 6]]);
        assert_eq!(x.as_ndarray().as_ptr(), x.as_slice().unwrap().as_ptr());
        assert_eq!(x.t().slice((1.., ..)).unwrap().as_ndarray(), array![[2, 5], [3, 6]]);
        assert_eq!(Tensor::from([7]).into_dyn().expand([2, 2]).unwrap().as_ndarray(), array![[7, 7], [7, 7]]);
        assert_eq!(x.slice((..0, ..)).unwrap().as_ndarray().shape(), [0, 3]);
    }

    #[test]
    fn arrays_are_taken_over_or_copied() {
        let rows = array![[1, 2], [3, 4], [5, 6]].slice_move(s![1.., ..]);
        let (address, flipped) = (rows.as_ptr(), rows.clone().reversed_axes());
        let x = Tensor::<(Dyn, Const<2>), _>::try_from(rows).unwrap();
        assert_eq!((x.as_slice().unwrap().as_ptr(), x.to_vec()), (address, vec![3, 4, 5, 6]));
        assert_eq!(Tensor::<Rank2, _>::try_from(flipped.clone()).unwrap(), x.t());
        assert!(Tensor::<(Dyn, Const<3>), _>::try_from(flipped).is_err());
    }
}
