//! Convolutions by cuDNN.

use std::ptr;

use cudarc::cudnn::sys::{
    self, cudnnDataType_t::CUDNN_DATA_FLOAT, cudnnStatus_t, cudnnTensorFormat_t::CUDNN_TENSOR_NHWC,
};
use saltus::{Precision, Result};

use super::library::{Handles, Owned, Status};
use super::{Epilogue, Product, cudnn_calls as calls, methods};
use crate::driver::{Gpu, WORKSPACE_BYTES};
use crate::kernels::window::Window;
use crate::source::{Curve, Matrix};

/// The direct algorithm. The others transform whole tiles, and so spread a NaN to windows that never saw it.
const ALGORITHM: sys::cudnnConvolutionFwdAlgo_t =
    sys::cudnnConvolutionFwdAlgo_t::CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;

type Image = Owned<sys::cudnnTensorStruct, cudnnStatus_t>;

impl Status for cudnnStatus_t {
    const LIBRARY: &str = "cuDNN";

    fn is_success(self) -> bool {
        self == Self::CUDNN_STATUS_SUCCESS
    }
}

/// Images without gaps, with their channels innermost.
fn image(sizes: [u32; 4]) -> Option<Image> {
    let [count, channels, height, width] = sizes.map(u32::cast_signed);
    // SAFETY: the two functions belong together, and the object is alive.
    unsafe {
        let image = Owned::new(|it| calls::cudnnCreateTensorDescriptor(it), calls::cudnnDestroyTensorDescriptor)?;
        calls::cudnnSetTensor4dDescriptor(
            image.raw,
            CUDNN_TENSOR_NHWC,
            CUDNN_DATA_FLOAT,
            count,
            channels,
            height,
            width,
        )
        .accepted()
        .map(|()| image)
    }
}

/// A convolution as the library takes it.
struct Described {
    input: Image,
    output: Image,
    bias: Image,
    filters: Owned<sys::cudnnFilterStruct, cudnnStatus_t>,
    convolution: Owned<sys::cudnnConvolutionStruct, cudnnStatus_t>,
    activation: Owned<sys::cudnnActivationStruct, cudnnStatus_t>,
    adds_residual: bool,
    remainder: Option<Epilogue>,
}

impl Described {
    /// `None` unless the images have no gaps and the padding is as good as even.
    fn new(product: &Product, precision: Precision) -> Option<Self> {
        let &Product { batches: groups, window: Window { y, x }, epilogue, .. } = product;
        let (inputs, outputs) = (groups * product.channels.value, groups * product.columns);
        let count = product.rows / (y.outputs.value * x.outputs.value);
        let is_dense = |matrix: &Matrix| matrix.rows.only_stride() == Some(outputs);
        let steps = [x.step.unsigned_abs(), y.step.unsigned_abs(), product.left.rows.outer_stride];
        let dense_steps = [1, x.size, x.size.checked_mul(y.size)?].map(|pixels| pixels.checked_mul(inputs));
        let has_no_gaps = steps
            .into_iter()
            .zip(dense_steps)
            .zip([x.size, y.size, count])
            .all(|((step, dense), size)| size == 1 || Some(step) == dense);
        let is_even = [y, x].iter().all(|slide| {
            let reach = i64::from(slide.size) + 2 * i64::from(slide.before)
                - i64::from(slide.taps.value - 1) * i64::from(slide.dilation);
            slide.stride > 0 && reach > 0 && (reach - 1) / i64::from(slide.stride) + 1 == i64::from(slide.outputs.value)
        });
        let is_aligned = product.loads_lanes() && product.stores_lanes;
        let fits = has_no_gaps && is_even && is_aligned && is_dense(&epilogue.output);
        (fits && !product.window.is_point()).then_some(())?;

        let adds_residual = epilogue.adds_first() && is_dense(&epilogue.residual);
        let activates = epilogue.curve.kind == Curve::RELU && (adds_residual || !epilogue.adds_first());
        let curve = match activates {
            true => sys::cudnnActivationMode_t::CUDNN_ACTIVATION_RELU,
            false => sys::cudnnActivationMode_t::CUDNN_ACTIVATION_IDENTITY,
        };
        let arithmetic = match precision {
            Precision::Full => sys::cudnnMathType_t::CUDNN_FMA_MATH,
            Precision::Fast => sys::cudnnMathType_t::CUDNN_TENSOR_OP_MATH,
        };
        let [filter_count, channels, height, width] =
            [outputs, product.channels.value, y.taps.value, x.taps.value].map(u32::cast_signed);
        // SAFETY: each pair of functions belongs together, and the objects are alive.
        unsafe {
            let filters = Owned::new(|it| calls::cudnnCreateFilterDescriptor(it), calls::cudnnDestroyFilterDescriptor)?;
            calls::cudnnSetFilter4dDescriptor(
                filters.raw,
                CUDNN_DATA_FLOAT,
                CUDNN_TENSOR_NHWC,
                filter_count,
                channels,
                height,
                width,
            )
            .accepted()?;
            let convolution =
                Owned::new(|it| calls::cudnnCreateConvolutionDescriptor(it), calls::cudnnDestroyConvolutionDescriptor)?;
            let mode = sys::cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION;
            calls::cudnnSetConvolution2dDescriptor(
                convolution.raw,
                y.before,
                x.before,
                y.stride,
                x.stride,
                y.dilation,
                x.dilation,
                mode,
                CUDNN_DATA_FLOAT,
            )
            .accepted()?;
            calls::cudnnSetConvolutionGroupCount(convolution.raw, groups.cast_signed()).accepted()?;
            calls::cudnnSetConvolutionMathType(convolution.raw, arithmetic).accepted()?;
            let activation =
                Owned::new(|it| calls::cudnnCreateActivationDescriptor(it), calls::cudnnDestroyActivationDescriptor)?;
            calls::cudnnSetActivationDescriptor(
                activation.raw,
                curve,
                sys::cudnnNanPropagation_t::CUDNN_PROPAGATE_NAN,
                0.0,
            )
            .accepted()?;
            Some(Self {
                input: image([count, inputs, y.size, x.size])?,
                output: image([count, outputs, y.outputs.value, x.outputs.value])?,
                bias: image([1, outputs, 1, 1])?,
                filters,
                convolution,
                activation,
                adds_residual,
                remainder: epilogue.remainder(adds_residual, activates),
            })
        }
    }

