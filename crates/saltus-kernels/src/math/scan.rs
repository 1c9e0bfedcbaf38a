//! Passes along one axis whose order matters: running totals and the places of extremes.

use std::any::TypeId;
use std::hint::select_unpredictable;

use super::bands::{Band, MAX_BAND, MIN_BAND, for_bands};
use super::map::each;
use super::reduce::{Fold, Rows};
use super::{Binary, Input, Number, map_rows};
use crate::copy::copy;
use crate::simd::{Simd, dispatch};
use crate::threads::with_scratch;
use crate::{Cpu, Isa, View, ViewMut};

/// Shorter rows are transposed and searched many at once.
const SHORT_ROW: usize = 32;

/// What a running total keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Running {
    /// The sum.
    Sum,
    /// The product.
    Product,
    /// The logarithm of the sum of exponentials, of floats.
    LogSumExp,
}

/// A running total along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cumulative {
    /// What is totalled.
    pub running: Running,
    /// Whether each total leaves its own element out.
    pub exclusive: bool,
    /// Whether totals run from the end.
    pub reverse: bool,
}

impl Cumulative {
    /// Fills `y` with the totals of `x` along `axis`.
    pub fn run<T: Number>(self, cpu: Cpu, axis: usize, x: Input<T>, mut y: ViewMut<T>) {
        if let Input::View(x) = &x
            && self.running != Running::LogSumExp
            && for_bands(cpu, axis, x, &mut y, &|band| self.band(cpu.isa, band))
        {
            return;
        }
        map_rows(cpu, 8, axis, x, y, |len, x, y| {
            for (x, y) in x.chunks(len).zip(y.chunks_mut(len)) {
                match self.running {
                    Running::Sum => self.row(x, y, T::zero(), T::plus, |total| total),
                    Running::Product => self.row(x, y, T::one(), T::times, |total| total),
                    Running::LogSumExp => {
                        self.row(x, y, f64::NEG_INFINITY, |sum, x| log_add_exp(sum, x.widen()), T::narrow)
                    }
                }
            }
        });
    }

    fn band<T: Number>(self, isa: Isa, mut band: Band<T, T>) {
        let (function, start) =
            if self.running == Running::Sum { (Binary::Add, T::zero()) } else { (Binary::Mul, T::one()) };
        let (starts, len) = (&[start; MAX_BAND][..band.width], band.len);
        let place = |step: usize| if self.reverse { len - 1 - step } else { step };
        for step in 0..len {
            // Each total is made from the one before it, which the output holds.
            let before = match step {
                0 => starts,
                // SAFETY: the band has written that place, and now writes another.
                _ => unsafe { std::slice::from_raw_parts(band.at(place(step - 1)).1.as_ptr(), band.width) },
            };
            match (self.exclusive, step) {
                (true, 0) => band.at(place(0)).1.copy_from_slice(before),
                _ => {
                    let (x, y) = band.read_and_write(place(step - usize::from(self.exclusive)), place(step));
                    T::binary(isa, function, before, x, y);
                }
            }
        }
    }

    fn row<T: Copy, A: Copy>(
        self,
        x: &[T],
        y: &mut [T],
        mut total: A,
        add: impl Fn(A, T) -> A,
        finish: impl Fn(A) -> T,
    ) {
        let step = |(&x, y): (&T, &mut T)| {
            let before = total;
            total = add(total, x);
            *y = finish(if self.exclusive { before } else { total });
        };
        if self.reverse { x.iter().zip(y).rev().for_each(step) } else { x.iter().zip(y).for_each(step) }
    }
}

fn log_add_exp(a: f64, b: f64) -> f64 {
    let greater = a.greater(b);
    if greater.is_finite() { greater + (-(a - b).abs()).exp().ln_1p() } else { greater }
}

/// A search for the greatest or the least element of each row. NaN beats every number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extreme {
    /// Whether the greatest is sought.
    pub greatest: bool,
    /// Whether the last of equal elements wins.
    pub last: bool,
}

