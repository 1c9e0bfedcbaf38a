//! `saltus run`.

use std::ffi::OsString;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::ValueHint;
use saltus::{Outputs, Value};

use crate::classes::{Labels, Ranking, ranked};
use crate::compare::type_of;
use crate::engine::{Engine, locate};
use crate::feed::{Feed, Pixels, npy};
use crate::files::OutputFolder;
use crate::summary::summarize;
use crate::text::{Table, inert, named};

/// Run a model once, and summarise its outputs
#[derive(clap::Args)]
#[command(after_help = "Examples:
  saltus run model.onnx input.npy -o results
  saltus run model.onnx input_ids=ids.npy attention_mask=mask.npy
  saltus run resnet50.onnx photo.jpg --mean .485,.456,.406 --std .229,.224,.225 --labels names.txt")]
pub struct Args {
    /// An ONNX file, or hf:OWNER/REPO/FILE
    #[arg(value_hint = ValueHint::FilePath)]
    model: PathBuf,
    /// A .npy, .npz or .pb file, a picture, or a test_data_set folder. Without names, they go in order
    #[arg(value_name = "[NAME=]FILE", value_hint = ValueHint::AnyPath)]
    inputs: Vec<OsString>,
    /// Write each output to DIR/NAME.npy
    #[arg(short, long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    output: Option<PathBuf>,
    /// Class names: one on each line, or a JSON list, object or Hugging Face config.json
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// How many of the highest classes to print [default: 5, if there are labels or an input is a picture]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    #[command(flatten)]
    pixels: Pixels,
    #[command(flatten)]
    engine: Engine,
}

impl Args {
    pub fn execute(self, out: &mut dyn Write) -> Result<()> {
        let given_labels =
            self.labels.as_deref().map(|path| Labels::read(path).with_context(named(path))).transpose()?;
        let session = self.engine.options()?.load(locate(&self.model)?)?;
        let feed = Feed::read(&session, &self.inputs, &self.pixels)?;
        feed.check_complete()?;
        let outputs = session.run(feed.inputs())?;
        if let Some(folder) = &self.output {
            save(&outputs, folder)?;
        }
        if let Some(labels) = &given_labels {
            labels.check_fit(&outputs)?;
        }
        let labels = given_labels.or_else(|| Labels::of_model(session.metadata()));
        let top = self.top.or((labels.is_some() || feed.has_picture).then_some(5)).unwrap_or(0);
        let labels = labels.unwrap_or_default();
        for (name, value) in outputs.iter() {
            writeln!(out, "{}: {}", inert(name), type_of(value))?;
            match value {
                Value::Tensor(tensor) => {
                    summarize(tensor)?.iter().try_for_each(|line| writeln!(out, "  {}", inert(line)))?;
                    write_classes(out, &ranked(tensor, top)?, &labels)?;
                }
                Value::Sequence(sequence) => {
                    for (index, tensor) in sequence.tensors().iter().enumerate() {
                        let summary = summarize(tensor)?.join("; ");
                        writeln!(out, "  {index}: {:?} {}", tensor.shape(), inert(summary))?;
                    }
                }
                Value::None => {}
            }
        }
        Ok(())
    }
}

fn write_classes(out: &mut dyn Write, rows: &[Ranking], labels: &Labels) -> Result<()> {
    for (row, ranking) in rows.iter().enumerate() {
        let mut table = Table::new("><<");
        for &(class, probability) in &ranking.best {
            let share = format!("{:6.1}%", 100.0 * probability);
            match labels.name(class, ranking.classes) {
                Some(name) => table.row(&[&share, &name, &format!("(class {class})")]),
                None => table.row(&[&share, &format!("class {class}"), &""]),
            }
        }
        let place = if rows.len() > 1 { format!(" of row {row}") } else { String::new() };
        writeln!(out, "  top classes{place}{}:", if ranking.took_softmax { ", after softmax" } else { "" })?;
        table.write(out)?;
    }
    Ok(())
}

fn save(outputs: &Outputs, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).with_context(named(folder))?;
    let mut folder = OutputFolder::new(folder);
    let mut write = |name: &str, tensor| {
        let path = folder.claim(name, "npy");
        npy::write(&path, tensor).with_context(named(&path))
    };
    for (name, value) in outputs.iter() {
        match value {
            Value::Tensor(tensor) => write(name, tensor)?,
            Value::Sequence(sequence) => {
                let mut tensors = sequence.tensors().iter().enumerate();
                tensors.try_for_each(|(index, tensor)| write(&format!("{name}.{index}"), tensor))?;
            }
            Value::None => {}
        }
    }
    Ok(())
}
