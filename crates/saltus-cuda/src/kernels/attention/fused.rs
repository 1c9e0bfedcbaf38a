//! Attention in one kernel, which never holds the whole matrix of scores.

use saltus::graph::{Arrangement, Kernel};
use saltus::ops::attention::{Attention, Cache, Undefined};
use saltus::{Error, Result, TensorView};

use super::{HEADER, Heads, cache};
use crate::driver::{Gpu, Grid, WORKSPACE_BYTES};
use crate::kernels::{Launcher, Operands};
use crate::source::{Address, Divisor, Floats, LANES, Source, index};

/// The deepest keys and values that fit in shared memory.
pub const MAX_DEPTH: usize = 512;
const THREADS: usize = 128;
/// A block's threads form this many rows, of 16 each.
const THREAD_ROWS: usize = THREADS / 16;
const SCORING: &str = include_str!("scoring.cuh");

shared_struct! {
    /// The queries of the heads that share keys are the rows of one group.
    pub struct Attend {
        query: Heads,
        key: Heads,
        value: Heads,
        mask: Heads,
        output: Heads,
        groups: Divisor,
        heads_per_group: Divisor,
        /// Of one group.
        rows: Divisor,
        all_rows: u32,
        queries: u32,
        keys: u32,
        /// The keys that the mask has a column for, and the distance between those.
        masked_keys: u32,
        mask_step: u32,
        depth: u32,
        value_depth: Divisor,
        scale: f32,
        has_cap: bool,
        cap: f32,
        /// How far a query sees.
        before: u32,
        after: u32,
        /// The position of the first query. With lengths, the least that it can be.
        first_query: i32,
        lengths: Address,
        length_step: u32,
        sinks: Floats,
        sink_step: u32,
        is_zero_if_masked: bool,
        is_zero_if_nan: bool,
        /// The keys are cut into parts for as many blocks. If there are several, they leave their sums here.
        parts: u32,
        keys_per_part: u32,
        sums: Floats,
        fault: Address,
    }
}

/// What one block takes on.
#[derive(Clone, Copy)]
pub struct Tiling {
    /// Rows for each thread.
    pub rows: usize,
    /// Keys in each step.
    pub keys: usize,
    /// Of keys and of values.
    pub depths: [usize; 2],
    pub lanes: usize,
}

impl Tiling {
    /// The largest tiles that still give every multiprocessor a block.
    fn choose(gpu: &Gpu, groups: usize, rows: usize, depths: [usize; 2], lanes: usize) -> Result<Self> {
        let all = [(8, 64), (4, 64), (2, 64), (1, 64), (1, 16)].map(|(rows, keys)| Self { rows, keys, depths, lanes });
        let fits = |tiling: &Self| tiling.shared_bytes() + 1024 <= gpu.shared_bytes && tiling.rows * depths[1] <= 1024;
        let suits = |tiling: &Self| {
            let is_filling = groups * rows.div_ceil(tiling.block_rows()) >= gpu.processors;
            tiling.rows == 1 || 2 * rows > tiling.block_rows() && (is_filling || tiling.rows == 2)
        };
        let too_deep = || Error::Limit(format!("attention on a GPU is at most {MAX_DEPTH} deep, not {depths:?}"));
        all.into_iter().filter(fits).find(suits).ok_or_else(too_deep)
    }

    fn block_rows(self) -> usize {
        THREAD_ROWS * self.rows
    }

    /// The depths in shared memory, which are whole numbers of loads.
    fn padded_depths(self) -> [usize; 2] {
        [self.depths[0].max(1).next_multiple_of(8), self.depths[1].next_multiple_of(32)]
    }

    fn shared_bytes(self) -> usize {
        let ([depth, value_depth], rows) = (self.padded_depths(), self.block_rows());
        size_of::<f32>() * ((rows + self.keys) * (depth + 4) + self.keys * value_depth + rows * (self.keys + 4))
    }

    pub fn source(self) -> Source<Attend> {
        let [depth, value_depth] = self.padded_depths();
        Source::new("attend", &[HEADER, SCORING, include_str!("fused.cu")])
            .with("THREADS", THREADS)
            .with("ROWS", self.rows)
            .with("KEYS", self.keys)
            .with("DEPTH", depth)
            .with("VALUE_DEPTH", value_depth)
            .with("LANES", self.lanes)
    }
}

