//! Rotary embedding, in its standard form and in Microsoft's.

use saltus_kernels::attention::{Pairing, rotate};

use super::heads::*;
use crate::ops::index::Gather;
use crate::ops::math::{Binary, Cast, Comparison, Where};
use crate::ops::prelude::*;
use crate::ops::shape::ShapeOf;

/// Turns pairs among the first channels of input 0, of rank 4 and in `float32`: `(a·cos - b·sin, b·cos + a·sin)`.
///
/// Inputs 1 and 2 are the cosines and the sines. Their last axis decides how many channels turn, and their other axes
/// broadcast against the input's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rotary {
    /// Which channels make a pair.
    pub pairing: Pairing,
    /// Whether the tables have an entry for each channel, and not one for each pair.
    pub per_channel: bool,
}

impl Rotary {
    fn channels(&self, entries: usize) -> usize {
        if self.per_channel { entries } else { entries.saturating_mul(2) }
    }
}

pub(super) fn pairing(node: &mut NodeBuilder, attribute: &str) -> Result<Pairing> {
    Ok(if node.attribute_or(attribute, false)? { Pairing::Neighbours } else { Pairing::Halves })
}

/// Turns `input` by the rows of the tables that `positions` name, or by tables of `[batch, positions, pairs]`.
pub(super) fn rotated(
    node: &mut NodeBuilder,
    input: ValueId,
    mut tables: [ValueId; 2],
    positions: Option<ValueId>,
    pairing: Pairing,
) -> Result<ValueId> {
    for table in &mut tables {
        let rows = positions.map_or(Ok(*table), |positions| node.add(Gather { axis: 0 }, [*table, positions]))?;
        *table = unsqueeze(node, rows, &[-3])?;
    }
    node.add(Rotary { pairing, per_channel: false }, [input, tables[0], tables[1]])
}

/// Turns input 0, whose heads may be merged. `positions` is shown it once they are split.
fn build_on(
    node: &mut NodeBuilder,
    tables: [ValueId; 2],
    positions: impl FnOnce(&mut NodeBuilder, ValueId) -> Result<Option<ValueId>>,
) -> Result<Vec<ValueId>> {
    let (input, pairing) = (node.input(0)?, pairing(node, "interleaved")?);
    let (heads, channels) =
        (node.attribute_or("num_heads", 0usize)?, node.attribute_or("rotary_embedding_dim", 0usize)?);
    let table_channels = node.fact(tables[0]).size(-1).map(|pairs| 2 * pairs);
    let agrees = channels == 0 || table_channels.is_none_or(|other| other == channels);
    ensure!(agrees, Shape, "rotary_embedding_dim is {channels}, but the cosines are {}", node.fact(tables[0]));
    let is_merged = node.fact(input).rank().map_or(heads > 0, |rank| rank == 3);
    let implied_heads = node.fact(input).size(-1).zip(table_channels).and_then(|(all, each)| all.checked_div(each));
    let heads = if heads > 0 { heads } else { implied_heads.unwrap_or(0) };
    let input = if is_merged { split_heads(node, input, heads)? } else { input };
    let positions = positions(node, input)?;
    let output = rotated(node, input, tables, positions, pairing)?;
    Ok(vec![if is_merged { merge_heads(node, output)? } else { output }])
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    build_on(node, [node.input(1)?, node.input(2)?], |node, _| Ok(node.optional(3)))
}

pub(super) fn build_microsoft(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    ensure!(!node.attribute_or("is_packed_batching", false)?, Unsupported, "is_packed_batching is not supported");
    node.ignore("scale");
    build_on(node, [node.input(2)?, node.input(3)?], |node, input| {
        // A single number is the position of the first of many.
        let given = Cast::if_needed(node, node.input(1)?, DType::I64)?;
        let given_len = node.add(ShapeOf { product: true, ..ShapeOf::ALL }, [given])?;
        let (is_first, count) = (with_integer(node, Comparison::Equal, given_len, 1)?, position_count(node, input)?);
        let (numbers, zero) = (count_up(node, count)?, node.constant(Tensor::scalar(0i64)));
        let offsets = node.add(Where, [is_first, numbers, zero])?;
        node.add(Binary::Add, [given, offsets]).map(Some)
    })
}

impl Op for Rotary {
    fn name(&self) -> &str {
        "Rotary"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let (input, cos, sin, dtype) = (inputs.get(0)?, inputs.get(1)?, inputs.get(2)?, inputs.common_dtype(0..3)?);
        ensure!(dtype == DType::F32 || dtype.is_half(), Type, "rotary embedding cannot take {dtype}");
        let misfit = || error!(Shape, "cosines {cos} and sines {sin} do not fit an input of {input}");
        let [batch, heads, positions, depth] = four_axes(input, "the inputs of rotary embedding")?;
        let mut shape = Shape::from_iter([batch, heads, positions]);
        for table in [cos, sin].into_iter().filter_map(Fact::shape) {
            let (_, leading) = table.split_last().filter(|_| table.len() <= 4).ok_or_else(misfit)?;
            shape = broadcast(&shape, leading).map_err(|_| misfit())?;
        }
        if let (Some(entries), Some(others), Some(depth)) = (cos.size(-1), sin.size(-1), depth.size()) {
            let channels = self.channels(entries);
            (entries == others && channels <= depth && channels.is_multiple_of(2)).then_some(()).ok_or_else(misfit)?;
        }
        shape.push(depth);
        Ok(vec![Fact::new(dtype, shape)])
    }
}

impl Kernel for Rotary {
    fn arrange(&self, arrangement: &mut Arrangement) {
        (0..3).for_each(|slot| accept_rows(arrangement, slot));
        if arrangement.input(0).is_some_and(|input| input.order()[..] == BY_POSITION) {
            arrangement.output_order(0, &BY_POSITION);
        }
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let output = call.output(0)?.typed::<f32>()?;
        let operand = |slot| {
            let (view, shape) = (call.input(slot)?.typed()?, output.shape());
            let width = view.shape()[view.rank() - 1];
            broadcast_to(view, [shape[0], shape[1], shape[2], width])
        };
        let (input, cos, sin) = (operand(0)?, operand(1)?, operand(2)?);
        rotate(call.cpu(), self.pairing, self.channels(cos.shape()[3]), &input, [&cos, &sin], output);
        Ok(())
    }
}
