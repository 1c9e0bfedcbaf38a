//! Reductions, global pooling, ArgMax and ArgMin.

use saltus_kernels::math::{self, Binary, Extreme, Input, Reduction, Unary};

use super::Cast;
use super::operands::*;
use crate::ops::prelude::*;

/// The axes that a [`Reduce`] covers.
#[derive(Clone, Debug, PartialEq)]
pub enum Axes {
    /// These, from the end if negative. With none, each element is reduced alone.
    Listed(Vec<i64>),
    /// This one, from the end if negative, and all after it.
    From(i64),
    /// Those that input 1 lists.
    Input {
        /// Whether an empty list means every axis.
        all_if_empty: bool,
    },
}

impl Axes {
    /// The axes of a tensor of `rank`; `None` if they are an input, and `listed` does not give its contents.
    pub fn resolve(&self, rank: usize, listed: impl FnOnce() -> Option<Vec<i64>>) -> Result<Option<Dims>> {
        Ok(Some(match self {
            Self::Listed(axes) => resolve_axes(axes, rank)?,
            Self::From(first) if *first == rank as i64 => Dims::new(),
            Self::From(first) => (resolve_axis(*first, rank)?..rank).collect(),
            Self::Input { all_if_empty } => match listed() {
                Some(axes) if axes.is_empty() && *all_if_empty => (0..rank).collect(),
                Some(axes) => resolve_axes(&axes, rank)?,
                None => return Ok(None),
            },
        }))
    }
}

/// Reduces input 0 over some axes.
#[derive(Clone, Debug, PartialEq)]
pub struct Reduce {
    /// What the elements are reduced to.
    pub reduction: Reduction,
    /// The axes.
    pub axes: Axes,
    /// Whether those axes stay, with size 1.
    pub keep_dims: bool,
}

impl Reduce {
    /// The axes, if they and the rank are known.
    pub fn resolved_axes(&self, inputs: Facts) -> Result<Option<Dims>> {
        let Some(rank) = inputs.get(0)?.rank() else { return Ok(None) };
        self.axes.resolve(rank, || inputs.optional(1)?.i64s())
    }
}

impl Op for Reduce {
    fn name(&self) -> &str {
        match self.reduction {
            Reduction::Sum => "ReduceSum",
            Reduction::Mean => "ReduceMean",
            Reduction::Prod => "ReduceProd",
            Reduction::Max => "ReduceMax",
            Reduction::Min => "ReduceMin",
            Reduction::L1 => "ReduceL1",
            Reduction::L2 => "ReduceL2",
            Reduction::SumSquare => "ReduceSumSquare",
            Reduction::MeanSquare => "ReduceMeanSquare",
        }
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let x = inputs.get(0)?;
        require_number(if matches!(self.reduction, Reduction::Max | Reduction::Min) {
            as_number(x.dtype)
        } else {
            x.dtype
        })?;
        if let Axes::Input { .. } = self.axes {
            let axes = inputs.get(1)?;
            ensure!(axes.dtype.is_integer(), Type, "the axes must be integers, but are {axes}");
        }
        let Some((shape, axes)) = x.shape().zip(self.resolved_axes(inputs)?) else {
            let rank = x.rank().filter(|_| self.keep_dims);
            return Ok(vec![rank.map_or(Fact::unranked(x.dtype), |rank| Fact::with_rank(x.dtype, rank))]);
        };
        let total = x.symbolic().filter(|_| axes.len() == shape.len()).and_then(|ints| match self.reduction {
            Reduction::Sum => Some(ints.iter().sum()),
            Reduction::Prod => Some(ints.iter().product()),
            Reduction::Max => ints.iter().cloned().reduce(|a, b| a.at_least(b)),
            Reduction::Min => ints.iter().cloned().reduce(|a, b| a.at_most(b)),
            _ => None,
        });
        Ok(vec![reduced_fact(x.dtype, shape, &axes, self.keep_dims).with_ints(total.map(|total| vec![total]))])
    }
}

fn reduced_fact(dtype: DType, shape: &[Dim], axes: &[usize], keep_dims: bool) -> Fact {
    let size =
        |(axis, dim): (usize, &Dim)| if axes.contains(&axis) { keep_dims.then(|| 1.into()) } else { Some(dim.clone()) };
    Fact::new(dtype, shape.iter().enumerate().filter_map(size))
}

