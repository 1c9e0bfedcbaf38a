//! Tile.

use saltus_kernels::copy::copy;

use super::as_size;
use crate::ops::math::follow_first;
use crate::ops::prelude::*;
use crate::ops::shape::listed_sizes;

/// Repeats input 0 along each axis as often as input 1 says.
#[derive(Clone, Debug, PartialEq)]
pub struct Tile;

impl Op for Tile {
    fn name(&self) -> &str {
        "Tile"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let data = inputs.get(0)?;
        let Some((shape, repeats)) = data.shape().zip(listed_sizes(inputs.get(1)?)?) else {
            return Ok(vec![data.rank().map_or(Fact::unranked(data.dtype), |rank| Fact::with_rank(data.dtype, rank))]);
        };
        let fits = repeats.len() == shape.len() && repeats.iter().filter_map(Dim::known).all(|count| count >= 0);
        ensure!(fits, Shape, "cannot repeat {data} {repeats:?} times");
        Ok(vec![Fact::new(data.dtype, shape.iter().zip(repeats).map(|(size, count)| size * as_size(count)))])
    }

    fn halves(&self) -> Halves {
        Halves::Either
    }
}

impl Kernel for Tile {
    /// A view, if only axes of size 1 are repeated.
    fn arrange(&self, arrangement: &mut Arrangement) {
        follow_first(arrangement);
        if let Some(layout) = arrangement.input(0).and_then(|input| input.broadcast(&arrangement.output_shape(0))) {
            arrangement.view(0, layout);
        }
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (input, output) = (call.input(0)?, call.output(0)?);
        let once: Dims = input.shape().iter().flat_map(|&size| [1, size]).collect();
        let tiled: Dims =
            input.shape().iter().zip(output.shape()).flat_map(|(&size, len)| [len / size, size]).collect();
        dispatch_width!(input.dtype(), T => {
            let input = input.bits::<T>()?.reshaped(&once).and_then(|input| input.broadcasted(&tiled));
            let (input, output) = input.zip(output.bits()?.reshaped(&tiled)).expect("axes can always be split");
            copy(call.cpu(), input, output);
        });
        Ok(())
    }
}
