//! Scaled dot-product attention that never holds the whole matrix of scores, and rotary embedding.
//!
//! Masks and windows first become a [`span`] of keys for each query, and keys outside it are never read. Then:
//!
//! - many queries take the [`tiled`] path, with one query in each lane and a softmax that is kept up block by block;
//! - a few queries, as in decoding, take the [`streamed`] path, which is bound by reading the keys and values.
//!
//! Neither copies keys or values, unless they are [`rounded`] to `i16`. Blocks are cut by sizes alone, so the thread
//! count changes no bits.
#![allow(rustdoc::private_intra_doc_links)]

mod chunk;
mod fetch;
mod job;
mod panel;
mod past;
mod product;
mod rotary;
mod rounded;
mod span;
mod streamed;
#[cfg(test)]
mod tests;
mod tiled;

use std::ops::Range;

pub use rotary::{Pairing, rotate};

use crate::copy::copy;
use crate::{Cpu, View, ViewMut};
use job::Job;
use past::Past;

/// How far from its own position a query may look. `None` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Window {
    /// The most keys before the query's position.
    pub before: Option<usize>,
    /// The most keys after it: zero in causal attention.
    pub after: Option<usize>,
}

/// The real keys of one batch entry, and where its queries stand among them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// How many keys are not padding.
    pub keys: usize,
    /// The position of the first query.
    pub first_query: i64,
}

impl Window {
    /// The keys that query number `query` may see.
    #[inline]
    pub fn keys(self, extent: Extent, query: usize) -> Range<usize> {
        let position = extent.first_query.saturating_add_unsigned(query as u64);
        let clamped = |key: i64| (key.max(0) as usize).min(extent.keys);
        let start = self.before.map_or(0, |before| clamped(position.saturating_sub_unsigned(before as u64)));
        let end = self.after.map(|after| clamped(position.saturating_add_unsigned(after as u64).saturating_add(1)));
        start..end.unwrap_or(extent.keys)
    }
}

/// What a query gives when its softmax is undefined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Undefined {
    /// NaN, as a plain softmax does.
    #[default]
    Nan,
    /// Zeros if every key is masked out, and NaN if a score is NaN.
    ZeroIfMasked,
    /// Zeros in both cases, as when NaN weights are replaced by zero.
    Zero,
}

/// How the products of queries and keys become weights: `softmax(cap(scale · product) + mask)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scoring {
    /// Multiplies the products.
    pub scale: f32,
    /// Bounds the scores as `cap · tanh(score / cap)`.
    pub cap: Option<f32>,
    /// The keys that each query may see.
    pub window: Window,
    /// The result of a query that has no weights.
    pub undefined: Undefined,
}

/// One attention. In every operand the elements of the last axis are adjacent; other axes may be strided or broadcast.
#[derive(Clone, Debug)]
pub struct Attention<'a> {
    /// How keys are weighed.
    pub scoring: Scoring,
    /// `[batch, heads, queries, depth]`.
    pub query: View<'a, f32>,
    /// `[batch, heads, queries, keys]`, added to the scores. Keys past its end are masked out.
    pub mask: Option<View<'a, f32>>,
    /// One for each batch entry, or one for all.
    pub extents: &'a [Extent],
    /// For each head, the score of one more key, whose value is zero.
    pub sinks: Option<&'a [f32]>,
    /// Whether products may run in `i16` where that is faster, at an error of about 3e-4 of a typical result.
    pub rounds: bool,
}

impl Attention<'_> {
    /// Attends to `key` and `value`, both `[batch, groups, keys, _]`. Neighbouring heads share a group.
    pub fn run(&self, cpu: Cpu, [key, value]: [View<f32>; 2], output: ViewMut<f32>) {
        let Some(job) = Job::new(cpu, self, [&key, &value], &output) else { return };
        if streamed::suits(cpu.isa, job.rows()) { streamed::run(cpu, &job, None) } else { tiled::run(cpu, &job) }
    }

    /// Copies the keys and values in `past` to the start of `present`, and attends to all of `present`.
    ///
    /// With few queries this is one pass over memory.
    pub fn run_copying(&self, cpu: Cpu, past: [View<f32>; 2], mut present: [ViewMut<f32>; 2], output: ViewMut<f32>) {
        let rows = (self.query.shape()[1] * self.query.shape()[2]).checked_div(present[0].shape()[1]).unwrap_or(0);
        if streamed::suits(cpu.isa, rows)
            && let Some(job) = Job::new(cpu, self, [&present[0].view(), &present[1].view()], &output)
        {
            return streamed::run(cpu, &job, Some(Past::new(&past, &present)));
        }
        for (past, present) in past.into_iter().zip(&mut present) {
            let len = past.shape()[2];
            copy(cpu, past, present.reborrow().narrowed(2, 0, len));
        }
        self.run(cpu, [present[0].view(), present[1].view()], output);
    }
}
