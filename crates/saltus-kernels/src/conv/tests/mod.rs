//! The tuned kernels against the plain ones in double precision, and the plain ones against worked examples.

mod chain;

use proptest::prelude::*;

use super::*;
use crate::copy::tests::config;

/// A channels-last tensor whose pixels have `gap` unused elements between them.
struct Tensor<T> {
    data: Vec<T>,
    layout: Layout,
}

fn noise(len: usize, seed: u64) -> Vec<f32> {
    let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
    let mut next = move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 40) as f32 / (1 << 23) as f32 - 1.0
    };
    (0..len).map(|_| next()).collect()
}

fn widened(values: &[f32]) -> Vec<f64> {
    values.iter().map(|&value| value.into()).collect()
}

impl Tensor<f32> {
    fn random(shape: &[usize], gap: usize, seed: u64) -> Self {
        let mut padded = shape.to_vec();
        padded[1] += gap;
        let layout = Layout::channels_last(&padded);
        Self { data: noise(layout.len(), seed), layout: layout.narrow(1, gap, shape[1]) }
    }

    fn widened(&self) -> Tensor<f64> {
        Tensor { data: widened(&self.data), layout: self.layout.clone() }
    }
}

impl<T> Tensor<T> {
    fn view(&self) -> View<'_, T> {
        View::new(&self.data, self.layout.clone())
    }

    fn view_mut(&mut self) -> ViewMut<'_, T> {
        ViewMut::new(&mut self.data, self.layout.clone())
    }
}

const ONE_THREAD: Cpu = Cpu { isa: Isa::Portable, threads: 1 };

fn float_sets() -> impl Iterator<Item = Isa> {
    Isa::available().into_iter().filter(|&isa| isa == isa.without_dot())
}

/// Compares whole buffers, so a write into a gap shows too.
fn assert_close(got: &[f32], expected: &[f64], tolerance: f64) {
    for (at, (&got, &expected)) in got.iter().zip(expected).enumerate() {
        let close = (f64::from(got) - expected).abs() <= tolerance * (1.0 + expected.abs());
        let same = got == expected as f32 || got.is_nan() && expected.is_nan();
        assert!(close && expected.is_finite() || same, "element {at}: {got} for {expected}");
    }
}

#[derive(Clone, Debug)]
struct Case {
    axes: Vec<(WindowAxis, usize)>,
    batch: usize,
    groups: usize,
    /// Inputs and outputs in a group.
    channels: [usize; 2],
    gap: usize,
    activation: Activation,
    combine: Option<Combine>,
}

impl Case {
    fn window(&self) -> Window {
        Window::new(&self.axes.iter().map(|axis| axis.0).collect::<Vec<_>>())
    }

    fn shape(&self, leading: [usize; 2], size: impl Fn(&WindowAxis, usize) -> usize) -> Vec<usize> {
        leading.into_iter().chain(self.axes.iter().map(|(axis, input)| size(axis, *input))).collect()
    }

    fn input(&self) -> Tensor<f32> {
        Tensor::random(&self.shape([self.batch, self.groups * self.channels[0]], |_, size| size), self.gap, 1)
    }

    fn output_shape(&self) -> Vec<usize> {
        self.shape([self.batch, self.groups * self.channels[1]], WindowAxis::count)
    }

    /// Checks what `run` makes of `input` on every instruction set, and that threads change no bits.
    fn check(&self, input: &Tensor<f32>, run: impl Fn(Cpu, &Convolution, &Fused, ViewMut<f32>)) {
        self.check_in(false, input, run);
    }

