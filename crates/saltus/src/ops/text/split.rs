//! StringSplit.

use super::strings;
use crate::ops::prelude::*;

/// The pieces of each string along a new last axis, padded with empty ones, and how many each string has.
#[derive(Clone, Debug, PartialEq)]
pub struct StringSplit {
    /// What lies between pieces. If it is empty, runs of white space do, and no piece is empty.
    pub delimiter: String,
    /// The most pieces that one string gives. The last holds all that is left.
    pub most_pieces: usize,
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let most_pieces = usize::try_from(node.attribute_or("maxsplit", -1i64)?).map_or(usize::MAX, |splits| splits + 1);
    let delimiter = node.attribute_or("delimiter", String::new())?;
    node.apply(StringSplit { delimiter, most_pieces })
}

impl StringSplit {
    fn split<'a>(&self, text: &'a str, pieces: &mut Vec<&'a str>) {
        if !self.delimiter.is_empty() {
            return pieces.extend(text.splitn(self.most_pieces, self.delimiter.as_str()));
        }
        let (mut rest, mut room) = (text.trim_start(), self.most_pieces);
        while !rest.is_empty() {
            let (piece, after) = rest.split_once(char::is_whitespace).filter(|_| room > 1).unwrap_or((rest, ""));
            pieces.push(piece);
            (rest, room) = (after.trim_start(), room.saturating_sub(1));
        }
    }
}

impl Op for StringSplit {
    fn name(&self) -> &str {
        "StringSplit"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let texts = strings(inputs, 0)?;
        let pieces = |shape: &[Dim]| Fact::new(DType::String, shape.iter().chain([&Dim::unknown()]));
        Ok(vec![texts.shape().map_or(Fact::unranked(DType::String), pieces), texts.like(DType::I64)])
    }
}

impl Kernel for StringSplit {
    fn run(&self, call: &mut Call) -> Result<()> {
        let (texts, counts, mut pieces) = (call.input(0)?, call.output_slice::<i64>(1)?, Vec::new());
        for (text, count) in texts.as_slice::<String>()?.iter().zip(counts.iter_mut()) {
            let before = pieces.len();
            self.split(text, &mut pieces);
            *count = (pieces.len() - before) as i64;
        }
        let width = counts.iter().max().map_or(0, |&count| count as usize);
        let layout = Layout::contiguous(&[texts.shape(), &[width]].concat());
        let output = call.context.build(DType::String, layout, |output| {
            let mut pieces = pieces.into_iter();
            for (row, &count) in output.into_slice::<String>()?.chunks_mut(width.max(1)).zip(counts.iter()) {
                row[..count as usize].iter_mut().zip(&mut pieces).for_each(|(to, piece)| *to = piece.into());
            }
            Ok(())
        })?;
        call.supply(0, output)
    }
}
