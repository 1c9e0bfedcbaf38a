//! Object detection with Ultralytics' exports, with the steps before and after the model done as Ultralytics does them.

mod boxes;
pub mod draw;
mod letterbox;

use anyhow::{Context, Result, bail, ensure};
use image::RgbImage;
use saltus::{Cpu, DType, Port, Session};

use crate::classes::Labels;
use crate::feed::picture::Frame;
pub use boxes::{Detection, Limits};
use letterbox::Letterbox;

const DEFAULT_SIZE: u32 = 640;
const DEFAULT_STRIDE: u32 = 32;

pub struct Detector {
    session: Session,
    input: Port,
    frame: Frame,
    /// The most that the model is shown: width and height.
    size: [u32; 2],
    /// What the sides must be multiples of, if the model takes any size.
    stride: Option<u32>,
    labels: Labels,
}

impl Detector {
    pub fn new(session: Session) -> Result<Self> {
        let properties = &session.metadata().properties;
        if let Some(task) = properties.get("task").filter(|task| *task != "detect") {
            bail!("its task is {task:?}, not \"detect\"; `saltus run` runs any model");
        }
        let mut inputs = session.inputs().iter().filter(|port| port.default.is_none());
        let (Some(input), None) = (inputs.next().cloned(), inputs.next()) else {
            bail!("a detector has one input; `saltus run` runs any model");
        };
        let frame = Frame::of(&input)?;
        let output = session.outputs().first().context("it has no output")?;
        let is_boxes = output.shape.as_ref().is_none_or(|shape| shape.len() == 3);
        ensure!(is_boxes, "its output is {output}, not [batch, 4 + classes, boxes]; `saltus run` runs any model");
        let side = |fixed: Option<usize>| fixed.map_or(DEFAULT_SIZE, |size| size.try_into().unwrap_or(u32::MAX));
        let size = [frame.width, frame.height].map(side);
        ensure!(size.iter().all(|side| (1..=1 << 14).contains(side)), "its input is {input}: no picture fits that");
        let stride = properties.get("stride").and_then(|text| text.parse().ok()).filter(|&stride| stride > 0);
        let stride = frame.width.or(frame.height).is_none().then(|| stride.unwrap_or(DEFAULT_STRIDE));
        let labels = Labels::of_model(session.metadata()).unwrap_or_default();
        Ok(Self { session, input, frame, size, stride, labels })
    }

    /// The model's name for a class, or else its number.
    pub fn name(&self, class: usize) -> String {
        self.labels.name(class, self.labels.len()).map_or_else(|| format!("class {class}"), String::from)
    }

    /// The objects in a picture, surest first.
    pub fn detect(&self, picture: &RgbImage, limits: &Limits) -> Result<Vec<Detection>> {
        let letterbox = Letterbox::new(picture, self.size, self.stride);
        let shown = letterbox.apply(picture);
        let full = if self.input.dtype.is_float() { 255.0 } else { 1.0 };
        let value = |x, y, channel: usize| f32::from(shown.get_pixel(x, y).0[channel.min(2)]) / full;
        let input = self.frame.fill(self.input.dtype, shown.dimensions().into(), value)?;
        let output = self.session.run([(&self.input.name, input)])?.into_values().swap_remove(0).into_tensor()?;
        let values = output.cast(DType::F32, Cpu::serial())?.to_vec::<f32>()?;
        let mut found = match *output.shape() {
            // An export with its own suppression, or one that needs none.
            [batch, count, 6] if batch > 0 => boxes::from_rows(&values[..count * 6], limits),
            [batch, fields, count]
                if batch > 0 && fields > 4 && (self.labels.len() == 0 || fields == 4 + self.labels.len()) =>
            {
                boxes::suppress(boxes::from_columns(&values[..fields * count], count, limits), limits)
            }
            ref shape => bail!("the model's output is {shape:?}, not [batch, 4 + classes, boxes]"),
        };
        found.iter_mut().for_each(|detection| detection.corners = letterbox.undo(detection.corners));
        Ok(found)
    }
}
