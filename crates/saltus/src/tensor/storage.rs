//! The memory behind tensors.

use std::any::Any;
use std::fmt;
use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};

use bytes::Bytes;
use saltus_kernels::Buffer;

use super::recycle::{Loan, Recycler, SMALLEST_RECYCLED};
use super::{DType, Element};
use crate::{Error, Result};

/// Where a tensor's elements are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// Main memory.
    #[default]
    Cpu,
    /// The NVIDIA GPU with this ordinal.
    Cuda(u16),
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
        }
    }
}

/// Memory that something else allocated: a GPU, or another library.
///
/// # Safety
/// Until the value is dropped, `address` is the same aligned run of `bytes` bytes on `device`, and only Saltus writes it.
pub unsafe trait ForeignMemory: Any + Send + Sync {
    /// The first byte.
    fn address(&self) -> *mut u8;
    /// The size.
    fn bytes(&self) -> usize;
    /// Where it is.
    fn device(&self) -> Device;
}

/// Bytes of a model that have not been copied into a tensor yet.
#[derive(Clone)]
pub(crate) enum Source {
    Memory(Bytes),
    File { file: Arc<(PathBuf, File)>, offset: u64, len: usize },
}

impl Source {
    pub fn len(&self) -> usize {
        match self {
            Self::Memory(bytes) => bytes.len(),
            Self::File { len, .. } => *len,
        }
    }

    pub fn read(&self) -> Result<Buffer<u8>> {
        let mut buffer = unfilled(self.len())?;
        self.read_part(0, &mut buffer)?;
        Ok(buffer)
    }

    fn read_part(&self, start: usize, target: &mut [u8]) -> Result<()> {
        match self {
            Self::Memory(bytes) => target.copy_from_slice(&bytes[start..][..target.len()]),
            Self::File { file, offset, .. } => {
                read_at(&file.1, target, offset + start as u64).map_err(Error::io(&file.0))?
            }
        }
        Ok(())
    }
}

#[cfg(unix)]
fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> std::io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, buffer, offset)
}

#[cfg(not(unix))]
fn read_at(mut file: &File, buffer: &mut [u8], offset: u64) -> std::io::Result<()> {
    use std::io::{Read, Seek, SeekFrom};
    static CURSOR: Mutex<()> = Mutex::new(());
    let _cursor = CURSOR.lock();
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(buffer)
}

enum Memory {
    /// Scalars and shapes are common enough to be worth one allocation in place of two.
    Inline(std::cell::UnsafeCell<InlineWords>),
    Buffer(Buffer<u8>),
    Recycled(Loan),
    /// A `Vec` of some element type, and its first element.
    Vec(#[expect(dead_code, reason = "it owns the elements")] Box<dyn Any + Send + Sync>, *mut u8),
    /// A weight is read when first used, so that only a few are in memory unpacked at any time.
    Unread(Mutex<Option<Source>>, OnceLock<Buffer<u8>>),
    Foreign(Box<dyn ForeignMemory>),
}

/// The `f32` that fit [`Memory::Inline`].
pub(crate) const INLINE_FLOATS: usize = 32;
type InlineWords = [u64; INLINE_FLOATS / 2];

/// A run of memory that tensors share.
pub(crate) struct Storage {
    memory: Memory,
    /// How far tensors reach along the axis of a cache that grows in place; 0 in all other storage.
    pub claimed: AtomicUsize,
}

// SAFETY: every kind of memory is owned, and is written only through a `TensorMut`, which is exclusive.
unsafe impl Send for Storage {}
// SAFETY: as above.
unsafe impl Sync for Storage {}

impl Storage {
    fn new(memory: Memory) -> Arc<Self> {
        Arc::new(Self { memory, claimed: AtomicUsize::new(0) })
    }

    /// Room for `len` elements, which the caller goes on to write.
    pub fn allocate(dtype: DType, len: usize) -> Result<Arc<Self>> {
        let bytes = byte_size(dtype, len, system_memory())?;
        Ok(match dtype {
            DType::String => Self::from_vec(vec![String::new(); len]),
            _ if bytes <= size_of::<InlineWords>() => Self::new(Memory::Inline(Default::default())),
            _ => Self::new(Memory::Buffer(unfilled(bytes)?)),
        })
    }

