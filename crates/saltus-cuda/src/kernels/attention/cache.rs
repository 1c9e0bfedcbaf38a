//! Joins new keys and values to earlier ones.

use saltus::ops::attention::Attention;
use saltus::{Result, TensorView};

use super::fused::list_step;
use super::{HEADER, Heads};
use crate::driver::Grid;
use crate::kernels::Operands;
use crate::source::{Address, Divisor, Source, index};

shared_struct! {
    /// The keys, or the values.
    pub struct Extended {
        len: u32,
        /// Of the result's heads, positions and depth.
        sizes: [Divisor; 3],
        past: Heads,
        past_len: u32,
        added: Heads,
        added_len: u32,
        present: Heads,
    }
}

shared_struct! {
    pub struct Extension {
        parts: [Extended; 2],
        queries: u32,
        lengths: Address,
        length_step: u32,
    }
}

pub fn source() -> Source<Extension> {
    Source::new("extend_cache", &[HEADER, include_str!("cache.cu")])
}

/// Fills outputs 1 and 2 with all the keys and values, and returns them.
pub fn extend<'a>(operands: &'a Operands) -> Result<[&'a TensorView<'a>; 2]> {
    let [keys, values] = [&operands.outputs[1], &operands.outputs[2]];
    let part = |present: &TensorView, past, added| -> Result<_> {
        let (shape, past, added) = (present.shape(), operands.optional(past), operands.input(added)?);
        Ok(Extended {
            len: index(present.len())?,
            sizes: [Divisor::new(shape[1])?, Divisor::new(shape[2])?, Divisor::new(shape[3])?],
            past: Heads::new(past)?,
            past_len: index(past.map_or(0, |past| past.shape()[2]))?,
            added: Heads::new(Some(added))?,
            added_len: index(added.shape()[2])?,
            present: Heads::new(Some(present))?,
        })
    };
    let lengths = operands.optional(Attention::LENGTHS);
    let arguments = Extension {
        parts: [
            part(keys, Attention::PAST_KEY, Attention::KEY)?,
            part(values, Attention::PAST_VALUE, Attention::VALUE)?,
        ],
        queries: index(operands.output().shape()[2])?,
        lengths: Address::of(lengths),
        length_step: list_step(lengths),
    };
    let grid = Grid::covering(keys.len().max(values.len()));
    operands.gpu.launch(source(), Grid { blocks: [grid.blocks[0], 2], ..grid }, &arguments)?;
    Ok([keys, values])
}
