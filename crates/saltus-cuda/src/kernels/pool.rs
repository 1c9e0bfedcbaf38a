//! MaxPool and AveragePool.

use saltus::graph::{Arrangement, Kernel, Op};
use saltus::ops::conv::{Pool, Pooling};
use saltus::shape::Facts;
use saltus::{Precision, Result};

use super::window::{self, Window};
use super::{Launcher, Operands, all_f32, boxed};
use crate::driver::Grid;
use crate::source::{Divisor, LANES, Matrix, Source, index};

/// A thread visits every tap, in the padding too, so a larger window is left to the CPU.
const MAX_TAPS: usize = 1 << 16;

shared_struct! {
    pub struct Pooled {
        threads: u32,
        threads_per_pixel: Divisor,
        input: Matrix,
        window: Window,
        output: Matrix,
        is_average: bool,
        counts_padding: bool,
    }
}

pub fn source(lanes: usize) -> Source<Pooled> {
    Source::new("pool", &[window::HEADER, include_str!("pool.cu")]).with("LANES", lanes)
}

pub fn select(op: &dyn Op, inputs: Facts, _: Precision) -> Option<Box<dyn Launcher>> {
    let pool = op.downcast::<Pool>()?;
    let fits = all_f32(inputs)
        && window::RANKS.contains(&(pool.kernel.len() + 2))
        && pool.kernel.iter().fold(1usize, |taps, &size| taps.saturating_mul(size)) <= MAX_TAPS
        && !matches!(pool.pooling, Pooling::Norm(_));
    fits.then(|| boxed(pool.clone()))?
}

impl Launcher for Pool {
    fn arrange(&self, arrangement: &mut Arrangement) {
        Kernel::arrange(self, arrangement);
    }

    fn launch(&self, operands: &Operands) -> Result<()> {
        let (image, pooled) = (operands.input(0)?, operands.output());
        let (input, output) = (window::origins(image, pooled.shape())?, window::pixels(pooled, pooled)?);
        let (window, channels) = (Window::new(&self.sliding, &self.kernel, image, pooled.shape())?, pooled.shape()[1]);
        let has_lanes = channels.is_multiple_of(LANES) && input.has_lanes() && window.has_lanes() && output.has_lanes();
        let lanes = if has_lanes { LANES } else { 1 };
        let arguments = Pooled {
            threads: index(pooled.len() / lanes)?,
            threads_per_pixel: Divisor::new(channels / lanes)?,
            input,
            window,
            output,
            is_average: self.pooling != Pooling::Max,
            counts_padding: self.pooling == Pooling::Average { count_padding: true },
        };
        operands.gpu.launch(source(lanes), Grid::covering(pooled.len() / lanes), &arguments)
    }
}
