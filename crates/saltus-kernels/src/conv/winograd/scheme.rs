//! Winograd's algorithm along one axis, built by the Toom-Cook method.
//!
//! A tile of outputs is `Aᵀ (G g ⊙ Bᵀ d)` for taps `g` and inputs `d`, where each row of `G` and `Bᵀ` belongs to
//! one interpolation point. The points are 0, ∞ and pairs ±p, in that order: the two points of a pair share
//! nearly all their arithmetic.

/// The most pairs of points.
pub(super) const MAX_PAIRS: usize = 4;
/// The most points of a scheme, and the most inputs of its tile.
pub(super) const MAX_POINTS: usize = 11;
/// The most taps.
pub(super) const MAX_TAPS: usize = 7;

/// The positive points for each number of pairs: the multiples of 1/8 that amplify rounding errors least.
const POINTS: [&[f64]; MAX_PAIRS + 1] = [&[], &[1.0], &[0.625, 1.5], &[0.5, 1.0, 1.875], &[0.375, 0.875, 1.25, 2.375]];

/// The constants for one number of pairs.
pub(super) struct Coefficients {
    /// `powers[pair][i]` is `pⁱ`: the columns of `Aᵀ`.
    pub powers: [[f32; MAX_POINTS]; MAX_PAIRS],
    /// The polynomial in `x²` that vanishes on every pair: the rows of `Bᵀ` for 0 and ∞.
    pub all_roots: [f32; MAX_PAIRS + 1],
    /// For each pair, the polynomial in `x²` that vanishes on the other pairs.
    pub other_roots: [[f32; MAX_PAIRS + 1]; MAX_PAIRS],
    /// The row of `G` for 0 takes this much of the first tap. That for ∞ takes all of the last.
    pub tap_at_zero: f32,
    /// The rows of `G` for the positive points.
    pub tap_powers: [[f32; MAX_TAPS]; MAX_PAIRS],
}

pub(super) const COEFFICIENTS: [Coefficients; MAX_PAIRS + 1] =
    [coefficients(0), coefficients(1), coefficients(2), coefficients(3), coefficients(4)];

/// The product of `x² - p²` over `points` but the one at `skipped`: its coefficients in `x²`, and its value at `x`.
const fn vanishing(points: &[f64], skipped: usize, x: f64) -> ([f32; MAX_PAIRS + 1], f64) {
    let (mut product, mut rounded, mut value) = ([1.0, 0.0, 0.0, 0.0, 0.0], [1.0, 0.0, 0.0, 0.0, 0.0], 1.0);
    let mut pair = 0;
    while pair < points.len() {
        let root = points[pair] * points[pair];
        let mut degree = MAX_PAIRS + 1;
        while pair != skipped && degree > 0 {
            degree -= 1;
            product[degree] = if degree > 0 { product[degree - 1] } else { 0.0 } - root * product[degree];
            rounded[degree] = product[degree] as f32;
        }
        value *= if pair == skipped { 1.0 } else { x * x - root };
        pair += 1;
    }
    (rounded, value)
}

const fn coefficients(pairs: usize) -> Coefficients {
    let points = POINTS[pairs];
    let (all_roots, at_zero) = vanishing(points, pairs, 0.0);
    let mut result = Coefficients {
        powers: [[0.0; MAX_POINTS]; MAX_PAIRS],
        all_roots,
        other_roots: [[0.0; MAX_PAIRS + 1]; MAX_PAIRS],
        tap_at_zero: (1.0 / at_zero) as f32,
        tap_powers: [[0.0; MAX_TAPS]; MAX_PAIRS],
    };
    let mut pair = 0;
    while pair < pairs {
        let point = points[pair];
        let (other_roots, at_point) = vanishing(points, pair, point);
        result.other_roots[pair] = other_roots;
        let (mut exponent, mut power) = (0, 1.0);
        while exponent < MAX_POINTS {
            result.powers[pair][exponent] = power as f32;
            if exponent < MAX_TAPS {
                result.tap_powers[pair][exponent] = (power / (2.0 * point * point * at_point)) as f32;
            }
            (exponent, power) = (exponent + 1, power * point);
        }
        pair += 1;
    }
    result
}

/// An algorithm that makes `outputs` neighbouring outputs from [`Scheme::points`] products.
///
/// With stride 2, the outer two of three taps see the even inputs and are interpolated. The middle one sees
/// the odd inputs, and takes a plain product for each output. A single tap has only such a plain product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Scheme {
    pub taps: usize,
    pub stride: usize,
    pub pairs: usize,
    pub outputs: usize,
}

impl Scheme {
    /// The scheme of an axis that the window does not extend along.
    pub const POINT: Self = Self { taps: 1, stride: 1, pairs: 0, outputs: 1 };

    /// The scheme with `pairs` pairs of points, if there is one that saves products.
    pub fn new(taps: usize, stride: usize, pairs: usize) -> Option<Self> {
        let interpolated_taps = match (taps, stride) {
            (2..=MAX_TAPS, 1) => taps,
            (3, 2) => 2,
            _ => return None,
        };
        let scheme = Self { taps, stride, pairs, outputs: (2 * pairs + 3).checked_sub(interpolated_taps)? };
        (scheme.outputs > 1 && scheme.points() <= MAX_POINTS).then_some(scheme)
    }

    /// The number of products by interpolation.
    #[inline(always)]
    pub fn interpolated(self) -> usize {
        if self.pairs == 0 { 0 } else { 2 * self.pairs + 2 }
    }

    /// The number of plain products, which follow the others.
    #[inline(always)]
    pub fn plain(self) -> usize {
        if self.pairs == 0 || self.stride == 2 { self.outputs } else { 0 }
    }

    /// The number of products, which is also the number of inputs that a tile reads.
    #[inline(always)]
    pub fn points(self) -> usize {
        self.interpolated() + self.plain()
    }

    /// The number of inputs from one tile to the next.
    #[inline(always)]
    pub fn hop(self) -> usize {
        self.outputs * self.stride
    }

    /// The number of transformed taps: all plain products share one.
    pub fn factors(self) -> usize {
        self.interpolated() + self.plain().min(1)
    }

    /// The transformed tap that the product at `point` takes.
    #[inline(always)]
    pub fn factor_of(self, point: usize) -> usize {
        point.min(self.interpolated())
    }
}