    /// A copy of `floats`, with none of the checks that larger tensors need.
    #[inline]
    pub fn inline(floats: &[f32; INLINE_FLOATS]) -> Arc<Self> {
        Self::new(Memory::Inline(bytemuck::cast::<_, InlineWords>(*floats).into()))
    }

    /// As [`Storage::allocate`], in memory that `recycler` gets back.
    pub fn recycled(dtype: DType, len: usize, recycler: &Arc<Recycler>) -> Result<Arc<Self>> {
        match byte_size(dtype, len, system_memory())? {
            bytes @ SMALLEST_RECYCLED.. if dtype != DType::String => {
                Ok(Self::new(Memory::Recycled(recycler.lend(bytes, unfilled)?)))
            }
            _ => Self::allocate(dtype, len),
        }
    }

    pub fn from_vec<T: Element>(mut elements: Vec<T>) -> Arc<Self> {
        let address = elements.as_mut_ptr().cast();
        Self::new(Memory::Vec(Box::new(elements), address))
    }

    pub fn unread(source: Source) -> Arc<Self> {
        Self::new(Memory::Unread(Mutex::new(Some(source)), OnceLock::new()))
    }

    pub fn foreign(memory: Box<dyn ForeignMemory>) -> Arc<Self> {
        Self::new(Memory::Foreign(memory))
    }

    #[inline]
    pub fn address(&self) -> *mut u8 {
        match &self.memory {
            Memory::Inline(words) => words.get().cast(),
            Memory::Buffer(buffer) => buffer.start(),
            Memory::Recycled(loan) => loan.start(),
            Memory::Vec(_, address) => *address,
            Memory::Unread(source, buffer) => buffer.get_or_init(|| read_once(source)).start(),
            Memory::Foreign(memory) => memory.address(),
        }
    }

    /// Copies out bytes from `start`, straight from the file if they are still only there.
    ///
    /// # Safety
    /// The storage is plain data in main memory, and has those bytes.
    pub unsafe fn read_part(&self, start: usize, target: &mut [u8]) -> Result<()> {
        let unread = match &self.memory {
            Memory::Unread(source, _) => source.lock().unwrap_or_else(PoisonError::into_inner).clone(),
            _ => None,
        };
        match unread {
            Some(source) => return source.read_part(start, target),
            None => {
                // SAFETY: the caller's promise.
                target.copy_from_slice(unsafe { std::slice::from_raw_parts(self.address().add(start), target.len()) })
            }
        }
        Ok(())
    }

    #[inline]
    pub fn device(&self) -> Device {
        match &self.memory {
            Memory::Foreign(memory) => memory.device(),
            _ => Device::Cpu,
        }
    }
}

fn read_once(source: &Mutex<Option<Source>>) -> Buffer<u8> {
    let mut source = source.lock().unwrap_or_else(PoisonError::into_inner);
    // Only a file that shrinks in mid-load fails here. `contain` hands the error to whoever is loading.
    let buffer =
        source.as_ref().expect("not read yet").read().unwrap_or_else(|e| std::panic::resume_unwind(Box::new(e)));
    *source = None;
    buffer
}

fn unfilled(bytes: usize) -> Result<Buffer<u8>> {
    // SAFETY: whoever allocates a tensor writes it before anything reads it.
    let buffer = unsafe { Buffer::try_unfilled(bytes) };
    let mut buffer = buffer.ok_or_else(|| error!(Memory, "the system refused to allocate {bytes} bytes"))?;
    if cfg!(debug_assertions) {
        buffer.fill(0xff); // NaN, so that tests notice an element that a kernel skips
    }
    Ok(buffer)
}

/// The bytes that `len` elements take, if that is within `limit`.
#[inline]
pub(crate) fn byte_size(dtype: DType, len: usize, limit: usize) -> Result<usize> {
    len.checked_mul(dtype.size()).filter(|&bytes| bytes <= limit).ok_or_else(|| {
        error!(Memory, "a tensor of {len} {dtype} elements is too large: it exceeds the memory limit of {limit} bytes")
    })
}

/// The machine's main memory in bytes, which no allocation may exceed.
pub(crate) fn system_memory() -> usize {
    static BYTES: LazyLock<usize> = LazyLock::new(|| {
        #[cfg(unix)]
        {
            // SAFETY: `sysconf` only reads settings.
            let (pages, size) = unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
            if pages > 0 && size > 0 {
                return (pages as usize).saturating_mul(size as usize);
            }
        }
        isize::MAX as usize
    });
    *BYTES
}
