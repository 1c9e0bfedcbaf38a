//! What ONNX's own tests do not show: shape arithmetic, memory order and refusals.

use super::*;
use crate::ops::prelude::*;
use crate::testing::{random, run};

fn ints(elements: &[Dim]) -> Fact {
    Fact::new(DType::I64, [elements.len()]).with_ints(Some(elements.to_vec()))
}

fn infer(op: impl Op, inputs: &[&Fact]) -> Fact {
    op.infer(Facts(&inputs.iter().copied().map(Some).collect::<Vec<_>>())).unwrap().remove(0)
}

#[test]
fn shape_arithmetic_is_followed_through_symbols() {
    let batch = Dim::named("batch");
    let (shape, minus_one) = (ints(&[batch.clone(), (-1).into(), 6.into()]), ints(&[(-1).into()]));
    let is_open = infer(Comparison::Equal, &[&shape, &minus_one]);
    let filled = infer(Where, &[&is_open, &ints(&[2.into()]), &shape]);
    let product = infer(Reduce { reduction: Reduction::Prod, axes: Axes::From(0), keep_dims: true }, &[&filled]);
    let quotient = infer(Binary::Div, &[&product, &ints(&[4.into()])]);
    assert_eq!(infer(Cast::to(DType::I32), &[&quotient]).ints(), Some(vec![batch * 3]));
}

#[test]
fn what_depends_on_the_run_stays_unknown() {
    let (size, two) = (ints(&[Dim::named("size")]), ints(&[2.into()]));
    assert_eq!(infer(Comparison::Less, &[&size, &two]).ints(), None);
    assert_eq!(infer(Cast::to(DType::Bool), &[&size]).ints(), None);
    // Truncation and rounding down differ where this is negative.
    assert_eq!(infer(Binary::Div, &[&infer(Binary::Sub, &[&size, &two]), &two]).ints(), None);
}

#[test]
fn results_follow_the_memory_order_of_an_image() {
    let shape = [2, 4, 3, 5];
    let image = random(&shape, 1).relaid(Layout::channels_last(&shape));
    let rows = Reduce { reduction: Reduction::Max, axes: Axes::Listed(vec![3]), keep_dims: true };
    let cases: [(&dyn Op, &[&Tensor]); 3] = [
        (&Binary::Mul, &[&random(&[4, 1, 1], 2), &image]),
        (&Binary::Add, &[&image, &random(&shape, 3)]),
        (&rows, &[&image]),
    ];
    for (op, inputs) in cases {
        let context = crate::graph::Context::new(Cpu::serial());
        let result = crate::graph::evaluate(op, inputs.iter().map(|&input| Some(input.into())), &context).unwrap();
        assert!(result[0].tensor().unwrap().layout().is_ordered(&[0, 2, 3, 1]), "{op:?}");
    }
}

#[test]
fn misfits_are_errors_that_name_the_cause() {
    let (matrix, flags) = (random(&[2, 3], 1), Tensor::vector([true]));
    let locate = Locate { extreme: Extreme { greatest: true, last: false }, axis: 1, keep_dims: true };
    let norm = LayerNorm { axis: -1, epsilon: 0.0, centred: true, keeps_sum: false };
    let cases: [(&dyn Op, &[&Tensor], &str); 8] = [
        (&Binary::Add, &[&matrix, &random(&[2], 1)], "do not broadcast"),
        (&Binary::Add, &[&matrix, &flags], "one element type"),
        (&Binary::Add, &[&flags, &flags], "expected numbers"),
        (&Binary::Xor, &[&matrix, &matrix], "expected integers"),
        (&Where, &[&matrix, &matrix, &matrix], "must be bool"),
        (&Softmax { axis: 2, kind: SoftmaxKind::Plain, flatten: false }, &[&matrix], "out of range"),
        (&locate, &[&random(&[2, 0], 1)], "is empty"),
        (&norm, &[&matrix, &random(&[2], 1)], "a weight for each"),
    ];
    for (op, inputs, cause) in cases {
        let message = run(op, inputs).unwrap_err().to_string();
        assert!(message.contains(cause), "{op:?}: {message}");
    }
}
