//! Pictures as inputs.

use std::io::Cursor;

use anyhow::{Context, Result, bail, ensure};
use image::imageops::{FilterType, resize};
use image::{DynamicImage, ImageDecoder, ImageReader, Limits};
use saltus::{Cpu, DType, Port, PortDim, Tensor};

use super::Pixels;
use crate::text::report;

/// ITU-R BT.601's weights, which Pillow and OpenCV use for grey.
const LUMA: [f32; 3] = [0.299, 0.587, 0.114];
const MOST_BYTES: u64 = 2 << 30;

pub fn is_picture(bytes: &[u8]) -> bool {
    image::guess_format(bytes).is_ok()
}

/// The picture, turned as its EXIF data says. The format comes from the contents, not from the file's name.
pub fn decode(bytes: &[u8]) -> Result<DynamicImage> {
    ensure!(is_picture(bytes), "this is not a PNG, JPEG, WebP or BMP picture");
    ensure!(!is_cut_jpeg(bytes), "the picture is cut short");
    let read = || {
        let mut decoder = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?.into_decoder()?;
        let mut limits = Limits::default();
        limits.max_alloc = Some(MOST_BYTES);
        limits.reserve(decoder.total_bytes())?;
        let orientation = decoder.orientation()?;
        let mut picture = DynamicImage::from_decoder(decoder)?;
        picture.apply_orientation(orientation);
        Ok(picture)
    };
    read().map_err(|cause: image::ImageError| anyhow::anyhow!("the picture cannot be read: {cause}"))
}

/// The decoder would fill in the missing part without a word.
fn is_cut_jpeg(bytes: &[u8]) -> bool {
    const END_OF_IMAGE: [u8; 2] = [0xff, 0xd9];
    let Some(mut rest) = bytes.strip_prefix(&[0xff, 0xd8]) else { return false };
    // Application segments may hold a thumbnail, with an end of its own.
    while let [0xff, 0xe0..=0xef, high, low, ..] = *rest {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    !rest.windows(2).any(|pair| pair == END_OF_IMAGE)
}

/// How an input holds a picture.
pub struct Frame {
    pub batch: usize,
    pub channels: usize,
    pub height: Option<usize>,
    pub width: Option<usize>,
    channels_last: bool,
    rank: usize,
}

impl Frame {
    /// Finds the channels among the axes: the one of size 3, 1 or 4, before the height or after the width.
    pub fn of(port: &Port) -> Result<Self> {
        let fixed = |dim: &PortDim| if let PortDim::Fixed(size) = dim { Some(*size) } else { None };
        let sizes: Vec<_> = port.shape.as_ref().map_or(vec![None; 4], |shape| shape.iter().map(fixed).collect());
        let refusal = || format!("input {:?} is {port}, which is not the shape of a picture", port.name);
        let (batch, [first, middle, last]) = match sizes[..] {
            [batch, first, middle, last] => (batch, [first, middle, last]),
            [first, middle, last] => (None, [first, middle, last]),
            _ => bail!(refusal()),
        };
        let is_channels = |size: &usize| matches!(size, 1 | 3 | 4);
        let (channels, channels_last) = match (first, last) {
            (Some(channels), _) if is_channels(&channels) => (channels, false),
            (_, Some(channels)) if is_channels(&channels) => (channels, true),
            // With three axes, an open first one is the batch of grey pictures.
            (None, _) => (if sizes.len() == 3 { 1 } else { 3 }, false),
            _ => bail!(refusal()),
        };
        let (height, width) = if channels_last { (first, middle) } else { (middle, last) };
        Ok(Self { batch: batch.unwrap_or(1), channels, height, width, channels_last, rank: sizes.len() })
    }

    /// A tensor of `value(x, y, channel)`, repeated over the batch.
    pub fn fill(
        &self,
        dtype: DType,
        [width, height]: [u32; 2],
        value: impl Fn(u32, u32, usize) -> f32,
    ) -> Result<Tensor> {
        let (rows, columns, channels) = (height as usize, width as usize, self.channels);
        let (shape, [down, across, between]) = match self.channels_last {
            true => ([self.batch, rows, columns, channels], [columns * channels, channels, 1]),
            false => ([self.batch, channels, rows, columns], [columns, 1, rows * columns]),
        };
        let mut tensor = Tensor::zeros(DType::F32, &shape[4 - self.rank..])?;
        let elements = tensor.view_mut().expect("a new tensor is not shared").into_slice::<f32>()?;
        for picture in elements.chunks_mut((rows * columns * channels).max(1)) {
            for channel in 0..channels {
                for (x, y) in (0..height).flat_map(|y| (0..width).map(move |x| (x, y))) {
                    picture[y as usize * down + x as usize * across + channel * between] = value(x, y, channel);
                }
            }
        }
        Ok(tensor.cast(dtype, Cpu::serial())?)
    }
}

/// The picture, stretched to the input's size where that is fixed. Alpha is dropped unless the input has four channels.
pub fn as_input(picture: &DynamicImage, port: &Port, pixels: &Pixels) -> Result<Tensor> {
    let frame = Frame::of(port)?;
    let side = |fixed: Option<usize>, own| fixed.map_or(Some(own), |size| u16::try_from(size).ok().map(u32::from));
    let size = side(frame.width, picture.width()).zip(side(frame.height, picture.height()));
    let (width, height) = size.with_context(|| format!("input {:?} is {port}: too large for a picture", port.name))?;
    let resized = resize(&picture.to_rgba32f(), width, height, FilterType::Triangle);
    let per_channel = |option, values: &[f32], default| match values.len() {
        0 | 1 => Ok(vec![values.first().copied().unwrap_or(default); frame.channels]),
        count if count == frame.channels => Ok(values.to_vec()),
        count => bail!("{option} has {count} values, but input {:?} has {} channels", port.name, frame.channels),
    };
    let (mean, std) = (per_channel("--mean", &pixels.mean, 0.0)?, per_channel("--std", &pixels.std, 1.0)?);
    let scale = pixels.scale.unwrap_or(if port.dtype.is_float() { 1.0 } else { 255.0 });
    if mean.iter().any(|&mean| mean > scale) {
        report("note", format_args!("--mean is above full brightness, which is {scale}; perhaps add --scale 255"));
    }
    frame.fill(port.dtype, [width, height], |x, y, channel| {
        let pixel = resized.get_pixel(x, y).0;
        let brightness = match frame.channels {
            1 => pixel.iter().zip(LUMA).map(|(part, weight)| part * weight).sum(),
            _ => pixel[if pixels.bgr && channel < 3 { 2 - channel } else { channel }],
        };
        let value = (brightness * scale - mean[channel]) / std[channel];
        if port.dtype.is_float() { value } else { value.round() }
    })
}
