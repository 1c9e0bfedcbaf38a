//! The recurrent operator: its shapes, and its weights packed at load.

use saltus_kernels::matmul::PackedMatrix;

use super::GateFunction;
use super::pass::{Pass, State};
use super::real::Real;
use crate::ops::prelude::*;

/// What a step computes, by ONNX's equations and with its order of gates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell {
    /// One gate, whose value is the new state.
    Plain,
    /// Update, reset and candidate gates.
    Gru {
        /// Whether the reset gate scales the product of the state, and not the state before its product.
        resets_product: bool,
    },
    /// Input, output, forget and candidate gates.
    Lstm {
        /// Whether the forget gate is one minus the input gate.
        couples_gates: bool,
    },
}

impl Cell {
    /// The number of gates.
    pub fn gates(self) -> usize {
        match self {
            Self::Plain => 1,
            Self::Gru { .. } => 3,
            Self::Lstm { .. } => 4,
        }
    }

    /// The number of functions that one direction applies.
    pub fn functions(self) -> usize {
        (self.gates() - 1).max(1)
    }
}

/// Which way a sequence is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From first to last.
    Forward,
    /// From last to first.
    Reverse,
    /// Forwards, and then with other weights in reverse.
    Both,
}

impl Direction {
    /// The number of passes.
    pub fn count(self) -> usize {
        1 + usize::from(self == Self::Both)
    }
}

/// A recurrent layer over input 0, `[steps, batch, channels]`.
///
/// The associated constants name the other slots. The outputs are every hidden state as
/// `[steps, directions, batch, size]`, the last one as `[directions, batch, size]`, and an LSTM's last memory.
#[derive(Clone, Debug, PartialEq)]
pub struct Recurrent {
    /// What a step computes.
    pub cell: Cell,
    /// Which way the sequence is read.
    pub direction: Direction,
    /// [`Cell::functions`] for each direction: that of the gates, that of the candidate, and that of the memory.
    pub functions: Vec<GateFunction>,
    /// Bounds the magnitude of each gate before its function.
    pub clip: Option<f32>,
}

impl Recurrent {
    /// The slot of the input's weights, `[directions, gates · size, channels]`.
    pub const WEIGHTS: usize = 1;
    /// The slot of the state's weights, `[directions, gates · size, size]`.
    pub const RECURRENCE: usize = 2;
    /// The slot of the optional biases of both products, `[directions, 2 · gates · size]`.
    pub const BIASES: usize = 3;
    /// The slot of an optional `int32` for each batch entry: how many of its steps are not padding.
    pub const LENGTHS: usize = 4;
    /// The slot of the optional first hidden state.
    pub const HIDDEN: usize = 5;
    /// The slot of an LSTM's optional first memory.
    pub const MEMORY: usize = 6;
    /// The slot of the optional weights of an LSTM's memory in its first three gates, `[directions, 3 · size]`.
    pub const PEEPHOLES: usize = 7;

    fn is_lstm(&self) -> bool {
        matches!(self.cell, Cell::Lstm { .. })
    }

    /// Each direction's matrices: one for the input, and then one for each product of the state.
    fn pack<T: Real>(&self, cpu: Cpu, weights: &TensorView, recurrence: &TensorView) -> Result<Vec<Vec<T::Matrix>>> {
        let (weights, recurrence) = (weights.typed::<T>()?, recurrence.typed::<T>()?);
        let (columns, size) = (recurrence.shape()[1], recurrence.shape()[2]);
        let matrices = |direction| {
            let [weights, recurrence] =
                [&weights, &recurrence].map(|all| all.clone().selected(0, direction).swapped(0, 1));
            let first = if self.cell == (Cell::Gru { resets_product: false }) { 2 * size } else { columns };
            let rest = (first < columns).then(|| recurrence.clone().narrowed(1, first, size));
            let parts = [weights, recurrence.narrowed(1, 0, first)].into_iter().chain(rest);
            parts.map(|part| T::pack(cpu, &part)).collect()
        };
        Ok((0..self.direction.count()).map(matrices).collect())
    }