    fn check_in(&self, int16: bool, input: &Tensor<f32>, run: impl Fn(Cpu, &Convolution, &Fused, ViewMut<f32>)) {
        let shape = self.shape([self.groups * self.channels[1], self.channels[0]], |axis, _| axis.kernel);
        let (weights, bias) = (noise(shape.iter().product(), 2), noise(shape[0], 3));
        let [blank, residual] =
            [(self.gap, 4), (2 * self.gap, 5)].map(|(gap, seed)| Tensor::random(&self.output_shape(), gap, seed));
        let mut expected = blank.widened();
        let parameters = (&widened(&weights)[..], Some(&widened(&bias)[..]), self.groups);
        convolve_plain(ONE_THREAD, &self.window(), input.widened().view(), parameters, expected.view_mut());
        for (flat, &residual) in residual.widened().view().iter().enumerate() {
            let value = &mut expected.data[expected.layout.nth_position(flat)];
            *value = match self.combine {
                None => self.activation.apply_f64(*value),
                Some(Combine::AddBefore) => self.activation.apply_f64(*value + residual),
                Some(Combine::AddAfter) => self.activation.apply_f64(*value) + residual,
                Some(Combine::MultiplyAfter) => self.activation.apply_f64(*value) * residual,
            };
        }
        let fused = Fused {
            activation: self.activation,
            residual: self.combine.map(|it| (it, Residual::Apart(residual.view()))),
        };
        let sets = Isa::available().into_iter();
        for isa in
            sets.filter(|&isa| if int16 { crate::matmul::int16::is_quicker(isa) } else { isa == isa.without_dot() })
        {
            let weights = View::contiguous(&weights, &shape);
            let convolution = Convolution::new(
                Cpu { isa, threads: 2 },
                &self.window(),
                &Parameters { weights, bias: Some(&bias), groups: self.groups, int16 },
            );
            let [alone, threaded] = [1, 3].map(|threads| {
                let mut output = Tensor { data: blank.data.clone(), layout: blank.layout.clone() };
                let mut fused = fused.clone();
                if let Some((_, held)) = fused.residual.as_mut().filter(|_| self.gap > 0) {
                    crate::copy::copy(ONE_THREAD, residual.view(), output.view_mut());
                    *held = Residual::InOutput;
                }
                run(Cpu { isa, threads }, &convolution, &fused, output.view_mut());
                output.data
            });
            // A typical sum of the cases in `i16` is 7, so this is 3e-3 of it.
            assert_close(&alone, &expected.data, if int16 { 2e-2 } else { 1e-4 });
            assert!(alone.iter().zip(threaded).all(|(a, b)| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan()));
        }
    }

    fn check_transposed(&self) {
        let (input, window) = (self.input(), self.window());
        let shape = self.shape([self.groups * self.channels[0], self.channels[1]], |axis, _| axis.kernel);
        let outputs = self.groups * self.channels[1];
        let (weights, bias) = (noise(shape.iter().product(), 2), noise(outputs, 3));
        let output_shape = self.shape([self.batch, outputs], |axis, size| size * axis.stride + axis.pads[1] as usize);
        let mut output = Tensor::random(&output_shape, self.gap, 4);
        let mut expected = output.widened();
        let parameters = (&widened(&weights)[..], Some(&widened(&bias)[..]), self.groups);
        convolve_transposed_plain(ONE_THREAD, &window, input.widened().view(), parameters, expected.view_mut());
        let cpu = Cpu { isa: Isa::best(), threads: 2 };
        let weights = View::contiguous(&weights, &shape);
        TransposedConvolution::new(
            cpu,
            &window,
            &Parameters { weights, bias: Some(&bias), groups: self.groups, int16: false },
        )
        .run(cpu, &window, input.view(), Activation::Identity, output.view_mut());
        assert_close(&output.data, &expected.data, 1e-5);
    }

    /// Checks the Winograd plan that rounds, cheap or not.
    fn check_rounded(&self, input: &Tensor<f32>) {
        self.check_in(true, input, |cpu, convolution, fused, output| {
            let Weights::Filters(filters) = &convolution.weights else { panic!("not packed as filters") };
            let job = convolution.job(cpu, &self.window(), &input.view(), fused, &output);
            let plan = winograd::Plan::candidates(cpu.isa, &job, filters).find(|plan| plan.rounded.is_some());
            plan.expect("a plan that rounds").run(cpu, &job, filters.group(0));
        });
    }

