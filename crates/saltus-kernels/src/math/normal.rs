//! The tail of the standard normal distribution, which the error function and GELU rest on.

use super::functions::{ROUNDER, exp2_nonpositive, polynomial};
use crate::simd::{F32, MAX_LANES, Simd};

/// log2 of the tail beyond x, for x >= 0, lowest power first. It keeps falling beyond the fitted range.
const LOG_TAIL: [f32; 9] = [
    -1.0,
    -1.151_107_9,
    -0.459_177_3,
    -5.260_947e-2,
    7.250_788_6e-3,
    -2.955_481_2e-4,
    -1.152_218_9e-4,
    2.349_851e-5,
    -1.441_877_3e-6,
];

const PIECES_PER_UNIT: f32 = 2.5625;
/// For each power, lowest first, its coefficient in each piece. Piece `n` is a least-squares fit, at Chebyshev nodes,
/// of the tail beyond `(n + f) / PIECES_PER_UNIT` for |f| <= 1/2. From the last piece on, the tail is below 1e-8.
#[rustfmt::skip]
const PIECES: [[f32; MAX_LANES]; 6] = [
    [
        5.0e-1, 3.481_781_2e-1, 2.175_519e-1, 1.208_533_2e-1, 5.926_475_3e-2, 2.551_546_7e-2,
        9.604_153e-3, 3.150_354_1e-3, 8.982_838e-4, 2.222_110_9e-4, 4.761_429_2e-5, 8.826_420_5e-6,
        1.414_059e-6, 1.956_259_2e-7, 2.335_416_5e-8, 0.0,
    ],
    [
        -1.556_847_8e-1, -1.442_702_4e-1, -1.148_070_4e-1, -7.845_514e-2, -4.604_002e-2, -2.320_121_4e-2,
        -1.004_030_9e-2, -3.731_166_2e-3, -1.190_702_7e-3, -3.263_046_7e-4, -7.679e-5, -1.551_842e-5,
        -2.693_097_5e-6, -4.013_457_7e-7, -5.136_268_7e-8, 0.0,
    ],
    [
        -5.394_379_3e-8, 1.098_514_6e-2, 1.748_363_3e-2, 1.792_180_7e-2, 1.402_300_4e-2, 8.833_471e-3,
        4.587_226_5e-3, 1.988_789_8e-3, 7.253_096e-4, 2.235_965_2e-4, 5.845_925_6e-5, 1.299_310_3e-5,
        2.459_225_7e-6, 3.968_995_7e-7, 5.467_653e-8, 0.0,
    ],
    [
        3.952_01e-3, 3.104_119e-3, 1.138_935e-3, -7.379_479e-4, -1.678_791_5e-3, -1.653_161_6e-3,
        -1.142_329_9e-3, -6.120_089e-4, -2.643_433e-4, -9.388_102_6e-5, -2.773_111_6e-5, -6.863_074_3e-6,
        -1.430_211_7e-6, -2.518_618_5e-7, -3.757_981_3e-8, 0.0,
    ],
    [
        -1.646_890_3e-6, -3.934_498e-4, -5.265_926e-4, -3.692_213_5e-4, -1.014_07e-4, 8.867_26e-5,
        1.434_327_7e-4, 1.124_310_44e-4, 6.232_014e-5, 2.672_949_6e-5, 9.208_495e-6, 2.598_533_5e-6,
        6.077_37e-7, 1.187_122_8e-7, 1.947_145_2e-8, 0.0,
    ],
    [
        -8.801_814e-5, -5.844_366_4e-5, 6.052_097_4e-6, 5.021_711e-5, 5.028_206_6e-5, 2.402_343_5e-5,
        -1.489_536_7e-7, -9.918_755e-6, -9.065_977e-6, -5.131_117_6e-6, -2.147_423_4e-6, -7.052_327_6e-7,
        -1.869_582e-7, -4.065_811e-8, -7.327_860_5e-9, 0.0,
    ],
];

/// The chance that a standard normal variable exceeds `|x|`, to about 1e-7 absolute.
#[inline(always)]
pub(super) fn tail<S: Simd>(x: F32<S>) -> F32<S> {
    // Pieces take half the time, but only where a register holds a whole table.
    if S::LANES < MAX_LANES {
        return exp2_nonpositive(polynomial(x.abs(), LOG_TAIL));
    }
    let s = x.simd();
    let x = s.splat((MAX_LANES - 1) as f32 / PIECES_PER_UNIT).min(x.abs());
    let rounded = x.mul_add(PIECES_PER_UNIT, ROUNDER);
    let (piece, fraction) = (rounded.to_bits(), x.mul_add(PIECES_PER_UNIT, s.splat(ROUNDER) - rounded));
    let mut sum = s.load(&PIECES[5]).pick(piece);
    for power in (0..5).rev() {
        sum = sum.mul_add(fraction, s.load(&PIECES[power]).pick(piece));
    }
    sum
}
