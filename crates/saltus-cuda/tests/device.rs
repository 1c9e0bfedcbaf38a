//! The crate as its users see it, with a GPU and without one.

use saltus::typed::{Const, Device, Dyn, Tensor};
use saltus::{Error, Result};
use saltus_cuda::Cuda;

#[test]
fn asking_for_a_gpu_that_is_not_there_says_what_is_missing() {
    let error = Cuda::new(u16::MAX).unwrap_err();
    let causes: &[&str] = match saltus_cuda::is_available() {
        true => &["there is no GPU 65535"],
        false => &["NVIDIA driver", "nvidia-smi", "pip install"],
    };
    assert!(matches!(&error, Error::Device(message) if causes.iter().any(|cause| message.contains(cause))), "{error}");
}

fn mixed_work<D: Device>(x: Tensor<(Dyn, Const<8>), f32, D>) -> Result<Vec<f32>> {
    let mut shares = (x.matmul(&x.t()) * 0.5 + 1.0).softmax::<1>();
    shares.slice_assign((..1, ..), 2.0)?;
    let rows = shares.filter(&shares.sum::<1>().less(1.5))?;
    Ok(Tensor::pack_on(rows.device(), &rows.unpack())?.t().to_vec())
}

#[test]
#[ignore = "needs a GPU"]
fn typed_tensors_give_the_same_results_as_on_the_cpu() -> Result<()> {
    let x = Tensor::random_normal((Dyn(5), Const::<8>), 1);
    let (got, expected) = (mixed_work(x.to_device(&Cuda::new(0)?)?)?, mixed_work(x)?);
    assert_eq!((got.len(), expected.len()), (20, 20));
    assert!(got.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-5), "{got:?} is not {expected:?}");
    Ok(())
}
