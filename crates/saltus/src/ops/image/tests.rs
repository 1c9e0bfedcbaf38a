use super::*;
use crate::graph::{Context, evaluate};
use crate::testing::{assert_close, random, run};

fn resized(op: &Resize, image: &Tensor, scales: &[f32]) -> Tensor {
    let inputs = [Some(image.into()), None, Some(Tensor::vector(scales).into())];
    evaluate(op, inputs, &Context::new(Cpu::serial())).unwrap().remove(0).into_tensor().unwrap()
}

#[test]
fn positions_halfway_follow_the_rounding_mode() {
    for (rounding, expected) in [
        (Rounding::HalfDown, [1, 1, 2, 2]),
        (Rounding::HalfUp, [1, 2, 2, 2]),
        (Rounding::Floor, [1, 1, 2, 2]),
        (Rounding::Ceil, [1, 2, 2, 2]),
    ] {
        let op = Resize::new(Interpolation::Nearest(rounding), Coordinates::Asymmetric);
        assert_eq!(resized(&op, &Tensor::vector([1, 2]), &[2.0]), Tensor::vector(expected), "{rounding:?}");
    }
}

#[test]
fn a_resize_keeps_channels_last_and_its_values() {
    let pixels = random(&[2, 3, 4, 5, 6], 1);
    let image = pixels.relaid(pixels.layout().permute(&[0, 4, 1, 2, 3]));
    for interpolation in [Interpolation::Nearest(Rounding::Floor), Interpolation::Linear, Interpolation::Cubic(-0.5)] {
        let (op, scales) = (Resize::new(interpolation, Coordinates::HalfPixel), [1.0, 1.0, 2.0, 0.5, 1.4]);
        let output = resized(&op, &image, &scales);
        assert_eq!(*output.layout(), Layout::channels_last(&[2, 6, 6, 2, 7]));
        assert_close(&output, &resized(&op, &image.contiguous(Cpu::serial()).unwrap(), &scales), 1e-5);
    }
}

#[test]
fn sampling_the_identity_grid_gives_the_image() {
    let image = random(&[1, 3, 4, 5], 2);
    let identity = Tensor::new(vec![1f32, 0.0, 0.0, 0.0, 1.0, 0.0], &[1, 2, 3]).unwrap();
    for interpolation in
        [Interpolation::Nearest(Rounding::HalfEven), Interpolation::Linear, Interpolation::Cubic(-0.75)]
    {
        for (align_corners, beyond) in [(false, Beyond::Zeros), (true, Beyond::Reflection)] {
            let grid = run(&AffineGrid { align_corners }, &[&identity, &Tensor::vector([1i64, 3, 4, 5])]).unwrap();
            let op = GridSample { interpolation, beyond, align_corners };
            assert_close(&run(&op, &[&image, &grid[0]]).unwrap()[0], &image, 1e-5);
        }
    }
}

#[test]
fn points_at_infinity_are_outside() {
    let image = Tensor::new(vec![1f32, 2.0], &[1, 1, 1, 2]).unwrap();
    let grid = Tensor::new(vec![f32::INFINITY, 0.0, f32::NEG_INFINITY, 0.0], &[1, 1, 2, 2]).unwrap();
    for (beyond, expected) in [(Beyond::Zeros, [0.0, 0.0]), (Beyond::Border, [2.0, 1.0])] {
        let op = GridSample { interpolation: Interpolation::Linear, beyond, align_corners: false };
        assert_eq!(run(&op, &[&image, &grid]).unwrap()[0].to_vec::<f32>().unwrap(), expected);
    }
}

#[test]
fn regions_pool_their_pixels_and_name_an_image() {
    let image = Tensor::new((0..8).map(|n| n as f32).collect(), &[1, 1, 2, 4]).unwrap();
    let op = RegionPool { bins: [1, 2], scale: 1.0, binning: Binning::Snapped, max: true };
    let pooled = |number: f32| run(&op, &[&image, &Tensor::new(vec![number, 0.0, 0.0, 3.0, 1.0], &[1, 5]).unwrap()]);
    assert_eq!(pooled(0.0).unwrap()[0].to_vec::<f32>().unwrap(), [5.0, 7.0]);
    assert_eq!(pooled(1.0).unwrap_err().to_string(), "index 1 is out of range for an axis of size 1");
}