    /// Checks each Winograd plan, cheap or not, and returns their number.
    fn check_winograd(&self, input: &Tensor<f32>) -> usize {
        let plans = std::cell::Cell::new(1);
        let mut index = 0;
        while index < plans.get() {
            self.check(input, |cpu, convolution, fused, output| {
                let Weights::Filters(filters) = &convolution.weights else {
                    assert_eq!(cpu.isa, Isa::Portable, "not packed as filters");
                    return convolution.run(cpu, &self.window(), input.view(), fused, output);
                };
                let job = convolution.job(cpu, &self.window(), &input.view(), fused, &output);
                plans.set(winograd::Plan::candidates(cpu.isa, &job, filters).count());
                let plan = winograd::Plan::candidates(cpu.isa, &job, filters).nth(index).expect("a plan");
                plan.run(cpu, &job, filters.group(0));
            });
            index += 1;
        }
        index
    }
}

fn axes(rank: usize) -> impl Strategy<Value = Vec<(WindowAxis, usize)>> {
    let kernel = prop::sample::select(&[1, 1, 2, 3, 3, 5, 7][..[7, 6, 4][rank - 1]]);
    let dilation = prop::sample::select(&[1, 1, 1, 2, 5][..]);
    let axis = (kernel, 1..4usize, dilation, [-1..4isize, 0..4], 0..[40usize, 12, 5][rank - 1])
        .prop_map(|(kernel, stride, dilation, pads, size)| (WindowAxis { kernel, stride, dilation, pads }, size));
    prop::collection::vec(axis, rank)
}

fn cases(
    axes: impl Strategy<Value = Vec<(WindowAxis, usize)>>,
    groups: &'static [[usize; 3]],
) -> impl Strategy<Value = Case> {
    let activation = prop::sample::select(&[Activation::Identity, Activation::Relu, Activation::Silu][..]);
    let combine =
        prop::option::of(prop::sample::select(&[Combine::AddBefore, Combine::AddAfter, Combine::MultiplyAfter][..]));
    (axes, 1..3usize, prop::sample::select(groups), 0..2usize, activation, combine).prop_map(
        |(axes, batch, [groups, inputs, outputs], gap, activation, combine)| Case {
            axes,
            batch,
            groups,
            channels: [inputs, outputs],
            gap: 3 * gap,
            activation,
            combine,
        },
    )
}

fn any_case(groups: &'static [[usize; 3]]) -> impl Strategy<Value = Case> {
    cases((1..4usize).prop_flat_map(axes), groups)
}

fn winograd_case() -> impl Strategy<Value = Case> {
    let shapes =
        [(1, 2, 1), (1, 3, 1), (1, 5, 1), (1, 7, 1), (1, 3, 2), (2, 2, 1), (2, 3, 1), (2, 3, 1), (2, 3, 2), (2, 5, 1)];
    let axes =
        (prop::sample::select(shapes.to_vec()), 1..4usize).prop_flat_map(|((rank, kernel, stride), dilation)| {
            let dilation = if stride == 1 && (rank == 1 || kernel == 3) { dilation } else { 1 };
            let axis = ([0..3isize, 0..3], 0..[90usize, 8][rank - 1]).prop_map(move |(pads, spare)| {
                (WindowAxis { kernel, stride, dilation, pads }, kernel * dilation + spare)
            });
            prop::collection::vec(axis, rank)
        });
    cases(axes, &[[1, 7, 5], [1, 16, 17], [1, 70, 5], [1, 5, 100]])
}

fn rounded_case() -> impl Strategy<Value = Case> {
    let axis = (1..3usize, [0..3isize, 0..3], 0..7usize).prop_map(|(dilation, pads, spare)| {
        (WindowAxis { kernel: 3, stride: 1, dilation, pads }, 3 * dilation + spare)
    });
    cases(prop::collection::vec(axis, 2), &[[1, 48, 24], [1, 51, 70]])
}

