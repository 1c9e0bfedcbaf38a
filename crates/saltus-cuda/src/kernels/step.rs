//! Joins a launcher to a GPU and to its weights there, which makes a kernel for the engine.

use std::ops::Range;
use std::sync::Mutex;

use saltus::graph::{Arrangement, Call, Kernel, Prepared};
use saltus::shape::{Fact, Facts};
use saltus::{Cpu, Error, Layout, Result, Tensor, TensorView};
use saltus_kernels::Dims;

use crate::driver::{Gpu, lock};

/// Queues the work of one operator.
pub trait Launcher: Send + Sync + 'static {
    /// As [`Kernel::arrange`].
    fn arrange(&self, arrangement: &mut Arrangement);

    /// Queues the kernels. Running them twice gives the same outputs, since none takes the place of an input.
    fn launch(&self, operands: &Operands) -> Result<()>;

    /// The inputs that are best laid out once, at load, if they are constants.
    fn packing(&self) -> Option<Packing> {
        None
    }

    /// As [`Kernel::describe`].
    fn describe(&self) -> String {
        String::new()
    }
}

/// Weights that are joined along their last axis and lie in `order`. The launcher finds them in the first slot.
pub struct Packing {
    pub slots: Range<usize>,
    pub order: Dims,
}

/// The tensors of a running step, all on its GPU.
pub struct Operands<'a> {
    pub gpu: &'static Gpu,
    inputs: Vec<Option<TensorView<'a>>>,
    /// Only kernels write these, so the host needs no more than their addresses.
    pub outputs: Vec<TensorView<'a>>,
}

impl<'a> Operands<'a> {
    pub fn optional(&self, slot: usize) -> Option<&TensorView<'a>> {
        self.inputs.get(slot)?.as_ref()
    }

    pub fn input(&self, slot: usize) -> Result<&TensorView<'a>> {
        self.optional(slot).ok_or_else(|| Error::Internal(format!("input {slot} of a GPU kernel is missing")))
    }

    pub fn output(&self) -> &TensorView<'a> {
        &self.outputs[0]
    }
}

/// `layout` repeated to fill `shape`, as the shape rule has found that it can be.
pub fn spread(layout: &Layout, shape: &[usize]) -> Result<Layout> {
    layout.broadcast(shape).ok_or_else(|| Error::Internal(format!("{:?} does not fill {shape:?}", layout.shape())))
}

struct Step {
    gpu: &'static Gpu,
    launcher: Box<dyn Launcher>,
    weights: Option<(usize, Tensor)>,
}

impl Kernel for Step {
    fn arrange(&self, arrangement: &mut Arrangement) {
        self.launcher.arrange(arrangement);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let mut inputs: Vec<_> = (0..call.slots()).map(|slot| call.optional(slot)).collect();
        if let Some((slot, weights)) = &self.weights {
            inputs[*slot] = Some(weights.view());
        }
        let outputs = (0..call.output_count()).map(|output| call.output(output)).collect::<Result<Vec<_>>>()?;
        let outputs = outputs.iter().map(|output| output.view()).collect();
        self.launcher.launch(&Operands { gpu: self.gpu, inputs, outputs })
    }

    fn describe(&self) -> String {
        self.launcher.describe()
    }
}

/// The weights of the model being loaded that are on the device, so that nodes with the same ones share them.
#[derive(Default)]
pub struct Uploads(Mutex<Vec<Upload>>);

struct Upload {
    sources: Vec<Tensor>,
    order: Dims,
    packed: Tensor,
}

impl Uploads {
    /// The engine's kernel for `launcher`, with its constant weights packed on `gpu`.
    pub fn prepare(&self, gpu: &'static Gpu, launcher: Box<dyn Launcher>, inputs: Facts) -> Result<Prepared> {
        let constants = launcher.packing().and_then(|packing| {
            let constant = |slot| inputs.optional(slot).and_then(Fact::constant).cloned();
            Some((packing.slots.clone().map(constant).collect::<Option<_>>()?, packing))
        });
        let Some((sources, Packing { slots, order })) = constants else {
            return Ok(Prepared::new(Step { gpu, launcher, weights: None }, []));
        };
        let weights = Some((slots.start, self.packed(gpu, sources, order)?));
        Ok(Prepared::new(Step { gpu, launcher, weights }, slots))
    }

    fn packed(&self, gpu: &'static Gpu, sources: Vec<Tensor>, order: Dims) -> Result<Tensor> {
        let is_same = |(a, b): (&Tensor, &Tensor)| a.shares_storage(b) && a.layout() == b.layout();
        let is_wanted = |upload: &&Upload| {
            upload.order == order
                && upload.sources.len() == sources.len()
                && upload.sources.iter().zip(&sources).all(is_same)
        };
        let mut uploads = lock(&self.0);
        if let Some(upload) = uploads.iter().find(is_wanted) {
            return Ok(upload.packed.clone());
        }
        let packed = pack(gpu, &sources, &order)?;
        uploads.push(Upload { sources, order, packed: packed.clone() });
        Ok(packed)
    }

    /// Lets go of the weights in main memory.
    pub fn forget(&self) {
        lock(&self.0).clear();
    }
}

fn allocate(gpu: &'static Gpu, like: &Tensor, layout: Layout) -> Result<Tensor> {
    let bytes = layout.len().saturating_mul(like.dtype().size());
    Tensor::from_foreign(Box::new(gpu.allocate(bytes)?), like.dtype(), layout)
}

/// Uploads `sources` as they lie, and leaves it to the device to reorder them.
fn pack(gpu: &'static Gpu, sources: &[Tensor], order: &[usize]) -> Result<Tensor> {
    let (mut shape, last) = (sources[0].shape().to_vec(), order.len() - 1);
    shape[last] = sources.iter().map(|source| source.shape()[last]).sum();
    let (packed, mut start) = (allocate(gpu, &sources[0], Layout::ordered(&shape, order))?, 0);
    for source in sources.iter().filter(|source| !source.is_empty()) {
        let dense = if source.layout().is_dense() { source.clone() } else { source.contiguous(Cpu::serial())? };
        let uploaded = allocate(gpu, &dense, dense.layout().clone().at_offset(0))?;
        let view = dense.view();
        // SAFETY: a constant is in main memory, and a dense layout covers exactly this many bytes from its first.
        let bytes = unsafe { std::slice::from_raw_parts(view.address(), view.len() * view.dtype().size()) };
        gpu.upload(bytes, uploaded.view().address().into())?;
        super::copy(gpu, &uploaded.view(), &packed.view().narrowed(last, start, source.shape()[last]))?;
        start += source.shape()[last];
    }
    Ok(packed)
}
