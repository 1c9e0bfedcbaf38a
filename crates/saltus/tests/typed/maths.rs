//! Values, errors, and the reuse of buffers.

use saltus::typed::{Const, Dyn, Interpolation, One, Rank2, Shape, Tensor, Window};
use saltus::{Cpu, Scalar, f16};

use crate::{Batch, assert_close, refusal};

fn matrix() -> Tensor<(Const<2>, Const<3>)> {
    Tensor::from([[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]])
}

#[test]
fn constructors() {
    assert_eq!(Tensor::<_, u8>::range(1..8, 3).unwrap().to_vec(), [1, 4, 7]);
    assert_eq!(Tensor::range(1.0..0.0, -0.5).unwrap().to_vec(), [1f32, 0.5]);
    assert!(Tensor::range(0..1, 0).is_err());
    assert_eq!(Tensor::from_fn([2, 2], |[row, column]| (10 * row + column) as u8).to_vec(), [0, 1, 10, 11]);
    assert_eq!(Tensor::full([2], "a".to_string()).to_vec(), ["a", "a"]);
    assert_eq!(Tensor::<(), i64>::from(-3isize).item(), -3);
    assert!(Tensor::from_slice([2, 2], &[1, 2, 3]).is_err());
    let draw = |seed| Tensor::<Rank2>::random_uniform([50, 50], 2.0..3.0, seed);
    assert!(draw(1) == draw(1) && draw(1) != draw(2));
    assert!((draw(1).greater_equal(2.0) & draw(1).less(3.0)).all());
    assert!((Tensor::<_, f64>::random_normal([9000], 3).variance::<0>().item() - 1.0).abs() < 0.1);
}

#[test]
fn operators_broadcast_and_take_scalars() {
    let x = matrix();
    assert_close(10.0f32 - &x * 2.0 + Tensor::from([1.0, 0.0, -1.0]), &[9.0, 0.0, 3.0, 3.0, 6.0, -3.0]);
    assert_close(-(x.t() / x.max::<1>()).pow(2.0), &[-0.04, -4.0 / 9.0, -1.0, -1.0 / 9.0, -0.36, -1.0]);
    assert_eq!((Tensor::from([7i64, -7]) % 4).to_vec(), [3, -3]);
    assert_eq!((Tensor::from([1u8, 2]) * Scalar::from(3.0)).to_vec(), [3, 6]);
    assert!(Tensor::from([1u8]).try_mul(Scalar::from(-1)).is_err());
    assert_close((x.cast::<f16>() + f16::ONE).sum::<0>().cast(), &[7.0, 9.0, 11.0]);
    assert_close(x.clone().clamp(2.0, 5.0), &[2.0, 5.0, 3.0, 4.0, 2.0, 5.0]);
    assert_close(x.greater(3.5).choose(&x, 0.0).unwrap(), &[0.0, 5.0, 0.0, 4.0, 0.0, 6.0]);
    assert_close(x.masked_fill(&Tensor::from([true, false, true]), 0.0).unwrap(), &[0.0, 5.0, 0.0, 0.0, 2.0, 0.0]);
}

#[test]
fn code_can_be_generic_over_shapes() {
    fn mix<S: Shape>(a: &Tensor<S>, b: Tensor<S>) -> Tensor<S> {
        (a + b) * 0.5
    }
    assert_eq!(mix(&matrix(), matrix()), matrix());
}

#[test]
fn only_a_buffer_that_nothing_shares_is_reused() {
    let address = |tensor: &Tensor<Rank2>| tensor.untyped().view().address();
    let ones = || Tensor::<Rank2>::ones([9, 9]);
    let layouts = [ones(), ones().t()];
    for x in layouts {
        let (buffer, y) = (address(&x), x.clone() * 1.0);
        let mut result = (&y - (x * 3.0 + &y)).abs();
        result += &y;
        assert_eq!((address(&result), result.to_vec()), (buffer, vec![4.0; 81]));

        let mut shared = y.clone();
        shared *= 5.0;
        assert_eq!((shared.to_vec(), (-y.clone()).to_vec(), y), (vec![5.0; 81], vec![-1.0; 81], ones()));
    }
}