/// Layers whose blocks share a scale: along one axis, with small or strided windows along two, and along three.
fn shared_scale_case() -> impl Strategy<Value = Case> {
    let shapes = prop::sample::select(&[(1, 3, 1), (1, 7, 1), (1, 5, 2), (2, 2, 1), (2, 3, 2), (3, 2, 1)][..]);
    let axes = (shapes, 1..4usize).prop_flat_map(|((rank, kernel, stride), dilation)| {
        let (dilation, least) = (if rank == 1 { dilation } else { 1 }, [90, 9, 5][rank - 1] * stride);
        let axis = ([-1..4isize, 0..4], least..least * [6, 3, 2][rank - 1]);
        prop::collection::vec(
            axis.prop_map(move |(pads, size)| (WindowAxis { kernel, stride, dilation, pads }, size)),
            rank,
        )
    });
    cases(axes, &[[1, 16, 8], [1, 18, 13], [1, 20, 24], [1, 32, 48]])
}

/// Two axes with the windows that sweeps know at compile time, and some near them.
fn small_windows() -> impl Strategy<Value = Vec<(WindowAxis, usize)>> {
    let kernels = prop::sample::select(&[[3, 3], [3, 3], [1, 3], [5, 5], [4, 5], [7, 7], [5, 3], [2, 2]][..]);
    (kernels, [1..3usize, 1..3], 1..3usize, [-1..4isize, 0..4, -1..3, 0..3], [1..11usize, 1..9, 1..80], any::<bool>())
        .prop_map(|(kernels, strides, dilation, pads, [rows, few, many], is_narrow)| {
            let sizes = [rows, if is_narrow { few } else { many }];
            let axis = |index: usize| {
                let (dilation, pads) = ([dilation, 1][index], [pads[2 * index], pads[2 * index + 1]]);
                (WindowAxis { kernel: kernels[index], stride: strides[index], dilation, pads }, sizes[index])
            };
            vec![axis(0), axis(1)]
        })
}

