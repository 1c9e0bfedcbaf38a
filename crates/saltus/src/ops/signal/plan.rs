//! The choice of algorithm for a Fourier transform.
//!
//! The planner of `rustfft` would link code for every prime up to 31, which is 150 kB that models have no use for.

use std::sync::Arc;

use rustfft::algorithm::butterflies::{Butterfly3, Butterfly5};
use rustfft::algorithm::{BluesteinsAlgorithm, MixedRadix, Radix4};
use rustfft::{Fft, FftDirection};

/// A transform of `len` values, of which there is at least one.
pub(super) fn plan(len: usize, direction: FftDirection) -> Arc<dyn Fft<f64>> {
    match len {
        3 => Arc::new(Butterfly3::new(direction)),
        5 => Arc::new(Butterfly5::new(direction)),
        _ if len.is_power_of_two() => Arc::new(Radix4::new(len, direction)),
        _ => {
            match [1 << len.trailing_zeros(), 3, 5].into_iter().find(|&factor| factor > 1 && len.is_multiple_of(factor))
            {
                Some(factor) => Arc::new(MixedRadix::new(plan(factor, direction), plan(len / factor, direction))),
                None => Arc::new(BluesteinsAlgorithm::new(len, plan((2 * len - 1).next_power_of_two(), direction))),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rustfft::num_complex::Complex64;

    use super::*;

    #[test]
    fn every_length_matches_the_definition() {
        for len in (1..64).chain([400, 441]) {
            let signal: Vec<_> = (0..len).map(|at| Complex64::new((at * at % 7) as f64, (at % 3) as f64)).collect();
            let mut spectrum = signal.clone();
            plan(len, FftDirection::Forward).process(&mut spectrum);
            for (frequency, got) in spectrum.into_iter().enumerate() {
                let turn =
                    |at: usize| Complex64::cis(-std::f64::consts::TAU * (at * frequency % len) as f64 / len as f64);
                let expected: Complex64 = signal.iter().enumerate().map(|(at, value)| value * turn(at)).sum();
                assert!((got - expected).norm() < 1e-10, "{got} for {expected} at {frequency} of {len}");
            }
        }
    }
}
