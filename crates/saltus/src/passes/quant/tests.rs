//! Scales are powers of two, so floats are exact, ties are common, and rewritten results must be the same codes.

use crate::graph::Op;
use crate::ops::conv::{Conv, Pool, Pooling, Sliding};
use crate::ops::index::Gather;
use crate::ops::linalg::MatMul;
use crate::ops::math::{Activation, Binary, Cast, Unary};
use crate::ops::quant::*;
use crate::ops::shape::{Concat, Transpose};
use crate::passes::prelude::*;
use crate::testing::{random, rewritten};

/// A graph under construction, and values for its inputs.
#[derive(Default)]
struct Model {
    graph: Graph,
    inputs: Vec<Tensor>,
    seed: u64,
}

impl Model {
    /// Whole numbers of up to `largest` in size.
    fn numbers(&mut self, dtype: DType, shape: &[usize], largest: f32) -> Tensor {
        self.seed += 1;
        let whole = random(shape, self.seed).to_vec::<f32>().unwrap().into_iter().map(|x| (x * largest).round());
        let whole = whole.map(|x| if dtype.is_signed_integer() || dtype.is_float() { x } else { x.abs() });
        Tensor::new(whole.collect(), shape).unwrap().cast(dtype, self.graph.cpu).unwrap()
    }

    /// An input whose sizes are open, as far as `open` reaches.
    fn input(&mut self, dtype: DType, shape: &[usize], open: usize) -> ValueId {
        let tensor = self.numbers(dtype, shape, 40.0);
        self.inputs.push(tensor);
        let sizes =
            shape.iter().enumerate().map(|(axis, &size)| if axis < open { Dim::unknown() } else { size.into() });
        self.graph.add_input(&format!("input{}", self.inputs.len()), Fact::new(dtype, sizes))
    }

    fn constant(&mut self, dtype: DType, shape: &[usize], largest: f32) -> ValueId {
        let tensor = self.numbers(dtype, shape, largest);
        self.graph.add_constant(tensor)
    }

    fn scales(&mut self, shape: &[usize]) -> ValueId {
        let scales = (0..shape.iter().product()).map(|index| [0.25f32, 0.125, 0.5][index % 3]).collect();
        self.graph.add_constant(Tensor::new(scales, shape).unwrap())
    }

    fn add(&mut self, op: impl Op, inputs: &[ValueId]) -> ValueId {
        self.graph.add(op, inputs.iter().copied()).unwrap()
    }

    /// Quantises and dequantises.
    fn round<Code: crate::Element>(&mut self, x: ValueId, scale: f32, zero: Code) -> ValueId {
        let (scale, zero) =
            (self.graph.add_constant(Tensor::scalar(scale)), self.graph.add_constant(Tensor::scalar(zero)));
        let codes = self.add(Quantize::to(Code::DTYPE), &[x, scale, zero]);
        self.add(Dequantize(Granularity::TENSOR), &[codes, scale, zero])
    }

    fn rounded_input(&mut self, shape: &[usize], open: usize) -> ValueId {
        let x = self.input(DType::F32, shape, open);
        self.round(x, 2.0, 101u8)
    }

    fn weights(&mut self, shape: &[usize], axis: usize) -> ValueId {
        let inputs = [
            self.constant(DType::I8, shape, 7.0),
            self.scales(&[shape[axis]]),
            self.constant(DType::I8, &[shape[axis]], 2.0),
        ];
        self.add(Dequantize(Granularity::along(axis as i64)), &inputs)
    }

    fn conv(&mut self, x: ValueId, shape: &[usize], axis: usize) -> ValueId {
        let (weights, bias) = (self.weights(shape, axis), self.constant(DType::F32, &shape[..1], 9.0));
        self.add(Conv::new(Sliding::default(), 1), &[x, weights, bias])
    }

