//! Rewrites: a module per family, each with a table of rules, and the driver that applies them.

mod attention;
mod common;
mod conv;
mod driver;
mod linalg;
mod math;
mod patch;
mod quant;
mod simplify;
mod sizes;

pub(crate) use driver::optimise;
use patch::Patch;

use crate::graph::Node;

/// When a rule runs. Each stage goes on until nothing changes, so a later one sees the earlier ones' final forms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// Canonical forms. These rules also run in every later stage.
    Simplify,
    /// Written-out formulas become one operator: GELU, normalisations, rotary embedding.
    Recognise,
    /// Patterns that span products, before fusion changes those: attention, quantised layers.
    Compose,
    /// Scales, biases, activations and residuals move into their producers.
    Fuse,
    /// Siblings merge, and weights take their final form.
    Merge,
    /// Whatever is left, such as elementwise chains.
    Finish,
}

/// A rewrite. It is tried on every node; where its pattern ends in that node, it adds nodes and replaces values.
///
/// A rule that returns `None` leaves no trace, whatever it added. Its replacements must not depend on what they replace.
struct Rule {
    name: &'static str,
    stage: Stage,
    apply: fn(&mut Patch, &Node) -> Option<()>,
    cpu_only: bool,
}

impl Rule {
    const fn new(name: &'static str, stage: Stage, apply: fn(&mut Patch, &Node) -> Option<()>) -> Self {
        Self { name, stage, apply, cpu_only: false }
    }

    /// For a rule whose result suits the CPU's kernels alone: it is left out where an accelerator is in use.
    const fn cpu_only(self) -> Self {
        Self { cpu_only: true, ..self }
    }
}

/// Within a stage, earlier rules are tried first.
const FAMILIES: &[&[Rule]] =
    &[simplify::RULES, quant::RULES, attention::RULES, conv::RULES, linalg::RULES, math::RULES];

/// What nearly every rule's file needs.
mod prelude {
    pub(super) use super::patch::{Matched, Patch, require};
    pub(super) use super::{Rule, Stage};
    pub(super) use crate::graph::{Graph, Node, ValueId};
    pub(super) use crate::shape::{Dim, Fact, Facts, resolve_axis};
    pub(super) use crate::{DType, Tensor};
}
