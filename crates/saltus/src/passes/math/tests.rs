//! Each rule fires on the forms that exporters write, and near-misses keep their results.

use std::cell::RefCell;

use crate::graph::{Graph, Op, ValueId};
use crate::ops::math::Binary::{Add, Div, Max, Min, Mul, Pow, Sub};
use crate::ops::math::{Activation, Axes, Binary, Cast, Reduce, Reduction, Unary};
use crate::shape::Fact;
use crate::testing::{random, rewritten};
use crate::{DType, Tensor};

const SHAPE: [usize; 3] = [6, 6, 6];

/// Lets formulas nest their calls.
struct Formula(RefCell<Graph>);

impl Formula {
    fn of(&self, op: impl Op, x: ValueId) -> ValueId {
        self.0.borrow_mut().add(op, [x]).unwrap()
    }

    fn act(&self, activation: Activation, x: ValueId) -> ValueId {
        self.of(Unary::Activation(activation), x)
    }

    fn op(&self, a: ValueId, function: Binary, b: ValueId) -> ValueId {
        self.0.borrow_mut().add(function, [a, b]).unwrap()
    }

    fn constant(&self, tensor: Tensor) -> ValueId {
        self.0.borrow_mut().add_constant(tensor)
    }

    fn by(&self, x: ValueId, function: Binary, number: f32) -> ValueId {
        self.op(x, function, self.constant(Tensor::scalar(number)))
    }

    fn mean(&self, x: ValueId, axis: i64, keep_dims: bool) -> ValueId {
        self.of(Reduce { reduction: Reduction::Mean, axes: Axes::Listed(vec![axis]), keep_dims }, x)
    }

    fn spread(&self, deviation: ValueId, axis: i64) -> ValueId {
        self.of(Unary::Sqrt, self.by(self.mean(self.by(deviation, Pow, 2.0), axis, true), Add, 1e-5))
    }

    fn normalised(&self, x: ValueId, mean_axis: i64, keep_dims: bool, axis: i64) -> ValueId {
        let deviation = self.op(x, Sub, self.mean(x, mean_axis, keep_dims));
        self.op(deviation, Div, self.spread(deviation, axis))
    }

    fn erf_gate(&self, x: ValueId, divisor: f32, lift: f32) -> ValueId {
        self.by(self.of(Unary::Erf, self.by(x, Div, divisor)), Add, lift)
    }

    fn tanh_gate(&self, x: ValueId, cubic: f32) -> ValueId {
        let inner = self.by(self.op(x, Add, self.by(self.by(x, Pow, 3.0), Mul, cubic)), Mul, 0.797_884_6);
        self.by(self.act(Activation::Tanh, inner), Add, 1.0)
    }
}

/// The operators left of a formula in two inputs, whose results the rewrites must keep.
#[track_caller]
fn left_of<const N: usize>(outputs: impl Fn(&Formula, ValueId, ValueId) -> [ValueId; N]) -> String {
    let mut graph = Graph::default();
    let [x, other] = ["x", "other"].map(|name| graph.add_input(name, Fact::new(DType::F32, SHAPE)));
    let formula = Formula(RefCell::new(graph));
    let outputs = outputs(&formula, x, other);
    let mut graph = formula.0.into_inner();
    outputs.into_iter().for_each(|output| graph.add_output(output));
    let wide = |seed| random(&SHAPE, seed).to_vec::<f32>().unwrap().iter().map(|x| x * 5.0).collect::<Vec<_>>();
    rewritten(&graph, &[1, 2].map(|seed| Tensor::new(wide(seed), &SHAPE).unwrap())).join(" ")
}

#[test]
fn gated_activations_are_recognised_in_any_grouping() {
    let root = std::f32::consts::SQRT_2;
    assert_eq!(left_of(|f, x, _| [f.by(f.op(x, Mul, f.erf_gate(x, root, 1.0)), Mul, 0.5)]), "Gelu");
    assert_eq!(left_of(|f, x, _| [f.op(f.erf_gate(x, root, 1.0), Mul, f.by(x, Mul, 0.5))]), "Gelu");
    assert_eq!(left_of(|f, x, _| [f.op(x, Mul, f.by(f.tanh_gate(x, 0.044715), Mul, 0.5))]), "GeluTanh");
    assert_eq!(left_of(|f, x, _| [f.op(f.act(Activation::Sigmoid, x), Mul, x)]), "Silu");
    assert_eq!(left_of(|f, x, _| [f.op(x, Mul, f.act(Activation::Sigmoid, f.by(x, Mul, 1.702)))]), "QuickGelu");
    assert_eq!(left_of(|f, x, _| [f.op(x, Mul, f.act(Activation::Tanh, f.of(Unary::Softplus, x)))]), "Mish");
    let hard = Activation::HardSigmoid { alpha: 0.166_666_7, beta: 0.5 };
    assert_eq!(left_of(|f, x, _| [f.op(x, Mul, f.act(hard, x))]), "HardSwish");
    let clipped = |f: &Formula, x| f.by(f.by(f.by(x, Add, 3.0), Max, 0.0), Min, 6.0);
    assert_eq!(left_of(|f, x, _| [f.by(f.op(x, Mul, clipped(f, x)), Div, 6.0)]), "HardSwish");
}

