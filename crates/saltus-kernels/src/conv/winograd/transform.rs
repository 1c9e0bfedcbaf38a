//! The vector loops of Winograd's algorithm. Each applies a [`Scheme`] along one axis; images take two passes.

use std::ops::Range;

use super::scheme::{COEFFICIENTS, MAX_PAIRS, Scheme};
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

/// Whether [`to_factors`] takes a window of this height and width.
pub(super) fn has_factors(taps: [usize; 2]) -> bool {
    matches!(taps, [1, 2 | 3 | 5 | 7] | [2, 2] | [3, 3] | [5, 5])
}

/// Applies `G` along both axes: a line for each tap becomes a line for each factor, both in row-major order.
///
/// # Safety
/// Those lines hold `len` elements, which are whole vectors.
#[inline(always)]
pub(super) unsafe fn to_factors<S: Simd>(s: S, schemes: [Scheme; 2], source: Lines, target: Lines, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match [schemes[0].taps, schemes[1].taps] {
            [1, 2] => factors_loop::<S, 1, 2>(s, schemes, source, target, len),
            [1, 3] => factors_loop::<S, 1, 3>(s, schemes, source, target, len),
            [1, 5] => factors_loop::<S, 1, 5>(s, schemes, source, target, len),
            [1, 7] => factors_loop::<S, 1, 7>(s, schemes, source, target, len),
            [2, 2] => factors_loop::<S, 2, 2>(s, schemes, source, target, len),
            [3, 3] => factors_loop::<S, 3, 3>(s, schemes, source, target, len),
            [5, 5] => factors_loop::<S, 5, 5>(s, schemes, source, target, len),
            taps => unreachable!("no transform for {taps:?} taps"),
        }
    }
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain loops over constants are what unrolls reliably")]
unsafe fn factors_loop<S: Simd, const ROWS: usize, const COLUMNS: usize>(
    s: S,
    [vertical, horizontal]: [Scheme; 2],
    source: Lines,
    target: Lines,
    len: usize,
) {
    let (down, across) = (vertical.tap_matrix(), horizontal.tap_matrix());
    let (down, across) = (&down[..vertical.factors()], &across[..horizontal.factors()]);
    for at in (0..len).step_by(S::LANES) {
        let mut taps = [[s.zero(); COLUMNS]; ROWS];
        for y in 0..ROWS {
            for x in 0..COLUMNS {
                // SAFETY: the caller of `to_factors` answers for a line for each tap.
                taps[y][x] = unsafe { s.read(source.start.add((y * COLUMNS + x) * source.line + at)) };
            }
        }
        let mut to = target.start.wrapping_add(at);
        for row_weights in down {
            let mut mixed = [s.zero(); COLUMNS];
            for x in 0..COLUMNS {
                mixed[x] = taps[0][x] * row_weights[0];
                for y in 1..ROWS {
                    mixed[x] = taps[y][x].mul_add(row_weights[y], mixed[x]);
                }
            }
            for column_weights in across {
                let mut factor = mixed[0] * column_weights[0];
                for x in 1..COLUMNS {
                    factor = mixed[x].mul_add(column_weights[x], factor);
                }
                // SAFETY: the caller of `to_factors` answers for a line for each factor.
                unsafe { factor.write(to) };
                to = to.wrapping_add(target.line);
            }
        }
    }
}
