//! Labelled boxes on a picture.

use std::convert::Infallible;
use std::ops::Range;

use embedded_graphics::mono_font::MonoTextStyle;
use embedded_graphics::mono_font::iso_8859_1::FONT_7X14;
use embedded_graphics::pixelcolor::BinaryColor;
use embedded_graphics::prelude::*;
use embedded_graphics::text::{Baseline, Text};
use image::{Rgb, RgbImage};

use super::Detection;
use crate::text::shortened;

/// Dark enough for white text.
const COLOURS: [[u8; 3]; 8] = [
    [0, 94, 184],
    [200, 60, 0],
    [0, 125, 80],
    [160, 40, 140],
    [150, 105, 0],
    [0, 120, 140],
    [190, 20, 60],
    [85, 70, 190],
];
const WHITE: Rgb<u8> = Rgb([255; 3]);
/// Lines and text grow by one step for each this many pixels of the longer side.
const PIXELS_PER_STEP: u32 = 700;
const LONGEST_NAME: usize = 32;

/// Draws a box with its name and confidence. The font has Latin-1 alone, so other names are shown as class numbers.
pub fn annotate(picture: &mut RgbImage, detection: &Detection, name: &str) {
    let scale = picture.width().max(picture.height()).div_ceil(PIXELS_PER_STEP);
    let colour = Rgb(COLOURS[detection.class % COLOURS.len()]);
    let [left, top, right, bottom] = detection.corners.map(|corner| corner.round() as u32);
    let line = scale + 1;
    for y in [top, bottom.saturating_sub(line)] {
        fill(picture, left..right, y..y + line, colour);
    }
    for x in [left, right.saturating_sub(line)] {
        fill(picture, x..x + line, top..bottom, colour);
    }
    let is_drawable = name.chars().all(|c| u32::from(c) < 256 && !c.is_control());
    let name = if is_drawable {
        shortened(name, LONGEST_NAME).replace('…', "...")
    } else {
        format!("class {}", detection.class)
    };
    let label = format!(" {name} {:.2} ", detection.confidence);
    let text =
        Text::with_baseline(&label, Point::zero(), MonoTextStyle::new(&FONT_7X14, BinaryColor::On), Baseline::Top);
    let Size { width, height } = text.bounding_box().size * scale;
    let (x, y) = (left.min(picture.width().saturating_sub(width)), top.checked_sub(height).unwrap_or(top));
    fill(picture, x..x + width, y..y + height, colour);
    let Ok(_) = text.draw(&mut Magnifier { picture, origin: [x, y], scale });
}

fn fill(picture: &mut RgbImage, columns: Range<u32>, rows: Range<u32>, colour: Rgb<u8>) {
    for y in rows.start..rows.end.min(picture.height()) {
        (columns.start..columns.end.min(picture.width())).for_each(|x| picture.put_pixel(x, y, colour));
    }
}

/// Draws each dot of a glyph as a white square.
struct Magnifier<'a> {
    picture: &'a mut RgbImage,
    origin: [u32; 2],
    scale: u32,
}

impl OriginDimensions for Magnifier<'_> {
    fn size(&self) -> Size {
        Size::new(self.picture.width(), self.picture.height())
    }
}

impl DrawTarget for Magnifier<'_> {
    type Color = BinaryColor;
    type Error = Infallible;

    fn draw_iter<I: IntoIterator<Item = Pixel<BinaryColor>>>(&mut self, dots: I) -> Result<(), Infallible> {
        for Pixel(dot, _) in dots {
            let (x, y) = (self.origin[0] + dot.x as u32 * self.scale, self.origin[1] + dot.y as u32 * self.scale);
            fill(self.picture, x..x + self.scale, y..y + self.scale, WHITE);
        }
        Ok(())
    }
}
