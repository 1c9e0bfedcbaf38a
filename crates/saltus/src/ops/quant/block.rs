//! MatMulNBits: floats times weights that are quantised in blocks.

use std::sync::Arc;

use saltus_kernels::math::Activation;
use saltus_kernels::quant::{BlockEpilogue, BlockFormat, BlockMatrix, BlockWeights, Operands};

use super::packing::unpacked;
use super::{floats, reshaped};
use crate::ops::index::Gather;
use crate::ops::linalg::MatMul;
use crate::ops::math::{Binary, Cast};
use crate::ops::prelude::*;
use crate::ops::shape::{Expand, Slice, Transpose};

/// `activation(a · weights + bias)`, times a second such product, without bias, if the layer is gated.
///
/// Each matrix is three inputs, column after column: its codes as bytes, its scales, and optional zero points that are
/// floats, or packed like the codes with each column starting a byte.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BlockMatMul {
    /// The sizes of a matrix.
    pub format: BlockFormat,
    /// Whether `a` is rounded to bytes.
    pub operands: Operands,
    /// Follows the bias.
    pub activation: Activation,
}

impl BlockMatMul {
    /// The first input of the weights, which follow `a`.
    pub const WEIGHTS: usize = 1;
    /// The input that is the optional bias.
    pub const BIAS: usize = 4;
    /// The first input of a gated layer's second matrix.
    pub const VALUES: usize = 5;
}

/// The model's `accuracy_level` that permits activations of 8 bits.
const BYTE_ACCURACY: i64 = 4;
/// The sums of longer blocks could overflow.
const MAX_BLOCK: usize = 1 << 16;

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let (depth, columns, block) = (node.required("K")?, node.required("N")?, node.required("block_size")?);
    let format = BlockFormat { depth, columns, block, bits: node.attribute_or("bits", 4)? };
    let operands =
        if node.attribute_or("accuracy_level", 0)? == BYTE_ACCURACY { Operands::Bytes } else { Operands::Floats };
    ensure!(
        node.attribute_or("weight_prepacked", 0i64)? == 0,
        Unsupported,
        "the weights are packed for another runtime"
    );
    let op = BlockMatMul { format, operands, activation: Activation::Identity };
    let inputs = [0, 1, 2, 3, 5].map(|slot| node.optional(slot));
    let is_omitted = node.fact(node.input(1)?).len() == Some(0) && depth > 0 && columns > 0;
    let weights = match node.optional(4) {
        _ if is_omitted => {
            let (zero, shape) =
                (node.scalar(0.0, node.fact(node.input(0)?).dtype)?, node.ints(&[depth as i64, columns as i64]));
            node.add(Expand, [zero, shape])?
        }
        Some(blocks_of_rows) => regrouped(node, format, blocks_of_rows)?,
        None => return node.add_all(op, inputs),
    };
    let product = node.add(MatMul::default(), [node.input(0)?, weights])?;
    node.optional(5).map_or(Ok(vec![product]), |bias| node.add_all(Binary::Add, [product, bias]))
}

/// Adds the weights as floats, where each row takes its scales and zero points from the block that a list names.
fn regrouped(node: &mut NodeBuilder, format: BlockFormat, blocks_of_rows: ValueId) -> Result<ValueId> {
    check_format(format)?;
    let (columns, dtype) = ([format.columns as i64, -1], node.fact(node.input(2)?).dtype);
    let by_columns = |node: &mut NodeBuilder, value: ValueId, count: usize| {
        let value = reshaped(node, value, &columns)?;
        let value =
            if node.fact(value).dtype == DType::U8 { unpacked(node, value, format.bits, count)? } else { value };
        let value = Cast::if_needed(node, value, dtype)?;
        node.add(Transpose::last_two(2), [value])
    };
    let codes = by_columns(node, node.input(1)?, format.depth)?;
    let [start, end] = [0, format.depth as i64].map(|bound| node.ints(&[bound]));
    let blocks_of_rows = node.add(Slice, [blocks_of_rows, start, end])?;
    let mut by_rows = |slot: usize| {
        let Some(parameter) = node.optional(slot) else { return node.scalar((1 << (format.bits - 1)).into(), dtype) };
        let parameter = by_columns(node, parameter, format.blocks())?;
        node.add(Gather { axis: 0 }, [parameter, blocks_of_rows])
    };
    let (scales, zeros) = (by_rows(2)?, by_rows(3)?);
    let centred = node.add(Binary::Sub, [codes, zeros])?;
    node.add(Binary::Mul, [centred, scales])
}

