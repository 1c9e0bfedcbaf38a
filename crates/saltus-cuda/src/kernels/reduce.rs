//! Reductions, ArgMax and ArgMin, and running totals.

use saltus::graph::{Arrangement, Kernel, Op};
use saltus::ops::math::{Accumulate, Axes, Cumulative, Locate, Reduce, Reduction, Running};
use saltus::shape::{Facts, resolve_axis};
use saltus::{DType, Precision, Result};

use super::{Launcher, Operands, boxed};
use crate::driver::Grid;
use crate::source::{Address, Map, Source, c_type, index};

const THREADS: usize = 512;

shared_struct! {
    /// The elements of the input that make each group, and where the group's results go.
    pub struct Groups {
        count: u32,
        len: u32,
        input: Address,
        starts: Map,
        members: Map,
        output: Address,
        results: Map,
        /// How many threads share a group.
        team: u32,
        /// Whether neighbouring threads take neighbouring members of one group, and not neighbouring groups.
        members_are_inner: bool,
    }
}

/// Folds each group into one element, by the macros of `reduce.cu`.
pub struct Fold {
    /// The same reduction on the CPU, whose layouts suit this one too.
    reduce: Reduce,
    element: &'static str,
    term: &'static str,
    combine: &'static str,
    neutral: &'static str,
    result: &'static str,
    locates: bool,
}

pub fn select(op: &dyn Op, inputs: Facts, _: Precision) -> Option<Box<dyn Launcher>> {
    let dtype = inputs.optional(0)?.dtype;
    if let Some(Accumulate { cumulative }) = op.downcast() {
        let axis = *inputs.optional(1)?.i64s()?.first()?;
        return (cumulative.running == Running::Sum).then(|| boxed(RunningSum::new(*cumulative, axis, dtype)?))?;
    }
    match op.downcast::<Locate>() {
        Some(locate) => boxed(Fold::locating(locate, dtype)?),
        None => boxed(Fold::reducing(op.downcast()?, dtype)?),
    }
}

impl Fold {
    pub fn reducing(reduce: &Reduce, dtype: DType) -> Option<Self> {
        let is_float = dtype.is_float();
        let (term, combine, neutral, result) = match reduce.reduction {
            _ if matches!(reduce.axes, Axes::Input { .. }) => return None,
            Reduction::Max | Reduction::Min if dtype == DType::Bool => return None,
            Reduction::Max => ("x", "greater(x, y)", "lowest()", "total"),
            Reduction::Min => ("x", "lesser(x, y)", "highest()", "total"),
            Reduction::Sum => ("x", "x + y", "0", "total"),
            Reduction::Prod => ("x", "x * y", "1", "total"),
            Reduction::SumSquare => ("x * x", "x + y", "0", "total"),
            _ if !is_float => return None,
            Reduction::Mean => ("x", "x + y", "0", "total / a.len"),
            Reduction::L1 => ("fabs(x)", "x + y", "0", "total"),
            Reduction::L2 => ("x * x", "x + y", "0", "sqrt(total)"),
            Reduction::MeanSquare => ("x * x", "x + y", "0", "total / a.len"),
        };
        Some(Self { reduce: reduce.clone(), element: c_type(dtype)?, term, combine, neutral, result, locates: false })
    }

    pub fn locating(locate: &Locate, dtype: DType) -> Option<Self> {
        let combine = match (locate.extreme.greatest, locate.extreme.last) {
            (true, false) => "better<true, false>(x, y)",
            (true, true) => "better<true, true>(x, y)",
            (false, false) => "better<false, false>(x, y)",
            (false, true) => "better<false, true>(x, y)",
        };
        Some(Self {
            reduce: Reduce {
                reduction: Reduction::Max,
                axes: Axes::Listed(vec![locate.axis]),
                keep_dims: locate.keep_dims,
            },
            element: c_type(dtype)?,
            term: "Located{x, int(member)}",
            combine,
            neutral: "Located{0, -1}",
            result: "(long long)total.member",
            locates: true,
        })
    }

