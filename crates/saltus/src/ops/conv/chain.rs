//! Convolutions in a row, run in strips so that large results never leave the cache.

use saltus_kernels::conv::{Link, convolve_chain};

use super::convolution::{Conv, PackedConv, parameters_of, with_constant_parameters};
use super::sliding::{arrange_image_output, take_channels_last};
use crate::ops::prelude::*;

/// Passes input 0 through convolutions. Input 1 is the residual of the last, which has the shape of the result.
/// Then come the `float32` weights and the bias of each.
#[derive(Clone, Debug, PartialEq)]
pub struct ConvChain {
    /// The convolutions in turn. None but the last has a residual.
    pub links: Vec<Conv>,
}

const RESIDUAL: usize = 1;

/// The slot of the weights of a link, which its bias follows.
fn weights_slot(link: usize) -> usize {
    2 + 2 * link
}

impl ConvChain {
    /// The result of each link.
    fn results(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let mut results: Vec<Fact> = Vec::new();
        for (index, link) in self.links.iter().enumerate() {
            let (input, slot) = (results.last().map_or(inputs.get(0), Ok)?, weights_slot(index));
            let slots = [Some(input), inputs.optional(slot), inputs.optional(slot + 1)];
            results.append(&mut Conv { residual: None, ..link.clone() }.infer(Facts(&slots))?);
        }
        Ok(results)
    }
}

impl Op for ConvChain {
    fn name(&self) -> &str {
        "ConvChain"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let Some(result) = self.results(inputs)?.pop() else { bail!(InvalidModel, "a chain needs a convolution") };
        let residual = inputs.optional(RESIDUAL);
        let expected = self.links.iter().rev().position(|link| link.residual.is_some());
        let fits = residual.is_none_or(|it| it.agrees_with(&result)) && expected == residual.map(|_| 0);
        ensure!(
            fits && self.links.iter().rev().skip(1).all(|link| link.residual.is_none()),
            Shape,
            "the residual does not suit {result}"
        );
        Ok(vec![result])
    }

    fn prepare(&self, inputs: Facts, prepare: &Prepare) -> Result<Option<Prepared>> {
        let pack = |(index, link): (usize, &Conv)| {
            with_constant_parameters(inputs, weights_slot(index), prepare, link.groups, |it| {
                PackedConv::new(link, prepare.cpu, it)
            })
        };
        let links: Option<_> = self.links.iter().enumerate().map(pack).collect::<Result<_>>()?;
        Ok(links.map(|links| Prepared::new(PackedChain(links), weights_slot(0)..inputs.slots())))
    }

    fn flops(&self, inputs: Facts, _outputs: &[Fact]) -> u64 {
        let results = self.results(inputs).unwrap_or_default().into_iter().enumerate();
        results
            .map(|(index, it)| self.links[index].flops(Facts(&[None, inputs.optional(weights_slot(index))]), &[it]))
            .sum()
    }
}

impl Kernel for ConvChain {
    fn arrange(&self, arrangement: &mut Arrangement) {
        arrange(arrangement);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let pack = |(index, link): (usize, &Conv)| {
            Ok(PackedConv::new(link, call.cpu(), &parameters_of(call, weights_slot(index), link.groups)?))
        };
        PackedChain(self.links.iter().enumerate().map(pack).collect::<Result<_>>()?).run(call)
    }
}

fn arrange(arrangement: &mut Arrangement) {
    take_channels_last(arrangement, 0);
    take_channels_last(arrangement, RESIDUAL);
    arrange_image_output(arrangement);
    if arrangement.input(RESIDUAL).is_some() {
        arrangement.may_overwrite(RESIDUAL);
    }
}

struct PackedChain(Vec<PackedConv>);

impl Kernel for PackedChain {
    fn arrange(&self, arrangement: &mut Arrangement) {
        arrange(arrangement);
        arrangement.accept_if(0, |layout| self.0[0].convolution.accepts(layout));
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (input, output) = (call.input(0)?.typed::<f32>()?, call.output(0)?.typed()?);
        let residual = call.optional(RESIDUAL).map(|residual| residual.typed()).transpose()?;
        let mut sizes = Dims::from_slice(&input.shape()[2..]);
        let links = self.0.iter().map(|link| {
            let window = link.window(&sizes);
            sizes.iter_mut().rev().zip(window.0.iter().rev()).for_each(|(size, axis)| *size = axis.count(*size));
            Link { convolution: &link.convolution, window, fused: link.fused(residual.clone()) }
        });
        convolve_chain(call.cpu(), input, &links.collect::<Vec<_>>(), output);
        Ok(())
    }

    fn describe(&self) -> String {
        self.0.iter().map(PackedConv::describe).collect::<Vec<_>>().join("; ")
    }
}
