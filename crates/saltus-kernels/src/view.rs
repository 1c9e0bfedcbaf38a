//! Borrowed, strided operands.
//!
//! A view borrows its elements and not the gaps between them, so a kernel can read some channels of an
//! image while it writes others. That is why views hold pointers: two slices could not overlap so.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::ops::Deref;

use crate::Layout;

/// Elements to read. Dereferences to its [`Layout`].
#[derive(Debug)]
pub struct View<'a, T> {
    base: *const T,
    layout: Cow<'a, Layout>,
    borrow: PhantomData<&'a [T]>,
}

/// Elements to write, each under one index only. Dereferences to its [`Layout`].
#[derive(Debug)]
pub struct ViewMut<'a, T> {
    base: *mut T,
    layout: Cow<'a, Layout>,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: a `View` is a shared borrow of its elements.
unsafe impl<T: Sync> Send for View<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for View<'_, T> {}
// SAFETY: a `ViewMut` is an exclusive borrow of its elements.
unsafe impl<T: Send> Send for ViewMut<'_, T> {}
// SAFETY: a shared `ViewMut` gives out only a pointer, whose users answer for what they write.
unsafe impl<T: Send + Sync> Sync for ViewMut<'_, T> {}

impl<T> Clone for View<'_, T> {
    fn clone(&self) -> Self {
        Self { base: self.base, layout: self.layout.clone(), borrow: PhantomData }
    }
}

impl<T> Deref for View<'_, T> {
    type Target = Layout;

    fn deref(&self) -> &Layout {
        &self.layout
    }
}

impl<T> Deref for ViewMut<'_, T> {
    type Target = Layout;

    fn deref(&self) -> &Layout {
        &self.layout
    }
}

/// Defines functions that replace a view's layout with what one of its methods gives, and tell whether that gave any.
/// They are not generic, so that one copy serves all element types and callers.
macro_rules! in_place {
    ($($method:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[inline(never)]
        fn $method(layout: &mut Cow<Layout>, $($argument: $type),*) -> bool {
            Option::from(layout.$method($($argument),*)).map(|changed| *layout = Cow::Owned(changed)).is_some()
        }
    )*};
}

in_place! {
    permute(axes: &[usize]);
    swap_axes(a: usize, b: usize);
    slice(axis: usize, start: usize, len: usize, step: usize);
    select(axis: usize, index: usize);
    reshape(shape: &[usize]);
    broadcast(shape: &[usize]);
}

/// The ways to re-view elements that suit both kinds of view, since none of them repeats an element.
macro_rules! rearrangements {
    () => {
        /// See [`Layout::permute`].
        pub fn permuted(mut self, axes: &[usize]) -> Self {
            permute(&mut self.layout, axes);
            self
        }

        /// See [`Layout::swap_axes`].
        pub fn swapped(mut self, a: usize, b: usize) -> Self {
            swap_axes(&mut self.layout, a, b);
            self
        }

        /// See [`Layout::narrow`].
        pub fn narrowed(self, axis: usize, start: usize, len: usize) -> Self {
            self.sliced(axis, start, len, 1)
        }

        /// See [`Layout::slice`].
        pub fn sliced(mut self, axis: usize, start: usize, len: usize, step: usize) -> Self {
            assert!(step > 0);
            slice(&mut self.layout, axis, start, len, step);
            self
        }

        /// See [`Layout::select`].
        pub fn selected(mut self, axis: usize, index: usize) -> Self {
            select(&mut self.layout, axis, index);
            self
        }

        /// See [`Layout::reshape`].
        pub fn reshaped(mut self, shape: &[usize]) -> Option<Self> {
            reshape(&mut self.layout, shape).then_some(self)
        }
    };
}

impl<'a, T> View<'a, T> {
    /// The elements that `layout` picks from `data`.
    pub fn new(data: &'a [T], layout: Layout) -> Self {
        assert!(layout.span() <= data.len(), "the layout reaches past the data");
        Self { base: data.as_ptr(), layout: Cow::Owned(layout), borrow: PhantomData }
    }

    /// `data` as a row-major tensor.
    pub fn contiguous(data: &'a [T], shape: &[usize]) -> Self {
        Self::new(data, Layout::contiguous(shape))
    }

    /// # Safety
    /// `base` is aligned and not null, and for `'a` every element that `layout` places from it is valid and unchanged.
    #[inline]
    pub unsafe fn from_raw(base: *const T, layout: Cow<'a, Layout>) -> Self {
        Self { base, layout, borrow: PhantomData }
    }

    rearrangements!();

    /// See [`Layout::broadcast`].
    pub fn broadcasted(mut self, shape: &[usize]) -> Option<Self> {
        broadcast(&mut self.layout, shape).then_some(self)
    }

    /// The first element: the layout's offset is already applied.
    #[inline]
    pub fn as_ptr(&self) -> *const T {
        self.base.wrapping_add(self.layout.offset())
    }

    /// The elements in row-major order, if they lie so.
    #[inline]
    pub fn as_slice(&self) -> Option<&'a [T]> {
        // SAFETY: a contiguous layout covers exactly these elements.
        self.is_contiguous().then(|| unsafe { std::slice::from_raw_parts(self.as_ptr(), self.len()) })
    }

    /// The element at `index`.
    #[inline]
    pub fn get(&self, index: &[usize]) -> &'a T {
        // SAFETY: `position` checks the index.
        unsafe { &*self.base.add(self.position(index)) }
    }

    /// The elements in row-major order, one by one: for small tensors and reference code.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &'a T> + '_ {
        // SAFETY: every flat index below the length is an element.
        (0..self.len()).map(|flat| unsafe { &*self.base.add(self.nth_position(flat)) })
    }
}

impl<'a, T> ViewMut<'a, T> {
    /// The elements that `layout` picks from `data`.
    pub fn new(data: &'a mut [T], layout: Layout) -> Self {
        assert!(layout.span() <= data.len() && !layout.may_repeat(), "the layout does not fit the data");
        Self { base: data.as_mut_ptr(), layout: Cow::Owned(layout), borrow: PhantomData }
    }

    /// `data` as a row-major tensor.
    pub fn contiguous(data: &'a mut [T], shape: &[usize]) -> Self {
        Self::new(data, Layout::contiguous(shape))
    }

    /// # Safety
    /// `base` is aligned and not null, and for `'a` every element that `layout` places from it is valid,
    /// distinct and used by nothing else.
    #[inline]
    pub unsafe fn from_raw(base: *mut T, layout: Cow<'a, Layout>) -> Self {
        Self { base, layout, borrow: PhantomData }
    }

    rearrangements!();

    /// The same elements for a shorter time.
    #[inline]
    pub fn reborrow(&mut self) -> ViewMut<'_, T> {
        ViewMut { base: self.base, layout: Cow::Borrowed(&self.layout), borrow: PhantomData }
    }

    /// The same elements, to read.
    #[inline]
    pub fn view(&self) -> View<'_, T> {
        View { base: self.base, layout: Cow::Borrowed(&self.layout), borrow: PhantomData }
    }

    /// The first element: the layout's offset is already applied. Threads may write distinct elements through it.
    #[inline]
    pub fn as_mut_ptr(&self) -> *mut T {
        self.base.wrapping_add(self.layout.offset())
    }

    /// The elements in row-major order, if they lie so.
    #[inline]
    pub fn into_slice(self) -> Option<&'a mut [T]> {
        // SAFETY: a contiguous layout covers exactly these elements, and the view is used up.
        self.is_contiguous().then(|| unsafe { std::slice::from_raw_parts_mut(self.as_mut_ptr(), self.len()) })
    }
}
