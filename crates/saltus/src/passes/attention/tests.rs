use crate::graph::Op;
use crate::ops::linalg::MatMul;
use crate::ops::math::{Activation, Binary, Classify, Softmax, SoftmaxKind, Unary, Where};
use crate::ops::shape::{Concat, Expand, Reshape, Slice, Transpose};
use crate::passes::prelude::*;
use crate::testing::{random, rewritten};

/// A graph under construction, and values for its inputs.
#[derive(Default)]
struct Model {
    graph: Graph,
    inputs: Vec<Tensor>,
}

impl Model {
    fn feed(&mut self, tensor: Tensor) -> ValueId {
        self.inputs.push(tensor.clone());
        self.graph.add_input(&format!("input{}", self.inputs.len()), Fact::from(tensor).outline())
    }

    fn input(&mut self, shape: &[usize]) -> ValueId {
        self.feed(random(shape, self.inputs.len() as u64))
    }

    fn add(&mut self, op: impl Op, inputs: &[ValueId]) -> ValueId {
        self.graph.add(op, inputs.iter().copied()).unwrap()
    }

    fn number(&mut self, number: f32) -> ValueId {
        self.graph.add_constant(Tensor::scalar(number))
    }

    fn with_number(&mut self, op: Binary, x: ValueId, number: f32) -> ValueId {
        let number = self.number(number);
        self.add(op, &[x, number])
    }

    fn with_lists(&mut self, op: impl Op, x: ValueId, lists: &[&[i64]]) -> ValueId {
        let lists: Vec<_> = lists.iter().map(|&list| self.graph.add_constant(Tensor::vector(list))).collect();
        self.add(op, &[&[x], &lists[..]].concat())
    }

    fn reshape(&mut self, x: ValueId, shape: &[i64]) -> ValueId {
        self.with_lists(Reshape::To { allow_zero: false }, x, &[shape])
    }

    fn channels(&mut self, x: ValueId, start: i64, end: i64, step: i64) -> ValueId {
        self.with_lists(Slice, x, &[&[start], &[end], &[-1], &[step]])
    }

    fn transpose(&mut self, x: ValueId) -> ValueId {
        self.add(Transpose::last_two(self.graph.fact(x).rank().unwrap()), &[x])
    }

    fn scores(&mut self, query: ValueId, key: ValueId) -> ValueId {
        let transposed = self.transpose(key);
        self.add(MatMul::default(), &[query, transposed])
    }

    fn softmax(&mut self, scores: ValueId, axis: i64) -> ValueId {
        self.add(Softmax { axis, kind: SoftmaxKind::Plain, flatten: false }, &[scores])
    }

    fn attend(&mut self, scores: ValueId, value: ValueId) -> ValueId {
        let weights = self.softmax(scores, -1);
        self.add(MatMul::default(), &[weights, value])
    }

    /// Which of 12 keys each of 12 queries may see. The first query sees none.
    fn causal(&mut self) -> ValueId {
        self.feed(Tensor::new((0..144).map(|index| index % 12 < index / 12).collect(), &[12, 12]).unwrap())
    }