#[test]
fn lookalike_activations_stay_formulas() {
    let root = std::f32::consts::SQRT_2;
    assert_eq!(left_of(|f, x, _| [f.by(f.op(x, Mul, f.erf_gate(x, 1.42, 1.0)), Mul, 0.5)]), "Elementwise");
    assert_eq!(left_of(|f, x, _| [f.by(f.op(x, Mul, f.erf_gate(x, root, 1.1)), Mul, 0.5)]), "Elementwise");
    assert_eq!(left_of(|f, x, _| [f.by(f.op(x, Mul, f.erf_gate(x, root, 1.0)), Mul, 0.6)]), "Elementwise");
    assert_eq!(left_of(|f, x, _| [f.op(x, Mul, f.by(f.tanh_gate(x, 0.045), Mul, 0.5))]), "Elementwise");
    assert_eq!(left_of(|f, x, other| [f.op(f.act(Activation::Sigmoid, other), Mul, x)]), "Elementwise");
    let hard = Activation::HardSigmoid { alpha: 0.2, beta: 0.5 };
    assert_eq!(left_of(|f, x, _| [f.op(x, Mul, f.act(hard, x))]), "Elementwise");
}

#[test]
fn normalisations_take_their_weights_and_residual() {
    let weights = |f: &Formula, shape: &[usize], seed| f.constant(random(shape, seed));
    for (axis, shape) in [(-1, &[6][..]), (1, &[6, 1])] {
        let layer = |f: &Formula, x| {
            f.op(f.op(f.normalised(x, axis, true, axis), Mul, weights(f, shape, 3)), Add, weights(f, shape, 4))
        };
        assert_eq!(left_of(|f, x, other| [layer(f, f.op(x, Add, other))]), "LayerNormalization");
    }
    let rms = |f: &Formula, x| {
        f.op(weights(f, &[6], 3), Mul, f.op(x, Mul, f.op(f.constant(Tensor::scalar(1f32)), Div, f.spread(x, 2))))
    };
    let with_sum = |f: &Formula, x, other| {
        let sum = f.op(x, Add, other);
        [rms(f, sum), sum]
    };
    assert_eq!(left_of(with_sum), "RMSNormalization");
    let distributed = |f: &Formula, x, _| {
        let mean = f.mean(x, 2, true);
        let factor = f.op(f.of(Unary::Reciprocal, f.spread(f.op(x, Sub, mean), 2)), Mul, weights(f, &[6], 3));
        [f.op(f.op(x, Mul, factor), Add, f.op(weights(f, &[6], 4), Sub, f.op(mean, Mul, factor)))]
    };
    assert_eq!(left_of(distributed), "LayerNormalization");
}

#[test]
fn lookalike_normalisations_keep_their_meaning() {
    assert_eq!(left_of(|f, x, _| [f.normalised(x, 1, true, 2)]), "ReduceMean Sub RMSNormalization");
    assert_eq!(left_of(|f, x, _| [f.normalised(x, 2, false, 2)]), "ReduceMean Sub RMSNormalization");
    assert_eq!(left_of(|f, x, other| [f.op(other, Div, f.spread(x, 2))]), "ReduceMeanSquare Elementwise Div");
    let across = |f: &Formula, x, _| [f.op(f.normalised(x, 1, true, 1), Mul, f.constant(random(&[6], 3)))];
    assert_eq!(left_of(across), "LayerNormalization Mul");
}

#[test]
fn chains_stop_at_values_that_others_read() {
    let diamond = |f: &Formula, x, other| {
        let shared = f.op(x, Sub, other);
        [f.op(f.of(Unary::Sin, shared), Add, f.op(f.of(Unary::Abs, shared), Mul, x)), shared]
    };
    assert_eq!(left_of(|f, x, other| [diamond(f, x, other)[0]]), "Elementwise");
    assert_eq!(left_of(diamond), "Sub Elementwise");
}

#[test]
fn only_casts_that_lose_nothing_are_skipped() {
    let through =
        |middle| left_of(move |f, x, _| [f.of(Unary::Neg, f.of(Cast::to(DType::F32), f.of(Cast::to(middle), x)))]);
    assert_eq!(through(DType::F64), "Neg");
    for lossy in [DType::F16, DType::I64, DType::Bool] {
        assert_eq!(through(lossy), "Cast Cast Neg");
    }
}
