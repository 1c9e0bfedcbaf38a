//! Shape and Size, and the expressions in sizes that chains of them become.

use crate::ops::prelude::*;
use crate::shape::Symbol;

/// The sizes of a range of the input's axes, or their product.
#[derive(Clone, Debug, PartialEq)]
pub struct ShapeOf {
    /// The first axis, from the end if negative.
    pub start: i64,
    /// The axis after the last, from the end if negative.
    pub end: i64,
    /// Whether the result is the product of the sizes, and not their list.
    pub product: bool,
}

impl ShapeOf {
    /// The whole shape.
    pub const ALL: Self = Self { start: 0, end: i64::MAX, product: false };
}

pub(super) fn build_shape(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let (start, end) = (node.attribute_or("start", 0)?, node.attribute_or("end", i64::MAX)?);
    node.apply(ShapeOf { start, end, product: false })
}

pub(super) fn build_size(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    node.apply(ShapeOf { product: true, ..ShapeOf::ALL })
}

impl Op for ShapeOf {
    fn name(&self) -> &str {
        if self.product { "Size" } else { "Shape" }
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let Some(shape) = inputs.get(0)?.shape() else {
            return Ok(vec![Fact::with_rank(DType::I64, usize::from(!self.product))]);
        };
        let rank = shape.len() as i64;
        let [start, end] = [self.start, self.end].map(|axis| (axis + if axis < 0 { rank } else { 0 }).clamp(0, rank));
        let sizes = &shape[start as usize..end.max(start) as usize];
        Ok(vec![match self.product {
            true => Fact::scalar(DType::I64).with_ints(Some(vec![sizes.iter().product()])),
            false => Fact::new(DType::I64, [sizes.len()]).with_ints(Some(sizes.to_vec())),
        }])
    }

    fn role(&self, _inputs: Facts) -> Role {
        Role::Measure
    }

    fn halves(&self) -> Halves {
        Halves::Either
    }
}

impl Kernel for ShapeOf {
    fn run(&self, _call: &mut Call) -> Result<()> {
        Err(super::reshape::undecided())
    }
}

/// A small tensor of expressions in the sizes of its inputs, whose elements it never reads.
#[derive(Clone, Debug, PartialEq)]
pub struct Sizes {
    /// The result's element type.
    pub dtype: DType,
    /// The result's shape.
    pub shape: Dims,
    /// The result's elements.
    pub elements: Vec<Dim>,
    /// For each input, a symbol and the axis whose size it is.
    pub symbols: Vec<(Symbol, usize)>,
}

impl Op for Sizes {
    fn name(&self) -> &str {
        "Sizes"
    }

    fn role(&self, _inputs: Facts) -> Role {
        Role::Measure
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let lookup = |symbol: &Symbol| {
            let slot = self.symbols.iter().position(|(other, _)| other == symbol)?;
            inputs.optional(slot)?.shape()?.get(self.symbols[slot].1)?.known()
        };
        let elements = self.elements.iter().map(|dim| dim.evaluate(&lookup).map_or_else(|| dim.clone(), Dim::from));
        Ok(vec![Fact::new(self.dtype, self.shape.iter().copied()).with_ints(Some(elements.collect()))])
    }
}

impl Kernel for Sizes {
    fn run(&self, _call: &mut Call) -> Result<()> {
        bail!(Value, "the sizes {:?} overflow or divide by zero", self.elements)
    }
}
