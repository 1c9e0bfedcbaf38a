//! NumPy's `.npy` files.

use std::fs;
use std::path::Path;

use crate::{Cpu, DType, Error, Layout, Result, Tensor};

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own limit on a header.
const LONGEST_HEADER: usize = 10_000;

/// NumPy's code for each type that it has, strings aside.
const CODES: [(DType, &str); 12] = [
    (DType::Bool, "b1"),
    (DType::F16, "f2"),
    (DType::F32, "f4"),
    (DType::F64, "f8"),
    (DType::I8, "i1"),
    (DType::I16, "i2"),
    (DType::I32, "i4"),
    (DType::I64, "i8"),
    (DType::U8, "u1"),
    (DType::U16, "u2"),
    (DType::U32, "u4"),
    (DType::U64, "u8"),
];

/// Whether `bytes` start as a `.npy` file does.
pub fn is_array(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}

struct Header {
    /// Such as `<f4`.
    code: String,
    is_fortran: bool,
    shape: Vec<usize>,
}

/// The header, and the bytes after it.
fn split(bytes: &[u8]) -> Option<(Header, &[u8])> {
    let (length, rest) = match bytes.strip_prefix(MAGIC)? {
        [1, _, a, b, rest @ ..] => ([*a, *b, 0, 0], rest),
        [2 | 3, _, a, b, c, d, rest @ ..] => ([*a, *b, *c, *d], rest),
        _ => return None,
    };
    let (text, data) =
        rest.split_at_checked(Some(u32::from_le_bytes(length) as usize).filter(|&n| n <= LONGEST_HEADER)?)?;
    let fields = str::from_utf8(text).ok()?.replace('"', "'");
    let field =
        |name: &str| Some(fields.split_once(&format!("'{name}'"))?.1.trim_start().strip_prefix(':')?.trim_start());
    let code = match field("descr")?.strip_prefix('\'') {
        Some(quoted) => quoted.split_once('\'')?.0,
        None => "record",
    };
    let order = field("fortran_order")?;
    let is_fortran = order.starts_with("True");
    let sizes = field("shape")?.strip_prefix('(')?.split_once(')')?.0.trim().split_terminator(',');
    let shape = sizes.map(|size| size.trim().parse().ok()).collect::<Option<_>>()?;
    (is_fortran || order.starts_with("False")).then(|| (Header { code: code.into(), is_fortran, shape }, data))
}

/// Reads a file. See [`from_bytes`].
pub fn load(path: impl AsRef<Path>) -> Result<Tensor> {
    let path = path.as_ref();
    from_bytes(&fs::read(path).map_err(Error::io(path))?).map_err(|error| error.in_file(path))
}

/// Writes a file. See [`to_bytes`].
pub fn save(path: impl AsRef<Path>, tensor: &Tensor) -> Result<()> {
    fs::write(&path, to_bytes(tensor)?).map_err(Error::io(path.as_ref()))
}

/// Reads an array of numbers, truth values or strings, in either axis order and either byte order.
pub fn from_bytes(bytes: &[u8]) -> Result<Tensor> {
    let (Header { code, is_fortran, shape }, data) =
        split(bytes).ok_or_else(|| error!(Value, "the .npy header is damaged"))?;
    let kind = code.trim_start_matches(['<', '>', '|', '=']);
    ensure!(
        !kind.starts_with('O'),
        Unsupported,
        "it holds pickled objects; save it after .astype(str) or .astype(float)"
    );
    let number = CODES.iter().find(|(_, known)| kind == *known).map(|(dtype, _)| *dtype);
    let letters =
        |prefix| kind.strip_prefix(prefix)?.parse::<u32>().ok().filter(|&count| count > 0).map(|count| count as usize);
    // An element is `count` units, each of which has a byte order.
    let parts = number.map(|dtype| (dtype.size(), 1)).or(letters('U').map(|n| (4, n))).or(letters('S').map(|n| (1, n)));
    let (unit, count) = parts.ok_or_else(|| error!(Unsupported, "elements of type {code} are not supported"))?;
    let width = unit * count;
    let needed = shape.iter().try_fold(width, |bytes, &size| bytes.checked_mul(size)).unwrap_or(usize::MAX);
    ensure!(
        data.len() >= needed,
        Value,
        "it is cut short: shape {shape:?} takes {needed} bytes, but it holds {}",
        data.len()
    );
    let mut data = if is_fortran && needed > 0 {
        let layout = Layout::ordered(&shape, &Vec::from_iter((0..shape.len()).rev()));
        (0..layout.len()).flat_map(|index| &data[layout.nth_position(index) * width..][..width]).copied().collect()
    } else {
        data[..needed].to_vec()
    };
    if code.starts_with('>') {
        data.chunks_mut(unit).for_each(<[u8]>::reverse);
    }
    Ok(match number {
        Some(dtype) => Tensor::from_bytes(dtype, &shape, &data)?,
        None => Tensor::new(data.chunks(width).map(|element| text(element, unit)).collect(), &shape)?,
    })
}

