//! Models as functions of typed tensors.

use std::fmt;
use std::marker::PhantomData;
use std::path::Path;

use super::{Shape, Size, Tensor};
use crate::shape::Kind;
use crate::{Cpu, DType, Element, Error, Input, Port, PortDim, Result, RunOptions};

/// What a tensor's type says of it.
type Signature = (DType, &'static [Size]);

/// What a model takes or gives: a tensor in main memory, or a tuple of up to twelve.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a tensor in main memory, or a tuple of them")]
pub trait Tensors: Sized {
    /// A name for each tensor: `[&str; N]`.
    type Names<'a>: AsRef<[&'a str]>;

    #[doc(hidden)]
    const SIGNATURES: &'static [Signature];

    #[doc(hidden)]
    fn into_untyped(self) -> Vec<crate::Tensor>;

    #[doc(hidden)]
    fn from_checked(tensors: &[crate::Tensor], cpu: Cpu) -> Result<Self>;
}

impl<S: Shape, E: Element> Tensors for Tensor<S, E> {
    type Names<'a> = [&'a str; 1];
    const SIGNATURES: &'static [Signature] = &[(E::DTYPE, S::SIZES)];

    fn into_untyped(self) -> Vec<crate::Tensor> {
        vec![self.raw]
    }

    fn from_checked(tensors: &[crate::Tensor], cpu: Cpu) -> Result<Self> {
        Self::from_untyped(tensors[0].clone(), &cpu)
    }
}

/// Implements [`Tensors`] for the tuples of each length, by moving one member at a time into the brackets.
macro_rules! tuples {
    ([$($done:tt)*]) => {};
    ([$($shape:ident $element:ident $index:tt)*] $next_shape:ident $next_element:ident $next:tt $($rest:tt)*) => {
        tuples!(@one $next + 1; $($shape $element $index)* $next_shape $next_element $next);
        tuples!([$($shape $element $index)* $next_shape $next_element $next] $($rest)*);
    };
    (@one $len:expr; $($shape:ident $element:ident $index:tt)*) => {
        impl<$($shape: Shape, $element: Element),*> Tensors for ($(Tensor<$shape, $element>,)*) {
            type Names<'a> = [&'a str; $len];
            const SIGNATURES: &'static [Signature] = &[$(($element::DTYPE, $shape::SIZES)),*];

            fn into_untyped(self) -> Vec<crate::Tensor> {
                vec![$(self.$index.raw),*]
            }

            fn from_checked(tensors: &[crate::Tensor], cpu: Cpu) -> Result<Self> {
                Ok(($(Tensor::from_untyped(tensors[$index].clone(), &cpu)?,)*))
            }
        }
    };
}

tuples!([] S0 E0 0 S1 E1 1 S2 E2 2 S3 E3 3 S4 E4 4 S5 E5 5 S6 E6 6 S7 E7 7 S8 E8 8 S9 E9 9 S10 E10 10 S11 E11 11);

/// A model that takes `In` and gives `Out`, which were checked against what it declares when it was loaded.
///
/// ```no_run
/// use saltus::typed::{Const, Session, Tensor};
///
/// saltus::dims!(Batch);
/// type Images = Tensor<(Batch, Const<3>, Const<224>, Const<224>)>;
/// type Logits = Tensor<(Batch, Const<1000>)>;
///
/// let classify = Session::<Images, Logits>::load("resnet.onnx", ["image"], ["logits"])?;
/// let classes = classify.call(Tensor::zeros((Batch(2), Const, Const, Const)))?.argmax::<1>()?;
/// # Ok::<(), saltus::Error>(())
/// ```
pub struct Session<In, Out> {
    bound: Bound,
    types: PhantomData<fn(In) -> Out>,
}

impl<In: Tensors, Out: Tensors> Session<In, Out> {
    /// Loads a model with the default options. The names say which input or output each tensor is.
    pub fn load(path: impl AsRef<Path>, inputs: In::Names<'_>, outputs: Out::Names<'_>) -> Result<Self> {
        Self::new(crate::Session::load(path)?, inputs, outputs)
    }

    /// Gives types to a session, which may run on any device.
    ///
    /// Each element type, rank and constant size must agree with the model's, and every input without a default must
    /// be named. Outputs may be left out.
    pub fn new(session: crate::Session, inputs: In::Names<'_>, outputs: Out::Names<'_>) -> Result<Self> {
        let bound = Bound::new(session, (inputs.as_ref(), In::SIGNATURES), (outputs.as_ref(), Out::SIGNATURES))?;
        Ok(Self { bound, types: PhantomData })
    }

    /// Runs the model. Dimensions of one name must have one size, in all inputs and outputs.
    pub fn call(&self, inputs: In) -> Result<Out> {
        Out::from_checked(&self.bound.call(inputs.into_untyped())?, self.bound.session.cpu())
    }

