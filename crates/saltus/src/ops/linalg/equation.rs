//! The equations of Einsum, such as `"bij,bjk->bik"`.

use crate::ops::prelude::*;

/// Names an axis. The axes under an ellipsis are numbered from the last, as they broadcast.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Label {
    Letter(u8),
    Broadcast(usize),
    /// An axis of size 1 that was named like a longer one.
    Single(usize, usize),
}

/// The letters of one operand, and how many of them come before its ellipsis.
#[derive(Clone, Debug, PartialEq)]
struct Term {
    letters: Vec<u8>,
    ellipsis: Option<usize>,
}

impl Term {
    fn parse(text: &str) -> Option<Self> {
        let (before, after) = text.split_once("...").map_or((text, None), |(before, after)| (before, Some(after)));
        let letters: Vec<u8> = before.bytes().chain(after.unwrap_or_default().bytes()).collect();
        letters.iter().all(u8::is_ascii_alphabetic).then(|| Self { letters, ellipsis: after.map(|_| before.len()) })
    }

    fn labels(&self, broadcast_axes: usize) -> Vec<Label> {
        let mut labels: Vec<_> = self.letters.iter().map(|&letter| Label::Letter(letter)).collect();
        if let Some(at) = self.ellipsis {
            labels.splice(at..at, (0..broadcast_axes).rev().map(Label::Broadcast));
        }
        labels
    }
}

/// A parsed equation.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Equation {
    inputs: Vec<Term>,
    output: Term,
}

/// An equation with a label for every axis.
pub(super) struct Labelled {
    pub inputs: Vec<Vec<Label>>,
    pub output: Vec<Label>,
    pub shape: Shape,
}

impl Equation {
    pub fn parse(text: &str) -> Result<Self> {
        let compact: String = text.split_whitespace().collect();
        let (left, right) = compact.split_once("->").map_or((&*compact, None), |(left, right)| (left, Some(right)));
        let malformed = || error!(InvalidModel, "the equation {text:?} is malformed");
        let inputs: Vec<Term> = left.split(',').map(Term::parse).collect::<Option<_>>().ok_or_else(malformed)?;
        let letters: Vec<u8> = inputs.iter().flat_map(|term| &term.letters).copied().collect();
        let count = |letters: &[u8], letter: u8| letters.iter().filter(|&&other| other == letter).count();
        let output = match right {
            Some(right) => Term::parse(right).ok_or_else(malformed)?,
            None => Term { letters: (b'A'..=b'z').filter(|&it| count(&letters, it) == 1).collect(), ellipsis: Some(0) },
        };
        let is_sound = |&letter: &u8| count(&output.letters, letter) == 1 && letters.contains(&letter);
        ensure!(
            output.letters.iter().all(is_sound),
            InvalidModel,
            "the output of {text:?} repeats or invents a letter"
        );
        Ok(Self { inputs, output })
    }

    /// Labels the axes of `operands` and checks their sizes; `None` if a rank is unknown.
    pub fn label(&self, operands: &[&Fact]) -> Result<Option<Labelled>> {
        let (given, named) = (operands.len(), self.inputs.len());
        ensure!(given == named, InvalidModel, "the equation has {named} operands, but there are {given} inputs");
        let Some(shapes) = operands.iter().map(|fact| fact.shape()).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let (mut inputs, mut most_broadcast) = (Vec::new(), 0);
        let mut sizes = std::collections::BTreeMap::<Label, Dim>::new();
        for (slot, (term, shape)) in self.inputs.iter().zip(&shapes).enumerate() {
            let spare =
                shape.len().checked_sub(term.letters.len()).filter(|&spare| spare == 0 || term.ellipsis.is_some());
            let spare =
                spare.ok_or_else(|| error!(Shape, "the equation does not fit the rank of input {slot}, {shape:?}"))?;
            most_broadcast = most_broadcast.max(spare);
            inputs.push(term.labels(spare));
            for (&label, size) in inputs[slot].iter().zip(*shape) {
                let known = sizes.entry(label).or_insert_with(|| size.clone());
                let conflict =
                    || error!(Shape, "input {slot}, {shape:?}, has {size} where an axis of that name has {known}");
                *known = known.broadcast(size).ok_or_else(conflict)?;
            }
        }
        for (slot, (labels, shape)) in inputs.iter_mut().zip(shapes).enumerate() {
            for (axis, (label, size)) in labels.iter_mut().zip(shape).enumerate() {
                if *size == 1 && sizes[label] != 1 {
                    *label = Label::Single(slot, axis);
                }
            }
        }
        let output = self.output.labels(most_broadcast);
        Ok(Some(Labelled { inputs, shape: output.iter().map(|label| sizes[label].clone()).collect(), output }))
    }
}