proptest! {
    #![proptest_config(config(64))]

    #[test]
    fn sliding_matches_the_definition(case in cases(small_windows(), &[[2, 1, 1], [21, 1, 1]]), is_hard: bool) {
        let case = Case { activation: if is_hard { Activation::HardSwish } else { case.activation }, ..case };
        let input = case.input();
        case.check(&input, |cpu, it, fused, output| it.run(cpu, &case.window(), input.view(), fused, output));
    }


    #[test]
    fn convolution_matches_its_definition(case in any_case(&[[1, 3, 20], [1, 17, 3], [1, 19, 1], [1, 33, 2], [1, 0, 2], [3, 0, 2], [3, 2, 5], [2, 1, 2], [1, 2, 90]])) {
        let input = case.input();
        case.check(&input, |cpu, it, fused, output| it.run(cpu, &case.window(), input.view(), fused, output));
    }

    #[test]
    fn woven_matrices_match_the_definition(
        case in any_case(&[[1, 8, 5], [1, 10, 16], [1, 2, 24], [1, 12, 17], [1, 4, 40], [1, 14, 33]]),
    ) {
        let input = case.input();
        case.check(&input, |cpu, it, fused, output| it.run(cpu, &case.window(), input.view(), fused, output));
    }

    #[test]
    fn depthwise_convolution_matches_its_definition(case in any_case(&[[2, 1, 1], [16, 1, 1], [21, 1, 1], [9, 2, 2], [5, 4, 4]])) {
        let input = case.input();
        case.check(&input, |cpu, it, fused, output| it.run(cpu, &case.window(), input.view(), fused, output));
    }

    #[test]
    fn an_input_in_planes_gives_the_same(case in any_case(&[[1, 3, 16], [2, 2, 3]])) {
        let input = case.input();
        let planes: Vec<f32> = input.view().iter().copied().collect();
        let planes = View::contiguous(&planes, input.layout.shape());
        case.check(&input, |cpu, it, fused, output| it.run(cpu, &case.window(), planes.clone(), fused, output));
    }

    #[test]
    fn planes_give_what_channels_last_gives(case in any_case(&[[3, 1, 1]]), kind in 0..4usize, longer in 16..90usize) {
        let mut case = case;
        let (width, size) = case.axes.last_mut().unwrap();
        (width.stride, *size) = (width.stride.min(2), longer);
        let (input, window, shape) = (case.input(), case.window(), case.output_shape());
        let weights = noise(3 * window.taps(), 2);
        let weights = View::contiguous(&weights, &[3, 1, window.taps()]);
        for cpu in float_sets().map(|isa| Cpu { isa, threads: 2 }) {
            let parameters = Parameters { weights: weights.clone(), bias: Some(&[1.0, 2.0, 3.0]), groups: 3, int16: false };
            let (convolution, fused) = (Convolution::new(cpu, &window, &parameters), Fused { activation: case.activation, residual: None });
            let run = |input: View<f32>, output: ViewMut<f32>| match kind {
                0 => convolution.run(cpu, &window, input, &fused, output),
                1 => pool(cpu, Pooling::Max, &window, input, output),
                _ => pool(cpu, Pooling::Average { count_padding: kind == 2 }, &window, input, output),
            };
            let (planes, mut expected) = (input.view().iter().copied().collect::<Vec<_>>(), Tensor::random(&shape, 0, 4));
            let mut output = vec![0.0; expected.data.len()];
            run(input.view(), expected.view_mut());
            run(View::contiguous(&planes, input.layout.shape()), ViewMut::contiguous(&mut output, &shape));
            assert_close(&output, &expected.widened().view().iter().copied().collect::<Vec<_>>(), 1e-6);
        }
    }

    #[test]
    fn transposed_convolution_matches_its_definition(case in any_case(&[[1, 3, 5], [2, 2, 1], [3, 1, 1]])) {
        case.check_transposed();
    }

    #[test]
    fn joined_phases_match_the_definition(mut case in any_case(&[[1, 3, 5], [1, 17, 1]]), taps in 1..3usize) {
        let (width, _) = case.axes.last_mut().unwrap();
        (width.kernel, width.dilation) = (taps * width.stride, 1);
        case.check_transposed();
    }

    #[test]
    fn pooling_matches_its_definition(
        case in any_case(&[[1, 1, 1], [19, 1, 1]]).boxed().prop_union(cases(small_windows(), &[[19, 1, 1]]).boxed()),
        kind in 0..6usize,
    ) {
        let average = |count_padding| Pooling::Average { count_padding };
        let pooling = [average(false), average(true), Pooling::Norm(2)].get(kind).copied().unwrap_or(Pooling::Max);
        let (input, mut output) = (case.input(), Tensor::random(&case.output_shape(), case.gap, 4));
        let mut expected = output.widened();
        pool_plain(ONE_THREAD, pooling, &case.window(), input.widened().view(), expected.view_mut());
        for isa in float_sets() {
            pool(Cpu { isa, threads: 2 }, pooling, &case.window(), input.view(), output.view_mut());
            assert_close(&output.data, &expected.data, 1e-6);
        }
    }
}

proptest! {
    #![proptest_config(config(24))]

    #[test]
    fn every_winograd_plan_matches_the_definition(case in winograd_case()) {
        case.check_winograd(&case.input());
    }

    #[test]
    fn an_outlier_spoils_only_the_windows_that_hold_it(
        case in winograd_case(),
        outlier in prop::sample::select(&[f32::NAN, f32::INFINITY, -1e30, 1e9][..]),
        place: prop::sample::Index,
    ) {
        let mut input = case.input();
        input.data[input.layout.nth_position(place.index(input.layout.len()))] = outlier;
        Case { activation: Activation::Identity, ..case }.check_winograd(&input);
    }
}

