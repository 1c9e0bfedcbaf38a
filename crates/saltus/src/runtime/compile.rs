//! From a graph to a [`Program`]: rewrites, kernels with packed weights, and lifetimes.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use saltus_kernels::Cpu;

use super::SessionOptions;
use super::placement::{Placement, Transfer};
use super::program::{FOREVER, Program, Step, ValueInfo};
use crate::graph::{Body, Context, Graph, Node, PackedWeights, Prepare, Prepared, Role, ValueId};
use crate::ops::shape::Concat;
use crate::shape::{Fact, Facts};
use crate::{Device, Precision, Result, passes};

/// Finding a part's place takes time in proportion to the parts, so wider Concats copy.
const MAX_PARTS_IN_PLACE: usize = 256;
/// A node with more constant elements than this is packed by all threads; smaller ones are packed side by side.
const PACKED_ALONE: usize = 1 << 22;

pub fn compile(
    mut graph: Graph,
    options: &SessionOptions,
    cpu: Cpu,
    precision: Precision,
    packed: &PackedWeights,
) -> Result<Program> {
    let backend = options.backend.as_deref();
    graph.cpu = cpu;
    if options.rewrites {
        passes::optimise(&mut graph, backend.is_some());
    }
    let mut nodes = graph.sorted_nodes();
    let exact = if precision == Precision::Full { HashSet::new() } else { deciding_shapes(&graph, &nodes) };
    let precision_of = |node: &Node| {
        if node.outputs.iter().any(|output| exact.contains(output)) { Precision::Full } else { precision }
    };
    let mut placement = Placement::default();
    if let Some(backend) = backend {
        placement = Placement::of(&mut graph, backend, precision_of)?;
        nodes = placement.uploads_first(graph.sorted_nodes());
    }
    let mut program = number(&graph, &nodes, &placement);
    let mut jobs: Vec<Job> = (nodes.iter().enumerate())
        .map(|(step, node)| Job {
            step,
            facts: Mutex::new(graph.facts(&node.inputs).into_iter().map(Option::<&Fact>::cloned).collect()),
            precision: precision_of(node),
            prepared: Mutex::new(Ok(placement.kernels.remove(&node.id))),
        })
        .collect();
    // From here on a weight is held only by the jobs that need it, and goes when the last has packed it.
    for &input in program.steps.iter().flat_map(|step| step.inputs.iter().flatten()) {
        let value = &mut program.values[input];
        if value.last_use != FOREVER {
            value.fact = value.fact.outline();
        }
    }
    drop((graph, nodes));

    // Largest first: its unpacked copy then comes and goes while little else is in memory.
    jobs.sort_by_cached_key(|job| std::cmp::Reverse(job.constant_elements()));
    let (large, small) = jobs.split_at(jobs.partition_point(|job| job.constant_elements() > PACKED_ALONE));
    let (small, light) = small.split_at(small.partition_point(|job| job.constant_elements() > Fact::SMALL));
    let run = |job: &Job| job.run(&program.steps[job.step], options, cpu, packed);
    large.iter().chain(light).for_each(run);
    // A back end must be used from this thread, and a job may compile a nested graph for it.
    if backend.is_some() { cpu.single() } else { cpu }.for_each(small.len(), |index| run(&small[index]));
    jobs.sort_unstable_by_key(|job| job.step);
    jobs.into_iter().try_for_each(|job| job.finish(&mut program, cpu))?;
    program.blocks = program.values.len();
    for step in &mut program.steps {
        step.first_copy = program.blocks;
        program.blocks += step.inputs.len();
    }
    let context = Context { backend, memory_limit: options.memory_limit, ..Context::new(cpu) };
    for value in &mut program.values {
        let Some(tensor) = value.fact.constant() else { continue };
        tensor.load();
        if value.device != Device::Cpu {
            value.resident = Some(context.keep_on(&tensor.view(), value.device)?);
            if tensor.len() > Fact::SMALL {
                value.fact = value.fact.outline();
            }
        }
    }
    Ok(program)
}

/// The making of one step's kernel.
struct Job {
    step: usize,
    facts: Mutex<Vec<Option<Fact>>>,
    precision: Precision,
    prepared: Mutex<Result<Option<Prepared>>>,
}

impl Job {
    fn constant_elements(&self) -> usize {
        let facts = self.facts.lock().expect("no job has run");
        facts.iter().flatten().filter_map(Fact::constant).fold(0, |sum, tensor| sum.saturating_add(tensor.len()))
    }

    fn run(&self, step: &Step, options: &SessionOptions, cpu: Cpu, packed: &PackedWeights) {
        let compile = |graph| Ok(Box::new(compile(graph, options, cpu, self.precision, packed)?) as Box<dyn Body>);
        let prepare = Prepare { cpu, precision: self.precision, compile: &compile, packed };
        let mut facts = self.facts.lock().expect("a job runs once");
        let mut prepared = self.prepared.lock().expect("a job runs once");
        if step.device == Device::Cpu {
            let facts: Vec<_> = facts.iter().map(Option::as_ref).collect();
            *prepared = saltus_kernels::keeping_weights(|| step.op.prepare(Facts(&facts), &prepare));
        }
        for &slot in prepared.iter().flatten().flat_map(|prepared| &prepared.packed) {
            if let Some(Some(fact)) = facts.get_mut(slot) {
                *fact = fact.outline();
            }
        }
    }

