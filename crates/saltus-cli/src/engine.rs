//! Finding a model, and the options for loading it.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use saltus::{Device, SessionOptions};

/// The model's name in a folder of ONNX's test layout.
pub const MODEL_FILE: &str = "model.onnx";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Precision {
    /// float32 throughout
    Full,
    /// Narrower products where they are faster, at a relative error near 1e-3
    Fast,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Engine")]
pub struct Engine {
    /// Where to run: cpu, cuda or cuda:N
    #[arg(short, long, default_value = "cpu", value_parser = parse_device)]
    device: Device,
    /// The most threads to use [default: the CPUs that the process may use]
    #[arg(short, long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// The arithmetic of products and convolutions
    #[arg(long, value_enum, default_value = "full")]
    pub precision: Precision,
    /// Run the graph as it is written, to check a result
    #[arg(long)]
    no_rewrites: bool,
    /// The most memory that one tensor, or all intermediate results, may take
    #[arg(long, value_name = "MB")]
    memory_limit: Option<usize>,
}

fn parse_device(text: &str) -> Result<Device> {
    let gpu = || text.strip_prefix("cuda:")?.parse().ok().map(Device::Cuda);
    match text {
        "cpu" => Ok(Device::Cpu),
        "cuda" => Ok(Device::Cuda(0)),
        _ => gpu().context("expected cpu, cuda or cuda:N"),
    }
}

impl Engine {
    pub fn options(&self) -> Result<SessionOptions> {
        let options = SessionOptions::new()
            .threads(self.threads.map_or(0, NonZeroUsize::get))
            .precision(match self.precision {
                Precision::Full => saltus::Precision::Full,
                Precision::Fast => saltus::Precision::Fast,
            })
            .rewrites(!self.no_rewrites)
            .memory_limit(self.memory_limit.map_or(usize::MAX, |megabytes| megabytes.saturating_mul(1_000_000)));
        match self.device {
            Device::Cpu => Ok(options),
            #[cfg(feature = "cuda")]
            Device::Cuda(ordinal) => Ok(options.device(saltus_cuda::Cuda::new(ordinal)?)),
            other => bail!("this saltus was built without support for {other}"),
        }
    }

    pub fn with_precision(&self, precision: Precision) -> Self {
        Self { precision, ..self.clone() }
    }
}

/// The file of the model that the user named.
pub fn locate(model: &Path) -> Result<PathBuf> {
    if let Some(name) = model.to_str().and_then(|name| name.strip_prefix("hf:")) {
        #[cfg(feature = "hub")]
        return crate::hub::fetch(name);
        #[cfg(not(feature = "hub"))]
        bail!("cannot fetch {name}: this saltus was built without its `hub` feature");
    }
    if !model.is_dir() {
        return Ok(model.into());
    }
    let file = model.join(MODEL_FILE);
    ensure!(file.exists(), "{} is a folder with no {MODEL_FILE}: name the model's file", model.display());
    Ok(file)
}
