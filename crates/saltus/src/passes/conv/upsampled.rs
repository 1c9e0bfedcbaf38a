//! A pointwise convolution commutes with nearest-neighbour upsampling, so it can run on the smaller image.
//!
//! Feature pyramids join an upsampled image to another before they mix them. The upsampled part's share of the
//! sum is then computed first, upsampled, and added as a residual.

use saltus_kernels::matmul::Combine;

use super::{constant_weights, is_pointwise, slots};
use crate::ops::conv::Conv;
use crate::ops::image::{AspectPolicy, Coordinates, Interpolation, Resize};
use crate::ops::shape::{Concat, Slice, Split};
use crate::passes::prelude::*;

pub(super) fn convolve_first(patch: &mut Patch, node: &Node) -> Option<()> {
    let conv = node.op.downcast::<Conv>().filter(|conv| conv.residual.is_none())?;
    let outputs = constant_weights(patch, node).filter(|weights| is_pointwise(conv, weights))?.shape()[0];
    let [input, weights, bias, _] = slots(node);
    // Upsampling more channels than before could cost more than the convolution saves.
    let upsampling =
        |value| enlargement(patch, value).filter(|_| patch.fact(value).size(1).is_some_and(|it| 2 * it >= outputs));
    if let Some(resize) = upsampling(input?) {
        let mixed = patch.add(conv.clone(), [resize.input(0), weights, bias])?;
        let output = upsample(patch, &resize, mixed)?;
        return patch.replace(node.output(), output);
    }
    let concat = patch.made_only_for_reader::<Concat>(input?)?;
    require(resolve_axis(concat.op().axis, patch.fact(input?).rank()?).ok()? == 1)?;
    let mut parts: Vec<ValueId> = concat.inputs.iter().flatten().copied().collect();
    let (index, resize) = parts.iter().enumerate().find_map(|(index, &part)| Some((index, upsampling(part)?)))?;
    let sizes: Vec<i64> = parts.iter().map(|&part| Some(patch.fact(part).size(1)? as i64)).collect::<Option<_>>()?;
    let sizes = patch.ints(&sizes);
    let mut filters = patch.add_all(Split { axis: 1, parts: parts.len() }, [weights?, sizes])?;
    parts.remove(index);
    let share = patch.add(Conv::new(conv.sliding.clone(), 1), [resize.input(0)?, filters.remove(index)])?;
    let share = upsample(patch, &resize, share)?;
    let [rest, filters] =
        [parts, filters].map(|it| if let [one] = it[..] { Some(one) } else { patch.add(Concat { axis: 1 }, it) });
    let conv = Conv { residual: Some(Combine::AddBefore), ..conv.clone() };
    let output = patch.add(conv, [Some(rest?), Some(filters?), bias, Some(share)])?;
    patch.replace(node.output(), output)
}

/// The Resize that makes `value`, for one reader, by repeating pixels.
fn enlargement(patch: &Patch, value: ValueId) -> Option<Matched<Resize>> {
    let resize = patch.made_only_for_reader::<Resize>(value)?;
    let Resize {
        interpolation: Interpolation::Nearest(_), coordinates, aspect: AspectPolicy::Stretch, axes: None, ..
    } = resize.op()
    else {
        return None;
    };
    let (from, to) = (patch.fact(resize.input(0)?), patch.fact(value));
    let enlarges = match resize.input(2).and_then(|scales| patch.fact(scales).f64s()).filter(|it| !it.is_empty()) {
        Some(scales) => scales.starts_with(&[1.0, 1.0]) && scales.iter().product::<f64>() >= 2.0,
        None => from.shape()?[..2] == to.shape()?[..2] && to.len()? / 2 >= from.len()?,
    };
    (enlarges && *coordinates != Coordinates::TfCropAndResize).then_some(resize)
}

/// Resizes the spatial axes of `image` as `resize` does.
fn upsample(patch: &mut Patch, resize: &Matched<Resize>, image: ValueId) -> Option<ValueId> {
    let rank = patch.fact(image).rank()? as i64;
    let [start, end] = [2, rank].map(|bound| patch.ints(&[bound]));
    let [scales, sizes] = [2, 3].map(|slot| patch.add(Slice, [resize.input(slot)?, start, end]));
    patch.add(Resize { axes: Some((2..rank).collect()), ..resize.op().clone() }, [Some(image), None, scales, sizes])
}
