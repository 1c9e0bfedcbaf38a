use saltus::typed::{Const, Tensor};

fn main() {
    let a: Tensor<(Const<2>, Const<3>)> = Tensor::default();
    let b = a.cast::<f64>();
    let _ = a + b;
}
