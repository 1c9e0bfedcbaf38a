//! MelWeightMatrix.

use crate::ops::index::{check_scalar, scalar_size};
use crate::ops::prelude::*;

/// The matrix that takes a one-sided spectrum to triangular bands, evenly spaced on the mel scale.
///
/// The inputs are the number of bands, the transform's length, the sample rate, and the lowest and highest frequency.
#[derive(Clone, Debug, PartialEq)]
pub struct MelWeights {
    /// The type of the result: `float32` or `float64`.
    pub dtype: DType,
}

impl Op for MelWeights {
    fn name(&self) -> &str {
        "MelWeightMatrix"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        for (slot, name) in (2..).zip(["sample_rate", "lower_edge_hertz", "upper_edge_hertz"]) {
            check_scalar(name, inputs.get(slot)?)?;
        }
        let (bands, length) =
            (scalar_size("num_mel_bins", inputs.get(0)?)?, scalar_size("dft_length", inputs.get(1)?)?);
        Ok(vec![Fact::new(self.dtype, [length.div_floor(2) + 1, bands])])
    }
}

impl MelWeights {
    fn fill<T: Number>(&self, call: &mut Call) -> Result<()> {
        /// The frequency at which the mel scale turns from linear to logarithmic.
        const CORNER_HERTZ: f64 = 700.0;
        let scalar = |slot| -> Result<f64> { Ok(call.input(slot)?.to_f64s()?[0]) };
        let (length, rate, lowest, highest) = (scalar(1)?, scalar(2)?, scalar(3)?, scalar(4)?);
        let output = call.output(0)?;
        let (bins, bands) = (output.shape()[0], output.shape()[1]);
        let [low, high] = [lowest, highest].map(|hertz| (hertz / CORNER_HERTZ).ln_1p());
        let bin_of_edge = |edge: usize| {
            let hertz = CORNER_HERTZ * (low + (high - low) * edge as f64 / (bands + 2) as f64).exp_m1();
            let bin = ((length + 1.0) * hertz / rate).floor();
            let fits = (0.0..bins as f64).contains(&bin);
            ensure!(fits, Value, "{lowest} to {highest} Hz is out of range at a sample rate of {rate}");
            Ok(bin as usize)
        };
        let weights = output.into_slice::<T>()?;
        weights.fill(T::zero());
        let ratio = |part: usize, whole: usize| T::from_f64(part as f64 / whole as f64);
        let (mut peak, mut right) = (bin_of_edge(0)?, bin_of_edge(1)?);
        for band in 0..bands {
            let left = peak;
            (peak, right) = (right, bin_of_edge(band + 2)?);
            (left..peak).for_each(|bin| weights[bin * bands + band] = ratio(bin - left, peak - left));
            (peak..right).for_each(|bin| weights[bin * bands + band] = ratio(right - bin, right - peak));
            weights[peak * bands + band] = T::one();
        }
        Ok(())
    }
}

impl Kernel for MelWeights {
    fn run(&self, call: &mut Call) -> Result<()> {
        dispatch!(self.dtype, [f32, f64], T => self.fill::<T>(call))
    }
}
