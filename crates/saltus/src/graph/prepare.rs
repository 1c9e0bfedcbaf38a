//! Making a kernel for one node, at load.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use saltus_kernels::{Cpu, Layout};

use super::{Body, Graph, Kernel, Precision};
use crate::tensor::Storage;
use crate::{Result, Tensor};

type Key = (TypeId, Precision, Vec<(usize, Layout)>);
/// The weak references keep the addresses in the key from being used again.
type Entry = (Arc<OnceLock<Arc<dyn Any + Send + Sync>>>, Vec<Weak<Storage>>);

/// The packed forms of weights that a model's nodes have made so far.
#[derive(Default)]
pub(crate) struct PackedWeights(Mutex<HashMap<Key, Entry>>);

/// What [`Op::prepare`](super::Op::prepare) may use.
pub struct Prepare<'a> {
    /// The processor that the kernel will run on.
    pub cpu: Cpu,
    /// The arithmetic that this node may use.
    pub precision: Precision,
    /// Compiles a nested graph with the session's options.
    pub compile: &'a dyn Fn(Graph) -> Result<Box<dyn Body>>,
    pub(crate) packed: &'a PackedWeights,
}

impl Prepare<'_> {
    /// The `T` that `make` builds from `sources` and nothing else, built once for all nodes that ask for it.
    pub fn shared<T: Any + Send + Sync>(&self, sources: &[&Tensor], make: impl FnOnce() -> T) -> Arc<T> {
        let identity = |tensor: &&Tensor| (Arc::as_ptr(&tensor.storage).addr(), tensor.layout().clone());
        let key = (TypeId::of::<T>(), self.precision, sources.iter().map(identity).collect());
        let entry = || (Arc::default(), sources.iter().map(|tensor| Arc::downgrade(&tensor.storage)).collect());
        let cell =
            self.packed.0.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_insert_with(entry).0.clone();
        cell.get_or_init(|| Arc::new(make())).clone().downcast().expect("the key holds the type")
    }
}

/// A kernel made for one node.
pub struct Prepared {
    pub(crate) kernel: Box<dyn Kernel>,
    pub(crate) packed: Vec<usize>,
}

impl Prepared {
    /// `packed` lists the constant inputs that the kernel keeps in a form of its own. They are then freed:
    /// the shape rule still sees their shapes, but a [`Call`](super::Call) has nothing in their slots.
    pub fn new(kernel: impl Kernel, packed: impl IntoIterator<Item = usize>) -> Self {
        Self { kernel: Box::new(kernel), packed: packed.into_iter().collect() }
    }
}
