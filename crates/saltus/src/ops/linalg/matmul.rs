//! MatMul, with whatever has been fused into it.

use std::sync::Arc;

use saltus_kernels::math::Activation;
use saltus_kernels::matmul::{Combine, Epilogue, Output, PackedMatrix, multiply, multiply_packed, multiply_plain};

use super::weights::{self, Weights};
use crate::ops::prelude::*;

const BIAS: usize = 2;
const RESIDUAL: usize = 3;
/// Products this narrow read a transposed left operand in place. Wider ones repay a copy.
const MAX_COLUMNS_OF_TRANSPOSED: usize = 64;
/// Batches of fewer rows repay a copy that makes them one matrix.
const MIN_ROWS_OF_BATCH: usize = 32;

/// `activation(alpha · a · b + bias)`, combined with a residual. The default is ONNX's MatMul.
///
/// The inputs are `a`, `b`, an optional bias with one element for each column, and the residual. Leading axes
/// broadcast as in NumPy, and so do the residual's rows. Only `float32` matrices have anything fused.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MatMul {
    /// Scales the product.
    pub alpha: f32,
    /// Follows the bias.
    pub activation: Activation,
    /// How the residual joins, if there is one.
    pub residual: Option<Combine>,
}

impl Default for MatMul {
    fn default() -> Self {
        Self { alpha: 1.0, activation: Activation::Identity, residual: None }
    }
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let inputs = [node.input(0)?, node.input(1)?];
    node.add_all(MatMul::default(), inputs)
}

/// The shape of a product, by NumPy's rule.
pub(super) fn product_shape(a: &[Dim], b: &[Dim]) -> Result<Shape> {
    let refuse = || error!(Shape, "cannot multiply matrices of shapes {a:?} and {b:?}");
    let (a_depth, a_leading) = a.split_last().ok_or_else(refuse)?;
    let (b_batches, b_depth, columns) = match b {
        [] => return Err(refuse()),
        [depth] => (&[][..], depth, None),
        [batches @ .., depth, columns] => (batches, depth, Some(columns)),
    };
    unify(a_depth, b_depth).ok_or_else(refuse)?;
    let (a_batches, rows) = a_leading.split_at(a_leading.len().saturating_sub(1));
    let mut shape = broadcast(a_batches, b_batches).map_err(|_| refuse())?;
    shape.extend(rows.iter().chain(columns).cloned());
    Ok(shape)
}

impl Op for MatMul {
    fn name(&self) -> &str {
        "MatMul"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let (a, b, dtype) = (inputs.get(0)?, inputs.get(1)?, inputs.common_dtype(0..=RESIDUAL)?);
        ensure!(dtype.bits() >= 16 || matches!(dtype, DType::I8 | DType::U8), Type, "cannot multiply {dtype} matrices");
        ensure!(dtype.is_float() || dtype.is_integer(), Type, "cannot multiply {dtype} matrices");
        let (bias, residual) = (inputs.optional(BIAS), inputs.optional(RESIDUAL));
        ensure!(residual.is_some() == self.residual.is_some(), InvalidModel, "a residual needs a way to join");
        let is_plain = *self == Self::default() && bias.is_none();
        let can_fuse = dtype == DType::F32 && [a, b].iter().all(|fact| fact.rank().is_some_and(|rank| rank >= 2));
        ensure!(is_plain || can_fuse, Type, "only float32 matrices have an epilogue, not {a} and {b}");
        let Some((a, b)) = a.shape().zip(b.shape()) else { return Ok(vec![Fact::unranked(dtype)]) };
        let mut shape = product_shape(a, b)?;
        for (operand, max_rank) in [(bias, 1), (residual, shape.len())] {
            let Some(operand) = operand else { continue };
            let has_columns =
                |sizes: &&[Dim]| sizes.last().zip(shape.last()).is_some_and(|(a, b)| unify(a, b).is_some());
            let sizes = operand.shape().filter(has_columns).filter(|sizes| sizes.len() <= max_rank);
            shape = broadcast(
                &shape,
                sizes.ok_or_else(|| error!(Shape, "{operand} does not fit a product of {shape:?}"))?,
            )?;
        }
        Ok(vec![Fact::new(dtype, shape)])
    }

    fn prepare(&self, inputs: Facts, prepare: &Prepare) -> Result<Option<Prepared>> {
        let Some(b) = Weights::of(inputs.get(1)?) else { return Ok(None) };
        Ok(Some(Prepared::new(Packed { op: *self, weights: weights::pack(vec![b], prepare)? }, [1])))
    }

    fn flops(&self, inputs: Facts, outputs: &[Fact]) -> u64 {
        product_flops(inputs, outputs)
    }
}

/// The operations of a product whose left operand is input 0.
pub(super) fn product_flops(inputs: Facts, outputs: &[Fact]) -> u64 {
    let depth = inputs.optional(0).and_then(|a| a.size(-1)).unwrap_or(0);
    (outputs[0].len().unwrap_or(0) as u64).saturating_mul(2 * depth as u64)
}

fn has_adjacent_columns(layout: &Layout) -> bool {
    layout.axes().next_back().is_none_or(|(size, stride)| size <= 1 || stride == 1)
}

/// Takes input 0 as a left operand, and lets output 0 have gaps between its rows.
pub(super) fn arrange_rows(arrangement: &mut Arrangement, shares_right: bool) {
    let is_narrow = arrangement.output_shape(0).last().is_some_and(|&columns| columns <= MAX_COLUMNS_OF_TRANSPOSED);
    arrangement.accept_if(0, |a| {
        let in_long_runs = || match *a.shape() {
            [_, .., rows, depth] if shares_right && rows < MIN_ROWS_OF_BATCH && depth > 0 => {
                a.reshape(&[a.len() / depth, depth]).is_some()
            }
            _ => true,
        };
        is_narrow || has_adjacent_columns(a) && in_long_runs()
    });
    arrangement.output_accepts(0, has_adjacent_columns);
}

