//! Where the bytes of weights are: in the model's file, in memory, or in files beside the model.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use super::proto;
use crate::tensor::Source;
use crate::{Error, Result};

/// Smaller tensors are copied at once, which is quicker than reading the file again.
const SMALLEST_DEFERRED: usize = 4096;

type OpenFile = Arc<(PathBuf, File)>;

/// Finds the bytes of tensors.
#[derive(Default)]
pub struct Weights {
    /// The model's file, and the address that it is mapped at.
    model: Option<(OpenFile, usize)>,
    side_files: RefCell<BTreeMap<String, OpenFile>>,
}

impl Weights {
    /// Maps a model's file for parsing. The mapping goes with the last of its `Bytes`: weights are read from the
    /// file, so that its pages never count as ours.
    pub fn open(path: &Path) -> Result<(Self, Bytes)> {
        let file = File::open(path).map_err(Error::io(path))?;
        if !file.metadata().map_err(Error::io(path))?.is_file() {
            return Ok((Self::default(), std::fs::read(path).map_err(Error::io(path))?.into()));
        }
        // SAFETY: the mapping is only read, and only while the model is parsed.
        let bytes = Bytes::from_owner(unsafe { memmap2::Mmap::map(&file) }.map_err(Error::io(path))?);
        let model = Some((Arc::new((path.to_owned(), file)), bytes.as_ptr().addr()));
        Ok((Self { model, ..Self::default() }, bytes))
    }

    /// `raw` is a part of the bytes that the model was parsed from.
    pub fn embedded(&self, raw: &Bytes) -> Source {
        match &self.model {
            Some((file, start)) if raw.len() >= SMALLEST_DEFERRED => {
                Source::File { file: file.clone(), offset: (raw.as_ptr().addr() - start) as u64, len: raw.len() }
            }
            _ => Source::Memory(raw.clone()),
        }
    }

    /// The bytes of a tensor that is stored in another file, and needs `needed` of them.
    pub fn external(&self, entries: &[proto::Entry], needed: usize) -> Result<Source> {
        let entry = |key: &str| entries.iter().find(|entry| entry.key == key).map(|entry| proto::text(&entry.value));
        let number = |key: &str| {
            let parse = |text: String| text.parse::<u64>().map_err(|_| error!(InvalidModel, "its {key} is {text:?}"));
            entry(key).map(parse).transpose()
        };
        let location = entry("location").ok_or_else(|| error!(InvalidModel, "its external data has no location"))?;
        let file = self.side_file(&location)?;
        let size = file.1.metadata().map_err(Error::io(&file.0))?.len();
        let offset = number("offset")?.unwrap_or(0);
        let len = number("length")?.filter(|&len| len > 0).unwrap_or(needed as u64);
        ensure!(
            offset.checked_add(len).is_some_and(|end| end <= size),
            InvalidModel,
            "the weights file {location:?} is too short: it has {size} bytes, but {len} are needed from offset {offset}; \
             download it again"
        );
        Ok(Source::File { file, offset, len: len as usize })
    }

    /// The files beside the model that were opened, in order of their names.
    pub fn side_paths(&self) -> Vec<PathBuf> {
        self.side_files.borrow().values().map(|file| file.0.clone()).collect()
    }

    fn side_file(&self, location: &str) -> Result<OpenFile> {
        if let Some(file) = self.side_files.borrow().get(location) {
            return Ok(file.clone());
        }
        let Some((model, _)) = &self.model else {
            bail!(InvalidModel, "its data is in the file {location:?}, so the model must be loaded from its path");
        };
        let path = resolve(&model.0, location)?;
        let file = Arc::new((path.clone(), File::open(&path).map_err(Error::io(path))?));
        self.side_files.borrow_mut().insert(location.into(), file.clone());
        Ok(file)
    }
}

/// The file that `location` names. It must end up under the model's folder, or under the folder that the model
/// itself resolves to, as in the Hugging Face cache, where every file is a link into one folder of blobs.
fn resolve(model: &Path, location: &str) -> Result<PathBuf> {
    let outside =
        || error!(InvalidModel, "its location {location:?} is outside the model's folder, which is not allowed");
    if !Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Err(outside());
    }
    let folder = |file: &Path| file.parent().unwrap_or(file).canonicalize().map_err(Error::io(file));
    let model = std::path::absolute(model).map_err(Error::io(model))?;
    let folders = [folder(&model)?, folder(&model.canonicalize().map_err(Error::io(&model))?)?];
    let found = folders[0].join(location).canonicalize().or_else(|_| folders[1].join(location).canonicalize());
    let path = found.map_err(|cause| Error::MissingWeights { location: location.into(), cause })?;
    if !folders.iter().any(|folder| path.starts_with(folder)) {
        return Err(outside());
    }
    ensure!(path.is_file(), InvalidModel, "its location {location:?} is not a plain file");
    Ok(path)
}
