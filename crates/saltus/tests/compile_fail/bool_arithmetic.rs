use saltus::typed::Tensor;

fn main() {
    let mask = Tensor::from([true, false]);
    let _ = &mask + &mask;
}