    /// Queues the convolution with its bias, and whatever else of its epilogue the library can do.
    fn fused(&self, gpu: &Gpu, handle: sys::cudnnHandle_t, product: &Product) -> cudnnStatus_t {
        let Epilogue { bias, residual, output, .. } = product.epilogue;
        let (beta, added) = if self.adds_residual { (1f32, residual.data) } else { (0.0, output.data) };
        // SAFETY: the descriptors describe these operands, and the workspace has this size.
        unsafe {
            calls::cudnnConvolutionBiasActivationForward(
                handle,
                ptr::from_ref(&1f32).cast(),
                self.input.raw,
                product.left.data.as_pointer(),
                self.filters.raw,
                product.right.as_pointer(),
                self.convolution.raw,
                ALGORITHM,
                gpu.workspace.as_pointer(),
                WORKSPACE_BYTES,
                ptr::from_ref(&beta).cast(),
                self.output.raw,
                added.as_pointer(),
                self.bias.raw,
                bias.as_pointer(),
                self.activation.raw,
                self.output.raw,
                output.data.as_pointer(),
            )
        }
    }

    /// Queues the convolution alone.
    fn plain(&self, gpu: &Gpu, handle: sys::cudnnHandle_t, product: &Product) -> cudnnStatus_t {
        // SAFETY: the descriptors describe these operands, and the workspace has this size.
        unsafe {
            calls::cudnnConvolutionForward(
                handle,
                ptr::from_ref(&1f32).cast(),
                self.input.raw,
                product.left.data.as_pointer(),
                self.filters.raw,
                product.right.as_pointer(),
                self.convolution.raw,
                ALGORITHM,
                gpu.workspace.as_pointer(),
                WORKSPACE_BYTES,
                ptr::from_ref(&0f32).cast(),
                self.output.raw,
                product.epilogue.output.data.as_pointer(),
            )
        }
    }
}

/// Returns whether the library took the convolution on.
pub fn run(gpu: &Gpu, product: &Product, precision: Precision) -> Result<bool> {
    static HANDLES: Handles = Handles::new();
    let Some(described) = Described::new(product, precision) else { return Ok(false) };
    // SAFETY: the library is loaded, and the GPU's context is current.
    let (handle, epilogue) = (HANDLES.get(gpu, |handle| unsafe { calls::cudnnCreate(handle) })?, product.epilogue);
    // SAFETY: the handle and the stream are alive.
    if !unsafe { calls::cudnnSetStream(handle, gpu.stream()?.cast()) }.is_success() {
        return Ok(false);
    }
    let remainder = if !epilogue.bias.is_null() && described.fused(gpu, handle, product).is_success() {
        described.remainder
    } else if described.plain(gpu, handle, product).is_success() {
        if epilogue.bias.is_null() { epilogue.remainder(false, false) } else { Some(epilogue) }
    } else {
        return Ok(false);
    };
    remainder.map_or(Ok(()), |remainder| methods::finish(gpu, product, epilogue.output, 1, remainder)).map(|()| true)
}
