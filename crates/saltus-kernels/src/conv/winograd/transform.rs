//! The vector loops of Winograd's algorithm. Each applies a [`Scheme`] along one axis; images take two passes.

use std::ops::Range;

use super::scheme::{COEFFICIENTS, Coefficients, MAX_PAIRS, Scheme};
use crate::conv::window::WindowAxis;
use crate::simd::{F32, Simd};

/// A series of items that each have a number of lines, which are runs of channels.
#[derive(Clone, Copy)]
pub(super) struct Lines {
    pub start: *mut f32,
    /// The distance between the lines of an item.
    pub line: usize,
    /// The distance between items.
    pub item: usize,
}

impl Lines {
    /// The same lines from `offset` elements further.
    #[inline(always)]
    pub fn shifted(self, offset: usize) -> Self {
        Self { start: self.start.wrapping_add(offset), ..self }
    }

    #[inline(always)]
    fn at(self, item: usize, channel: usize) -> *mut f32 {
        self.start.wrapping_add(item * self.item + channel)
    }
}

/// Calls `$function::<_, PAIRS>` with the scheme's number of pairs.
macro_rules! with_pairs {
    ($scheme:expr, $function:ident $arguments:tt) => {
        match $scheme.pairs {
            0 => $function::<_, 0> $arguments,
            1 => $function::<_, 1> $arguments,
            2 => $function::<_, 2> $arguments,
            3 => $function::<_, 3> $arguments,
            _ => $function::<_, MAX_PAIRS> $arguments,
        }
    };
}

/// Applies `Bᵀ` to each of `items`: a line for each input becomes a line for each point.
///
/// Only the source lines in `inside` are read; the others count as zero. Targets are filled to whole vectors.
/// Returns a sum of squares that is huge or NaN if some input is.
///
/// # Safety
/// Those lines hold `channels` elements in `source`, and whole vectors in `target`.
#[inline(always)]
pub(super) unsafe fn to_points<S: Simd>(
    s: S,
    scheme: Scheme,
    (source, inside): (Lines, Range<usize>),
    target: Lines,
    [items, channels]: [usize; 2],
) -> F32<S> {
    // SAFETY: the caller's promise.
    unsafe {
        if inside.len() == scheme.points() && channels.is_multiple_of(S::LANES) {
            with_pairs!(scheme, points_loop(s, scheme, (source, None), target, [items, channels]))
        } else {
            with_pairs!(scheme, points_loop(s, scheme, (source, Some(inside)), target, [items, channels]))
        }
    }
}

/// As [`to_points`], for lines of whole vectors that are all read and need no check.
///
/// # Safety
/// As for [`to_points`].
#[inline(always)]
pub(super) unsafe fn whole_to_points<S: Simd>(s: S, scheme: Scheme, source: Lines, target: Lines, counts: [usize; 2]) {
    // SAFETY: the caller's promise.
    unsafe { with_pairs!(scheme, points_loop(s, scheme, (source, None), target, counts)) };
}

#[inline(always)]
unsafe fn points_loop<S: Simd, const PAIRS: usize>(
    s: S,
    scheme: Scheme,
    (source, inside): (Lines, Option<Range<usize>>),
    target: Lines,
    [items, channels]: [usize; 2],
) -> F32<S> {
    let constants = &COEFFICIENTS[PAIRS];
    let (interpolated, plain) = (if PAIRS == 0 { 0 } else { 2 * PAIRS + 2 }, scheme.plain());
    let stride = scheme.stride;
    let mut energy = s.zero();
    for item in 0..items {
        for channel in (0..channels).step_by(S::LANES) {
            let (from, to) = (source.at(item, channel), target.at(item, channel));
            let read = {
                #[inline(always)]
                |line: usize| {
                    let address = from.wrapping_add(line * source.line);
                    // SAFETY: the caller of `to_points` answers for the lines that are inside.
                    unsafe {
                        match &inside {
                            None => s.read(address),
                            Some(inside) if inside.contains(&line) => s.read_partial(address, channels - channel),
                            Some(_) => s.zero(),
                        }
                    }
                }
            };
            let write = {
                #[inline(always)]
                // SAFETY: the caller of `to_points` answers for a line for each point.
                |point: usize, value: F32<S>| unsafe { value.write(to.add(point * target.line)) }
            };
            let mut squares = s.zero();
            if PAIRS > 0 {
                let (mut even, mut odd) = ([s.zero(); MAX_PAIRS + 1], [s.zero(); MAX_PAIRS + 1]);
                for i in 0..PAIRS + 1 {
                    (even[i], odd[i]) = (read(2 * i * stride), read((2 * i + 1) * stride));
                }
                // Between them, these two hold every input.
                let at_zero = monic(&constants.all_roots, &even[..PAIRS + 1]);
                let at_infinity = monic(&constants.all_roots, &odd[..PAIRS + 1]);
                squares = at_zero.mul_add(at_zero, at_infinity * at_infinity);
                write(0, at_zero);
                write(1, at_infinity);
                for pair in 0..PAIRS {
                    let shared = monic(&constants.other_roots[pair], &even[1..PAIRS + 1]);
                    let signed = monic(&constants.other_roots[pair], &odd[..PAIRS]);
                    let point = constants.powers[pair][1];
                    write(2 + 2 * pair, scaled_sum(point, signed, shared));
                    write(3 + 2 * pair, scaled_sum(-point, signed, shared));
                }
            }
            for i in 0..plain {
                let value = read(i * stride + stride - 1);
                squares = value.mul_add(value, squares);
                write(interpolated + i, value);
            }
            energy += squares;
        }
    }
    energy
}

