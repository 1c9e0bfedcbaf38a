//! Registers an operator that Saltus lacks, through the same traits as the built-in ones, and runs a model that uses it.

use saltus::SessionOptions;
use saltus::ops::prelude::*;

/// Rounds each element to a multiple of `step`.
#[derive(Debug, PartialEq)]
struct Snap {
    step: f32,
}

impl Op for Snap {
    fn name(&self) -> &str {
        "Snap"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        match inputs.get(0)? {
            input if input.dtype == DType::F32 => Ok(vec![input.outline()]),
            input => Err(Error::Type(format!("expected float32, got {input}"))),
        }
    }
}

impl Kernel for Snap {
    fn run(&self, call: &mut Call) -> Result<()> {
        for (output, input) in call.output_slice::<f32>(0)?.iter_mut().zip(call.slice::<f32>(0)?) {
            *output = (input / self.step).round() * self.step;
        }
        Ok(())
    }
}

fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let step = node.attribute_or("step", 1.0)?;
    node.apply(Snap { step })
}

fn main() -> Result<()> {
    // y = com.example.Snap<step = 0.25>(Relu(x))
    let model = include_bytes!("snap.onnx");
    let session = SessionOptions::new().operator(Operator::new("com.example", "Snap", build)).load_bytes(model)?;
    let outputs = session.run([("x", Tensor::vector([-1.0f32, 0.3, 0.9]))])?;
    let snapped: &[f32] = outputs.tensor("y")?.as_slice()?;
    assert_eq!(snapped, [0.0, 0.25, 1.0]);
    println!("{snapped:?}");
    Ok(())
}

#[test]
fn the_example_runs() -> Result<()> {
    main()
}
