//! The settings of a session and of a run.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use saltus_kernels::{Cpu, Isa, threads};

use crate::graph::Backend;
use crate::ops::Operator;
use crate::tensor::system_memory;
use crate::{Device, Error, Model, Precision, Result, Session};

/// How to load a model.
///
/// ```no_run
/// let session = saltus::SessionOptions::new().threads(4).load("model.onnx")?;
/// # Ok::<(), saltus::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct SessionOptions {
    threads: usize,
    isa: Option<Isa>,
    operators: Vec<Operator>,
    pub(super) backend: Option<Arc<dyn Backend>>,
    pub(super) precision: Precision,
    pub(super) rewrites: bool,
    pub(super) memory_limit: usize,
}

impl Default for SessionOptions {
    fn default() -> Self {
        let (precision, memory_limit) = (Precision::Full, system_memory());
        Self { threads: 0, isa: None, operators: Vec::new(), backend: None, precision, rewrites: true, memory_limit }
    }
}

impl SessionOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most threads that one run uses. The default, 0, is the number of CPUs that the process may use.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// The instruction set. The default is the one that `SALTUS_ISA` names, or else the processor's best.
    pub fn isa(self, isa: Isa) -> Self {
        Self { isa: Some(isa), ..self }
    }

    /// Runs the model on an accelerator, such as `saltus_cuda::Cuda`. Operators that it lacks run on the CPU.
    pub fn device(self, backend: impl Into<Arc<dyn Backend>>) -> Self {
        Self { backend: Some(backend.into()), ..self }
    }

    /// The arithmetic of products and convolutions.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Whether the graph is rewritten for speed, as it is by default. Turn that off to check a result.
    pub fn rewrites(self, rewrites: bool) -> Self {
        Self { rewrites, ..self }
    }

    /// The most bytes that one tensor, or the arena of a run, may take. The default is the machine's memory.
    pub fn memory_limit(self, bytes: usize) -> Self {
        Self { memory_limit: bytes.min(system_memory()), ..self }
    }

    /// Registers a custom operator. It takes the place of a built-in one of the same name.
    pub fn operator(mut self, operator: Operator) -> Self {
        self.operators.push(operator);
        self
    }

    pub(super) fn cpu(&self) -> Result<Cpu> {
        let isa = self.isa.map_or_else(Isa::detect, Ok).map_err(Error::Options)?;
        ensure!(isa.is_supported(), Options, "this processor lacks the instruction set {isa}");
        Ok(Cpu { isa, threads: if self.threads == 0 { threads::default_count() } else { self.threads } })
    }

    /// Reads a model's file without compiling it.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Model> {
        Model::load(path.as_ref(), &self.operators, self.cpu()?)
    }

    /// Reads a model from memory without compiling it.
    pub fn read_bytes(&self, bytes: &[u8]) -> Result<Model> {
        Model::from_bytes(bytes, &self.operators, self.cpu()?)
    }

    /// Makes a session of a model's file.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Session> {
        self.compile(self.read(&path)?).map_err(|error| error.in_file(path.as_ref()))
    }

    /// Makes a session of a model in memory.
    pub fn load_bytes(&self, bytes: &[u8]) -> Result<Session> {
        self.compile(self.read_bytes(bytes)?)
    }

    /// Makes a session of a model that was read, or of a graph that was built by hand.
    pub fn compile(&self, model: impl Into<Model>) -> Result<Session> {
        Session::new(model.into(), self)
    }
}

/// Cancels runs from another thread. Clones share one flag.
#[derive(Clone, Debug, Default)]
pub struct CancelToken(Arc<AtomicBool>);

impl CancelToken {
    /// Makes every run that was given this token fail with [`Error::Cancelled`], at its next step.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Lets runs with this token go ahead again.
    pub fn reset(&self) {
        self.0.store(false, Ordering::Relaxed);
    }

    /// Whether it is cancelled.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// The settings of one run. The ways to end it early are looked at between steps, inside loops too, and leave
/// the session usable.
#[derive(Clone, Default)]
pub struct RunOptions<'a> {
    /// Ends the run when cancelled.
    pub cancel: Option<CancelToken>,
    /// Ends the run with [`Error::DeadlineExceeded`] when passed.
    pub deadline: Option<Instant>,
    /// Ends the run with [`Error::Cancelled`] when it returns `true`. It is called often, on the caller's thread.
    pub should_stop: Option<&'a dyn Fn() -> bool>,
    /// The device that outputs are delivered on: the CPU, or the session's accelerator.
    pub outputs_on: Device,
}

impl RunOptions<'_> {
    pub(super) fn can_interrupt(&self) -> bool {
        self.cancel.is_some() || self.deadline.is_some() || self.should_stop.is_some()
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.cancel.as_ref().is_some_and(CancelToken::is_cancelled) || self.should_stop.is_some_and(|stop| stop()) {
            return Err(Error::Cancelled);
        }
        if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            Err(Error::DeadlineExceeded)
        } else {
            Ok(())
        }
    }
}
