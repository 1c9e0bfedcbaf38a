//! Copying in which each axis has its own table of sources.

use std::ops::Range;
use std::slice;

use super::{Axes, Axis};
use crate::copy::tile::fetch_later_row;
use crate::copy::walk::split_range;
use crate::threads::SharedPtr;
use crate::{Cpu, Dims, View, ViewMut};

/// For each entry of an output axis, the input entry that it copies: those of `head`, then `run`, then `tail`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AxisMap {
    /// The first sources.
    pub head: Dims,
    /// Consecutive sources, which are copied as a block.
    pub run: Range<usize>,
    /// The last sources.
    pub tail: Dims,
}

impl AxisMap {
    /// In `head` or `tail`, marks an entry that takes the fill value.
    pub const OUTSIDE: usize = usize::MAX;

    fn len(&self) -> usize {
        self.head.len() + self.run.len() + self.tail.len()
    }

    #[inline]
    fn source(&self, entry: usize) -> usize {
        match entry.checked_sub(self.head.len()) {
            None => self.head[entry],
            Some(step) if step < self.run.len() => self.run.start + step,
            Some(step) => self.tail[step - self.run.len()],
        }
    }

    fn stays_below(&self, size: usize) -> bool {
        let highest = |sources: &[usize]| sources.iter().fold(0, |end, source| source.wrapping_add(1).max(end));
        highest(&self.head).max(self.run.end).max(highest(&self.tail)) <= size
    }
}

impl FromIterator<usize> for AxisMap {
    fn from_iter<I: IntoIterator<Item = usize>>(sources: I) -> Self {
        Self { head: sources.into_iter().collect(), ..Self::default() }
    }
}

/// The innermost axis outside the pixel.
struct Line<'a, T> {
    axis: Axis<&'a AxisMap>,
    map: &'a AxisMap,
    pixel: usize,
    fill: &'a T,
}

impl<T: Clone> Line<'_, T> {
    /// Writes `entries` of the line at `to` from the line at `from`, or with the fill value if there is none.
    ///
    /// # Safety
    /// Both point to whole lines, and nothing else uses these entries of the output.
    unsafe fn write(&self, from: Option<*const T>, to: *mut T, entries: Range<usize>) {
        let Axis { input_stride, output_stride, .. } = self.axis;
        let AxisMap { head, run, tail } = self.map;
        let (run_start, tail_start) = (head.len(), head.len() + run.len());
        let within = |start: usize, len: usize| {
            entries.start.saturating_sub(start).min(len)..entries.end.saturating_sub(start).min(len)
        };
        // SAFETY: every entry is in the output's line, and every source in the input's.
        unsafe {
            let Some(from) = from else {
                let (count, len) = self.pieces(entries.len(), output_stride == self.pixel);
                let piece = |step| slice::from_raw_parts_mut(to.add((entries.start + step) * output_stride), len);
                return (0..count).for_each(|step| piece(step).fill(self.fill.clone()));
            };
            for (sources, start) in [(head, 0), (tail, tail_start)] {
                let part = within(start, sources.len());
                self.pick(from, to.wrapping_add((start + part.start) * output_stride), &sources[part]);
            }
            let part = within(run_start, run.len());
            let (count, len) = self.pieces(part.len(), (input_stride, output_stride) == (self.pixel, self.pixel));
            for step in part.take(count) {
                copy_run(from.add((run.start + step) * input_stride), to.add((run_start + step) * output_stride), len);
            }
        }
    }

    /// The number and the length of the gapless pieces that `entries` pixels make.
    fn pieces(&self, entries: usize, packed: bool) -> (usize, usize) {
        if packed { (entries.min(1), entries * self.pixel) } else { (entries, self.pixel) }
    }

    /// # Safety
    /// As for [`Line::write`], with `to` at the first entry to write.
    #[inline]
    unsafe fn pick(&self, from: *const T, to: *mut T, sources: &[usize]) {
        let Axis { input_stride, output_stride, .. } = self.axis;
        let entries = sources.iter().enumerate();
        // SAFETY: the caller's promise.
        unsafe {
            if self.pixel == 1 {
                return entries.for_each(|(entry, &source)| {
                    let element =
                        if source == AxisMap::OUTSIDE { self.fill } else { &*from.add(source * input_stride) };
                    (*to.add(entry * output_stride)).clone_from(element);
                });
            }
            entries.for_each(|(entry, &source)| match source {
                AxisMap::OUTSIDE => {
                    slice::from_raw_parts_mut(to.add(entry * output_stride), self.pixel).fill(self.fill.clone());
                }
                _ => {
                    fetch_later_row(to.add(entry * output_stride), self.pixel, output_stride);
                    copy_run(from.add(source * input_stride), to.add(entry * output_stride), self.pixel);
                }
            });
        }
    }
}

