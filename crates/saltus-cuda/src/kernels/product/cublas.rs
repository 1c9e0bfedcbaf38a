//! Products by cuBLASLt.
//!
//! Its matrices are column-major, so it computes the transpose of the output: our right operand times our left one.

use std::ptr;

use cudarc::cublaslt::sys::{
    self, cublasLtEpilogue_t as Fused, cublasLtMatmulDescAttributes_t as Setting,
    cublasLtMatmulPreferenceAttributes_t as Wish, cublasLtMatrixLayoutAttribute_t as Shape, cublasStatus_t,
    cudaDataType_t::CUDA_R_32F,
};
use saltus::{Precision, Result};

use super::library::{Handles, Owned, Status};
use super::{Epilogue, Product, methods};
use crate::driver::{Gpu, WORKSPACE_BYTES};
use crate::source::{Curve, LANES, Matrix};

pub type Algorithm = sys::cublasLtMatmulAlgo_t;
type MatrixLayout = Owned<sys::cublasLtMatrixLayoutOpaque_t, cublasStatus_t>;

/// How many of the library's suggestions are timed.
const SUGGESTIONS: usize = 12;
/// `CUBLAS_OP_T`.
const TRANSPOSED: i32 = 1;

impl Status for cublasStatus_t {
    const LIBRARY: &str = "cuBLASLt";

    fn is_success(self) -> bool {
        self == Self::CUBLAS_STATUS_SUCCESS
    }
}

fn handle(gpu: &Gpu) -> Result<sys::cublasLtHandle_t> {
    static HANDLES: Handles = Handles::new();
    // SAFETY: the library is loaded, and the GPU's context is current.
    HANDLES.get(gpu, |handle| unsafe { sys::cublasLtCreate(handle) })
}

/// Sets an attribute of an object.
///
/// # Safety
/// The object is alive, and `V` is the attribute's type.
unsafe fn set<T, A, V>(
    setter: unsafe fn(*mut T, A, *const std::ffi::c_void, usize) -> cublasStatus_t,
    object: &Owned<T, cublasStatus_t>,
    attribute: A,
    value: V,
) -> Option<()> {
    // SAFETY: the caller's promise.
    unsafe { setter(object.raw, attribute, ptr::from_ref(&value).cast(), size_of::<V>()) }.accepted()
}

/// `batches` matrices of `count` runs of `len` elements.
fn layout(batches: u32, [count, len]: [u32; 2], stride: u32, batch_stride: u64) -> Option<MatrixLayout> {
    (stride >= len).then_some(())?;
    let create = |layout| {
        // SAFETY: the call writes the object.
        unsafe { sys::cublasLtMatrixLayoutCreate(layout, CUDA_R_32F, len.into(), count.into(), stride.into()) }
    };
    // SAFETY: the two functions belong together, and the attributes have these types.
    unsafe {
        let (layout, setter) =
            (Owned::new(create, sys::cublasLtMatrixLayoutDestroy)?, sys::cublasLtMatrixLayoutSetAttribute);
        set(setter, &layout, Shape::CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batches)?;
        set(setter, &layout, Shape::CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, batch_stride)?;
        Some(layout)
    }
}

/// A product as the library takes it.
struct Described {
    operation: Owned<sys::cublasLtMatmulDescOpaque_t, cublasStatus_t>,
    /// Of the right operand, the left one, the matrix that is added, and the output.
    layouts: [MatrixLayout; 4],
    adds_residual: bool,
    remainder: Option<Epilogue>,
}

