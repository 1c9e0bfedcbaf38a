//! Times typed tensors beside ndarray and candle, on square `f32` matrices of about 16, 10^4 and 10^7 elements.
//!
//! Arguments keep the cases whose operation or side they name: `cargo run --release -- softmax exp 100`.

use std::hint::black_box;
use std::time::{Duration, Instant};

use candle_core::Device;
use ndarray::{Array1, Array2, Axis};
use saltus::typed::{Dyn, Rank2, Tensor};

const SIDES: [usize; 3] = [4, 100, 3162];
const ROUNDS: usize = 7;
const ROUND_TIME: Duration = Duration::from_millis(3);

/// One library's way to do an operation.
struct Contender<'a> {
    /// Does it so many times.
    repeat: Box<dyn Fn(u32) + 'a>,
    /// What it gives, in row-major order.
    elements: Vec<f32>,
}

impl<'a> Contender<'a> {
    fn new<T>(work: impl Fn() -> T + 'a, elements: impl Fn(T) -> Vec<f32>) -> Self {
        let elements = elements(work());
        Self { repeat: Box::new(move |count| (0..count).for_each(|_| drop(black_box(work())))), elements }
    }

    fn seconds(&self, count: u32) -> f64 {
        let start = Instant::now();
        (self.repeat)(count);
        start.elapsed().as_secs_f64() / f64::from(count)
    }

    /// The best of several rounds, each long enough to time.
    fn best_seconds(&self) -> f64 {
        let rough = self.seconds(1).min(self.seconds(1));
        let count = (ROUND_TIME.as_secs_f64() / rough).ceil() as u32;
        let rounds = if rough > 0.1 { 1 } else { ROUNDS };
        (0..rounds).map(|_| self.seconds(count)).fold(f64::INFINITY, f64::min)
    }
}

/// Makes the contenders of one operation: Saltus, ndarray and candle.
type Case<'a> = (&'static str, Box<dyn Fn() -> [Contender<'a>; 3] + 'a>);

macro_rules! case {
    ($name:literal, $saltus:expr, $ndarray:expr, $candle:expr) => {{
        let contenders = move || {
            [
                Contender::new(move || $saltus, |tensor| tensor.to_vec()),
                Contender::new(move || $ndarray, |array| array.iter().copied().collect()),
                Contender::new(
                    move || -> candle_core::Result<candle_core::Tensor> { $candle },
                    |tensor| tensor.and_then(|tensor| tensor.flatten_all()?.to_vec1()).unwrap(),
                ),
            ]
        };
        ($name, Box::new(contenders))
    }};
}

/// The same numbers in one library's types.
struct Operands<Matrix, Row, Mask> {
    x: Matrix,
    row: Row,
    /// The rows of `x`, each in memory of its own.
    rows: Vec<Row>,
    /// True for about half of the rows.
    mask: Mask,
}

type Saltus = Operands<Tensor<Rank2>, Tensor<(Dyn,)>, Tensor<(Dyn,), bool>>;
type Ndarray = Operands<Array2<f32>, Array1<f32>, Vec<bool>>;
type Candle = Operands<candle_core::Tensor, candle_core::Tensor, Vec<bool>>;

fn operands(side: usize) -> (Saltus, Ndarray, Candle) {
    let x = Tensor::<Rank2>::random_uniform([side, side], 0.5..1.5, 1);
    let elements = x.to_vec();
    let (row, rows) = (&elements[..side], elements.chunks(side));
    let mask: Vec<_> = row.iter().map(|&element| element > 1.0).collect();
    let in_candle = |elements: &[f32]| candle_core::Tensor::new(elements, &Device::Cpu).unwrap();
    (
        Operands { x, row: row.into(), rows: rows.clone().map(Tensor::from).collect(), mask: mask.clone().into() },
        Operands {
            x: Array2::from_shape_vec((side, side), elements.clone()).unwrap(),
            row: row.to_vec().into(),
            rows: rows.clone().map(|row| row.to_vec().into()).collect(),
            mask: mask.clone(),
        },
        Operands {
            x: in_candle(&elements).reshape((side, side)).unwrap(),
            row: in_candle(row),
            rows: rows.map(in_candle).collect(),
            mask,
        },
    )
}

