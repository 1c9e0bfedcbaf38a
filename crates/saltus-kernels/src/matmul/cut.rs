//! Cutting a product into blocks for threads.

use std::ops::Range;

use crate::Cpu;

/// Several tasks for each thread even out threads of unequal speed.
const TASKS_PER_THREAD: usize = 4;
/// A multiple of the usual tile heights.
pub(super) const ROW_UNIT: usize = 24;
/// The fewest rows whose products hide the reading of a panel.
pub(crate) const MIN_OWN_ROWS: usize = 2 * ROW_UNIT;

/// The sizes of a product, whatever its operand type.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub(crate) batches: usize,
    pub(crate) rows: usize,
    /// The most rows in a block: what stays in the level 2 cache beside a panel.
    pub(crate) max_rows: usize,
    pub(crate) panels: usize,
    pub(crate) panel_width: usize,
}

/// A grid of blocks over each matrix of a batch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grid {
    pub(crate) extent: Extent,
    row_blocks: usize,
    pub(crate) column_blocks: usize,
}

impl Grid {
    /// Gives each thread rows of its own if there are enough, since it then finds its input in its own cache and
    /// leaves its output there. After that the longer side of a block is cut, so that little is read twice.
    pub(crate) fn new(threads: usize, extent: Extent) -> Self {
        let Extent { batches, rows, max_rows, panels, panel_width } = extent;
        let row_step = if batches == 1 && rows >= threads * MIN_OWN_ROWS { threads } else { 1 };
        let (mut row_blocks, mut column_blocks) = (rows.div_ceil(max_rows).next_multiple_of(row_step), 1);
        loop {
            let tasks = batches * row_blocks * column_blocks;
            let even = tasks.is_multiple_of(threads) || tasks >= 4 * TASKS_PER_THREAD * threads;
            if threads == 1 || tasks == 0 || even && tasks >= TASKS_PER_THREAD * threads {
                break;
            }
            let min_rows = if tasks < threads || !even { ROW_UNIT / 4 } else { MIN_OWN_ROWS };
            let can_cut_rows = rows >= (row_blocks + row_step) * min_rows;
            let rows_are_longer = rows * column_blocks >= panels * panel_width * row_blocks;
            if can_cut_rows && (rows_are_longer || column_blocks == panels) {
                row_blocks += row_step;
            } else if column_blocks < panels {
                column_blocks += 1;
            } else {
                break;
            }
        }
        Self { extent, row_blocks, column_blocks }
    }

    /// Calls `task` with the batch, the rows and the panels of each block. Neighbours share their rows.
    #[inline]
    pub(crate) fn for_each(&self, cpu: Cpu, task: impl Fn(usize, Range<usize>, Range<usize>) + Sync) {
        let Self { extent: Extent { batches, rows, panels, .. }, row_blocks, column_blocks } = *self;
        let unit = if rows >= row_blocks * 8 * ROW_UNIT { ROW_UNIT } else { ROW_UNIT / 4 };
        let row_start = |block: usize| (rows.div_ceil(unit) * block / row_blocks * unit).min(rows);
        cpu.for_each(batches * row_blocks * column_blocks, |index| {
            let (band, column) = (index / column_blocks, index % column_blocks);
            let (batch, row) = (band / row_blocks, band % row_blocks);
            let panels = panels * column / column_blocks..panels * (column + 1) / column_blocks;
            task(batch, row_start(row)..row_start(row + 1), panels);
        });
    }
}