    fn run_with<T: Real>(&self, matrices: &[Vec<T::Matrix>], call: &mut Call) -> Result<()> {
        let (cpu, input, count) = (call.cpu(), call.input(0)?.typed::<T>()?, self.direction.count());
        let (steps, columns) = (input.shape()[0], T::sizes(&matrices[0][0])[1]);
        call.context.check_allocation(T::DTYPE, steps.saturating_mul(input.shape()[1]).saturating_mul(columns))?;
        let optional = |slot| call.optional(slot).map(|view| view.as_slice::<T>()).transpose();
        let (biases, peepholes) = (optional(Self::BIASES)?, optional(Self::PEEPHOLES)?);
        let lengths = call.optional(Self::LENGTHS).map(|lengths| lengths.as_slice::<i32>()).transpose()?;
        if let Some(length) =
            lengths.into_iter().flatten().find(|&&length| !(0..=steps as i64).contains(&length.into()))
        {
            bail!(Value, "a sequence length of {length} is out of range for {steps} steps");
        }
        let mut start = |output: usize, slot: usize| {
            let state = call.output_slice::<T>(output)?;
            match call.optional(slot) {
                Some(first) => state.copy_from_slice(first.as_slice()?),
                None => state.fill(T::zero()),
            }
            Ok::<_, Error>(state)
        };
        let (hidden, memory) =
            (start(1, Self::HIDDEN)?, if self.is_lstm() { start(2, Self::MEMORY)? } else { &mut [] });
        let history = call.output(0)?.typed::<T>()?.swapped(0, 1).into_slice().expect("arranged so");
        let [history, hidden, memory] = [history, hidden, memory].map(|all| all.split_at_mut(all.len() / count));
        let mut states = [
            State { history: history.0, hidden: hidden.0, memory: memory.0 },
            State { history: history.1, hidden: hidden.1, memory: memory.1 },
        ];
        // A thread for each direction keeps its weights in that core's cache, unless one direction can use more.
        let step_threads = cpu.for_work(hidden_work::<T>(&matrices[0], input.shape()[1])).threads;
        let sides =
            if step_threads <= count { cpu.for_work(steps * hidden_work::<T>(&matrices[0], 1)) } else { cpu.single() };
        sides.for_each_chunk(&mut states[..count], 1, |side, state| {
            let pass = Pass {
                cpu,
                op: self,
                is_reverse: side == 1 || self.direction == Direction::Reverse,
                matrices: &matrices[side],
                functions: share(&self.functions, side, count),
                biases: biases.map(|biases| share(biases, side, count)),
                peepholes: peepholes.map(|peepholes| share(peepholes, side, count)),
                lengths,
            };
            pass.run(&input, &mut state[0]);
        });
        Ok(())
    }
}

/// The cost of one step's product of the state, in the units of [`Cpu::for_work`].
fn hidden_work<T: Real>(matrices: &[T::Matrix], batch: usize) -> usize {
    T::sizes(&matrices[1])[0] * T::sizes(&matrices[0])[1] * batch / 8
}

fn share<T>(all: &[T], side: usize, count: usize) -> &[T] {
    &all[side * all.len() / count..][..all.len() / count]
}