impl Kernel for MatMul {
    fn arrange(&self, arrangement: &mut Arrangement) {
        let facts = arrangement.facts();
        arrange_rows(arrangement, facts.optional(1).is_some_and(|b| b.rank() == Some(2)));
        arrangement.accept(1);
        arrangement.accept_if(RESIDUAL, has_adjacent_columns);
        if self.residual == Some(Combine::AddBefore) {
            arrangement.may_overwrite(RESIDUAL);
        }
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (cpu, a, b) = (call.cpu(), call.input(0)?, call.input(1)?);
        // A broadcast can make the depth far greater than memory, and a panel of that depth gets packed.
        call.context.check_allocation(a.dtype(), a.shape()[a.rank() - 1].saturating_mul(cpu.isa.lanes()))?;
        if a.dtype() == DType::F32 {
            let (a, b, view) = as_batches(a.typed()?, b.typed()?, call.output(0)?.typed()?)?;
            let (epilogue, out) = self.epilogue(call, view)?;
            multiply(cpu, &a, &b, &epilogue, out);
            return Ok(());
        }
        multiply_any(cpu, &a, &b, call.output(0)?)
    }
}

/// A product without an epilogue, of any element type.
pub(super) fn multiply_any(cpu: Cpu, a: &TensorView, b: &TensorView, out: TensorMut) -> Result<()> {
    if a.dtype() == DType::F32 {
        let (a, b, out) = as_batches(a.typed()?, b.typed()?, out.typed()?)?;
        multiply(cpu, &a, &b, &Epilogue::default(), out);
        return Ok(());
    }
    let dtype = if a.dtype().is_integer() { a.dtype().carrier() } else { a.dtype() };
    dispatch!(dtype, [f64, u8, u16, u32, u64], T => {
        let (a, b, out) = as_batches(a.bits::<T>()?, b.bits()?, out.bits()?)?;
        multiply_plain(cpu, &a, &b, out);
    });
    Ok(())
}

fn misfit() -> Error {
    error!(Internal, "the operands of a product do not fit its result")
}

/// `a` and `out` with a row axis if `a` is a vector, and `a` broadcast to the leading axes of `out`.
fn as_rows<'a, 'o, T>(mut a: View<'a, T>, mut out: ViewMut<'o, T>) -> Result<(View<'a, T>, ViewMut<'o, T>)> {
    let leading = out.rank() - 1;
    if a.rank() == 1 {
        let mut shape = Dims::from_slice(out.shape());
        shape.insert(leading, 1);
        out = out.reshaped(&shape).ok_or_else(misfit)?;
    }
    let (leading, depth) = (&out.shape()[..out.rank() - 1], a.shape()[a.rank() - 1]);
    if &a.shape()[..a.rank() - 1] != leading {
        a = a.broadcasted(&leading.iter().copied().chain([depth]).collect::<Dims>()).ok_or_else(misfit)?;
    }
    Ok((a, out))
}

/// The operands as matrices that all have the same leading axes.
fn as_batches<'a, 'o, T>(
    a: View<'a, T>,
    mut b: View<'a, T>,
    mut out: ViewMut<'o, T>,
) -> Result<(View<'a, T>, View<'a, T>, ViewMut<'o, T>)> {
    if let [depth] = *b.shape() {
        b = b.reshaped(&[depth, 1]).ok_or_else(misfit)?;
        let shape: Dims = out.shape().iter().copied().chain([1]).collect();
        out = out.reshaped(&shape).ok_or_else(misfit)?;
    }
    let (a, out) = as_rows(a, out)?;
    let shape: Dims = out.shape()[..out.rank() - 2].iter().chain(&b.shape()[b.rank() - 2..]).copied().collect();
    Ok((a, b.broadcasted(&shape).ok_or_else(misfit)?, out))
}

impl MatMul {
    fn epilogue<'a>(&self, call: &Call<'a>, view: ViewMut<'a, f32>) -> Result<(Epilogue<'a>, Output<'a>)> {
        let bias = call.optional(BIAS).map(|bias| bias.as_slice()).transpose()?;
        let residual = match self.residual.zip(call.optional(RESIDUAL)) {
            Some((combine, residual)) => {
                Some((combine, residual.typed()?.broadcasted(view.shape()).ok_or_else(misfit)?))
            }
            None => None,
        };
        let holds_residual = self.residual.filter(|_| call.overwritten() == Some(RESIDUAL));
        Ok((
            Epilogue { alpha: self.alpha, bias, activation: self.activation, residual },
            Output { view, holds_residual },
        ))
    }
}

/// A [`MatMul`] whose right operand is packed.
struct Packed {
    op: MatMul,
    weights: Arc<PackedMatrix>,
}

impl Kernel for Packed {
    fn arrange(&self, arrangement: &mut Arrangement) {
        self.op.arrange(arrangement);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (a, view) = as_rows(call.input(0)?.typed()?, call.output(0)?.typed()?)?;
        let (epilogue, out) = self.op.epilogue(call, view)?;
        multiply_packed(call.cpu(), &a, &self.weights, &epilogue, out);
        Ok(())
    }

    fn describe(&self) -> String {
        let MatMul { activation, residual, .. } = self.op;
        let activation = (activation != Activation::Identity).then(|| format!(", {activation:?}"));
        let residual = residual.map(|combine| format!(", {combine:?}"));
        [Some(weights::describe(&self.weights)), activation, residual].into_iter().flatten().collect()
    }
}
