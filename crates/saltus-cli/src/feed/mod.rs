//! The inputs of a run: read from files, or made up.

pub mod data_set;
mod invent;
pub mod npy;
#[cfg(feature = "pictures")]
pub mod picture;
mod pixels;
mod sizes;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use saltus::shape::Kind;
use saltus::{Cpu, DType, Input, Port, Session, Tensor, Value};

use crate::text::{joined, named, report};
pub use pixels::Pixels;
pub use sizes::Sizes;

/// Values for some of a model's inputs.
pub struct Feed<'a> {
    session: &'a Session,
    /// By position among the model's inputs.
    values: BTreeMap<usize, Value>,
    /// Whether an input came from a picture.
    pub has_picture: bool,
}

impl<'a> Feed<'a> {
    pub fn new(session: &'a Session) -> Self {
        Self { session, values: BTreeMap::new(), has_picture: false }
    }

    /// Reads arguments of the form `[NAME=]FILE`. Files without a name fill the remaining inputs in order.
    pub fn read(session: &'a Session, arguments: &[OsString], pixels: &Pixels) -> Result<Self> {
        let mut feed = Self::new(session);
        let mut files = arguments.iter().map(|argument| feed.parse(argument)).collect::<Result<Vec<_>>>()?;
        files.sort_by_key(|(index, _)| index.is_none());
        for (index, path) in files {
            feed.add_file(index, &path, pixels).with_context(named(&path))?;
        }
        ensure!(
            feed.has_picture || pixels.are_default(),
            "--mean, --std, --scale and --bgr are for pictures, and no input is one"
        );
        Ok(feed)
    }

    /// A name or a path may itself hold `=`, so the model's own names decide where to split.
    fn parse(&self, argument: &OsString) -> Result<(Option<usize>, PathBuf)> {
        let Some(text) = argument.to_str().filter(|text| text.contains('=') && !Path::new(text).exists()) else {
            return Ok((None, argument.into()));
        };
        let mut splits =
            text.match_indices('=').map(|(at, _)| (self.session.input_index(&text[..at]), &text[at + 1..]));
        let first = splits.next().expect("it holds a sign");
        let (index, path) = splits.rfind(|(index, _)| index.is_ok()).unwrap_or(first);
        Ok((Some(index?), path.into()))
    }

    fn add_file(&mut self, index: Option<usize>, path: &Path, pixels: &Pixels) -> Result<()> {
        if path.is_dir() {
            return self.add_data_set(path);
        }
        let bytes = fs::read(path)?;
        if npy::is_archive(&bytes) {
            return self.add_archive(index, npy::read_archive(&bytes)?);
        }
        if path.extension().is_some_and(|extension| extension == "pb") {
            return self.add_proto(index, bytes);
        }
        let index = index.map_or_else(|| self.next_open(), Ok)?;
        if npy::is_array(&bytes) {
            return self.set_array(index, npy::read(&bytes)?);
        }
        #[cfg(feature = "pictures")]
        if picture::is_picture(&bytes) {
            self.has_picture = true;
            let tensor = picture::as_input(&picture::decode(&bytes)?, &self.session.inputs()[index], pixels)?;
            return self.set(index, tensor.into());
        }
        ensure!(pixels.are_default(), "this is not a picture that can be read");
        bail!(
            "this is not a .npy, .npz or .pb file{}",
            if cfg!(feature = "pictures") { ", nor a PNG, JPEG, WebP or BMP picture" } else { "" }
        )
    }

    /// Adds the inputs in a `test_data_set_N` folder.
    pub fn add_data_set(&mut self, folder: &Path) -> Result<()> {
        for path in data_set::numbered(folder, "input_")? {
            self.add_proto(None, fs::read(&path)?)
                .with_context(named(Path::new(path.file_name().unwrap_or_default())))?;
        }
        Ok(())
    }

    fn add_proto(&mut self, index: Option<usize>, bytes: Vec<u8>) -> Result<()> {
        let fallback = index.map_or_else(|| self.next_open(), Ok);
        let port = fallback.as_ref().ok().map(|&index| &self.session.inputs()[index]);
        let (name, value) = data_set::read_value(bytes, port)?;
        let own = self.session.input_index(&name).ok().filter(|own| index.is_none() && !self.values.contains_key(own));
        self.set(own.map_or(fallback, Ok)?, value)
    }

