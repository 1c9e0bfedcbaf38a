//! The operands of one running step.

use std::borrow::Cow;
use std::ptr::NonNull;
use std::sync::Arc;

use saltus_kernels::{Cpu, Layout};
use smallvec::SmallVec;

use super::Context;
use crate::tensor::Storage;
use crate::{DType, Device, Element, Input, Result, Tensor, TensorMut, TensorView, Value};

/// A run of memory that operands lie in, or a value that is not a tensor.
pub(crate) struct Block {
    lent: *mut u8,
    pub device: Device,
    /// The storage, unless the memory is the arena's or the caller's.
    pub owner: Option<Arc<Storage>>,
    pub other: Option<Box<Value>>,
}

// SAFETY: a block only names memory; `Call::new` answers for its use.
unsafe impl Send for Block {}

impl Default for Block {
    fn default() -> Self {
        Self::lent(NonNull::<u64>::dangling().as_ptr().cast(), Device::Cpu)
    }
}

impl Block {
    pub fn lent(address: *mut u8, device: Device) -> Self {
        Self { lent: address, device, owner: None, other: None }
    }

    pub fn owning(storage: Arc<Storage>) -> Self {
        Self { device: storage.device(), owner: Some(storage), ..Self::default() }
    }

    /// Asked for only on use, so that taking a view of a weight does not read it.
    #[inline]
    fn address(&self) -> *mut u8 {
        self.owner.as_ref().map_or(self.lent, |storage| storage.address())
    }

    /// The block that holds `input`, and the input's place once that block has the number `block`.
    #[inline]
    pub fn holding(input: Input, block: usize) -> (Self, Operand) {
        let (holder, dtype, layout) = match input {
            Input::Borrowed(view) => match view.shared() {
                Some(tensor) => return Self::holding(tensor.into(), block),
                None => (Self::lent(view.address(), view.device()), view.dtype(), Layout::clone(&view).at_offset(0)),
            },
            Input::Owned(Value::Tensor(Tensor { storage, dtype, layout })) => (Self::owning(storage), dtype, layout),
            Input::Owned(other) => {
                (Self { other: Some(Box::new(other)), ..Self::default() }, DType::U8, Layout::default())
            }
        };
        (holder, Operand { block, dtype, layout })
    }
}

/// A value's place in a block.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Operand {
    pub block: usize,
    pub dtype: DType,
    pub layout: Layout,
}

impl Operand {
    /// # Safety
    /// The block holds this operand, and nothing writes it while the view lives.
    #[inline]
    pub unsafe fn view<'a>(&'a self, blocks: &'a [Block]) -> TensorView<'a> {
        let block = &blocks[self.block];
        // SAFETY: the caller's promise.
        unsafe { TensorView::from_raw(block.address(), self.dtype, Cow::Borrowed(&self.layout), block.device) }
            .owned_by(block.owner.as_ref())
    }

    /// # Safety
    /// The block has room for this operand, and nothing else uses those elements while the view lives.
    #[inline]
    pub unsafe fn view_mut<'a>(&'a self, blocks: &'a [Block]) -> TensorMut<'a> {
        let block = &blocks[self.block];
        // SAFETY: the caller's promise.
        unsafe { TensorMut::from_raw(block.address(), self.dtype, Cow::Borrowed(&self.layout), block.device) }
    }

    /// # Safety
    /// As for [`Operand::view`].
    pub unsafe fn input<'a>(&'a self, blocks: &'a [Block]) -> Input<'a> {
        match &blocks[self.block].other {
            Some(value) => Input::Owned(Value::clone(value)),
            // SAFETY: the caller's promise.
            None => Input::Borrowed(unsafe { self.view(blocks) }),
        }
    }
}

fn unsized_output(output: usize) -> crate::Error {
    error!(Shape, "the size of output {output} is too large, or cannot be worked out from the inputs")
}

/// The inputs and outputs of one step, laid out as its kernel arranged.
pub struct Call<'a> {
    /// The resources and limits of the run.
    pub context: &'a Context<'a>,
    blocks: &'a [Block],
    inputs: &'a [Option<Operand>],
    outputs: &'a [Option<Operand>],
    overwritten: Option<usize>,
    taken: SmallVec<[bool; 16]>,
    supplied: Vec<(usize, Value)>,
}