impl Extreme {
    /// Fills `y`, whose `axis` has size 1, with each winner's place along that axis of `x`.
    pub fn locate<T: Number>(self, cpu: Cpu, axis: usize, x: View<T>, mut y: ViewMut<i64>) {
        let in_band = |band| match size_of::<T>() {
            4 => dispatch!(cpu.isa, |_| self.band(band)),
            _ => self.band(band),
        };
        if u32::try_from(x.shape()[axis]).is_ok() && for_bands(cpu, axis, &x, &mut y, &in_band) {
            return;
        }
        map_rows(cpu, 2, axis, x.into(), y, |len, x, y| {
            let rows = y.len();
            if len >= SHORT_ROW || rows < MIN_BAND {
                return self.for_winners(cpu.isa, len, x, &mut |row, at| y[row] = at as i64);
            }
            with_scratch(x.len(), |columns| {
                let source = View::contiguous(x, &[rows, len]).swapped(0, 1);
                copy(cpu.single(), source, ViewMut::contiguous(columns, &[len, rows]));
                self.locate(
                    cpu.single(),
                    0,
                    View::contiguous(columns, &[len, rows]),
                    ViewMut::contiguous(y, &[1, rows]),
                );
            });
        });
    }

    /// Fills `y` with one at each winner along `axis` of `x`, and zero elsewhere.
    pub fn mark<T: Number>(self, cpu: Cpu, axis: usize, x: Input<T>, y: ViewMut<T>) {
        map_rows(cpu, 2, axis, x, y, |len, x, y| {
            y.fill(T::zero());
            self.for_winners(cpu.isa, len, x, &mut |row, at| y[row * len + at] = T::one());
        });
    }

    /// Whether `later` takes the lead from `best`.
    #[inline(always)]
    fn overtakes<T: Number>(self, later: T, best: T) -> bool {
        let beats = |a: T, b: T| {
            (self.greatest & (a > b)) | (!self.greatest & (a < b)) | (a.is_unordered() & !b.is_unordered())
        };
        (self.last & !beats(best, later)) | beats(later, best)
    }

    #[inline(always)]
    fn band<T: Number>(self, mut band: Band<T, i64>) {
        let (best, places) = (&mut [T::zero(); MAX_BAND][..band.width], &mut [0u32; MAX_BAND][..band.width]);
        best.copy_from_slice(band.at(0).0);
        for place in 1..band.len {
            let x = &band.at(place).0[..best.len()];
            for lane in 0..best.len() {
                let leads = self.overtakes(x[lane], best[lane]);
                best[lane] = select_unpredictable(leads, x[lane], best[lane]);
                places[lane] = select_unpredictable(leads, place as u32, places[lane]);
            }
        }
        each(places, band.at(0).1, i64::from);
    }

    /// Finds each row's extreme with vectors, and only then looks for where it is.
    fn for_winners<T: Number>(self, isa: Isa, len: usize, x: &[T], found: &mut dyn FnMut(usize, usize)) {
        const BATCH: usize = 32;
        let fold = if self.greatest { Fold::Max } else { Fold::Min };
        for (batch, x) in x.chunks(BATCH * len).enumerate() {
            let mut extremes = [fold.identity(); BATCH];
            T::fold(isa, fold, Rows::packed(x, len), &mut extremes);
            for (number, (row, extreme)) in x.chunks(len).zip(extremes).enumerate() {
                let place = match extreme.is_unordered() {
                    true => self.first_of(row.iter(), |x| x.is_unordered()),
                    false => self.find(row, extreme),
                };
                found(batch * BATCH + number, place.unwrap_or(0));
            }
        }
    }

    fn find<T: Number>(self, row: &[T], extreme: T) -> Option<usize> {
        const GROUP: usize = 16;
        // Bit `i` tells whether element `i` matches: where that is, is too unpredictable to branch on.
        let matches =
            |group: &[T]| (0..group.len()).fold(0u32, |bits, at| bits | u32::from(group[at] == extreme) << at);
        let (groups, rest) = row.as_chunks::<GROUP>();
        let in_rest = matches(rest);
        let group = self.first_of(groups.iter(), |group| group.iter().fold(false, |held, &x| held | (x == extreme)));
        let (start, bits) = match group.filter(|_| !self.last || in_rest == 0) {
            Some(group) => (group * GROUP, matches(&groups[group])),
            None => (groups.len() * GROUP, in_rest),
        };
        Some(start + if self.last { bits.checked_ilog2()? } else { bits.trailing_zeros() } as usize)
    }

