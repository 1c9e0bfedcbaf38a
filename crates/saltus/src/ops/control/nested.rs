//! What the operators with nested graphs share.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use crate::graph::{Body, Context, Graph};
use crate::ops::Nested;
use crate::ops::prelude::*;
use crate::{Input, Value};

/// The part of a control-flow operator that is particular to it.
pub trait Control: fmt::Debug + Send + Sync + 'static {
    const NAME: &str;

    /// Runs `bodies`, and returns all the operator's outputs.
    fn run(&self, bodies: &[Box<dyn Body>], call: &Call) -> Result<Vec<Value>>;
}

/// An operator with nested graphs. It is sized when it runs, so its shape rule is what was known at import.
pub struct Flow<C> {
    control: Arc<C>,
    /// Taken when they are compiled, so that their weights are freed once packed.
    graphs: Mutex<Vec<Graph>>,
    outputs: Vec<Fact>,
}

impl<C: Control> Flow<C> {
    pub fn new(control: C, graphs: Vec<Graph>, outputs: Vec<Fact>) -> Self {
        Self { control: Arc::new(control), graphs: Mutex::new(graphs), outputs }
    }
}

impl<C: Control> fmt::Debug for Flow<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.control.fmt(f)
    }
}

impl<C> PartialEq for Flow<C> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl<C: Control> Op for Flow<C> {
    fn name(&self) -> &str {
        C::NAME
    }

    fn infer(&self, _inputs: Facts) -> Result<Vec<Fact>> {
        Ok(self.outputs.clone())
    }

    fn prepare(&self, _inputs: Facts, prepare: &Prepare) -> Result<Option<Prepared>> {
        let graphs = std::mem::take(&mut *self.graphs.lock().unwrap_or_else(PoisonError::into_inner));
        ensure!(!graphs.is_empty(), Unsupported, "a graph with control flow compiles once: read the model again");
        let bodies = graphs.into_iter().map(prepare.compile).collect::<Result<_>>()?;
        Ok(Some(Prepared::new(Compiled { control: self.control.clone(), bodies }, [])))
    }

    fn halves(&self) -> Halves {
        Halves::Unchanged
    }

    fn is_deterministic(&self) -> bool {
        false
    }
}

impl<C: Control> Kernel for Flow<C> {
    fn run(&self, _call: &mut Call) -> Result<()> {
        bail!(Unsupported, "{} runs only inside a session", C::NAME)
    }
}

struct Compiled<C> {
    control: Arc<C>,
    bodies: Vec<Box<dyn Body>>,
}

impl<C: Control> Kernel for Compiled<C> {
    fn arrange(&self, arrangement: &mut Arrangement) {
        arrangement.accept_all();
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let outputs = self.control.run(&self.bodies, call)?;
        outputs.into_iter().enumerate().try_for_each(|(index, value)| call.supply(index, value))
    }

    fn supplies(&self, _output: usize) -> bool {
        true
    }
}

/// The inputs in `slots`, none of which is left out.
pub fn inputs<'a>(call: &Call<'a>, slots: std::ops::Range<usize>) -> impl Iterator<Item = Input<'a>> {
    slots.filter_map(|slot| call.any_kind(slot))
}

/// The truth of a tensor of one element.
pub fn truth(condition: &TensorView) -> Result<bool> {
    ensure!(condition.len() == 1, Shape, "a condition must have one element, but is {condition:?}");
    Ok(condition.as_slice::<bool>()?[0])
}