    /// The session without its types.
    pub fn untyped(&self) -> &crate::Session {
        &self.bound.session
    }
}

impl<In, Out> fmt::Debug for Session<In, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("inputs", &self.bound.inputs).field("outputs", &self.bound.outputs).finish()
    }
}

/// A session, with the position among its ports and the signature of each typed tensor.
struct Bound {
    session: crate::Session,
    inputs: Vec<(usize, Signature)>,
    outputs: Vec<(usize, Signature)>,
}

type Stated<'a> = (&'a [&'a str], &'a [Signature]);

impl Bound {
    fn new(session: crate::Session, inputs: Stated, outputs: Stated) -> Result<Self> {
        let mut bound = Self { session, inputs: Vec::new(), outputs: Vec::new() };
        for (&name, &signature) in inputs.0.iter().zip(inputs.1) {
            let index = bound.session.input_index(name)?;
            ensure!(bound.inputs.iter().all(|&(other, _)| other != index), Options, "input {name:?} is named twice");
            let port = &bound.session.inputs()[index];
            if !agrees(port, signature) {
                return Err(Error::InputMismatch {
                    name: name.into(),
                    expected: port.to_string(),
                    got: stated(signature),
                });
            }
            bound.inputs.push((index, signature));
        }
        let is_missing =
            |port: &&Port| port.kind == Kind::Tensor && port.default.is_none() && !inputs.0.contains(&&*port.name);
        if let Some(port) = bound.session.inputs().iter().find(is_missing) {
            return Err(Error::MissingInput { name: port.name.clone(), expected: port.to_string() });
        }
        for (&name, &signature) in outputs.0.iter().zip(outputs.1) {
            let index = bound.session.output_index(name)?;
            let port = &bound.session.outputs()[index];
            if !agrees(port, signature) {
                return Err(Error::OutputMismatch {
                    name: name.into(),
                    expected: stated(signature),
                    got: port.to_string(),
                });
            }
            bound.outputs.push((index, signature));
        }
        Ok(bound)
    }

    fn call(&self, tensors: Vec<crate::Tensor>) -> Result<Vec<crate::Tensor>> {
        let (session, mut names) = (&self.session, Names::default());
        let mut inputs: Vec<Option<Input>> = vec![None; session.inputs().len()];
        for (tensor, &(index, signature)) in tensors.into_iter().zip(&self.inputs) {
            if let Some((expected, got)) = names.misfit(&tensor, signature) {
                return Err(Error::InputMismatch { name: session.inputs()[index].name.clone(), expected, got });
            }
            inputs[index] = Some(tensor.into());
        }
        let values = session.run_ordered(inputs, &mut [], &RunOptions::default())?;
        let output = |&(index, signature): &(usize, Signature)| {
            let tensor = values[index].tensor()?;
            match names.misfit(tensor, signature) {
                Some((expected, got)) => {
                    Err(Error::OutputMismatch { name: session.outputs()[index].name.clone(), expected, got })
                }
                None => Ok(tensor.clone()),
            }
        };
        self.outputs.iter().map(output).collect()
    }
}

fn stated((dtype, sizes): Signature) -> String {
    format!("{dtype}{sizes:?}")
}

fn agrees(port: &Port, (dtype, sizes): Signature) -> bool {
    let same_size = |(dim, size): (&PortDim, &Size)| match (dim, size.fixed()) {
        (PortDim::Fixed(declared), Some(fixed)) => *declared == fixed,
        _ => true,
    };
    let same_shape = |shape: &Vec<PortDim>| shape.len() == sizes.len() && shape.iter().zip(sizes).all(same_size);
    matches!(port.kind, Kind::Tensor | Kind::OptionalTensor)
        && port.dtype == dtype
        && port.shape.as_ref().is_none_or(same_shape)
}

/// The sizes that named dimensions have in one call.
#[derive(Default)]
struct Names(Vec<(&'static str, usize)>);

impl Names {
    /// Learns sizes from `tensor`. If it does not fit its signature and earlier tensors, says what was expected and got.
    fn misfit(&mut self, tensor: &crate::Tensor, signature @ (dtype, sizes): Signature) -> Option<(String, String)> {
        let got = || format!("{}{:?}", tensor.dtype(), tensor.shape());
        if tensor.dtype() != dtype || !Size::admit(sizes, tensor.shape()) {
            return Some((stated(signature), got()));
        }
        for (&kind, &size) in sizes.iter().zip(tensor.shape()) {
            let Size::Named(name) = kind else { continue };
            match self.0.iter().find(|(known, _)| *known == name) {
                Some(&(_, known)) if known != size => {
                    return Some((format!("{} with {name}={known}", stated(signature)), got()));
                }
                Some(_) => {}
                None => self.0.push((name, size)),
            }
        }
        None
    }
}