/// Neither peer selects by a mask, so they gather by its positions.
fn positions(mask: &[bool]) -> impl Iterator<Item = usize> {
    (0..mask.len()).filter(|&position| mask[position])
}

fn ndarray_softmax(x: &Array2<f32>) -> Array2<f32> {
    let mut y = x.clone();
    for mut row in y.rows_mut() {
        let max = row.fold(f32::NEG_INFINITY, |max, &score| max.max(score));
        row.mapv_inplace(|score| (score - max).exp());
        row /= row.sum();
    }
    y
}

/// As `candle_nn::ops::softmax` composes it.
fn candle_softmax(x: &candle_core::Tensor) -> candle_core::Result<candle_core::Tensor> {
    let weights = x.broadcast_sub(&x.max_keepdim(1)?)?.exp()?;
    weights.broadcast_div(&weights.sum_keepdim(1)?)
}

fn cases<'a>(s: &'a Saltus, n: &'a Ndarray, c: &'a Candle) -> [Case<'a>; 9] {
    [
        case!("add", &s.x + &s.row, &n.x + &n.row, c.x.broadcast_add(&c.row)),
        case!("exp", s.x.clone().exp(), n.x.exp(), c.x.exp()),
        case!("pow", s.x.clone().pow(1.7), n.x.powf(1.7), c.x.powf(1.7)),
        case!("sum", s.x.sum::<1>(), n.x.sum_axis(Axis(1)), c.x.sum(1)),
        case!("softmax", s.x.softmax::<1>(), ndarray_softmax(&n.x), candle_softmax(&c.x)),
        case!("transpose", s.x.t().contiguous(), n.x.t().as_standard_layout().into_owned(), c.x.t()?.contiguous()),
        case!("mask", s.x.filter(&s.mask).unwrap(), n.x.select(Axis(0), &Vec::from_iter(positions(&n.mask))), {
            let indices = positions(&c.mask).map(|position| position as u32);
            c.x.index_select(&candle_core::Tensor::from_iter(indices, &Device::Cpu)?, 0)
        }),
        case!(
            "pack",
            Tensor::pack(&s.rows).unwrap(),
            ndarray::stack(Axis(0), &Vec::from_iter(n.rows.iter().map(|row| row.view()))).unwrap(),
            candle_core::Tensor::stack(&c.rows, 0)
        ),
        case!("matmul", s.x.matmul(&s.x), n.x.dot(&n.x), c.x.matmul(&c.x)),
    ]
}

fn agree(a: &[f32], b: &[f32]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| (a - b).abs() <= 1e-4 * b.abs())
}

fn main() {
    let (sides, names): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|word| word.parse::<usize>().is_ok());
    let sides = if sides.is_empty() { SIDES.to_vec() } else { sides.iter().flat_map(|side| side.parse()).collect() };
    println!("| operation | elements | Saltus, µs | ndarray, µs | candle, µs | over the faster | over candle |");
    println!("| --- | ---: | ---: | ---: | ---: | ---: | ---: |");
    for side in sides {
        let (saltus, ndarray, candle) = operands(side);
        let mut logs = Vec::new();
        for (name, contenders) in cases(&saltus, &ndarray, &candle) {
            if !names.is_empty() && !names.iter().any(|wanted| wanted == name) {
                continue;
            }
            let contenders = contenders();
            assert!(contenders.iter().all(|other| agree(&contenders[0].elements, &other.elements)), "{name} differs");
            let [ours, ndarray, candle] = contenders.each_ref().map(|contender| contender.best_seconds() * 1e6);
            let (speedup, over_candle, len) = (ndarray.min(candle) / ours, candle / ours, side * side);
            println!("| {name} | {len} | {ours:.3} | {ndarray:.3} | {candle:.3} | {speedup:.2} | {over_candle:.2} |");
            logs.push(speedup.ln());
        }
        let mean = (logs.iter().sum::<f64>() / logs.len() as f64).exp();
        println!("| geometric mean | {} | | | | {mean:.2} | |", side * side);
    }
}
