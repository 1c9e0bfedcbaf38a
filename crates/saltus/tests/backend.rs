//! The engine's side of an accelerator, against a back end whose device is really main memory.

use std::borrow::Cow;
use std::sync::{Arc, Mutex, MutexGuard};

use saltus::graph::{Arrangement, Call, Context, Graph, Kernel, Op, Prepared, Recording, ValueId, evaluate};
use saltus::ops::index::NonZero;
use saltus::ops::linalg::MatMul;
use saltus::ops::math::{Binary, Cast, Unary};
use saltus::ops::shape::{Concat, Reshape, ShapeOf, Transpose};
use saltus::shape::{Dim, Fact, Facts};
use saltus::tensor::{ForeignMemory, copy};
use saltus::{
    Backend, Cpu, DType, Device, Error, Layout, Precision, Result, RunOptions, Session, SessionOptions, Tensor,
    TensorMut, TensorView,
};

const DEVICE: Device = Device::Cuda(0);

/// What the back end was asked to do.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Counts {
    allocations: usize,
    uploads: usize,
    downloads: usize,
    /// Of single kernels and copies on the device.
    launches: usize,
    replays: usize,
}

#[derive(Default)]
struct State {
    counts: Counts,
    is_in_scope: bool,
    is_full: bool,
    captured: Option<Vec<Task>>,
}

/// Has kernels for sums, products and negation.
#[derive(Clone, Default)]
struct Mock(Arc<Mutex<State>>);

impl Mock {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// The state, for a call that the engine may only make inside a scope.
    fn in_scope(&self) -> MutexGuard<'_, State> {
        Some(self.state()).filter(|state| state.is_in_scope).expect("the engine has entered a scope")
    }

    /// What has happened since the last call.
    fn counts(&self) -> Counts {
        std::mem::take(&mut self.state().counts)
    }

    fn queue(&self, task: Task) -> Result<()> {
        let mut state = self.in_scope();
        if let Some(captured) = &mut state.captured {
            captured.push(task);
            return Ok(());
        }
        state.counts.launches += 1;
        task.run()
    }

    fn moved(&self, tensor: &Tensor, device: Device) -> Tensor {
        let layout = Layout::contiguous(tensor.shape());
        let context = Context::new(Cpu::serial());
        context.with_backend(Some(self), |context| context.copy_to(&tensor.view(), device, layout)).unwrap()
    }
}

impl std::fmt::Debug for Mock {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Mock")
    }
}

struct Memory(Vec<u64>, usize);

// SAFETY: the vector's elements stay where they are, and nothing else uses them.
unsafe impl ForeignMemory for Memory {
    fn address(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.1)
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.0[..])
    }

    fn device(&self) -> Device {
        DEVICE
    }
}

/// A tensor by its address alone, as a real device's queue holds it.
struct Place(usize, DType, Layout);

impl Place {
    fn of(view: &TensorView) -> Self {
        Self(view.address().expose_provenance(), view.dtype(), Layout::clone(view).at_offset(0))
    }

    fn view(&self) -> TensorView<'_> {
        let address = std::ptr::with_exposed_provenance(self.0);
        // SAFETY: the engine keeps the operands of queued and recorded work in place.
        unsafe { TensorView::from_raw(address, self.1, Cow::Borrowed(&self.2), Device::Cpu) }
    }

    fn fill(&self, from: &TensorView) -> Result<()> {
        let address = std::ptr::with_exposed_provenance_mut(self.0);
        // SAFETY: as above, and an output overlaps no input.
        copy(Cpu::serial(), from, unsafe { TensorMut::from_raw(address, self.1, Cow::Borrowed(&self.2), Device::Cpu) })
    }
}

/// An operator, or else a copy.
struct Task {
    op: Option<Arc<dyn Op>>,
    inputs: Vec<Place>,
    output: Place,
}

impl Task {
    fn run(&self) -> Result<()> {
        let Some(op) = &self.op else { return self.output.fill(&self.inputs[0].view()) };
        let inputs = self.inputs.iter().map(|input| Some(input.view().into()));
        self.output.fill(&evaluate(&**op, inputs, &Context::new(Cpu::serial()))?[0].tensor()?.view())
    }
}

struct MockKernel(Mock, Arc<dyn Op>);

impl Kernel for MockKernel {
    fn arrange(&self, arrangement: &mut Arrangement) {
        arrangement.accept(0);
        arrangement.output_accepts(0, |_| true);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (inputs, output) =
            ((0..call.slots()).filter_map(|slot| call.optional(slot)).collect::<Vec<_>>(), call.output(0)?);
        assert!(inputs.iter().chain([&output.view()]).all(|operand| operand.device() == DEVICE));
        let inputs = inputs.iter().map(Place::of).collect();
        self.0.queue(Task { op: Some(self.1.clone()), inputs, output: Place::of(&output.view()) })
    }
}

struct Recorded(Mock, Vec<Task>);

