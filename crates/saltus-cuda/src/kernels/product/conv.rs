//! Conv as a [`Product`].

use saltus::graph::{Arrangement, Op};
use saltus::ops::conv::{Conv, arrange_image_output, take_channels_last};
use saltus::shape::Facts;
use saltus::{Layout, Precision, Result};
use saltus_kernels::Dims;

use super::{Epilogue, Product, describe, methods, tuning};
use crate::kernels::step::spread;
use crate::kernels::window::{self, Window};
use crate::kernels::{Launcher, Operands, Packing, all_f32, boxed};
use crate::source::{Divisor, Floats, LANES, Map, index};

const WEIGHTS: usize = 1;
const BIAS: usize = 2;
const RESIDUAL: usize = 3;

struct Convolve {
    op: Conv,
    precision: Precision,
    /// Whether each channel is filtered alone, into one output channel.
    is_depthwise: bool,
    weight_order: Dims,
}

pub fn select(op: &dyn Op, inputs: Facts, precision: Precision) -> Option<Box<dyn Launcher>> {
    let (op, weights) = (op.downcast::<Conv>()?.clone(), inputs.optional(WEIGHTS)?);
    let rank = weights.rank().filter(|rank| window::RANKS.contains(rank) && all_f32(inputs))?;
    let is_depthwise = op.groups > 1 && weights.size(0) == Some(op.groups) && weights.size(1) == Some(1);
    let weight_order = if is_depthwise { (1..rank).chain([0]).collect() } else { Layout::channels_last_order(rank) };
    boxed(Convolve { op, precision, is_depthwise, weight_order })
}

impl Launcher for Convolve {
    fn arrange(&self, arrangement: &mut Arrangement) {
        // So few channels are read one by one anyway, so a photograph is taken as it comes.
        match arrangement.input(0) {
            Some(image) if image.shape()[1] < LANES && !self.is_depthwise => arrangement.accept(0),
            _ => take_channels_last(arrangement, 0),
        }
        arrangement.require_order(WEIGHTS, &self.weight_order);
        take_channels_last(arrangement, RESIDUAL);
        arrange_image_output(arrangement);
    }

    fn packing(&self) -> Option<Packing> {
        Some(Packing { slots: WEIGHTS..WEIGHTS + 1, order: self.weight_order.clone() })
    }

    fn launch(&self, operands: &Operands) -> Result<()> {
        let (image, weights, output) = (operands.input(0)?, operands.input(WEIGHTS)?, operands.output());
        let (shape, groups) = (output.shape(), if self.is_depthwise { 1 } else { self.op.groups });
        let residual = match self.op.residual.zip(operands.optional(RESIDUAL)) {
            Some((combine, residual)) => Some((combine, window::pixels(residual, &spread(residual, shape)?)?)),
            None => None,
        };
        let epilogue =
            Epilogue::new(operands.optional(BIAS), self.op.activation, residual, window::pixels(output, output)?);
        let (columns, depth) = (shape[1] / groups, index(weights.len())? / index(shape[1])?);
        let sizes = [index(output.len() / shape[1])?, index(columns)?, depth];
        let mut product = Product {
            batches: index(groups)?,
            window: Window::new(&self.op.sliding, &weights.shape()[2..], image, shape)?,
            channels: Divisor::new(weights.shape()[1])?,
            right_batches: Map::linear(if groups > 1 { index(columns)? * depth } else { 0 }),
            is_grouped: groups > 1,
            ..Product::new(window::origins(image, shape)?, Floats::of(Some(weights)), sizes, epilogue)?
        };
        if self.is_depthwise {
            return methods::depthwise(operands.gpu, &product);
        }
        let is_pointwise = product.window.taps() == 1
            && [product.window.y, product.window.x].iter().all(|slide| slide.before == 0 && slide.stride <= 1)
            && (image.shape()[0], &image.shape()[2..]) == (shape[0], &shape[2..]);
        if is_pointwise {
            (product.left, product.window) = (window::pixels(image, image)?, Window::point()?);
        }
        tuning::run(operands.gpu, &product, self.precision)
    }

    fn describe(&self) -> String {
        describe(self.op.activation, self.op.residual)
    }
}