proptest! {
    #![proptest_config(config(8))]

    #[test]
    fn narrow_rounded_matrices_are_near_the_definition(
        case in cases(Just(vec![(WindowAxis::POINT, 19)]), &[[1, 132, 24], [1, 130, 20], [1, 72, 40], [1, 24, 112]]),
        outlier in prop::sample::select(&[0.5, f32::NAN, -3e3][..]),
    ) {
        let mut input = case.input();
        input.data[input.layout.nth_position(40)] = outlier;
        let case = Case { activation: Activation::Identity, ..case };
        case.check_in(true, &input, |cpu, it, fused, output| it.run(cpu, &case.window(), input.view(), fused, output));
    }

    #[test]
    fn a_block_that_is_rounded_once_is_near_the_definition(
        case in shared_scale_case(),
        outlier in prop::sample::select(&[0.5, 0.5, f32::NAN, f32::INFINITY, -3e3, 1e30][..]),
        place: prop::sample::Index,
    ) {
        let mut input = case.input();
        input.data[input.layout.nth_position(place.index(input.layout.len()))] = outlier;
        let case = Case { activation: Activation::Identity, ..case };
        case.check_in(true, &input, |cpu, it, fused, output| {
            assert!(cpu.isa == Isa::Avx2 || matches!(it.weights, Weights::Rounded(_)));
            it.run(cpu, &case.window(), input.view(), fused, output);
        });
    }

    #[test]
    fn rounded_winograd_is_near_the_definition(case in rounded_case()) {
        case.check_rounded(&case.input());
    }

    #[test]
    fn tiles_that_cannot_be_rounded_stay_in_floats(
        case in rounded_case(),
        outlier in prop::sample::select(&[f32::NAN, f32::INFINITY, 1e30, -3e3][..]),
        place: prop::sample::Index,
    ) {
        let mut input = case.input();
        input.data[input.layout.nth_position(place.index(input.layout.len()))] = outlier;
        Case { activation: Activation::Identity, ..case }.check_rounded(&input);
    }
}

#[test]
fn a_shared_scale_neither_overflows_nor_starves() {
    let (window, len) = (Window::new(&[WindowAxis { kernel: 5, pads: [2, 2], ..WindowAxis::POINT }]), 150);
    let mut weights = noise(8 * 32 * 5, 2);
    weights[..32 * 5].fill(1.0);
    weights.chunks_exact_mut(32 * 5).skip(1).for_each(|filter| filter[..5].fill(0.0));
    // Each makes an element of its channel, its position and noise.
    let inputs: [fn(usize, usize, f32) -> f32; 4] = [
        |_, _, _| 7.0,
        |_, at, noise| if at < 75 { noise * 1e-5 } else { noise },
        |channel, _, noise| if channel == 0 { 1e5 } else { noise },
        |_, at, noise| if at < 75 { 0.0 } else { noise },
    ];
    let sets = Isa::available().into_iter().filter(|&isa| rounded::suits(isa, &window, [32, 8]));
    for (isa, make) in sets.flat_map(|isa| inputs.map(|make| (isa, make))) {
        let (cpu, mut input) = (Cpu { isa, threads: 1 }, Tensor::random(&[1, 32, len], 0, 1));
        input.data.iter_mut().enumerate().for_each(|(at, value)| *value = make(at % 32, at / 32, *value));
        let mut output = Tensor::random(&[1, 8, len], 0, 3);
        let mut expected = output.widened();
        convolve_plain(cpu, &window, input.widened().view(), (&widened(&weights), None, 1), expected.view_mut());
        let parameters =
            Parameters { weights: View::contiguous(&weights, &[8, 32, 5]), bias: None, groups: 1, int16: true };
        Convolution::new(cpu, &window, &parameters).run(
            cpu,
            &window,
            input.view(),
            &Fused::default(),
            output.view_mut(),
        );
        for (got, expected) in output.data.chunks(8).zip(expected.data.chunks(8)) {
            // The first output is the largest that inputs of their norm can give. The others ignore channel 0.
            assert_close(&got[..1], &expected[..1], 1e-2);
            let size = expected[1..].iter().fold(0.0, |size, value| value.abs().max(size));
            assert!((1..8).all(|at| (f64::from(got[at]) - expected[at]).abs() <= 3e-3 * size), "{got:?} {expected:?}");
        }
    }
}

