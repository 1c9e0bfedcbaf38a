//! Key/value caches that grow in place.
//!
//! A cache is `[batch, heads, entries, depth]`. One that may grow has room for more entries after each head's, which
//! no tensor can see. Its storage counts how many entries are claimed: the tensor that has them all may claim and
//! write the next ones, and any other that wants to grow, such as a second continuation, must move to new storage.

use std::borrow::Cow;
use std::sync::atomic::Ordering;

use saltus_kernels::Layout;

use super::{Device, Tensor, TensorMut};
use crate::Result;

/// The axis that a cache grows along.
const ENTRIES: usize = 2;
/// Room that is never written takes no memory, while each move costs a pass over the cache.
const MIN_STEP: usize = 256;

/// The entries that a cache of `len` has room for. Every length up to that gives the same answer.
fn capacity(len: usize) -> usize {
    len.next_multiple_of((len.next_power_of_two() / 4).max(MIN_STEP))
}

impl Tensor {
    /// The layout of a cache of `shape` together with its room.
    pub(crate) fn cache_layout(mut shape: [usize; 4]) -> Layout {
        shape[ENTRIES] = capacity(shape[ENTRIES]);
        Layout::contiguous(&shape)
    }

    /// The first `len` entries of a new tensor in their [`Tensor::cache_layout`], with the rest as room to grow.
    pub(crate) fn into_cache(mut self, len: usize) -> Self {
        let is_whole = self.layout == Layout::contiguous(self.shape()) && self.shape()[ENTRIES] == capacity(len);
        assert!(is_whole && self.device() == Device::Cpu && self.view_mut().is_some(), "not a new cache");
        self.storage.claimed.store(len, Ordering::Relaxed);
        self.relaid(self.layout.narrow(ENTRIES, 0, len))
    }

    /// This cache with `added` more entries, which `fill` must write, on the same storage. `None` if they are not free.
    pub(crate) fn grow_cache(&self, added: usize, fill: impl FnOnce(TensorMut) -> Result<()>) -> Result<Option<Self>> {
        let Ok(shape) = <[usize; 4]>::try_from(self.shape()) else { return Ok(None) };
        let (len, whole) = (shape[ENTRIES], Self::cache_layout(shape));
        let has_room = len > 0 && added <= capacity(len) - len && self.layout == whole.narrow(ENTRIES, 0, len);
        // Only the count is at stake: whoever passes the grown tensor to another thread publishes its elements.
        let claim = || self.storage.claimed.compare_exchange(len, len + added, Ordering::Relaxed, Ordering::Relaxed);
        if !has_room || claim().is_err() {
            return Ok(None);
        }
        let tail = Cow::Owned(whole.narrow(ENTRIES, len, added));
        // SAFETY: only `into_cache` makes storage with claimed entries, and this layout is the one that it gave it.
        // So the tail lies in the storage, no tensor sees it, and the claim makes it this call's alone.
        fill(unsafe { TensorMut::from_raw(self.storage.address(), self.dtype, tail, Device::Cpu) })?;
        Ok(Some(Self {
            storage: self.storage.clone(),
            dtype: self.dtype,
            layout: whole.narrow(ENTRIES, 0, len + added),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::copy;
    use crate::{Cpu, DType};

    fn filled_with(value: f32) -> impl FnOnce(TensorMut) -> Result<()> {
        move |target| copy(Cpu::serial(), &Tensor::new(vec![value; target.len()], target.shape())?.view(), target)
    }

    fn ones(shape: [usize; 4]) -> Tensor {
        Tensor::build(DType::F32, Tensor::cache_layout(shape), filled_with(1.0)).unwrap().into_cache(shape[ENTRIES])
    }

    #[test]
    fn only_the_first_continuation_grows_in_place() {
        let cache = ones([1, 2, 2, 1]);
        let grown = cache.grow_cache(1, filled_with(2.0)).unwrap().unwrap();
        assert!(grown.shares_storage(&cache));
        assert!(cache.grow_cache(1, filled_with(3.0)).unwrap().is_none());
        assert_eq!(grown.to_vec::<f32>().unwrap(), [1.0, 1.0, 2.0, 1.0, 1.0, 2.0]);
        assert_eq!(cache.to_vec::<f32>().unwrap(), [1.0; 4]);
    }

    #[test]
    fn full_caches_other_views_and_ordinary_tensors_do_not_grow() {
        let cache = ones([1, 4, 3, 2]);
        assert!(cache.grow_cache(MIN_STEP, filled_with(2.0)).unwrap().is_none());
        let alternate_heads = cache.relaid(cache.layout().slice(1, 0, 2, 2));
        for other in [alternate_heads, cache.contiguous(Cpu::serial()).unwrap()] {
            assert!(other.grow_cache(1, filled_with(2.0)).unwrap().is_none());
        }
    }

    #[test]
    fn lengths_that_share_storage_share_a_capacity() {
        assert!((1..5000).all(|len| capacity(capacity(len)) == capacity(len) && capacity(len) <= capacity(len + 1)));
    }
}
