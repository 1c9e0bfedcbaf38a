//! The CUDA driver: a device and its stream, memory, compiled kernels and graphs.

mod compiler;
mod graph;
mod launch;
mod libraries;
mod memory;
mod transfers;

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use saltus::{Device, Error, Result};

#[cfg(test)]
pub use compiler::compile;
pub use launch::Grid;
pub use libraries::{CUDNN, search_in};
#[cfg(test)]
pub use transfers::runs_source;

use crate::source::{Address, Floats};

/// The oldest driver, as the version of CUDA that it supports.
const MIN_DRIVER: i32 = 12_030;
/// The oldest architecture: the kernels use its asynchronous copies.
const MIN_ARCHITECTURE: u32 = 80;
/// The size of [`Gpu::workspace`].
pub const WORKSPACE_BYTES: usize = 64 << 20;

/// Locks state that stays valid whatever panicked while holding it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Turns the driver's answer into an error that says what was `being_done`.
fn check(being_done: &str, status: CUresult) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let mut text = std::ptr::null();
    // SAFETY: the driver sets the pointer to a static string if it knows the status.
    let known =
        unsafe { (sys::cuGetErrorString(status, &mut text) == CUresult::CUDA_SUCCESS).then(|| CStr::from_ptr(text)) };
    let message = format!("CUDA could not {being_done}: {}", known.unwrap_or(c"unknown error").to_string_lossy());
    Err(if status == CUresult::CUDA_ERROR_OUT_OF_MEMORY { Error::Memory(message) } else { Error::Device(message) })
}

/// The value that a driver call writes through its pointer.
///
/// # Safety
/// `call` writes the value if it succeeds.
unsafe fn fetch<T>(being_done: &str, call: impl FnOnce(*mut T) -> CUresult) -> Result<T> {
    let mut value = MaybeUninit::uninit();
    check(being_done, call(value.as_mut_ptr()))?;
    // SAFETY: the caller's promise.
    Ok(unsafe { value.assume_init() })
}

/// The number of GPUs. It is an error if there is none, or if a library is missing.
pub fn device_count() -> Result<i32> {
    libraries::DRIVER.load()?;
    // SAFETY: the driver is loaded, and these calls write what they are given.
    let (version, count) = unsafe {
        check("find a GPU (check that `nvidia-smi` lists one, and CUDA_VISIBLE_DEVICES)", sys::cuInit(0))?;
        let version = fetch("read its version", |version| sys::cuDriverGetVersion(version))?;
        (version, fetch("count the GPUs", |count| sys::cuDeviceGetCount(count))?)
    };
    if version < MIN_DRIVER {
        let [found, needed] =
            [version, MIN_DRIVER].map(|version| format!("{}.{}", version / 1000, version % 1000 / 10));
        return Err(Error::Device(format!(
            "the NVIDIA driver supports CUDA {found}, but {needed} is needed: update it"
        )));
    }
    [libraries::NVRTC, libraries::CUBLAS_LT, libraries::CUDNN]
        .iter()
        .try_for_each(|library| library.load().map(drop))?;
    Ok(count)
}

/// One device. It stays open until the process ends, since its kernels take a while to compile and choose.
///
/// Everything but dropping memory happens inside [`Gpu::scope`].
pub struct Gpu {
    pub ordinal: u16,
    /// The compute capability, such as 90.
    pub architecture: u32,
    /// The number of multiprocessors.
    pub processors: usize,
    /// The most shared memory that a block can have.
    pub shared_bytes: usize,
    /// Scratch memory for one step at a time. Its address never changes, so graphs may refer to it.
    pub workspace: Floats,
    context: sys::CUcontext,
    stream: sys::CUstream,
    /// Marks the work of the default stream that ours waits for.
    arrival: sys::CUevent,
    turn: Mutex<()>,
    pool: Mutex<memory::Pool>,
    staging: Mutex<transfers::Staging>,
    waiting_copies: Mutex<Vec<transfers::Run>>,
    functions: Mutex<launch::Functions>,
    fault: *mut Fault,
}

// SAFETY: the driver's handles work on any thread, and `fault` is only used by the thread whose turn it is.
unsafe impl Send for Gpu {}
// SAFETY: as above.
unsafe impl Sync for Gpu {}

/// Where a kernel reports an index that is out of range, in memory that both sides can reach.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Fault {
    index: i64,
    /// One more than the size of the axis; zero while all is well.
    size_plus_one: i64,
}

/// Keeps a context current on this thread, and then restores the one before it.
struct Current;