/// # Safety
/// Both point to `len` elements, which do not overlap.
#[inline(always)]
unsafe fn copy_run<T: Clone>(from: *const T, to: *mut T, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match len {
            1 => (*to).clone_from(&*from),
            _ => slice::from_raw_parts_mut(to, len).clone_from_slice(slice::from_raw_parts(from, len)),
        }
    }
}

/// The offsets of the input's line, unless it is outside, and of the output's.
fn locate(outer: &[Axis<&AxisMap>], mut line: usize) -> (Option<usize>, usize) {
    outer.iter().fold((Some(0), 0), |(from, to), axis| {
        let entry = line % axis.len;
        line /= axis.len;
        let source = axis.sampling.map_or(entry, |map| map.source(entry));
        let from = from.filter(|_| source != AxisMap::OUTSIDE).map(|from| from + source * axis.input_stride);
        (from, to + entry * axis.output_stride)
    })
}

/// Copies `input` to `output`, taking the entries of each axis in `maps` from where its map says.
///
/// An element that is outside along any axis becomes `fill`.
///
/// # Panics
/// If a map does not fit its axis, or if another axis differs in size.
pub fn remap<T: Clone + Send + Sync>(
    cpu: Cpu,
    input: View<T>,
    maps: &[(usize, &AxisMap)],
    fill: &T,
    output: ViewMut<T>,
) {
    if output.is_empty() {
        return;
    }
    for &(axis, map) in maps {
        assert!(map.len() == output.shape()[axis] && map.stays_below(input.shape()[axis]), "a map does not fit");
    }
    let Axes { pixel, rest } = Axes::new(&input, &output, maps);
    let (axis, outer) = rest.split_first().map_or((Axis::UNIT, &[][..]), |(axis, outer)| (*axis, outer));
    let unchanged = AxisMap { run: 0..axis.len, ..AxisMap::default() };
    let line = Line { axis, map: axis.sampling.unwrap_or(&unchanged), pixel, fill };
    let copies_repeats = pixel == 1 && axis.output_stride == 1;
    let (source, target) = (SharedPtr(input.as_ptr().cast_mut()), SharedPtr(output.as_mut_ptr()));
    split_range(cpu.for_work(output.len()), output.len() / pixel, &|pixels| {
        let mut previous = None;
        for index in pixels.start / axis.len..pixels.end.div_ceil(axis.len) {
            let first = index * axis.len;
            let entries = pixels.start.saturating_sub(first)..axis.len.min(pixels.end - first);
            let (from, to) = locate(outer, index);
            let (from, to) =
                (from.map(|from| source.get().wrapping_add(from).cast_const()), target.get().wrapping_add(to));
            // SAFETY: the maps stay within the input, and each pixel of the output is in one range only.
            unsafe {
                match previous.filter(|&(same, _)| copies_repeats && same == from) {
                    Some((_, written)) => copy_run(written, to, entries.end),
                    None => {
                        previous = (entries.start == 0).then_some((from, to.cast_const()));
                        line.write(from, to, entries);
                    }
                }
            }
        }
    });
}
