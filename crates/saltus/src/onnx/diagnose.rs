//! Says what a file is when it is not a model.

use prost::encoding::{WireType, decode_key, decode_varint};

use crate::Error;

/// How files that people mistake for models start, and what to tell them.
const LOOKALIKES: &[(&[u8], &str)] = &[
    (b"version https://git-lfs", "a Git LFS pointer; fetch the model with `git lfs pull`"),
    (b"<", "an HTML or XML page; download the raw file again"),
    (b"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint; unpack it, or export it with torch.onnx.export"),
    (b"\x80\x02", "a Python pickle, such as an old PyTorch checkpoint; export it with torch.onnx.export"),
    (b"\x1f\x8b", "gzip-compressed; unpack it first"),
    (b"GGUF", "a GGUF file; use an ONNX export of the model"),
    (b"\x89HDF", "an HDF5 file, such as a Keras model; convert it with tf2onnx"),
    (b"\x93NUMPY", "a NumPy array"),
    (b"\x89PNG", "a PNG picture"),
    (b"\xff\xd8\xff", "a JPEG picture"),
    (b"{", "JSON text"),
];

/// The same, for marks that come after a header.
const LATER_MARKS: &[(usize, &[u8], &str)] = &[
    (4, b"ORTM", "in ONNX Runtime's own .ort format; use the .onnx file that it was made from"),
    (4, b"TFL3", "a TensorFlow Lite model; convert it with tf2onnx"),
    (8, b"{\"", "a safetensors file, which has weights but no graph; use an ONNX export of the model"),
];

/// Why `bytes` are not a model. `problem` is what the decoder said.
pub fn not_a_model(bytes: &[u8], problem: &str) -> Error {
    if bytes.is_empty() {
        return error!(InvalidModel, "not an ONNX model: the file is empty (0 bytes)");
    }
    let start = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes).trim_ascii_start();
    let later = LATER_MARKS.iter().find(|(at, mark, _)| bytes.get(*at..).is_some_and(|rest| rest.starts_with(mark)));
    let lookalike = LOOKALIKES.iter().find(|(mark, _)| start.starts_with(mark));
    match later.map(|row| row.2).or(lookalike.map(|row| row.1)) {
        Some(what) => error!(InvalidModel, "not an ONNX model: the file is {what}"),
        None if is_cut_short(bytes) => {
            error!(InvalidModel, "the model is truncated: it ends after {} bytes; download it again", bytes.len())
        }
        None => error!(InvalidModel, "not an ONNX model: {problem}"),
    }
}

/// Whether the file starts as a model does, with its IR version, and a later field runs past the end.
fn is_cut_short(mut bytes: &[u8]) -> bool {
    if bytes[0] != 0x08 {
        return false;
    }
    while !bytes.is_empty() {
        let Ok((_, wire_type)) = decode_key(&mut bytes) else { return false };
        let Ok(number) = decode_varint(&mut bytes) else { return true };
        match wire_type {
            WireType::Varint => {}
            WireType::LengthDelimited if number > bytes.len() as u64 => return true,
            WireType::LengthDelimited => bytes = &bytes[number as usize..],
            _ => return false,
        }
    }
    false
}
