//! A tour of typed tensors. Every type that is written out is checked by the compiler: change one, and see what it says.

use saltus::graph::Graph;
use saltus::ops::linalg::MatMul;
use saltus::shape::Fact;
use saltus::typed::{Const, Dyn, One, Rank2, Session, Tensor, Window};
use saltus::{DType, Result, Scalar, SessionOptions};

saltus::dims!(Batch);

/// Constant and run-time dimensions mix, and types can be dropped and regained.
fn shapes() -> Result<()> {
    let x: Tensor<(Batch, Const<3>)> = Tensor::random_normal((Batch(4), Const), 7);
    let weights: Tensor<(Const<3>, Const<2>)> = Tensor::from([[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]]);
    let y: Tensor<(Batch, Const<2>)> = x.matmul(&weights) + Tensor::from([0.5, -0.5]);
    println!("a layer gives {y:.3?}");

    // With only the rank fixed, sizes are checked at run time.
    let (a, b) = (Tensor::<Rank2>::ones([2, 3]), Tensor::<Rank2>::ones([4, 3]));
    println!("{}", a.try_add(b).unwrap_err());

    let untyped: saltus::Tensor = y.into();
    println!("{}", Tensor::<(Dyn, Const<5>)>::try_from(untyped).unwrap_err());
    Ok(())
}

/// A detector's boxes: any number of rows of four.
fn variable_length() -> Result<()> {
    let rows = [[0.0, 0.0, 4.0, 4.0], [1.0, 1.0, 2.0, 2.0], [2.0, 0.0, 9.0, 5.0]].map(Tensor::from);
    let boxes: Tensor<(Dyn, Const<4>)> = Tensor::pack(&rows)?;
    let sides: Tensor<(Dyn, Const<2>)> = boxes.narrow::<1, _>(2, Const::<2>)? - boxes.narrow::<1, _>(0, Const::<2>)?;
    let large = boxes.filter(&sides.product::<1>().greater(10.0))?;
    for row in large.unpack() {
        println!("a large box: {row}");
    }
    let large = large.into_len::<3>().expect_err("there are only two, so the tensor is handed back");
    let pair: Tensor<(Const<2>, Const<4>)> = large.into_len().expect("there are two");
    assert_eq!(pair.get([1, 2]), Some(9.0));
    Ok(())
}

fn scalars() -> Result<()> {
    let scale = Scalar::from(2.5f64);
    println!("{scale:#.2} takes {} bytes; one is {:#}", scale.size(), Scalar::one(DType::U8)?);
    let total: Tensor<(), f32> = (Tensor::from([1.0, 3.0]) * scale).sum_all();
    assert_eq!(Scalar::from(total), Scalar::from(10f32));
    Ok(())
}

fn truth_values() -> Result<()> {
    let nothing: Tensor<(Const<2>, Const<3>), bool> = Tensor::default();
    let mut corner = nothing.clone();
    corner.slice_assign((..1, 1..), true)?;
    println!("a corner:\n{}", corner.cast::<u8>());
    assert!(corner.any() && !nothing.any() && (&corner | !&corner).all());
    Ok(())
}

fn maths() -> Result<()> {
    let x: Tensor<(Const<2>, Const<3>)> = Tensor::range(0.0..6.0, 1.0)?.reshape((Const, Const))?;
    let means: Tensor<(Const<2>, One)> = x.mean_keep::<1>();
    let shares = (&x - means).softmax::<-1>();
    let (best, places) = shares.top_k::<1, _>(Const::<2>)?;
    println!("the best shares\n{best:.2}\nare at\n{places}");
    let longer: Tensor<(Const<4>, Const<3>)> = x.concat::<0, Const<4>, _>(&shares)?;
    println!("running sums:\n{:.1}", longer.t().cumsum::<1>());

    let images: Tensor<(Batch, Const<3>, Dyn, Dyn)> = Tensor::ones((Batch(2), Const, Dyn(8), Dyn(8)));
    let filters = Tensor::random_normal((Const::<16>, Const::<3>, Const::<3>, Const::<3>), 1);
    let features = images.conv(&filters, None, Window::new(1, 1))?.relu().max_pool([2, 2], Window::new(2, 0))?;
    println!("features of shape {:?}", features.shape());
    Ok(())
}

/// A model as a function. `Session::load` takes an ONNX file; this one is built in place.
fn session() -> Result<()> {
    let mut graph = Graph::default();
    let points = graph.add_input("points", Fact::with_rank(DType::F32, 2));
    let weights = graph.add_constant(Tensor::from([[1f32, 0.0, -1.0], [0.0, 1.0, -1.0]]).into());
    let scores = graph.add(MatMul::default(), [points, weights])?;
    graph.set_name(scores, "scores");
    graph.add_output(scores);

    type Classifier = Session<Tensor<(Batch, Const<2>)>, Tensor<(Batch, Const<3>)>>;
    let classify = Classifier::new(SessionOptions::new().compile(graph)?, ["points"], ["scores"])?;
    let points = Tensor::from_vec((Batch(2), Const), vec![0.1, 0.9, -1.0, -1.0])?;
    let classes: Tensor<(Batch,), i64> = classify.call(points)?.argmax::<1>()?;
    println!("classes: {classes}");
    assert_eq!(classes.to_vec(), [1, 2]);
    Ok(())
}

fn main() -> Result<()> {
    shapes()?;
    variable_length()?;
    scalars()?;
    truth_values()?;
    maths()?;
    session()
}

#[test]
fn the_example_runs() -> Result<()> {
    main()
}
