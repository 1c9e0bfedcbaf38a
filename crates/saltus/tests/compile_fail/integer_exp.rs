use saltus::typed::Tensor;

fn main() {
    Tensor::from([1i32, 2]).exp();
}