    fn add_archive(&mut self, index: Option<usize>, arrays: Vec<(String, Tensor)>) -> Result<()> {
        let count = arrays.len();
        for (name, tensor) in arrays {
            let own = self.session.input_index(&name);
            match index {
                Some(index) if count == 1 || own.is_ok_and(|own| own == index) => self.set_array(index, tensor)?,
                Some(_) => {}
                None => match self.session.input_index(&name) {
                    // `numpy.savez` names the arrays that it is given without a name.
                    Err(_) if count == 1 || name.starts_with("arr_") => self.set_array(self.next_open()?, tensor)?,
                    own => self.set_array(own?, tensor)?,
                },
            }
        }
        Ok(())
    }

    fn open(&self) -> impl Iterator<Item = (usize, &'a Port)> {
        let ports = self.session.inputs().iter().enumerate();
        ports.filter(|(index, port)| port.default.is_none() && !self.values.contains_key(index))
    }

    /// Fails if an input that the model needs has no value.
    pub fn check_complete(&self) -> Result<()> {
        match self.open().find(|(_, port)| matches!(port.kind, Kind::Tensor | Kind::Sequence)) {
            Some((_, port)) => {
                bail!("input {:?} is missing: name a picture or an .npy file of {port} after the model", port.name)
            }
            None => Ok(()),
        }
    }

    fn next_open(&self) -> Result<usize> {
        let names =
            || joined(self.session.inputs().iter().filter(|port| port.default.is_none()).map(|port| &port.name));
        Ok(self.open().next().with_context(|| format!("no input is left for it; the model takes [{}]", names()))?.0)
    }

    fn set_array(&mut self, index: usize, tensor: Tensor) -> Result<()> {
        self.set(index, converted(tensor, &self.session.inputs()[index])?.into())
    }

    fn set(&mut self, index: usize, value: Value) -> Result<()> {
        let name = &self.session.inputs()[index].name;
        ensure!(self.values.insert(index, value).is_none(), "input {name:?} is given twice");
        Ok(())
    }

    /// Makes up every input that is still needed.
    pub fn invent_rest(&mut self, sizes: &Sizes) -> Result<()> {
        let needed: Vec<_> =
            self.open().filter(|(_, port)| matches!(port.kind, Kind::Tensor | Kind::Sequence)).collect();
        let shapes = sizes.resolve(self.session, needed.iter().map(|(_, port)| *port))?;
        for ((index, port), shape) in needed.into_iter().zip(shapes) {
            ensure!(port.kind == Kind::Tensor, "input {:?} is a sequence, which cannot be made up", port.name);
            let tensor = invent::tensor(port.dtype, &shape).with_context(|| format!("input {:?}", port.name))?;
            self.set(index, tensor.into())?;
        }
        Ok(())
    }

    /// Each input's name and value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.values.iter().map(|(&index, value)| (self.session.inputs()[index].name.as_str(), value))
    }

    /// The inputs, lent for one run.
    pub fn inputs(&self) -> impl Iterator<Item = (&str, Input<'_>)> {
        self.iter().map(|(name, value)| match value {
            Value::Tensor(tensor) => (name, tensor.into()),
            other => (name, other.clone().into()),
        })
    }
}

/// NumPy's default types are float64 and int64, so floats convert to floats, and integers where they fit exactly.
fn converted(tensor: Tensor, port: &Port) -> Result<Tensor> {
    let (from, to, name) = (tensor.dtype(), port.dtype, &port.name);
    if from == to {
        return Ok(tensor);
    }
    let (both_floats, both_integers) = (from.is_float() && to.is_float(), from.is_integer() && to.is_integer());
    if !both_floats && !both_integers {
        let remedy = if to == DType::String { "str".into() } else { format!("\"{to}\"") };
        bail!("input {name:?}: expected {port}, got {from}{:?}; save it after .astype({remedy})", tensor.shape());
    }
    let result = tensor.cast(to, Cpu::serial())?;
    let is_exact = || Ok::<_, anyhow::Error>(crate::compare::spelled(&result)? == crate::compare::spelled(&tensor)?);
    ensure!(both_floats || is_exact()?, "input {name:?} takes {to}, and some of these {from} values do not fit it");
    report("note", format_args!("input {name:?} was converted from {from} to {to}"));
    Ok(result)
}
