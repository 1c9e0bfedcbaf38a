//! NumPy's `.npy` and `.npz` files.

use std::fs::File;
use std::io::{self, BufWriter, Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use npyz::{Endianness, NpyFile, NpyHeader, Order, Serialize, TypeChar, WriteOptions, WriterBuilder};
use saltus::{Cpu, DType, Layout, Tensor, f16};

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
    bytes.starts_with(b"\x93NUMPY")
}

pub fn is_archive(bytes: &[u8]) -> bool {
    bytes.starts_with(b"PK\x03\x04")
}

/// Reads an array in either axis order and either byte order.
pub fn read(bytes: &[u8]) -> Result<Tensor> {
    let mut data = bytes;
    let header = NpyHeader::from_reader(&mut data).context("the .npy header is damaged")?;
    let npyz::DType::Plain(stored) = header.dtype() else { bail!("arrays of records are not supported") };
    ensure!(!header.uses_pickled_array(), "it holds pickled objects; save it after .astype(str) or .astype(float)");
    let shape: Vec<usize> = header.shape().iter().map(|&size| size.try_into()).collect::<Result<_, _>>()?;
    let width = stored.num_bytes().filter(|&width| width > 0).context("its elements have no size")?;
    let needed = shape.iter().try_fold(width, |bytes, &size| bytes.checked_mul(size)).unwrap_or(usize::MAX);
    ensure!(data.len() >= needed, "it is cut short: shape {shape:?} takes {needed} bytes, but it holds {}", data.len());
    let positions = match header.order() {
        Order::C => None,
        Order::Fortran => Some(Layout::ordered(&shape, &Vec::from_iter((0..shape.len()).rev()))),
    };
    let mut data = match positions {
        None => data[..needed].to_vec(),
        Some(layout) => {
            (0..layout.len()).flat_map(|i| &data[layout.nth_position(i) * width..][..width]).copied().collect()
        }
    };
    let strings = match stored.type_char() {
        TypeChar::UnicodeStr => NpyFile::with_header(header, &*data).into_vec()?,
        TypeChar::ByteStr => {
            data.chunks(width).map(|text| String::from_utf8_lossy(text).trim_end_matches('\0').to_owned()).collect()
        }
        _ => {
            let code = stored.to_string();
            let known = CODES.iter().find(|(_, known)| code[1..] == **known);
            let (dtype, _) = known.with_context(|| format!("elements of type {code} are not supported"))?;
            if stored.endianness() == Endianness::Big {
                data.chunks_mut(width).for_each(<[u8]>::reverse);
            }
            return Ok(Tensor::from_bytes(*dtype, &shape, &data)?);
        }
    };
    Ok(Tensor::new::<String>(strings, &shape)?)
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
        let code = format!("U{}", strings.iter().map(|text| text.chars().count()).max().unwrap_or(0).max(1));
        return write_elements(path, &code, tensor.shape(), strings.iter().map(String::as_str));
    }
    let Some((_, code)) = CODES.iter().find(|(known, _)| *known == dtype) else {
        return write(path, &tensor.cast(if dtype.is_float() { DType::F32 } else { DType::I8 }, Cpu::serial())?);
    };
    macro_rules! write_as {
        ($($type:ty),*) => {
            match dtype {
                $(<$type as saltus::Element>::DTYPE => {
                    write_elements(path, code, tensor.shape(), tensor.to_vec::<$type>()?.iter())
                })*
                _ => unreachable!("every type that has a code is listed"),
            }
        };
    }
    write_as!(bool, f16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64)
}

fn write_elements<'a, T: Serialize + ?Sized + 'a>(
    path: &Path,
    code: &str,
    shape: &[usize],
    mut elements: impl Iterator<Item = &'a T>,
) -> Result<()> {
    let dtype = npyz::DType::Plain(format!("<{code}").parse()?);
    let shape: Vec<_> = shape.iter().map(|&size| size as u64).collect();
    let mut file = BufWriter::new(File::create(path)?);
    let mut writer = WriteOptions::<T>::new().dtype(dtype).shape(&shape).writer(&mut file).begin_nd()?;
    elements.try_for_each(|element| writer.push(element))?;
    writer.finish()?;
    Ok(io::Write::flush(&mut file)?)
}
