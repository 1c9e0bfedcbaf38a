//! How kernels find the elements of strided tensors.

use saltus::{Error, Layout, Result, TensorView};

/// The most axes that a tensor has in a kernel, once neighbouring ones are merged.
pub const MAX_RANK: usize = 8;
/// The neighbouring elements that a thread moves at once, where the layout allows.
pub const LANES: usize = 4;

/// A size or a position as kernels count them. One bit is spare, for signs and for [`Divisor`].
pub fn index(value: usize) -> Result<u32> {
    let limit = |_| Error::Limit(format!("a tensor on a GPU spans fewer than 2^31 elements, but one needs {value}"));
    i32::try_from(value).map(i32::unsigned_abs).map_err(limit)
}

/// Fails if the elements of `layout` lie further apart than kernels can count.
pub fn check_reach(layout: &Layout) -> Result<()> {
    index(layout.span().saturating_sub(layout.offset())).map(drop)
}

macro_rules! pointers {
    ($($(#[$meta:meta])* $name:ident => $c_name:literal,)*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[repr(transparent)]
        pub struct $name(pub u64);

        shared_scalars!($name => $c_name);

        impl From<*mut u8> for $name {
            fn from(address: *mut u8) -> Self {
                Self(address.addr() as u64)
            }
        }

        impl $name {
            /// The first element of a tensor; null if there is none.
            pub fn of(view: Option<&TensorView>) -> Self {
                view.filter(|view| !view.is_empty()).map_or(Self(0), |view| view.address().into())
            }
        }
    )*};
}

pointers! {
    /// Points to elements of any type on the device.
    Address => "void*",
    /// Points to `float32` elements on the device.
    Floats => "float*",
}

impl Floats {
    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    /// Whether [`LANES`] elements can be moved at once from here, and from every multiple of `stride` further on.
    pub fn has_lanes(self, stride: u32) -> bool {
        self.0.is_multiple_of(size_of::<[f32; LANES]>() as u64) && stride.is_multiple_of(LANES as u32)
    }

    pub fn as_pointer(self) -> *mut std::ffi::c_void {
        std::ptr::without_provenance_mut(self.0 as usize)
    }
}

shared_struct! {
    /// Divides numbers below 2^31 with a multiplication and a shift.
    #[derive(Default)]
    pub struct Divisor {
        value: u32,
        magic: u32,
        shift: u32,
    }
}

impl Divisor {
    /// Zero counts as one: nothing is ever divided by the size of an empty axis.
    pub fn new(value: usize) -> Result<Self> {
        let value = index(value.max(1))?;
        let shift = value.next_power_of_two().trailing_zeros();
        let magic = (((1u64 << shift) - u64::from(value)) << 32) / u64::from(value) + 1;
        Ok(Self { value, magic: magic as u32, shift })
    }
}

shared_struct! {
    /// Maps the row-major number of an element to its distance from the first.
    #[derive(Default)]
    pub struct Map {
        /// The number of axes inside the outermost. They are listed innermost first.
        inner_axes: u32,
        outer_stride: u32,
        sizes: [Divisor; MAX_RANK - 1],
        strides: [u32; MAX_RANK - 1],
    }
}

impl Map {
    /// The map over axes with these sizes and strides, outermost first.
    pub fn new(axes: impl DoubleEndedIterator<Item = (usize, usize)>) -> Result<Self> {
        let (mut map, mut outer, mut span) = (Self::default(), (1, 0), 0usize);
        for (size, stride) in axes.rev().filter(|&(size, _)| size > 1) {
            span = span.saturating_add((size - 1).saturating_mul(stride));
            if outer.0 > 1 && outer.0 * outer.1 == stride {
                outer.0 *= size;
                continue;
            }
            if outer.0 > 1 {
                let axis = map.inner_axes as usize;
                if axis == MAX_RANK - 1 {
                    return Err(Error::Limit(format!("a strided tensor on a GPU has at most {MAX_RANK} axes")));
                }
                (map.sizes[axis], map.strides[axis]) = (Divisor::new(outer.0)?, index(outer.1)?);
                map.inner_axes += 1;
            }
            outer = (size, stride);
        }
        index(span)?;
        Ok(Self { outer_stride: index(outer.1)?, ..map })
    }

    /// The map of elements that lie `stride` apart.
    pub fn linear(stride: u32) -> Self {
        Self { outer_stride: stride, ..Self::default() }
    }

    /// The distance between all neighbours, if it is the same.
    pub fn only_stride(&self) -> Option<u32> {
        (self.inner_axes == 0).then_some(self.outer_stride)
    }

    /// The strides, innermost first.
    pub fn all_strides(&self) -> impl Iterator<Item = u32> {
        self.strides[..self.inner_axes as usize].iter().copied().chain([self.outer_stride])
    }
}

shared_struct! {
    /// A tensor that is walked element by element, in step with others.
    #[derive(Default)]
    pub struct Operand {
        data: Address,
        map: Map,
        /// The innermost stride.
        step: u32,
        /// Whether each group of lanes is one aligned run.
        is_vector: bool,
    }
}

impl Operand {
    /// The elements that `layout` places from the start of `view`, with the axes walked in `order`.
    pub fn new(view: &TensorView, layout: &Layout, order: &[usize]) -> Result<Self> {
        let map = Map::new(order.iter().map(|&axis| (layout.shape()[axis], layout.strides()[axis])))?;
        let step = map.all_strides().next().unwrap_or(0);
        let is_aligned = view.address().addr().is_multiple_of(LANES * view.dtype().size())
            && map.all_strides().skip(1).all(|stride| stride.is_multiple_of(LANES as u32));
        Ok(Self { data: view.address().into(), map, step, is_vector: step == 1 && is_aligned })
    }

    /// Whether no group of lanes reaches past the end of an inner axis.
    pub fn has_whole_lanes(&self) -> bool {
        self.map.inner_axes == 0 || self.map.sizes[0].value.is_multiple_of(LANES as u32)
    }
}

shared_struct! {
    /// Rows of `float32` elements.
    #[derive(Default)]
    pub struct Matrix {
        data: Floats,
        rows: Map,
        /// The distance between neighbours in a row.
        step: u32,
    }
}

impl Matrix {
    /// The rows that run along `axis`, numbered in the `order` of the other axes. `layout` places them in `view`.
    pub fn new(view: &TensorView, layout: &Layout, axis: usize, order: &[usize]) -> Result<Self> {
        check_reach(layout)?;
        let others = order.iter().filter(|&&other| other != axis);
        let rows = Map::new(others.map(|&other| (layout.shape()[other], layout.strides()[other])))?;
        let step = if layout.shape()[axis] > 1 { index(layout.strides()[axis])? } else { 1 };
        Ok(Self { data: view.address().into(), rows, step })
    }

    /// Whether every row can be moved in aligned groups of lanes. That holds for a matrix that is absent.
    pub fn has_lanes(&self) -> bool {
        self.data.is_null() || self.step == 1 && self.rows.all_strides().all(|stride| self.data.has_lanes(stride))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quotient(number: u32, divisor: Divisor) -> u32 {
        (((u64::from(number) * u64::from(divisor.magic)) >> 32) as u32 + number) >> divisor.shift
    }

    #[test]
    fn divisors_are_exact() {
        let edge = i32::MAX as u32;
        for value in (1..200).chain([641, 65_535, 65_536, 65_537, edge / 2, edge / 2 + 2, edge]) {
            let divisor = Divisor::new(value as usize).unwrap();
            for number in [0, 1, value - 1, value, edge / value * value - 1, edge / value * value, edge] {
                assert_eq!(quotient(number, divisor), number / value, "{number} / {value}");
            }
        }
    }

    #[test]
    fn maps_place_elements_as_layouts_do() {
        let whole = Layout::contiguous(&[2, 3, 1, 4, 5]);
        let repeated = Layout::contiguous(&[3, 1, 1]).broadcast(&[2, 3, 4, 5]).unwrap();
        let cases = [(whole.permute(&[0, 3, 4, 2, 1]), 2), (whole.narrow(3, 0, 2), 1), (repeated, 2), (whole, 0)];
        for (layout, inner_axes) in cases {
            let map = Map::new(layout.axes()).unwrap();
            assert_eq!(map.inner_axes, inner_axes);
            for number in 0..layout.len() {
                let (mut rest, mut offset) = (number as u32, 0);
                for (&size, stride) in map.sizes.iter().zip(map.strides).take(inner_axes as usize) {
                    offset += rest % size.value * stride;
                    rest = quotient(rest, size);
                }
                assert_eq!((offset + rest * map.outer_stride) as usize, layout.nth_position(number));
            }
        }
    }

    #[test]
    fn a_tensor_past_the_reach_of_kernels_is_refused() {
        assert!(matches!(Map::new(Layout::contiguous(&[1 << 16, 1 << 16]).axes()), Err(Error::Limit(_))));
    }
}
