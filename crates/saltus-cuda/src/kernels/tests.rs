//! Compiles every kernel for Ampere and for Hopper. That takes NVRTC, but no GPU.

use std::collections::BTreeSet;

use saltus::graph::Op;
use saltus::ops::image::{Coordinates, Interpolation, Resize, Rounding};
use saltus::ops::index::{Pad, PadMode, Range};
use saltus::ops::math::{self, *};
use saltus::shape::{Fact, Facts};
use saltus::{DType, Precision, Tensor};

use super::formula::Formula;
use super::reduce::{Fold, RunningSum};
use super::sample::{Padding, Resizing};
use super::*;
use crate::driver::{compile, runs_source};
use crate::source::{LANES, Shared, Source};

const WIDTHS: [usize; 2] = [1, LANES];

pub fn assert_compile<A: Shared>(sources: impl IntoIterator<Item = Source<A>>) {
    let texts: BTreeSet<_> =
        sources.into_iter().map(|source| (source.entry, source.definitions.clone(), source.text())).collect();
    assert!(!texts.is_empty());
    for (entry, definitions, text) in texts {
        for architecture in [80, 90] {
            let code = compile(&text, architecture).unwrap_or_else(|error| panic!("{definitions}{error}"));
            assert!(code.windows(entry.len()).any(|name| name == entry.as_bytes()), "{entry} is missing");
        }
    }
}

fn with_facts<T>(facts: &[Option<Fact>], work: impl FnOnce(Facts) -> T) -> T {
    work(Facts(&facts.iter().map(Option::as_ref).collect::<Vec<_>>()))
}

fn image(dtype: DType) -> Option<Fact> {
    Some(Fact::new(dtype, [1usize, 4, 4, 4]))
}

fn formula(op: &dyn Op, dtype: DType) -> Option<Formula> {
    with_facts(&[image(dtype), image(dtype), image(dtype)], |facts| Formula::of(op, facts))
}

/// Every function that kernels have for `dtype`, each applied to the result of the one before.
fn all_functions(dtype: DType) -> Formula {
    use {Binary::*, Unary::*};
    let unary = [
        Activation(math::Activation::Relu),
        Neg,
        Abs,
        Sign,
        Square,
        Sqrt,
        Reciprocal,
        Floor,
        Ceil,
        Round,
        Exp,
        Expm1,
        Log,
        Log1p,
        Erf,
        Sin,
        Cos,
        Tan,
        Asin,
        Acos,
        Atan,
        Sinh,
        Cosh,
        Asinh,
        Acosh,
        Atanh,
        Softplus,
        Softsign,
        Mish,
        Not,
        BitNot,
        Elu { alpha: 1.0, gain: 1.0, rate: 1.0 },
        ThresholdedRelu(1.0),
        Shrink { bias: 1.0, threshold: 1.0 },
    ];
    let binary = [Add, Sub, Mul, Div, Pow, Min, Max, Mod, Rem, PRelu, And, Or, Xor, ShiftLeft, ShiftRight];
    let mut steps = Vec::new();
    for function in unary.into_iter().filter(|function| formula(function, dtype).is_some()) {
        steps.push(Step::Unary(function, steps.len()));
    }
    for function in binary.into_iter().filter(|function| formula(function, dtype).is_some()) {
        steps.push(Step::Binary(function, steps.len(), 0));
    }
    formula(&Program::new(1, steps), dtype).unwrap()
}

#[test]
fn elementwise_kernels_compile() {
    use DType::*;
    let functions = [F32, F64, I8, I64, U32].map(all_functions);
    let casts = [(F16, F32), (F32, F16), (BF16, I64), (F32, BF16), (I64, Bool)];
    let casts = casts.map(|(from, to)| formula(&Cast::to(to), from).unwrap());
    let infinite = Classify::Infinite { positive: true, negative: false };
    let others: [(&dyn Op, _); 5] =
        [(&Where, Bool), (&Comparison::Less, I32), (&infinite, F32), (&Range, F32), (&Range, I64)];
    let others = others.map(|(op, dtype)| formula(op, dtype).unwrap());
    assert_compile(functions.iter().map(|formula| formula.source(1)));
    assert_compile(casts.iter().chain(&others).chain([&Formula::identity(I64)]).map(|formula| formula.source(LANES)));
    assert_compile([runs_source()]);
}

#[test]
fn product_kernels_compile() {
    let tiled = |precision| product::TILES.map(|tile| tile.source(LANES, precision));
    assert_compile([Precision::Full, Precision::Fast].into_iter().flat_map(tiled));
    assert_compile([product::TILES[0].source(1, Precision::Full)]);
    assert_compile([product::skinny_source(1, 1), product::skinny_source(8, LANES)]);
    assert_compile(WIDTHS.map(product::depthwise_source));
    assert_compile(WIDTHS.map(product::finish_source));
}

#[test]
fn reducing_kernels_compile() {
    use Reduction::*;
    let fold = |(reduction, dtype)| Fold::reducing(&Reduce { reduction, axes: Axes::From(0), keep_dims: true }, dtype);
    let folds =
        [(Mean, DType::F32), (L2, DType::F64), (Max, DType::I8), (Min, DType::U64), (Prod, DType::I32)].map(fold);
    let locate = Locate { extreme: Extreme { greatest: true, last: false }, axis: 0, keep_dims: true };
    assert_compile(folds.into_iter().chain([Fold::locating(&locate, DType::F32)]).map(|fold| fold.unwrap().source()));
    let cumulative = Cumulative { running: Running::Sum, exclusive: false, reverse: false };
    assert_compile([RunningSum::new(cumulative, 0, DType::I64).unwrap().source()]);
    assert_compile(rows::ENTRIES.map(rows::source));
    assert_compile(WIDTHS.map(pool::source));
}

#[test]
fn sampling_kernels_compile() {
    use {Coordinates::*, Interpolation::*, Rounding::*};
    let scaled = [image(DType::F32), None, Some(Tensor::vector([1f32, 1.0, 2.0, 2.0]).into())];
    let resizes = [
        (Linear, AlignCorners),
        (Nearest(HalfDown), HalfPixel),
        (Nearest(HalfUp), PytorchHalfPixel),
        (Nearest(Ceil), TfHalfPixelForNearest),
        (Nearest(Legacy), Asymmetric),
    ];
    let resize = |(how, coordinates)| with_facts(&scaled, |facts| Resizing::new(&Resize::new(how, coordinates), facts));
    assert_compile(resizes.map(|case| resize(case).unwrap().source()));
    let padded = [image(DType::U8), Some(Tensor::vector([1i64; 8]).into())];
    let pad = |mode| with_facts(&padded, |facts| Padding::new(&Pad { mode }, facts)).unwrap().source();
    assert_compile([PadMode::Constant, PadMode::Edge, PadMode::Reflect, PadMode::Wrap].map(pad));
    assert_compile([gather::source(DType::F32, DType::I64), gather::source(DType::I64, DType::I32)]);
}

#[test]
fn what_kernels_lack_is_left_to_the_cpu() {
    let selects = |op: &dyn Op, dtype| {
        with_facts(&[image(dtype), image(dtype)], |facts| select(op, facts, Precision::Full).is_some())
    };
    assert!(selects(&Binary::Pow, DType::F32) && !selects(&Binary::Pow, DType::I64));
    assert!(selects(&Comparison::Equal, DType::I64) && !selects(&Comparison::Equal, DType::String));
    let product = saltus::ops::linalg::MatMul::default();
    assert!(selects(&product, DType::F32) && !selects(&product, DType::F64));
}