/// A padded string of UTF-8, or of code points.
fn text(element: &[u8], unit: usize) -> String {
    let letter = |bytes: &[u8; 4]| char::from_u32(u32::from_le_bytes(*bytes)).unwrap_or(char::REPLACEMENT_CHARACTER);
    let padded =
        if unit == 1 { String::from_utf8_lossy(element) } else { element.as_chunks().0.iter().map(letter).collect() };
    padded.trim_end_matches('\0').into()
}

/// Writes an array. A type that NumPy lacks is widened, without loss, to float32 or int8.
pub fn to_bytes(tensor: &Tensor) -> Result<Vec<u8>> {
    let dtype = tensor.dtype();
    if dtype == DType::String {
        let strings = tensor.to_vec::<String>()?;
        let count = strings.iter().map(|text| text.chars().count()).max().unwrap_or(0).max(1);
        let letters = strings.iter().flat_map(|text| text.chars().chain(std::iter::repeat('\0')).take(count));
        let data: Vec<_> = letters.flat_map(|letter| u32::from(letter).to_le_bytes()).collect();
        return with_header(&format!("U{count}"), tensor.shape(), &data);
    }
    match CODES.iter().find(|(known, _)| *known == dtype) {
        Some((_, code)) => with_header(code, tensor.shape(), tensor.contiguous(Cpu::serial())?.view().as_bytes()?),
        None => to_bytes(&tensor.cast(if dtype.is_float() { DType::F32 } else { DType::I8 }, Cpu::serial())?),
    }
}

fn with_header(code: &str, shape: &[usize], data: &[u8]) -> Result<Vec<u8>> {
    let sizes: String = shape.iter().map(|size| format!("{size}, ")).collect();
    let fields = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({sizes})}}");
    // After the magic, the version and the length, padding aligns the elements to 64 bytes.
    let length = (MAGIC.len() + 4 + fields.len() + 1).next_multiple_of(64) - MAGIC.len() - 4;
    let header = format!("{fields:0$}\n", length - 1);
    ensure!(length <= LONGEST_HEADER, Limit, "a .npy file cannot have {} axes", shape.len());
    Ok([MAGIC, &[1, 0], &(length as u16).to_le_bytes(), header.as_bytes(), data].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arrays_come_back() {
        let words = Tensor::vector(["né".to_string(), String::new()]);
        for tensor in [Tensor::new(vec![1i16, -2, 3, 4], &[2, 2]).unwrap(), Tensor::scalar(true), words] {
            let bytes = to_bytes(&tensor).unwrap();
            assert_eq!(from_bytes(&bytes).unwrap(), tensor);
            assert!((0..bytes.len()).all(|len| from_bytes(&bytes[..len]).is_err()));
        }
    }

    #[test]
    fn columns_first_and_big_endian() {
        let header = "{'descr': '>u2', 'fortran_order': True, 'shape': (2, 2), }\n";
        let bytes = [MAGIC, &[1, 0, header.len() as u8, 0], header.as_bytes(), &[0, 1, 0, 2, 0, 3, 1, 0]].concat();
        assert_eq!(from_bytes(&bytes).unwrap(), Tensor::new(vec![1u16, 3, 2, 256], &[2, 2]).unwrap());
    }
}
