//! The untyped calls under the typed methods. Nothing here is generic, so a user's crate compiles none of it.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use saltus_kernels::Dims;
use smallvec::SmallVec;

use super::operand::Argument;
use super::{Scalar, Size, direct};
use crate::graph::{Context, Op, evaluate, run_row_major};
use crate::ops::math::{Binary, Unary};
use crate::tensor::Recycler;
use crate::{Backend, Cpu, DType, Device, Error, Input, Layout, Result, Tensor, Value};

/// The buffers of dropped results. Touching new pages takes longer than most operations do.
static SPARE: LazyLock<Arc<Recycler>> = LazyLock::new(Arc::default);

/// One call of the method `name`, on one device.
#[derive(Clone, Copy)]
pub(super) struct Eager<'a> {
    pub name: &'static str,
    pub cpu: Cpu,
    pub backend: Option<&'a dyn Backend>,
}

impl<'a> Eager<'a> {
    #[inline]
    pub fn new(name: &'static str, device: &'a impl super::Device) -> Self {
        Self { name, cpu: device.cpu(), backend: device.backend() }
    }

    #[inline]
    fn context(&self) -> Context<'a> {
        Context { recycler: Some(&SPARE), ..Context::new(self.cpu) }
    }

    pub fn location(&self) -> Device {
        self.backend.map_or(Device::Cpu, Backend::device)
    }

    /// Does `work` on the device, and puts the method's name before what it finds wrong.
    pub fn within<T>(&self, work: impl FnOnce(&Context) -> Result<T>) -> Result<T> {
        self.context().with_backend(self.backend, work).map_err(|error| self.blame(error))
    }

    #[cold]
    fn blame(&self, mut error: Error) -> Error {
        if let Error::Shape(message) | Error::Type(message) | Error::Value(message) = &mut error {
            message.insert_str(0, &format!("{}: ", self.name));
        }
        error
    }

    pub fn run_all(&self, op: &dyn Op, inputs: Vec<Option<Input>>) -> Result<Vec<Tensor>> {
        self.within(|context| evaluate(op, inputs, context)?.into_iter().map(Value::into_tensor).collect())
    }

    pub fn run(&self, op: &dyn Op, inputs: Vec<Input>) -> Result<Tensor> {
        Ok(self.run_all(op, inputs.into_iter().map(Some).collect())?.swap_remove(0))
    }

    /// Whether kernels take this operand as it is, so that [`run_row_major`] can stand in for the engine's checks.
    #[inline]
    fn is_plain(&self, argument: &Argument) -> bool {
        self.backend.is_none() && argument.is_contiguous() && !argument.dtype().is_half()
    }

    #[inline]
    pub fn allocate(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let layout = Layout::contiguous(shape);
        Ok(Tensor { storage: self.context().allocate(Device::Cpu, dtype, layout.len())?, dtype, layout })
    }

    /// Runs `op` on one or two operands that it is known to accept, and whose result has their element type and `shape`.
    /// Without a shape, the kernel makes the result itself.
    pub fn run_checked(
        &self,
        op: &dyn Op,
        a: Argument,
        b: Option<Argument>,
        shape: Option<&[usize]>,
    ) -> Result<Tensor> {
        if !self.is_plain(&a) || !b.as_ref().is_none_or(|b| self.is_plain(b)) {
            return self.run(op, [a].into_iter().chain(b).map(Input::from).collect());
        }
        let output = shape.map(|shape| self.allocate(a.dtype(), shape)).transpose()?;
        run_row_major(op, [Some(&a.view()), b.as_ref().map(Argument::view).as_ref()], output, &self.context())
    }

    /// Runs an elementwise `op` of one operand, over its buffer if that was given up.
    pub fn unary(&self, op: &Unary, x: Argument) -> Result<Tensor> {
        if let Some(elements) = direct::floats(self, &x, direct::TINY) {
            let mut result = [0.0; direct::TINY];
            direct::unary(self.cpu.isa, *op, elements, &mut result);
            return direct::deliver(self, &result, x);
        }
        let shape = Dims::from_slice(x.shape().0);
        if self.is_plain(&x) && is_spare(&x, &shape) {
            return run_row_major(op, [None, None], into_owned(x), &self.context());
        }
        self.run_checked(op, x, None, Some(&shape))
    }

    /// Runs an elementwise `op` whose result has its operands' element type, over a buffer that was given up.
    pub fn binary(&self, op: &Binary, a: Argument, b: Argument) -> Result<Tensor> {
        if let Some(operands) = direct::tiny_pair(self, &a, &b) {
            let mut result = [0.0; direct::TINY];
            direct::binary(self.cpu.isa, *op, operands, &mut result);
            let ranks = (a.shape().0.len(), b.shape().0.len());
            return direct::deliver(self, &result, if ranks.0 < ranks.1 || is_spare(&b, a.shape().0) { b } else { a });
        }
        let shape = self.broadcast(&[a.shape(), b.shape()])?;
        if self.is_plain(&a) && self.is_plain(&b) {
            if is_spare(&a, &shape) {
                return run_row_major(op, [None, Some(&b.view())], into_owned(a), &self.context());
            }
            if is_spare(&b, &shape) {
                return run_row_major(op, [Some(&a.view()), None], into_owned(b), &self.context());
            }
        }
        self.run_checked(op, a, Some(b), Some(&shape))
    }

    /// Replaces `target` by `op(target, other)`, which must have its sizes.
    pub fn update(&self, op: &Binary, target: &mut Tensor, kinds: &'static [Size], other: Argument) -> Result<()> {
        self.check_stretches(other.shape(), (target.shape(), kinds))?;
        // The buffer can be reused only if it is handed over. Should that fail, the target is left with zeros.
        let stand_in = repeated(Scalar::zero(target.dtype())?.into(), target.shape());
        let own = std::mem::replace(target, stand_in);
        *target = self.binary(op, Argument::Tensor(Cow::Owned(own), kinds), other)?;
        Ok(())
    }

    /// Checks that `source` broadcasts to exactly the sizes of `target`.
    pub fn check_stretches(&self, source: (&[usize], &[Size]), target: (&[usize], &[Size])) -> Result<()> {
        let fits = broadcast(&[source, target]).is_some_and(|result| *result == *target.0);
        let name = self.name;
        ensure!(
            fits,
            Shape,
            "{name}: cannot stretch {} to {}",
            describe(source.0, source.1),
            describe(target.0, target.1)
        );
        Ok(())
    }

    /// Runs any other elementwise `op`.
    pub fn elementwise(&self, op: &dyn Op, arguments: Vec<Argument>) -> Result<Tensor> {
        self.broadcast(&arguments.iter().map(Argument::shape).collect::<SmallVec<[_; 3]>>())?;
        self.run(op, arguments.into_iter().map(Input::from).collect())
    }

    /// The sizes that operands broadcast to, where only [`One`](super::One) and [`Dyn`](super::Dyn) stretch.
    #[inline]
    pub fn broadcast(&self, shapes: &[(&[usize], &[Size])]) -> Result<Dims> {
        broadcast(shapes).ok_or_else(|| self.misfit(shapes, "do not broadcast"))
    }

    #[cold]
    pub fn misfit(&self, shapes: &[(&[usize], &[Size])], complaint: &str) -> Error {
        let listed: Vec<_> = shapes.iter().map(|&(sizes, kinds)| describe(sizes, kinds)).collect();
        error!(Shape, "{}: shapes {} {complaint}", self.name, listed.join(" and "))
    }

    /// A row-major copy on `device`.
    pub fn copy(&self, tensor: &Tensor, device: Device) -> Result<Tensor> {
        if device == Device::Cpu
            && let Some(copy) = direct::copy(self, tensor)
        {
            return copy;
        }
        self.within(|context| context.copy_to(&tensor.view(), device, Layout::contiguous(tensor.shape())))
    }

    /// The same elements under another shape, copied only if the strides demand it.
    pub fn reshape(&self, tensor: &Tensor, shape: &[usize]) -> Result<Tensor> {
        if let Some(layout) = tensor.layout.reshape(shape) {
            return Ok(tensor.relaid(layout));
        }
        let (layout, own) = (Layout::contiguous(shape), tensor.shape());
        ensure!(layout.len() == tensor.len(), Shape, "{}: cannot reshape {own:?} to {shape:?}", self.name);
        Ok(Tensor { layout, ..self.copy(tensor, tensor.device())? })
    }

    /// `rows`, each of `row_shape`, along a new first axis.
    pub fn pack(&self, dtype: DType, row_shape: &[usize], rows: &[&Tensor]) -> Result<Tensor> {
        if let Some(stray) = rows.iter().find(|row| !row.shape().iter().eq(row_shape)) {
            bail!(Shape, "{}: shapes {row_shape:?} and {:?} differ", self.name, stray.shape());
        }
        let mut shape = Dims::from_slice(row_shape);
        shape.insert(0, rows.len());
        if let Some(rows) = rows.iter().map(|row| direct::bytes(self, row)).collect::<Option<SmallVec<[_; 8]>>>()
            && self.backend.is_none()
            && dtype != DType::String
        {
            return direct::join(self, dtype, &shape, &rows);
        }
        self.within(|context| {
            let layout = Layout::contiguous(&shape);
            let mut packed = Tensor { storage: context.allocate(self.location(), dtype, layout.len())?, dtype, layout };
            let mut places = packed.view_mut().expect("a new tensor is not shared");
            for (index, row) in rows.iter().enumerate() {
                context.copy(&row.view(), places.reborrow().selected(0, index))?;
            }
            Ok(packed)
        })
    }
}

