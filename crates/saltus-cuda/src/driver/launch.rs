//! Loads and launches kernels.

use std::collections::HashMap;
use std::ffi::{CString, c_void};

use cudarc::driver::sys;
use saltus::Result;

use super::{Gpu, check, compiler, fetch, lock};
use crate::source::{Shared, Source, index};

/// The first architecture on which a kernel can start before the one ahead of it ends.
const OVERLAPPING_ARCHITECTURE: u32 = 90;

/// The loaded kernels, by entry and macros.
pub type Functions = HashMap<(&'static str, String), sys::CUfunction>;

/// The threads of a launch.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub blocks: [usize; 2],
    pub threads: [usize; 2],
    pub shared_bytes: usize,
}

impl Grid {
    /// `blocks` blocks of `threads` threads.
    pub fn new(blocks: usize, threads: usize) -> Self {
        Self { blocks: [blocks, 1], threads: [threads, 1], shared_bytes: 0 }
    }

    /// At least `count` threads.
    pub fn covering(count: usize) -> Self {
        const THREADS: usize = 256;
        Self::new(count.div_ceil(THREADS), THREADS)
    }
}

impl Gpu {
    /// Queues a kernel. Its arguments describe tensors on this device, which it stays within.
    pub fn launch<A: Shared>(&self, source: Source<A>, grid: Grid, arguments: &A) -> Result<()> {
        if grid.blocks.contains(&0) {
            return Ok(());
        }
        let function = self.function((source.entry, source.definitions.clone()), &|| source.text(), grid)?;
        // SAFETY: the kernel was compiled to take an `A`.
        unsafe { self.queue(function, grid, std::ptr::from_ref(arguments).cast_mut().cast()) }
    }

    /// Loads a kernel on its first use. Every launch of one variant has the same shared memory.
    fn function(&self, key: (&'static str, String), text: &dyn Fn() -> String, grid: Grid) -> Result<sys::CUfunction> {
        if let Some(&function) = lock(&self.functions).get(&key) {
            return Ok(function);
        }
        let code = compiler::compile_cached(&text(), self.architecture)?;
        let name = CString::new(key.0).expect("an entry's name holds no zero byte");
        let (loading, shared) =
            ("load a kernel", sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
        // SAFETY: the code is NVRTC's, and each call writes what it is given.
        let function = unsafe {
            let module = fetch(loading, |module| sys::cuModuleLoadData(module, code.as_ptr().cast()))?;
            let function = fetch(loading, |function| sys::cuModuleGetFunction(function, module, name.as_ptr()))?;
            check(loading, sys::cuFuncSetAttribute(function, shared, grid.shared_bytes as i32))?;
            function
        };
        lock(&self.functions).insert(key, function);
        Ok(function)
    }

    /// # Safety
    /// `arguments` points to the struct that `function` takes.
    unsafe fn queue(&self, function: sys::CUfunction, grid: Grid, mut arguments: *mut c_void) -> Result<()> {
        let mut overlap = sys::CUlaunchAttribute {
            id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            pad: [0; 4],
            value: sys::CUlaunchAttributeValue { programmaticStreamSerializationAllowed: 1 },
        };
        let configuration = sys::CUlaunchConfig {
            gridDimX: index(grid.blocks[0])?,
            gridDimY: index(grid.blocks[1])?,
            gridDimZ: 1,
            blockDimX: index(grid.threads[0])?,
            blockDimY: index(grid.threads[1])?,
            blockDimZ: 1,
            sharedMemBytes: index(grid.shared_bytes)?,
            hStream: self.stream()?,
            attrs: &mut overlap,
            numAttrs: (self.architecture >= OVERLAPPING_ARCHITECTURE).into(),
        };
        // SAFETY: the caller's promise. The driver copies the arguments before it returns.
        check("launch a kernel", unsafe {
            sys::cuLaunchKernelEx(&configuration, function, &mut arguments, std::ptr::null_mut())
        })
    }
}
