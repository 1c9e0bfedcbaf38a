//! Ending a run early: from another thread, or with Ctrl-C.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use pyo3::prelude::*;

/// The flag behind `RunOptions.terminate`.
#[pyclass(frozen, module = "saltus._native")]
#[derive(Default)]
pub struct CancelToken(pub saltus::CancelToken);

#[pymethods]
impl CancelToken {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    #[getter]
    fn cancelled(&self) -> bool {
        self.0.is_cancelled()
    }

    #[setter]
    fn set_cancelled(&self, cancelled: bool) {
        if cancelled { self.0.cancel() } else { self.0.reset() }
    }
}

/// Lets Python's signal handlers run now and then during a run that has released the interpreter.
#[derive(Default)]
pub struct Signals {
    steps: Cell<u32>,
    polled: Cell<Option<Instant>>,
    /// Handlers run on the main thread only, so other threads need not wait for the interpreter again.
    off_main_thread: Cell<bool>,
    raised: RefCell<Option<PyErr>>,
}

impl Signals {
    /// Reading the clock at every step would show in the time of a tiny model.
    const STEPS_PER_LOOK: u32 = 8;
    const INTERVAL: Duration = Duration::from_millis(100);

    /// Whether a handler has raised an exception.
    pub fn poll(&self) -> bool {
        self.steps.set(self.steps.get().wrapping_add(1));
        if !self.steps.get().is_multiple_of(Self::STEPS_PER_LOOK) || self.off_main_thread.get() {
            return false;
        }
        let now = Instant::now();
        match self.polled.get() {
            Some(polled) if now - polled < Self::INTERVAL => return false,
            Some(_) => *self.raised.borrow_mut() = Python::try_attach(|py| self.run_handlers(py).err()).flatten(),
            None => {}
        }
        self.polled.set(Some(now));
        self.raised.borrow().is_some()
    }

    fn run_handlers(&self, py: Python) -> PyResult<()> {
        py.check_signals()?;
        let threading = py.import("threading")?;
        let main = threading.call_method0("main_thread")?.getattr("ident")?;
        self.off_main_thread.set(threading.call_method0("get_ident")?.ne(main)?);
        Ok(())
    }

    /// The exception that a handler raised, if any.
    pub fn finish(self) -> PyResult<()> {
        self.raised.into_inner().map_or(Ok(()), Err)
    }
}
