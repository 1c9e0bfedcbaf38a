//! cuDNN's functions, from the very file that was loaded.
//!
//! `cudarc` prefers a system's `libcudnn.so`. cuDNN loads its other parts by name, so a second version fails to work
//! beside PyTorch's, and can break that too.
#![allow(non_snake_case, clippy::too_many_arguments, reason = "the signatures are the library's")]

use std::ffi::c_void;
use std::sync::OnceLock;

use cudarc::cudnn::sys::*;

use crate::driver::CUDNN;

type Image = cudnnTensorDescriptor_t;
type Filters = cudnnFilterDescriptor_t;
type Convolution = cudnnConvolutionDescriptor_t;
type Activation = cudnnActivationDescriptor_t;
type In = *const c_void;
type Out = *mut c_void;

macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {$(
        /// # Safety
        /// As cuDNN's reference says.
        pub unsafe fn $name($($argument: $type),*) -> cudnnStatus_t {
            // The signature is the one that `cudarc` has from the library's header.
            const _: unsafe fn($($type),*) -> cudnnStatus_t = cudarc::cudnn::sys::$name;
            static FUNCTION: OnceLock<Option<unsafe extern "C" fn($($type),*) -> cudnnStatus_t>> = OnceLock::new();
            // SAFETY: the symbol has this type, the library is never unloaded, and the caller answers for the rest.
            unsafe {
                let name = stringify!($name).as_bytes();
                let function = FUNCTION.get_or_init(|| Some(*CUDNN.load().ok()?.get(name).ok()?));
                function.map_or(cudnnStatus_t::CUDNN_STATUS_NOT_SUPPORTED, |function| function($($argument),*))
            }
        }
    )*};
}

functions! {
    cudnnCreate(handle: *mut cudnnHandle_t);
    cudnnSetStream(handle: cudnnHandle_t, stream: cudaStream_t);

    cudnnCreateTensorDescriptor(it: *mut Image);
    cudnnDestroyTensorDescriptor(it: Image);
    cudnnSetTensor4dDescriptor(
        it: Image, format: cudnnTensorFormat_t, dtype: cudnnDataType_t, n: i32, c: i32, h: i32, w: i32
    );

    cudnnCreateFilterDescriptor(it: *mut Filters);
    cudnnDestroyFilterDescriptor(it: Filters);
    cudnnSetFilter4dDescriptor(
        it: Filters, dtype: cudnnDataType_t, format: cudnnTensorFormat_t, k: i32, c: i32, h: i32, w: i32
    );

    cudnnCreateConvolutionDescriptor(it: *mut Convolution);
    cudnnDestroyConvolutionDescriptor(it: Convolution);
    cudnnSetConvolution2dDescriptor(
        it: Convolution, pad_y: i32, pad_x: i32, stride_y: i32, stride_x: i32, dilation_y: i32, dilation_x: i32,
        mode: cudnnConvolutionMode_t, dtype: cudnnDataType_t
    );
    cudnnSetConvolutionGroupCount(it: Convolution, groups: i32);
    cudnnSetConvolutionMathType(it: Convolution, arithmetic: cudnnMathType_t);

    cudnnCreateActivationDescriptor(it: *mut Activation);
    cudnnDestroyActivationDescriptor(it: Activation);
    cudnnSetActivationDescriptor(it: Activation, mode: cudnnActivationMode_t, nan: cudnnNanPropagation_t, limit: f64);

    cudnnConvolutionForward(
        handle: cudnnHandle_t, alpha: In, x_shape: Image, x: In, w_shape: Filters, w: In, convolution: Convolution,
        algorithm: cudnnConvolutionFwdAlgo_t, workspace: Out, workspace_bytes: usize, beta: In, y_shape: Image, y: Out
    );
    cudnnConvolutionBiasActivationForward(
        handle: cudnnHandle_t, alpha: In, x_shape: Image, x: In, w_shape: Filters, w: In, convolution: Convolution,
        algorithm: cudnnConvolutionFwdAlgo_t, workspace: Out, workspace_bytes: usize, beta: In, z_shape: Image, z: In,
        bias_shape: Image, bias: In, activation: Activation, y_shape: Image, y: Out
    );
}
