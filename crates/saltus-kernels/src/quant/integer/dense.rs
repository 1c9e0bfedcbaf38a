//! Products, and convolutions whose groups have several channels: blocks of windows times panels of weights.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use super::columns::{Columns, Corrections, Sums};
use super::pack::pack_panel;
use super::tile::{MAX_HEIGHT, Run, SMALL_WEIGHT, Tiles, can_finish, input_shift};
use super::{Codes, Job};
use crate::conv::image::{Blocks, Image, pieces};
use crate::conv::stage::with_staged;
use crate::matmul::Format;
use crate::matmul::block::Rows;
use crate::matmul::micro::Lookahead;
use crate::matmul::panels::{Panel, PanelCut};
use crate::quant::cut::Cut;

use crate::threads::{SharedPtr, with_scratch};
use crate::{Buffer, Cpu, Layout, View};

/// The input that a block keeps in the level 2 cache while the panels pass.
const BLOCK_BYTES: usize = 192 << 10;
/// The most pixels in a block, whose outputs are written a panel at a time.
const MAX_BLOCK_PIXELS: usize = 384;
/// The fewest pixels that repay reading the weights.
const MIN_BLOCK_PIXELS: usize = 48;
/// The most rows whose sums are finished together.
const MAX_BAND: usize = 32;
/// The steps of depth in a band's tiles together: enough to repay the calls, and few enough that its stores drain
/// behind the next products.
const BAND_STEPS: usize = 128;

/// For each group, a `[taps × channels / 4, outputs]` matrix of words, in panels.
pub(super) struct Dense {
    pub groups: usize,
    group_outputs: usize,
    /// In words.
    depth: usize,
    cut: PanelCut,
    words: Buffer<i32>,
    /// The sum of each padded column, less its zero point.
    sums: Vec<i32>,
    small: bool,
    asymmetry: Option<Asymmetry>,
}

/// What weights need whose zero points are not zero.
struct Asymmetry {
    /// One for each padded column.
    zeros: Vec<i32>,
    /// A panel of one vector that sums the inputs under a window.
    ones: Buffer<i32>,
}

impl Dense {
    pub fn new(cpu: Cpu, weights: &Codes, groups: usize) -> Self {
        let [outputs, channels, taps] = [0, 1, 2].map(|axis| weights.bytes.shape()[axis]);
        let (group_outputs, depth) = (outputs / groups, taps * channels.div_ceil(4));
        let cut = PanelCut::new(cpu.isa, group_outputs);
        let (mut words, mut sums) =
            (Buffer::<i32>::lasting(groups * cut.padded * depth), vec![0i32; groups * cut.padded]);
        let (all_words, all_sums) = (SharedPtr(words.as_mut_ptr()), SharedPtr(sums.as_mut_ptr()));
        let small = AtomicBool::new(true);
        cpu.for_work(weights.bytes.len()).for_each(groups * cut.count(), |task| {
            let (group, column) = (task / cut.count(), cut.start(task % cut.count()));
            let (width, at, first) = (cut.width_at(column), group * cut.padded + column, group * group_outputs);
            // SAFETY: the panels are distinct, and lie in both buffers.
            let (panel, sums) = unsafe {
                let panel = std::slice::from_raw_parts_mut(all_words.get().add(at * depth), width * depth);
                (panel, std::slice::from_raw_parts_mut(all_sums.get().add(at), width))
            };
            let outputs = first + column..first + group_outputs.min(column + width);
            if pack_panel(cpu.single(), weights, outputs, panel, sums) > SMALL_WEIGHT {
                small.store(false, Ordering::Relaxed);
            }
        });

        let mut zeros = vec![0; sums.len()];
        for (output, zero) in weights.zeros.iter().cycle().take(outputs).enumerate() {
            let at = output / group_outputs * cut.padded + output % group_outputs;
            zeros[at] = zero - if weights.signed { 0 } else { 128 };
            sums[at] = sums[at].wrapping_sub(zeros[at].wrapping_mul((channels * taps) as i32));
        }
        let asymmetry = zeros.iter().any(|&zero| zero != 0).then(|| {
            let bytes = View::new(&[1], Layout::new(&[1, channels, taps], &[0; 3], 0));
            let (lanes, mut ones) = (cpu.isa.lanes(), Buffer::zeroed(depth * cpu.isa.lanes()));
            pack_panel(cpu, &Codes { bytes, signed: true, zeros: &[0] }, 0..1, &mut ones, &mut vec![0; lanes]);
            Asymmetry { zeros, ones }
        });
        Self { groups, group_outputs, depth, cut, words, sums, small: small.into_inner(), asymmetry }
    }