#[test]
fn a_rounded_matrix_gives_way_where_winograds_algorithm_saves_more() {
    for (kernel, stride, len, is_direct) in [(5, 1, 700, false), (5, 1, 17, true), (3, 2, 700, true)] {
        let axes = vec![(WindowAxis { kernel, stride, dilation: 1, pads: [2, 1] }, len)];
        let (activation, combine) = (Activation::Relu, Some(Combine::AddBefore));
        let case = Case { axes, batch: 1, groups: 1, channels: [96, 96], gap: 0, activation, combine };
        let input = case.input();
        case.check_in(true, &input, |cpu, it, fused, output| {
            let Weights::Filters(filters) = &it.weights else { panic!("not packed as filters") };
            let job = it.job(cpu, &case.window(), &input.view(), fused, &output);
            let plan = winograd::Plan::choose(cpu.isa, &job, filters);
            // Paired sums bring the two close.
            assert!(filters.matrix.has_int16() && (plan.is_none() == is_direct || filters.matrix.is_paired()));
            it.run(cpu, &case.window(), input.view(), fused, output);
        });
    }
}

#[test]
fn many_channels_are_rounded_in_small_tiles() {
    let (axis, activation) = (WindowAxis { kernel: 3, ..WindowAxis::POINT }, Activation::Identity);
    let case =
        Case { axes: vec![(axis, 4); 2], batch: 1, groups: 1, channels: [64, 1040], gap: 0, activation, combine: None };
    case.check_rounded(&case.input());
}

#[test]
fn threads_divide_the_channels_of_a_small_depthwise_convolution() {
    let axis = WindowAxis { kernel: 5, pads: [2, 2], ..WindowAxis::POINT };
    for (activation, combine) in [(Activation::Relu, None), (Activation::Silu, Some(Combine::AddAfter))] {
        let case =
            Case { axes: vec![(axis, 7); 2], batch: 1, groups: 100, channels: [1, 1], gap: 3, activation, combine };
        let input = case.input();
        case.check(&input, |cpu, it, fused, output| it.run(cpu, &case.window(), input.view(), fused, output));
    }
}

#[test]
fn winograd_keeps_its_factors_over_many_blocks() {
    let axis = WindowAxis { kernel: 3, pads: [1, 1], ..WindowAxis::POINT };
    let (activation, combine) = (Activation::Relu, None);
    let case = Case { axes: vec![(axis, 42); 2], batch: 1, groups: 1, channels: [5, 97], gap: 0, activation, combine };
    assert_eq!(case.check_winograd(&case.input()), if Isa::best() == Isa::Portable { 1 } else { 3 });
}

#[test]
fn gates_give_the_bits_of_a_gated_input() {
    let (window, fused) =
        (Window::new(&[WindowAxis::POINT; 2]), Fused { activation: Activation::Relu, residual: None });
    let (weights, gates) = (noise(70 * 90, 2), noise(2 * 90, 3));
    for (isa, outlier) in Isa::available().into_iter().flat_map(|isa| [0.5, 1e5, f32::NAN].map(|it| (isa, it))) {
        let (cpu, mut input) = (Cpu { isa, threads: 2 }, Tensor::random(&[2, 90, 9, 11], 3, 1));
        input.data[input.layout.nth_position(777)] = outlier;
        let weights = View::contiguous(&weights, &[70, 90, 1, 1]);
        let convolution = Convolution::new(cpu, &window, &Parameters { weights, bias: None, groups: 1, int16: true });
        let [mut output, mut expected] = [4, 4].map(|seed| Tensor::random(&[2, 70, 9, 11], 3, seed));
        convolution.run_gated(cpu, (input.view(), &gates), &fused, output.view_mut());
        (0..input.layout.len()).for_each(|at| input.data[input.layout.nth_position(at)] *= gates[at / 99]);
        convolution.run(cpu, &window, input.view(), &fused, expected.view_mut());
        assert_close(&output.data, &widened(&expected.data), 0.0);
    }
}