#[test]
fn misfits_name_the_operation_and_both_shapes() {
    let ones = Tensor::<Rank2>::ones;
    assert_eq!(refusal(ones([2, 3]).try_add(ones([4, 3]))), "add: shapes [2, 3] and [4, 3] do not broadcast");
    assert_eq!(refusal(ones([2, 3]).try_less(ones([2, 2]))), "less: shapes [2, 3] and [2, 2] do not broadcast");
    assert_eq!(
        refusal(ones([2, 3]).try_matmul(&ones([2, 3]))),
        "matmul: shapes [2, 3] and [2, 3] cannot be multiplied"
    );
    assert_eq!(refusal(ones([2, 3]).reshape([4])), "reshape: cannot reshape [2, 3] to [4]");
    assert_eq!(refusal(ones([2, 3]).expand([2, 1])), "expand: cannot stretch [2, 3] to [2, 1]");
    assert_eq!(refusal(ones([2, 3]).filter(&Tensor::from([true]))), "filter: shapes [2, 3] and [1] differ in length");
    let joined = ones([2, 3]).concat::<0, Dyn, _>(&ones([2, 4]));
    assert_eq!(refusal(joined), "concat: cannot join [2, 3] and [2, 4] along axis 0");
    assert!(ones([2, 3]).concat::<0, Const<5>, _>(&ones([2, 3])).is_err());
    assert!(ones([2, 3]).top_k::<1, _>(Dyn(4)).is_err() && ones([2, 0]).argmax::<1>().is_err());
    assert!(ones([2, 3]).select::<0, _>(&Tensor::from([2])).is_err() && ones([2, 3]).squeeze::<0>().is_err());
    assert!(ones([2, 3]).layer_norm(&Tensor::ones([2]), &Tensor::ones([2]), 0.0).is_err());
}

#[test]
fn named_and_constant_sizes_never_stretch() {
    let batch = |size| Tensor::<_>::ones((Batch(size),));
    assert_eq!(refusal(batch(1).try_mul(batch(4))), "mul: shapes [Batch=1] and [Batch=4] do not broadcast");
    assert!(Tensor::from([1.0]).try_add(Tensor::<_>::ones([4])).is_err());
    assert_eq!((Tensor::<_>::ones((One,)) + batch(4)).shape(), (Batch(4),));
}

#[test]
#[should_panic(expected = "sub: shapes [2] and [3] do not broadcast")]
fn operators_panic_with_the_same_message() {
    let _ = Tensor::<_>::ones([2]) - Tensor::<_>::ones([3]);
}

#[test]
fn along_axes() {
    let x = matrix();
    assert_close(x.mean::<0>(), &[2.5, 3.5, 4.5]);
    assert_close(x.variance::<-1>(), &[8.0 / 3.0; 2]);
    assert_eq!((x.min_all().item(), x.product_all().item()), (1.0, 720.0));
    assert_eq!(x.argmin::<1>().unwrap().to_vec(), [0, 1]);
    let (sorted, places) = x.sort_descending::<1>();
    assert_eq!(places.to_vec(), [1, 2, 0, 2, 0, 1]);
    assert_eq!(x.gather::<1, _>(&places).unwrap(), sorted);
    assert_eq!(Tensor::zeros(x.shape()).scatter::<1, _>(&places, &sorted).unwrap(), x);
    let counts = Tensor::from([0, 0]).scatter_add::<0, _>(&Tensor::from([1, 1, 0]), &Tensor::from([1, 2, 4]));
    assert_eq!(counts.unwrap().to_vec(), [4, 3]);
    assert_close(x.clone().cumprod::<1>(), &[1.0, 5.0, 15.0, 4.0, 8.0, 48.0]);
    assert_close(x.clone().ln().softmax::<0>(), &[0.2, 5.0 / 7.0, 1.0 / 3.0, 0.8, 2.0 / 7.0, 2.0 / 3.0]);
    assert_close(x.log_softmax::<1>().exp().sum::<1>(), &[1.0; 2]);
}

#[test]
fn normalisations() {
    let (x, scale) = (Tensor::from([[3.0, 4.0], [0.0, 0.0]]), Tensor::from([1.0, 2.0]));
    assert_close(x.clone().normalize::<1>(), &[0.6, 0.8, 0.0, 0.0]);
    assert_close(x.clone().layer_norm(&scale, &scale, 1e-9).unwrap(), &[0.0, 4.0, 1.0, 2.0]);
    assert_close(x.rms_norm(&scale, 3.5).unwrap(), &[0.75, 2.0, 0.0, 0.0]);
}

#[test]
fn images() {
    let x = Tensor::from([[[[1.0, 2.0], [3.0, 4.0]]]]);
    let convolved =
        x.conv(&Tensor::from([[[[1.0, -1.0]]], [[[2.0, 0.0]]]]), Some(&Tensor::from([0.0, 1.0])), Window::default());
    let convolved = convolved.unwrap();
    assert_close(convolved.clone(), &[-1.0, -1.0, 3.0, 7.0]);
    let scaled = convolved.grouped_conv(&Tensor::from([[[[2.0]]], [[[3.0]]]]), None, Window::default(), 2);
    assert_close(scaled.unwrap(), &[-2.0, -2.0, 9.0, 21.0]);
    assert_close(x.average_pool([2, 1], Window::default()).unwrap(), &[2.0, 3.0]);
    assert_close(x.resize([1, 4], Interpolation::Linear).unwrap(), &[2.0, 2.25, 2.75, 3.0]);
    assert!(x.max_pool([2, 2], Window::new(0, 0)).is_err());
}

#[test]
fn threads_follow_the_device_and_change_no_bit() {
    let x = Tensor::<Rank2>::random_normal([70, 600], 1);
    let alone = x.to_device(&Cpu::serial()).unwrap().softmax::<1>();
    assert_eq!((alone.device().threads, alone), (1, x.softmax::<1>()));
}