    fn finish(self, program: &mut Program, cpu: Cpu) -> Result<()> {
        let step = &mut program.steps[self.step];
        let prepared = self.prepared.into_inner().expect("the job has run").map_err(|error| step.blame(error))?;
        let facts = self.facts.into_inner().expect("the job has run");
        for (slot, (input, fact)) in step.inputs.iter_mut().zip(facts).enumerate() {
            let (Some(input), Some(fact)) = (input, fact) else { continue };
            if prepared.as_ref().is_some_and(|prepared| prepared.packed.contains(&slot)) {
                *input = program.values.len();
                program.values.push(ValueInfo::new(fact, Device::Cpu));
            } else if let Some(tensor) = fact.constant().filter(|_| program.values[*input].fact.constant().is_none()) {
                // Settled now, or every run would copy it into the order that most kernels want.
                let settled = if tensor.layout().may_repeat() { tensor.clone() } else { tensor.contiguous(cpu)? };
                program.values[*input].fact = settled.into();
            }
        }
        step.prepared = prepared.map(|prepared| prepared.kernel);
        Ok(())
    }
}

/// Numbers the values, and finds their lifetimes and homes.
fn number(graph: &Graph, nodes: &[Arc<Node>], placement: &Placement) -> Program {
    let (mut numbers, mut values) = (HashMap::new(), Vec::new());
    let mut use_value = |value: ValueId, step: usize| {
        let number = *numbers.entry(value).or_insert_with(|| {
            values.push(ValueInfo::new(graph.fact(value).clone(), placement.device(value)));
            values.len() - 1
        });
        values[number].last_use = step;
        number
    };
    let inputs = graph.inputs().iter().map(|&input| use_value(input, 0)).collect();
    let mut steps = Vec::new();
    for (index, node) in nodes.iter().enumerate() {
        let inputs = node.inputs.iter().map(|input| input.map(|input| use_value(input, index))).collect();
        let outputs: Vec<usize> = node.outputs.iter().map(|&output| use_value(output, index)).collect();
        let (name, op, outputs) = (node.name.clone(), node.op.clone(), outputs[0]..outputs[0] + outputs.len());
        steps.push(Step {
            name,
            op,
            prepared: None,
            device: placement.device(node.output()),
            inputs,
            outputs,
            first_copy: 0,
        });
    }
    let outputs = graph.outputs().iter().map(|&output| use_value(output, FOREVER)).collect();
    for (index, (step, node)) in steps.iter().zip(nodes).enumerate() {
        let reads_anywhere = step.op.downcast::<Transfer>().is_some()
            || step.op.role(Facts(&graph.facts(&node.inputs))) == Role::Measure;
        for &input in step.inputs.iter().flatten() {
            values[input].is_read = true;
            values[input].is_read_on_cpu |= !reads_anywhere;
        }
        if step.op.downcast::<Concat>().is_some() && step.inputs.len() <= MAX_PARTS_IN_PLACE {
            for (slot, &input) in step.inputs.iter().flatten().enumerate() {
                values[input].home.get_or_insert((index, slot));
            }
        }
    }
    Program { steps, values, blocks: 0, inputs, outputs, idle: Mutex::default() }
}

/// The values whose contents go to decide some size, where a rounding error would change a shape.
fn deciding_shapes(graph: &Graph, nodes: &[Arc<Node>]) -> HashSet<ValueId> {
    let symbols = |values: &mut dyn Iterator<Item = &ValueId>| {
        let mut symbols = HashSet::new();
        for fact in values.map(|&value| graph.fact(value)) {
            let dims = fact.shape().into_iter().chain(fact.symbolic()).flatten();
            dims.for_each(|dim| dim.for_each_symbol(&mut |symbol| _ = symbols.insert(symbol.clone())));
        }
        symbols
    };
    let mut deciding = HashSet::new();
    for node in nodes.iter().rev() {
        let output = graph.fact(node.output());
        if output.symbolic().is_some() {
            continue;
        }
        let inputs = || node.inputs.iter().flatten();
        if node.outputs.iter().any(|output| deciding.contains(output)) {
            deciding.extend(inputs());
        } else if output.rank().is_none() || !symbols(&mut node.outputs.iter()).is_subset(&symbols(&mut inputs())) {
            // Float data of the result's type, as a Reshape's or a Resize's, passes through and decides nothing.
            let is_data =
                |fact: &Fact| fact.dtype == output.dtype && fact.dtype.is_float() && fact.rank().is_none_or(|r| r > 1);
            deciding.extend(inputs().filter(|&&input| !is_data(graph.fact(input))));
        }
    }
    deciding
}