/// The sum of `terms` times `coefficients`, of which the last is 1.
#[inline(always)]
fn monic<S: Simd>(coefficients: &[f32], terms: &[F32<S>]) -> F32<S> {
    let mut sum = terms[terms.len() - 1];
    for i in 0..terms.len() - 1 {
        sum = scaled_sum(coefficients[i], terms[i], sum);
    }
    sum
}

/// `factor * term + sum`, for a `factor` known at compile time.
#[inline(always)]
fn scaled_sum<S: Simd>(factor: f32, term: F32<S>, sum: F32<S>) -> F32<S> {
    match factor {
        1.0 => sum + term,
        -1.0 => sum - term,
        _ => term.mul_add(factor, sum),
    }
}

/// Applies `Aᵀ` to each of `items`: a line for each point becomes a line for each output, plus `bias` unless null.
///
/// # Safety
/// Those lines and the bias hold `channels` elements, rounded up to whole vectors. The target may be the source.
#[inline(always)]
pub(super) unsafe fn to_outputs<S: Simd>(
    s: S,
    scheme: Scheme,
    (source, bias): (Lines, *const f32),
    target: Lines,
    counts: [usize; 2],
) {
    // SAFETY: the caller's promise.
    unsafe { with_pairs!(scheme, outputs_loop(s, scheme, (source, bias), target, counts)) }
}

#[inline(always)]
unsafe fn outputs_loop<S: Simd, const PAIRS: usize>(
    s: S,
    scheme: Scheme,
    (source, bias): (Lines, *const f32),
    target: Lines,
    [items, channels]: [usize; 2],
) {
    assert!(PAIRS > 0, "a single tap needs no transform");
    let powers = &COEFFICIENTS[PAIRS].powers;
    let (outputs, has_plain) = (scheme.outputs, scheme.plain() > 0);
    for item in 0..items {
        for channel in (0..channels).step_by(S::LANES) {
            let (from, to) = (source.at(item, channel), target.at(item, channel));
            let read = {
                #[inline(always)]
                // SAFETY: the caller of `to_outputs` answers for a line for each point.
                |point: usize| unsafe { s.read(from.add(point * source.line)) }
            };
            // SAFETY: the caller of `to_outputs` answers for the bias.
            let bias = if bias.is_null() { s.zero() } else { unsafe { s.read(bias.add(channel)) } };
            let (at_zero, at_infinity) = (read(0), read(1));
            let mut by_parity = [[s.zero(); 2]; PAIRS];
            for (pair, terms) in by_parity.iter_mut().enumerate() {
                let (positive, negative) = (read(2 + 2 * pair), read(3 + 2 * pair));
                *terms = [positive + negative, positive - negative];
            }
            for output in 0..2 * PAIRS + 1 {
                let mut sum = if output == 0 { bias + at_zero } else { bias };
                for pair in 0..PAIRS {
                    sum = scaled_sum(powers[pair][output], by_parity[pair][output % 2], sum);
                }
                if has_plain {
                    sum += read(2 * PAIRS + 2 + output);
                }
                let is_last = output + 1 == outputs;
                // SAFETY: the caller of `to_outputs` answers for a line for each output.
                unsafe { (if is_last { sum + at_infinity } else { sum }).write(to.add(output * target.line)) };
                if is_last {
                    break;
                }
            }
        }
    }
}

/// Whether [`to_factors`] takes a window with these axes.
pub(super) fn has_factors(height: &WindowAxis, width: &WindowAxis) -> bool {
    let is_alike = height.kernel == 1 || height.stride == width.stride;
    is_alike && matches!([height.kernel, width.kernel], [1, 2 | 3 | 5 | 7] | [2, 2] | [3, 3] | [5, 5])
}