#[inline]
pub(super) fn broadcast(shapes: &[(&[usize], &[Size])]) -> Option<Dims> {
    let mut result = Dims::from_slice(shapes.iter().map(|shape| shape.0).max_by_key(|sizes| sizes.len())?);
    for (sizes, _) in shapes {
        let axes = result.iter_mut().rev().zip(sizes.iter().rev());
        axes.filter(|(_, size)| **size != 1).for_each(|(result, size)| *result = *size);
    }
    let fits = |&(sizes, kinds): &(&[usize], &[Size])| {
        let mut axes = sizes.iter().zip(kinds).rev().zip(result.iter().rev());
        axes.all(|((size, kind), result)| size == result || *size == 1 && matches!(kind, Size::Unit | Size::Any))
    };
    shapes.iter().all(fits).then_some(result)
}

/// A view of a tensor of rank 0 that has its element everywhere.
pub(super) fn repeated(value: Tensor, shape: &[usize]) -> Tensor {
    Tensor { layout: value.layout.broadcast(shape).expect("a scalar broadcasts to any shape"), ..value }
}

/// Prints sizes as `[Batch=4, 3]`.
pub(super) fn describe(sizes: &[usize], kinds: &[Size]) -> String {
    let axis = |(size, kind): (&usize, &Size)| match kind {
        Size::Named(name) => format!("{name}={size}"),
        _ => size.to_string(),
    };
    format!("[{}]", sizes.iter().zip(kinds).map(axis).collect::<Vec<_>>().join(", "))
}

/// Whether a result of `shape` may take this operand's place.
#[inline]
pub(super) fn is_spare(argument: &Argument, shape: &[usize]) -> bool {
    let Argument::Tensor(Cow::Owned(tensor), _) = argument else { return false };
    Arc::strong_count(&tensor.storage) == 1 && tensor.shape().iter().eq(shape)
}

#[inline]
fn into_owned(argument: Argument) -> Option<Tensor> {
    if let Argument::Tensor(Cow::Owned(tensor), _) = argument { Some(tensor) } else { None }
}

/// The value, for the methods that panic where their twins return an error.
#[inline]
#[track_caller]
pub(super) fn or_panic<T>(result: Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}
