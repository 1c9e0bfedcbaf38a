//! Naming the files of results.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

const LONGEST_NAME: usize = 200;

/// Hands out paths that stay inside one folder and never collide, whatever names a model or a user supplies.
pub struct OutputFolder {
    folder: PathBuf,
    /// In lower case, since some file systems ignore case.
    taken: HashSet<String>,
}

impl OutputFolder {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), taken: HashSet::new() }
    }

    /// Keeps a file from being overwritten, if it is in the folder.
    #[cfg(feature = "pictures")]
    pub fn protect(&mut self, file: &Path) {
        let Some(name) = file.file_name() else { return };
        if self.folder.join(name).canonicalize().is_ok_and(|twin| file.canonicalize().is_ok_and(|file| file == twin)) {
            self.taken.insert(name.to_string_lossy().to_lowercase());
        }
    }

    /// A path as close to `name.extension` as is safe.
    pub fn claim(&mut self, name: &str, extension: &str) -> PathBuf {
        let stem = name.replace(|c: char| c.is_control() || "/\\:*?\"<>|".contains(c), "_");
        let stem = stem[..stem.floor_char_boundary(LONGEST_NAME)].trim_start_matches('.');
        let stem = if stem.is_empty() { "output" } else { stem };
        let candidates = (2..).map(|copy| format!("{stem}-{copy}.{extension}"));
        let mut candidates = [format!("{stem}.{extension}")].into_iter().chain(candidates);
        self.folder.join(candidates.find(|name| self.taken.insert(name.to_lowercase())).expect("they never end"))
    }
}
