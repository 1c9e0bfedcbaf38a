//! MaxPool, AveragePool and LpPool.

use saltus_kernels::conv::{Pooling, max_pool_indices, max_pool_integers, pool, pool_plain};

use super::sliding::{Sliding, arrange_image_output, arrange_in_planes, take_channels_last};
use crate::ops::prelude::*;

/// Reduces each window of each channel of input 0 to one element.
#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    /// The reduction.
    pub pooling: Pooling,
    /// The number of taps along each spatial axis.
    pub kernel: Vec<usize>,
    /// How the window moves.
    pub sliding: Sliding,
}

/// Finds where in input 0 the results of a max pool come from, as positions in the flattened tensor.
#[derive(Clone, Debug, PartialEq)]
pub struct MaxPoolIndices {
    /// The pool.
    pub pool: Pool,
    /// Whether the spatial axes are flattened with the first one innermost.
    pub column_major: bool,
}

impl Pool {
    /// Reads the attributes that all of ONNX's pools have.
    pub fn from_attributes(node: &mut NodeBuilder, pooling: Pooling) -> Result<Self> {
        let sliding = Sliding { ceil_mode: node.attribute_or("ceil_mode", false)?, ..Sliding::from_attributes(node)? };
        Ok(Self { pooling, kernel: node.required("kernel_shape")?, sliding })
    }
}

pub(super) fn build_max(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let (pool, input) = (Pool::from_attributes(node, Pooling::Max)?, node.input(0)?);
    let column_major = node.attribute_or("storage_order", false)?;
    let mut outputs = vec![node.add(pool.clone(), [input])?];
    if node.output_count() > 1 {
        outputs.push(node.add(MaxPoolIndices { pool, column_major }, [input])?);
    }
    Ok(outputs)
}

pub(super) fn build_average(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let count_padding = node.attribute_or("count_include_pad", false)?;
    let pool = Pool::from_attributes(node, Pooling::Average { count_padding })?;
    node.apply(pool)
}

pub(super) fn build_norm(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let order: usize = node.attribute_or("p", 2)?;
    ensure!(order > 0, InvalidModel, "p must be positive");
    let pool = Pool::from_attributes(node, Pooling::Norm(order as u32))?;
    node.apply(pool)
}

impl Op for Pool {
    fn name(&self) -> &str {
        match self.pooling {
            Pooling::Max => "MaxPool",
            Pooling::Average { .. } => "AveragePool",
            Pooling::Norm(_) => "LpPool",
        }
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let input = inputs.get(0)?;
        let is_float = matches!(input.dtype, DType::F32 | DType::F64) || input.dtype.is_half();
        let is_byte = matches!(input.dtype, DType::I8 | DType::U8);
        ensure!(is_float || is_byte && self.pooling == Pooling::Max, Type, "cannot pool {}", input.dtype);
        let Some(shape) = input.shape() else { return Ok(vec![Fact::with_rank(input.dtype, self.kernel.len() + 2)]) };
        let spatial = self.sliding.output_sizes(&self.kernel, shape.get(2..).unwrap_or_default())?;
        Ok(vec![Fact::new(input.dtype, shape[..2].iter().cloned().chain(spatial))])
    }
}

impl Kernel for Pool {
    fn arrange(&self, arrangement: &mut Arrangement) {
        let has_planar_kernel = arrangement.facts().get(0).is_ok_and(|it| it.dtype == DType::F32)
            && !matches!(self.pooling, Pooling::Norm(_));
        if !(has_planar_kernel && arrange_in_planes(arrangement, &self.sliding)) {
            take_channels_last(arrangement, 0);
            arrange_image_output(arrangement);
        }
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (cpu, input, output) = (call.cpu(), call.input(0)?, call.output(0)?);
        let window = self.sliding.window(&self.kernel, &input.shape()[2..]);
        match input.dtype() {
            DType::I8 => max_pool_integers::<i8>(cpu, &window, input.typed()?, output.typed()?),
            DType::U8 => max_pool_integers::<u8>(cpu, &window, input.typed()?, output.typed()?),
            DType::F64 => pool_plain::<f64>(cpu, self.pooling, &window, input.typed()?, output.typed()?),
            _ => pool(cpu, self.pooling, &window, input.typed()?, output.typed()?),
        }
        Ok(())
    }
}

impl Op for MaxPoolIndices {
    fn name(&self) -> &str {
        "MaxPoolIndices"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        Ok(vec![self.pool.infer(inputs)?[0].like(DType::I64)])
    }
}

impl Kernel for MaxPoolIndices {
    fn arrange(&self, arrangement: &mut Arrangement) {
        take_channels_last(arrangement, 0);
        arrange_image_output(arrangement);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (cpu, input, indices) = (call.cpu(), call.input(0)?, call.output(0)?.typed()?);
        let window = self.pool.sliding.window(&self.pool.kernel, &input.shape()[2..]);
        let mut order: Dims = (0..input.rank()).collect();
        if self.column_major {
            order[2..].reverse();
        }
        let flattened = Layout::ordered(input.shape(), &order);
        dispatch!(input.dtype(), [f32, f64, i8, u8], T => {
            max_pool_indices::<T>(cpu, &window, input.typed()?, flattened.strides(), indices);
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::run;

    #[test]
    fn indices_count_across_channels_in_either_order() {
        let pool = Pool { pooling: Pooling::Max, kernel: vec![2, 2], sliding: Sliding::default() };
        let input = Tensor::new(vec![0u8, 9, 1, 2, 3, 4, 8, 5], &[1, 2, 2, 2]).unwrap();
        assert_eq!(run(&pool, &[&input]).unwrap()[0].to_vec::<u8>().unwrap(), [9, 8]);
        for (column_major, expected) in [(false, [1, 6]), (true, [2, 5])] {
            let indices = run(&MaxPoolIndices { pool: pool.clone(), column_major }, &[&input]).unwrap();
            assert_eq!(indices[0].to_vec::<i64>().unwrap(), expected);
        }
    }
}
