//! The process's worker threads.
//!
//! A caller posts an offer in the mailbox of each idle worker that it wants, and starts on the tasks itself.
//! When they run out it withdraws the offers that nobody took, so a sleeping worker never delays it.

use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::default_count;
use super::job::Job;

const MAX_WORKERS: usize = 511;
/// How long the workers together may spin after a run before they sleep.
const IDLE_SPIN: Duration = Duration::from_micros(800);
/// How long each worker may spin within a run.
const AWAKE_SPIN: Duration = Duration::from_millis(3);
/// Spins between looks at the clock, and between chances for other threads to have the core.
const SPINS_PER_YIELD: usize = 512;

static POOL: AtomicPtr<Pool> = AtomicPtr::new(null_mut());

/// Runs `task` for each index below `tasks` on up to `threads` threads.
pub(super) fn run(threads: usize, tasks: u32, task: &(dyn Fn(usize) + Sync)) {
    let pool = Pool::get();
    let seats = threads.min(MAX_WORKERS + 1);
    let mut job = Job::new(seats, tasks, task);
    let offers: SmallVec<[_; 8]> = (1..seats).map(|seat| Offer { job: &job, seat }).collect();
    let mut hired = SmallVec::<[&Worker; 8]>::with_capacity(offers.len());
    let mut candidates = (0..offers.len().max(default_count() - 1)).map_while(|index| pool.worker(index));
    hired.extend(offers.iter().map_while(|offer| candidates.find(|worker| worker.post(offer))));
    job.work(0);
    for (worker, offer) in hired.iter().zip(&offers) {
        worker.withdraw(offer);
    }
    drop(offers);
    job.finish();
}

/// Keeps workers spinning between parallel loops until it is dropped. See [`stay_awake`].
#[must_use]
pub struct Awake(&'static Pool);

/// Marks a run of many kernels, so that workers do not fall asleep during its single-threaded steps.
pub fn stay_awake() -> Awake {
    let pool = Pool::get();
    pool.runs.fetch_add(1, Relaxed);
    Awake(pool)
}

impl Drop for Awake {
    fn drop(&mut self) {
        self.0.runs.fetch_sub(1, Relaxed);
    }
}

/// A place in a job. Its address leaves the lowest bit free to mark it as taken.
struct Offer<'a> {
    job: &'a Job<'a>,
    seat: usize,
}

impl Offer<'_> {
    fn address(&self) -> *mut () {
        std::ptr::from_ref(self).cast_mut().cast()
    }
}

fn taken(offer: *mut ()) -> *mut () {
    offer.map_addr(|address| address | 1)
}

struct Pool {
    workers: Box<[OnceLock<&'static Worker>]>,
    started: AtomicUsize,
    starting: Mutex<()>,
    runs: AtomicUsize,
}

impl Pool {
    fn get() -> &'static Self {
        let mut pool = POOL.load(Acquire);
        if pool.is_null() {
            forget_pool_after_fork();
            let workers = (0..MAX_WORKERS).map(|_| OnceLock::new()).collect();
            let fresh = Self { workers, started: 0.into(), starting: Mutex::new(()), runs: 0.into() };
            let fresh = Box::into_raw(Box::new(fresh));
            pool = POOL.compare_exchange(pool, fresh, AcqRel, Acquire).err().unwrap_or(fresh);
        }
        // SAFETY: pools are never freed.
        unsafe { &*pool }
    }

    /// Worker `index`, started on first use, unless the system refuses another thread.
    fn worker(&'static self, index: usize) -> Option<&'static Worker> {
        let slot = self.workers.get(index)?;
        slot.get().copied().or_else(|| self.start(slot))
    }

    #[cold]
    fn start(&'static self, slot: &'static OnceLock<&'static Worker>) -> Option<&'static Worker> {
        let _alone = self.starting.lock();
        if slot.get().is_none() {
            let builder = thread::Builder::new().name("saltus".into());
            let thread = builder.spawn(move || slot.wait().serve(self)).ok()?.thread().clone();
            slot.get_or_init(|| {
                Box::leak(Box::new(Worker { mailbox: null_mut::<()>().into(), asleep: false.into(), thread }))
            });
            self.started.fetch_add(1, Relaxed);
        }
        slot.get().copied()
    }

    fn spin_limit(&self) -> Duration {
        if self.runs.load(Relaxed) > 0 { AWAKE_SPIN } else { IDLE_SPIN / self.started.load(Relaxed).max(1) as u32 }
    }
}

/// A forked child inherits the pool but none of its threads, so it has to start a new one.
fn forget_pool_after_fork() {
    #[cfg(unix)]
    {
        extern "C" fn forget() {
            POOL.store(null_mut(), Relaxed);
        }
        // SAFETY: the handler only stores to an atomic, which a forked child may do.
        unsafe { libc::pthread_atfork(None, None, Some(forget)) };
    }
}

#[repr(align(128))]
struct Worker {
    /// Null when idle, else the address of an [`Offer`], marked by [`taken`] while the worker uses it.
    mailbox: AtomicPtr<()>,
    asleep: AtomicBool,
    thread: Thread,
}

impl Worker {
    fn post(&self, offer: &Offer) -> bool {
        let posted = self.mailbox.compare_exchange(null_mut(), offer.address(), SeqCst, Relaxed).is_ok();
        if posted && self.asleep.load(SeqCst) && self.asleep.swap(false, SeqCst) {
            self.thread.unpark();
        }
        posted
    }

    /// Returns once the worker is done with `offer` or can no longer take it.
    fn withdraw(&self, offer: &Offer) {
        let offer = offer.address();
        if self.mailbox.load(Acquire) == offer {
            _ = self.mailbox.compare_exchange(offer, null_mut(), Acquire, Acquire);
        }
        while !spin_until(|| self.mailbox.load(Acquire) != taken(offer)) {
            thread::yield_now();
        }
    }

    fn serve(&self, pool: &Pool) {
        loop {
            let offer = self.wait_for_offer(pool);
            if let Ok(offer) = self.mailbox.compare_exchange(offer, taken(offer), Acquire, Relaxed) {
                // SAFETY: the caller keeps an offer and its job alive for as long as the mailbox marks it as taken.
                let Offer { job, seat } = unsafe { offer.cast::<Offer>().read() };
                job.work(seat);
                self.mailbox.store(null_mut(), Release);
            }
        }
    }

    fn wait_for_offer(&self, pool: &Pool) -> *mut () {
        let mut idle_since = None;
        let mut offer = null_mut();
        while !spin_until(|| {
            offer = self.mailbox.load(Relaxed);
            !offer.is_null()
        }) {
            if idle_since.get_or_insert_with(Instant::now).elapsed() < pool.spin_limit() {
                thread::yield_now();
            } else {
                self.sleep();
                idle_since = None;
            }
        }
        offer
    }

    fn sleep(&self) {
        self.asleep.store(true, SeqCst);
        if self.mailbox.load(SeqCst).is_null() {
            thread::park();
        }
        self.asleep.store(false, SeqCst);
    }
}

/// Spins for a few microseconds, and tells whether `ready` came true.
fn spin_until(mut ready: impl FnMut() -> bool) -> bool {
    for _ in 0..SPINS_PER_YIELD {
        if ready() {
            return true;
        }
        std::hint::spin_loop();
    }
    false
}