impl Current {
    fn new(context: sys::CUcontext) -> Result<Self> {
        // SAFETY: the context is retained for good.
        check("select the GPU", unsafe { sys::cuCtxPushCurrent_v2(context) }).map(|()| Self)
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        // SAFETY: `new` pushed a context.
        unsafe { sys::cuCtxPopCurrent_v2(&mut std::ptr::null_mut()) };
    }
}

impl Gpu {
    pub fn open(ordinal: u16) -> Result<&'static Self> {
        static OPEN: Mutex<BTreeMap<u16, &'static Gpu>> = Mutex::new(BTreeMap::new());
        let mut open = lock(&OPEN);
        if let Some(gpu) = open.get(&ordinal) {
            return Ok(gpu);
        }
        let count = device_count()?;
        if i32::from(ordinal) >= count {
            return Err(Error::Device(format!("there is no GPU {ordinal}: CUDA sees {count}, numbered from 0")));
        }
        let gpu = Box::leak(Box::new(Self::new(ordinal)?));
        Ok(open.entry(ordinal).or_insert(gpu))
    }

    fn new(ordinal: u16) -> Result<Self> {
        let opening = "open the GPU";
        // SAFETY: the driver is started, each call writes what it is given, and the context is current once it exists.
        unsafe {
            let device = fetch(opening, |device| sys::cuDeviceGet(device, ordinal.into()))?;
            let read = |attribute| {
                fetch(opening, |value| sys::cuDeviceGetAttribute(value, attribute, device)).map(i32::unsigned_abs)
            };
            let major = read(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
            let minor = read(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
            if 10 * major + minor < MIN_ARCHITECTURE {
                let message =
                    format!("GPU {ordinal} has compute capability {major}.{minor}, but 8.0 or later is needed");
                return Err(Error::Device(message));
            }
            let context = fetch(opening, |context| sys::cuDevicePrimaryCtxRetain(context, device))?;
            let _current = Current::new(context)?;
            let workspace = Floats(memory::allocate(WORKSPACE_BYTES)?);
            let fault = memory::allocate_pinned(size_of::<Fault>())?.cast::<Fault>();
            fault.write(Fault::default());
            let non_blocking = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
            let untimed = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
            Ok(Self {
                ordinal,
                architecture: 10 * major + minor,
                processors: read(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
                shared_bytes: read(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? as usize,
                workspace,
                context,
                stream: fetch(opening, |stream| sys::cuStreamCreate(stream, non_blocking))?,
                arrival: fetch(opening, |event| sys::cuEventCreate(event, untimed))?,
                turn: Mutex::default(),
                pool: Mutex::default(),
                staging: Mutex::new(transfers::Staging::new()?),
                waiting_copies: Mutex::default(),
                functions: Mutex::default(),
                fault,
            })
        }
    }

    pub fn device(&self) -> Device {
        Device::Cuda(self.ordinal)
    }

    /// Runs `work` with the device to itself, and waits for what that queued.
    pub fn scope(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        let _turn = lock(&self.turn);
        let _current = Current::new(self.context)?;
        // Another library may still be writing an input, or reading an output whose memory is about to be used again.
        // SAFETY: the handles are alive, and null is the default stream.
        unsafe {
            check("mark the default stream", sys::cuEventRecord(self.arrival, std::ptr::null_mut()))?;
            check("wait for the default stream", sys::cuStreamWaitEvent(self.stream, self.arrival, 0))?;
        }
        let (result, finished) = (work(), self.synchronize());
        lock(&self.pool).trim();
        result.and(finished)
    }

    /// The stream, once everything that was asked for earlier is in it.
    pub fn stream(&self) -> Result<sys::CUstream> {
        self.queue_waiting_copies().map(|()| self.stream)
    }

    /// Waits for the device, without looking at what its kernels reported.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        check("finish its work", unsafe { sys::cuStreamSynchronize(self.stream()?) })
    }

    /// Waits for the device, and fails if a kernel met an index out of range.
    pub fn synchronize(&self) -> Result<()> {
        self.wait()?;
        // SAFETY: the memory is never freed, and no kernel is running.
        match unsafe { self.fault.replace(Fault::default()) } {
            Fault { size_plus_one: 0, .. } => Ok(()),
            Fault { index, size_plus_one } => {
                Err(Error::Value(format!("index {index} is out of range for an axis of size {}", size_plus_one - 1)))
            }
        }
    }

    /// Two 64-bit words, where a kernel puts an index that is out of range and one more than the size of its axis.
    pub fn fault(&self) -> Address {
        self.fault.cast::<u8>().into()
    }
}
