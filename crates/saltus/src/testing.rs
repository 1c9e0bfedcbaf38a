//! What the tests of operators and rewrites share.

use rand::prelude::*;

use crate::graph::{Context, Graph, Op, evaluate};
use crate::{Cpu, DType, Isa, Result, SessionOptions, Tensor};

/// Seeded `float32` values between -1 and 1.
pub fn random(shape: &[usize], seed: u64) -> Tensor {
    let mut random = SmallRng::seed_from_u64(seed);
    Tensor::new((0..shape.iter().product()).map(|_| random.random_range(-1f32..1.0)).collect(), shape).unwrap()
}

/// Runs one operator.
pub fn run(op: &dyn Op, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
    let outputs = evaluate(op, inputs.iter().map(|&input| Some(input.into())), &Context::new(Cpu::serial()))?;
    outputs.into_iter().map(|output| output.into_tensor()?.contiguous(Cpu::serial())).collect()
}

/// Floats must agree to `tolerance`, relative to the largest finite one, and all else exactly.
#[track_caller]
pub fn assert_close(got: &Tensor, expected: &Tensor, tolerance: f64) {
    assert_eq!((got.dtype(), got.shape()), (expected.dtype(), expected.shape()));
    if !got.dtype().is_float() {
        return assert_eq!(got, expected);
    }
    let [got, expected] = [got, expected].map(|t| t.cast(DType::F64, Cpu::serial()).unwrap().to_vec::<f64>().unwrap());
    let scale = expected.iter().filter(|x| x.is_finite()).fold(1e-30f64, |largest, x| largest.max(x.abs()));
    for (index, (a, b)) in got.iter().zip(&expected).enumerate() {
        let agrees = a == b || a.is_nan() && b.is_nan() || (a - b).abs() <= tolerance * scale;
        assert!(agrees, "element {index} is {a}, but should be {b}");
    }
}

/// Checks that rewrites keep the results of `graph` on every instruction set, and returns the operators left after them.
#[track_caller]
pub fn rewritten(graph: &Graph, inputs: &[Tensor]) -> Vec<String> {
    let run = |options: SessionOptions| {
        let session = options.compile(graph.clone()).unwrap();
        let outputs = session.run(session.inputs().iter().map(|port| &port.name).zip(inputs)).unwrap();
        (outputs.into_values(), session)
    };
    let (expected, _) = run(SessionOptions::new().rewrites(false));
    let mut operators = Vec::new();
    for isa in Isa::available() {
        let (got, session) = run(SessionOptions::new().isa(isa));
        got.iter().zip(&expected).for_each(|(a, b)| assert_close(a.tensor().unwrap(), b.tensor().unwrap(), 1e-4));
        operators = session.plan(&[]).unwrap().steps.into_iter().map(|step| step.operator).collect();
    }
    operators
}
