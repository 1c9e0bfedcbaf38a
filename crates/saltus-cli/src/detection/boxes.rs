//! From a detector's output to boxes.

use anyhow::{Context, Result};

/// Suppression takes quadratic time, so it sees only this many of the surest candidates.
const MOST_CANDIDATES: usize = 30_000;

/// One object.
#[derive(Clone, Copy)]
pub struct Detection {
    pub class: usize,
    pub confidence: f32,
    /// Left, top, right and bottom, in pixels.
    pub corners: [f32; 4],
}

/// Which boxes to keep. The defaults are Ultralytics'.
#[derive(clap::Args)]
pub struct Limits {
    /// Keep boxes whose confidence is above this
    #[arg(long = "conf", default_value = "0.25", value_name = "0..1", value_parser = parse_fraction)]
    confidence: f32,
    /// Drop a box that overlaps a surer one of its class by more than this, as intersection over union
    #[arg(long = "iou", default_value = "0.7", value_name = "0..1", value_parser = parse_fraction)]
    overlap: f32,
    /// The most boxes in one picture
    #[arg(long = "max-det", default_value = "300", value_name = "N")]
    count: usize,
}

fn parse_fraction(text: &str) -> Result<f32> {
    text.parse().ok().filter(|value| (0.0..=1.0).contains(value)).context("expected a number from 0 to 1")
}

/// Reads rows of four corners, a confidence and a class.
pub fn from_rows(values: &[f32], limits: &Limits) -> Vec<Detection> {
    let detection = |&[left, top, right, bottom, confidence, class]: &[f32; 6]| Detection {
        class: class as usize,
        confidence,
        corners: [left, top, right, bottom],
    };
    let all = values.as_chunks().0.iter().map(detection);
    all.filter(|detection| detection.confidence > limits.confidence).take(limits.count).collect()
}

/// Reads `count` columns of a centre, a width, a height and a score for each class.
pub fn from_columns(values: &[f32], count: usize, limits: &Limits) -> Vec<Detection> {
    let mut best = vec![(limits.confidence, None); count];
    for (class, scores) in values[4 * count..].chunks(count.max(1)).enumerate() {
        for (best, &score) in best.iter_mut().zip(scores).filter(|(best, score)| **score > best.0) {
            *best = (score, Some(class));
        }
    }
    let detection = |(column, (confidence, class)): (usize, (f32, Option<usize>))| {
        let [x, y, width, height] = [0, 1, 2, 3].map(|field| values[field * count + column]);
        let corners = [x - width / 2.0, y - height / 2.0, x + width / 2.0, y + height / 2.0];
        Some(Detection { class: class?, confidence, corners })
    };
    best.into_iter().enumerate().filter_map(detection).collect()
}

/// Greedy non-maximum suppression within each class.
pub fn suppress(mut candidates: Vec<Detection>, limits: &Limits) -> Vec<Detection> {
    candidates.sort_by(|a, b| b.confidence.total_cmp(&a.confidence));
    let mut kept: Vec<Detection> = Vec::new();
    for candidate in candidates.into_iter().take(MOST_CANDIDATES) {
        let hides = |surer: &Detection| {
            surer.class == candidate.class && overlap(surer.corners, candidate.corners) > limits.overlap
        };
        if kept.len() < limits.count && !kept.iter().any(hides) {
            kept.push(candidate);
        }
    }
    kept
}

/// Intersection over union.
fn overlap(a: [f32; 4], b: [f32; 4]) -> f32 {
    let area = |[left, top, right, bottom]: [f32; 4]| (right - left).max(0.0) * (bottom - top).max(0.0);
    let shared = area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
    shared / (area(a) + area(b) - shared)
}