/// Takes any layout, and keeps the memory order of the axes that remain.
fn arrange_reduced(arrangement: &mut Arrangement, axes: &[usize], keep_dims: bool) {
    arrangement.accept(0);
    arrangement.output_accepts(0, |_| true);
    if let Some(x) = arrangement.input(0).filter(|x| !x.is_contiguous()) {
        let mut order = x.order();
        if !keep_dims {
            order.retain(|axis| !axes.contains(axis));
            order.iter_mut().for_each(|axis| *axis -= axes.iter().filter(|&gone| gone < axis).count());
        }
        arrangement.output_order(0, &order);
    }
}

/// `y` with the reduced axes of `x` in their places, with size 1.
fn with_reduced_axes<'a, T>(y: ViewMut<'a, T>, x: &Layout, axes: &[usize]) -> Result<ViewMut<'a, T>> {
    if y.rank() == x.rank() {
        return Ok(y);
    }
    let shape: Dims = (0..x.rank()).map(|axis| if axes.contains(&axis) { 1 } else { x.shape()[axis] }).collect();
    y.reshaped(&shape).ok_or_else(|| error!(Internal, "a reduction's output does not fit its input"))
}

impl Kernel for Reduce {
    fn arrange(&self, arrangement: &mut Arrangement) {
        if let Ok(Some(axes)) = self.resolved_axes(arrangement.facts()) {
            arrange_reduced(arrangement, &axes, self.keep_dims);
        }
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (cpu, x, y) = (call.cpu(), call.input(0)?, call.output(0)?);
        if x.is_empty() && x.dtype() == DType::Bool {
            let all = u8::from(self.reduction == Reduction::Min);
            math::map::<u8, u8>(cpu, 1, Input::Output, y.bits()?, |_, y| y.fill(all));
            return Ok(());
        }
        let axes = self.axes.resolve(x.rank(), || call.optional(1)?.to_i64s().ok())?.unwrap_or_default();
        dispatch_number!(as_number(x.dtype()), T => {
            math::reduce::<T>(cpu, self.reduction, x.bits()?, with_reduced_axes(y.bits()?, &x, &axes)?);
        });
        Ok(())
    }
}

/// The axes and `keepdims` of a node, which it may reduce several values by.
struct Extent {
    axes: Axes,
    listed: Option<ValueId>,
    keep_dims: bool,
}

impl Extent {
    fn of(node: &mut NodeBuilder) -> Result<Self> {
        let keep_dims = node.attribute_or("keepdims", true)?;
        let all_if_empty = !node.attribute_or("noop_with_empty_axes", false)?;
        let listed = node.input_or_ints(1, "axes")?;
        let known = |list| if node.fact(list).len() == Some(0) { Some(Vec::new()) } else { node.fact(list).i64s() };
        Ok(match listed.map_or(Some(Vec::new()), known) {
            Some(axes) if axes.is_empty() && all_if_empty => Self { axes: Axes::From(0), listed: None, keep_dims },
            Some(axes) => Self { axes: Axes::Listed(axes), listed: None, keep_dims },
            None => Self { axes: Axes::Input { all_if_empty }, listed, keep_dims },
        })
    }

    fn reduce(&self, node: &mut NodeBuilder, reduction: Reduction, x: ValueId, keep_dims: bool) -> Result<ValueId> {
        node.add(Reduce { reduction, axes: self.axes.clone(), keep_dims }, std::iter::once(x).chain(self.listed))
    }
}

pub(super) fn build(node: &mut NodeBuilder, reduction: Reduction) -> Result<Vec<ValueId>> {
    let extent = Extent::of(node)?;
    Ok(vec![extent.reduce(node, reduction, node.input(0)?, extent.keep_dims)?])
}

pub(super) fn build_log_sum(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let sum = build(node, Reduction::Sum)?;
    node.add_all(Unary::Log, sum)
}

