//! Finds and loads NVIDIA's libraries. `cudarc` panics if one is missing, and then finds those loaded here by name.

use std::env::{self, consts};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use saltus::{Error, Result};

use super::lock;

/// Where libraries lie in a folder that is searched: in itself, in a toolkit, and in PyPI's packages.
const SUBFOLDERS: &[&str] =
    &["", "lib64", "lib", "bin", "nvidia/cu13/lib", "nvidia/cudnn/lib", "nvidia/cublas/lib", "nvidia/cuda_nvrtc/lib"];

static ADDED_FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
static LOADED: Mutex<Vec<(&str, &libloading::Library)>> = Mutex::new(Vec::new());

/// Also looks for NVIDIA's libraries in `folder`, which may be a CUDA toolkit or Python's `site-packages`.
pub fn search_in(folder: impl Into<PathBuf>) {
    let (folder, mut added) = (folder.into(), lock(&ADDED_FOLDERS));
    // A relative folder would let the working directory supply code.
    if folder.is_absolute() && !added.contains(&folder) {
        added.push(folder);
    }
}

pub struct Library {
    title: &'static str,
    /// File names without the system's prefix, for Unix and for Windows.
    names: [&'static [&'static str]; 2],
    /// The start of the names of files beside it that it loads by name alone.
    companion: Option<&'static str>,
    remedy: &'static str,
}

pub const DRIVER: Library = Library {
    title: "the NVIDIA driver",
    names: [&["cuda.so.1"], &["nvcuda.dll"]],
    companion: None,
    remedy: "install it from https://www.nvidia.com/drivers, or start the container with `--gpus all`",
};

pub const NVRTC: Library = Library {
    title: "NVRTC",
    names: [&["nvrtc.so.13", "nvrtc.so.12"], &["nvrtc64_130_0.dll"]],
    companion: Some("libnvrtc-builtins.so."),
    remedy: "run `pip install nvidia-cuda-nvrtc`, or set SALTUS_CUDA_PATH to the folder that holds it",
};

pub const CUBLAS_LT: Library = Library {
    title: "cuBLASLt",
    names: [&["cublasLt.so.13", "cublasLt.so.12"], &["cublasLt64_13.dll"]],
    companion: None,
    remedy: "run `pip install nvidia-cublas`, or set SALTUS_CUDA_PATH to the folder that holds it",
};

pub const CUDNN: Library = Library {
    title: "cuDNN 9",
    names: [&["cudnn.so.9"], &["cudnn64_9.dll"]],
    companion: None,
    remedy: "run `pip install nvidia-cudnn-cu13`, or set SALTUS_CUDA_PATH to the folder that holds it",
};

impl Library {
    /// Loads the library for good. A failure is not remembered: more folders may be added.
    pub fn load(&self) -> Result<&'static libloading::Library> {
        let mut loaded = lock(&LOADED);
        if let Some(&(_, library)) = loaded.iter().find(|(title, _)| *title == self.title) {
            return Ok(library);
        }
        let names: Vec<_> =
            self.names[usize::from(cfg!(windows))].iter().map(|name| format!("{}{name}", consts::DLL_PREFIX)).collect();
        let files_in = |roots: Vec<PathBuf>| {
            let folders = roots.into_iter().flat_map(|root| SUBFOLDERS.iter().map(move |part| root.join(part)));
            folders.flat_map(|folder| names.iter().map(move |name| folder.join(name))).filter(|file| file.is_file())
        };
        // Named folders come first, so that a process that also uses PyTorch gets one copy of each library.
        let mut files =
            files_in(named_folders()).chain(names.iter().map(PathBuf::from)).chain(files_in(usual_folders()));
        let Some((library, file)) = files.find_map(|file| Some((open(&file)?, file))) else {
            let Self { title, remedy, .. } = self;
            return Err(Error::Device(format!("CUDA needs {title}, but {} could not be loaded: {remedy}", names[0])));
        };
        if let Some((start, folder)) = self.companion.zip(file.parent()) {
            starting_with(folder, start).for_each(|companion| _ = open(&companion));
        }
        loaded.push((self.title, library));
        Ok(library)
    }
}

fn open(file: &Path) -> Option<&'static libloading::Library> {
    // SAFETY: NVIDIA's libraries are safe to initialise, and this one is never unloaded.
    unsafe { libloading::Library::new(file) }.ok().map(|library| &*Box::leak(Box::new(library)))
}

fn starting_with(folder: &Path, start: &'static str) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.filter(move |entry| entry.file_name().to_string_lossy().starts_with(start)).map(|entry| entry.path())
}

fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

fn named_folders() -> Vec<PathBuf> {
    variable("SALTUS_CUDA_PATH").iter().flat_map(env::split_paths).chain(lock(&ADDED_FOLDERS).clone()).collect()
}

/// The active Python environments, and the toolkit.
fn usual_folders() -> Vec<PathBuf> {
    let roots = ["VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(variable);
    let with_packages = roots.map(PathBuf::from).flat_map(|root| {
        starting_with(&root.join("lib"), "python").map(|python| python.join("site-packages")).chain([root])
    });
    with_packages.chain(["/usr/local/cuda".into()]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_library_is_named_with_its_remedy() {
        let absent = Library { title: "an absent library", names: [&["absent.so.0"]; 2], ..CUDNN };
        let message = absent.load().map(drop).unwrap_err().to_string();
        assert!(["an absent library", "absent.so.0", "pip install"].iter().all(|part| message.contains(part)));
    }
}
