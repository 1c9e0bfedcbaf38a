//! A pointwise convolution that scales its input's channels as it reads them, as after squeeze-and-excitation.

use saltus_kernels::conv::{MAX_NARROW_OUTPUTS, WindowAxis};

use super::convolution::{Conv, PackedConv, parameters_of, with_constant_parameters};
use crate::ops::prelude::*;

/// A [`Conv`] of input 0 times the gates in input 4, which have an element for each channel of each sample.
/// Any residual has the shape of the result.
#[derive(Clone, Debug, PartialEq)]
pub struct GatedConv {
    /// A pointwise convolution of `float32`, with one group and several inputs and outputs.
    pub conv: Conv,
}

const GATES: usize = 4;

impl Op for GatedConv {
    fn name(&self) -> &str {
        "GatedConv"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let (input, weights, gates) = (inputs.get(0)?, inputs.get(1)?, inputs.get(GATES)?);
        let result = self.conv.infer(inputs)?;
        let suits = || {
            let (shape, filters) = (input.shape()?, weights.sizes()?);
            let is_point = |axis: WindowAxis| WindowAxis { dilation: 1, ..axis } == WindowAxis::POINT;
            let is_pointwise = self.conv.groups == 1 && self.conv.sliding.axes(&filters[2..]).all(is_point);
            let ones = shape[2..].iter().map(|_| Dim::from(1));
            let same_pixels = [shape[0].clone(), filters[0].into()].into_iter().chain(shape[2..].iter().cloned());
            let same_pixels = Fact::new(DType::F32, same_pixels);
            let fits = gates.agrees_with(&Fact::new(DType::F32, shape[..2].iter().cloned().chain(ones)))
                && inputs.optional(3).is_none_or(|residual| residual.agrees_with(&same_pixels));
            Some(is_pointwise && fits && filters[0] > MAX_NARROW_OUTPUTS)
        };
        ensure!(suits() == Some(true), Shape, "cannot gate {input} with {gates} before convolving it with {weights}");
        Ok(result)
    }

    fn prepare(&self, inputs: Facts, prepare: &Prepare) -> Result<Option<Prepared>> {
        let kernel =
            with_constant_parameters(inputs, 1, prepare, 1, |it| PackedConv::new(&self.conv, prepare.cpu, it))?;
        Ok(kernel.map(|conv| Prepared::new(Packed(conv), [1, 2])))
    }

    fn flops(&self, inputs: Facts, outputs: &[Fact]) -> u64 {
        self.conv.flops(inputs, outputs)
    }
}

impl Kernel for GatedConv {
    fn arrange(&self, arrangement: &mut Arrangement) {
        self.conv.arrange(arrangement);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        Packed(PackedConv::new(&self.conv, call.cpu(), &parameters_of(call, 1, 1)?)).run(call)
    }
}

struct Packed(PackedConv);

impl Kernel for Packed {
    fn arrange(&self, arrangement: &mut Arrangement) {
        self.0.op.arrange(arrangement);
        if arrangement.input(3).is_some() {
            arrangement.may_overwrite(3);
        }
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (input, gates) = (call.input(0)?.typed()?, call.slice(GATES)?);
        let fused = self.0.fused(call.optional(3).map(|residual| residual.typed()).transpose()?);
        self.0.convolution.run_gated(call.cpu(), (input, gates), &fused, call.output(0)?.typed()?);
        Ok(())
    }

    fn describe(&self) -> String {
        self.0.describe()
    }
}
