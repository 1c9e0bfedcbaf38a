//! Runs one operator at once, outside any plan: for folding, typed tensors and data-dependent steps.

use smallvec::SmallVec;

use super::{Arrangement, Block, Call, Context, Halves, Kernel, Op, Operand, Placement, Role};
use crate::shape::{Fact, Facts};

use crate::{DType, Device, Input, Layout, Result, Tensor, TensorView, Value};

/// The most elements of an input that a shape rule is shown, when it cannot do without contents.
const SHOWN_ELEMENTS: usize = 1 << 16;

type Few<T> = SmallVec<[T; 4]>;

/// Runs `op` on `inputs`. Results may have any strides, and may reuse the storage of an input that was handed over.
pub fn evaluate<'a>(
    op: &dyn Op,
    inputs: impl IntoIterator<Item = Option<Input<'a>>>,
    context: &Context,
) -> Result<Vec<Value>> {
    let mut inputs: Few<Option<Input>> = inputs.into_iter().collect();
    evaluate_in_place(op, &mut inputs, context)
}

fn evaluate_in_place(op: &dyn Op, inputs: &mut [Option<Input>], context: &Context) -> Result<Vec<Value>> {
    let mut facts: Few<Option<Fact>> = inputs.iter().map(|input| input.as_ref().map(Fact::of)).collect();
    let elsewhere = |input: &Input| input.view().map(|view| view.device()).filter(|&device| device != Device::Cpu);
    if let Some(device) = context.backend.and_then(|_| inputs.iter().flatten().find_map(elsewhere)) {
        return evaluate_on(device, op, &mut facts, inputs, context);
    }
    if op.halves() != Halves::Widened || !facts.iter().flatten().any(|fact| fact.dtype.is_half()) {
        return invoke(op, op, Device::Cpu, &mut facts, inputs, context);
    }
    let narrow_facts = infer_checked(op, &borrowed(&facts))?;
    for input in inputs.iter_mut().flatten() {
        if let Some(half) = input.view().filter(|view| view.dtype().is_half()) {
            *input = half.to_tensor(context.cpu)?.cast(DType::F32, context.cpu)?.into();
        }
    }
    let narrowed = |(output, fact): (Value, Fact)| Ok(output.tensor()?.cast(fact.dtype, context.cpu)?.into());
    evaluate_in_place(op, inputs, context)?.into_iter().zip(narrow_facts).map(narrowed).collect()
}

/// Runs `op` with its results on `device`, by way of the CPU if the device has no kernel for it.
fn evaluate_on(
    device: Device,
    op: &dyn Op,
    facts: &mut [Option<Fact>],
    inputs: &mut [Option<Input>],
    context: &Context,
) -> Result<Vec<Value>> {
    let moved = |input: &mut Input, device| -> Result<()> {
        if let Some(view) = input.view().filter(|view| view.device() != device) {
            *input = context.keep_on(&view, device)?.into();
        }
        Ok(())
    };
    show_contents(facts, inputs, context, |view| view.device() == Device::Cpu)?;
    if op.role(Facts(&borrowed(facts))) != Role::Compute {
        return invoke(op, op, device, facts, inputs, context);
    }
    infer_checked(op, &borrowed(facts))?;
    let Some(prepared) = context.backend_of(device)?.kernel(op, Facts(&borrowed(facts)), super::Precision::Full)?
    else {
        inputs.iter_mut().flatten().try_for_each(|input| moved(input, Device::Cpu))?;
        return evaluate_in_place(op, inputs, context)?
            .into_iter()
            .map(|output| onto(device, output, context))
            .collect();
    };
    prepared.packed.iter().for_each(|&slot| inputs[slot] = None);
    inputs.iter_mut().flatten().try_for_each(|input| moved(input, device))?;
    invoke(op, &*prepared.kernel, device, facts, inputs, context)
}

