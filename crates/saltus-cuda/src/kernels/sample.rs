//! Operators that read each axis at positions given by a formula: Resize, Pad and Tile.

use saltus::graph::{Arrangement, Kernel, Op};
use saltus::ops::image::{AspectPolicy, Coordinates, Interpolation, Resize, Rounding};
use saltus::ops::index::{Pad, PadMode, Tile};
use saltus::shape::{Facts, resolve_axes};
use saltus::{DType, Error, Precision, Result, TensorView};

use super::{Launcher, Operands, boxed};
use crate::driver::Grid;
use crate::source::{Address, Divisor, MAX_RANK, Source, c_word, check_reach, index};

shared_struct! {
    /// An axis of the output, and the same axis of the input.
    #[derive(Default)]
    pub struct SampledAxis {
        len: Divisor,
        size: i32,
        input_stride: u32,
        output_stride: u32,
        scale: f32,
        /// The entries added before the input.
        before: i32,
        is_changed: bool,
    }
}

shared_struct! {
    pub struct Sampled {
        len: u32,
        rank: u32,
        /// Innermost first.
        axes: [SampledAxis; MAX_RANK],
        input: Address,
        output: Address,
        /// The element for positions outside the input; zero if null.
        fill: Address,
    }
}

pub fn select(op: &dyn Op, inputs: Facts, _: Precision) -> Option<Box<dyn Launcher>> {
    inputs.optional(0)?.rank()?;
    match op.downcast::<Pad>() {
        Some(pad) => boxed(Padding::new(pad, inputs)?),
        None if op.downcast::<Tile>().is_some() => boxed(Padding::repeating(inputs)?),
        None => boxed(Resizing::new(op.downcast()?, inputs)?),
    }
}

fn source(entry: &'static str, dtype: DType) -> Source<Sampled> {
    Source::new(entry, &[include_str!("sample.cu")]).with("ELEMENT", c_word(dtype))
}

/// `settle` completes the description of each axis.
fn launch(
    operands: &Operands,
    source: Source<Sampled>,
    input: &TensorView,
    fill: Option<&TensorView>,
    settle: impl Fn(usize, SampledAxis) -> SampledAxis,
) -> Result<()> {
    let output = operands.output();
    let mut arguments = Sampled {
        len: index(output.len())?,
        rank: index(output.rank())?,
        axes: Default::default(),
        input: input.address().into(),
        output: output.address().into(),
        fill: Address::of(fill),
    };
    check_reach(input).and(check_reach(output))?;
    for (sampled, axis) in arguments.axes.iter_mut().zip(output.order().into_iter().rev()) {
        let (size, len) = (input.shape()[axis], output.shape()[axis]);
        let plain = SampledAxis {
            len: Divisor::new(len)?,
            size: index(size)?.cast_signed(),
            input_stride: index(input.strides()[axis])?,
            output_stride: index(output.strides()[axis])?,
            scale: (len as f64 / size as f64) as f32,
            before: 0,
            is_changed: len != size,
        };
        *sampled = settle(axis, plain);
    }
    operands.gpu.launch(source, Grid::covering(output.len()), &arguments)
}

/// A [`Resize`] whose scales, if it has any, are known at load.
pub struct Resizing {
    op: Resize,
    dtype: DType,
    /// For each axis, unless its sizes decide.
    scales: Vec<Option<f32>>,
    position: &'static str,
}

impl Resizing {
    pub fn new(op: &Resize, inputs: Facts) -> Option<Self> {
        let (dtype, rank) = (inputs.optional(0)?.dtype, inputs.optional(0)?.rank()?);
        let fits = match op.interpolation {
            Interpolation::Nearest(_) => true,
            Interpolation::Linear => dtype == DType::F32 && !op.antialias && !op.exclude_outside,
            Interpolation::Cubic(_) => false,
        };
        let position = match op.coordinates {
            _ if !fits || op.aspect != AspectPolicy::Stretch => return None,
            Coordinates::HalfPixel => "(x + 0.5f) / axis.scale - 0.5f",
            Coordinates::PytorchHalfPixel => "axis.len.value == 1 ? 0 : (x + 0.5f) / axis.scale - 0.5f",
            Coordinates::TfHalfPixelForNearest => "(x + 0.5f) / axis.scale",
            Coordinates::AlignCorners => {
                "axis.len.value == 1 ? 0 : float(x * (axis.size - 1.0) / (axis.len.value - 1))"
            }
            Coordinates::Asymmetric => "x / axis.scale",
            Coordinates::HalfPixelSymmetric | Coordinates::TfCropAndResize => return None,
        };
        let axes = op.axes.as_ref().map_or_else(|| Some((0..rank).collect()), |axes| resolve_axes(axes, rank).ok())?;
        let mut scales = vec![None; rank];
        if let Some(given) = inputs.optional(2).filter(|given| given.len() != Some(0)) {
            axes.iter().zip(given.f64s()?).for_each(|(&axis, scale)| scales[axis] = Some(scale as f32));
        }
        Some(Self { op: op.clone(), dtype, scales, position })
    }

