//! How a kernel and the planner agree on layouts.

use saltus_kernels::{Dims, Layout};
use smallvec::SmallVec;

use crate::shape::{Fact, Facts};

/// Where an output goes.
#[derive(Clone, Debug)]
pub(crate) enum Placement {
    /// In memory of its own, with its axes in `order` (row-major if `None`), or wherever `accepts` agrees to.
    Written { order: Option<Dims>, accepts: fn(&Layout) -> bool },
    /// In the memory of input 0.
    View(Layout),
}

/// The layouts of one step, for [`Kernel::arrange`](super::Kernel::arrange) to settle.
///
/// An input that the kernel says nothing of is copied into row-major order unless it lies so already,
/// and an output is row-major.
pub struct Arrangement<'a> {
    facts: Facts<'a>,
    inputs: &'a [Option<&'a Layout>],
    output_facts: &'a [Fact],
    /// The layout that each input must be copied into, if any.
    pub(crate) copies: SmallVec<[Option<Box<Layout>>; 4]>,
    settled: SmallVec<[bool; 8]>,
    pub(crate) outputs: SmallVec<[Placement; 1]>,
    pub(crate) overwritable: SmallVec<[usize; 2]>,
}

impl<'a> Arrangement<'a> {
    pub(crate) fn settle(
        kernel: &dyn super::Kernel,
        facts: Facts<'a>,
        inputs: &'a [Option<&'a Layout>],
        output_facts: &'a [Fact],
    ) -> Self {
        let mut arrangement = Self {
            facts,
            inputs,
            output_facts,
            copies: inputs.iter().map(|_| None).collect(),
            settled: SmallVec::from_elem(false, inputs.len()),
            outputs: output_facts.iter().map(|_| Placement::Written { order: None, accepts: |_| false }).collect(),
            overwritable: SmallVec::new(),
        };
        kernel.arrange(&mut arrangement);
        for (slot, layout) in inputs.iter().enumerate() {
            if let Some(layout) = layout.filter(|layout| !arrangement.settled[slot] && !layout.is_contiguous()) {
                arrangement.copies[slot] = Some(Box::new(Layout::contiguous(layout.shape())));
            }
        }
        arrangement
    }

    /// The facts that the shape rule was given.
    pub fn facts(&self) -> Facts<'a> {
        self.facts
    }

    /// The layout that an input has now; `None` if it is absent, packed or not a tensor.
    #[inline]
    pub fn input(&self, slot: usize) -> Option<&'a Layout> {
        *self.inputs.get(slot)?
    }

    /// The number of input slots.
    pub fn slots(&self) -> usize {
        self.inputs.len()
    }

    /// The sizes of an output; none if the kernel must supply it.
    pub fn output_shape(&self, output: usize) -> Dims {
        self.output_facts[output].sizes().unwrap_or_default()
    }

    /// Takes an input with whatever strides it has, zeros from a broadcast included.
    #[inline]
    pub fn accept(&mut self, slot: usize) {
        if let Some(settled) = self.settled.get_mut(slot) {
            *settled = true;
            self.copies[slot] = None;
        }
    }

    /// Takes every input as it is.
    pub fn accept_all(&mut self) {
        (0..self.slots()).for_each(|slot| self.accept(slot));
    }

    /// Takes an input as it is if `suits` says so, and otherwise in row-major order.
    pub fn accept_if(&mut self, slot: usize, suits: impl FnOnce(&Layout) -> bool) {
        if self.input(slot).is_some_and(suits) {
            self.accept(slot);
        }
    }

    /// Takes an input without gaps, with its axes lying in `order`, outermost first.
    pub fn require_order(&mut self, slot: usize, order: &[usize]) {
        self.accept(slot);
        if let Some(layout) = self.input(slot).filter(|layout| !layout.is_ordered(order)) {
            self.copies[slot] = Some(Box::new(Layout::ordered(layout.shape(), order)));
        }
    }

    /// Gives an output without gaps, with its axes lying in `order`, outermost first.
    pub fn output_order(&mut self, output: usize, order: &[usize]) {
        if let Placement::Written { order: chosen, .. } = &mut self.outputs[output] {
            *chosen = Some(Dims::from_slice(order));
        }
    }

    /// Lets the planner give an output any layout that `accepts` agrees to, such as a part of a Concat's result.
    pub fn output_accepts(&mut self, output: usize, accepts: fn(&Layout) -> bool) {
        if let Placement::Written { accepts: chosen, .. } = &mut self.outputs[output] {
            *chosen = accepts;
        }
    }

    /// Lets output 0 take the place of this input, if it has the same layout and is not needed again.
    /// See [`Call::overwritten`](super::Call::overwritten).
    pub fn may_overwrite(&mut self, slot: usize) {
        self.overwritable.push(slot);
    }

    /// Makes an output a view of input 0, under a layout derived from the one that the input will have.
    pub(crate) fn view(&mut self, output: usize, layout: Layout) {
        self.outputs[output] = Placement::View(layout);
    }
}

impl Placement {
    /// The layout of an output that has memory of its own.
    #[inline]
    pub fn own_layout(order: &Option<Dims>, shape: &[usize]) -> Layout {
        order.as_ref().map_or_else(|| Layout::contiguous(shape), |order| Layout::ordered(shape, order))
    }
}
