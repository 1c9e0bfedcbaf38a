//! AffineGrid.

use crate::ops::index::{as_size, could_be};
use crate::ops::prelude::*;
use crate::ops::shape::listed_sizes;

/// Where the affine maps in input 0 take the pixels of images of the shape in input 1, for a [`GridSample`](super::GridSample).
#[derive(Clone, Debug, PartialEq)]
pub struct AffineGrid {
    /// Whether -1 and 1 are the centres of the outermost pixels, and not their outer edges.
    pub align_corners: bool,
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let align_corners = node.attribute_or("align_corners", false)?;
    node.apply(AffineGrid { align_corners })
}

impl Op for AffineGrid {
    fn name(&self) -> &str {
        "AffineGrid"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let maps = inputs.get(0)?;
        let Some(sizes) = listed_sizes(inputs.get(1)?)? else { return Ok(vec![Fact::unranked(maps.dtype)]) };
        let mut shape: Shape = sizes.into_iter().map(as_size).collect();
        ensure!(matches!(shape.len(), 4 | 5), Shape, "the size must have 4 or 5 entries, but is {shape:?}");
        let axes = shape.len() - 2;
        let fits = could_be(maps, &[shape[0].clone(), axes.into(), (axes + 1).into()]);
        ensure!(fits, Shape, "theta {maps} does not fit the size {shape:?}");
        shape.remove(1);
        shape.push(axes.into());
        Ok(vec![Fact::new(maps.dtype, shape)])
    }
}

impl AffineGrid {
    /// The coordinate of the first of `size` pixels, and the step to the next.
    fn spacing(&self, size: usize) -> (f64, f64) {
        match self.align_corners {
            true => (-1.0, 2.0 / (size - 1).max(1) as f64),
            false => (1.0 / size as f64 - 1.0, 2.0 / size as f64),
        }
    }

    fn fill<T: Number>(&self, call: &mut Call) -> Result<()> {
        let (maps, output) = (call.input(0)?.to_f64s()?, call.output(0)?);
        // The columns of a map are for the width first.
        let sizes: Dims = output.shape()[1..output.rank() - 1].iter().rev().copied().collect();
        let (axes, rows) = (sizes.len(), sizes[1..].iter().product::<usize>());
        call.cpu().for_work(output.len()).for_each_chunk(output.into_slice::<T>()?, sizes[0] * axes, |row, points| {
            for (axis, weights) in maps.chunks(axes + 1).skip(row / rows * axes).take(axes).enumerate() {
                let (mut origin, mut rest) = (weights[axes], row * sizes[0]);
                for (&size, weight) in sizes.iter().zip(weights) {
                    let (first, step) = self.spacing(size);
                    origin += weight * (first + step * (rest % size) as f64);
                    rest /= size;
                }
                let step = weights[0] * self.spacing(sizes[0]).1;
                for (point, column) in points.chunks_exact_mut(axes).zip(0i64..) {
                    point[axis] = T::from_f64(origin + step * column as f64);
                }
            }
        });
        Ok(())
    }
}

impl Kernel for AffineGrid {
    fn run(&self, call: &mut Call) -> Result<()> {
        dispatch!(call.input(0)?.dtype(), [f32, f64], T => self.fill::<T>(call))
    }
}