/// What is known of a value that is either `a` or `b`.
pub fn either(a: &Fact, b: &Fact) -> Result<Fact> {
    let is_sequence = |fact: &Fact| matches!(fact.kind, Kind::Sequence | Kind::OptionalSequence);
    ensure!(
        a.dtype == b.dtype && is_sequence(a) == is_sequence(b),
        Type,
        "a value is {a} on one path and {b} on another"
    );
    Ok(match (a.shape(), b.shape()) {
        _ if a.kind != b.kind => {
            Fact::of_kind(if is_sequence(a) { Kind::OptionalSequence } else { Kind::OptionalTensor }, a.dtype)
        }
        (Some(first), Some(second)) if first.len() == second.len() => {
            Fact::new(a.dtype, first.iter().zip(second).map(|(x, y)| if x == y { x.clone() } else { Dim::unknown() }))
        }
        _ => Fact::of_kind(a.kind, a.dtype),
    })
}

/// `fact` with a new unknown for each size that is not a number, since those may differ from trip to trip.
pub fn loosened(fact: &Fact) -> Fact {
    let loose = |dim: &Dim| if dim.known().is_some() { dim.clone() } else { Dim::unknown() };
    fact.shape().map_or_else(|| fact.outline(), |shape| Fact::new(fact.dtype, shape.iter().map(loose)))
}

/// Imports a body whose inputs in `carried` are replaced on each trip by its outputs from `first_output` on.
///
/// The body is first taken to keep their shapes. Where it does not, it is imported again, knowing less.
pub fn nest_carrying(
    node: &mut NodeBuilder,
    mut facts: Vec<Fact>,
    carried: std::ops::Range<usize>,
    first_output: usize,
) -> Result<Nested> {
    facts[carried.clone()].iter_mut().for_each(|fact| *fact = loosened(fact));
    for _ in 0..2 {
        let Ok(nested) = node.importer.nest("body", &facts) else { break };
        let outputs = nested.graph.outputs().iter().skip(first_output);
        let mut settled = true;
        for ((fact, &input), &output) in
            facts[carried.clone()].iter_mut().zip(&nested.graph.inputs()[carried.clone()]).zip(outputs)
        {
            let (before, joined) =
                (nested.graph.fact(input), either(nested.graph.fact(input), nested.graph.fact(output))?);
            let numbers = |fact: &Fact| fact.shape().map(|shape| shape.iter().map(Dim::known).collect::<Vec<_>>());
            settled &= numbers(before) == numbers(&joined);
            *fact = loosened(&joined);
        }
        if settled {
            return Ok(nested);
        }
    }
    facts[carried].iter_mut().for_each(|fact| *fact = Fact::of_kind(fact.kind, fact.dtype));
    node.importer.nest("body", &facts)
}

/// What is known of `count` values like `item`, stacked along a new `axis`.
pub fn stacked_fact(item: &Fact, axis: i64, count: Dim) -> Result<Fact> {
    ensure!(item.kind == Kind::Tensor, Type, "only tensors can be stacked, not {item}");
    let Some(mut shape) = loosened(item).shape().map(Shape::from) else { return Ok(Fact::unranked(item.dtype)) };
    shape.insert(resolve_axis(axis, shape.len() + 1)?, count);
    Ok(Fact::new(item.dtype, shape))
}

/// `items` stacked along a new `axis`. With none, the result is the empty tensor that `fact` allows.
pub fn stack(items: &[Tensor], axis: i64, fact: &Fact, context: &Context) -> Result<Tensor> {
    let Some(first) = items.first() else {
        let sizes = fact.shape().map(|shape| shape.iter().map(|dim| dim.size().unwrap_or(0)).collect());
        return Tensor::zeros(fact.dtype, &sizes.unwrap_or(vec![0]));
    };
    let axis = resolve_axis(axis, first.rank() + 1)?;
    let mut shape = Dims::from_slice(first.shape());
    shape.insert(axis, items.len());
    context.build(first.dtype(), Layout::contiguous(&shape), |mut output| {
        items.iter().enumerate().try_for_each(|(index, item)| {
            ensure!(item.shape() == first.shape(), Shape, "cannot stack {:?} on {:?}", item.shape(), first.shape());
            context.copy(&item.view(), output.reborrow().selected(axis, index))
        })
    })
}