pub fn joining_source() -> Source<Attend> {
    Source::new("join_parts", &[HEADER, SCORING, include_str!("join.cu")])
}

/// The distance between the entries of a list that has one for each, or one for all.
pub fn list_step(list: Option<&TensorView>) -> u32 {
    list.is_some_and(|list| list.len() > 1).into()
}

impl Launcher for Attention {
    fn arrange(&self, arrangement: &mut Arrangement) {
        Kernel::arrange(self, arrangement);
    }

    fn launch(&self, operands: &Operands) -> Result<()> {
        let (gpu, output) = (operands.gpu, operands.output());
        let [key, value] = match self.cache {
            Cache::None => [operands.input(Self::KEY)?, operands.input(Self::VALUE)?],
            Cache::Appended | Cache::Placed => cache::extend(operands)?,
        };
        if output.is_empty() {
            return Ok(());
        }
        let [batch, heads, queries, value_depth] = std::array::from_fn(|axis| output.shape()[axis]);
        let (groups, keys, depth) = (key.shape()[1].max(value.shape()[1]), key.shape()[2], key.shape()[3]);
        let (rows, all_rows) = (heads / groups * queries, index(output.len())? as usize / value_depth);
        let [query, key, value] =
            [Heads::new(operands.optional(Self::QUERY))?, Heads::new(Some(key))?, Heads::new(Some(value))?];
        let has_lanes = (depth | value_depth).is_multiple_of(LANES) && [query, key, value].iter().all(Heads::has_lanes);
        let tiling =
            Tiling::choose(gpu, batch * groups, rows, [depth, value_depth], if has_lanes { LANES } else { 1 })?;

        // With few queries and many keys, it is the keys that have to be shared out.
        let (blocks, steps) = (batch * groups * rows.div_ceil(tiling.block_rows()), keys.div_ceil(tiling.keys));
        let room = WORKSPACE_BYTES / size_of::<f32>() / (all_rows * (value_depth + 2));
        let parts = if steps > 2 { (gpu.processors / blocks).min(room).clamp(1, steps) } else { 1 };
        let keys_per_part = steps.div_ceil(parts).max(1) * tiling.keys;
        let parts = keys.div_ceil(keys_per_part).max(1);

        let (mask, lengths, sinks) =
            (operands.optional(Self::MASK), operands.optional(Self::LENGTHS), operands.optional(Self::SINKS));
        let mask_width = mask.and_then(|mask| mask.shape().last().copied()).filter(|&width| width != 1);
        let reach = |limit: Option<usize>| limit.and_then(|limit| limit.try_into().ok()).unwrap_or(u32::MAX);
        let arguments = Attend {
            query,
            key,
            value,
            mask: Heads::new(mask)?,
            output: Heads::new(Some(output))?,
            groups: Divisor::new(groups)?,
            heads_per_group: Divisor::new(heads / groups)?,
            rows: Divisor::new(rows)?,
            all_rows: index(all_rows)?,
            queries: index(queries)?,
            keys: index(keys)?,
            masked_keys: index(mask_width.unwrap_or(keys))?,
            mask_step: mask_width.is_some().into(),
            depth: index(depth)?,
            value_depth: Divisor::new(value_depth)?,
            scale: self.scale_at(depth),
            has_cap: self.cap.is_some(),
            cap: self.cap.unwrap_or_default(),
            before: reach(self.window.before),
            after: reach(self.window.after),
            first_query: match self.cache {
                Cache::None if lengths.is_some() => i32::MIN,
                Cache::None | Cache::Placed => 0,
                Cache::Appended => index(operands.input(Self::PAST_KEY)?.shape()[2])?.cast_signed(),
            },
            lengths: Address::of(lengths),
            length_step: list_step(lengths),
            sinks: Floats::of(sinks),
            sink_step: list_step(sinks),
            is_zero_if_masked: self.undefined != Undefined::Nan,
            is_zero_if_nan: self.undefined == Undefined::Zero,
            parts: index(parts)?,
            keys_per_part: index(keys_per_part)?,
            sums: gpu.workspace,
            fault: gpu.fault(),
        };
        let grid = Grid { blocks: [blocks, parts], threads: [THREADS, 1], shared_bytes: tiling.shared_bytes() };
        gpu.launch(tiling.source(), grid, &arguments)?;
        if parts > 1 { gpu.launch(joining_source(), Grid::covering(output.len()), &arguments) } else { Ok(()) }
    }
}
