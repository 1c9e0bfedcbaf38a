//! Chains in strips, against their links in turn.

use super::*;

#[derive(Clone, Copy)]
enum Layer {
    /// With so many outputs, and groups.
    Convolve(WindowAxis, usize, usize),
    /// With this stride, and so many outputs.
    Spread(usize, usize),
    MaxPool(WindowAxis),
}

enum Packed {
    Convolve(Box<Convolution>, Window),
    Spread(TransposedConvolution),
    MaxPool(Window),
}

const POINT: WindowAxis = WindowAxis::POINT;

fn axis(kernel: usize, stride: usize, pads: [isize; 2]) -> WindowAxis {
    WindowAxis { kernel, stride, dilation: 1, pads }
}

/// Packs a layer, and runs it alone.
fn apply(cpu: Cpu, layer: Layer, int16: bool, input: &Tensor<f32>) -> (Packed, Tensor<f32>) {
    let (mut shape, inputs) = (input.layout.shape().to_vec(), input.layout.shape()[1]);
    let (along, leading, groups) = match layer {
        Layer::Convolve(along, outputs, groups) => (along, [outputs, inputs / groups], groups),
        Layer::Spread(stride, outputs) => (axis(stride, stride, [0, 0]), [inputs, outputs], 1),
        Layer::MaxPool(along) => (along, [inputs, 1], inputs),
    };
    let window = Window::new(&vec![along; shape.len() - 2]);
    let sizes: Vec<usize> = leading.into_iter().chain(shape[2..].iter().map(|_| along.kernel)).collect();
    let weights = noise(sizes.iter().product(), 2);
    let parameters = Parameters { weights: View::contiguous(&weights, &sizes), bias: None, groups, int16 };
    if let Layer::Spread(stride, outputs) = layer {
        shape[1] = outputs;
        shape[2..].iter_mut().for_each(|size| *size *= stride);
    } else {
        shape[1] = leading[0];
        window.slide_over(&mut shape[2..]);
    }
    let mut output = Tensor::random(&shape, 0, 3);
    let packed = match layer {
        Layer::Convolve(..) => Packed::Convolve(Convolution::new(cpu, &window, &parameters).into(), window),
        Layer::Spread(..) => Packed::Spread(TransposedConvolution::new(cpu, &window, &parameters)),
        Layer::MaxPool(_) => Packed::MaxPool(window),
    };
    match &packed {
        Packed::Convolve(it, _) => it.run(cpu, &window, input.view(), &Fused::default(), output.view_mut()),
        Packed::Spread(it) => it.run(cpu, &window, input.view(), Activation::Identity, output.view_mut()),
        Packed::MaxPool(_) => pool(cpu, Pooling::Max, &window, input.view(), output.view_mut()),
    }
    (packed, output)
}

/// Checks that no number of threads, and no cut, changes a bit. None of the layers may run Winograd's algorithm.
fn check(shape: &[usize], layers: &[Layer], int16: bool) {
    let (isa, input) = (Isa::best(), Tensor::random(shape, 0, 1));
    let (mut expected, mut packed) = (Tensor::random(shape, 0, 1), Vec::new());
    for &layer in layers {
        let (layer, result) = apply(Cpu { isa, threads: 2 }, layer, int16, &expected);
        packed.push(layer);
        expected = result;
    }
    let residual = Tensor::random(expected.layout.shape(), 0, 5);
    let mut links: Vec<_> = (packed.iter())
        .map(|layer| match layer {
            Packed::Convolve(it, window) => Link::Convolve(it, *window, Fused::default()),
            Packed::Spread(it) => Link::Spread(it, Activation::Identity),
            Packed::MaxPool(window) => Link::MaxPool(*window),
        })
        .collect();
    if let Some(Link::Convolve(.., fused)) = links.last_mut() {
        fused.residual = Some((Combine::MultiplyAfter, Residual::Apart(residual.view())));
        expected.data.iter_mut().zip(&residual.data).for_each(|(value, factor)| *value *= factor);
    }
    for threads in [1, 2, 3] {
        let mut output = Tensor::random(expected.layout.shape(), 0, 4);
        convolve_chain(Cpu { isa, threads }, input.view(), &links, output.view_mut());
        assert_close(&output.data, &widened(&expected.data), 0.0);
    }
}

fn separable(channels: usize, along: WindowAxis, outputs: usize) -> [Layer; 3] {
    [
        Layer::Convolve(POINT, channels, 1),
        Layer::Convolve(along, channels, channels),
        Layer::Convolve(POINT, outputs, 1),
    ]
}

#[test]
fn a_large_image_is_cut_into_rows() {
    let mut layers = separable(40, axis(3, 2, [2, 1]), 5);
    layers[0] = Layer::Convolve(axis(1, 1, [0, 1]), 40, 1);
    check(&[2, 2, 90, 70], &layers, false);
    check(&[1, 2, 7000], &layers, false);
}

#[test]
fn a_wide_image_is_cut_across_too() {
    assert!(strips::Strips::cached(40 * 9 * 900, &[1, 5, 9, 900], 7).is_some_and(|strips| strips.across > 1));
    check(&[1, 2, 9, 900], &separable(40, axis(3, 1, [1, 1]), 5), false);
    check(&[1, 2, 9, 900], &[Layer::Convolve(POINT, 40, 1), Layer::MaxPool(axis(3, 1, [0, 2]))], false);
    check(&[1, 2, 9, 3, 300], &[Layer::Convolve(POINT, 40, 1), Layer::MaxPool(axis(2, 1, [0, 1]))], false);
}

#[test]
fn a_small_image_is_cut_for_the_threads() {
    for (samples, int16) in [(1, false), (1, true), (3, true), (4, false)] {
        check(&[samples, 24, 21, 14], &separable(112, axis(3, 1, [1, 1]), 40), int16);
    }
    check(&[1, 96, 14, 14], &separable(128, axis(3, 1, [1, 1]), 8), false);
}

#[test]
fn strips_may_start_within_the_windows_of_a_transposed_convolution() {
    check(&[1, 2, 23, 37], &[Layer::Spread(3, 40), Layer::Spread(2, 1)], false);
    check(&[1, 2, 2, 401], &[Layer::Spread(3, 40), Layer::Spread(2, 3)], false);
}