    /// `float(sums) * (scale * scales) + bias` of dynamically quantised codes.
    fn dynamic_layer(&mut self, quantised: &[ValueId], shape: [usize; 2], scales: &[usize]) -> ValueId {
        let weights = self.constant(DType::I8, &shape, 127.0);
        let sums = self.add(IntegerProduct::default(), &[quantised[0], weights, quantised[2]]);
        let (sums, scales) = (self.add(Cast::to(DType::F32), &[sums]), self.scales(scales));
        let factor = self.add(Binary::Mul, &[quantised[1], scales]);
        let (product, bias) = (self.add(Binary::Mul, &[sums, factor]), self.constant(DType::F32, &shape[1..], 9.0));
        self.add(Binary::Add, &[bias, product])
    }

    fn quantise_dynamically(&mut self, x: ValueId) -> Vec<ValueId> {
        self.graph.add_node(std::sync::Arc::new(DynamicQuantize), vec![Some(x)]).unwrap()
    }

    fn block_product(&mut self, x: ValueId) -> ValueId {
        let format = BlockFormat { depth: 32, columns: 20, block: 16, bits: 4 };
        let inputs = [x, self.constant(DType::U8, &[20, 16], 255.0), self.scales(&[20, 2])];
        self.add(BlockMatMul { format, operands: Operands::Floats, activation: Activation::Identity }, &inputs)
    }

    #[track_caller]
    fn operators(mut self, outputs: &[ValueId]) -> String {
        outputs.iter().for_each(|&output| self.graph.add_output(output));
        rewritten(&self.graph, &self.inputs).join(" ")
    }
}

#[test]
fn a_residual_block_stays_in_bytes() {
    let mut model = Model::default();
    let x = model.input(DType::F32, &[1, 8, 5, 6], 0);
    let x = model.round(x, 2.0, -3i8);
    let y = model.conv(x, &[8, 8, 1, 1], 0);
    let y = model.round(y, 4.0, 5i8);
    let y = model.add(Binary::Add, &[x, y]);
    let y = model.add(Unary::Activation(Activation::Relu), &[y]);
    let y = model.round(y, 2.0, 3u8);
    let y = model.add(Pool { pooling: Pooling::Max, kernel: vec![2, 2], sliding: Sliding::default() }, &[y]);
    let y = model.round(y, 2.0, 3u8);
    assert_eq!(model.operators(&[y]), "Quantize IntegerConv MaxPool Dequantize");
}

#[test]
fn a_residual_may_turn_out_to_broadcast() {
    for (own, other) in [(1, 3), (3, 1), (3, 3)] {
        let mut model = Model::default();
        let (x, residual) = (model.rounded_input(&[own, 4, 5], 1), model.rounded_input(&[other, 6, 3], 1));
        let y = model.conv(x, &[6, 4, 3], 0);
        let y = model.add(Binary::Add, &[y, residual]);
        let y = model.round(y, 4.0, 99u8);
        assert_eq!(model.operators(&[y]), "Quantize Quantize IntegerConv Dequantize");
    }
}

#[test]
fn scales_along_the_depth_stay_floats() {
    let mut model = Model::default();
    let x = model.rounded_input(&[1, 4, 5], 0);
    let y = model.conv(x, &[4, 4, 1], 1);
    assert_eq!(model.operators(&[y]), "Quantize Dequantize Conv");
}

#[test]
fn a_result_that_is_read_twice_is_not_absorbed() {
    let mut model = Model::default();
    let (x, weights) = (model.rounded_input(&[3, 6], 0), model.weights(&[6, 6], 0));
    let weights = model.add(Transpose::last_two(2), &[weights]);
    let y = model.add(MatMul::default(), &[x, weights]);
    let y = model.round(y, 4.0, 128u8);
    let sum = model.add(Binary::Add, &[y, x]);
    let sum = model.round(sum, 8.0, 127u8);
    let operators = model.operators(&[sum, y]);
    assert!(operators.matches("IntegerMatMul").count() == 1 && operators.contains("ByteAdd"), "{operators}");
}

