//! CUDA graphs: many kernels in one launch.

use std::panic::{self, AssertUnwindSafe};
use std::ptr;
use std::time::{Duration, Instant};

use cudarc::driver::sys;
use saltus::Result;
use saltus::graph::Recording;

use super::{Current, Gpu, check, fetch};

/// Captured work, ready to launch.
pub struct Graph {
    gpu: &'static Gpu,
    handle: sys::CUgraphExec,
}

// SAFETY: the driver's handles work on any thread.
unsafe impl Send for Graph {}

impl Gpu {
    /// Captures what `work` queues, without running it.
    pub fn capture(&'static self, work: &mut dyn FnMut() -> Result<()>) -> Result<Graph> {
        let (capturing, stream) = ("capture a graph", self.stream()?);
        // SAFETY: the stream is alive, and only this thread uses it.
        let began =
            unsafe { sys::cuStreamBeginCapture_v2(stream, sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED) };
        check(capturing, began)?;
        // The capture must end whatever happens, or the stream is of no further use.
        let outcome = panic::catch_unwind(AssertUnwindSafe(work));
        let (queued, mut captured) = (self.stream(), ptr::null_mut());
        // SAFETY: the capture was begun, and the captured graph is destroyed only once it has been copied.
        let graph = unsafe {
            check(capturing, sys::cuStreamEndCapture(stream, &mut captured)).and_then(|()| {
                let handle = fetch(capturing, |handle| sys::cuGraphInstantiateWithFlags(handle, captured, 0));
                sys::cuGraphDestroy(captured);
                Ok(Graph { gpu: self, handle: handle? })
            })
        };
        outcome.unwrap_or_else(|payload| panic::resume_unwind(payload)).and(queued).and(graph)
    }

    /// The time that `work` takes in a graph. It runs several times over.
    pub fn time(&'static self, work: &dyn Fn() -> Result<()>) -> Result<Duration> {
        /// Enough work to dwarf the launch of the graph and the wait for it.
        const LONG_ENOUGH: Duration = Duration::from_micros(400);
        const REPEATS: u32 = 8;
        // Libraries set themselves up on a first call, in ways that a capture may not allow.
        work()?;
        let graph = self.capture(&mut || (0..REPEATS).try_for_each(|_| work()))?;
        let launch = || {
            self.wait()?;
            let started = Instant::now();
            graph.replay().and_then(|()| self.wait()).map(|()| started.elapsed())
        };
        let mut best = launch()?.min(launch()?);
        if best < LONG_ENOUGH {
            best = best.min(launch()?).min(launch()?);
        }
        Ok(best / REPEATS)
    }
}

impl Recording for Graph {
    fn replay(&self) -> Result<()> {
        // SAFETY: the graph and the stream are alive. Whoever recorded it keeps its operands in place.
        check("launch a graph", unsafe { sys::cuGraphLaunch(self.handle, self.gpu.stream()?) })
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        if let Ok(_current) = Current::new(self.gpu.context) {
            // SAFETY: the handle is not used again, and the driver lets a launch that is under way finish.
            unsafe { sys::cuGraphExecDestroy(self.handle) };
        }
    }
}
