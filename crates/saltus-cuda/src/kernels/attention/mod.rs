//! Fused attention, its key and value cache, and rotary embedding.

mod cache;
mod fused;
mod rotary;

use saltus::graph::Op;
use saltus::ops::attention::{Attention, Rotary};
use saltus::shape::Facts;
use saltus::{DType, Precision, Result, TensorView};

use super::{Launcher, all_f32, boxed};
use crate::source::{Floats, check_reach, index};

const HEADER: &str = include_str!("heads.cuh");

shared_struct! {
    /// A tensor of `[batch, heads, positions, depth]` whose last axis is adjacent. Axes of size 1 repeat.
    #[derive(Default)]
    pub struct Heads {
        data: Floats,
        strides: [u32; 3],
    }
}

impl Heads {
    /// A tensor of lower rank has the last axes. One that is absent has null data.
    fn new(view: Option<&TensorView>) -> Result<Self> {
        let mut heads = Self { data: Floats::of(view), ..Self::default() };
        if let Some(view) = view {
            check_reach(view)?;
            for (stride, (size, step)) in heads.strides.iter_mut().rev().zip(view.axes().rev().skip(1)) {
                *stride = if size > 1 { index(step)? } else { 0 };
            }
        }
        Ok(heads)
    }

    fn has_lanes(&self) -> bool {
        self.strides.iter().all(|&stride| self.data.has_lanes(stride))
    }
}

pub fn select(op: &dyn Op, inputs: Facts, _: Precision) -> Option<Box<dyn Launcher>> {
    if let Some(&rotary) = op.downcast::<Rotary>() {
        return all_f32(inputs).then(|| boxed(rotary))?;
    }
    let attention = *op.downcast::<Attention>()?;
    let fits = inputs.iter().all(|fact| matches!(fact.dtype, DType::F32 | DType::I64))
        && [Attention::KEY, Attention::VALUE].iter().all(|&slot| {
            inputs.optional(slot).and_then(|fact| fact.size(-1)).is_none_or(|depth| depth <= fused::MAX_DEPTH)
        });
    fits.then(|| boxed(attention))?
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::tests::assert_compile;

    #[test]
    fn attention_kernels_compile() {
        let tilings = [(8, 64, [64, 64], 4), (1, 16, [5, 96], 1)];
        let tilings = tilings.map(|(rows, keys, depths, lanes)| fused::Tiling { rows, keys, depths, lanes });
        assert_compile(tilings.map(fused::Tiling::source).into_iter().chain([fused::joining_source()]));
        assert_compile([cache::source()]);
        assert_compile([rotary::source()]);
    }
}