#[test]
fn functions_of_one_byte_become_tables() {
    let mut model = Model::default();
    let x = model.rounded_input(&[2, 4, 9], 0);
    let y = model.conv(x, &[4, 4, 1], 0);
    let y = model.round(y, 1.0, 128u8);
    let gate = model.add(Unary::Activation(Activation::Sigmoid), &[y]);
    let gate = model.round(gate, 1.0 / 256.0, 0u8);
    let y = model.add(Binary::Mul, &[y, gate]);
    let y = model.round(y, 0.5, 9u8);
    let joined = model.add(Concat { axis: 1 }, &[y, x]);
    let joined = model.round(joined, 1.0, 77u8);
    assert_eq!(model.operators(&[joined]), "Quantize LookUp IntegerConv Concat Dequantize");
}

#[test]
fn a_constant_for_each_channel_makes_no_table() {
    let mut model = Model::default();
    let (x, factors) = (model.rounded_input(&[2, 3], 0), model.scales(&[3]));
    let y = model.add(Binary::Mul, &[x, factors]);
    let y = model.round(y, 1.0, 128u8);
    assert!(!model.operators(&[y]).contains("LookUp"));
}

#[test]
fn dynamic_layers_fuse_and_merge() {
    let mut model = Model::default();
    let x = model.input(DType::F32, &[2, 3, 10], 2);
    let quantised = model.quantise_dynamically(x);
    let (a, b) = (model.dynamic_layer(&quantised, [10, 7], &[7]), model.dynamic_layer(&quantised, [10, 7], &[]));
    let y = model.add(Binary::Sub, &[a, b]);
    assert_eq!(model.operators(&[y]), "DynamicQuantize IntegerMatMul Split Sub");
}

#[test]
fn a_product_measures_its_own_range() {
    let mut model = Model::default();
    let (x, weights) = (model.rounded_input(&[5, 6], 0), model.weights(&[6, 21], 1));
    let y = model.add(MatMul::default(), &[x, weights]);
    let quantised = model.quantise_dynamically(y);
    assert_eq!(model.operators(&quantised), "Quantize IntegerMatMul DynamicQuantize");
}

#[test]
fn a_scale_for_each_row_is_not_fused() {
    let mut model = Model::default();
    let x = model.input(DType::F32, &[7, 10], 0);
    let quantised = model.quantise_dynamically(x);
    let y = model.dynamic_layer(&quantised, [10, 7], &[7, 1]);
    assert!(!model.operators(&[y]).ends_with("IntegerMatMul"));
}

#[test]
fn tables_are_gathered_as_codes() {
    for axis in 0..2 {
        let mut model = Model::default();
        let (indices, table) = (model.input(DType::I64, &[2, 3], 0), model.weights(&[50, 4], axis));
        let rows = model.add(Gather { axis: 0 }, &[table, indices]);
        assert!(model.operators(&[rows]).ends_with("Gather Dequantize"));
    }
}

#[test]
fn dequantised_blocks_stay_packed() {
    for (dtype, axis, expected) in
        [(DType::I4, 0, "BlockMatMul"), (DType::U8, 0, "BlockMatMul"), (DType::I4, 1, "MatMul")]
    {
        let (mut model, blocks) = (Model::default(), if axis == 0 { [8, 256] } else { [256, 8] });
        let inputs =
            [model.constant(dtype, &[256, 256], 7.0), model.scales(&blocks), model.constant(dtype, &blocks, 3.0)];
        let weights = model.add(Dequantize(Granularity { axis, block: 32 }), &inputs);
        let x = model.input(DType::F32, &[2, 256], 0);
        let y = model.add(MatMul::default(), &[x, weights]);
        assert_eq!(model.operators(&[y]), expected);
    }
}

#[test]
fn a_gated_layer_is_one_product_only_of_one_input() {
    for (is_shared, products) in [(true, 1), (false, 2)] {
        let mut model = Model::default();
        let x = model.input(DType::F32, &[3, 32], 1);
        let other = if is_shared { x } else { model.input(DType::F32, &[3, 32], 1) };
        let (gate, bias) = (model.block_product(x), model.constant(DType::F32, &[20], 9.0));
        let gate = model.add(Binary::Add, &[gate, bias]);
        let (gate, values) = (model.add(Unary::Activation(Activation::Silu), &[gate]), model.block_product(other));
        let y = model.add(Binary::Mul, &[values, gate]);
        assert_eq!(model.operators(&[y]).matches("BlockMatMul").count(), products);
    }
}