// Every kernel calls the accessors, for each element type, so they are kept from being inlined.
impl<'a> Call<'a> {
    /// # Safety
    /// The blocks hold the inputs and have room for the outputs. No output overlaps another operand, except that
    /// output 0 is input `overwritten`, and that a Concat's inputs may already be in their places in its output.
    #[inline]
    pub(crate) unsafe fn new(
        context: &'a Context<'a>,
        blocks: &'a [Block],
        inputs: &'a [Option<Operand>],
        outputs: &'a [Option<Operand>],
        overwritten: Option<usize>,
    ) -> Self {
        let taken = SmallVec::from_elem(false, outputs.len());
        Self { context, blocks, inputs, outputs, overwritten, taken, supplied: Vec::new() }
    }

    /// The outputs that the kernel made itself, which must be all that had no place.
    #[inline]
    pub(crate) fn into_supplied(self) -> Result<Vec<(usize, Value)>> {
        let is_made =
            |output: &usize| self.outputs[*output].is_some() || self.supplied.iter().any(|(made, _)| made == output);
        (0..self.outputs.len())
            .find(|output| !is_made(output))
            .map_or(Ok(self.supplied), |output| Err(unsized_output(output)))
    }

    /// The instruction set and threads to use.
    #[inline]
    pub fn cpu(&self) -> Cpu {
        self.context.cpu
    }

    /// The number of input slots.
    pub fn slots(&self) -> usize {
        self.inputs.len()
    }

    /// The number of outputs.
    pub fn output_count(&self) -> usize {
        self.outputs.len()
    }

    /// The input that output 0 has taken the place of. It is read through that output, not through its slot.
    #[inline]
    pub fn overwritten(&self) -> Option<usize> {
        self.overwritten
    }

    #[inline]
    fn operand(&self, slot: usize) -> Option<&'a Operand> {
        self.inputs.get(slot)?.as_ref().filter(|_| self.overwritten != Some(slot))
    }

    /// A tensor input that may be left out.
    #[inline(never)]
    pub fn optional(&self, slot: usize) -> Option<TensorView<'a>> {
        let operand = self.operand(slot).filter(|operand| self.blocks[operand.block].other.is_none())?;
        // SAFETY: promised to `new`.
        Some(unsafe { operand.view(self.blocks) })
    }

    /// A required tensor input.
    #[inline(never)]
    pub fn input(&self, slot: usize) -> Result<TensorView<'a>> {
        self.optional(slot).ok_or_else(|| error!(Type, "input {slot} is missing, or is not a tensor"))
    }

    /// The elements of a row-major input.
    #[inline]
    pub fn slice<T: Element>(&self, slot: usize) -> Result<&'a [T]> {
        self.input(slot)?.as_slice()
    }

    /// An input of any kind; `None` if its slot is empty.
    pub fn any_kind(&self, slot: usize) -> Option<Input<'a>> {
        // SAFETY: promised to `new`.
        self.operand(slot).map(|operand| unsafe { operand.input(self.blocks) })
    }

    /// A required input of any kind, as an owned value.
    pub fn value(&self, slot: usize) -> Result<Value> {
        self.any_kind(slot).ok_or_else(|| error!(InvalidModel, "input {slot} is missing"))?.into_value(self.cpu())
    }

    /// An output to write. Each can be taken once.
    #[inline(never)]
    pub fn output(&mut self, output: usize) -> Result<TensorMut<'a>> {
        let Some(Some(operand)) = self.outputs.get(output) else { return Err(unsized_output(output)) };
        ensure!(!std::mem::replace(&mut self.taken[output], true), Internal, "output {output} was taken twice");
        // SAFETY: promised to `new`, and this is the only view of the output.
        Ok(unsafe { operand.view_mut(self.blocks) })
    }

    /// The elements of a row-major output.
    #[inline]
    pub fn output_slice<T: Element>(&mut self, output: usize) -> Result<&'a mut [T]> {
        self.output(output)?.into_slice()
    }

    /// Hands over an output that the kernel made itself. It is copied if the planner had a place ready for it.
    pub fn supply(&mut self, output: usize, value: impl Into<Value>) -> Result<()> {
        let value = value.into();
        match self.outputs.get(output) {
            Some(Some(_)) => self.context.copy(&value.tensor()?.view(), self.output(output)?)?,
            Some(None) => self.supplied.push((output, value)),
            None => {}
        }
        Ok(())
    }
}
