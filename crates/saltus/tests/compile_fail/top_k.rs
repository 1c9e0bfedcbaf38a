use saltus::typed::{Const, Tensor};

fn main() {
    let a: Tensor<(Const<2>, Const<3>)> = Tensor::default();
    let _ = a.top_k::<1, _>(Const::<5>);
}
