//! Typed sessions.

use saltus::graph::Graph;
use saltus::ops::math::Binary;
use saltus::ops::shape::Concat;
use saltus::shape::{Dim, Fact};
use saltus::typed::{Const, Dyn, Session, Tensor};
use saltus::{DType, SessionOptions};

use crate::{Batch, refusal};

type Pairs = Tensor<(Batch, Const<2>)>;

/// `difference = a - b` and `both = concat(a, b)`, for matrices of two columns.
fn model() -> saltus::Session {
    let mut graph = Graph::default();
    let inputs = ["a", "b"].map(|name| graph.add_input(name, Fact::new(DType::F32, [Dim::named(name), 2.into()])));
    let outputs = [graph.add(Binary::Sub, inputs).unwrap(), graph.add(Concat { axis: 0 }, inputs).unwrap()];
    for (output, name) in outputs.into_iter().zip(["difference", "both"]) {
        graph.set_name(output, name);
        graph.add_output(output);
    }
    SessionOptions::new().compile(graph).unwrap()
}

fn pairs(rows: usize, value: f32) -> Pairs {
    Tensor::full((Batch(rows), Const), value)
}

#[test]
fn tensors_go_by_name() {
    type Both = Tensor<(Dyn, Const<2>)>;
    let session = Session::<(Pairs, Pairs), (Both, Pairs)>::new(model(), ["b", "a"], ["both", "difference"]).unwrap();
    let (both, difference) = session.call((pairs(1, 1.0), pairs(1, 5.0))).unwrap();
    assert_eq!((both.to_vec(), difference.to_vec()), (vec![5.0, 5.0, 1.0, 1.0], vec![4.0; 2]));
}

#[test]
fn types_are_checked_at_load() {
    let wide = Session::<(Pairs, Tensor<(Batch, Const<3>)>), Pairs>::new(model(), ["a", "b"], ["both"]);
    assert_eq!(refusal(wide), "input \"b\": expected float32[b, 2], got float32[Batch, 3]");
    assert!(Session::<(Pairs, Pairs), Tensor<(Dyn, Dyn), i64>>::new(model(), ["a", "b"], ["both"]).is_err());
    assert!(Session::<(Pairs, Pairs), Tensor<(Dyn,)>>::new(model(), ["a", "b"], ["both"]).is_err());
    assert!(Session::<(Pairs, Pairs), Pairs>::new(model(), ["a", "b"], ["sum"]).is_err());
    assert!(refusal(Session::<(Pairs, Pairs), Pairs>::new(model(), ["a", "a"], ["both"])).contains("twice"));
    assert!(refusal(Session::<Pairs, Pairs>::new(model(), ["a"], ["both"])).contains("\"b\" is missing"));
}

#[test]
fn a_name_has_one_size_in_a_call() {
    let session = Session::<(Pairs, Pairs), Pairs>::new(model(), ["a", "b"], ["both"]).unwrap();
    let refuse = |rows| refusal(session.call((pairs(3, 0.0), pairs(rows, 0.0))));
    assert_eq!(refuse(1), "input \"b\": expected float32[Batch, 2] with Batch=3, got float32[1, 2]");
    assert_eq!(refuse(3), "output \"both\": expected float32[Batch, 2] with Batch=3, got float32[6, 2]");
}
