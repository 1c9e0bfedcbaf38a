//! Each shape that the types give is the one that the engine's shape rules give.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use saltus::graph::{Context, Op, evaluate};
use saltus::ops::linalg::MatMul;
use saltus::ops::math::{Axes, Binary, Reduce, Reduction};
use saltus::typed::{Broadcast, Const, Dyn, HasAxis, Matmul, One, Shape, Tensor, Window};
use saltus::{Cpu, Element};

use crate::{Batch, Sequence};

/// Checks the run-time sizes against both the type and `expected`.
#[track_caller]
fn check<S: Shape, E: Element>(tensor: Tensor<S, E>, expected: &[usize]) {
    assert_eq!(tensor.untyped().shape(), expected);
    assert_eq!(tensor.untyped().dtype(), E::DTYPE);
    assert!(S::from_sizes(expected).is_some(), "{expected:?} is not {:?}", S::SIZES);
}

/// Checks a result against the operator's own, elements included.
#[track_caller]
fn check_against<S: Shape>(result: Tensor<S>, op: &dyn Op, inputs: &[&saltus::Tensor]) {
    let outputs = evaluate(op, inputs.iter().map(|&input| Some(input.into())), &Context::new(Cpu::serial())).unwrap();
    let expected = outputs[0].tensor().unwrap();
    assert_eq!(result.untyped(), expected);
    check(result, expected.shape());
}

fn whole_numbers<S: Shape>(shape: S) -> Tensor<S> {
    let flat: Tensor<(Dyn,)> = (0..shape.sizes().as_ref().iter().product()).map(|at: usize| (at % 7) as f32).collect();
    flat.untyped().reshape(shape.sizes().as_ref()).unwrap().try_into().unwrap()
}

fn check_broadcast<A: Shape + Broadcast<B>, B: Shape + Broadcast<A>>(a: A, b: B) {
    let (a, b) = (whole_numbers(a), whole_numbers(b));
    check_against(&a - &b, &Binary::Sub, &[a.untyped(), b.untyped()]);
    check_against(whole_numbers(b.shape()) - whole_numbers(a.shape()), &Binary::Sub, &[b.untyped(), a.untyped()]);
}

fn check_matmul<A: Shape + Matmul<B>, B: Shape>(a: A, b: B) {
    let (a, b) = (whole_numbers(a), whole_numbers(b));
    check_against(a.matmul(&b), &MatMul::default(), &[a.untyped(), b.untyped()]);
}

fn check_axis<const A: i64, S: HasAxis<A>>(x: &Tensor<S>) {
    let sum = |keep_dims| Reduce { reduction: Reduction::Sum, axes: Axes::Listed(vec![A]), keep_dims };
    check_against(x.sum::<A>(), &sum(false), &[x.untyped()]);
    check_against(x.sum_keep::<A>(), &sum(true), &[x.untyped()]);
    let (sizes, axis) = (x.untyped().shape(), A.rem_euclid(S::SIZES.len() as i64) as usize);
    let with = |size: &[usize]| [&sizes[..axis], size, &sizes[axis + 1..]].concat();
    check(x.softmax::<A>(), sizes);
    check(x.clone().cumsum::<A>(), sizes);
    check(x.sort::<A>().1, sizes);
    check(x.pad::<A>(1, 2, 0.0).unwrap(), &with(&[sizes[axis] + 3]));
    check(Tensor::concat_all::<A>(&[x.clone(), x.clone()]).unwrap(), &with(&[2 * sizes[axis]]));
    if sizes[axis] > 0 {
        check(x.argmax::<A>().unwrap(), &with(&[]));
        check(x.at::<A>(0).unwrap(), &with(&[]));
        check(x.top_k::<A, _>(One).unwrap().0, &with(&[1]));
        check(x.narrow::<A, _>(0, One).unwrap(), &with(&[1]));
        check(x.select::<A, _>(&Tensor::from([0, -1, 0])).unwrap(), &with(&[3]));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn broadcasts(b in 0..5usize, s in 0..5usize, n in 0..5usize) {
        let (batch, sequence, three) = (Batch(b), Sequence(s), Const::<3>);
        check_broadcast((), ());
        check_broadcast((batch, three), ());
        check_broadcast((batch, three), (three,));
        check_broadcast((batch, One), (One, sequence));
        check_broadcast((batch, three), (Dyn(b), Dyn(1)));
        check_broadcast((Batch(3), Dyn(n)), (three, Dyn(1)));
        check_broadcast((batch, One, sequence, One, Dyn(n), three), (Const::<2>, sequence, Dyn(2), One, One));
    }

    #[test]
    fn products(b in 0..4usize, s in 0..5usize, k in 0..5usize) {
        let (batch, sequence, three) = (Batch(b), Sequence(s), Const::<3>);
        check_matmul((Dyn(k),), (Dyn(k),));
        check_matmul((batch, three), (three,));
        check_matmul((three,), (batch, three, sequence));
        check_matmul((sequence, Dyn(k)), (Dyn(k), three));
        check_matmul((batch, sequence, three), (three, Dyn(k)));
        check_matmul((batch, One, sequence, three), (Const::<2>, Dyn(3), sequence));
    }

    #[test]
    fn axes(b in 0..4usize, s in 0..4usize, n in 0..4usize) {
        let x = whole_numbers((Batch(b), Const::<2>, Sequence(s), One, Dyn(n), Const::<3>));
        macro_rules! each { ($x:expr; $($axis:literal)*) => { $(check_axis::<$axis, _>(&$x);)* } }
        each!(x; 0 1 2 3 4 5 -1 -2 -3 -4 -5 -6);
        each!(whole_numbers((Batch(b), Const::<3>)).t(); 0 1 -1 -2);
        each!(whole_numbers((Dyn(n),)); 0 -1);
    }

    #[test]
    fn rearrangements(b in 0..4usize, s in 0..4usize) {
        let x = whole_numbers((Batch(b), Sequence(s), Const::<6>));
        check(x.permute::<2, 0, 1>(), &[6, b, s]);
        check(x.transpose::<0, -1>(), &[6, s, b]);
        check(x.unsqueeze::<1>(), &[b, 1, s, 6]);
        check(x.unsqueeze::<-1>().squeeze::<3>().unwrap(), &[b, s, 6]);
        check(x.t().reshape((Dyn(b * s * 2), Const::<3>)).unwrap(), &[b * s * 2, 3]);
        check(x.expand((Const::<2>, Batch(b), Dyn(s), Const::<6>)).unwrap(), &[2, b, s, 6]);
        check(x.slice((.., ..s / 2, 1..=2)).unwrap(), &[b, s / 2, 2]);
        check(x.concat::<2, Const<12>, _>(&x).unwrap(), &[b, s, 12]);
        check(Tensor::stack::<-2>(&[x.clone(), x.clone()]).unwrap(), &[b, s, 2, 6]);
        check(Tensor::pack(&x.unpack()).unwrap(), &[b, if b == 0 { 0 } else { s }, 6]);
        check(x.filter(&Tensor::from_fn([b], |[row]| row % 2 == 1)).unwrap(), &[b / 2, s, 6]);
        let filters = whole_numbers((Const::<2>, Sequence(s), Const::<3>));
        check(x.conv(&filters, None, Window::new(2, 1)).unwrap(), &[b, 2, 3]);
        check(x.max_pool([2], Window::default()).unwrap(), &[b, s, 5]);
    }
}
