//! NumPy's `.npy` and `.npz` files.

use std::fs;
use std::io::{Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use saltus::Tensor;
use saltus::tensor::npy;
pub use saltus::tensor::npy::is_array;

pub fn is_archive(bytes: &[u8]) -> bool {
    bytes.starts_with(b"PK\x03\x04")
}

pub fn read(bytes: &[u8]) -> Result<Tensor> {
    Ok(npy::from_bytes(bytes)?)
}

/// Reads every array of an archive, with its name.
pub fn read_archive(bytes: &[u8]) -> Result<Vec<(String, Tensor)>> {
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).context("the .npz archive is damaged")?;
    let mut arrays = Vec::new();
    for index in 0..archive.len() {
        let (mut member, mut contents) = (archive.by_index(index)?, Vec::new());
        if let Some(name) = member.name()?.strip_suffix(".npy").map(String::from) {
            member.read_to_end(&mut contents)?;
            let tensor = read(&contents).with_context(|| format!("array {name:?}"))?;
            arrays.push((name, tensor));
        }
    }
    ensure!(!arrays.is_empty(), "the archive holds no .npy file");
    Ok(arrays)
}

pub fn write(path: &Path, tensor: &Tensor) -> Result<()> {
    Ok(fs::write(path, npy::to_bytes(tensor)?)?)
}
