//! The traits of an operator: [`Op`] is its meaning, [`Kernel`] is how it runs.

use std::any::Any;
use std::fmt::Debug;

use super::{Arrangement, Call, Context, Prepare, Prepared};
use crate::shape::{Fact, Facts};
use crate::{Input, Result, Value};

/// A pure function from values to values, with its attributes. It is also its own kernel on the CPU.
pub trait Op: Kernel + SameOp + Debug {
    /// The name shown in plans and errors.
    fn name(&self) -> &str;

    /// The shape rule: checks the inputs, and says what is known of each output.
    ///
    /// It runs on symbolic facts at load, and again on actual sizes before any kernel sees them. An output
    /// whose sizes depend on contents that are not known gets [`Dim::unknown`](crate::shape::Dim::unknown).
    /// The rule is then asked once more when the step runs, with its small inputs as constants. If sizes are
    /// still unknown, the kernel makes that output itself, with [`Call::supply`].
    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>>;

    /// Makes a faster kernel from what is known at load, typically by packing constant inputs.
    fn prepare(&self, _inputs: Facts, _prepare: &Prepare) -> Result<Option<Prepared>> {
        Ok(None)
    }

    /// How float16 and bfloat16 inputs reach the operator.
    fn halves(&self) -> Halves {
        Halves::Widened
    }

    /// What the operator does with its inputs' elements, which decides the device that it runs on.
    fn role(&self, _inputs: Facts) -> Role {
        Role::Compute
    }

    /// Whether equal inputs always give equal outputs, so that two such nodes can be merged.
    fn is_deterministic(&self) -> bool {
        true
    }

    /// Whether a node whose inputs are all constant is computed at load.
    fn is_foldable(&self) -> bool {
        self.is_deterministic()
    }

    /// The floating-point operations of the direct algorithm on these actual sizes, for profiles.
    fn flops(&self, _inputs: Facts, _outputs: &[Fact]) -> u64 {
        0
    }
}

/// Computes one step.
pub trait Kernel: Any + Send + Sync {
    /// Says which layouts the kernel takes and gives. By default all are row-major.
    fn arrange(&self, _arrangement: &mut Arrangement) {}

    /// Writes every element of every output. It is not called if all of them are empty or are views.
    fn run(&self, call: &mut Call) -> Result<()>;

    /// Whether the kernel makes this output itself, with [`Call::supply`], even though its sizes are known.
    fn supplies(&self, _output: usize) -> bool {
        false
    }

    /// The algorithm, for plans and profiles.
    fn describe(&self) -> String {
        String::new()
    }
}

/// Compares operators of any type. Deriving `PartialEq` implements it.
pub trait SameOp: Any {
    /// Whether `other` is the same operator with the same attributes.
    fn same_op(&self, other: &dyn Any) -> bool;
}

impl<T: PartialEq + Any> SameOp for T {
    fn same_op(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

impl dyn Op {
    /// The operator as a `T`, if it is one.
    #[inline]
    pub fn downcast<T: Op>(&self) -> Option<&T> {
        (self as &dyn Any).downcast_ref()
    }
}

/// How float16 and bfloat16 inputs reach an operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halves {
    /// As float32, and the result is narrowed only if something needs that. `infer` must accept both.
    Widened,
    /// In whichever width they are at hand: the operator only moves elements.
    Either,
    /// As they are.
    Unchanged,
}

/// What an operator does with its inputs' elements. All but the first work on any device without a kernel for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It computes with them.
    Compute,
    /// Its outputs are views of input 0.
    View,
    /// It only copies them, through [`Context::copy`].
    Join,
    /// It never reads them: its shape rule gives the result.
    Measure,
}

/// A compiled nested graph.
pub trait Body: Send + Sync {
    /// Runs it.
    fn call(&self, inputs: Vec<Input>, context: &Context) -> Result<Vec<Value>>;
}