#[test]
fn a_large_transposed_convolution_matches_its_definition_in_strips() {
    let axis = WindowAxis { kernel: 3, stride: 2, dilation: 1, pads: [1, 0] };
    let (activation, combine) = (Activation::Identity, None);
    Case { axes: vec![(axis, 40); 2], batch: 1, groups: 1, channels: [1, 40], gap: 0, activation, combine }
        .check_transposed();
}

#[test]
fn the_plain_kernels_give_worked_examples() {
    let window = Window::new(&[WindowAxis { kernel: 2, stride: 2, dilation: 1, pads: [1, 0] }]);
    let input = || View::contiguous(&[1.0, 2.0, 3.0], &[1, 1, 3]);
    let computed = |len: usize, kernel: &dyn Fn(ViewMut<f64>)| {
        let mut output = vec![0.0; len];
        kernel(ViewMut::contiguous(&mut output, &[1, 1, len]));
        output
    };
    let parameters = (&[10.0, 1.0][..], Some(&[0.5][..]), 1);
    assert_eq!(computed(2, &|out| convolve_plain(ONE_THREAD, &window, input(), parameters, out)), [1.5, 23.5]);
    let spread = computed(5, &|out| convolve_transposed_plain(ONE_THREAD, &window, input(), parameters, out));
    assert_eq!(spread, [1.5, 20.5, 2.5, 30.5, 3.5]);
    let pooled = |pooling| computed(2, &|out| pool_plain(ONE_THREAD, pooling, &window, input(), out));
    assert_eq!(pooled(Pooling::Max), [1.0, 3.0]);
    assert_eq!(pooled(Pooling::Average { count_padding: false }), [1.0, 2.5]);
    assert_eq!(pooled(Pooling::Average { count_padding: true }), [0.5, 2.5]);
    assert_eq!(pooled(Pooling::Norm(1)), [1.0, 5.0]);
}

#[test]
fn pooling_bytes_matches_pooling_floats() {
    let window = Window::new(&[WindowAxis { kernel: 3, stride: 2, dilation: 1, pads: [1, 1] }; 2]);
    for channels in [1, 70] {
        let (mut floats, mut expected) =
            (Tensor::random(&[2, channels, 9, 7], 0, 1), Tensor::random(&[2, channels, 5, 4], 0, 2));
        floats.data.iter_mut().for_each(|value| *value = (*value * 100.0).round());
        let to_bytes =
            |it: &Tensor<f32>| Tensor { data: it.data.iter().map(|&x| x as i8).collect(), layout: it.layout.clone() };
        let mut output = to_bytes(&expected);
        pool(ONE_THREAD, Pooling::Max, &window, floats.view(), expected.view_mut());
        max_pool_integers(Cpu { isa: Isa::best(), threads: 1 }, &window, to_bytes(&floats).view(), output.view_mut());
        assert_eq!(output.data, to_bytes(&expected).data);
    }
}

#[test]
fn integer_pooling_finds_the_first_largest_element() {
    let window = Window::new(&[WindowAxis { kernel: 2, ..WindowAxis::POINT }]);
    let input = || View::contiguous(&[-7i8, -7, -2, -5], &[1, 1, 4]);
    let (mut values, mut indices) = ([0; 3], [0; 3]);
    max_pool_integers(ONE_THREAD, &window, input(), ViewMut::contiguous(&mut values, &[1, 1, 3]));
    max_pool_indices(ONE_THREAD, &window, input(), &[4, 4, 1], ViewMut::contiguous(&mut indices, &[1, 1, 3]));
    assert_eq!((values, indices), ([-7, -2, -2], [0, 2, 2]));
}
