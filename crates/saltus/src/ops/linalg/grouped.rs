//! GroupedMatMul, the product of a mixture of experts.

use std::sync::Arc;

use saltus_kernels::matmul::{Epilogue, PackedMatrix, multiply_packed};

use super::matmul::{multiply_any, product_flops};
use super::weights::{self, Weights};
use crate::ops::index::order_by;
use crate::ops::prelude::*;
use crate::ops::shape::Transpose;

/// `output[m, s] = rows[m] · weights[groups[m, s]] + bias[groups[m, s]]`.
///
/// The inputs are rows `[M, K]`, weights `[G, K, N]`, groups `[M, S]` and an optional bias `[G, N]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GroupedMatMul;

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let mut inputs = node.inputs();
    if node.attribute_or("transB", false)? {
        let weights = node.input(1)?;
        inputs[1] = Some(node.add(Transpose::last_two(3), [weights])?);
    }
    node.add_all(GroupedMatMul, inputs)
}

/// The sizes of an input that must have `RANK` axes.
fn sizes<const RANK: usize>(fact: &Fact, role: &str) -> Result<[Dim; RANK]> {
    let Some(shape) = fact.shape() else { return Ok(std::array::from_fn(|_| Dim::unknown())) };
    <&[Dim; RANK]>::try_from(shape).cloned().map_err(|_| error!(Shape, "the {role} must have {RANK} axes, not {fact}"))
}

impl Op for GroupedMatMul {
    fn name(&self) -> &str {
        "GroupedMatMul"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let (rows, weights, groups) = (inputs.get(0)?, inputs.get(1)?, inputs.get(2)?);
        let dtype = inputs.common_dtype([0, 1, 3])?;
        ensure!(dtype.is_float() && groups.dtype.is_integer(), Type, "cannot multiply {rows} in groups {groups}");
        let ([count, depth], [group_count, weight_depth, columns]) =
            (sizes(rows, "input")?, sizes(weights, "weights")?);
        let [choosers, choices] = sizes(groups, "group indices")?;
        let refuse = || error!(Shape, "cannot multiply {rows} by {weights} in groups {groups}");
        let count = unify(&depth, &weight_depth).and(unify(&count, &choosers)).ok_or_else(refuse)?;
        if let Some(bias) = inputs.optional(3) {
            let [biases, len] = sizes(bias, "bias")?;
            let fits = unify(&biases, &group_count).and(unify(&len, &columns)).is_some();
            ensure!(fits, Shape, "{bias} is no bias for weights {weights}");
        }
        Ok(vec![Fact::new(dtype, [count, choices, columns])])
    }

    fn prepare(&self, inputs: Facts, prepare: &Prepare) -> Result<Option<Prepared>> {
        let Some(stack) = inputs.get(1)?.constant().filter(|it| !it.is_empty() && !it.layout().may_repeat()) else {
            return Ok(None);
        };
        let matrices: Vec<_> =
            (0..stack.shape()[0]).map(|group| stack.relaid(stack.layout().select(0, group))).collect();
        let Some(groups) = matrices.iter().map(Weights::new).collect::<Option<Vec<_>>>() else { return Ok(None) };
        let packed = groups.into_iter().map(|group| weights::pack(vec![group], prepare));
        Ok(Some(Prepared::new(Packed(packed.collect::<Result<_>>()?), [1])))
    }

    fn flops(&self, inputs: Facts, outputs: &[Fact]) -> u64 {
        product_flops(inputs, outputs)
    }
}

/// Gathers the rows that chose each group, has `multiply` take them by that group's weights, and scatters the results.
fn run_groups<T: Number>(
    call: &mut Call,
    group_count: usize,
    multiply: &dyn Fn(usize, TensorView, TensorMut) -> Result<()>,
) -> Result<()> {
    let (rows, groups, out) = (call.input(0)?, call.input(2)?.to_i64s()?, call.output(0)?);
    let (depth, choices, columns) = (rows.shape()[1], out.shape()[1], out.shape()[2]);
    let (rows, out) = (rows.as_slice::<T>()?, out.into_slice::<T>()?);
    let bias = call.optional(3).map(|bias| bias.as_slice::<T>()).transpose()?;
    let places: Vec<usize> = order_by(groups.iter().map(|&group| group as usize)).collect();
    let (mut gathered, mut results) = (Vec::new(), Vec::new());
    for places in places.chunk_by(|&a, &b| groups[a] == groups[b]) {
        let index = groups[places[0]];
        let group = usize::try_from(index).ok().filter(|&group| group < group_count);
        let group = group.ok_or_else(|| error!(Shape, "group {index} is out of range for {group_count} groups"))?;
        call.context.check_allocation(T::DTYPE, places.len().saturating_mul(depth))?;
        gathered.clear();
        places.iter().for_each(|place| gathered.extend_from_slice(&rows[place / choices * depth..][..depth]));
        results.resize(places.len() * columns, T::default());
        let a = TensorView::new(&gathered, &[places.len(), depth])?;
        multiply(group, a, TensorMut::new(&mut results, &[places.len(), columns])?)?;
        for (place, result) in places.iter().zip(results.chunks_exact(columns)) {
            let target = &mut out[place * columns..][..columns];
            target.copy_from_slice(result);
            if let Some(bias) = bias {
                target.iter_mut().zip(&bias[group * columns..]).for_each(|(sum, &bias)| *sum += bias);
            }
        }
    }
    Ok(())
}

impl Kernel for GroupedMatMul {
    fn arrange(&self, arrangement: &mut Arrangement) {
        arrangement.accept(1);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (cpu, stack) = (call.cpu(), call.input(1)?);
        let multiply =
            |group, a: TensorView, out: TensorMut| multiply_any(cpu, &a, &stack.clone().selected(0, group), out);
        dispatch!(stack.dtype(), [f32, f64], T => run_groups::<T>(call, stack.shape()[0], &multiply))
    }
}

struct Packed(Vec<Arc<PackedMatrix>>);

impl Kernel for Packed {
    fn run(&self, call: &mut Call) -> Result<()> {
        let cpu = call.cpu();
        run_groups::<f32>(call, self.0.len(), &|group, a, out| {
            multiply_packed(cpu, &a.typed()?, &self.0[group], &Epilogue::default(), out.typed()?);
            Ok(())
        })
    }
}
