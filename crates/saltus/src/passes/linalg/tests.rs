use saltus_kernels::math::Activation;

use crate::graph::Op;
use crate::ops::index::Gather;
use crate::ops::linalg::MatMul;
use crate::ops::math::{Binary, Unary};
use crate::ops::shape::{Reshape, Transpose};
use crate::passes::prelude::*;
use crate::testing::{random, rewritten, run};

/// A graph under construction, and values for its inputs.
#[derive(Default)]
struct Model {
    graph: Graph,
    inputs: Vec<Tensor>,
    seed: u64,
}

impl Model {
    fn random(&mut self, shape: &[usize]) -> Tensor {
        self.seed += 1;
        random(shape, self.seed)
    }

    fn feed(&mut self, tensor: Tensor) -> ValueId {
        self.inputs.push(tensor.clone());
        self.graph.add_input(&format!("input{}", self.inputs.len()), Fact::from(tensor).outline())
    }

    fn input(&mut self, shape: &[usize]) -> ValueId {
        let tensor = self.random(shape);
        self.feed(tensor)
    }

    fn add(&mut self, op: impl Op, inputs: &[ValueId]) -> ValueId {
        self.graph.add(op, inputs.iter().copied()).unwrap()
    }

    fn with_constant(&mut self, op: impl Op, x: ValueId, shape: &[usize]) -> ValueId {
        let constant = self.random(shape);
        let constant = self.graph.add_constant(constant);
        self.add(op, &[x, constant])
    }

    fn times(&mut self, x: ValueId, shape: &[usize]) -> ValueId {
        self.with_constant(MatMul::default(), x, shape)
    }

    fn reshape(&mut self, x: ValueId, shape: &[i64]) -> ValueId {
        let shape = self.graph.add_constant(Tensor::vector(shape));
        self.add(Reshape::To { allow_zero: false }, &[x, shape])
    }

    #[track_caller]
    fn operators(mut self, outputs: &[ValueId]) -> Vec<String> {
        outputs.iter().for_each(|&output| self.graph.add_output(output));
        rewritten(&self.graph, &self.inputs)
    }
}

#[test]
fn a_whole_epilogue_fuses() {
    let mut model = Model::default();
    let (x, residual) = (model.input(&[2, 1, 6]), model.input(&[5, 20]));
    let y = model.times(x, &[1, 6, 20]);
    let y = model.with_constant(Binary::Add, y, &[1, 20]);
    let y = model.with_constant(Binary::Div, y, &[]);
    let y = model.add(Binary::Add, &[residual, y]);
    let y = model.add(Unary::Activation(Activation::Gelu), &[y]);
    assert_eq!(model.operators(&[y]), ["MatMul"]);
}

#[test]
fn a_gated_block_is_three_products() {
    let mut model = Model::default();
    let x = model.input(&[7, 8]);
    let x = model.times(x, &[8, 8]);
    let (gate, up) = (model.times(x, &[8, 24]), model.times(x, &[8, 24]));
    let gate = model.add(Unary::Activation(Activation::Silu), &[gate]);
    let gated = model.add(Binary::Mul, &[gate, up]);
    let down = model.times(gated, &[24, 8]);
    let sum = model.add(Binary::Add, &[x, down]);
    let y = model.times(sum, &[8, 3]);
    assert_eq!(model.operators(&[y]), ["MatMul"; 5]);
}

#[test]
fn near_misses_stay_apart() {
    let followers: [fn(&mut Model, ValueId) -> Vec<ValueId>; 5] = [
        |model, y| vec![model.with_constant(Binary::Add, y, &[4, 1])],
        |model, y| vec![model.with_constant(Binary::Add, y, &[1, 1, 4])],
        |model, y| vec![model.add(Unary::Activation(Activation::Relu), &[y]), y],
        |model, y| {
            let numerator = model.graph.add_constant(Tensor::scalar(2f32));
            vec![model.add(Binary::Div, &[numerator, y])]
        },
        |model, y| {
            let y = model.add(Unary::Activation(Activation::Relu), &[y]);
            vec![model.with_constant(Binary::Mul, y, &[])]
        },
    ];
    for follower in followers {
        let mut model = Model::default();
        let x = model.input(&[4, 6]);
        let y = model.times(x, &[6, 4]);
        let outputs = follower(&mut model, y);
        assert_eq!(model.operators(&outputs).len(), 2);
    }
}

