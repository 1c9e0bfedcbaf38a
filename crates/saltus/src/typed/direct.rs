//! Short cuts from small row-major operands to the kernels' inner loops.
//!
//! Describing operands to an operator takes a few hundred nanoseconds, which is as long as these whole operations do.

use std::borrow::Cow;

use bytemuck::{cast_slice, cast_slice_mut};
use saltus_kernels::math::{self, Binary, Number, Reduction, Unary};
use saltus_kernels::{Dims, Isa};

use super::eager::{Eager, is_spare};
use super::operand::Argument;
use crate::tensor::{INLINE_FLOATS, Storage};
use crate::{DType, Device, Layout, Result, Tensor};

/// The most elements of an elementwise result that is put together on the stack.
pub const TINY: usize = 64;
/// The most elements of an operand that one pass reads before a second thread would help.
pub const SMALL: usize = 16 << 10;

/// The bytes of a row-major tensor in main memory.
#[inline]
pub fn bytes<'a>(eager: &Eager, tensor: &'a Tensor) -> Option<&'a [u8]> {
    let is_plain = eager.backend.is_none() && tensor.device() == Device::Cpu && tensor.dtype != DType::String;
    if is_plain && tensor.layout.is_contiguous() { tensor.view().as_bytes().ok() } else { None }
}

/// The elements of a row-major `f32` operand in main memory, if it has some, and no more than `most`.
#[inline]
pub fn floats<'a>(eager: &Eager, argument: &'a Argument, most: usize) -> Option<&'a [f32]> {
    match argument {
        _ if argument.dtype() != DType::F32 => None,
        Argument::Scalar(scalar) => Some(cast_slice(scalar.as_bytes())),
        Argument::Tensor(tensor, _) if (1..=most).contains(&tensor.layout.len()) => {
            bytes(eager, tensor).map(cast_slice)
        }
        Argument::Tensor(..) => None,
    }
}

/// The elements of two tiny operands, if the shape of one is the end of the other's.
#[inline]
pub fn tiny_pair<'a>(eager: &Eager, a: &'a Argument, b: &'a Argument) -> Option<[&'a [f32]; 2]> {
    let operands = [floats(eager, a, TINY)?, floats(eager, b, TINY)?];
    a.shape().0.iter().rev().zip(b.shape().0.iter().rev()).all(|(a, b)| a == b).then_some(operands)
}

#[inline]
pub fn unary<T: Number>(isa: Isa, function: Unary, x: &[T], result: &mut [T; TINY]) {
    T::unary(isa, function, x, &mut result[..x.len()]);
}

/// Repeats the shorter operand to match the longer.
#[inline]
pub fn binary<T: Number>(isa: Isa, function: Binary, [a, b]: [&[T]; 2], result: &mut [T; TINY]) {
    let (len, short) = if a.len() < b.len() { (b.len(), a) } else { (a.len(), b) };
    let mut repeated = [short[0]; TINY];
    if (2..len).contains(&short.len()) {
        repeated[..len].iter_mut().zip(short.iter().cycle()).for_each(|(place, element)| *place = *element);
    }
    let whole = |operand| if <[T]>::len(operand) == len { operand } else { &repeated[..len] };
    T::binary(isa, function, whole(a), whole(b), &mut result[..len]);
}

/// A tensor of the shape of `operand` with the first of `elements`, in that operand's buffer if it was given up.
#[inline]
pub fn deliver(eager: &Eager, elements: &[f32; TINY], operand: Argument) -> Result<Tensor> {
    let (is_spare, len) = (is_spare(&operand, operand.shape().0), operand.shape().0.iter().product::<usize>());
    if let Some(elements) = elements.first_chunk().filter(|_| !is_spare && len <= INLINE_FLOATS) {
        let layout = Layout::contiguous(operand.shape().0);
        return Ok(Tensor { storage: Storage::inline(elements), dtype: DType::F32, layout });
    }
    let mut result = match operand {
        Argument::Tensor(Cow::Owned(tensor), _) if is_spare => tensor,
        _ => eager.allocate(DType::F32, operand.shape().0)?,
    };
    let places = writable(&mut result)?;
    places.copy_from_slice(&cast_slice(elements)[..places.len()]);
    Ok(result)
}

#[inline]
fn writable(unshared: &mut Tensor) -> Result<&mut [u8]> {
    unshared.view_mut().expect("nothing shares it").into_bytes()
}

/// A row-major copy of a tiny `f32` matrix in main memory.
#[inline]
pub fn copy(eager: &Eager, tensor: &Tensor) -> Option<Result<Tensor>> {
    let &[rows, columns] = tensor.shape() else { return None };
    if tensor.dtype != DType::F32 || tensor.device() != Device::Cpu || !(1..=TINY).contains(&tensor.len()) {
        return None;
    }
    let source = tensor.view().typed::<f32>().ok()?;
    Some(eager.allocate(DType::F32, &[rows, columns]).and_then(|mut result| {
        for (row, places) in cast_slice_mut::<_, f32>(writable(&mut result)?).chunks_exact_mut(columns).enumerate() {
            places.iter_mut().enumerate().for_each(|(column, place)| *place = *source.get(&[row, column]));
        }
        Ok(result)
    }))
}

/// Reduces one run of `elements` for each element of `shape`.
#[inline]
pub fn reduce(eager: &Eager, reduction: Reduction, elements: &[f32], shape: &[usize]) -> Result<Tensor> {
    let mut result = eager.allocate(DType::F32, shape)?;
    math::reduce_rows(eager.cpu.isa, reduction, elements, cast_slice_mut(writable(&mut result)?));
    Ok(result)
}

/// A tensor of `shape` that holds `rows`, which all have one length.
pub fn join(eager: &Eager, dtype: DType, shape: &[usize], rows: &[&[u8]]) -> Result<Tensor> {
    let mut result = eager.allocate(dtype, shape)?;
    let (places, len) = (writable(&mut result)?, rows.first().map_or(0, |row| row.len()));
    eager.cpu.for_work(places.len() / 4).for_each_chunk(places, len, |index, place| place.copy_from_slice(rows[index]));
    Ok(result)
}

/// The rows of small `data` for which `mask`, which has as many, is true.
#[inline]
pub fn filter(eager: &Eager, data: &Argument, mask: &Argument) -> Option<Result<Tensor>> {
    let (Argument::Tensor(data, _), Argument::Tensor(mask, _)) = (data, mask) else { return None };
    let elements = bytes(eager, data).filter(|_| (1..=SMALL).contains(&data.len()))?;
    let mask = bytes(eager, mask)?;
    let mut shape = Dims::from_slice(data.shape());
    shape[0] = mask.iter().map(|&truth| usize::from(truth)).sum();
    let len = elements.len() / mask.len();
    Some(eager.allocate(data.dtype, &shape).and_then(|mut result| {
        let kept = elements.chunks_exact(len).zip(mask).filter(|&(_, &truth)| truth != 0);
        writable(&mut result)?.chunks_exact_mut(len).zip(kept).for_each(|(place, (row, _))| place.copy_from_slice(row));
        Ok(result)
    }))
}
