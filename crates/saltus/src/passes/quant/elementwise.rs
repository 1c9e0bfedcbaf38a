//! Elementwise arithmetic between dequantisation and quantisation runs on the codes.

use super::coded::{computed, constant, decoded, quantises};
use crate::ops::math::{Binary, Unary};
use crate::ops::quant::{ByteBinary, LookUp, Table};
use crate::passes::prelude::*;

/// The most steps that are followed back from a quantisation.
const MAX_STEPS: usize = 32;

/// Works out what a chain of elementwise steps makes of each value of the one tensor of bytes that it reads.
struct Tabulation<'a, 'b> {
    patch: &'a Patch<'b>,
    source: Option<ValueId>,
    steps: usize,
}

impl Tabulation<'_, '_> {
    /// Whether `value` is such a chain, which is found out without computing anything.
    fn reaches_source(&mut self, value: ValueId) -> Option<()> {
        let patch = self.patch;
        self.steps = self.steps.checked_sub(1)?;
        if patch.fact(value).len() == Some(1) && constant(patch, value).is_some() {
            return Some(());
        }
        if let Some((codes, _)) = decoded(patch, value) {
            let source = patch.made_by::<LookUp>(codes).map_or(Some(codes), |table| table.input(0))?;
            return require(*self.source.get_or_insert(source) == source);
        }
        let node = patch.producer(value)?;
        require(node.op.downcast::<Unary>().is_some() || node.op.downcast::<Binary>().is_some())?;
        node.inputs.iter().flatten().try_for_each(|&input| self.reaches_source(input))
    }

    fn values(&self, value: ValueId) -> Option<Tensor> {
        let patch = self.patch;
        if self.source == Some(value) {
            return Tensor::from_bytes(patch.fact(value).dtype, &[256], &identity()).ok();
        }
        let Some(node) = patch.producer(value) else { return patch.constant(value)?.reshape(&[]).ok() };
        let inputs = node.inputs.iter().map(|input| input.map_or(Some(None), |input| self.values(input).map(Some)));
        computed(patch, &*node.op, inputs.collect::<Option<_>>()?)
    }
}

fn identity() -> Table {
    std::array::from_fn(|byte| byte as u8)
}

/// `quantize(f(dequantize(x)))` is a table, or nothing at all if it leaves every code as it is.
pub(super) fn tabulate(patch: &mut Patch, node: &Node) -> Option<()> {
    quantises(patch, node)?;
    let mut tabulation = Tabulation { patch, source: None, steps: MAX_STEPS };
    tabulation.reaches_source(node.input(0)?)?;
    let (source, to) = (tabulation.source?, patch.fact(node.output()).dtype);
    require(patch.fact(source).rank()? == patch.fact(node.output()).rank()?)?;
    let table: Table = tabulation.values(node.output())?.view().as_bytes().ok()?.try_into().ok()?;
    let changes_nothing = table == identity() && patch.fact(source).dtype == to;
    let codes = if changes_nothing { source } else { patch.add(LookUp { table: table.into(), to }, [source])? };
    patch.replace(node.output(), codes)
}

/// `quantize(dequantize(a) + dequantize(b))`, or their product, takes one pass.
pub(super) fn combine_codes(patch: &mut Patch, node: &Node) -> Option<()> {
    let (result, binary) = (quantises(patch, node)?, patch.made_only_for_reader::<Binary>(node.input(0)?)?);
    require(matches!(binary.op(), Binary::Add | Binary::Mul))?;
    let ((a, of_a), (b, of_b)) = (decoded(patch, binary.input(0)?)?, decoded(patch, binary.input(1)?)?);
    let codes =
        patch.add(ByteBinary { product: *binary.op() == Binary::Mul, codings: [of_a, of_b, result] }, [a, b])?;
    patch.replace(node.output(), codes)
}