/// Takes the greatest element out first, so that no exponential overflows.
pub(super) fn build_log_sum_exp(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let (extent, x) = (Extent::of(node)?, node.input(0)?);
    let dtype = node.fact(x).dtype;
    let float = if dtype.is_float() { dtype } else { DType::F64 };
    let x = Cast::if_needed(node, x, float)?;
    let greatest = extent.reduce(node, Reduction::Max, x, true)?;
    let limit = if float == DType::F64 { f64::MAX } else { f32::MAX.into() };
    let shift = clamped(node, greatest, -limit, limit)?;
    let shifted = node.add(Binary::Sub, [x, shift])?;
    let exponentials = node.add(Unary::Exp, [shifted])?;
    let sum = extent.reduce(node, Reduction::Sum, exponentials, extent.keep_dims)?;
    let logarithm = node.add(Unary::Log, [sum])?;
    let shift = if extent.keep_dims { shift } else { extent.reduce(node, Reduction::Max, shift, false)? };
    let result = node.add(Binary::Add, [logarithm, shift])?;
    Ok(vec![Cast::if_needed(node, result, dtype)?])
}

/// Reduces every axis after the channels.
pub(super) fn over_space(node: &mut NodeBuilder, reduction: Reduction, x: ValueId) -> Result<ValueId> {
    node.add(Reduce { reduction, axes: Axes::From(2), keep_dims: true }, [x])
}

pub(super) fn build_global_pool(node: &mut NodeBuilder, reduction: Reduction) -> Result<Vec<ValueId>> {
    Ok(vec![over_space(node, reduction, node.input(0)?)?])
}

pub(super) fn build_global_lp_pool(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let p = match node.attribute_or("p", 2usize)? {
        0 => bail!(InvalidModel, "attribute p must be positive"),
        1 => return build_global_pool(node, Reduction::L1),
        2 => return build_global_pool(node, Reduction::L2),
        p => p as f64,
    };
    let magnitudes = node.add(Unary::Abs, [node.input(0)?])?;
    let powers = with_scalar(node, Binary::Pow, magnitudes, p)?;
    let sum = over_space(node, Reduction::Sum, powers)?;
    Ok(vec![with_scalar(node, Binary::Pow, sum, p.recip())?])
}

/// Finds where the greatest or the least element lies along an axis.
#[derive(Clone, Debug, PartialEq)]
pub struct Locate {
    /// What is sought.
    pub extreme: Extreme,
    /// The axis, from the end if negative.
    pub axis: i64,
    /// Whether that axis stays, with size 1.
    pub keep_dims: bool,
}

pub(super) fn build_locate(node: &mut NodeBuilder, greatest: bool) -> Result<Vec<ValueId>> {
    let extreme = Extreme { greatest, last: node.attribute_or("select_last_index", false)? };
    let (axis, keep_dims) = (node.attribute_or("axis", 0)?, node.attribute_or("keepdims", true)?);
    node.apply(Locate { extreme, axis, keep_dims })
}

impl Op for Locate {
    fn name(&self) -> &str {
        if self.extreme.greatest { "ArgMax" } else { "ArgMin" }
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let x = inputs.get(0)?;
        require_number(as_number(x.dtype))?;
        let Some(shape) = x.shape() else { return Ok(vec![Fact::unranked(DType::I64)]) };
        let axis = resolve_axis(self.axis, shape.len())?;
        let result = reduced_fact(DType::I64, shape, &[axis], self.keep_dims);
        ensure!(shape[axis] != 0 || result.len().is_none_or(|len| len == 0), Shape, "axis {axis} of {x} is empty");
        Ok(vec![result])
    }
}

impl Kernel for Locate {
    fn arrange(&self, arrangement: &mut Arrangement) {
        if let Some(Ok(axis)) = arrangement.input(0).map(|x| resolve_axis(self.axis, x.rank())) {
            arrange_reduced(arrangement, &[axis], self.keep_dims);
        }
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let x = call.input(0)?;
        let axis = resolve_axis(self.axis, x.rank())?;
        let y = with_reduced_axes(call.output(0)?.typed()?, &x, &[axis])?;
        dispatch_number!(as_number(x.dtype()), T => self.extreme.locate::<T>(call.cpu(), axis, x.bits()?, y));
        Ok(())
    }
}