impl Op for Recurrent {
    fn name(&self) -> &str {
        match self.cell {
            Cell::Plain => "RNN",
            Cell::Gru { .. } => "GRU",
            Cell::Lstm { .. } => "LSTM",
        }
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let dtype = inputs.common_dtype((0..=Self::PEEPHOLES).filter(|&slot| slot != Self::LENGTHS))?;
        ensure!(dtype.is_float() && dtype.bits() >= 16, Type, "a recurrent layer cannot take {dtype}");
        let (count, needed) = (self.direction.count(), self.direction.count() * self.cell.functions());
        ensure!(self.functions.len() == needed, InvalidModel, "there must be {needed} activations");
        let surplus = (Self::MEMORY..inputs.slots()).any(|slot| inputs.optional(slot).is_some()) && !self.is_lstm();
        ensure!(!surplus, InvalidModel, "only an LSTM has a memory");
        let size_of = |slot, axis: usize| {
            let size = inputs.get(slot)?.shape().and_then(|shape| shape.get(axis));
            Ok::<_, Error>(size.cloned().unwrap_or_else(Dim::unknown))
        };
        let (steps, batch, channels) = (size_of(0, 0)?, size_of(0, 1)?, size_of(Self::WEIGHTS, 2)?);
        let (size, count) = (size_of(Self::RECURRENCE, 2)?, Dim::from(count));
        let (columns, state) = (&size * self.cell.gates(), [&count, &batch, &size]);
        let expected: [(&str, &[&Dim]); 8] = [
            ("X", &[&steps, &batch, &channels]),
            ("W", &[&count, &columns, &channels]),
            ("R", &[&count, &columns, &size]),
            ("B", &[&count, &(&columns * 2)]),
            ("sequence_lens", &[&batch]),
            ("initial_h", &state),
            ("initial_c", &state),
            ("P", &[&count, &(&size * 3)]),
        ];
        for (slot, (name, expected)) in expected.into_iter().enumerate() {
            let Some(shape) = inputs.optional(slot).and_then(Fact::shape) else { continue };
            let fits = shape.len() == expected.len() && shape.iter().zip(expected).all(|(a, b)| unify(a, b).is_some());
            ensure!(fits, Shape, "input {name} must be {expected:?}, but is {shape:?}");
        }
        let mut outputs = vec![Fact::new(dtype, [&steps, &count, &batch, &size]), Fact::new(dtype, state)];
        outputs.extend(self.is_lstm().then(|| Fact::new(dtype, state)));
        Ok(outputs)
    }

    fn prepare(&self, inputs: Facts, prepare: &Prepare) -> Result<Option<Prepared>> {
        let suits = |tensor: &&Tensor| tensor.dtype() == DType::F32 && !tensor.layout().may_repeat();
        let constant = |slot| inputs.optional(slot)?.constant().filter(suits);
        let Some((weights, recurrence)) = constant(Self::WEIGHTS).zip(constant(Self::RECURRENCE)) else {
            return Ok(None);
        };
        let matrices = self.pack::<f32>(prepare.cpu, &weights.view(), &recurrence.view())?;
        Ok(Some(Prepared::new(Packed { op: self.clone(), matrices }, [Self::WEIGHTS, Self::RECURRENCE])))
    }

    fn flops(&self, inputs: Facts, outputs: &[Fact]) -> u64 {
        let depth = |slot| inputs.optional(slot).and_then(|fact| fact.size(2)).unwrap_or(0) as u64;
        let per_element = 2 * self.cell.gates() as u64 * (depth(Self::WEIGHTS) + depth(Self::RECURRENCE));
        per_element.saturating_mul(outputs[0].len().unwrap_or(0) as u64)
    }
}

impl Kernel for Recurrent {
    fn arrange(&self, arrangement: &mut Arrangement) {
        arrangement.accept_if(0, |input| input.is_unit_stride(2) && input.shape()[1] == 1);
        arrangement.output_order(0, &[1, 0, 2, 3]);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (weights, recurrence) = (call.input(Self::WEIGHTS)?, call.input(Self::RECURRENCE)?);
        dispatch!(weights.dtype(), [f32, f64], T => self.run_with::<T>(&self.pack::<T>(call.cpu(), &weights, &recurrence)?, call))
    }
}

struct Packed {
    op: Recurrent,
    matrices: Vec<Vec<PackedMatrix>>,
}

impl Kernel for Packed {
    fn arrange(&self, arrangement: &mut Arrangement) {
        self.op.arrange(arrangement);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        self.op.run_with::<f32>(&self.matrices, call)
    }

    fn describe(&self) -> String {
        "packed".into()
    }
}
