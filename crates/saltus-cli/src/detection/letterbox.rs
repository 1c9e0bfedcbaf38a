//! Fitting a picture into a detector's input without changing its proportions.

use image::{Rgb, RgbImage};

const PADDING: Rgb<u8> = Rgb([114; 3]);
/// What the weights of two neighbours add up to.
const UNIT: i32 = 1 << 11;

/// Sizes and offsets are across, then down.
pub struct Letterbox {
    original: [u32; 2],
    scaled: [u32; 2],
    padded: [u32; 2],
    offset: [u32; 2],
}

impl Letterbox {
    /// Pads to `size`, or, given a `stride`, only as far as a multiple of it needs.
    pub fn new(picture: &RgbImage, size: [u32; 2], stride: Option<u32>) -> Self {
        let original: [u32; 2] = picture.dimensions().into();
        let [across, down] = [0, 1].map(|axis| f64::from(size[axis]) / f64::from(original[axis]));
        let scaled = original.map(|side| ((f64::from(side) * across.min(down)).round_ties_even() as u32).max(1));
        let padding = [0, 1].map(|axis| (size[axis] - scaled[axis]) % stride.unwrap_or(u32::MAX));
        let padded = [0, 1].map(|axis| scaled[axis] + padding[axis]);
        Self { original, scaled, padded, offset: padding.map(|padding| padding / 2) }
    }

    /// Resamples bilinearly with no smoothing, in 11-bit fixed point. These are OpenCV's pixels, which the models are
    /// trained on; a smoother filter shifts the confidences.
    pub fn apply(&self, picture: &RgbImage) -> RgbImage {
        let [columns, rows] = [0, 1].map(|axis| neighbours(self.original[axis], self.scaled[axis]));
        let mut result = RgbImage::from_pixel(self.padded[0], self.padded[1], PADDING);
        for (y, rows) in (self.offset[1]..).zip(rows) {
            for (x, columns) in (self.offset[0]..).zip(&columns) {
                let blend = |channel: usize| {
                    let across =
                        |row| columns.map(|(x, weight)| i32::from(picture.get_pixel(x, row)[channel]) * weight);
                    let parts = rows.map(|(row, weight)| (weight * (across(row).iter().sum::<i32>() >> 4)) >> 16);
                    ((parts[0] + parts[1] + 2) >> 2) as u8
                };
                result.put_pixel(x, y, Rgb([0, 1, 2].map(blend)));
            }
        }
        result
    }

    /// Corners in the original picture, for corners in the padded one.
    pub fn undo(&self, corners: [f32; 4]) -> [f32; 4] {
        std::array::from_fn(|corner| {
            let [original, scaled, offset] =
                [self.original, self.scaled, self.offset].map(|pair| pair[corner % 2] as f32);
            ((corners[corner] - offset) * original / scaled).clamp(0.0, original)
        })
    }
}

/// For each of `to` positions, the two nearest of `from` positions with their weights.
fn neighbours(from: u32, to: u32) -> Vec<[(u32, i32); 2]> {
    let pair = |position: u32| {
        let centre = ((f64::from(position) + 0.5) * (f64::from(from) / f64::from(to)) - 0.5) as f32;
        let weight = ((centre - centre.floor()) * UNIT as f32).round_ties_even() as i32;
        let inside = |index: f32| (index as u32).min(from - 1);
        [(inside(centre.floor()), UNIT - weight), (inside(centre.floor() + 1.0), weight)]
    };
    (0..to).map(pair).collect()
}
