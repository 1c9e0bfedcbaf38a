//! Col2Im.

use saltus_kernels::conv::Window;

use super::sliding::Sliding;
use crate::ops::prelude::*;
use crate::ops::shape::listed_sizes;

/// Sums the `[batch, channels × taps, windows]` columns of input 0 back into an image.
/// Input 1 lists the image's spatial sizes, and input 2 the window's.
#[derive(Clone, Debug, PartialEq)]
pub struct Col2Im {
    /// How the window moves.
    pub sliding: Sliding,
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let sliding = Sliding::from_attributes(node)?;
    node.apply(Col2Im { sliding })
}

impl Op for Col2Im {
    fn name(&self) -> &str {
        "Col2Im"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let (input, image, kernel) = (inputs.get(0)?, listed_sizes(inputs.get(1)?)?, listed_sizes(inputs.get(2)?)?);
        ensure!(input.rank().is_none_or(|rank| rank == 3), Shape, "the columns must have rank 3, but are {input}");
        let (Some([batch, rows, columns]), Some(image)) = (input.shape(), image) else {
            return Ok(vec![Fact::unranked(input.dtype)]);
        };
        let is_negative = kernel.iter().flatten().any(|size| size.known().is_some_and(|size| size < 0));
        ensure!(!is_negative, Shape, "a block cannot have the shape {kernel:?}");
        let channels = match kernel.and_then(|kernel| kernel.iter().map(Dim::size).collect::<Option<Dims>>()) {
            Some(kernel) => {
                let windows: Dim = self.sliding.output_sizes(&kernel, &image)?.into_iter().product();
                let taps: usize = kernel.iter().product();
                let overflows = windows.known().is_none() && image.iter().all(|size| size.known().is_some());
                let fits = !overflows
                    && unify(columns, &windows).is_some()
                    && rows.size().is_none_or(|it| it.is_multiple_of(taps));
                ensure!(fits, Shape, "the columns, {input}, are not {windows} blocks of {kernel:?} for each channel");
                rows.div_floor(taps)
            }
            None => Dim::unknown(),
        };
        Ok(vec![Fact::new(input.dtype, [batch.clone(), channels].into_iter().chain(image))])
    }
}

impl Kernel for Col2Im {
    fn run(&self, call: &mut Call) -> Result<()> {
        let (cpu, input, output) = (call.cpu(), call.input(0)?, call.output(0)?);
        let kernel: Dims = call.input(2)?.to_i64s()?.into_iter().map(|size| size as usize).collect();
        let (window, mut sizes) = (self.sliding.window(&kernel, &output.shape()[2..]), [1; 3]);
        sizes[3 - kernel.len()..].copy_from_slice(&output.shape()[2..]);
        let cpu = cpu.for_work(4 * input.len());
        dispatch_number!(input.dtype(), T => {
            let (columns, len) = (input.as_slice::<T>()?, window.taps() * input.shape()[2]);
            cpu.for_each_chunk(output.into_slice()?, sizes.iter().product(), |plane, image| {
                sum_columns(&window, &columns[plane * len..][..len], image, sizes);
            });
        });
        Ok(())
    }
}

/// Makes one channel's `image`, of `sizes`, from its `[taps, windows]` columns.
fn sum_columns<T: saltus_kernels::math::Number>(window: &Window, columns: &[T], image: &mut [T], sizes: [usize; 3]) {
    let ([depth, height, width], counts) = (&window.0, [0, 1, 2].map(|axis| window.0[axis].count(sizes[axis])));
    let mut rows = columns.chunks_exact(counts[2].max(1));
    let inside = |position: isize, size: usize| usize::try_from(position).ok().filter(|&it| it < size);
    image.fill(T::zero());
    for tap in 0..if columns.is_empty() { 0 } else { window.taps() } {
        let [layer_tap, row_tap, column_tap] =
            [tap / width.kernel / height.kernel, tap / width.kernel % height.kernel, tap % width.kernel];
        let windows = width.windows_inside(column_tap, counts[2], sizes[2]);
        for layer in 0..counts[0] {
            for (row, values) in (0..counts[1]).zip(&mut rows) {
                let place = inside(depth.position(layer, layer_tap), sizes[0])
                    .zip(inside(height.position(row, row_tap), sizes[1]));
                let Some((z, y)) = place.filter(|_| !windows.is_empty()) else { continue };
                let sums =
                    &mut image[(z * sizes[1] + y) * sizes[2] + width.position(windows.start, column_tap) as usize..];
                let (values, add) = (&values[windows.clone()], |(sum, &value): (&mut T, &T)| *sum = sum.plus(value));
                match width.stride {
                    1 => sums.iter_mut().zip(values).for_each(add),
                    stride => sums.iter_mut().step_by(stride).zip(values).for_each(add),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::run;

    #[test]
    fn overlapping_blocks_add_up() {
        let columns = Tensor::new(vec![1, 2, 10, 20], &[1, 2, 2]).unwrap();
        let sum = |size: i64| {
            run(&Col2Im { sliding: Sliding::default() }, &[&columns, &Tensor::vector([size]), &Tensor::vector([2i64])])
        };
        assert_eq!(sum(3).unwrap()[0], Tensor::new(vec![1, 12, 20], &[1, 1, 3]).unwrap());
        assert!(sum(4).is_err());
    }
}
