//! Convolutions in a row, run in strips so that large results never leave the cache.

use saltus_kernels::conv::{Link, Parameters, Pooling, Window, convolve_chain};

use super::convolution::{Conv, PackedConv, parameters_of, with_constant_parameters};
use super::sliding::{arrange_image_output, take_channels_last};
use super::transposed::PackedTranspose;
use super::{ConvTranspose, Pool};
use crate::ops::prelude::*;
use crate::ops::shape::Concat;

/// Passes input 0 through links. Input 1 is the residual of the last, which has the shape of the result.
/// Then come the `float32` weights and the bias of each convolution, in the order that they are written in.
#[derive(Clone, Debug, PartialEq)]
pub struct ConvChain {
    /// The links in turn. None but the last has a residual.
    pub links: Vec<ChainLink>,
}

/// One step of a [`ConvChain`].
#[derive(Clone, Debug, PartialEq)]
pub enum ChainLink {
    /// A convolution.
    Conv(Conv),
    /// A transposed convolution that [tiles](ConvTranspose::tiles) its result.
    Spread(ConvTranspose),
    /// A max pool without `ceil_mode`.
    Pool(Pool),
    /// Chains from one image, whose results are joined along the channels.
    Fork(Vec<Vec<ChainLink>>),
}

const RESIDUAL: usize = 1;

/// The slot of the weights of a convolution, which its bias follows.
fn weights_slot(conv: usize) -> usize {
    2 + 2 * conv
}

/// A link that has weights.
#[derive(Clone, Copy)]
enum Layer<'a> {
    Conv(&'a Conv),
    Spread(&'a ConvTranspose),
}

enum PackedLayer {
    Conv(Box<PackedConv>),
    Spread(Box<PackedTranspose>),
}

impl Layer<'_> {
    fn flops(self, inputs: Facts, outputs: &[Fact]) -> u64 {
        match self {
            Self::Conv(conv) => conv.flops(inputs, outputs),
            Self::Spread(conv) => conv.flops(inputs, outputs),
        }
    }

    fn groups(self) -> usize {
        match self {
            Self::Conv(conv) => conv.groups,
            Self::Spread(conv) => conv.groups,
        }
    }

    fn pack(self, cpu: Cpu, parameters: &Parameters) -> PackedLayer {
        match self {
            Self::Conv(conv) => PackedLayer::Conv(PackedConv::new(conv, cpu, parameters).into()),
            Self::Spread(conv) => PackedLayer::Spread(PackedTranspose::new(conv, cpu, parameters).into()),
        }
    }
}

fn layers(links: &[ChainLink]) -> Vec<Layer<'_>> {
    let mut found = Vec::new();
    for link in links {
        match link {
            ChainLink::Conv(conv) => found.push(Layer::Conv(conv)),
            ChainLink::Spread(conv) => found.push(Layer::Spread(conv)),
            ChainLink::Pool(_) => {}
            ChainLink::Fork(branches) => found.extend(branches.iter().flat_map(|branch| layers(branch))),
        }
    }
    found
}

/// The inputs of layer `index`, which reads `image`.
fn layer_inputs<'a>(inputs: Facts<'a>, index: usize, image: &'a Fact) -> [Option<&'a Fact>; 3] {
    [Some(image), inputs.optional(weights_slot(index)), inputs.optional(weights_slot(index) + 1)]
}

/// What `links` make of `image`. The input and the result of each layer join `passed`.
fn follow(links: &[ChainLink], image: &Fact, inputs: Facts, passed: &mut Vec<[Fact; 2]>) -> Result<Fact> {
    ensure!(!links.is_empty(), InvalidModel, "a chain needs a link");
    let through = |op: &dyn Op, image: &Fact, passed: &mut Vec<[Fact; 2]>| {
        let result = op.infer(Facts(&layer_inputs(inputs, passed.len(), image)))?.remove(0);
        passed.push([image.clone(), result.clone()]);
        Ok(result)
    };
    links.iter().try_fold(image.clone(), |image, link| match link {
        ChainLink::Conv(conv) => through(&Conv { residual: None, ..conv.clone() }, &image, passed),
        ChainLink::Spread(conv) => {
            let (weights, result) = (inputs.get(weights_slot(passed.len()))?.sizes(), through(conv, &image, passed)?);
            let tiles = weights.is_some_and(|sizes| sizes.get(2..).is_some_and(|kernel| conv.tiles(kernel)));
            ensure!(tiles, InvalidModel, "a chain cannot spread so");
            Ok(result)
        }
        ChainLink::Pool(pool) => {
            ensure!(pool.pooling == Pooling::Max && !pool.sliding.ceil_mode, InvalidModel, "a chain cannot pool so");
            Ok(pool.infer(Facts(&[Some(&image)]))?.remove(0))
        }
        ChainLink::Fork(branches) => {
            let parts: Vec<_> = branches.iter().map(|it| follow(it, &image, inputs, passed)).collect::<Result<_>>()?;
            Ok(Concat { axis: 1 }.infer(Facts(&parts.iter().map(Some).collect::<Vec<_>>()))?.remove(0))
        }
    })
}

