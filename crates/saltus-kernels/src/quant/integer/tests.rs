use proptest::prelude::*;

use super::*;
use crate::copy::tests::config;
use crate::math::Activation;
use crate::quant::Coding;
use crate::{Layout, ViewMut};

fn bytes(len: usize, seed: u64) -> Vec<u8> {
    (0..len as u64)
        .map(|index| ((index + seed % 1000).pow(2).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8)
        .collect()
}

fn code(byte: u8, signed: bool) -> i32 {
    if signed { (byte as i8).into() } else { byte.into() }
}

#[derive(Clone, Debug)]
struct Case {
    /// The batch, the groups, and a group's inputs and outputs.
    counts: [usize; 4],
    sizes: [usize; 2],
    axis: WindowAxis,
    /// Whether the input is signed or planar, and whether the weights are signed, symmetric or small.
    flags: [bool; 5],
    seed: u64,
}

fn cases() -> impl Strategy<Value = Case> {
    let channels = prop_oneof![
        (Just(1usize), 0..13usize, 1..90usize),
        (2..4usize, 1..9usize, 1..9usize),
        (2..70usize, Just(1), Just(1))
    ];
    let axis = (1..4usize, 1..3usize, 1..3usize, 0..2isize).prop_map(|(kernel, stride, dilation, pad)| WindowAxis {
        kernel,
        stride,
        dilation,
        pads: [pad, pad],
    });
    (1..3usize, channels, [5..7usize, 5..8usize], axis, any::<[bool; 5]>(), any::<u64>()).prop_map(
        |(batch, (groups, inputs, outputs), sizes, axis, flags, seed)| Case {
            counts: [batch, groups, inputs, outputs],
            sizes,
            axis,
            flags,
            seed,
        },
    )
}

impl Case {
    /// Shows `check` the exact sums with their channels innermost, their layout, and a way to run on each set.
    fn run(&self, check: impl Fn(&[i32], &Layout, &dyn Fn(&IntegerEpilogue, Output) -> [f32; 2])) {
        let Self { counts: [batch, groups, inputs, outputs], sizes, axis, seed, flags } = *self;
        let [signed_input, planar, signed, symmetric, small] = flags;
        let window = Window::new(&[axis, axis]);
        let shape = [batch, groups * inputs, sizes[0], sizes[1]];
        let x = bytes(shape.iter().product(), seed);
        let x = View::new(&x, if planar { Layout::contiguous(&shape) } else { Layout::channels_last(&shape) });
        let centre = if signed { 0 } else { 128 };
        let mut w = bytes(groups * outputs * inputs * window.taps(), seed / 7);
        w.iter_mut().filter(|_| small).for_each(|byte| *byte = (i32::from(*byte % 3) * 64 - 64 + centre) as u8);
        let w = View::contiguous(&w, &[groups * outputs, inputs, window.taps()]);
        let zeros =
            bytes(groups * outputs, seed / 11).into_iter().map(|it| if symmetric { centre } else { code(it, signed) });
        let (zeros, zero) = (zeros.collect::<Vec<_>>(), [code(seed as u8, signed_input)]);

        let [height, width] = sizes.map(|size| (size + 2 * axis.pads[0] as usize - axis.extent()) / axis.stride + 1);
        let layout = Layout::channels_last(&[batch, groups * outputs, height, width]);
        let sum = |index: usize| {
            let (pixel, output, mut sum) = (index / zeros.len(), index % zeros.len(), 0);
            window.for_each_tap(
                [0, pixel / width % height, pixel % width],
                [1, sizes[0], sizes[1]],
                |tap, [_, y, x_at]| {
                    for input in 0..inputs {
                        let a = x.get(&[pixel / width / height, output / outputs * inputs + input, y, x_at]);
                        sum += (code(*a, signed_input) - zero[0])
                            * (code(*w.get(&[output, input, tap]), signed) - zeros[output]);
                    }
                },
            );
            sum
        };
        let expected: Vec<i32> = (0..layout.len()).map(sum).collect();
        for isa in Isa::available() {
            let cpu = Cpu { isa, threads: 1 + seed as usize % 3 };
            let weights = IntegerWeights::new(cpu, &Codes { bytes: w.clone(), signed, zeros: &zeros }, groups);
            let input = Codes { bytes: x.clone(), signed: signed_input, zeros: &zero };
            check(&expected, &layout, &|epilogue, output| {
                weights.convolve(cpu, &window, input.clone(), epilogue, output)
            });
        }
    }
}

proptest! {
    #![proptest_config(config(40))]

    #[test]
    fn sums_are_exact(case in cases()) {
        case.run(|expected, layout, run| {
            let mut got = vec![0; expected.len()];
            run(&IntegerEpilogue::default(), Output::Sums(ViewMut::new(&mut got, layout.clone())));
            assert_eq!(got, expected);
        });
    }

    /// The scales are powers of two, so that every step is exact and ties are common.
    #[test]
    fn epilogues_take_their_steps_in_order(case in cases(), [joins, leaks, signed] in any::<[bool; 3]>()) {
        let coding = |scale: f32, zero: i32| Coding { scale, zero: zero - if signed { 128 } else { 0 }, signed };
        let (first, other, last) = (coding(2.0, 101), coding(0.5, 7), coding(1.0, 131));
        let round = |x: f32, coding: Coding| (x / coding.scale).round_ties_even().clamp(coding.reach()[0], coding.reach()[1]);
        let table: [u8; 256] = std::array::from_fn(|byte| (byte * 3) as u8);
        case.run(|sums, layout, run| {
            let channels = layout.shape()[1];
            let (bias, residual): (Vec<f32>, _) = ((0..channels).map(|it| it as f32).collect(), bytes(sums.len(), 1));
            let activation = if leaks { Activation::LeakyRelu(0.5) } else { Activation::Clip { low: -99.0, high: 90.5 } };
            let mut epilogue = IntegerEpilogue {
                offsets: &[5], input_scale: 0.5, scales: &[1.0 / 128.0], bias: &bias, activation, measures: true,
                ..IntegerEpilogue::default()
            };
            if joins {
                epilogue.residual = Some(Residual::Codes(View::new(&residual, layout.clone()).into(), other));
                (epilogue.rounding, epilogue.last_activation) = (Some(first), Activation::Relu);
            }
            let value = |(index, sum): (usize, &i32)| {
                let own = activation.apply_f64(f64::from(sum + 5) / 256.0 + (index % channels) as f64) as f32;
                let joined = round(own, first) * 2.0 + (code(residual[index], signed) - other.zero) as f32 * 0.5;
                if joins { joined.max(0.0) } else { own }
            };
            let expected: Vec<f32> = sums.iter().enumerate().map(value).collect();
            let (mut floats, mut codes) = (vec![0.0; sums.len()], vec![0; sums.len()]);
            let range = run(&epilogue, Output::Floats(ViewMut::new(&mut floats, layout.clone())));
            assert_eq!(floats, expected);
            assert_eq!(range, [f32::min, f32::max].map(|extreme| expected.iter().copied().fold(0.0, extreme)));
            run(&epilogue, Output::Codes(ViewMut::new(&mut codes, layout.clone()), last, Some(&table)));
            let coded = expected.iter().map(|&x| table[(round(x, last) as i32 + last.zero) as u8 as usize]);
            assert_eq!(codes, coded.collect::<Vec<_>>());
        });
    }
}
