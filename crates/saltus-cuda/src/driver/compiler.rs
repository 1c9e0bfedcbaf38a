//! Compiles kernels with NVRTC, and keeps the machine code on disk.

use std::ffi::{CString, c_char};
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs, io, ptr};

use cudarc::nvrtc::sys::{self, nvrtcResult};
use saltus::{Error, Result};

use super::libraries;

/// Machine code for `text`, from the cache if it has been compiled before.
pub fn compile_cached(text: &str, architecture: u32) -> Result<Vec<u8>> {
    let Some(folder) = cache_folder() else { return compile(text, architecture) };
    let (mut major, mut minor) = (0, 0);
    // SAFETY: a GPU is open, so NVRTC is loaded.
    unsafe { sys::nvrtcVersion(&mut major, &mut minor) };
    // A file starts with all that its code depends on, so neither a clash of names nor a damaged file goes unseen.
    let heading = format!("NVRTC {major}.{minor} {:?}\n{text}", options(architecture));
    let file = folder.join(format!("{:016x}", digest(heading.as_bytes())));
    if let Some(code) = fs::read(&file).ok().and_then(|entry| Some(unpack(&entry, &heading)?.to_vec())) {
        return Ok(code);
    }
    let code = compile(text, architecture)?;
    // Without a cache, kernels only take longer to load.
    _ = write_whole(&folder, &file, &pack(&heading, &code));
    Ok(code)
}

fn digest(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

fn pack(heading: &str, code: &[u8]) -> Vec<u8> {
    [heading.as_bytes(), &digest(code).to_le_bytes(), code].concat()
}

fn unpack<'a>(entry: &'a [u8], heading: &str) -> Option<&'a [u8]> {
    let (sum, code) = entry.strip_prefix(heading.as_bytes())?.split_first_chunk()?;
    (u64::from_le_bytes(*sum) == digest(code)).then_some(code)
}

/// `SALTUS_CUDA_CACHE`, where an empty value turns the cache off, or else a folder in the user's cache.
fn cache_folder() -> Option<PathBuf> {
    let base = || {
        let named = env::var_os("XDG_CACHE_HOME").or_else(|| env::var_os("LOCALAPPDATA"));
        named.map(PathBuf::from).filter(|base| base.is_absolute()).or_else(|| Some(env::home_dir()?.join(".cache")))
    };
    match env::var_os("SALTUS_CUDA_CACHE") {
        Some(folder) => (!folder.is_empty()).then(|| folder.into()),
        None => Some(base()?.join("saltus/cuda")),
    }
}

fn write_whole(folder: &Path, file: &Path, contents: &[u8]) -> io::Result<()> {
    let partial = file.with_extension(std::process::id().to_string());
    fs::create_dir_all(folder)?;
    fs::write(&partial, contents)?;
    fs::rename(partial, file)
}

fn options(architecture: u32) -> [String; 3] {
    [format!("--gpu-architecture=sm_{architecture}"), "--std=c++17".into(), "-default-device".into()]
}

fn check(status: nvrtcResult) -> Result<()> {
    status.result().map_err(|_| Error::Device(format!("NVRTC failed: {status:?}")))
}

struct Program(sys::nvrtcProgram);

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program was created, and is not used again.
        unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}

impl Program {
    /// One of the compiler's products, through the pair of functions that give its size and its contents.
    fn product(
        &self,
        size: unsafe fn(sys::nvrtcProgram, *mut usize) -> nvrtcResult,
        contents: unsafe fn(sys::nvrtcProgram, *mut c_char) -> nvrtcResult,
    ) -> Result<Vec<u8>> {
        let mut len = 0;
        // SAFETY: the program is alive.
        check(unsafe { size(self.0, &mut len) })?;
        let mut bytes = vec![0u8; len];
        // SAFETY: the buffer has the size that the compiler asked for.
        check(unsafe { contents(self.0, bytes.as_mut_ptr().cast()) }).map(|()| bytes)
    }
}

/// Machine code for `text`. This takes no GPU and no driver.
pub fn compile(text: &str, architecture: u32) -> Result<Vec<u8>> {
    libraries::NVRTC.load()?;
    let terminated = |text: &str| CString::new(text).expect("kernels and options hold no zero byte");
    let (text, options) = (terminated(text), options(architecture).map(|option| terminated(&option)));
    let pointers = options.each_ref().map(|option| option.as_ptr());
    let mut handle = ptr::null_mut();
    // SAFETY: the strings are terminated, and there are no headers.
    check(unsafe { sys::nvrtcCreateProgram(&mut handle, text.as_ptr(), ptr::null(), 0, ptr::null(), ptr::null()) })?;
    let program = Program(handle);
    // SAFETY: the program and the options are alive.
    if check(unsafe { sys::nvrtcCompileProgram(program.0, pointers.len() as i32, pointers.as_ptr()) }).is_err() {
        let log = program.product(sys::nvrtcGetProgramLogSize, sys::nvrtcGetProgramLog)?;
        let log = String::from_utf8_lossy(&log);
        let message = format!("NVRTC could not compile a kernel for sm_{architecture}: {}", log.trim_end_matches('\0'));
        return Err(Error::Device(message));
    }
    program.product(sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_refuses_foreign_and_damaged_entries() {
        let entry = pack("heading", b"code");
        assert_eq!(unpack(&entry, "heading"), Some(&b"code"[..]));
        assert_eq!(unpack(&entry, "another"), None);
        assert_eq!(unpack(&entry[..entry.len() - 1], "heading"), None);
    }
}
