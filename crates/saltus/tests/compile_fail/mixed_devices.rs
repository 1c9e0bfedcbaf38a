use saltus::typed::{Device, Rank2, Tensor};

fn add<Gpu: Device>(on_gpu: Tensor<Rank2, f32, Gpu>, in_memory: Tensor<Rank2>) {
    let _ = on_gpu + in_memory;
}

fn main() {}