impl Op for ConvChain {
    fn name(&self) -> &str {
        "ConvChain"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let (result, residual) =
            (follow(&self.links, inputs.get(0)?, inputs, &mut Vec::new())?, inputs.optional(RESIDUAL));
        let last_has_one = matches!(self.links.last(), Some(ChainLink::Conv(Conv { residual: Some(_), .. })));
        let count =
            layers(&self.links).iter().filter(|it| matches!(it, Layer::Conv(Conv { residual: Some(_), .. }))).count();
        let fits = count == usize::from(last_has_one)
            && residual.map_or(count == 0, |it| count == 1 && it.agrees_with(&result));
        ensure!(fits, Shape, "the residual does not suit {result}");
        Ok(vec![result])
    }

    fn prepare(&self, inputs: Facts, prepare: &Prepare) -> Result<Option<Prepared>> {
        let pack = |(index, link): (usize, Layer)| {
            with_constant_parameters(inputs, weights_slot(index), prepare, link.groups(), |it| {
                link.pack(prepare.cpu, it)
            })
        };
        let packed: Option<_> = layers(&self.links).into_iter().enumerate().map(pack).collect::<Result<_>>()?;
        Ok(packed
            .map(|packed| Prepared::new(PackedChain { op: self.clone(), packed }, weights_slot(0)..inputs.slots())))
    }

    fn flops(&self, inputs: Facts, _outputs: &[Fact]) -> u64 {
        let mut passed = Vec::new();
        _ = inputs.get(0).and_then(|image| follow(&self.links, image, inputs, &mut passed));
        (layers(&self.links).into_iter().zip(passed).enumerate())
            .map(|(index, (layer, [image, result]))| {
                layer.flops(Facts(&layer_inputs(inputs, index, &image)), &[result])
            })
            .sum()
    }
}

impl Kernel for ConvChain {
    fn arrange(&self, arrangement: &mut Arrangement) {
        arrange(arrangement);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let pack = |(index, link): (usize, Layer)| {
            Ok(link.pack(call.cpu(), &parameters_of(call, weights_slot(index), link.groups())?))
        };
        let packed = layers(&self.links).into_iter().enumerate().map(pack).collect::<Result<_>>()?;
        PackedChain { op: self.clone(), packed }.run(call)
    }
}

fn arrange(arrangement: &mut Arrangement) {
    take_channels_last(arrangement, 0);
    take_channels_last(arrangement, RESIDUAL);
    arrange_image_output(arrangement);
    if arrangement.input(RESIDUAL).is_some() {
        arrangement.may_overwrite(RESIDUAL);
    }
}

struct PackedChain {
    op: ConvChain,
    packed: Vec<PackedLayer>,
}

/// The kernel's form of `links` on an image of these spatial `sizes`, which become those of the result.
fn placed<'a>(
    links: &[ChainLink],
    sizes: &mut Dims,
    packed: &mut std::slice::Iter<'a, PackedLayer>,
    residual: &Option<View<'a, f32>>,
) -> Vec<Link<'a>> {
    let slid = |window: Window, sizes: &mut Dims| {
        window.slide_over(sizes);
        window
    };
    let place = |link: &ChainLink| match link {
        ChainLink::Conv(_) | ChainLink::Spread(_) => match packed.next().expect("every layer is packed") {
            PackedLayer::Conv(conv) => {
                Link::Convolve(&conv.convolution, slid(conv.window(sizes), sizes), conv.fused(residual.clone()))
            }
            PackedLayer::Spread(conv) => {
                sizes.iter_mut().zip(&conv.op.sliding.strides).for_each(|(size, stride)| *size *= stride);
                Link::Spread(&conv.convolution, conv.op.activation)
            }
        },
        ChainLink::Pool(pool) => Link::MaxPool(slid(pool.sliding.window(&pool.kernel, sizes), sizes)),
        ChainLink::Fork(branches) => {
            let before = sizes.clone();
            let place = |branch: &Vec<ChainLink>| {
                sizes.clone_from(&before);
                placed(branch, sizes, packed, residual)
            };
            Link::Fork(branches.iter().map(place).collect())
        }
    };
    links.iter().map(place).collect()
}

impl Kernel for PackedChain {
    fn arrange(&self, arrangement: &mut Arrangement) {
        arrange(arrangement);
        if let (Some(ChainLink::Conv(_)), Some(PackedLayer::Conv(first))) = (self.op.links.first(), self.packed.first())
        {
            arrangement.accept_if(0, |layout| first.convolution.accepts(layout));
        }
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (input, output) = (call.input(0)?.typed::<f32>()?, call.output(0)?.typed()?);
        let residual = call.optional(RESIDUAL).map(|residual| residual.typed()).transpose()?;
        let links = placed(&self.op.links, &mut input.shape()[2..].into(), &mut self.packed.iter(), &residual);
        convolve_chain(call.cpu(), input, &links, output);
        Ok(())
    }

    fn describe(&self) -> String {
        let describe = |layer: &PackedLayer| match layer {
            PackedLayer::Conv(conv) => conv.describe(),
            PackedLayer::Spread(conv) => conv.describe(),
        };
        self.packed.iter().map(describe).collect::<Vec<_>>().join("; ")
    }
}
