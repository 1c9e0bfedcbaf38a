//! The checked operands of one attention, as its tasks read them.

use std::ops::Range;

use super::fetch::Strip;
use super::span::{Span, Spans};
use super::{Attention, Scoring, Undefined};
use crate::{Cpu, Layout, View, ViewMut};

/// The rows of a `[batch, heads, rows, _]` operand.
#[derive(Clone, Copy)]
pub(super) struct Heads {
    start: *mut f32,
    strides: [usize; 3],
}

// SAFETY: the pointer alone does nothing, and each use of it is in an `unsafe` block of its own.
unsafe impl Sync for Heads {}

impl Heads {
    pub fn new(start: *const f32, layout: &Layout) -> Self {
        assert!(layout.rank() == 4 && (layout.is_unit_stride(3) || layout.is_empty()), "rows must be adjacent");
        Self { start: start.cast_mut(), strides: std::array::from_fn(|axis| layout.strides()[axis]) }
    }

    pub fn of(view: &View<f32>) -> Self {
        Self::new(view.as_ptr(), view)
    }

    #[inline(always)]
    pub fn row(&self, batch: usize, head: usize, row: usize) -> *mut f32 {
        self.start.wrapping_add(batch * self.strides[0] + head * self.strides[1] + row * self.strides[2])
    }

    #[inline(always)]
    pub fn row_stride(&self) -> usize {
        self.strides[2]
    }

    #[inline]
    pub fn strip(&self, batch: usize, head: usize, rows: Range<usize>, len: usize) -> Strip {
        Strip { start: self.row(batch, head, rows.start), count: rows.len(), len, stride: self.row_stride() }
    }
}

/// One query of one head.
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub query: *const f32,
    /// Null if there is no mask.
    pub mask: *const f32,
    pub output: *mut f32,
    pub span: Span,
    /// Whether the mask holds anything but zeros in the span.
    pub biased: bool,
    /// The softmax before any key: its greatest score, which is never -∞, and the sum of its weights.
    pub start: (f32, f32),
}

/// The queries that share keys and values are a unit. Its rows are ordered by position, and then by head.
pub(super) struct Job<'a> {
    pub scoring: Scoring,
    pub rounds: bool,
    pub units: usize,
    pub keys: usize,
    pub depth: usize,
    pub value_depth: usize,
    pub key: Heads,
    pub value: Heads,
    groups: usize,
    group_size: usize,
    queries: usize,
    query: Heads,
    mask: Option<Heads>,
    output: Heads,
    sinks: Option<&'a [f32]>,
    spans: Spans<'a>,
}

impl<'a> Job<'a> {
    /// `None` if the output is empty. The operands must outlive the job.
    pub fn new(
        cpu: Cpu,
        attention: &Attention<'a>,
        [key, value]: [&View<f32>; 2],
        output: &ViewMut<f32>,
    ) -> Option<Self> {
        let Attention { scoring, query, mask, extents, sinks, rounds } = attention;
        let (&[batch, heads, queries, depth], &[_, groups, keys, value_depth]) = (query.shape(), value.shape()) else {
            panic!("attention takes operands of rank 4");
        };
        assert_eq!((key.shape(), value.shape()[0]), (&[batch, groups, keys, depth][..], batch));
        assert_eq!(output.shape(), [batch, heads, queries, value_depth]);
        if output.is_empty() {
            return None;
        }
        assert!(heads.is_multiple_of(groups) && i32::try_from(keys).is_ok());
        assert!(mask.as_ref().is_none_or(|mask| mask.shape()[..3] == [batch, heads, queries]));
        assert!([1, batch].contains(&extents.len()) && extents.iter().all(|extent| extent.keys <= keys));
        Some(Self {
            scoring: *scoring,
            rounds: *rounds,
            units: batch * groups,
            keys,
            depth,
            value_depth,
            key: Heads::of(key),
            value: Heads::of(value),
            groups,
            group_size: heads / groups,
            queries,
            query: Heads::of(query),
            mask: mask.as_ref().map(Heads::of),
            output: Heads::new(output.as_mut_ptr(), output),
            sinks: *sinks,
            spans: Spans::new(cpu, attention),
        })
    }

    /// The rows in each unit.
    pub fn rows(&self) -> usize {
        self.group_size * self.queries
    }

    /// The multiply-adds for one row and one key, in every unit.
    pub fn work_per_score(&self) -> usize {
        self.units * (self.depth + self.value_depth)
    }

    /// The batch entry and the group of a unit.
    #[inline]
    pub fn locate(&self, unit: usize) -> (usize, usize) {
        (unit / self.groups, unit % self.groups)
    }

    /// Some rows of a unit.
    pub fn rows_in(&self, unit: usize, rows: Range<usize>) -> Vec<Row> {
        let ((batch, group), mut found) = (self.locate(unit), Vec::with_capacity(rows.len()));
        let (mut query, mut member) = (rows.start / self.group_size, rows.start % self.group_size);
        for _ in rows {
            let head = group * self.group_size + member;
            let sink = self.sinks.map(|sinks| sinks[head]).filter(|&sink| sink != f32::NEG_INFINITY);
            let (span, biased) = self.spans.get(batch, head, query);
            found.push(Row {
                query: self.query.row(batch, head, query),
                mask: self.mask.map_or(std::ptr::null(), |mask| mask.row(batch, head, query)),
                output: self.output.row(batch, head, query),
                span,
                biased,
                start: sink.map_or((f32::MIN, 0.0), |sink| (sink, 1.0)),
            });
            (query, member) = if member + 1 < self.group_size { (query, member + 1) } else { (query + 1, 0) };
        }
        found
    }

    /// Where some keys of a unit are, and their values.
    pub fn memory_strips(&self, unit: usize, keys: Range<usize>) -> [Strip; 2] {
        let (batch, group) = self.locate(unit);
        [self.key.strip(batch, group, keys.clone(), self.depth), self.value.strip(batch, group, keys, self.value_depth)]
    }

    /// Where the queries of some rows of a unit are.
    pub fn query_strips(&self, unit: usize, rows: Range<usize>) -> impl Iterator<Item = Strip> {
        self.row_strips(self.query, self.depth, unit, rows)
    }

    /// Where the results of some rows of a unit go.
    pub fn output_strips(&self, unit: usize, rows: Range<usize>) -> impl Iterator<Item = Strip> {
        self.row_strips(self.output, self.value_depth, unit, rows)
    }

    fn row_strips(&self, operand: Heads, len: usize, unit: usize, rows: Range<usize>) -> impl Iterator<Item = Strip> {
        let (batch, group) = self.locate(unit);
        let queries = rows.start / self.group_size..self.queries.min(rows.end / self.group_size);
        (group * self.group_size..(group + 1) * self.group_size)
            .map(move |head| operand.strip(batch, head, queries.clone(), len))
    }

    /// What fills a row whose weights add up to `sum`, unless its softmax is defined.
    #[inline]
    pub fn filler(&self, sum: f32) -> Option<f32> {
        match self.scoring.undefined {
            _ if sum > 0.0 => None,
            _ if self.keys == 0 => Some(0.0),
            Undefined::Zero => Some(0.0),
            Undefined::ZeroIfMasked if sum == 0.0 => Some(0.0),
            _ => Some(f32::NAN),
        }
    }
}