impl Recording for Recorded {
    fn replay(&self) -> Result<()> {
        self.0.in_scope().counts.replays += 1;
        self.1.iter().try_for_each(Task::run)
    }
}

impl Backend for Mock {
    fn device(&self) -> Device {
        DEVICE
    }

    fn scope(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        assert!(!std::mem::replace(&mut self.state().is_in_scope, true), "scopes do not nest");
        let result = work();
        self.state().is_in_scope = false;
        result
    }

    fn allocate(&self, bytes: usize) -> Result<Box<dyn ForeignMemory>> {
        let mut state = self.in_scope();
        if state.is_full {
            return Err(Error::Memory("the device is full".into()));
        }
        state.counts.allocations += 1;
        let mut words = vec![u64::MAX; bytes.div_ceil(8)];
        let address = words.as_mut_ptr().expose_provenance();
        Ok(Box::new(Memory(words, address)))
    }

    fn copy(&self, from: &TensorView, to: TensorMut) -> Result<()> {
        let task = Task { op: None, inputs: vec![Place::of(from)], output: Place::of(&to.view()) };
        if from.device() == to.device() {
            return self.queue(task);
        }
        let mut state = self.in_scope();
        assert!(from.is_contiguous() && to.is_contiguous() && state.captured.is_none());
        *(if to.device() == DEVICE { &mut state.counts.uploads } else { &mut state.counts.downloads }) += 1;
        task.run()
    }

    fn kernel(&self, op: &dyn Op, _: Facts, _: Precision) -> Result<Option<Prepared>> {
        let known: [Arc<dyn Op>; 3] = [Arc::new(Binary::Add), Arc::new(Unary::Neg), Arc::new(MatMul::default())];
        let found = known.into_iter().find(|known| known.same_op(op));
        Ok(found.map(|op| Prepared::new(MockKernel(self.clone(), op), [])))
    }

