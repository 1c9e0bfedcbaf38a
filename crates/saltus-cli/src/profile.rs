//! Where a run's time goes.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::Result;
use saltus::Session;
use saltus::runtime::{Action, StepReport};
use saltus::shape::Fact;
use serde_json::{Value as Json, json};

use crate::feed::Feed;
use crate::listing::how_it_runs;
use crate::text::{Table, counted, duration, joined, milliseconds, shortened};

const MOST_RUNS: usize = 200;

/// The steps that do work in a run, each with its median time.
pub struct Profile {
    steps: Vec<StepReport>,
    arena_bytes: usize,
}

#[derive(Default)]
struct Total {
    steps: usize,
    time: Duration,
    flops: u64,
}

impl Total {
    fn add(&mut self, step: &StepReport) {
        *self = Self { steps: self.steps + 1, time: self.time + step.time, flops: self.flops + step.flops };
    }
}

fn gigaflops(flops: u64, time: Duration) -> Option<f64> {
    (flops > 0 && !time.is_zero()).then(|| flops as f64 / time.as_secs_f64() / 1e9)
}

fn shapes(values: &[(usize, Fact)]) -> String {
    let shape = |(_, fact): &(usize, Fact)| match fact.sizes() {
        Some(sizes) if !sizes.is_empty() => sizes.iter().map(usize::to_string).collect::<Vec<_>>().join("x"),
        Some(_) => "scalar".into(),
        None => fact.to_string(),
    };
    joined(values.iter().map(shape))
}

impl Profile {
    pub fn measure(session: &Session, feed: &Feed, budget: Duration) -> Result<Self> {
        let started = Instant::now();
        let mut report = session.profile(feed.inputs())?;
        let mut times: Vec<_> = report.steps.iter().map(|step| vec![step.time]).collect();
        for _ in (1..MOST_RUNS).take_while(|_| started.elapsed() < budget) {
            session
                .profile(feed.inputs())?
                .steps
                .iter()
                .zip(&mut times)
                .for_each(|(step, times)| times.push(step.time));
        }
        for (step, mut times) in report.steps.iter_mut().zip(times) {
            times.sort();
            step.time = times[times.len() / 2];
        }
        report.steps.retain(|step| matches!(step.action, Action::Compute | Action::Late) || step.copies > 0);
        Ok(Self { steps: report.steps, arena_bytes: report.arena_bytes })
    }

    fn total(&self) -> Total {
        let mut total = Total::default();
        self.steps.iter().for_each(|step| total.add(step));
        total
    }

    /// Slowest first.
    fn by_operator(&self) -> Vec<(&str, Total)> {
        let mut totals = BTreeMap::<_, Total>::new();
        self.steps.iter().for_each(|step| totals.entry(step.operator.as_str()).or_default().add(step));
        let mut totals: Vec<_> = totals.into_iter().collect();
        totals.sort_by_key(|(_, total)| std::cmp::Reverse(total.time));
        totals
    }

    /// Every step in order, or the `slowest` ones, then the totals.
    pub fn write(&self, out: &mut dyn Write, slowest: Option<usize>) -> io::Result<()> {
        let total = self.total();
        let share =
            |time: Duration| format!("{:.1}%", 100.0 * time.as_secs_f64() / total.time.as_secs_f64().max(1e-12));
        let rate = |flops, time| gigaflops(flops, time).map_or_else(String::new, |rate| format!("{rate:.1}"));
        let mut steps: Vec<_> = self.steps.iter().collect();
        if let Some(count) = slowest {
            steps.sort_by_key(|step| std::cmp::Reverse(step.time));
            steps.truncate(count);
        }
        let mut table = Table::new(">>><<<<");
        table.row(&[&"time", &"share", &"GFLOP/s", &"operator", &"shapes", &"kernel", &"node"]);
        for step in steps {
            let flow = format!("{} → {}", shortened(&shapes(&step.inputs), 36), shortened(&shapes(&step.outputs), 17));
            let (time, speed) = (duration(step.time), rate(step.flops, step.time));
            table.row(&[&time, &share(step.time), &speed, &step.operator, &flow, &how_it_runs(step), &step.name]);
        }
        writeln!(out, "\nSteps")?;
        table.write(out)?;
        let mut table = Table::new(">>><>");
        table.row(&[&"time", &"share", &"GFLOP/s", &"operator", &"steps"]);
        for (operator, part) in self.by_operator().iter().chain([&("all", self.total())]) {
            table.row(&[&duration(part.time), &share(part.time), &rate(part.flops, part.time), operator, &part.steps]);
        }
        writeln!(out, "\nOperators")?;
        table.write(out)?;
        let copies = counted(self.steps.iter().map(|step| step.copies).sum(), "input");
        writeln!(out, "\nThe arena takes {}; {copies} copied for layout.", crate::text::bytes(self.arena_bytes))
    }

    pub fn to_json(&self) -> Json {
        let total = self.total().time.as_secs_f64();
        let types = |values: &[(usize, Fact)]| -> Json { values.iter().map(|(_, fact)| fact.to_string()).collect() };
        let step = |step: &StepReport| {
            json!({
                "name": step.name,
                "operator": step.operator,
                "kernel": step.kernel,
                "device": step.device.to_string(),
                "inputs": types(&step.inputs),
                "outputs": types(&step.outputs),
                "copies": step.copies,
                "ms": milliseconds(step.time),
                "share": step.time.as_secs_f64() / total,
                "gflops": gigaflops(step.flops, step.time),
            })
        };
        let operator = |(operator, part): &(&str, Total)| json!({"operator": operator, "steps": part.steps, "ms": milliseconds(part.time)});
        json!({
            "arena_bytes": self.arena_bytes,
            "steps": self.steps.iter().map(step).collect::<Json>(),
            "operators": self.by_operator().iter().map(operator).collect::<Json>(),
        })
    }

    /// The steps end to end, in the Trace Event format that Perfetto opens.
    pub fn to_trace(&self) -> Json {
        let mut clock = 0.0;
        let event = |step: &StepReport| {
            let (start, length) = (clock, step.time.as_secs_f64() * 1e6);
            clock += length;
            json!({
                "name": step.operator, "cat": "step", "ph": "X", "pid": 1, "tid": 1, "ts": start, "dur": length,
                "args": {
                    "node": step.name,
                    "kernel": how_it_runs(step),
                    "inputs": shapes(&step.inputs),
                    "outputs": shapes(&step.outputs),
                    "GFLOP/s": gigaflops(step.flops, step.time),
                },
            })
        };
        json!({"traceEvents": self.steps.iter().map(event).collect::<Json>()})
    }
}
