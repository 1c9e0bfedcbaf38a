//! DepthToSpace and SpaceToDepth.

use saltus_kernels::copy::copy;

use crate::ops::index::sizes_of;
use crate::ops::math::follow_first;
use crate::ops::prelude::*;

/// Spreads channels over square blocks of pixels, or gathers such blocks into channels.
#[derive(Clone, Debug, PartialEq)]
pub struct PixelShuffle {
    /// The side of a block.
    pub block: usize,
    /// Whether channels become pixels, and not the reverse.
    pub to_space: bool,
    /// Whether the channels that make one block are neighbours (ONNX's `CRD`), and not those that make one pixel.
    pub blocks_together: bool,
}

pub(super) fn build(node: &mut NodeBuilder, to_space: bool) -> Result<Vec<ValueId>> {
    let (block, blocks_together) =
        (node.required("blocksize")?, node.choice("mode", &[("DCR", false), ("CRD", true)])?);
    node.apply(PixelShuffle { block, to_space, blocks_together })
}

impl Op for PixelShuffle {
    fn name(&self) -> &str {
        if self.to_space { "DepthToSpace" } else { "SpaceToDepth" }
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let (data, block) = (inputs.get(0)?, self.block);
        let [batch, channels, height, width] = sizes_of("the input", data)?;
        let divided = |size: Dim, divisor: usize| {
            let divides = divisor > 0 && size.size().is_none_or(|size| size % divisor == 0);
            ensure!(divides, Shape, "{data} does not divide into blocks of side {block}");
            Ok(size.div_floor(divisor))
        };
        let shape = match self.to_space {
            true => [batch, divided(channels, block * block)?, height * block, width * block],
            false => [batch, channels * block * block, divided(height, block)?, divided(width, block)?],
        };
        Ok(vec![Fact::new(data.dtype, shape)])
    }

    fn halves(&self) -> Halves {
        Halves::Either
    }
}

impl Kernel for PixelShuffle {
    fn arrange(&self, arrangement: &mut Arrangement) {
        follow_first(arrangement);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (input, output, block) = (call.input(0)?, call.output(0)?, self.block);
        let wide = if self.to_space { output.shape() } else { input.shape() };
        let (batch, channels, height, width) = (wide[0], wide[1], wide[2] / block, wide[3] / block);
        // Both sides split into six axes, which are then put in the order of the side that has blocks of pixels.
        let spread = ([batch, channels, height, block, width, block], [0, 1, 2, 3, 4, 5]);
        let deep = match self.blocks_together {
            true => ([batch, channels, block, block, height, width], [0, 1, 4, 2, 5, 3]),
            false => ([batch, block, block, channels, height, width], [0, 3, 4, 1, 5, 2]),
        };
        let (from, to) = if self.to_space { (deep, spread) } else { (spread, deep) };
        dispatch_width!(input.dtype(), T => {
            let split = input.bits::<T>()?.reshaped(&from.0).zip(output.bits()?.reshaped(&to.0));
            let (input, output) = split.expect("axes can always be split");
            copy(call.cpu(), input.permuted(&from.1), output.permuted(&to.1));
        });
        Ok(())
    }
}
