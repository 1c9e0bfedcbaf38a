//! Typed tensors, as a user meets them.

mod maths;
mod sessions;
mod shapes;
mod structure;

use saltus::typed::{Shape, Tensor};

saltus::dims!(Batch, Sequence);

#[track_caller]
fn assert_close<S: Shape>(tensor: Tensor<S>, expected: &[f32]) {
    let close = |(a, b): (&f32, &f32)| (a - b).abs() <= 1e-5 * b.abs().max(1.0);
    assert!(tensor.len() == expected.len() && tensor.to_vec().iter().zip(expected).all(close), "{tensor:?}");
}

fn refusal<T: std::fmt::Debug>(result: saltus::Result<T>) -> String {
    result.unwrap_err().to_string()
}