fn check_format(BlockFormat { depth, block, bits, .. }: BlockFormat) -> Result<()> {
    ensure!(block <= MAX_BLOCK && depth <= MAX_BLOCK << 15, Limit, "{depth} rows in blocks of {block} are too many");
    ensure!([2, 4, 8].contains(&bits), Unsupported, "weights have 2, 4 or 8 bits, not {bits}");
    ensure!(block > 0 && block.is_multiple_of(16), InvalidModel, "a block of {block} weights is not a multiple of 16");
    Ok(())
}

/// Checks the three inputs from `first` on, and returns the type of the scales.
pub(super) fn check_matrix(format: BlockFormat, inputs: Facts, first: usize) -> Result<DType> {
    check_format(format)?;
    let (codes, scales, zeros) = (inputs.get(first)?, inputs.get(first + 1)?, inputs.optional(first + 2));
    ensure!(codes.dtype == DType::U8, Type, "block weights must be uint8, but are {codes}");
    ensure!(scales.dtype == DType::F32 || scales.dtype.is_half(), Type, "the scales cannot be {scales}");
    let (blocks, is_packed) = (format.blocks(), zeros.is_some_and(|zeros| zeros.dtype == DType::U8));
    for (fact, name, per_column) in [
        (Some(codes), "weights", blocks.saturating_mul(format.block / 8).saturating_mul(format.bits)),
        (Some(scales), "scales", blocks),
        (zeros, "zero points", if is_packed { blocks.div_ceil(8 / format.bits) } else { blocks }),
    ] {
        let (Some(fact), len) = (fact, per_column.saturating_mul(format.columns)) else { continue };
        ensure!(fact.len().is_none_or(|own| own == len), Shape, "the {name} must have {len} elements, but are {fact}");
    }
    ensure!(zeros.is_none_or(|zeros| is_packed || zeros.dtype.is_float()), Type, "zero points are uint8 or floats");
    Ok(scales.dtype)
}

/// The codes, the scales and the zero points of one matrix, or of the two of a gated layer, each as a list.
pub(super) struct Matrices(Vec<[Option<Tensor>; 3]>);

impl Matrices {
    fn new(firsts: &[usize], input: &dyn Fn(usize) -> Result<Option<Tensor>>) -> Result<Self> {
        let list = |slot| input(slot)?.map(|tensor| tensor.reshape(&[tensor.len()])).transpose();
        let all = firsts.iter().map(|first| Ok([list(*first)?, list(first + 1)?, list(first + 2)?]));
        Ok(Self(all.collect::<Result<Vec<_>>>()?.into_iter().filter(|[codes, ..]| codes.is_some()).collect()))
    }

    /// Packs the inputs of a call, which are in threes from each of `firsts`.
    pub fn pack_inputs(format: BlockFormat, call: &Call, firsts: &[usize]) -> Result<BlockMatrix> {
        Self::new(firsts, &|slot| call.optional(slot).map(|it| call.context.keep(&it)).transpose())?
            .pack(call.cpu(), format)
    }

    /// Packs such inputs if they are all constant, once for all nodes that have them.
    pub fn pack_constants(
        format: BlockFormat,
        inputs: Facts,
        firsts: &[usize],
        prepare: &Prepare,
    ) -> Result<Option<Arc<BlockMatrix>>> {
        if slots_of(firsts).filter_map(|slot| inputs.optional(slot)).any(|fact| fact.constant().is_none()) {
            return Ok(None);
        }
        let matrices = Self::new(firsts, &|slot| Ok(inputs.optional(slot).and_then(Fact::constant).cloned()))?;
        let sources: Vec<_> = matrices.0.iter().flatten().flatten().collect();
        match &*prepare.shared(&sources, || matrices.pack(prepare.cpu, format).ok().map(Arc::new)) {
            Some(shared) if shared.format() == format => Ok(Some(shared.clone())),
            _ => Ok(Some(Arc::new(matrices.pack(prepare.cpu, format)?))),
        }
    }

    fn pack(&self, cpu: Cpu, format: BlockFormat) -> Result<BlockMatrix> {
        let settle = |[codes, scales, zeros]: &[Option<Tensor>; 3]| {
            let zeros = zeros.as_ref().map(|zeros| zeros_as_floats(cpu, format, zeros));
            let [codes, scales] = [codes, scales].map(|it| it.as_ref().map(|tensor| tensor.contiguous(cpu)));
            Ok([codes.transpose()?, scales.transpose()?, zeros.transpose()?])
        };
        let settled = self.0.iter().map(settle).collect::<Result<Vec<_>>>()?;
        fn slice<T: Element>(tensor: &Option<Tensor>) -> Result<&[T]> {
            tensor.as_ref().map_or(Ok(&[]), Tensor::as_slice)
        }
        let weights = settled.iter().map(|[codes, scales, zeros]| {
            let zeros = zeros.as_ref().map(Tensor::as_slice).transpose()?;
            Ok(BlockWeights { codes: slice(codes)?, scales: slice(scales)?, zeros })
        });
        let weights = weights.collect::<Result<Vec<_>>>()?;
        Ok(BlockMatrix::new(cpu, format, weights[0], weights.get(1).copied()))
    }
}

