//! The Rust interface to a session, and what its plans promise.

use std::time::Instant;

use saltus::graph::Graph;
use saltus::ops::math::{Binary, Unary};
use saltus::ops::shape::{Concat, Split, Transpose};
use saltus::runtime::Action;
use saltus::shape::{Dim, Fact};
use saltus::{CancelToken, DType, Error, RunOptions, Session, SessionOptions, Tensor, TensorMut, TensorView};

/// `y = concat(-x, transpose(transpose(x) * transpose(x)))` along the columns, for `x` of two columns.
fn graph() -> Graph {
    let mut graph = Graph::default();
    let x = graph.add_input("x", Fact::new(DType::F32, [Dim::named("rows"), 2.into()]));
    let negated = graph.add(Unary::Neg, [x]).unwrap();
    let flipped = graph.add(Transpose::new(&[1, 0]), [x]).unwrap();
    let squared = graph.add(Binary::Mul, [flipped, flipped]).unwrap();
    let squared = graph.add(Transpose::new(&[1, 0]), [squared]).unwrap();
    let y = graph.add(Concat { axis: 1 }, [negated, squared]).unwrap();
    graph.set_name(y, "y");
    graph.add_output(y);
    graph
}

fn session() -> Session {
    SessionOptions::new().compile(graph()).unwrap()
}

fn counting(rows: usize) -> (Tensor, Vec<f32>) {
    let x: Vec<f32> = (0..rows * 2).map(|i| i as f32).collect();
    let y = x.chunks(2).flat_map(|row| [-row[0], -row[1], row[0] * row[0], row[1] * row[1]]).collect();
    (Tensor::new(x, &[rows, 2]).unwrap(), y)
}

#[test]
fn threads_share_a_session_while_shapes_change() {
    let session = session();
    std::thread::scope(|scope| {
        for caller in 0..8 {
            let session = &session;
            scope.spawn(move || {
                for rows in (0..40).map(|run| run * 7 % (caller + 5)) {
                    let (x, y) = counting(rows);
                    assert_eq!(session.run([("x", &x)]).unwrap().tensor("y").unwrap().as_slice::<f32>().unwrap(), y);
                }
            });
        }
    });
}

#[test]
fn outputs_go_into_the_callers_buffer() {
    let (session, (x, y)) = (session(), counting(3));
    assert_eq!(session.output_shapes(&[("x", &[3, 2])]).unwrap(), [Some(vec![3, 4])]);
    let mut buffer = [0f32; 12];
    session.run_into([("x", &x)], [("y", TensorMut::new(&mut buffer, &[3, 4]).unwrap())]).unwrap();
    assert_eq!(buffer[..], y);
    let misfit = session.run_into([("x", &x)], [("y", TensorMut::new(&mut buffer, &[4, 3]).unwrap())]);
    assert!(matches!(misfit, Err(Error::OutputMismatch { .. })), "{misfit:?}");
}

#[test]
fn a_wrong_input_is_told_what_was_expected() {
    let session = session();
    let message = |name, tensor: Tensor| session.run([(name, tensor)]).unwrap_err().to_string();
    assert_eq!(message("z", counting(1).0), r#"the model has no input "z"; its inputs are ["x"]"#);
    assert_eq!(message("x", Tensor::vector([1f32])), r#"input "x": expected float32[rows, 2], got float32[1]"#);
    let doubles = Tensor::new(vec![1f64, 2.0], &[1, 2]).unwrap();
    assert_eq!(message("x", doubles), r#"input "x": expected float32[rows, 2], got float64[1, 2]"#);
    let nothing: [(&str, TensorView); 0] = [];
    assert!(matches!(session.run(nothing), Err(Error::MissingInput { .. })));
    assert!(matches!(Session::load("no such file.onnx"), Err(Error::Io { .. })));
}

#[test]
fn an_interrupted_or_failed_run_leaves_the_session_usable() {
    let session = SessionOptions::new().memory_limit(1000).compile(graph()).unwrap();
    let (cancel, (x, y)) = (CancelToken::default(), counting(2));
    cancel.cancel();
    let cancelled = session.run_with([("x", &x)], &RunOptions { cancel: Some(cancel), ..Default::default() });
    assert!(matches!(cancelled, Err(Error::Cancelled)));
    let late = session.run_with([("x", &x)], &RunOptions { deadline: Some(Instant::now()), ..Default::default() });
    assert!(matches!(late, Err(Error::DeadlineExceeded)));
    assert!(matches!(session.run([("x", counting(500).0)]).unwrap_err().root(), Error::Memory(_)));
    assert_eq!(session.run([("x", &x)]).unwrap().tensor("y").unwrap().to_vec::<f32>().unwrap(), y);
}

#[test]
fn a_long_chain_needs_the_arena_of_one_link() {
    let mut graph = Graph::default();
    let mut value = graph.add_input("x", Fact::new(DType::F32, [4, 256]));
    for _ in 0..20 {
        value = graph.add(Unary::Sin, [value]).unwrap();
    }
    graph
        .add_node(std::sync::Arc::new(Split { axis: 1, parts: 2 }), vec![Some(value)])
        .unwrap()
        .into_iter()
        .for_each(|half| graph.add_output(half));
    let report = SessionOptions::new().rewrites(false).compile(graph).unwrap().plan(&[]).unwrap();
    assert_eq!(report.arena_bytes, 4 * 256 * 4);
    assert_eq!(report.steps.last().map(|split| (split.action, split.copies)), Some((Action::View, 0)));
}
