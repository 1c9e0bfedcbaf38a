//! Imports, compiles and runs arbitrary bytes as a model. Any panic aborts, even one that the library would contain.
#![no_main]

use std::time::{Duration, Instant};

use libfuzzer_sys::fuzz_target;
use saltus::{Error, Port, PortDim, Result, RunOptions, SessionOptions, Tensor};

const MEMORY_LIMIT: usize = 1 << 20;

fn zeros(port: &Port) -> Option<Tensor> {
    let size = |dim: &PortDim| if let PortDim::Fixed(size) = dim { *size } else { 2 };
    let shape: Vec<usize> = port.shape.iter().flatten().map(size).collect();
    let len = shape.iter().try_fold(1usize, |len, &size| len.checked_mul(size))?;
    (len < MEMORY_LIMIT / 8).then(|| Tensor::zeros(port.dtype, &shape).ok())?
}

fn load_and_run(bytes: &[u8]) -> Result<()> {
    let session = SessionOptions::new().threads(1).memory_limit(MEMORY_LIMIT).load_bytes(bytes)?;
    let inputs = session.inputs().iter().filter_map(|port| Some((&port.name, zeros(port)?)));
    let options = RunOptions { deadline: Some(Instant::now() + Duration::from_millis(50)), ..Default::default() };
    session.run_with(inputs, &options).map(drop)
}

fuzz_target!(|bytes: &[u8]| {
    if let Err(error) = load_and_run(bytes) {
        assert!(!matches!(error.root(), Error::Internal(_)), "{error}");
    }
});
