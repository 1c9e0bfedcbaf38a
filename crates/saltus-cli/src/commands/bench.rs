//! `saltus bench`.

use std::ffi::OsString;
use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::ValueHint;
use saltus::{Device, Outputs, Session};
use serde_json::{Value as Json, json};

use crate::compare::{relative_error, type_of};
use crate::engine::{Engine, Precision, locate};
use crate::feed::{Feed, Pixels, Sizes, data_set};
use crate::profile::Profile;
use crate::text::{Table, counted, duration, milliseconds, named};

/// Two precisions take turns this often, so that drift in the machine's speed hits both alike.
const ROUNDS: u32 = 4;
const LISTED: usize = 6;

/// Time a model, and show where the time goes
#[derive(clap::Args)]
#[command(after_help = "Examples:
  saltus bench model.onnx --dim batch=8
  saltus bench model.onnx --profile --trace trace.json
  saltus bench model.onnx photo.jpg --precision fast     both precisions' time, and their difference")]
pub struct Args {
    /// An ONNX file, hf:OWNER/REPO/FILE, or a folder in ONNX's test layout, whose first data set is then the input
    #[arg(value_hint = ValueHint::AnyPath)]
    model: PathBuf,
    /// Inputs as for `run`; those left out are made up
    #[arg(value_name = "[NAME=]FILE", value_hint = ValueHint::AnyPath)]
    inputs: Vec<OsString>,
    /// How long to keep running
    #[arg(short, long, default_value = "2", value_parser = parse_seconds)]
    seconds: Duration,
    /// Add each step's time, share, GFLOP/s and kernel, and totals by operator
    #[arg(short, long)]
    profile: bool,
    /// List only the N slowest steps; implies --profile
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Write the profile as a trace that ui.perfetto.dev opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sizes: Sizes,
    #[command(flatten)]
    pixels: Pixels,
    #[command(flatten)]
    engine: Engine,
}

fn parse_seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

/// The times of a session's runs.
#[derive(Default)]
struct Times(Vec<Duration>);

impl Times {
    fn gather(&mut self, session: &Session, feed: &Feed, budget: Duration) -> Result<()> {
        let began = Instant::now();
        loop {
            let started = Instant::now();
            session.run(feed.inputs())?;
            self.0.push(started.elapsed());
            if began.elapsed() >= budget {
                self.0.sort();
                return Ok(());
            }
        }
    }

    fn percentile(&self, percent: usize) -> Duration {
        self.0[(self.0.len() - 1) * percent / 100]
    }

    fn describe(&self) -> String {
        let [least, median, slow] = [0, 50, 90].map(|percent| duration(self.percentile(percent)));
        format!("{median} median, {least} least, {slow} at the 90th percentile, of {}", counted(self.0.len(), "run"))
    }

    fn to_json(&self) -> Json {
        let [min, median, p90] = [0, 50, 90].map(|percent| milliseconds(self.percentile(percent)));
        json!({"runs": self.0.len(), "min_ms": min, "median_ms": median, "p90_ms": p90})
    }
}

/// The same model at full precision, to set beside the fast one.
struct Baseline {
    session: Session,
    times: Times,
    /// Each output's relative difference, or how else it differs.
    differences: Vec<(String, Result<f64>)>,
}

impl Baseline {
    fn new(session: Session, feed: &Feed, fast: &Outputs) -> Result<Self> {
        let full = session.run(feed.inputs())?;
        let pairs = fast.iter().zip(full.iter());
        let differences =
            pairs.map(|((name, fast), (_, full))| (name.into(), relative_error(fast, full, 0.0))).collect();
        Ok(Self { session, times: Times::default(), differences })
    }

    fn speed_up(&self, fast: &Times) -> f64 {
        self.times.percentile(50).div_duration_f64(fast.percentile(50))
    }
}

struct Measurement<'a> {
    session: &'a Session,
    feed: &'a Feed<'a>,
    load: Duration,
    first_run: Duration,
    times: Times,
    baseline: Option<Baseline>,
}

