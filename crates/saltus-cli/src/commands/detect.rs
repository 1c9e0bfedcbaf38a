//! `saltus detect`.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueHint;
use image::codecs::jpeg::JpegEncoder;
use image::codecs::png::PngEncoder;
use image::{DynamicImage, ImageFormat, RgbImage};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value as Json, json};

use crate::detection::draw::annotate;
use crate::detection::{Detection, Detector, Limits};
use crate::engine::{Engine, locate};
use crate::feed::picture;
use crate::files::OutputFolder;
use crate::text::{counted, named, report};

const JPEG_QUALITY: u8 = 92;

/// Find objects in pictures with an Ultralytics export (YOLOv8, YOLO11)
///
/// Prints one line of JSON for each picture. A box is its left, top, right and bottom in pixels. A picture that cannot
/// be read is reported and skipped, and the exit status is then 1.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  saltus detect yolo11n.onnx photos/ -o results")]
pub struct Args {
    /// An ONNX file, or hf:OWNER/REPO/FILE
    #[arg(value_hint = ValueHint::FilePath)]
    model: PathBuf,
    /// Pictures, or folders of them
    #[arg(required = true, value_name = "IMAGE", value_hint = ValueHint::AnyPath)]
    pictures: Vec<PathBuf>,
    /// Write each picture with labelled boxes, and detections.jsonl, to DIR
    #[arg(short, long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    output: Option<PathBuf>,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    engine: Engine,
}

/// The files that `--output` asks for.
struct Results {
    folder: OutputFolder,
    lines: File,
}

impl Results {
    fn create(path: &Path, pictures: &[PathBuf]) -> Result<Self> {
        fs::create_dir_all(path)?;
        let mut folder = OutputFolder::new(path);
        pictures.iter().for_each(|picture| folder.protect(picture));
        Ok(Self { lines: File::create(folder.claim("detections", "jsonl"))?, folder })
    }

    fn save(&mut self, source: &Path, picture: &RgbImage) -> Result<PathBuf> {
        let format = ImageFormat::from_path(source).ok();
        let own = source.extension().and_then(|extension| extension.to_str());
        let extension = own.filter(|_| matches!(format, Some(ImageFormat::Jpeg | ImageFormat::Png))).unwrap_or("png");
        let path = self.folder.claim(&source.file_stem().unwrap_or_default().to_string_lossy(), extension);
        let write = || -> Result<()> {
            let mut file = BufWriter::new(File::create(&path)?);
            match format {
                Some(ImageFormat::Jpeg) => {
                    picture.write_with_encoder(JpegEncoder::new_with_quality(&mut file, JPEG_QUALITY))?
                }
                _ => picture.write_with_encoder(PngEncoder::new(&mut file))?,
            }
            Ok(file.flush()?)
        };
        write().with_context(named(&path))?;
        Ok(path)
    }
}

impl Args {
    pub fn execute(self, out: &mut dyn Write) -> Result<()> {
        let pictures = self.pictures.iter().map(|path| pictures_at(path)).collect::<Result<Vec<_>>>()?.concat();
        let detector =
            Detector::new(self.engine.options()?.load(locate(&self.model)?)?).with_context(named(&self.model))?;
        let results = self.output.as_ref().map(|path| Results::create(path, &pictures).with_context(named(path)));
        let mut results = results.transpose()?;
        let progress = if pictures.len() > 1 { ProgressBar::new(pictures.len() as u64) } else { ProgressBar::hidden() };
        progress.set_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} pictures, {eta} left")?);
        let mut unreadable = 0;
        for path in &pictures {
            let line = match read(path) {
                Ok(picture) => self.process(&detector, path, picture, results.as_mut())?,
                Err(cause) => {
                    unreadable += 1;
                    progress.suspend(|| report("error", format_args!("{}: {cause:#}", path.display())));
                    json!({"image": path.to_string_lossy(), "error": format!("{cause:#}")})
                }
            };
            if let Some(results) = &mut results {
                results.lines.write_all(format!("{line}\n").as_bytes()).context("detections.jsonl")?;
            }
            progress.suspend(|| writeln!(out, "{line}"))?;
            progress.inc(1);
        }
        progress.finish_and_clear();
        ensure!(unreadable == 0, "{unreadable} of {} could not be read", counted(pictures.len(), "picture"));
        Ok(())
    }

    fn process(
        &self,
        detector: &Detector,
        path: &Path,
        mut picture: RgbImage,
        results: Option<&mut Results>,
    ) -> Result<Json> {
        let found = detector.detect(&picture, &self.limits)?;
        let save = |results: &mut Results| {
            // The surest box is drawn last, so that its label is on top.
            found.iter().rev().for_each(|object| annotate(&mut picture, object, &detector.name(object.class)));
            results.save(path, &picture)
        };
        let annotated = results.map(save).transpose()?;
        let rounded = |value: f32, scale: f64| (f64::from(value) * scale).round() / scale;
        let describe = |object: &Detection| {
            json!({
                "name": detector.name(object.class),
                "class": object.class,
                "confidence": rounded(object.confidence, 1e5),
                "box": object.corners.map(|corner| rounded(corner, 1e2)),
            })
        };
        Ok(json!({
            "image": path.to_string_lossy(),
            "width": picture.width(),
            "height": picture.height(),
            "annotated": annotated.as_deref().map(Path::to_string_lossy),
            "detections": found.iter().map(describe).collect::<Json>(),
        }))
    }
}

fn read(path: &Path) -> Result<RgbImage> {
    picture::decode(&fs::read(path)?).map(DynamicImage::into_rgb8)
}

/// The path itself, or the pictures in it by name. Hidden files, such as macOS' `._` companions, are left out.
fn pictures_at(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries = fs::read_dir(path).with_context(named(path))?.flatten();
    let visible = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let is_picture = |path: &PathBuf| ImageFormat::from_path(path).is_ok() && !path.is_dir();
    let mut pictures: Vec<_> = visible.map(|entry| entry.path()).filter(is_picture).collect();
    ensure!(!pictures.is_empty(), "{} holds no pictures", path.display());
    pictures.sort();
    Ok(pictures)
}
