//! Winograd's algorithms, built by the Toom-Cook method.
//!
//! Along one axis, a tile of outputs is `Aᵀ (G g ⊙ Bᵀ d)` for taps `g` and inputs `d`, where each row of `G` and
//! `Bᵀ` belongs to one interpolation point. The points are 0, pairs ±p and perhaps ∞, in that order: the two points
//! of a pair share nearly all their arithmetic.

/// The most pairs of points.
pub(super) const MAX_PAIRS: usize = 4;
/// The most points of a scheme, and the most inputs of its tile.
pub(super) const MAX_POINTS: usize = 11;

/// The positive points for each number of points from 4: the multiples of 1/8 that amplify rounding errors least.
const POSITIVE_POINTS: [&[f64]; 7] =
    [&[1.0], &[0.75, 2.5], &[0.625, 1.5], &[0.5, 1.25, 3.0], &[], &[], &[0.375, 0.875, 1.25, 2.375]];

/// The algorithms, as a scheme for the rows and one for the columns. Those for images have smaller tiles, since
/// the errors of two axes multiply: none amplifies rounding more than about ten times.
pub(super) const ALGORITHMS: [[Scheme; 2]; 13] = [
    [Scheme::new(2, 3, 1); 2],
    [Scheme::new(4, 3, 1); 2],
    [Scheme::new(5, 3, 1); 2],
    [Scheme::new(4, 3, 2); 2],
    [Scheme::new(5, 3, 2); 2],
    [Scheme::new(4, 2, 1); 2],
    [Scheme::new(3, 5, 1); 2],
    [Scheme::POINT, Scheme::new(6, 2, 1)],
    [Scheme::POINT, Scheme::new(4, 3, 1)],
    [Scheme::POINT, Scheme::new(8, 3, 1)],
    [Scheme::POINT, Scheme::new(5, 3, 2)],
    [Scheme::POINT, Scheme::new(6, 5, 1)],
    [Scheme::POINT, Scheme::new(4, 7, 1)],
];

/// Evaluates `$body` with the constant `$A` as the index of an algorithm.
macro_rules! with_algorithm {
    ($index:expr, |$A:ident| $body:expr) => {
        with_algorithm!($index, $A, $body; 0 1 2 3 4 5 6 7 8 9 10 11 12)
    };
    ($index:expr, $A:ident, $body:expr; $($number:literal)*) => {
        match $index {
            $($number => {
                const $A: usize = $number;
                $body
            })*
            other => unreachable!("there is no algorithm {other}"),
        }
    };
}
pub(super) use with_algorithm;

/// A way to make `outputs` neighbouring outputs from [`Scheme::points`] products.
///
/// With stride 2, the outer two of three taps see the even inputs and are interpolated. The middle one sees
/// the odd inputs, and takes a plain product for each output. A single tap has only such a plain product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Scheme {
    pub outputs: usize,
    pub taps: usize,
    pub stride: usize,
    /// The number of products by interpolation.
    pub interpolated: usize,
    /// The number of plain products, which follow the others.
    pub plain: usize,
}

impl Scheme {
    /// The scheme of an axis that the window does not extend along.
    pub const POINT: Self = Self { outputs: 1, taps: 1, stride: 1, interpolated: 0, plain: 1 };

    pub const fn new(outputs: usize, taps: usize, stride: usize) -> Self {
        let plain = if stride == 2 { outputs } else { 0 };
        Self { outputs, taps, stride, interpolated: outputs + taps.div_ceil(stride) - 1, plain }
    }

    #[inline(always)]
    pub const fn pairs(self) -> usize {
        self.interpolated.saturating_sub(1) / 2
    }

    /// Whether ∞ is a point.
    #[inline(always)]
    pub const fn has_infinity(self) -> bool {
        self.interpolated == 2 * self.pairs() + 2
    }

    /// The number of products, which is also the number of inputs that a tile reads.
    #[inline(always)]
    pub const fn points(self) -> usize {
        self.interpolated + self.plain
    }

    /// The number of transformed taps: all plain products share one.
    #[inline(always)]
    pub const fn factors(self) -> usize {
        self.interpolated + (self.plain > 0) as usize
    }

    /// The transformed tap that the product at `point` takes.
    #[inline(always)]
    pub fn factor_of(self, point: usize) -> usize {
        point.min(self.interpolated)
    }

    pub const fn coefficients(self) -> Coefficients {
        let points = if self.interpolated == 0 { &[] } else { POSITIVE_POINTS[self.interpolated - 4] };
        assert!(points.len() == self.pairs() && self.points() <= MAX_POINTS);
        let (all_roots, at_zero) = vanishing(points, MAX_PAIRS, 0.0);
        let mut result = Coefficients {
            powers: [[0.0; MAX_POINTS]; MAX_PAIRS],
            all_roots,
            other_roots: [[0.0; MAX_PAIRS + 1]; MAX_PAIRS],
            tap_at_zero: (1.0 / at_zero) as f32,
            tap_powers: [[0.0; MAX_POINTS]; MAX_PAIRS],
        };
        let mut pair = 0;
        while pair < points.len() {
            let point = points[pair];
            let (other_roots, at_point) = vanishing(points, pair, point);
            result.other_roots[pair] = other_roots;
            let (mut exponent, mut power) = (0, 1.0);
            while exponent < MAX_POINTS {
                result.powers[pair][exponent] = power as f32;
                result.tap_powers[pair][exponent] = (power / (2.0 * point * point * at_point)) as f32;
                (exponent, power) = (exponent + 1, power * point);
            }
            pair += 1;
        }
        result
    }
}

/// The entries of a scheme's matrices.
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
    pub tap_powers: [[f32; MAX_POINTS]; MAX_PAIRS],
}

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
