use saltus::typed::Tensor;

saltus::dims!(Batch, Sequence);

fn main() {
    let a: Tensor<(Batch, Sequence)> = Tensor::zeros((Batch(8), Sequence(8)));
    let _ = &a + a.t();
}
