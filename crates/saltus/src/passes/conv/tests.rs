use crate::Cpu;
use crate::graph::Op;
use crate::ops::conv::{Conv, ConvTranspose, Padding, Pool, Pooling, Sliding};
use crate::ops::image::{Coordinates, Interpolation, Resize, Rounding};
use crate::ops::index::{Pad, PadMode};
use crate::ops::math::{Activation, Binary, Unary};
use crate::ops::shape::Concat;
use crate::passes::prelude::*;
use crate::testing::{random, rewritten};

const IMAGE: [usize; 4] = [2, 4, 4, 4];
const RELU: Unary = Unary::Activation(Activation::Relu);

/// A graph under construction, whose input has the shape [`IMAGE`].
struct Net {
    graph: Graph,
    seed: u64,
}

impl Net {
    fn add(&mut self, op: impl Op, inputs: &[ValueId]) -> ValueId {
        self.graph.add(op, inputs.iter().copied()).unwrap()
    }

    fn random(&mut self, shape: &[usize]) -> ValueId {
        self.seed += 1;
        self.graph.add_constant(random(shape, self.seed))
    }

    /// A convolution that keeps the image's size and has four outputs.
    fn conv(&mut self, input: ValueId, taps: usize) -> ValueId {
        let channels = self.graph.fact(input).size(1).unwrap();
        let inputs = [input, self.random(&[4, channels, taps, taps]), self.random(&[4])];
        self.add(Conv::new(padded(taps / 2), 1), &inputs)
    }

    fn with_constant(&mut self, function: Binary, input: ValueId, shape: &[usize]) -> ValueId {
        let constant = self.random(shape);
        self.add(function, &[input, constant])
    }
}

fn padded(pad: usize) -> Sliding {
    Sliding { padding: Padding::Explicit(vec![pad; 4]), ..Sliding::default() }
}

/// The operators that are left of the graph that `build` makes the outputs of, views and copies apart.
fn left(build: impl FnOnce(&mut Net, ValueId) -> Vec<ValueId>) -> Vec<String> {
    let mut net = Net { graph: Graph::new(Cpu::serial()), seed: 0 };
    let input = net.graph.add_input("image", Fact::new(DType::F32, IMAGE));
    build(&mut net, input).into_iter().for_each(|output| net.graph.add_output(output));
    let mut operators = rewritten(&net.graph, &[random(&IMAGE, 0)]);
    operators.retain(|name| name != "Split");
    operators
}

#[test]
fn a_normalised_residual_block_is_one_step() {
    let operators = left(|net, x| {
        let mut y = net.conv(x, 3);
        for function in [Binary::Sub, Binary::Div, Binary::Mul, Binary::Add] {
            y = net.with_constant(function, y, &[4, 1, 1]);
        }
        let sum = net.add(Binary::Add, &[x, y]);
        vec![net.add(RELU, &[sum])]
    });
    assert_eq!(operators, ["Conv"]);
}

#[test]
fn a_transposed_convolution_takes_a_scale_and_an_activation() {
    let operators = left(|net, x| {
        let Conv { sliding, groups, activation, .. } = Conv::new(Sliding { strides: vec![2, 2], ..padded(0) }, 1);
        let weights = net.random(&[4, 3, 2, 2]);
        let y = net.add(
            ConvTranspose { sliding, groups, output_padding: vec![], output_sizes: vec![], activation },
            &[x, weights],
        );
        let y = net.with_constant(Binary::Mul, y, &[1, 3, 1, 1]);
        vec![net.add(RELU, &[y])]
    });
    assert_eq!(operators, ["ConvTranspose"]);
}

#[test]
fn what_is_not_per_channel_or_is_needed_elsewhere_stays() {
    let along_rows = left(|net, x| {
        let y = net.conv(x, 3);
        vec![net.with_constant(Binary::Mul, y, &[4])]
    });
    let shared = left(|net, x| {
        let y = net.conv(x, 3);
        vec![y, net.add(RELU, &[y])]
    });
    let activated_twice = left(|net, x| {
        let y = net.conv(x, 3);
        let y = net.add(Unary::Activation(Activation::Silu), &[y]);
        let y = net.add(Binary::Add, &[y, x]);
        vec![net.add(RELU, &[y])]
    });
    assert_eq!([along_rows.len(), shared.len(), activated_twice.len()], [2; 3]);
}

