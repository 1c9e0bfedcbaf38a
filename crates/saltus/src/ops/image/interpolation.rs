//! Where each entry of a resized axis lies in the input, and which entries it is made of.

use saltus_kernels::sample::{AxisMap, Taps};

use crate::tensor::Number;

/// How an output position maps to an input position: ONNX's `coordinate_transformation_mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coordinates {
    /// The outer edges of the first entries line up.
    HalfPixel,
    /// The middles of the axes line up.
    HalfPixelSymmetric,
    /// As `HalfPixel`, but a lone output entry takes the first input entry.
    PytorchHalfPixel,
    /// As `HalfPixel`, half an input entry further on.
    TfHalfPixelForNearest,
    /// The centres of the first entries line up, and so do those of the last.
    AlignCorners,
    /// The centres of the first entries line up.
    Asymmetric,
    /// As `AlignCorners`, within the region of interest.
    TfCropAndResize,
}

/// Which entry is the nearest to a position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// The closest, and the lower of two.
    HalfDown,
    /// The closest, and the higher of two.
    HalfUp,
    /// The closest, and the even one of two.
    HalfEven,
    /// The one at or below it.
    Floor,
    /// The one at or above it.
    Ceil,
    /// `Ceil` when shrinking and `Floor` otherwise, as before opset 11.
    Legacy,
}

/// Rounds down without calling the C library, as `f64::floor` must on x86-64's baseline.
#[inline(always)]
pub(super) fn floor(position: f64) -> i64 {
    /// Far enough to be outside any tensor, and near enough for integer arithmetic.
    const FAR: f64 = 1e18;
    let whole = position.clamp(-FAR, FAR) as i64;
    whole - i64::from(position < whole as f64)
}

impl Rounding {
    #[inline]
    pub(super) fn apply(self, position: f64) -> i64 {
        /// A position this close to halfway is taken to be there, but for rounding errors.
        const TIE: f64 = 1e-6;
        match self {
            Self::HalfDown => -floor(0.5 + TIE - position),
            Self::HalfUp => floor(position + 0.5 + TIE),
            Self::HalfEven => position.round_ties_even() as i64,
            Self::Floor | Self::Legacy => floor(position),
            Self::Ceil => -floor(-position),
        }
    }
}

/// How values between entries are found.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interpolation {
    /// By copying one entry.
    Nearest(Rounding),
    /// From two entries.
    Linear,
    /// From four, by Keys's cubic with this slope at distance 1.
    Cubic(f32),
}

impl Interpolation {
    /// The distance at which weights fall to zero.
    #[inline]
    fn radius(self) -> f64 {
        if matches!(self, Self::Cubic(_)) { 2.0 } else { 1.0 }
    }

    /// The weight of an entry at `distance`.
    #[inline]
    pub(super) fn weight(self, distance: f64) -> f64 {
        let x = distance.abs();
        match self {
            _ if x >= self.radius() => 0.0,
            Self::Cubic(a) if x <= 1.0 => ((f64::from(a) + 2.0) * x - (f64::from(a) + 3.0)) * x * x + 1.0,
            Self::Cubic(a) => f64::from(a) * (((x - 5.0) * x + 8.0) * x - 4.0),
            _ => 1.0 - x,
        }
    }
}

/// One axis of a resize.
#[derive(Clone, Debug)]
pub(super) struct ResizedAxis {
    pub axis: usize,
    pub size: usize,
    pub len: usize,
    pub scale: f64,
    pub region: [f64; 2],
    pub coordinates: Coordinates,
    /// Whether positions are rounded as float32 arithmetic rounds them. Training frameworks work so, and the rounding
    /// decides which entry is the nearest.
    pub single_precision: bool,
}

impl ResizedAxis {
    #[inline(always)]
    fn position(&self, entry: usize) -> f64 {
        let round = |value: f64| if self.single_precision { f64::from(value as f32) } else { value };
        let (x, size, len, scale) = (entry as f64, self.size as f64, self.len as f64, round(self.scale));
        let (from_edge, [start, end]) = (round((x + 0.5) / scale), self.region);
        round(match self.coordinates {
            Coordinates::PytorchHalfPixel | Coordinates::AlignCorners if self.len == 1 => 0.0,
            Coordinates::HalfPixel | Coordinates::PytorchHalfPixel => from_edge - 0.5,
            Coordinates::HalfPixelSymmetric => {
                round(round(size / 2.0 * round(1.0 - round(len / round(scale * size)))) + from_edge) - 0.5
            }
            Coordinates::TfHalfPixelForNearest => from_edge,
            Coordinates::AlignCorners => x * (size - 1.0) / (len - 1.0),
            Coordinates::Asymmetric => x / scale,
            Coordinates::TfCropAndResize if self.len == 1 => (start + end) / 2.0 * (size - 1.0),
            Coordinates::TfCropAndResize => (start + x * (end - start) / (len - 1.0)) * (size - 1.0),
        })
    }

    /// Whether every entry stays where it is.
    pub fn is_unchanged(&self) -> bool {
        self.size == self.len && self.scale == 1.0 && self.region == [0.0, 1.0]
    }

    /// Whether the entry takes the extrapolation value.
    #[inline]
    pub fn is_outside(&self, entry: usize) -> bool {
        self.coordinates == Coordinates::TfCropAndResize
            && !(0.0..=self.size as f64 - 1.0).contains(&self.position(entry))
    }

    pub fn nearest(&self, rounding: Rounding) -> AxisMap {
        let rounding = if rounding == Rounding::Legacy && self.scale < 1.0 { Rounding::Ceil } else { rounding };
        let source = |entry| match self.is_outside(entry) {
            true => AxisMap::OUTSIDE,
            false => rounding.apply(self.position(entry)).clamp(0, self.size as i64 - 1) as usize,
        };
        (0..self.len).map(source).collect()
    }

    /// The factor on distances: an antialiasing filter widens as the axis shrinks.
    fn squeeze(&self, antialias: bool) -> f64 {
        if antialias { self.scale.min(1.0) } else { 1.0 }
    }

    pub fn tap_count(&self, interpolation: Interpolation, antialias: bool) -> usize {
        (2.0 * (interpolation.radius() / self.squeeze(antialias)).ceil()) as usize
    }

    /// Taps past an end repeat that end, or get no weight under `exclude_outside`.
    pub fn taps<T: Number>(&self, interpolation: Interpolation, antialias: bool, exclude_outside: bool) -> Taps<T> {
        let (count, squeeze) = (self.tap_count(interpolation, antialias), self.squeeze(antialias));
        let (mut taps, last) = (vec![(0, T::zero()); count * self.len], self.size as i64 - 1);
        for (entry, taps) in taps.chunks_exact_mut(count).enumerate() {
            let (position, mut total) = (self.position(entry), 0.0);
            for (tap, source) in taps.iter_mut().zip(floor(position) + 1 - count as i64 / 2..) {
                let is_excluded = exclude_outside && !(0..=last).contains(&source);
                let weight = if is_excluded { 0.0 } else { interpolation.weight((source as f64 - position) * squeeze) };
                *tap = (source.max(0).min(last) as usize, T::from_f64(weight));
                total += weight;
            }
            if antialias || exclude_outside {
                taps.iter_mut().for_each(|tap| tap.1 /= T::from_f64(total));
            }
        }
        Taps { count, taps }
    }
}
