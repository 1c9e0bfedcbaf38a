//! What the two libraries have in common.

use std::collections::BTreeMap;
use std::ptr;
use std::sync::Mutex;

use saltus::{Error, Result};

use crate::driver::{Gpu, lock};

/// A library's answer to a call.
pub trait Status: Copy + std::fmt::Debug {
    const LIBRARY: &str;

    fn is_success(self) -> bool;

    /// `None` if the library declines, as it does for operands that it has no kernel for.
    fn accepted(self) -> Option<()> {
        self.is_success().then_some(())
    }
}

/// An object of a library, which is destroyed when dropped.
pub struct Owned<T, S> {
    pub raw: *mut T,
    destroy: unsafe fn(*mut T) -> S,
}

impl<T, S: Status> Owned<T, S> {
    /// # Safety
    /// `create` writes an object that `destroy` takes, if it succeeds.
    pub unsafe fn new(create: impl FnOnce(*mut *mut T) -> S, destroy: unsafe fn(*mut T) -> S) -> Option<Self> {
        let mut raw = ptr::null_mut();
        create(&mut raw).accepted().map(|()| Self { raw, destroy })
    }
}

impl<T, S> Drop for Owned<T, S> {
    fn drop(&mut self) {
        // SAFETY: promised to `new`.
        unsafe { (self.destroy)(self.raw) };
    }
}

/// A library's handle for each GPU, made on first use and kept for good.
pub struct Handles(Mutex<BTreeMap<u16, usize>>);

impl Handles {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    pub fn get<T, S: Status>(&self, gpu: &Gpu, create: impl FnOnce(*mut *mut T) -> S) -> Result<*mut T> {
        let mut handles = lock(&self.0);
        if let Some(&handle) = handles.get(&gpu.ordinal) {
            return Ok(ptr::with_exposed_provenance_mut(handle));
        }
        let mut handle = ptr::null_mut();
        let status = create(&mut handle);
        status.accepted().ok_or_else(|| Error::Device(format!("{} could not start: {status:?}", S::LIBRARY)))?;
        handles.insert(gpu.ordinal, handle.expose_provenance());
        Ok(handle)
    }
}