fn onto(device: Device, value: Value, context: &Context) -> Result<Value> {
    match value {
        Value::Tensor(tensor) if tensor.device() != device => Ok(context.keep_on(&tensor.view(), device)?.into()),
        other => Ok(other),
    }
}

fn borrowed(facts: &[Option<Fact>]) -> Few<Option<&Fact>> {
    facts.iter().map(Option::as_ref).collect()
}

/// The shape rule's answer, refused if no tensor could have it.
pub(crate) fn infer_checked(op: &dyn Op, inputs: &[Option<&Fact>]) -> Result<Vec<Fact>> {
    let outputs = op.infer(Facts(inputs))?;
    outputs.iter().try_for_each(Fact::check)?;
    Ok(outputs)
}

/// Runs `kernel`, which computes `op` on `device`. `facts` describe `inputs`, and also the slots that the kernel has packed.
pub(crate) fn invoke(
    op: &dyn Op,
    kernel: &dyn Kernel,
    device: Device,
    facts: &mut [Option<Fact>],
    inputs: &mut [Option<Input>],
    context: &Context,
) -> Result<Vec<Value>> {
    let mut output_facts = infer_checked(op, &borrowed(facts))?;
    let undecided = |(output, fact): (usize, &Fact)| fact.len().is_none() && !kernel.supplies(output);
    if output_facts.iter().enumerate().any(undecided) {
        show_contents(facts, inputs, context, |_| true)?;
        output_facts = infer_checked(op, &borrowed(facts))?;
    }
    if output_facts.iter().all(|fact| fact.constant().is_some()) {
        return output_facts
            .iter()
            .filter_map(Fact::constant)
            .map(|tensor| onto(device, tensor.clone().into(), context))
            .collect();
    }

    let mut blocks = Few::new();
    let mut operands = Few::new();
    for input in inputs {
        operands.push(input.take().map(|input| {
            let (block, operand) = Block::holding(input, blocks.len());
            blocks.push(block);
            operand
        }));
    }
    let (copies, placements, overwritable) = {
        let is_tensor = |operand: &&Operand| blocks[operand.block].other.is_none();
        let layouts: Few<_> = operands.iter().map(|o| o.as_ref().filter(is_tensor).map(|o| &o.layout)).collect();
        let facts = borrowed(facts);
        let arrangement = Arrangement::settle(kernel, Facts(&facts), &layouts, &output_facts);
        (arrangement.copies, arrangement.outputs, arrangement.overwritable)
    };
    for (operand, layout) in operands.iter_mut().zip(copies) {
        if let (Some(operand), Some(layout)) = (operand, layout) {
            // SAFETY: the block holds the input, which is borrowed or owned for this whole function.
            let source = unsafe { operand.view(&blocks) };
            let copy = context.copy_to(&source, source.device(), *layout)?;
            blocks[operand.block] = Block::owning(copy.storage);
            operand.layout = copy.layout;
        }
    }

    let mut outputs: SmallVec<[Option<Operand>; 1]> = SmallVec::new();
    let (mut overwritten, mut computes) = (None, false);
    for (index, (fact, placement)) in output_facts.iter().zip(placements).enumerate() {
        let dtype = fact.dtype;
        outputs.push(match (fact.sizes().filter(|_| !kernel.supplies(index)), placement) {
            (None, _) => {
                computes = true;
                None
            }
            (Some(_), Placement::View(layout)) => Some(Operand { block: 0, dtype, layout }),
            (Some(shape), Placement::Written { order, .. }) => {
                let layout = Placement::own_layout(&order, &shape);
                computes |= !layout.is_empty();
                let mut output = Operand { block: blocks.len(), dtype, layout };
                let reusable = |&slot: &usize| index == 0 && can_overwrite(operands[slot].as_ref(), &output, &blocks);
                match overwritable.iter().copied().find(reusable) {
                    Some(slot) => {
                        overwritten = Some(slot);
                        output.block = operands[slot].as_ref().map_or(0, |input| input.block);
                    }
                    None => blocks.push(Block::owning(context.allocate(device, dtype, output.layout.len())?)),
                }
                Some(output)
            }
        });
    }

    let mut supplied = Vec::new();
    if computes {
        // SAFETY: each output has a new block, or the block of an input that nothing else holds.
        let mut call = unsafe { Call::new(context, &blocks, &operands, &outputs, overwritten) };
        kernel.run(&mut call)?;
        supplied = call.into_supplied()?;
    }
    let collect = |(index, output): (usize, Option<Operand>)| match output {
        Some(output) => match blocks[output.block].owner.clone() {
            Some(storage) => Ok(Tensor { storage, dtype: output.dtype, layout: output.layout }.into()),
            // SAFETY: a view of an input that is still borrowed.
            None => Ok(context.keep(&unsafe { output.view(&blocks) })?.into()),
        },
        None => {
            let position = supplied.iter().position(|(output, _)| *output == index).expect("checked by the call");
            Ok(supplied.swap_remove(position).1)
        }
    };
    outputs.into_iter().enumerate().map(collect).collect()
}

