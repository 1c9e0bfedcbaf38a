//! Converting slices from one number type to another.

use std::any::TypeId;

use bytemuck::{Pod, cast_slice};
use half::f16;
use num_traits::{AsPrimitive, Bounded};

use super::map::each;
use crate::simd::{Isa, Simd, dispatch};

/// `y = x as Y`.
pub fn numbers<X: Pod + AsPrimitive<Y>, Y: Pod + Bounded + AsPrimitive<f32>>(isa: Isa, x: &[X], y: &mut [Y])
where
    i32: AsPrimitive<Y>,
{
    let is_single = |id| id == TypeId::of::<f32>();
    let (from_single, to_single) = (is_single(TypeId::of::<X>()), is_single(TypeId::of::<Y>()));
    if from_single && (size_of::<Y>() < 4 || TypeId::of::<Y>() == TypeId::of::<i32>()) {
        dispatch!(isa, |_| each(cast_slice(x), y, truncate));
    } else if from_single || to_single {
        dispatch!(isa, |_| each(x, y, X::as_));
    } else {
        each(x, y, X::as_);
    }
}

/// `x as Y`, for an integer type whose range is within that of `i32`, in a form that vectorises.
#[inline(always)]
fn truncate<Y: Copy + Bounded + AsPrimitive<f32> + 'static>(x: f32) -> Y
where
    i32: AsPrimitive<Y>,
{
    let (low, high): (f32, f32) = (Y::min_value().as_(), Y::max_value().as_());
    let in_range = if x >= low && x < high { x } else { 0.0 };
    // SAFETY: the value is finite, and from -2^31 to under 2^31.
    let whole: Y = unsafe { in_range.to_int_unchecked::<i32>() }.as_();
    let raised = if x < low { Y::min_value() } else { whole };
    if x >= high { Y::max_value() } else { raised }
}

/// `y = x`, exactly.
pub fn widen_f16(isa: Isa, x: &[f16], y: &mut [f32]) {
    #[inline(always)]
    fn run<S: Simd>(s: S, x: &[f16], y: &mut [f32]) {
        let whole = x.len() - x.len() % S::LANES;
        for (x, y) in x.chunks_exact(S::LANES).zip(y.chunks_exact_mut(S::LANES)) {
            // SAFETY: the chunk is a vector long.
            unsafe { s.read_f16(x.as_ptr()) }.store(y);
        }
        each(&x[whole..], &mut y[whole..], f16::to_f32);
    }
    dispatch!(isa, |s| run(s, x, y));
}
