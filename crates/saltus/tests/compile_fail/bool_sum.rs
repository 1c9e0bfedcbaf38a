use saltus::typed::Tensor;

fn main() {
    Tensor::from([true, false]).sum_all();
}
