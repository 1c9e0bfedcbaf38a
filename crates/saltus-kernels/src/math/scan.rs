//! Passes along one axis whose order matters: running totals and the places of extremes.

use super::reduce::{Fold, Rows};
use super::{Input, Number, map_rows};
use crate::{Cpu, Isa, View, ViewMut};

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
    pub fn run<T: Number>(self, cpu: Cpu, axis: usize, x: Input<T>, y: ViewMut<T>) {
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
    pub fn locate<T: Number>(self, cpu: Cpu, axis: usize, x: View<T>, y: ViewMut<i64>) {
        map_rows(cpu, 2, axis, x.into(), y, |len, x, y| {
            self.for_winners(cpu.isa, len, x, &mut |row, at| y[row] = at as i64)
        });
    }

    /// Fills `y` with one at each winner along `axis` of `x`, and zero elsewhere.
    pub fn mark<T: Number>(self, cpu: Cpu, axis: usize, x: Input<T>, y: ViewMut<T>) {
        map_rows(cpu, 2, axis, x, y, |len, x, y| {
            y.fill(T::zero());
            self.for_winners(cpu.isa, len, x, &mut |row, at| y[row * len + at] = T::one());
        });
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
        let (groups, rest) = row.as_chunks::<GROUP>();
        let holds = |group: &[T]| group.iter().fold(false, |held, &x| held | (x == extreme));
        let group = self.first_of(groups.iter(), |group| holds(group)).filter(|_| !(self.last && holds(rest)));
        let start = group.unwrap_or(groups.len()) * GROUP;
        Some(start + self.first_of(row[start..].iter().take(GROUP), |&x| x == extreme)?)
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
    fn totals_run_backwards_and_leave_their_own_element_out() {
        let mut values = [1, 2, 3, 4, 5, 6];
        let totals = Cumulative { running: Running::Sum, exclusive: true, reverse: true };
        totals.run(Cpu { isa: Isa::best(), threads: 1 }, 0, Input::Output, ViewMut::contiguous(&mut values, &[3, 2]));
        assert_eq!(values, [8, 10, 5, 6, 0, 0]);
    }
}