    /// The place of the match that wins a tie.
    fn first_of<I: DoubleEndedIterator + ExactSizeIterator>(
        self,
        mut items: I,
        test: impl Fn(I::Item) -> bool,
    ) -> Option<usize> {
        if self.last { items.rposition(test) } else { items.position(test) }
    }
}

/// Finds the first elements that are greater than `bar`, or else less, or that do not compare with it. Returns a
/// place, and a bit for each element from there on that is one of them; no bits if there are none.
pub fn next_contenders<T: Number>(isa: Isa, values: &[T], bar: T, greater: bool) -> (usize, u32) {
    if TypeId::of::<T>() != TypeId::of::<f32>() {
        let loses = |value: T| if greater { value <= bar } else { value >= bar };
        return values.iter().position(|&value| !loses(value)).map_or((values.len(), 0), |place| (place, 1));
    }
    let (values, sign): (&[f32], _) = (bytemuck::cast_slice(values), if greater { 1.0 } else { -1.0 });
    let bar = bar.widen() as f32 * sign;
    dispatch!(isa, |s| {
        for (index, part) in values.chunks(isa.lanes()).enumerate() {
            let bits = (!(s.load_partial(part) * sign).le(bar)).bits() & ((1 << part.len()) - 1);
            if bits != 0 {
                return (index * isa.lanes(), bits);
            }
        }
        (values.len(), 0)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ties_go_to_the_chosen_end_and_nan_wins() {
        let mut x = [0.0f32; 3 * 37];
        for (row, places, value) in [(0, [3, 35], 2.0), (1, [17, 30], 1.0), (2, [5, 6], f32::NAN)] {
            places.into_iter().for_each(|place| x[place * 3 + row] = value);
        }
        for isa in Isa::available() {
            for (last, expected) in [(false, [3, 17, 5]), (true, [35, 30, 6])] {
                let mut places = [0; 3];
                let (x, y) = (View::contiguous(&x, &[37, 3]), ViewMut::contiguous(&mut places, &[1, 3]));
                Extreme { greatest: true, last }.locate(Cpu { isa, threads: 1 }, 0, x, y);
                assert_eq!(places, expected);
            }
        }
    }

    #[test]
    fn rows_and_bands_agree() {
        let (cpu, shape) = (Cpu { isa: Isa::best(), threads: 2 }, [21, 300]);
        let values: Vec<f32> =
            (0..21 * 300).map(|n| if n % 997 < 2 { f32::NAN } else { (n * n % 11) as f32 }).collect();
        let banded = View::contiguous(&values, &shape);
        let transposed: Vec<f32> = banded.clone().swapped(0, 1).iter().copied().collect();
        let operands = [banded, View::contiguous(&transposed, &[300, 21]).swapped(0, 1)];
        for (first, second) in [(false, false), (false, true), (true, false), (true, true)] {
            let [by_bands, by_rows] = operands.clone().map(|x| {
                let (mut places, mut totals) = (vec![0; 300], values.clone());
                Extreme { greatest: first, last: second }.locate(
                    cpu,
                    0,
                    x.clone(),
                    ViewMut::contiguous(&mut places, &[1, 300]),
                );
                let sums = Cumulative { running: Running::Sum, exclusive: first, reverse: second };
                sums.run(cpu, 0, x.into(), ViewMut::contiguous(&mut totals, &shape));
                (places, totals.iter().map(|total| total.max(-1.0)).collect::<Vec<_>>())
            });
            assert_eq!(by_bands, by_rows);
        }
    }

    #[test]
    fn totals_run_backwards_and_leave_their_own_element_out() {
        let mut values = [1, 2, 3, 4, 5, 6];
        let totals = Cumulative { running: Running::Sum, exclusive: true, reverse: true };
        totals.run(Cpu { isa: Isa::best(), threads: 1 }, 0, Input::Output, ViewMut::contiguous(&mut values, &[3, 2]));
        assert_eq!(values, [8, 10, 5, 6, 0, 0]);
    }
}