/// The slots of the matrices that start at `firsts`.
pub(super) fn slots_of(firsts: &[usize]) -> impl Iterator<Item = usize> + '_ {
    firsts.iter().flat_map(|&first| first..first + 3)
}

fn zeros_as_floats(cpu: Cpu, format: BlockFormat, zeros: &Tensor) -> Result<Tensor> {
    if zeros.dtype() != DType::U8 || zeros.is_empty() {
        return floats(&zeros.view(), cpu);
    }
    let (bits, bytes, mut unpacked) =
        (format.bits, zeros.contiguous(cpu)?, Vec::with_capacity(format.columns * format.blocks()));
    for column in bytes.as_slice::<u8>()?.chunks_exact(zeros.len() / format.columns) {
        let zero = |block: usize| f32::from(column[block * bits / 8] >> (block * bits % 8) & u8::MAX >> (8 - bits));
        unpacked.extend((0..format.blocks()).map(zero));
    }
    Ok(Tensor::vector(unpacked))
}

const MATRICES: &[usize] = &[BlockMatMul::WEIGHTS, BlockMatMul::VALUES];

impl Op for BlockMatMul {
    fn name(&self) -> &str {
        "BlockMatMul"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let (a, BlockFormat { depth, columns, .. }) = (inputs.get(0)?, self.format);
        check_matrix(self.format, inputs, Self::WEIGHTS)?;
        inputs.optional(Self::VALUES).map(|_| check_matrix(self.format, inputs, Self::VALUES)).transpose()?;
        let dtype = inputs.common_dtype([0, Self::WEIGHTS + 1, Self::BIAS, Self::VALUES + 1])?;
        let bias = inputs.optional(Self::BIAS).and_then(Fact::len).unwrap_or(columns);
        ensure!(bias == columns, Shape, "the bias must have {columns} elements, but has {bias}");
        match a.shape() {
            Some([leading @ .., own]) if own.size().is_none_or(|own| own == depth) => {
                Ok(vec![Fact::new(dtype, leading.iter().cloned().chain([columns.into()]))])
            }
            Some(_) => bail!(Shape, "cannot multiply {a} by a matrix of {depth} rows"),
            None => Ok(vec![Fact::unranked(dtype)]),
        }
    }

    fn prepare(&self, inputs: Facts, prepare: &Prepare) -> Result<Option<Prepared>> {
        let matrix = Matrices::pack_constants(self.format, inputs, MATRICES, prepare)?;
        Ok(matrix.map(|matrix| Prepared::new(PackedProduct(*self, matrix), slots_of(MATRICES))))
    }

    fn flops(&self, inputs: Facts, outputs: &[Fact]) -> u64 {
        let products = if inputs.optional(Self::VALUES).is_some() { 2 } else { 1 };
        2 * products * outputs[0].len().unwrap_or(0) as u64 * self.format.depth as u64
    }
}

impl Kernel for BlockMatMul {
    fn run(&self, call: &mut Call) -> Result<()> {
        PackedProduct(*self, Arc::new(Matrices::pack_inputs(self.format, call, MATRICES)?)).run(call)
    }
}

struct PackedProduct(BlockMatMul, Arc<BlockMatrix>);

impl Kernel for PackedProduct {
    fn run(&self, call: &mut Call) -> Result<()> {
        let Self(op, matrix) = self;
        let bias = call.optional(BlockMatMul::BIAS).map(|bias| bias.as_slice()).transpose()?;
        let epilogue = BlockEpilogue { bias, activation: op.activation };
        matrix.multiply(call.cpu(), call.slice(0)?, op.operands, &epilogue, call.output_slice(0)?);
        Ok(())
    }

    fn describe(&self) -> String {
        let BlockMatMul { format: BlockFormat { bits, block, .. }, operands, activation } = self.0;
        let operand = if operands == Operands::Bytes { "int8" } else { "float32" };
        let activation = if activation == Activation::Identity { String::new() } else { format!(", {activation:?}") };
        format!("{operand} by {bits} bits in blocks of {block}{activation}")
    }
}