    fn record(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<Option<Box<dyn Recording>>> {
        self.in_scope().captured = Some(Vec::new());
        let (result, tasks) = (work(), self.state().captured.take().unwrap());
        result.map(|()| Some(Box::new(Recorded(self.clone(), tasks)) as _))
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}

/// Small whole numbers, so that every result is exact.
fn matrix(rows: usize, seed: usize) -> Tensor {
    Tensor::new((0..rows * 20).map(|at| ((at * 7 + seed) % 5) as f32 - 2.0).collect(), &[rows, 20]).unwrap()
}

/// A graph of one input of 20 columns, on the mock and on the CPU.
struct Pair {
    mock: Mock,
    accelerated: Session,
    plain: Session,
}

impl Pair {
    fn new(build: impl FnOnce(&mut Graph, ValueId) -> Result<ValueId>) -> Self {
        let (mut graph, mock) = (Graph::new(Cpu::serial()), Mock::default());
        let input = graph.add_input("x", Fact::new(DType::F32, [Dim::unknown(), 20.into()]));
        let output = build(&mut graph, input).unwrap();
        graph.add_output(output);
        let options = SessionOptions::new().threads(1).rewrites(false);
        let plain = options.compile(graph.clone()).unwrap();
        let accelerated = options.device(Arc::new(mock.clone()) as Arc<dyn Backend>).compile(graph).unwrap();
        mock.counts();
        Self { mock, accelerated, plain }
    }

    /// Checks one run against the CPU, with the input and the output on `side`, and says what it took.
    fn run(&self, input: &Tensor, side: Device) -> Counts {
        let given = self.mock.moved(input, side);
        self.mock.counts();
        let options = RunOptions { outputs_on: side, ..RunOptions::default() };
        let got = self.accelerated.run_with([("x", &given)], &options).unwrap().into_values().remove(0);
        let (counts, got) = (self.mock.counts(), got.into_tensor().unwrap());
        assert_eq!(got.device(), side);
        let expected = self.plain.run([("x", input)]).unwrap().into_values().remove(0);
        assert_eq!(&self.mock.moved(&got, Device::Cpu), expected.tensor().unwrap());
        counts
    }

    fn devices_of(&self, operator: &str) -> Vec<Device> {
        let steps = self.accelerated.plan(&[("x", &[3, 20])]).unwrap().steps;
        steps.iter().filter(|step| step.operator == operator).map(|step| step.device).collect()
    }
}

/// `-(x · weights) + x`.
fn layer(graph: &mut Graph, x: ValueId) -> Result<ValueId> {
    let weights = graph.add_constant(matrix(20, 1));
    let product = graph.add(MatMul::default(), [x, weights])?;
    let negated = graph.add(Unary::Neg, [product])?;
    graph.add(Binary::Add, [negated, x])
}

#[test]
fn a_warm_run_is_one_replay_between_two_transfers() {
    let pair = Pair::new(layer);
    let transfers = Counts { uploads: 1, downloads: 1, ..Counts::default() };
    assert_eq!(pair.run(&matrix(3, 0), Device::Cpu), Counts { allocations: 1, launches: 3, ..transfers });
    for seed in 1..4 {
        assert_eq!(pair.run(&matrix(3, seed), Device::Cpu), Counts { replays: 1, ..transfers });
    }
}

#[test]
fn a_new_shape_is_planned_and_recorded_afresh() {
    let pair = Pair::new(layer);
    let replays = [3, 3, 50, 50, 3, 0, 3, 3].map(|rows| pair.run(&matrix(rows, rows), Device::Cpu).replays);
    assert_eq!(replays, [0, 1, 0, 1, 0, 0, 0, 1]);
}

#[test]
fn inputs_and_outputs_can_stay_on_the_device() {
    let pair = Pair::new(|graph, x| {
        let joined = graph.add(Concat { axis: 0 }, [x, x])?;
        let (flipped, result) = (graph.add(Transpose { axes: None }, [x])?, layer(graph, joined)?);
        graph.add(MatMul::default(), [result, flipped])
    });
    for (seed, side) in [DEVICE, DEVICE, Device::Cpu, DEVICE].into_iter().enumerate() {
        let counts = pair.run(&matrix(3, seed), side);
        assert_eq!(counts.uploads + counts.downloads, if side == DEVICE { 0 } else { 2 });
    }
}

#[test]
fn an_operator_without_a_kernel_runs_on_the_cpu_between_two_recordings() {
    let pair = Pair::new(|graph, x| {
        let before = layer(graph, x)?;
        let magnitudes = graph.add(Unary::Abs, [before])?;
        layer(graph, magnitudes)
    });
    assert_eq!((pair.devices_of("Abs"), pair.devices_of("MatMul")), (vec![Device::Cpu], vec![DEVICE; 2]));
    pair.run(&matrix(3, 0), Device::Cpu);
    assert_eq!(
        pair.run(&matrix(3, 1), Device::Cpu),
        Counts { uploads: 2, downloads: 2, replays: 2, ..Counts::default() }
    );
}

#[test]
fn shape_arithmetic_stays_on_the_host() {
    let pair = Pair::new(|graph, x| {
        let (result, nothing) = (layer(graph, x)?, graph.add_constant(Tensor::vector([0i64, 0])));
        let sizes = graph.add(ShapeOf::ALL, [result])?;
        let sizes = graph.add(Binary::Add, [sizes, nothing])?;
        graph.add(Reshape::To { allow_zero: false }, [result, sizes])
    });
    assert_eq!(pair.devices_of("Add").iter().filter(|&&device| device == Device::Cpu).count(), 1);
    assert_eq!(pair.run(&matrix(3, 0), DEVICE).downloads, 0);
}

#[test]
fn the_device_carries_on_after_a_step_whose_size_depends_on_data() {
    let pair = Pair::new(|graph, x| {
        let result = layer(graph, x)?;
        let places = graph.add(NonZero, [result])?;
        let places = graph.add(Cast::to(DType::F32), [places])?;
        let flipped = graph.add(Transpose { axes: None }, [places])?;
        let (square, later) = (graph.add(MatMul::default(), [places, flipped])?, graph.add(Unary::Neg, [result])?);
        let (rows, weights) = (graph.add_constant(matrix(2, 0)), graph.add_constant(matrix(20, 2)));
        let parts = [graph.add(MatMul::default(), [square, rows])?, graph.add(MatMul::default(), [later, weights])?];
        graph.add(Concat { axis: 0 }, parts)
    });
    for seed in [0, 0, 1, 2, 2] {
        pair.run(&matrix(3, seed), Device::Cpu);
    }
}

#[test]
fn running_out_of_device_memory_leaves_the_session_usable() {
    let pair = Pair::new(layer);
    pair.run(&matrix(3, 0), Device::Cpu);
    pair.mock.state().is_full = true;
    let error = pair.accelerated.run([("x", matrix(500, 0))]).unwrap_err();
    assert!(matches!(error.root(), Error::Memory(_)), "{error}");
    pair.mock.state().is_full = false;
    pair.run(&matrix(500, 0), Device::Cpu);
}

#[test]
fn an_eager_call_leaves_its_result_on_the_device_with_or_without_a_kernel() {
    let (mock, input) = (Mock::default(), matrix(3, 0));
    let (there, context) = (mock.moved(&input, DEVICE), Context::new(Cpu::serial()));
    let cases: [(&dyn Op, _); 3] = [(&Unary::Neg, (1, 0)), (&Transpose { axes: None }, (0, 0)), (&Unary::Abs, (0, 1))];
    for (op, launches_and_downloads) in cases {
        mock.counts();
        let got = context.with_backend(Some(&mock), |context| evaluate(op, [Some((&there).into())], context)).unwrap();
        let (counts, got) = (mock.counts(), got[0].tensor().unwrap());
        assert_eq!((got.device(), (counts.launches, counts.downloads)), (DEVICE, launches_and_downloads));
        assert_eq!(
            &mock.moved(got, Device::Cpu),
            evaluate(op, [Some((&input).into())], &context).unwrap()[0].tensor().unwrap()
        );
    }
}