    pub fn run(&self, cpu: Cpu, input: Image<u32>, job: &Job) {
        let line = job.as_line(&input);
        let (input, sizes) = line.map_or((input, job.sizes), |line| (line, line.sizes));
        let (pixels, panels) = (sizes.iter().product::<usize>(), self.groups * self.cut.count());
        let work = (pixels.max(8) * self.sums.len()).saturating_mul(self.depth + 8) / 8;
        let cached = (BLOCK_BYTES / (4 * input.channels.max(1))).clamp(2 * MIN_BLOCK_PIXELS, MAX_BLOCK_PIXELS);
        let cut = Cut::new(cpu, work, pixels, [MIN_BLOCK_PIXELS, cached], panels);
        let blocks =
            Blocks::new(sizes, cut.block_rows.next_multiple_of(if sizes[3] > cut.block_rows { 1 } else { sizes[3] }));
        cut.for_each(blocks.count(), |block, panels| {
            let (block, each) = (blocks.get(block), self.cut.count());
            let first_row = if line.is_some() { block.first[3] } else { job.row_of(block.first) };
            let padding = u32::from_ne_bytes([job.zero; 4]);
            // SAFETY: the block has the input's samples, and no other task has these columns of it.
            unsafe {
                with_staged(cpu.isa, &input, (&job.window, self.groups), &block, padding, |staged| {
                    for group in panels.start / each..panels.end.div_ceil(each) {
                        let start = staged.start.wrapping_add(group * staged.group_stride).cast();
                        let a = Rows::indirect(start, staged.windows, staged.segments, staged.len);
                        let panels = panels.start.saturating_sub(group * each)..each.min(panels.end - group * each);
                        self.multiply(cpu, job, (&a, first_row), group, panels);
                    }
                });
            }
        });
    }

    /// Makes some panels of one group's outputs, from `first_row` on.
    ///
    /// # Safety
    /// The rows are readable and have the weights' depth, and no other task has these outputs.
    unsafe fn multiply(&self, cpu: Cpu, job: &Job, (a, first_row): (&Rows, usize), group: usize, panels: Range<usize>) {
        let (isa, lanes) = (cpu.isa, cpu.isa.lanes());
        let panel_at =
            |start: *const i32, width: usize| Panel { start: start.cast(), row_bytes: 4 * width, format: Format::F32 };
        let room = (MAX_BAND + MAX_HEIGHT) * (self.cut.width + lanes);
        with_scratch(room + a.count, |scratch: &mut [i32]| {
            let (tile, row_sums) = scratch.split_at_mut(room);
            if let Some(Asymmetry { ones, .. }) = &self.asymmetry {
                let panel = panel_at(ones.as_ptr(), lanes);
                for rows in pieces(0..a.count, MAX_BAND) {
                    let ahead = Lookahead { next: panel.start, step: 0 };
                    let mut run = Run { a, rows: rows.clone(), panel, ahead, sums: tile.as_mut_ptr(), columns: None };
                    // SAFETY: the caller's promise.
                    unsafe { Tiles::new(isa, true, 1).run(&mut run, lanes) };
                    row_sums[rows].iter_mut().zip(tile.iter().step_by(lanes)).for_each(|(sum, &first)| *sum = first);
                }
            }

            for column in panels.map(|panel| self.cut.start(panel)) {
                let (width, at) = (self.cut.width_at(column), group * self.cut.padded + column);
                let (tiles, panel) = (
                    Tiles::new(isa, self.small, width / lanes),
                    panel_at(self.words[at * self.depth..].as_ptr(), width),
                );
                let corrections = Corrections {
                    input_zero: i32::from(job.zero) - input_shift(isa),
                    weight_sums: &self.sums[at..at + width],
                    weight_zeros: self.asymmetry.as_ref().map(|it| &it.zeros[at..at + width]),
                };
                let first = group * self.group_outputs + column;
                let mut columns =
                    Columns::new(&job.finisher, first..first + width.min(self.group_outputs - column), &corrections);
                // Many tiles share out the fetching of the next panel. A lone tile runs just ahead of itself.
                let mut ahead = match tiles.count(a.count) {
                    1 => Lookahead { next: panel.start.wrapping_add(4096), step: panel.row_bytes },
                    count => {
                        let next = panel.start.wrapping_add(self.depth * panel.row_bytes);
                        Lookahead { next, step: panel.row_bytes.div_ceil(count) }
                    }
                };
                let in_registers = can_finish(isa) && columns.suits_registers();
                let band = (BAND_STEPS / self.depth.max(1)).clamp(1, MAX_BAND / tiles.height() - 1) * tiles.height();
                let mut row = 0;
                while row < a.count {
                    // The last rows make one band, so that they can be cut into tiles with none to spare.
                    let end = if a.count - row < MAX_BAND - 1 { a.count } else { row + band };
                    let rows = first_row + row..first_row + end;
                    columns.prefetch(rows.clone());
                    let (sums, finishing) = (tile.as_mut_ptr(), in_registers.then_some((&columns, first_row)));
                    let mut run = Run { a, rows: row..end, panel, ahead, sums, columns: finishing };
                    // SAFETY: the caller's promise.
                    unsafe {
                        tiles.run(&mut run, width);
                        ahead = run.ahead;
                        if in_registers {
                            columns.apply_table(rows);
                        } else {
                            let tile = &mut tile[..rows.len() * width];
                            columns.finish(Sums { tile, of_inputs: &row_sums[row..end], rows });
                        }
                    }
                    row = end;
                }
            }
        });
    }
}
