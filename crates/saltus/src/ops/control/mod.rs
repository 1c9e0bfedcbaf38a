//! Control flow, sequences and optionals.

mod branch;
mod nested;
mod optional;
mod repeat;
mod scan;
mod sequence;
mod sequence_map;

use super::prelude::*;
use sequence::{SequenceOp, SplitToSequence};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::standard("ConcatFromSequence", sequence::build_concat),
    Operator::standard("If", branch::build),
    Operator::standard("Loop", repeat::build),
    Operator::standard("Optional", optional::build),
    Operator::standard("OptionalGetElement", |node| node.apply(optional::Optional::Get)),
    Operator::standard("OptionalHasElement", |node| node.apply(optional::Optional::Has)),
    Operator::standard("Scan", scan::build),
    Operator::standard("SequenceAt", |node| node.apply(SequenceOp::At)),
    Operator::standard("SequenceConstruct", |node| node.apply(SequenceOp::Construct)),
    Operator::standard("SequenceEmpty", sequence::build_empty),
    Operator::standard("SequenceErase", |node| node.apply(SequenceOp::Erase)),
    Operator::standard("SequenceInsert", |node| node.apply(SequenceOp::Insert)),
    Operator::standard("SequenceLength", |node| node.apply(SequenceOp::Length)),
    Operator::standard("SequenceMap", sequence_map::build),
    Operator::standard("SplitToSequence", SplitToSequence::build),
];