impl Described {
    /// `None` unless every operand is evenly spaced and aligned.
    fn new(product: &Product, precision: Precision) -> Option<Self> {
        let &Product { batches, rows, columns, depth, epilogue, .. } = product;
        (product.window.is_point() && !product.is_grouped && product.loads_lanes() && product.stores_lanes)
            .then_some(())?;
        let stacked = |matrix: &Matrix, len| {
            let stride = matrix.rows.only_stride()?;
            layout(batches, [rows, len], stride, u64::from(stride) * u64::from(rows))
        };
        let residual = epilogue.adds_first().then(|| stacked(&epilogue.residual, columns)).flatten();
        let adds_residual = residual.is_some();
        // The library's ReLU makes no promise about NaN.
        let activates = epilogue.curve.kind == Curve::RELU
            && precision == Precision::Fast
            && (adds_residual || !epilogue.adds_first());
        let layouts = [
            layout(batches, [columns, depth], product.right_stride, product.right_batches.only_stride()?.into())?,
            stacked(&product.left, depth)?,
            residual.or_else(|| stacked(&epilogue.output, columns))?,
            stacked(&epilogue.output, columns)?,
        ];
        let fused = match (!epilogue.bias.is_null(), activates) {
            (false, false) => Fused::CUBLASLT_EPILOGUE_DEFAULT,
            (false, true) => Fused::CUBLASLT_EPILOGUE_RELU,
            (true, false) => Fused::CUBLASLT_EPILOGUE_BIAS,
            (true, true) => Fused::CUBLASLT_EPILOGUE_RELU_BIAS,
        };
        let arithmetic = match precision {
            Precision::Full => sys::cublasComputeType_t::CUBLAS_COMPUTE_32F,
            Precision::Fast => sys::cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_TF32,
        };
        // SAFETY: the two functions belong together, and the attributes have these types.
        let operation = unsafe {
            let create = |operation| sys::cublasLtMatmulDescCreate(operation, arithmetic, CUDA_R_32F);
            let (operation, setter) =
                (Owned::new(create, sys::cublasLtMatmulDescDestroy)?, sys::cublasLtMatmulDescSetAttribute);
            set(setter, &operation, Setting::CUBLASLT_MATMUL_DESC_TRANSA, TRANSPOSED)?;
            set(setter, &operation, Setting::CUBLASLT_MATMUL_DESC_EPILOGUE, fused)?;
            set(setter, &operation, Setting::CUBLASLT_MATMUL_DESC_BIAS_POINTER, epilogue.bias)?;
            operation
        };
        Some(Self { operation, layouts, adds_residual, remainder: epilogue.remainder(adds_residual, activates) })
    }

    fn suggestions(&self, handle: sys::cublasLtHandle_t) -> Option<Vec<Algorithm>> {
        let alignments = [
            Wish::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
            Wish::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
            Wish::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
            Wish::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
        ];
        let [a, b, c, d] = self.layouts.each_ref().map(|layout| layout.raw);
        // SAFETY: the objects are alive, the attributes have these types, and zeros are a valid result.
        unsafe {
            let wishes =
                Owned::new(|it| sys::cublasLtMatmulPreferenceCreate(it), sys::cublasLtMatmulPreferenceDestroy)?;
            let setter = sys::cublasLtMatmulPreferenceSetAttribute;
            set(setter, &wishes, Wish::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, WORKSPACE_BYTES as u64)?;
            alignments.into_iter().try_for_each(|wish| set(setter, &wishes, wish, size_of::<[f32; LANES]>() as u32))?;
            let (mut results, mut count): ([sys::cublasLtMatmulHeuristicResult_t; SUGGESTIONS], _) =
                (std::mem::zeroed(), 0);
            let (operation, wanted) = (self.operation.raw, SUGGESTIONS as i32);
            sys::cublasLtMatmulAlgoGetHeuristic(
                handle,
                operation,
                a,
                b,
                c,
                d,
                wishes.raw,
                wanted,
                results.as_mut_ptr(),
                &mut count,
            )
            .accepted()?;
            Some(results.iter().take(count as usize).map(|result| result.algo).collect())
        }
    }
}

/// The algorithms that the library suggests for `product`.
pub fn algorithms(gpu: &Gpu, product: &Product, precision: Precision) -> Result<Vec<Algorithm>> {
    let Some(described) = Described::new(product, precision) else { return Ok(Vec::new()) };
    Ok(described.suggestions(handle(gpu)?).unwrap_or_default())
}

/// Returns whether the library took the product on.
pub fn run(gpu: &Gpu, product: &Product, precision: Precision, algorithm: &Algorithm) -> Result<bool> {
    let Some(described) = Described::new(product, precision) else { return Ok(false) };
    let Epilogue { alpha, residual, output, .. } = product.epilogue;
    let (beta, added) = if described.adds_residual { (1f32, residual.data) } else { (0.0, output.data) };
    let [a, b, c, d] = described.layouts.each_ref().map(|layout| layout.raw);
    // SAFETY: the layouts describe these operands, and the workspace has this size.
    let status = unsafe {
        sys::cublasLtMatmul(
            handle(gpu)?,
            described.operation.raw,
            ptr::from_ref(&alpha).cast(),
            product.right.as_pointer(),
            a,
            product.left.data.as_pointer(),
            b,
            ptr::from_ref(&beta).cast(),
            added.as_pointer(),
            c,
            output.data.as_pointer(),
            d,
            algorithm,
            gpu.workspace.as_pointer(),
            WORKSPACE_BYTES,
            gpu.stream()?.cast(),
        )
    };
    if let Some(remainder) = described.remainder.filter(|_| status.is_success()) {
        methods::finish(gpu, product, output, 1, remainder)?;
    }
    Ok(status.is_success())
}