    /// The operators that compute, once `outputs` are the graph's and it has been rewritten.
    fn computed(mut self, outputs: &[ValueId]) -> Vec<String> {
        outputs.iter().for_each(|&output| self.graph.add_output(output));
        let views = ["Reshape", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Expand"];
        rewritten(&self.graph, &self.inputs).into_iter().filter(|name| !views.contains(&name.as_str())).collect()
    }
}

/// The operators of an attention whose scores go through `change`.
fn with_scores(change: impl FnOnce(&mut Model, ValueId) -> ValueId) -> Vec<String> {
    let mut model = Model::default();
    let [query, key, value] = [0; 3].map(|_| model.input(&[6, 12, 12]));
    let scores = model.scores(query, key);
    let scores = change(&mut model, scores);
    let output = model.attend(scores, value);
    model.computed(&[output])
}

fn is_fused(operators: &[String]) -> bool {
    operators.iter().any(|name| name == "Attention") && !operators.iter().any(|name| name == "Softmax")
}

fn filled(model: &mut Model, scores: ValueId, fill: f32) -> ValueId {
    let (is_kept, fill) = (model.causal(), model.number(fill));
    model.add(Where, &[is_kept, scores, fill])
}

fn biased(model: &mut Model, scores: ValueId) -> ValueId {
    let bias = model.input(&[6, 1, 12]);
    model.add(Binary::Add, &[bias, scores])
}

#[test]
fn scales_caps_and_masks_of_the_scores_are_recognised() {
    let capped = with_scores(|model, scores| {
        let shrunk = model.with_number(Binary::Div, scores, 3.0);
        let bounded = model.add(Unary::Activation(Activation::Tanh), &[shrunk]);
        let capped = model.with_number(Binary::Mul, bounded, 2.0);
        biased(model, capped)
    });
    assert_eq!(capped, ["Attention"]);
    assert_eq!(with_scores(|model, scores| model.transpose(scores)), ["Attention"]);
    for fill in [-1e30, f32::MIN, f32::NEG_INFINITY] {
        assert_eq!(with_scores(|model, scores| filled(model, scores, fill)), ["Where", "Attention"]);
    }
    assert!(is_fused(&with_scores(|model, scores| {
        let biased = biased(model, scores);
        let scaled = model.with_number(Binary::Mul, biased, 0.5);
        let filled = filled(model, scaled, f32::NEG_INFINITY);
        model.with_number(Binary::Max, filled, f32::MIN)
    })));
    assert_eq!(
        with_scores(|model, scores| {
            let (split, bias) = (model.reshape(scores, &[2, 3, 12, 12]), model.input(&[2, 1, 12, 12]));
            let biased = model.add(Binary::Add, &[split, bias]);
            model.reshape(biased, &[-1, 12, 12])
        }),
        ["Attention"]
    );
}

#[test]
fn scores_that_only_look_masked_are_left() {
    // A real score may fall below any moderate fill, which then has weight.
    for fill in [-3.0, -1e4, -1e9] {
        assert!(!is_fused(&with_scores(|model, scores| filled(model, scores, fill))));
    }
    assert!(!is_fused(&with_scores(|model, scores| model.with_number(Binary::Max, scores, -0.5))));
    assert!(!is_fused(&with_scores(|model, scores| {
        let filled = filled(model, scores, -1e4);
        biased(model, filled)
    })));
    assert!(!is_fused(&with_scores(|model, scores| {
        let biased = biased(model, scores);
        model.add(Unary::Activation(Activation::Tanh), &[biased])
    })));
    assert!(!is_fused(&with_scores(|model, scores| {
        let biased = biased(model, scores);
        model.transpose(biased)
    })));
}

#[test]
fn weights_must_be_over_the_keys_private_and_guarded_by_zero() {
    for (axis, guard, is_output, fuses) in
        [(-1, 0.0, false, true), (2, 0.0, false, false), (-1, 0.5, false, false), (-1, 0.0, true, false)]
    {
        let mut model = Model::default();
        let [query, key, value] = [0; 3].map(|_| model.input(&[2, 3, 12, 12]));
        let scores = model.scores(query, key);
        let scores = filled(&mut model, scores, f32::NEG_INFINITY);
        let weights = model.softmax(scores, axis);
        let (is_nan, guard) = (model.add(Classify::Nan, &[weights]), model.number(guard));
        let guarded = model.add(Where, &[is_nan, guard, weights]);
        let output = model.add(MatMul::default(), &[guarded, value]);
        assert_eq!(is_fused(&model.computed(&[output, weights][..1 + usize::from(is_output)])), fuses);
    }
}

#[test]
fn scaled_operands_and_transposed_weights_are_recognised() {
    let mut model = Model::default();
    let (query, key, value) = (model.input(&[2, 15, 8]), model.input(&[2, 3, 7, 8]), model.input(&[2, 3, 4, 7]));
    let query = model.with_number(Binary::Mul, query, 0.5);
    let (query, stack) = (model.reshape(query, &[2, 3, 5, 8]), model.reshape(key, &[-1, 7, 8]));
    let stack = model.transpose(stack);
    let key = model.reshape(stack, &[2, 3, 8, 7]);
    let key = model.with_number(Binary::Div, key, 3.0);
    let scores = model.add(MatMul::default(), &[query, key]);
    let weights = model.softmax(scores, 3);
    let weights = model.transpose(weights);
    let output = model.add(MatMul::default(), &[value, weights]);
    assert_eq!(model.computed(&[output]), ["Attention"]);
}

#[test]
fn a_cache_is_absorbed_if_its_heads_repeat_as_neighbours() {
    for (axis, expected) in [(2, &["Attention"][..]), (1, &["Concat", "Concat", "Attention"])] {
        let mut model = Model::default();
        let query = model.input(&[2, 4, 3, 8]);
        let [(keys, repeated_keys), (values, repeated_values)] = [0; 2].map(|_| {
            let parts = [model.input(&[2, 2, 5, 8]), model.input(&[2, 2, 3, 8])];
            let present = model.add(Concat { axis: -2 }, &parts);
            let spaced = model.with_lists(Reshape::Unsqueeze, present, &[&[axis]]);
            let expanded = model.with_lists(Expand, spaced, &[&[2, 2, 2, 8, 8]]);
            (present, model.reshape(expanded, &[2, 4, 8, 8]))
        });
        let scores = model.scores(query, repeated_keys);
        let output = model.attend(scores, repeated_values);
        assert_eq!(model.computed(&[output, keys, values]), expected);
    }
}

/// The two channels of each pair among 8.
fn pairs(model: &mut Model, x: ValueId, is_interleaved: bool) -> [ValueId; 2] {
    let ranges = if is_interleaved { [(0, 8, 2), (1, 8, 2)] } else { [(0, 4, 1), (4, 8, 1)] };
    ranges.map(|(start, end, step)| model.channels(x, start, end, step))
}

fn assembled(model: &mut Model, parts: [ValueId; 2], is_interleaved: bool) -> ValueId {
    let parts =
        parts.map(|part| if is_interleaved { model.with_lists(Reshape::Unsqueeze, part, &[&[-1]]) } else { part });
    let joined = model.add(Concat { axis: -1 }, &parts);
    model.reshape(joined, &[0, 0, 0, 8])
}

#[test]
fn rotation_as_a_sum_must_negate_the_second_of_each_pair() {
    for (is_interleaved, swaps) in [(false, false), (true, false), (false, true), (true, true)] {
        let mut model = Model::default();
        let (whole, cos, sin) = (model.input(&[2, 3, 5, 10]), model.input(&[2, 1, 5, 8]), model.input(&[5, 8]));
        let (x, rest) = (model.channels(whole, 0, 8, 1), model.channels(whole, 8, 10, 1));
        let mut parts = pairs(&mut model, x, is_interleaved);
        parts.rotate_left(swaps.into());
        let negated = model.add(Unary::Neg, &[parts[1]]);
        let turned = assembled(&mut model, [negated, parts[0]], is_interleaved);
        let terms = [model.add(Binary::Mul, &[sin, turned]), model.add(Binary::Mul, &[x, cos])];
        let rotated = model.add(Binary::Add, &terms);
        let output = model.add(Concat { axis: 3 }, &[rotated, rest]);
        assert_eq!(model.computed(&[output]) == ["Rotary"], !swaps);
    }
}

#[test]
fn rotation_by_halves_must_use_both_tables_in_both() {
    for (is_interleaved, is_mirrored) in [(false, true), (true, true), (false, false)] {
        let mut model = Model::default();
        let (x, cos, sin) = (model.input(&[2, 3, 5, 8]), model.input(&[5, 4]), model.input(&[5, 4]));
        let [a, b] = pairs(&mut model, x, is_interleaved);
        let terms = [[a, cos], [sin, b], [a, sin], [b, if is_mirrored { cos } else { sin }]];
        let terms = terms.map(|factors| model.add(Binary::Mul, &factors));
        let parts = [model.add(Binary::Sub, &terms[..2]), model.add(Binary::Add, &terms[2..])];
        let output = assembled(&mut model, parts, is_interleaved);
        assert_eq!(model.computed(&[output]) == ["Rotary"], is_mirrored);
    }
}
