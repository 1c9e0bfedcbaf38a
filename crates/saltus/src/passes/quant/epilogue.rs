//! What follows an integer product moves into it.

use super::coded::{constant, decoded, quantises};
use super::products::Product;
use crate::ops::math::{Activation, Binary, Cast, Unary};
use crate::ops::quant::{DynamicQuantize, IntegerProduct as Slot, LookUp};
use crate::passes::prelude::*;

/// Both orders of the operands of `node`, if it is `op`.
pub(super) fn operands(node: &Node, op: Binary) -> impl Iterator<Item = (ValueId, ValueId)> + use<> {
    let pair = node.input(0).zip(node.input(1)).filter(|_| node.op.downcast() == Some(&op));
    pair.into_iter().flat_map(|(a, b)| [(a, b), (b, a)])
}

/// A product whose result is `value`, of floats, which only one node reads.
fn float_product(patch: &Patch, value: ValueId) -> Option<Product> {
    require(patch.fact(value).dtype == DType::F32)?;
    let Some(cast) = patch.made_only_for_reader::<Cast>(value) else { return Product::of(patch, value) };
    Product::of(patch, cast.input(0)?).filter(|product| !product.has(Slot::SCALES))
}

/// `float(sums) * factor`, where the factor may be a scale that is found at run time times the weights' own.
pub(super) fn fuse_scale(patch: &mut Patch, node: &Node) -> Option<()> {
    let (mut product, factor) = operands(node, Binary::Mul).find_map(|(own, factor)| {
        let product = float_product(patch, own).filter(|product| product.is_linear() && !product.has(Slot::BIAS))?;
        product.is_by_channel(patch, factor).map(|()| (product, factor))
    })?;
    if let Some(scales) = product.inputs[Slot::SCALES] {
        let factor = constant(patch, factor)?;
        let factor = patch.add_constant(factor);
        let lists = [patch.reshape(scales, &[-1])?, patch.reshape(factor, &[-1])?];
        product.inputs[Slot::SCALES] = Some(patch.add(Binary::Mul, lists)?);
        return product.replace(patch, node);
    }
    let is_split = |&(single, scales): &(ValueId, ValueId)| {
        patch.fact(single).len() == Some(1) && patch.constant(scales).is_some()
    };
    let split = patch.producer(factor).and_then(|factor| operands(&factor, Binary::Mul).find(is_split));
    product.inputs[Slot::INPUT_SCALE] = split.map(|(single, _)| single);
    product.inputs[Slot::SCALES] = Some(split.map_or(factor, |(_, scales)| scales));
    product.replace(patch, node)
}

/// `sums + offsets` in integers, or `product + bias` in floats.
pub(super) fn fuse_bias(patch: &mut Patch, node: &Node) -> Option<()> {
    let (mut product, bias) = operands(node, Binary::Add).find_map(|(own, bias)| {
        let product = Product::of(patch, own).filter(Product::is_linear)?;
        product.is_by_channel(patch, bias).map(|()| (product, bias))
    })?;
    if product.has(Slot::SCALES) {
        product.add_bias(patch, bias)?;
    } else {
        require(product.inputs[Slot::OFFSETS].replace(bias).is_none())?;
    }
    product.replace(patch, node)
}

/// The product that makes the floats in `value`, which only one node reads.
fn scaled_product(patch: &Patch, value: ValueId) -> Option<Product> {
    require(patch.fact(value).dtype == DType::F32).and_then(|()| Product::of(patch, value))
}

pub(super) fn fuse_activation(patch: &mut Patch, node: &Node) -> Option<()> {
    let &Unary::Activation(activation) = node.op.downcast()? else { return None };
    let mut product = scaled_product(patch, node.input(0)?)?;
    let place = if product.has(Slot::RESIDUAL) { &mut product.op.last_activation } else { &mut product.op.activation };
    require(std::mem::replace(place, activation) == Activation::Identity)?;
    product.replace(patch, node)
}

/// `product + r`, where either may have been quantised and dequantised on its way.
pub(super) fn fuse_residual(patch: &mut Patch, node: &Node) -> Option<()> {
    let rounded = |value: ValueId| {
        let (codes, coding) = decoded(patch, value).filter(|_| patch.uses(value) == 1)?;
        let mut product = Product::of(patch, codes)
            .filter(|product| product.op.output == Some(coding) && product.op.table.is_none())?;
        product.op.rounding = product.op.output.take();
        Some(product)
    };
    let (mut product, residual) = operands(node, Binary::Add).find_map(|(own, residual)| {
        let product =
            scaled_product(patch, own).or_else(|| rounded(own)).filter(|product| !product.has(Slot::RESIDUAL))?;
        // A residual that is known to broadcast would take the slow path.
        let (shape, other) = (patch.fact(own).shape()?, patch.fact(residual).shape()?);
        let is_alike = shape.len() == other.len() && shape.iter().zip(other).all(|(a, b)| (*a == 1) == (*b == 1));
        is_alike.then_some((product, residual))
    })?;
    let codes = decoded(patch, residual);
    product.op.residual_coding = codes.map(|(_, coding)| coding);
    product.inputs[Slot::RESIDUAL] = Some(codes.map_or(residual, |(codes, _)| codes));
    product.replace(patch, node)
}

pub(super) fn fuse_quantisation(patch: &mut Patch, node: &Node) -> Option<()> {
    let (coding, mut product) = (quantises(patch, node)?, scaled_product(patch, node.input(0)?)?);
    product.op.output = Some(coding);
    product.replace(patch, node)
}

pub(super) fn fuse_table(patch: &mut Patch, node: &Node) -> Option<()> {
    let (LookUp { table, to }, codes) = (node.op.downcast()?, node.input(0)?);
    let mut product = Product::of(patch, codes).filter(|_| patch.fact(codes).dtype == *to)?;
    product.op.table =
        Some(product.op.table.map_or(**table, |first| first.map(|code| table[usize::from(code)])).into());
    product.replace(patch, node)
}

/// A product whose result is quantised dynamically finds its range while it is in the cache.
pub(super) fn fuse_range(patch: &mut Patch, node: &Node) -> Option<()> {
    node.op.downcast::<DynamicQuantize>().filter(|_| node.input(1).is_none())?;
    let mut product = scaled_product(patch, node.input(0)?)?;
    product.op.measures = true;
    let measured = patch.add_all(product.op, product.inputs)?;
    let outputs = patch.add_all(DynamicQuantize, measured)?;
    node.outputs.iter().zip(outputs).try_for_each(|(&old, new)| patch.replace(old, new))
}