#[test]
fn a_shift_of_the_input_folds_only_without_padding() {
    let steps = |function, taps| {
        left(|net, x| {
            let y = net.with_constant(function, x, &[4, 1, 1]);
            vec![net.conv(y, taps)]
        })
        .len()
    };
    assert_eq!([steps(Binary::Mul, 3), steps(Binary::Sub, 1), steps(Binary::Sub, 3)], [1, 1, 2]);
}

#[test]
fn zeros_become_padding_where_they_count_alike() {
    let steps = |constant: f32, pooling: Option<Pooling>, own_pad| {
        left(|net, x| {
            let pads = net.graph.add_constant(Tensor::vector([0i64, 0, 1, 0, 0, 0, 2, 1]));
            let constant = net.graph.add_constant(Tensor::scalar(constant));
            let y = net.add(Pad { mode: PadMode::Constant }, &[x, pads, constant]);
            vec![match pooling {
                Some(pooling) => net.add(Pool { pooling, kernel: vec![3, 3], sliding: padded(own_pad) }, &[y]),
                None => net.conv(y, 3),
            }]
        })
        .len()
    };
    let mean = Some(Pooling::Average { count_padding: false });
    assert_eq!([steps(0.0, None, 0), steps(0.0, mean, 0)], [1, 1]);
    assert_eq!([steps(1.0, None, 0), steps(0.0, mean, 1), steps(0.0, Some(Pooling::Max), 0)], [2; 3]);
}

#[test]
fn only_large_results_of_cheap_convolutions_are_passed_in_strips() {
    let operators = |channels: usize, keeps_middle: bool| {
        left(|net, x| {
            let (repeats, wide) =
                (net.graph.add_constant(Tensor::vector([1f32, 1.0, 16.0, 16.0])), net.random(&[channels, 4, 3, 3]));
            let resize = Resize::new(Interpolation::Linear, Coordinates::Asymmetric);
            let large = net.graph.add(resize, [Some(x), None, Some(repeats)]).unwrap();
            let middle = net.add(Conv::new(padded(1), 1), &[large, wide]);
            let narrow = net.conv(middle, 1);
            let sum = net.add(Binary::Add, &[narrow, large]);
            if keeps_middle { vec![sum, middle] } else { vec![sum] }
        })
    };
    assert_eq!(operators(128, false), ["Resize", "ConvChain"]);
    assert_eq!([operators(8, false), operators(128, true)], [["Resize", "Conv", "Conv"]; 2]);
}

/// The input, enlarged so many times along each axis.
fn enlarged(net: &mut Net, image: ValueId, factor: f32) -> ValueId {
    let scales = net.graph.add_constant(Tensor::vector([1.0, 1.0, factor, factor]));
    let resize = Resize::new(Interpolation::Linear, Coordinates::HalfPixel);
    net.graph.add(resize, [Some(image), None, Some(scales)]).unwrap()
}

#[test]
fn a_small_separable_block_is_one_step_if_threads_can_share_it() {
    let operators = |factor: f32, channels: usize| {
        left(|net, x| {
            let inputs = [enlarged(net, x, factor), net.random(&[channels, 4, 1, 1])];
            let wide = [net.add(Conv::new(padded(0), 1), &inputs), net.random(&[channels, 1, 3, 3])];
            let filtered = net.add(Conv::new(padded(1), channels), &wide);
            let narrow = net.conv(filtered, 1);
            vec![net.add(Binary::Add, &[narrow, inputs[0]])]
        })
    };
    assert_eq!(operators(4.0, 80), ["Resize", "ConvChain"]);
    assert_eq!([operators(2.0, 320), operators(4.0, 8)], [["Resize", "Conv", "Conv", "Conv"]; 2]);
}

