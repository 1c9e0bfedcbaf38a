//! `saltus test`.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueHint;
use saltus::{DType, Port, Session, SessionOptions};

use crate::compare::relative_error;
use crate::engine::{Engine, MODEL_FILE, Precision};
use crate::feed::{Feed, data_set};
use crate::text::{counted, inert, named};

/// Check models against the expected outputs in ONNX's test layout
///
/// A folder holds model.onnx and folders test_data_set_N of input_N.pb and output_N.pb. The error of a floating-point
/// output is relative: the larger of its errors in the 2-norm and the maximum norm. All else must be equal.
#[derive(clap::Args)]
pub struct Args {
    /// A model's folder, or a folder of those
    #[arg(required = true, value_name = "DIR", value_hint = ValueHint::DirPath)]
    folders: Vec<PathBuf>,
    /// The largest relative error that passes [default: 1e-3; 2e-2 for 16-bit outputs; 5e-2 at fast precision]
    #[arg(long, visible_alias = "rtol", value_name = "ERROR", value_parser = parse_tolerance)]
    tolerance: Option<f64>,
    /// A difference in an element that is not counted
    #[arg(long, default_value = "1e-6", value_name = "DIFFERENCE", value_parser = parse_tolerance)]
    atol: f64,
    #[command(flatten)]
    engine: Engine,
}

fn parse_tolerance(text: &str) -> Result<f64> {
    text.parse().ok().filter(|tolerance| *tolerance >= 0.0).context("expected a number from 0 up, such as 1e-4")
}

impl Args {
    pub fn execute(self, out: &mut dyn Write) -> Result<()> {
        let options = self.engine.options()?;
        let (mut passed, mut failed) = (0, 0);
        let mut record = |path: &Path, result: Result<f64>| {
            *if result.is_ok() { &mut passed } else { &mut failed } += 1;
            match result {
                Ok(error) => writeln!(out, "ok    {}: error {error:.1e}", inert(path.display())),
                Err(cause) => writeln!(out, "FAIL  {}", inert(format_args!("{}: {cause:#}", path.display()))),
            }
        };
        for case in self.folders.iter().map(|folder| cases(folder)).collect::<Result<Vec<_>>>()?.concat() {
            match open(&case, &options) {
                Ok((session, sets)) => sets.iter().try_for_each(|set| record(set, self.check(&session, set)))?,
                Err(cause) => record(&case, Err(cause))?,
            }
        }
        writeln!(out, "{passed} passed, {failed} failed")?;
        ensure!(failed == 0, "{} failed", counted(failed, "check"));
        Ok(())
    }

    /// The worst error among the outputs, if each is within its tolerance.
    fn check(&self, session: &Session, set: &Path) -> Result<f64> {
        let files = data_set::numbered(set, "output_")?;
        ensure!(!files.is_empty(), "it has no file output_0.pb");
        let mut feed = Feed::new(session);
        feed.add_data_set(set)?;
        let outputs = session.run(feed.inputs())?;
        files.iter().enumerate().try_fold(0.0, |worst, (position, file)| {
            let in_order = session.outputs().get(position);
            let (name, expected) = data_set::read_value(fs::read(file)?, in_order).with_context(named(file))?;
            let port = session.output_index(&name).ok().map(|index| &session.outputs()[index]).or(in_order);
            let port = port.with_context(|| format!("the model has no output for {}", file.display()))?;
            let (name, limit) = (&port.name, self.tolerance(port));
            let error =
                relative_error(outputs.get(name)?, &expected, self.atol).with_context(|| format!("output {name:?}"))?;
            ensure!(error <= limit, "output {name:?}: error {error:.1e} is over the tolerance of {limit:e}");
            Ok(error.max(worst))
        })
    }

    fn tolerance(&self, port: &Port) -> f64 {
        self.tolerance.unwrap_or(match (self.engine.precision, port.dtype) {
            (Precision::Fast, _) => 5e-2,
            (Precision::Full, DType::F16 | DType::BF16) => 2e-2,
            (Precision::Full, _) => 1e-3,
        })
    }
}

fn open(case: &Path, options: &SessionOptions) -> Result<(Session, Vec<PathBuf>)> {
    let sets = data_set::all(case)?;
    ensure!(!sets.is_empty(), "it has no folder test_data_set_0");
    Ok((options.load(case.join(MODEL_FILE))?, sets))
}

/// The folder itself if it holds a model, or else those of its folders that do.
fn cases(folder: &Path) -> Result<Vec<PathBuf>> {
    if folder.join(MODEL_FILE).exists() {
        return Ok(vec![folder.into()]);
    }
    ensure!(
        !folder.is_file(),
        "{} is a file: give a folder that holds {MODEL_FILE} and test_data_set_0",
        folder.display()
    );
    let entries = fs::read_dir(folder).with_context(named(folder))?;
    let mut cases: Vec<_> =
        entries.flatten().map(|entry| entry.path()).filter(|case| case.join(MODEL_FILE).exists()).collect();
    ensure!(!cases.is_empty(), "neither {} nor a folder in it holds a {MODEL_FILE}", folder.display());
    cases.sort();
    Ok(cases)
}
