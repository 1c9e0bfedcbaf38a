//! Inputs for timing, where the user has none.

use anyhow::Result;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use saltus::{Cpu, DType, Tensor};

/// Floats are random in [0, 1), and the same each time. All else is 1, which suits indices, masks and lengths.
pub fn tensor(dtype: DType, shape: &[usize]) -> Result<Tensor> {
    let mut tensor = Tensor::zeros(DType::F32, shape)?;
    let elements = tensor.view_mut().expect("a new tensor is not shared").into_slice::<f32>()?;
    let mut random = SmallRng::seed_from_u64(0);
    elements.fill_with(|| if dtype.is_float() { random.random() } else { 1.0 });
    Ok(tensor.cast(dtype, Cpu::serial())?)
}
