//! The options that turn pixels into numbers.

use anyhow::{Context, Result};

#[derive(Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Pictures (a pixel becomes (brightness × scale − mean) / std, for brightness 0 to 1)")]
pub struct Pixels {
    /// One value, or one for each channel [default: 0]
    #[arg(long, value_name = "R,G,B", value_delimiter = ',', allow_hyphen_values = true)]
    pub mean: Vec<f32>,
    /// One value, or one for each channel [default: 1]
    #[arg(long, value_name = "R,G,B", value_delimiter = ',', value_parser = parse_divisor)]
    pub std: Vec<f32>,
    /// The value of full brightness [default: 1, or 255 for an input of integers]
    #[arg(long)]
    pub scale: Option<f32>,
    /// Order the channels blue, green, red, as OpenCV does; --mean and --std are then in that order
    #[arg(long)]
    pub bgr: bool,
}

fn parse_divisor(text: &str) -> Result<f32> {
    text.trim().parse().ok().filter(|divisor| *divisor != 0.0).context("expected a number other than 0")
}

impl Pixels {
    pub fn are_default(&self) -> bool {
        *self == Self::default()
    }
}