    pub fn source(&self) -> Source<Sampled> {
        let Interpolation::Nearest(rounding) = self.op.interpolation else {
            return source("interpolate", self.dtype).with("POSITION", self.position);
        };
        let nearest = match rounding {
            Rounding::HalfDown => "ceil(position(x, axis) - 0.5)",
            Rounding::HalfUp => "position(x, axis) + 0.5",
            Rounding::HalfEven => "rintf(position(x, axis))",
            Rounding::Floor => "position(x, axis)",
            Rounding::Ceil => "ceilf(position(x, axis))",
            Rounding::Legacy => "axis.scale < 1 ? ceilf(position(x, axis)) : position(x, axis)",
        };
        source("pick", self.dtype).with("POSITION", self.position).with("SOURCE", format!("clamped({nearest}, axis)"))
    }
}

impl Launcher for Resizing {
    fn arrange(&self, arrangement: &mut Arrangement) {
        self.op.arrange(arrangement);
    }

    fn launch(&self, operands: &Operands) -> Result<()> {
        let (input, output) = (operands.input(0)?, operands.output());
        if input.is_empty() {
            return Err(Error::Shape(format!("cannot resize {input:?}, which is empty, to {output:?}")));
        }
        launch(operands, self.source(), input, None, |axis, plain| {
            let scale = self.scales[axis].unwrap_or(plain.scale);
            SampledAxis { scale, is_changed: plain.is_changed || scale != 1.0, ..plain }
        })
    }

    fn describe(&self) -> String {
        self.op.describe()
    }
}

/// A [`Pad`] by amounts that are known at load, none of them negative.
pub struct Padding {
    op: Pad,
    dtype: DType,
    before: Vec<i32>,
}

impl Padding {
    pub fn new(op: &Pad, inputs: Facts) -> Option<Self> {
        let amounts = Pad::amounts(inputs).ok()??;
        let before =
            amounts.iter().map(|[before, after]| i32::try_from(before.size()?).ok().filter(|_| after.is_at_least(0)));
        Some(Self { op: op.clone(), dtype: inputs.optional(0)?.dtype, before: before.collect::<Option<_>>()? })
    }

    /// A [`Tile`] wraps around after the end of each axis.
    fn repeating(inputs: Facts) -> Option<Self> {
        let data = inputs.optional(0)?;
        Some(Self { op: Pad { mode: PadMode::Wrap }, dtype: data.dtype, before: vec![0; data.rank()?] })
    }

    pub fn source(&self) -> Source<Sampled> {
        let formula = match self.op.mode {
            PadMode::Constant => "x < axis.size ? x : -1",
            PadMode::Edge => "clamped(x, axis)",
            PadMode::Wrap => "wrapped(x, axis.size)",
            PadMode::Reflect => "axis.size - 1 - abs(wrapped(x, max(2 * axis.size - 2, 1)) - (axis.size - 1))",
        };
        source("pick", self.dtype).with("SOURCE", formula)
    }
}

impl Launcher for Padding {
    fn arrange(&self, arrangement: &mut Arrangement) {
        self.op.arrange(arrangement);
    }

    fn launch(&self, operands: &Operands) -> Result<()> {
        let input = operands.input(0)?;
        if input.is_empty() && self.op.mode != PadMode::Constant {
            return Err(Error::Shape("an empty axis can only be padded with a constant".into()));
        }
        let settle = |axis: usize, plain| SampledAxis { before: self.before[axis], ..plain };
        launch(operands, self.source(), input, operands.optional(2), settle)
    }
}