#[test]
fn transposed_convolutions_run_in_strips_if_their_windows_tile() {
    let operators = |taps: usize| {
        left(|net, x| {
            let Conv { sliding, groups, activation, .. } = Conv::new(Sliding { strides: vec![2, 2], ..padded(0) }, 1);
            let spread = ConvTranspose { sliding, groups, output_padding: vec![], output_sizes: vec![], activation };
            let first = [enlarged(net, x, 12.0), net.random(&[4, 30, 2, 2])];
            let second = [net.add(spread.clone(), &first), net.random(&[30, 1, taps, taps])];
            vec![net.add(spread, &second)]
        })
    };
    assert_eq!(operators(2), ["Resize", "ConvChain"]);
    assert_eq!(operators(3), ["Resize", "ConvTranspose", "ConvTranspose"]);
}

#[test]
fn branches_from_one_large_image_run_in_strips() {
    let operators = |keeps_stem: bool| {
        left(|net, x| {
            let scales = net.graph.add_constant(Tensor::vector([1f32, 1.0, 40.0, 80.0]));
            let enlarge = Resize::new(Interpolation::Linear, Coordinates::HalfPixel);
            let x = net.graph.add(enlarge, [Some(x), None, Some(scales)]).unwrap();
            let inputs = [x, net.random(&[40, 4, 1, 1])];
            let stem = net.add(Conv::new(padded(0), 1), &inputs);
            let sliding = Sliding { padding: Padding::Explicit(vec![2, 0, 0, 0]), ..Sliding::default() };
            let parts =
                [net.conv(stem, 1), net.add(Pool { pooling: Pooling::Max, kernel: vec![3, 1], sliding }, &[stem])];
            let joined = net.add(Concat { axis: 1 }, &parts);
            [net.conv(joined, 1)].into_iter().chain(keeps_stem.then_some(stem)).collect()
        })
    };

    assert_eq!(operators(false), ["Resize", "ConvChain"]);
    assert!(operators(true).contains(&"Concat".into()));
}

#[test]
fn gates_for_each_channel_move_into_a_pointwise_convolution() {
    let operators = |window: usize, taps: usize| {
        left(|net, x| {
            let gates = net.add(Pool { pooling: Pooling::Max, kernel: vec![4, window], sliding: padded(0) }, &[x]);
            let inputs = [net.add(Binary::Mul, &[gates, x]), net.random(&[6, 4, taps, taps])];
            let y = net.add(Conv::new(padded(0), 1), &inputs);
            vec![net.with_constant(Binary::Add, y, &[2, 6, 5 - taps, 5 - taps])]
        })
    };
    assert_eq!(operators(4, 1), ["MaxPool", "GatedConv"]);
    assert_eq!([operators(1, 1), operators(4, 3)], [["MaxPool", "Mul", "Conv"]; 2]);
}

#[test]
fn siblings_merge_if_their_windows_agree() {
    assert_eq!(left(|net, x| vec![net.conv(x, 3), net.conv(x, 3), net.conv(x, 1)]), ["Conv"; 2]);
}

#[test]
fn channels_are_mixed_before_pixels_are_repeated() {
    let operators = |interpolation, taps, joins: bool| {
        left(|net, x| {
            let scales = net.graph.add_constant(Tensor::vector([1f32, 1.0, 2.0, 2.0]));
            let resize = Resize::new(interpolation, Coordinates::Asymmetric);
            let mut y = net.graph.add(resize, [Some(x), None, Some(scales)]).unwrap();
            if joins {
                let other = net.random(&[2, 3, 8, 8]);
                y = net.add(Concat { axis: 1 }, &[other, y]);
            }
            vec![net.conv(y, taps)]
        })
    };
    let nearest = Interpolation::Nearest(Rounding::Floor);
    assert_eq!(operators(nearest, 1, false), ["Conv", "Resize"]);
    assert_eq!(operators(nearest, 1, true), ["Conv", "Resize", "Conv"]);
    assert_eq!(operators(nearest, 3, false), ["Resize", "Conv"]);
    assert_eq!(operators(Interpolation::Linear, 1, false), ["Resize", "Conv"]);
}
