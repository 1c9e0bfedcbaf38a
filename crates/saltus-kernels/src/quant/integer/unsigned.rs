//! The input in the form that kernels read: unsigned, with its channels innermost. Any other is copied first.

use super::Codes;
use crate::conv::image::Image;
use crate::copy::copy;
use crate::simd::dispatch;
use crate::threads::with_scratch;
use crate::{Cpu, Dims, Layout, View, ViewMut};

/// Lends the input with a byte for each channel.
pub(super) fn with_bytes(cpu: Cpu, input: &Codes, work: impl FnOnce(Image<u8>)) {
    let image = Image::input(&input.bytes);
    if !input.signed && image.channel_stride == 1 {
        return work(image);
    }
    with_copy(cpu, input, 1, image.channels, work);
}

/// Lends the input with four channels in a word. The last word of each group is filled up with arbitrary bytes.
pub(super) fn with_words(cpu: Cpu, input: &Codes, groups: usize, work: impl FnOnce(Image<u32>)) {
    let in_words = |bytes: Image<u8>| {
        let (start, channels) = (bytes.start.cast(), bytes.channels / 4);
        work(Image { start, channels, channel_stride: 1, sizes: bytes.sizes, strides: bytes.strides.map(|it| it / 4) });
    };
    let image = Image::input(&input.bytes);
    let channels = image.channels / groups;
    let strides = (0..4).filter(|&axis| image.sizes[axis] > 1).map(|axis| image.strides[axis]);
    let is_aligned = strides.chain([channels, image.start.addr()]).all(|bytes| bytes.is_multiple_of(4));
    if !input.signed && image.channel_stride == 1 && is_aligned {
        return in_words(image);
    }
    with_copy(cpu, input, groups, channels.next_multiple_of(4), in_words);
}

/// Lends an unsigned copy in which each group has `padded` channels.
fn with_copy(cpu: Cpu, input: &Codes, groups: usize, padded: usize, work: impl FnOnce(Image<u8>)) {
    let mut shape = Dims::from_slice(input.bytes.shape());
    let channels = std::mem::replace(&mut shape[1], groups * padded) / groups;
    let layout = Layout::channels_last(&shape);
    with_scratch(layout.len(), |bytes: &mut [u8]| {
        match input.bytes.as_slice().filter(|planes| groups == 1 && padded == 4 && !planes.is_empty()) {
            Some(planes) => interleave(cpu, planes, [shape[0], channels], bytemuck::cast_slice_mut(bytes)),
            None => (0..groups).for_each(|group| {
                let target = ViewMut::new(&mut *bytes, layout.narrow(1, group * padded, channels));
                copy(cpu, input.bytes.clone().narrowed(1, group * channels, channels), target);
            }),
        }
        if input.signed {
            bytes.iter_mut().for_each(|byte| *byte ^= 0x80);
        }
        work(Image::input(&View::new(bytes, layout)));
    });
}

/// Makes a word of each pixel of a picture that lies in up to four planes.
fn interleave(cpu: Cpu, planes: &[u8], [samples, channels]: [usize; 2], words: &mut [u32]) {
    let pixels = words.len() / samples;
    for (sample, words) in words.chunks_exact_mut(pixels).enumerate() {
        let cpu = cpu.for_work(pixels);
        let share = pixels.div_ceil(cpu.threads);
        cpu.for_each_chunk(words, share, |part, words| {
            let plane =
                |plane: usize| &planes[(sample * channels + plane % channels) * pixels + part * share..][..words.len()];
            let [a, b, c, d] = [0, 1, 2, 3].map(plane);
            dispatch!(cpu.isa, |_| for (at, word) in words.iter_mut().enumerate() {
                *word = u32::from(a[at]) | u32::from(b[at]) << 8 | u32::from(c[at]) << 16 | u32::from(d[at]) << 24;
            });
        });
    }
}