/// Applies `G` along both axes: a line for each tap becomes a line for each factor, both in row-major order.
///
/// # Safety
/// Those lines hold `len` elements, which are whole vectors.
#[inline(always)]
pub(super) unsafe fn to_factors<S: Simd>(
    s: S,
    [vertical, horizontal]: [Scheme; 2],
    source: Lines,
    target: Lines,
    len: usize,
) {
    let pairs = horizontal.pairs;
    // SAFETY: the caller's promise.
    unsafe {
        match (vertical.taps, horizontal.taps, horizontal.stride) {
            (1, 2, 1) => factors_loop::<S, 1, 2, 1>(s, pairs, source, target, len),
            (1, 3, 1) => factors_loop::<S, 1, 3, 1>(s, pairs, source, target, len),
            (1, 3, 2) => factors_loop::<S, 1, 3, 2>(s, pairs, source, target, len),
            (1, 5, 1) => factors_loop::<S, 1, 5, 1>(s, pairs, source, target, len),
            (1, 7, 1) => factors_loop::<S, 1, 7, 1>(s, pairs, source, target, len),
            (2, 2, 1) => factors_loop::<S, 2, 2, 1>(s, pairs, source, target, len),
            (3, 3, 1) => factors_loop::<S, 3, 3, 1>(s, pairs, source, target, len),
            (3, 3, 2) => factors_loop::<S, 3, 3, 2>(s, pairs, source, target, len),
            (5, 5, 1) => factors_loop::<S, 5, 5, 1>(s, pairs, source, target, len),
            window => unreachable!("no transform for {window:?}"),
        }
    }
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain loops over constants are what unrolls reliably")]
unsafe fn factors_loop<S: Simd, const ROWS: usize, const COLUMNS: usize, const STRIDE: usize>(
    s: S,
    pairs: usize,
    source: Lines,
    target: Lines,
    len: usize,
) {
    let constants = &COEFFICIENTS[pairs];
    for at in (0..len).step_by(S::LANES) {
        let mut taps = [[s.zero(); COLUMNS]; ROWS];
        for y in 0..ROWS {
            for x in 0..COLUMNS {
                // SAFETY: the caller of `to_factors` answers for a line for each tap.
                taps[y][x] = unsafe { s.read(source.start.add((y * COLUMNS + x) * source.line + at)) };
            }
        }
        let mut to = target.start.wrapping_add(at);
        let mut across = {
            #[inline(always)]
            |row: [F32<S>; COLUMNS]| {
                let mut columns = [[s.zero()]; COLUMNS];
                for x in 0..COLUMNS {
                    columns[x] = [row[x]];
                }
                let write = {
                    #[inline(always)]
                    |[factor]: [F32<S>; 1]| {
                        // SAFETY: the caller of `to_factors` answers for a line for each factor.
                        unsafe { factor.write(to) };
                        to = to.wrapping_add(target.line);
                    }
                };
                for_each_factor::<S, COLUMNS, 1, STRIDE>(constants, pairs, columns, write);
            }
        };
        if ROWS == 1 {
            across(taps[0])
        } else {
            for_each_factor::<S, ROWS, COLUMNS, STRIDE>(constants, pairs, taps, across)
        }
    }
}

/// Applies `G` to `N` filters side by side, and calls `emit` with their factors in turn.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain loops over constants are what unrolls reliably")]
fn for_each_factor<S: Simd, const TAPS: usize, const N: usize, const STRIDE: usize>(
    constants: &Coefficients,
    pairs: usize,
    taps: [[F32<S>; N]; TAPS],
    mut emit: impl FnMut([F32<S>; N]),
) {
    let mut at_zero = taps[0];
    for n in 0..N {
        at_zero[n] *= constants.tap_at_zero;
    }
    emit(at_zero);
    emit(taps[TAPS - 1]);
    for weights in &constants.tap_powers[..pairs] {
        let (mut positive, mut negative) = (taps[0], taps[0]);
        for n in 0..N {
            let mut by_parity = [taps[0][n] * weights[0], taps[STRIDE % TAPS][n] * weights[1]];
            for i in 2..TAPS.div_ceil(STRIDE) {
                by_parity[i % 2] = taps[i * STRIDE][n].mul_add(weights[i], by_parity[i % 2]);
            }
            (positive[n], negative[n]) = (by_parity[0] + by_parity[1], by_parity[0] - by_parity[1]);
        }
        emit(positive);
        emit(negative);
    }
    if STRIDE == 2 {
        emit(taps[1 % TAPS]);
    }
}
