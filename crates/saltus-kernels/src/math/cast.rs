//! Converting slices from one number type to another.

use std::any::TypeId;

use bytemuck::{Pod, cast_slice};
use half::f16;
use half::slice::HalfFloatSliceExt;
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
        for at in (0..whole).step_by(S::LANES) {
            // SAFETY: a vector's length of `x` is left from here.
            unsafe { s.read_f16(x.as_ptr().add(at)) }.store(&mut y[at..]);
        }
        each(&x[whole..], &mut y[whole..], f16::to_f32);
    }
    dispatch!(isa, |s| run(s, x, y));
}

/// `y = x`, rounded to the nearest.
pub fn narrow_f16(isa: Isa, x: &[f32], y: &mut [f16]) {
    #[cfg(target_arch = "x86_64")]
    if isa != Isa::Portable {
        use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT, _mm256_cvtps_ph};
        let ((groups, rest), (narrow_groups, narrow_rest)) = (x.as_chunks::<8>(), y.as_chunks_mut::<8>());
        dispatch!(isa, |_| each(
            groups,
            narrow_groups,
            #[inline(always)]
            |group| {
                // SAFETY: every x86 set but the portable one has F16C, and the dispatch checks that the processor does.
                bytemuck::cast(unsafe { _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(bytemuck::cast(group)) })
            }
        ));
        return each(rest, narrow_rest, f16::from_f32);
    }
    dispatch!(isa, |_| y.convert_from_f32_slice(x));
}