#[test]
fn flattening_goes_only_if_the_leading_axes_come_back() {
    for (shape, fuses) in [([2, 3, 5], true), ([3, 2, 5], false)] {
        let mut model = Model::default();
        let x = model.input(&[2, 3, 4]);
        let flat = model.reshape(x, &[-1, 4]);
        let y = model.times(flat, &[4, 5]);
        let y = model.with_constant(Binary::Add, y, &[5]);
        let y = model.reshape(y, &shape);
        let y = model.add(Unary::Activation(Activation::Tanh), &[y]);
        assert_eq!(model.operators(&[y]) == ["MatMul"], fuses);
    }
}

#[test]
fn siblings_merge_unless_they_differ_in_input_or_epilogue() {
    let mut model = Model::default();
    let (x, other) = (model.input(&[2, 3, 8]), model.input(&[2, 3, 8]));
    let [query, key, gate] = [5, 19, 2].map(|width| model.times(x, &[8, width]));
    let query = model.with_constant(Binary::Add, query, &[5]);
    let gate = model.add(Unary::Activation(Activation::Sigmoid), &[gate]);
    let stranger = model.times(other, &[8, 5]);
    let outputs = [query, key, gate, stranger].map(|y| model.add(Unary::Abs, &[y]));
    let operators = model.operators(&outputs);
    let count = |name: &str| operators.iter().filter(|operator| *operator == name).count();
    assert_eq!([count("JointMatMul"), count("MatMul")], [1, 2], "{operators:?}");
}

/// The operators that look rows up in `table` and then, if there is a `projection`, multiply them by it.
fn embedding_operators(table: Tensor, projection: Option<Tensor>) -> Vec<String> {
    let mut model = Model::default();
    let (table, indices) = (model.graph.add_constant(table), model.feed(Tensor::vector([3i64, -1, 700])));
    let mut y = model.add(Gather { axis: 0 }, &[table, indices]);
    if let Some(projection) = projection {
        let projection = model.graph.add_constant(projection);
        y = model.add(MatMul::default(), &[y, projection]);
    }
    model.operators(&[y])
}

/// `matrix` with its last element changed to one that needs every bit of a `float32`.
fn spoiled(matrix: &Tensor) -> Tensor {
    let mut elements = matrix.to_vec::<f32>().unwrap();
    elements[matrix.len() - 1] = 0.1;
    Tensor::new(elements, matrix.shape()).unwrap()
}

#[test]
fn a_table_is_tied_only_to_its_exact_transpose() {
    let table = random(&[2100, 32], 1);
    let copy = run(&Transpose::last_two(2), &[&table]).unwrap().remove(0);
    let view = table.relaid(table.layout().swap_axes(0, 1));
    assert_eq!(embedding_operators(table.clone(), Some(spoiled(&copy))), ["Gather", "MatMul"]);
    for projection in [copy, view] {
        assert_eq!(embedding_operators(table.clone(), Some(projection)), ["TiedEmbedding", "MatMul"]);
    }
}

#[test]
fn a_table_is_narrowed_only_if_every_element_fits() {
    for dtype in [DType::BF16, DType::F16] {
        let cast = |tensor: Tensor, dtype| tensor.cast(dtype, crate::Cpu::serial()).unwrap();
        let table = cast(cast(random(&[2100, 32], 1), dtype), DType::F32);
        assert_eq!(embedding_operators(spoiled(&table), None), ["Gather"]);
        assert_eq!(embedding_operators(table, None), ["Gather", "Cast"]);
    }
}
