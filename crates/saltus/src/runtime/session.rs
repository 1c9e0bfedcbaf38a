//! A loaded model.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use saltus_kernels::{Cpu, Layout, threads};

use super::compile::compile;
use super::execute::State;
use super::outputs::output_index;
use super::plan::Plan;
use super::program::Program;
use super::{Outputs, Report, RunOptions, SessionOptions};
use crate::error::contain;
use crate::graph::{Backend, Context, Operand};
use crate::shape::{Fact, Kind};
use crate::tensor::Recycler;
use crate::{Device, Error, Input, Metadata, Model, Port, Result, TensorMut, Value};

/// A compiled model. It no longer depends on its file, and any number of threads may run it at once.
///
/// Inputs are pairs of a name and anything that converts to an [`Input`]: a [`TensorView`](crate::TensorView)
/// or a `&Tensor` to lend, or a [`Tensor`](crate::Tensor) or [`Value`] to hand over.
pub struct Session {
    program: Program,
    inputs: Vec<Port>,
    input_indices: HashMap<String, usize>,
    outputs: Arc<[Port]>,
    metadata: Metadata,
    cpu: Cpu,
    memory_limit: usize,
    backend: Option<Arc<dyn Backend>>,
    recycler: Arc<Recycler>,
}

impl Session {
    /// Loads a model's file with the default [`SessionOptions`].
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        SessionOptions::new().load(path)
    }

    /// Loads a model from memory with the default [`SessionOptions`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        SessionOptions::new().load_bytes(bytes)
    }

    pub(super) fn new(model: Model, options: &SessionOptions) -> Result<Self> {
        let Model { graph, inputs, outputs, metadata } = model;
        let cpu = options.cpu()?;
        let backend = options.backend.clone();
        let program = Context::new(cpu).with_backend(backend.as_deref(), |_| {
            contain(|| compile(graph, options, cpu, options.precision, &Default::default()))
        })?;
        let input_indices = inputs.iter().enumerate().map(|(index, port)| (port.name.clone(), index)).collect();
        Ok(Self {
            program,
            inputs,
            input_indices,
            outputs: outputs.into(),
            metadata,
            cpu,
            memory_limit: options.memory_limit,
            backend,
            recycler: Arc::default(),
        })
    }

    /// The inputs, those with a default included.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The outputs, with the shapes that the model declares.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// What the model says about itself.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// The instruction set and the number of threads that runs use.
    pub fn cpu(&self) -> Cpu {
        self.cpu
    }

    /// The accelerator that the session runs on, if any.
    pub fn backend(&self) -> Option<&Arc<dyn Backend>> {
        self.backend.as_ref()
    }

    /// The position of an input in [`Session::inputs`].
    pub fn input_index(&self, name: &str) -> Result<usize> {
        let known = || self.inputs.iter().filter(|port| port.default.is_none()).map(|port| port.name.clone()).collect();
        self.input_indices.get(name).copied().ok_or_else(|| Error::UnknownInput { name: name.into(), known: known() })
    }

    /// The position of an output in [`Session::outputs`].
    pub fn output_index(&self, name: &str) -> Result<usize> {
        output_index(&self.outputs, name)
    }

    /// Runs the model.
    pub fn run<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input<'a>>)>,
    ) -> Result<Outputs> {
        self.run_with(inputs, &RunOptions::default())
    }

    /// Runs the model in a way that can be cancelled or given a deadline.
    pub fn run_with<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input<'a>>)>,
        options: &RunOptions,
    ) -> Result<Outputs> {
        let values = self.run_ordered(self.in_order(inputs)?, &mut [], options)?;
        Ok(Outputs { ports: self.outputs.clone(), values })
    }

    /// Runs the model, and writes the named outputs into the caller's buffers. See [`Session::output_shapes`].
    pub fn run_into<'a, 'b>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input<'a>>)>,
        outputs: impl IntoIterator<Item = (impl AsRef<str>, TensorMut<'b>)>,
    ) -> Result<()> {
        let mut destinations: Vec<_> = self.outputs.iter().map(|_| None).collect();
        for (name, destination) in outputs {
            destinations[self.output_index(name.as_ref())?] = Some(destination);
        }
        self.run_ordered(self.in_order(inputs)?, &mut destinations, &RunOptions::default()).map(drop)
    }

    /// Runs the model with inputs and results in its own order; `None` leaves an input out.
    ///
    /// `destinations`, which may be empty, holds buffers for outputs. Those outputs come back as [`Value::None`].
    pub fn run_ordered(
        &self,
        inputs: Vec<Option<Input>>,
        destinations: &mut [Option<TensorMut>],
        options: &RunOptions,
    ) -> Result<Vec<Value>> {
        let values = self.execute(inputs, options, |state, inputs, context| {
            state.run(&self.program, inputs, destinations, options.outputs_on, context)
        })?;
        for ((destination, value), port) in destinations.iter().zip(&values).zip(self.outputs.iter()) {
            if let Some(destination) = destination.as_ref().filter(|_| !matches!(value, Value::None)) {
                let (expected, got) =
                    (format!("{destination:?}, as its buffer is"), Input::from(value.clone()).describe());
                return Err(Error::OutputMismatch { name: port.name.clone(), expected, got });
            }
        }
        Ok(values)
    }

    /// Runs the model once, and reports each step's time.
    pub fn profile<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input<'a>>)>,
    ) -> Result<Report> {
        self.execute(self.in_order(inputs)?, &RunOptions::default(), |state, inputs, context| {
            state.times = Some(vec![Duration::ZERO; self.program.steps.len()]);
            state.run(&self.program, inputs, &mut [], Device::Cpu, context)?;
            Ok(state.plan.report(&self.program, &state.times.take().unwrap_or_default()))
        })
    }

    /// The shapes of the outputs for inputs of these shapes, without running; `None` for one that depends on data.
    ///
    /// An input whose shape the model fixes may be left out.
    pub fn output_shapes(&self, input_shapes: &[(&str, &[usize])]) -> Result<Vec<Option<Vec<usize>>>> {
        Ok(self.plan(input_shapes)?.outputs.iter().map(|(_, fact)| Some(fact.sizes()?.to_vec())).collect())
    }

    /// The steps that a run on inputs of these shapes takes. Inputs that are left out keep their declared shapes.
    pub fn plan(&self, input_shapes: &[(&str, &[usize])]) -> Result<Report> {
        let (program, mut plan) = (&self.program, Plan::new(&self.program));
        for &(name, shape) in input_shapes {
            let index = self.input_index(name)?;
            let (port, fact) = (&self.inputs[index], Fact::new(self.inputs[index].dtype, shape.iter().copied()));
            if !port.admits(shape) {
                return Err(Error::InputMismatch {
                    name: name.into(),
                    expected: port.to_string(),
                    got: fact.to_string(),
                });
            }
            fact.check()?;
            plan.facts[program.inputs[index]] = fact;
        }
        for &block in &program.inputs {
            let fact = &plan.facts[block];
            plan.places[block] =
                fact.sizes().map(|sizes| Operand { block, dtype: fact.dtype, layout: Layout::contiguous(&sizes) });
        }
        self.within(self.context(), |context| {
            if program.inputs.iter().all(|&input| plan.places[input].is_some()) {
                plan.epoch += 1;
                plan.plan_segment(program, 0, 0, context)?;
            }
            plan.look_ahead(program)?;
            Ok(plan.report(program, &[]))
        })
    }

    fn context(&self) -> Context<'_> {
        Context { memory_limit: self.memory_limit, recycler: Some(&self.recycler), ..Context::new(self.cpu) }
    }

    fn within<T>(&self, context: Context, work: impl FnOnce(&Context) -> Result<T>) -> Result<T> {
        context.with_backend(self.backend.as_deref(), |context| contain(|| work(context)))
    }

    fn in_order<'a>(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input<'a>>)>,
    ) -> Result<Vec<Option<Input<'a>>>> {
        let mut ordered: Vec<_> = self.inputs.iter().map(|_| None).collect();
        for (name, input) in inputs {
            ordered[self.input_index(name.as_ref())?] = Some(input.into());
        }
        Ok(ordered)
    }

    fn execute<T>(
        &self,
        inputs: Vec<Option<Input>>,
        options: &RunOptions,
        run: impl FnOnce(&mut State, Vec<Input>, &Context) -> Result<T>,
    ) -> Result<T> {
        let (given, needed) = (inputs.len(), self.inputs.len());
        ensure!(given == needed, Value, "the model has {needed} inputs, but {given} were given");
        let inputs =
            inputs.into_iter().zip(&self.inputs).map(|(input, port)| admit(input, port)).collect::<Result<_>>()?;
        let interrupt = || options.check();
        let context = Context { interrupt: options.can_interrupt().then_some(&interrupt), ..self.context() };
        context.check_interrupt()?;
        let _awake = (self.cpu.threads > 1).then(threads::stay_awake);
        self.within(context, |context| self.program.with_state(|state| run(state, inputs, context)))
    }
}

