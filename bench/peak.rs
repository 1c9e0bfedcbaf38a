//! Prints the machine's limits with THREADS threads: float32 GFLOP/s of fused multiply-adds, and GB/s read from memory.
//!
//! `report.py` builds this for the processor at hand, so that the compiler uses its widest vectors.

use std::hint::black_box;
use std::time::Instant;

/// Enough independent sums to hide the latency of two pipes, and few enough to stay in registers.
const SUMS: usize = if cfg!(target_feature = "avx512f") { 12 * 16 } else { 12 * 8 };
const ROUNDS: usize = 20_000_000;
const WORDS: usize = 64 << 20;

fn multiply_add() {
    let (mut sums, factor, term) = (black_box([1f32; SUMS]), black_box(0.5f32), black_box(1f32));
    for _ in 0..ROUNDS {
        for sum in &mut sums {
            *sum = sum.mul_add(factor, term);
        }
    }
    black_box(sums);
}

/// The best of several tries, in billions of `units` a second over all threads.
fn rate(threads: usize, units: usize, work: impl Fn(usize) + Sync) -> f64 {
    let attempt = |_| {
        let (start, work) = (Instant::now(), &work);
        std::thread::scope(|scope| (0..threads).for_each(|thread| drop(scope.spawn(move || work(thread)))));
        (threads * units) as f64 / start.elapsed().as_secs_f64() / 1e9
    };
    (0..10).map(attempt).fold(0.0, f64::max)
}

fn main() {
    let threads: usize = std::env::args().nth(1).and_then(|count| count.parse().ok()).expect("usage: peak THREADS");
    let (words, share) = (vec![1u64; WORDS], WORDS / threads);
    // Several streams at once, as a matrix product reads its weights, keep more lines in flight than one does.
    let read = |thread: usize| {
        let streams: [&[u64]; 4] = std::array::from_fn(|i| &words[thread * share + i * (share / 4)..][..share / 4]);
        black_box((0..share / 4).fold(0, |all, i| all ^ streams[0][i] ^ streams[1][i] ^ streams[2][i] ^ streams[3][i]));
    };
    println!("{:.0} {:.0}", rate(threads, 2 * SUMS * ROUNDS, |_| multiply_add()), rate(threads, share * 8, read));
}
