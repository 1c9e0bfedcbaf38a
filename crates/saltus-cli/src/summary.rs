//! A few lines that say what a tensor holds.

use anyhow::Result;
use saltus::{Cpu, DType, Tensor};

use crate::compare::{numbers, spelled};
use crate::text::{joined, shortened};

/// A tensor up to this size is shown whole.
const WHOLE: usize = 12;
/// How many elements of a larger one are shown.
const HEAD: usize = 6;

pub fn summarize(tensor: &Tensor) -> Result<Vec<String>> {
    let (dtype, is_whole) = (tensor.dtype(), tensor.len() <= WHOLE);
    let flat = tensor.reshape(&[tensor.len()])?;
    let head = flat.view().narrowed(0, 0, if is_whole { flat.len() } else { HEAD }).to_tensor(Cpu::serial())?;
    let shown = match dtype {
        DType::String => joined(spelled(&head)?.iter().map(|text| format!("{:?}", shortened(text, 60)))),
        _ if dtype.is_float() => joined(numbers(&head)?.into_iter().map(number)),
        _ => joined(spelled(&head)?),
    };
    let mut lines = vec![format!("[{shown}{}]", if is_whole { "" } else { ", …" })];
    if !is_whole && dtype != DType::String {
        lines.push(statistics(&numbers(tensor)?));
    }
    Ok(lines)
}

fn statistics(values: &[f64]) -> String {
    let finite = || values.iter().copied().filter(|value| value.is_finite());
    let mut parts = Vec::new();
    if let (Some(least), Some(most)) = (finite().reduce(f64::min), finite().reduce(f64::max)) {
        let mean = finite().sum::<f64>() / finite().count() as f64;
        parts.push(format!("min {}, mean {}, max {}", number(least), number(mean), number(most)));
    }
    for (what, test) in [("NaN", f64::is_nan as fn(f64) -> bool), ("infinite", f64::is_infinite)] {
        let count = values.iter().filter(|&&value| test(value)).count();
        parts.extend((count > 0).then(|| format!("{count} {what}")));
    }
    joined(parts)
}

/// About five significant digits.
fn number(value: f64) -> String {
    match value.abs() {
        size if !size.is_finite() || value.fract() == 0.0 && size < 1e15 => value.to_string(),
        size if (1e-3..1e6).contains(&size) => {
            let text = format!("{value:.*}", (4.0 - size.log10().floor()).max(1.0) as usize);
            text.trim_end_matches('0').trim_end_matches('.').into()
        }
        _ => format!("{value:.4e}"),
    }
}