/// The input, or its default, if it fits the port.
fn admit<'a>(input: Option<Input<'a>>, port: &Port) -> Result<Input<'a>> {
    let is_optional = matches!(port.kind, Kind::OptionalTensor | Kind::OptionalSequence);
    let input = match (input, &port.default) {
        // What is only lent must not end up in an output, even if it has storage to share.
        (Some(Input::Borrowed(view)), _) => Input::Borrowed(view.owned_by(None)),
        (Some(input), _) => input,
        (None, Some(default)) => return Ok(default.clone().into()),
        (None, None) if is_optional => Value::None.into(),
        (None, None) => return Err(Error::MissingInput { name: port.name.clone(), expected: port.to_string() }),
    };
    let takes_tensor = matches!(port.kind, Kind::Tensor | Kind::OptionalTensor);
    let fits = match &input {
        Input::Borrowed(view) => takes_tensor && view.dtype() == port.dtype && port.admits(view.shape()),
        Input::Owned(Value::Tensor(tensor)) => {
            takes_tensor && tensor.dtype() == port.dtype && port.admits(tensor.shape())
        }
        Input::Owned(Value::Sequence(sequence)) => !takes_tensor && sequence.dtype() == port.dtype,
        Input::Owned(Value::None) => is_optional,
    };
    match fits {
        true => Ok(input),
        false => {
            Err(Error::InputMismatch { name: port.name.clone(), expected: port.to_string(), got: input.describe() })
        }
    }
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Session").field("inputs", &self.inputs).field("outputs", &self.outputs).finish_non_exhaustive()
    }
}
