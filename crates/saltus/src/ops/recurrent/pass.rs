//! One direction of a recurrent layer: one product for the whole input, then a product and a cell for each step.

use saltus_kernels::threads::with_scratch;

use super::real::Real;
use super::{Cell, GateFunction, Recurrent};
use crate::ops::prelude::*;

/// One direction's share of the outputs. The last two come holding the first state.
pub(super) struct State<'a, T> {
    pub history: &'a mut [T],
    pub hidden: &'a mut [T],
    pub memory: &'a mut [T],
}

/// One direction's share of the inputs.
pub(super) struct Pass<'a, T: Real> {
    pub cpu: Cpu,
    pub op: &'a Recurrent,
    pub is_reverse: bool,
    /// The weights of the input, and then those of each product of the state.
    pub matrices: &'a [T::Matrix],
    pub functions: &'a [GateFunction],
    pub biases: Option<&'a [T]>,
    pub peepholes: Option<&'a [T]>,
    pub lengths: Option<&'a [i32]>,
}

fn add<T: Real>(sums: &mut [T], terms: &[T]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += *term);
}

fn add_products<T: Real>(sums: &mut [T], a: &[T], b: &[T]) {
    sums.iter_mut().zip(a).zip(b).for_each(|((sum, a), b)| *sum += *a * *b);
}

fn multiply<T: Real>(products: &mut [T], factors: &[T]) {
    products.iter_mut().zip(factors).for_each(|(product, factor)| *product *= *factor);
}

impl<T: Real> Pass<'_, T> {
    pub fn run(&self, input: &View<T>, state: &mut State<T>) {
        let (steps, batch) = (input.shape()[0], input.shape()[1]);
        let (columns, size) = (T::sizes(&self.matrices[0])[1], T::sizes(&self.matrices[1])[0]);
        with_scratch((steps + 1) * batch * columns, |scratch: &mut [T]| {
            let (recurrent, all_gates) = scratch.split_at_mut(batch * columns);
            let bias = self.biases.map(|biases| &biases[..columns]);
            let target = ViewMut::contiguous(all_gates, &[steps, batch, columns]);
            T::multiply(self.cpu, input, &self.matrices[0], bias, target);
            for step in (0..steps).map(|step| if self.is_reverse { steps - 1 - step } else { step }) {
                let gates = &mut all_gates[step * batch * columns..][..batch * columns];
                let results = &mut state.history[step * batch * size..][..batch * size];
                self.product(1, state.hidden, 0, recurrent);
                if self.op.cell == (Cell::Gru { resets_product: false }) {
                    self.reset_and_multiply(gates, recurrent, state.hidden, results);
                }
                for (entry, result) in results.chunks_exact_mut(size).enumerate() {
                    if self.lengths.is_some_and(|lengths| step >= lengths[entry] as usize) {
                        result.fill(T::zero());
                        continue;
                    }
                    let (gates, recurrent) = (&mut gates[entry * columns..][..columns], &recurrent[entry * columns..]);
                    let hidden = &mut state.hidden[entry * size..][..size];
                    match self.op.cell {
                        Cell::Plain => self.plain(gates, recurrent, hidden),
                        Cell::Gru { resets_product } => self.gru(resets_product, gates, recurrent, hidden),
                        Cell::Lstm { couples_gates } => {
                            add(gates, recurrent);
                            self.lstm(couples_gates, gates, &mut state.memory[entry * size..][..size], hidden);
                        }
                    }
                    result.copy_from_slice(hidden);
                }
            }
        });
    }

    /// Fills the columns of `recurrent` from `first` on with `states` times one of the matrices, plus its bias.
    fn product(&self, matrix: usize, states: &[T], first: usize, recurrent: &mut [T]) {
        let (matrix, columns) = (&self.matrices[matrix], T::sizes(&self.matrices[0])[1]);
        let (batch, [depth, width]) = (recurrent.len() / columns, T::sizes(matrix));
        let bias = self.biases.map(|biases| &biases[columns + first..][..width]);
        let target = ViewMut::new(recurrent, Layout::new(&[batch, width], &[columns, 1], first));
        let states = View::contiguous(states, &[batch, depth]);
        T::multiply(self.cpu, &states, matrix, bias, target);
    }

    fn activate(&self, function: usize, values: &mut [T]) {
        self.functions[function].apply(self.cpu, self.op.clip, values);
    }

    fn plain(&self, gate: &mut [T], recurrent: &[T], hidden: &mut [T]) {
        add(gate, recurrent);
        self.activate(0, gate);
        hidden.copy_from_slice(gate);
    }

    /// Opens the first two gates of a GRU, and multiplies the state that they reset, which passes through `room`.
    fn reset_and_multiply(&self, gates: &mut [T], recurrent: &mut [T], hidden: &[T], room: &mut [T]) {
        let size = T::sizes(&self.matrices[1])[0];
        room.copy_from_slice(hidden);
        let rows = gates.chunks_exact_mut(3 * size).zip(recurrent.chunks_exact(3 * size));
        for ((gates, recurrent), reset_state) in rows.zip(room.chunks_exact_mut(size)) {
            self.open_gru_gates(&mut gates[..2 * size], recurrent);
            multiply(reset_state, &gates[size..]);
        }
        self.product(2, room, 2 * size, recurrent);
    }

    fn open_gru_gates(&self, gates: &mut [T], recurrent: &[T]) {
        add(gates, recurrent);
        self.activate(0, gates);
    }

    fn gru(&self, resets_product: bool, gates: &mut [T], recurrent: &[T], hidden: &mut [T]) {
        let size = hidden.len();
        let (gates, candidate) = gates.split_at_mut(2 * size);
        if resets_product {
            self.open_gru_gates(gates, recurrent);
            add_products(candidate, &gates[size..], &recurrent[2 * size..]);
        } else {
            add(candidate, &recurrent[2 * size..]);
        }
        self.activate(1, candidate);
        for ((hidden, update), candidate) in hidden.iter_mut().zip(gates).zip(candidate) {
            *hidden = (T::one() - *update) * *candidate + *update * *hidden;
        }
    }

    fn lstm(&self, couples_gates: bool, gates: &mut [T], memory: &mut [T], hidden: &mut [T]) {
        let size = hidden.len();
        let ((input, rest), peepholes) = (gates.split_at_mut(size), self.peepholes);
        let (output, rest) = rest.split_at_mut(size);
        let (forget, candidate) = rest.split_at_mut(size);
        let open = |index: usize, gate: &mut [T], memory: &[T]| {
            if let Some(peepholes) = peepholes {
                add_products(gate, &peepholes[index * size..], memory);
            }
            self.activate(0, gate);
        };
        open(0, input, memory);
        if couples_gates {
            forget.iter_mut().zip(&*input).for_each(|(forget, input)| *forget = T::one() - *input);
        } else {
            open(2, forget, memory);
        }
        self.activate(1, candidate);
        multiply(memory, forget);
        add_products(memory, input, candidate);
        open(1, output, memory);
        hidden.copy_from_slice(memory);
        self.functions[2].apply(self.cpu, None, hidden);
        multiply(hidden, output);
    }
}