impl Args {
    pub fn execute(self, out: &mut dyn Write) -> Result<()> {
        let file = locate(&self.model)?;
        let started = Instant::now();
        let session = &self.engine.options()?.load(&file)?;
        let load = started.elapsed();
        let feed = &self.feed(session)?;
        let started = Instant::now();
        let outputs = session.run(feed.inputs())?;
        let first_run = started.elapsed();
        let mut baseline = match self.engine.precision {
            Precision::Full => None,
            Precision::Fast => Some(Baseline::new(
                self.engine.with_precision(Precision::Full).options()?.load(&file)?,
                feed,
                &outputs,
            )?),
        };
        let mut times = Times::default();
        for _ in 0..ROUNDS {
            times.gather(session, feed, self.seconds / ROUNDS)?;
            if let Some(full) = &mut baseline {
                full.times.gather(&full.session, feed, self.seconds / ROUNDS)?;
            }
        }
        let measurement = Measurement { session, feed, load, first_run, times, baseline };
        let shows_profile = self.profile || self.top.is_some();
        let profile =
            (shows_profile || self.trace.is_some()).then(|| Profile::measure(session, feed, self.seconds / 2));
        let profile = profile.transpose()?;
        if let (Some(path), Some(profile)) = (&self.trace, &profile) {
            fs::write(path, profile.to_trace().to_string()).with_context(named(path))?;
        }
        let profile = profile.filter(|_| shows_profile);
        if self.json {
            let mut all = measurement.to_json();
            all["profile"] = profile.as_ref().map(Profile::to_json).into();
            return Ok(writeln!(out, "{all:#}")?);
        }
        measurement.write(out)?;
        Ok(profile.map_or(Ok(()), |profile| profile.write(out, self.top))?)
    }

    fn feed<'a>(&self, session: &'a Session) -> Result<Feed<'a>> {
        let mut feed = Feed::read(session, &self.inputs, &self.pixels)?;
        if self.inputs.is_empty()
            && self.sizes.is_empty()
            && self.model.is_dir()
            && let Some(first) = data_set::all(&self.model)?.first()
        {
            feed.add_data_set(first).with_context(named(first))?;
        }
        feed.invent_rest(&self.sizes)?;
        Ok(feed)
    }
}

impl Measurement<'_> {
    fn device(&self) -> Device {
        self.session.backend().map_or(Device::Cpu, |backend| backend.device())
    }

    fn write(&self, out: &mut dyn Write) -> Result<()> {
        let mut table = Table::new("<<");
        let inputs = self.feed.iter().map(|(name, value)| format!("{name}: {}", type_of(value)));
        list(&mut table, "input", inputs.collect());
        let cpu = self.session.cpu();
        table.row(&[&"engine", &format!("{}; {}, {}", self.device(), cpu.isa, counted(cpu.threads, "thread"))]);
        table.row(&[
            &"start",
            &format!("{} to load, {} for the first run", duration(self.load), duration(self.first_run)),
        ]);
        let Some(full) = &self.baseline else {
            table.row(&[&"latency", &self.times.describe()]);
            return Ok(table.write(out)?);
        };
        table.row(&[&"full precision", &full.times.describe()]);
        table.row(&[&"fast precision", &self.times.describe()]);
        table.row(&[&"speed-up", &format!("{:.2}x", full.speed_up(&self.times))]);
        let differences = full.differences.iter().map(|(name, difference)| match difference {
            Ok(relative) => format!("{name}: {relative:.1e} relative"),
            Err(how) => format!("{name}: {how}"),
        });
        list(&mut table, "difference", differences.collect());
        Ok(table.write(out)?)
    }

    fn to_json(&self) -> Json {
        let baseline = |full: &Baseline| {
            let difference = |(name, difference): &(String, Result<f64>)| {
                let (relative, mismatch) = (difference.as_ref().ok(), difference.as_ref().err().map(|e| e.to_string()));
                json!({"output": name, "relative": relative, "mismatch": mismatch})
            };
            let differences: Json = full.differences.iter().map(difference).collect();
            json!({"latency": full.times.to_json(), "speed_up": full.speed_up(&self.times), "differences": differences})
        };
        json!({
            "inputs": self.feed.iter().map(|(name, value)| json!({"name": name, "type": type_of(value)})).collect::<Json>(),
            "device": self.device().to_string(),
            "isa": self.session.cpu().isa.to_string(),
            "threads": self.session.cpu().threads,
            "load_ms": milliseconds(self.load),
            "first_run_ms": milliseconds(self.first_run),
            "latency": self.times.to_json(),
            "full_precision": self.baseline.as_ref().map(baseline),
        })
    }
}

/// A language model has dozens of inputs and outputs, which would bury the result.
fn list(table: &mut Table, title: &str, lines: Vec<String>) {
    lines.iter().take(LISTED).for_each(|line| table.row(&[&title, line]));
    if lines.len() > LISTED {
        table.row(&[&"", &format!("and {} more", lines.len() - LISTED)]);
    }
}
