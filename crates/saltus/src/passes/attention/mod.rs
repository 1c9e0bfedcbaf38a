//! Attention and rotary embedding, in the forms that exporters write them out.
//!
//! The core of an attention is recognised first. What surrounds it is then absorbed, one thing at a time.

mod absorb;
mod operands;
mod recognise;
mod rotary;
mod scores;
#[cfg(test)]
mod tests;

use super::prelude::*;

pub(super) const RULES: &[Rule] = &[
    Rule::new("transpose without flattening", Stage::Recognise, operands::transpose_unflattened),
    Rule::new("recognise rotary embedding as a sum", Stage::Recognise, rotary::recognise_sum),
    Rule::new("recognise rotary embedding by halves", Stage::Recognise, rotary::recognise_halves),
    Rule::new("pass unturned channels through", Stage::Recognise, rotary::absorb_rest),
    Rule::new("recognise attention", Stage::Compose, recognise::recognise),
    Rule::new("absorb a scale into attention", Stage::Compose, absorb::scale),
    Rule::new("share repeated keys and values", Stage::Compose, absorb::repeated_heads),
    Rule::new("append to a cache in attention", Stage::Compose, absorb::cache).cpu_only(),
];
