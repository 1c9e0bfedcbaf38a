//! Printing tensors as NumPy does.

use std::fmt;

use saltus_kernels::Layout;

use super::{DType, Device, Scalar, Tensor};

/// A tensor of more elements is shortened.
const MOST_ELEMENTS: usize = 1000;
/// The entries that are left at each end of a shortened axis.
const EDGE: usize = 3;
const LINE_WIDTH: usize = 75;
/// The most digits after the point, unless the format gives a precision.
const DECIMALS: usize = 8;

/// Prints the elements in aligned rows. Over 1000 are shortened to the ends of each axis, unless the format is `{:#}`.
/// A precision sets the digits after the point, and a width the least for each element.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.device() != Device::Cpu {
            return write!(f, "{}{:?} on {}", self.dtype, self.shape(), self.device());
        }
        if self.is_empty() {
            return f.write_str("[]");
        }
        let shortened = self.len() > MOST_ELEMENTS && !f.alternate();
        let axes: Vec<_> = self.shape().iter().map(|&size| shown_entries(size, shortened)).collect();
        let mut positions = vec![self.layout.offset()];
        for (entries, &stride) in axes.iter().zip(self.layout.strides()) {
            let below = |start: usize| entries.iter().flatten().map(move |entry| start + entry * stride);
            positions = positions.into_iter().flat_map(below).collect();
        }
        let elements = positions.into_iter().map(|position| self.relaid(Layout::default().at_offset(position)));
        let texts = texts(self.dtype, elements, f.precision()).map_err(|_| fmt::Error)?;
        let widest = texts.iter().map(|text| text.chars().count()).max().filter(|_| self.dtype != DType::String);
        let width = widest.unwrap_or(0).max(f.width().unwrap_or(0));
        write_axes(f, &axes, 1, &mut texts.iter().map(|text| format!("{text:>width$}")))
    }
}

/// The entries of an axis that are printed, with `None` for the gap.
fn shown_entries(size: usize, shortened: bool) -> Vec<Option<usize>> {
    match shortened && size > 2 * EDGE {
        true => (0..EDGE).map(Some).chain([None]).chain((size - EDGE..size).map(Some)).collect(),
        false => (0..size).map(Some).collect(),
    }
}

fn texts(dtype: DType, elements: impl Iterator<Item = Tensor>, precision: Option<usize>) -> crate::Result<Vec<String>> {
    if dtype == DType::String {
        return elements.map(|element| Ok(format!("{:?}", element.as_slice::<String>()?[0]))).collect();
    }
    let values = elements.map(|element| Scalar::try_from(&element)).collect::<crate::Result<Vec<_>>>()?;
    Ok(if dtype.is_float() { float_texts(&values, precision) } else { values.iter().map(Scalar::to_string).collect() })
}

/// Floats with their points aligned, in scientific notation if their magnitudes are extreme or far apart.
fn float_texts(values: &[Scalar], precision: Option<usize>) -> Vec<String> {
    let magnitudes = values.iter().map(|value| value.to_f64().abs()).filter(|size| size.is_normal());
    let (least, most) = magnitudes.fold((f64::INFINITY, 0.0), |(least, most), size| (size.min(least), size.max(most)));
    let scientific = most >= 1e8 || precision.is_none() && (least < 1e-4 || most / least > 1e3);
    // The shortest digits that identify the value in its own type, read back as an `f64`.
    let values: Vec<f64> = values.iter().map(|value| value.to_string().parse().unwrap_or(f64::NAN)).collect();
    let needed = |value: &f64| {
        let text = if scientific { format!("{value:.DECIMALS$e}") } else { format!("{value:.DECIMALS$}") };
        text.split(['.', 'e']).nth(1).map_or(0, |digits| digits.trim_end_matches('0').len())
    };
    let decimals = precision.or_else(|| values.iter().map(needed).max()).unwrap_or(0);
    let point = if decimals == 0 { "." } else { "" };
    let text = |value: &f64| {
        if !value.is_finite() {
            return value.to_string().to_lowercase();
        }
        if scientific {
            let text = format!("{value:.decimals$e}");
            let (digits, exponent) = text.split_once('e').unwrap_or((&text, "0"));
            return format!("{digits}{point}e{:+03}", exponent.parse().unwrap_or(0));
        }
        let text = format!("{value:.decimals$}{point}");
        if precision.is_some() { text } else { format!("{:1$}", text.trim_end_matches('0'), text.len()) }
    };
    values.iter().map(text).collect()
}

fn write_axes(
    f: &mut fmt::Formatter<'_>,
    axes: &[Vec<Option<usize>>],
    indent: usize,
    texts: &mut dyn Iterator<Item = String>,
) -> fmt::Result {
    let Some((entries, inner)) = axes.split_first() else { return f.write_str(&texts.next().unwrap_or_default()) };
    f.write_str("[")?;
    let mut column = indent;
    for (index, entry) in entries.iter().enumerate() {
        if inner.is_empty() {
            let text = entry.and_then(|_| texts.next()).unwrap_or_else(|| "...".into());
            if index > 0 && column + 1 + text.len() + indent > LINE_WIDTH {
                write!(f, "\n{:indent$}", "")?;
                column = indent;
            } else if index > 0 {
                f.write_str(" ")?;
                column += 1;
            }
            column += text.len();
            f.write_str(&text)?;
            continue;
        }
        if index > 0 {
            write!(f, "{}{:indent$}", "\n".repeat(inner.len()), "")?;
        }
        if entry.is_some() { write_axes(f, inner, indent + 1, texts)? } else { f.write_str("...")? }
    }
    f.write_str("]")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_line_up() {
        let matrix = Tensor::new(vec![1.0f32, -2.5, 30.125, 0.1], &[2, 2]).unwrap();
        assert_eq!(matrix.to_string(), "[[ 1.    -2.5  ]\n [30.125  0.1  ]]");
        assert_eq!(format!("{matrix:.1}"), "[[ 1.0 -2.5]\n [30.1  0.1]]");
        assert_eq!(Tensor::vector([10.0, f64::NAN, f64::NEG_INFINITY]).to_string(), "[ 10.  nan -inf]");
        assert_eq!(Tensor::vector([1.5e-7f32, 2.0]).to_string(), "[1.5e-07 2.0e+00]");
    }

    #[test]
    fn other_types_and_ranks() {
        assert_eq!(Tensor::vector([true, false]).to_string(), "[ true false]");
        assert_eq!(Tensor::vector(["a".to_string()]).to_string(), "[\"a\"]");
        assert_eq!(Tensor::scalar(7u8).to_string(), "7");
        assert_eq!(Tensor::zeros(DType::F32, &[0, 3]).unwrap().to_string(), "[]");
        assert_eq!(Tensor::new(vec![1, 2, 3, 4], &[2, 1, 2]).unwrap().to_string(), "[[[1 2]]\n\n [[3 4]]]");
    }

    #[test]
    fn large_tensors_are_shortened_and_long_rows_wrap() {
        let long = Tensor::vector(Vec::from_iter(0..2000));
        assert_eq!(long.to_string(), "[   0    1    2 ... 1997 1998 1999]");
        assert_eq!(long.reshape(&[1000, 2]).unwrap().to_string().lines().nth(3), Some(" ..."));
        let whole = format!("{long:#}");
        assert!(whole.contains("1000") && whole.lines().all(|line| line.len() <= LINE_WIDTH));
    }
}