    pub fn source(&self) -> Source<Groups> {
        Source::new("reduce", &[include_str!("reduce.cu")])
            .with("THREADS", THREADS)
            .with("ELEMENT", self.element)
            .with("TOTAL", if self.locates { "Located" } else { "T" })
            .with("TERM", self.term)
            .with("COMBINE", self.combine)
            .with("NEUTRAL", self.neutral)
            .with("RESULT", self.result)
    }
}

impl Launcher for Fold {
    fn arrange(&self, arrangement: &mut Arrangement) {
        self.reduce.arrange(arrangement);
    }

    fn launch(&self, operands: &Operands) -> Result<()> {
        let (input, output) = (operands.input(0)?, operands.output());
        let reduced = self.reduce.axes.resolve(input.rank(), || None)?.unwrap_or_default();
        let (members, kept): (Vec<usize>, Vec<usize>) = input.order().iter().partition(|axis| reduced.contains(axis));
        let of_input = |&axis: &usize| (input.shape()[axis], input.strides()[axis]);
        let of_output = |&axis: &usize| {
            let dropped = reduced.iter().filter(|&&other| other < axis && !self.reduce.keep_dims).count();
            (input.shape()[axis], output.strides()[axis - dropped])
        };
        let (count, len) = (output.len(), members.iter().map(|&axis| input.shape()[axis]).product::<usize>());
        let innermost = input.order().into_iter().rfind(|&axis| input.shape()[axis] > 1);
        let members_are_inner = innermost.is_some_and(|axis| reduced.contains(&axis));
        // Across groups, eight neighbours still fill a memory transaction.
        let widest = if members_are_inner { THREADS } else { THREADS / count.next_power_of_two().min(8) };
        let filling = (operands.gpu.processors * 2048).div_ceil(count).max(if members_are_inner { 32 } else { 1 });
        let team = len.div_ceil(4).min(filling).next_power_of_two().min(widest);
        let arguments = Groups {
            count: index(count)?,
            len: index(len)?,
            input: input.address().into(),
            starts: Map::new(kept.iter().map(of_input))?,
            members: Map::new(members.iter().map(of_input))?,
            output: output.address().into(),
            results: Map::new(kept.iter().map(of_output))?,
            team: index(team)?,
            members_are_inner,
        };
        operands.gpu.launch(self.source(), Grid::new(count.div_ceil(THREADS / team), THREADS), &arguments)
    }
}

shared_struct! {
    /// Rows to total, each a run of elements at fixed distances.
    pub struct Totals {
        count: u32,
        len: u32,
        input: Address,
        output: Address,
        /// The distance between neighbours in a row, and the number of rows that lie side by side.
        step: u32,
        is_exclusive: bool,
        is_reversed: bool,
    }
}

/// CumSum, with a thread for each row.
pub struct RunningSum {
    cumulative: Cumulative,
    axis: i64,
    element: &'static str,
}

impl RunningSum {
    pub fn new(cumulative: Cumulative, axis: i64, dtype: DType) -> Option<Self> {
        Some(Self { cumulative, axis, element: c_type(dtype)? })
    }

    pub fn source(&self) -> Source<Totals> {
        Source::new("running_sum", &[include_str!("running_sum.cu")]).with("ELEMENT", self.element)
    }
}

impl Launcher for RunningSum {
    fn arrange(&self, _: &mut Arrangement) {}

    fn launch(&self, operands: &Operands) -> Result<()> {
        let output = operands.output();
        let axis = resolve_axis(self.axis, output.rank())?;
        let len = index(output.shape()[axis])?;
        let arguments = Totals {
            count: index(output.len())? / len,
            len,
            input: operands.input(0)?.address().into(),
            output: output.address().into(),
            step: index(output.shape()[axis + 1..].iter().product())?,
            is_exclusive: self.cumulative.exclusive,
            is_reversed: self.cumulative.reverse,
        };
        operands.gpu.launch(self.source(), Grid::covering(arguments.count as usize), &arguments)
    }
}
