use saltus::typed::{Const, Tensor};

fn main() {
    let a: Tensor<(Const<2>, Const<3>)> = Tensor::default();
    let _ = a.slice([0..1, 0..1, 0..1]);
}
