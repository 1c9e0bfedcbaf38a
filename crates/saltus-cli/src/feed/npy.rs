//! NumPy's `.npy` and `.npz` files.

use std::fs;
use std::io::{Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use saltus::{Cpu, DType, Layout, Tensor};

use crate::literal;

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

pub fn is_array(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}

pub fn is_archive(bytes: &[u8]) -> bool {
    bytes.starts_with(b"PK\x03\x04")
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
    let fields = literal::parse(str::from_utf8(text).ok()?)?;
    let field = |name: &str| fields.as_dict()?.iter().find(|(key, _)| key.as_string().is_some_and(|key| key == name));
    let sizes = field("shape")?.1.as_tuple()?.iter().map(|size| size.as_integer()?.try_into().ok());
    let code = &field("descr")?.1;
    let code = code.as_string().cloned().unwrap_or_else(|| code.to_string());
    Some((
        Header { code, is_fortran: field("fortran_order")?.1.as_boolean()?, shape: sizes.collect::<Option<_>>()? },
        data,
    ))
}

/// Reads an array in either axis order and either byte order.
pub fn read(bytes: &[u8]) -> Result<Tensor> {
    let (Header { code, is_fortran, shape }, data) = split(bytes).context("the .npy header is damaged")?;
    let kind = code.trim_start_matches(['<', '>', '|', '=']);
    ensure!(!kind.starts_with('O'), "it holds pickled objects; save it after .astype(str) or .astype(float)");
    let number = CODES.iter().find(|(_, known)| kind == *known).map(|(dtype, _)| *dtype);
    let letters =
        |prefix| kind.strip_prefix(prefix)?.parse::<u32>().ok().filter(|&count| count > 0).map(|count| count as usize);
    // An element is `count` units, each of which has a byte order.
    let parts = number.map(|dtype| (dtype.size(), 1)).or(letters('U').map(|n| (4, n))).or(letters('S').map(|n| (1, n)));
    let (unit, count) = parts.with_context(|| format!("elements of type {code} are not supported"))?;
    let width = unit * count;
    let needed = shape.iter().try_fold(width, |bytes, &size| bytes.checked_mul(size)).unwrap_or(usize::MAX);
    ensure!(data.len() >= needed, "it is cut short: shape {shape:?} takes {needed} bytes, but it holds {}", data.len());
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

/// Reads every array of an archive, with its name.
pub fn read_archive(bytes: &[u8]) -> Result<Vec<(String, Tensor)>> {
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).context("the .npz archive is damaged")?;
    let mut arrays = Vec::new();
    for index in 0..archive.len() {
        let (mut member, mut contents) = (archive.by_index(index)?, Vec::new());
        if let Some(name) = member.name()?.strip_suffix(".npy").map(String::from) {
            member.read_to_end(&mut contents)?;
            let tensor = read(&contents).with_context(|| format!("array {name:?}"))?;
            arrays.push((name, tensor));
        }
    }
    ensure!(!arrays.is_empty(), "the archive holds no .npy file");
    Ok(arrays)
}

/// Writes an array. A type that NumPy lacks is widened, without loss, to float32 or int8.
pub fn write(path: &Path, tensor: &Tensor) -> Result<()> {
    let dtype = tensor.dtype();
    if dtype == DType::String {
        let strings = tensor.to_vec::<String>()?;
        let count = strings.iter().map(|text| text.chars().count()).max().unwrap_or(0).max(1);
        let letters = strings.iter().flat_map(|text| text.chars().chain(std::iter::repeat('\0')).take(count));
        let data: Vec<_> = letters.flat_map(|letter| u32::from(letter).to_le_bytes()).collect();
        return write_bytes(path, &format!("U{count}"), tensor.shape(), &data);
    }
    match CODES.iter().find(|(known, _)| *known == dtype) {
        Some((_, code)) => {
            write_bytes(path, code, tensor.shape(), tensor.contiguous(Cpu::serial())?.view().as_bytes()?)
        }
        None => write(path, &tensor.cast(if dtype.is_float() { DType::F32 } else { DType::I8 }, Cpu::serial())?),
    }
}

fn write_bytes(path: &Path, code: &str, shape: &[usize], data: &[u8]) -> Result<()> {
    let sizes: String = shape.iter().map(|size| format!("{size}, ")).collect();
    let fields = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({sizes})}}");
    // After the magic, the version and the length, padding aligns the elements to 64 bytes.
    let length = (MAGIC.len() + 4 + fields.len() + 1).next_multiple_of(64) - MAGIC.len() - 4;
    let header = format!("{fields:0$}\n", length - 1);
    Ok(fs::write(path, [MAGIC, &[1, 0], &u16::try_from(length)?.to_le_bytes(), header.as_bytes(), data].concat())?)
}