/// Runs `kernel` in main memory without asking for shapes and layouts, which takes longer than a small step does.
///
/// The caller has checked what the shape rule would, and the kernel takes and gives row-major tensors. It writes
/// `output`, or supplies its result if there is none. If one of its inputs is left out, `output` holds that input.
pub(crate) fn run_row_major(
    kernel: &dyn Kernel,
    inputs: [Option<&TensorView>; 2],
    mut output: Option<Tensor>,
    context: &Context,
) -> Result<Tensor> {
    let overwritten = inputs.iter().position(Option::is_none);
    let target = output.as_mut().map(|tensor| tensor.view_mut().ok_or_else(|| error!(Internal, "an output is shared")));
    let target = target.transpose()?;
    let written = target.as_ref().map(|target| target.view());
    let block =
        |view: Option<&TensorView>| view.map_or_else(Block::default, |view| Block::lent(view.address(), view.device()));
    let operand = |block, view: Option<&TensorView>| {
        view.map(|view| Operand { block, dtype: view.dtype(), layout: Layout::new(view.shape(), view.strides(), 0) })
    };
    let blocks = [block(inputs[0]), block(inputs[1]), block(written.as_ref())];
    let operands = [operand(0, inputs[0]), operand(1, inputs[1]), operand(2, written.as_ref())];
    // SAFETY: the inputs are borrowed, and nothing else holds the output's storage.
    let mut call = unsafe { Call::new(context, &blocks, &operands[..2], &operands[2..], overwritten) };
    if written.as_ref().is_none_or(|written| !written.is_empty()) {
        kernel.run(&mut call)?;
    }
    match output {
        Some(output) => Ok(output),
        None => call.into_supplied()?.swap_remove(0).1.into_tensor(),
    }
}

/// Makes constants of the facts of those small inputs that `is_wanted` picks.
fn show_contents(
    facts: &mut [Option<Fact>],
    inputs: &[Option<Input>],
    context: &Context,
    is_wanted: fn(&TensorView) -> bool,
) -> Result<()> {
    let is_small = |view: &TensorView| view.len() <= if view.rank() <= 1 { SHOWN_ELEMENTS } else { Fact::SMALL };
    for (fact, input) in facts.iter_mut().zip(inputs) {
        if let Some(view) = input.as_ref().and_then(Input::view).filter(is_small).filter(is_wanted) {
            *fact = Some(context.keep_on(&view, Device::Cpu)?.into());
        }
    }
    Ok(())
}

fn can_overwrite(input: Option<&Operand>, output: &Operand, blocks: &[Block]) -> bool {
    input.is_some_and(|input| {
        let exclusive =
            blocks[input.block].owner.as_ref().is_some_and(|owner| std::sync::Arc::strong_count(owner) == 1);
        // Pairs with the release by whichever thread dropped the last other holder.
        std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
        exclusive && input.dtype == output.dtype && input.layout == output.layout
    })
}
