use saltus::typed::{Const, Tensor};

fn main() {
    let a: Tensor<(Const<2>, Const<3>)> = Tensor::default();
    let b: Tensor<(Const<2>,)> = Tensor::default();
    let _ = a + b;
}
