//! Rotary embedding.

use saltus::Result;
use saltus::graph::{Arrangement, Kernel};
use saltus::ops::attention::{Pairing, Rotary};

use super::{HEADER, Heads};
use crate::driver::Grid;
use crate::kernels::{Launcher, Operands};
use crate::source::{Divisor, Source, index};

shared_struct! {
    pub struct Rotation {
        len: u32,
        /// Of the heads, the positions and the depth.
        sizes: [Divisor; 3],
        input: Heads,
        cosines: Heads,
        sines: Heads,
        output: Heads,
        pairs: u32,
        pairs_neighbours: bool,
        has_entry_per_channel: bool,
    }
}

pub fn source() -> Source<Rotation> {
    Source::new("rotate", &[HEADER, include_str!("rotary.cu")])
}

impl Launcher for Rotary {
    fn arrange(&self, arrangement: &mut Arrangement) {
        Kernel::arrange(self, arrangement);
    }

    fn launch(&self, operands: &Operands) -> Result<()> {
        let (cosines, output) = (operands.input(1)?, operands.output());
        let (shape, entries) = (output.shape(), cosines.shape()[cosines.rank() - 1]);
        let arguments = Rotation {
            len: index(output.len())?,
            sizes: [Divisor::new(shape[1])?, Divisor::new(shape[2])?, Divisor::new(shape[3])?],
            input: Heads::new(operands.optional(0))?,
            cosines: Heads::new(Some(cosines))?,
            sines: Heads::new(operands.optional(2))?,
            output: Heads::new(Some(output))?,
            pairs: index(if self.per_channel { entries / 2 } else { entries })?,
            pairs_neighbours: self.pairing == Pairing::Neighbours,
            has_entry_per_channel: self.per_channel,
        };
        operands.gpu.launch(source(), Grid::covering(output.len()), &arguments)
    }
}
