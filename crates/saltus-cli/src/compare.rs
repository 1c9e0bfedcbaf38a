//! How far a result is from another.

use anyhow::{Result, bail, ensure};
use saltus::{Cpu, DType, Tensor, Value};

/// The relative error of `got`, leaving out `slack` in each element.
///
/// It is the larger of the errors in the 2-norm and in the maximum norm, so that neither a slight bias nor one wrong
/// element hides. A difference that no tolerance excuses, such as in shape or in an integer, is an `Err`.
pub fn relative_error(got: &Value, expected: &Value, slack: f64) -> Result<f64> {
    match (got, expected) {
        (Value::Tensor(got), Value::Tensor(expected)) => tensor_error(got, expected, slack),
        (Value::Sequence(got), Value::Sequence(expected)) => {
            let (got, expected) = (got.tensors(), expected.tensors());
            ensure!(got.len() == expected.len(), "expected {} tensors, got {}", expected.len(), got.len());
            got.iter().zip(expected).try_fold(0.0, |worst, (a, b)| Ok(tensor_error(a, b, slack)?.max(worst)))
        }
        (Value::None, Value::None) => Ok(0.0),
        _ => bail!("expected {}, got {}", type_of(expected), type_of(got)),
    }
}

/// Such as `float32[1, 1000]`.
pub fn type_of(value: &Value) -> String {
    match value {
        Value::Tensor(tensor) => format!("{}{:?}", tensor.dtype(), tensor.shape()),
        Value::Sequence(sequence) => format!("a sequence of {} {}", sequence.tensors().len(), sequence.dtype()),
        Value::None => "an empty optional".into(),
    }
}

/// The elements of a numeric tensor, widened.
pub fn numbers(tensor: &Tensor) -> Result<Vec<f64>> {
    Ok(tensor.view().to_f64s()?)
}

/// The elements of any tensor as text. Integers are exact.
pub fn spelled(tensor: &Tensor) -> Result<Vec<String>> {
    Ok(match tensor.dtype() {
        DType::Bool => tensor.to_vec::<bool>()?.iter().map(bool::to_string).collect(),
        _ => tensor.cast(DType::String, Cpu::serial())?.to_vec()?,
    })
}

fn tensor_error(got: &Tensor, expected: &Tensor, slack: f64) -> Result<f64> {
    if (got.dtype(), got.shape()) != (expected.dtype(), expected.shape()) {
        bail!("expected {}, got {}", type_of(&expected.clone().into()), type_of(&got.clone().into()));
    }
    if got == expected {
        return Ok(0.0);
    }
    if !expected.dtype().is_float() {
        let pairs = spelled(got)?.into_iter().zip(spelled(expected)?).enumerate();
        let differing: Vec<_> = pairs.filter(|(_, (got, expected))| got != expected).collect();
        let (count, (index, (got, expected))) = (differing.len(), &differing[0]);
        bail!("{count} elements differ; element {index} is {got}, not {expected}");
    }
    let (mut differences, mut sizes) = (Vec::new(), Vec::new());
    for (index, (got, expected)) in numbers(got)?.into_iter().zip(numbers(expected)?).enumerate() {
        if got.is_finite() && expected.is_finite() {
            differences.push(((got - expected).abs() - slack).max(0.0));
            sizes.push(expected.abs());
        } else {
            ensure!(got == expected || got.is_nan() && expected.is_nan(), "element {index} is {got}, not {expected}");
        }
    }
    let largest = |values: &[f64]| values.iter().copied().fold(0.0, f64::max);
    let scale = largest(&sizes).max(f64::MIN_POSITIVE);
    let length = |values: &[f64]| values.iter().map(|value| (value / scale).powi(2)).sum::<f64>().sqrt();
    Ok((largest(&differences) / scale).max(length(&differences) / length(&sizes)))
}
