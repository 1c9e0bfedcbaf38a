//! Pack and Unpack: small codes as a stream of bits.

use crate::ops::prelude::*;
use crate::ops::shape::Slice;

/// Groups of codes are the digits of numbers, which follow each other along an axis, lowest bit first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packing {
    /// The axis, from the end if negative.
    pub axis: i64,
    /// The number of different codes.
    pub radix: u64,
    /// The codes in a group.
    pub group: usize,
}

impl Packing {
    /// Codes of `bits` bits along the last axis.
    pub fn of_bits(bits: usize) -> Self {
        Self { axis: -1, radix: 1 << bits, group: 1 }
    }

    fn from_attributes(node: &mut NodeBuilder) -> Result<Self> {
        let axis = node.attribute_or("axis", -1)?;
        match (node.attribute("bits")?, node.attribute::<usize>("radix")?, node.attribute("group_size")?) {
            (Some(bits @ 1..=8), None, None) => Ok(Self { axis, ..Self::of_bits(bits) }),
            (None, Some(radix), Some(group)) => Ok(Self { axis, radix: radix as u64, group }),
            _ => bail!(InvalidModel, "give either bits, from 1 to 8, or both radix and group_size"),
        }
    }

    /// The bits of a group.
    fn width(self) -> Result<usize> {
        let Self { radix, group, .. } = self;
        let values = u32::try_from(group).ok().and_then(|group| (radix as i64).checked_pow(group));
        let values = values.filter(|_| (2..=256).contains(&radix) && group > 0);
        let values =
            values.ok_or_else(|| error!(InvalidModel, "groups of {group} codes below {radix} cannot be packed"))?;
        Ok((values - 1).ilog2() as usize + 1)
    }

    /// The words of `dtype` that `count` codes take.
    fn words(self, count: &Dim, dtype: DType) -> Result<Dim> {
        ensure!(matches!(dtype, DType::U8 | DType::U32), Type, "codes are packed in uint8 or uint32, not {dtype}");
        Ok((count.div_ceil(self.group) * self.width()?).div_ceil(dtype.bits()))
    }

    /// Takes and gives tensors with the axis innermost.
    fn arrange(self, arrangement: &mut Arrangement) {
        let Some(order) = arrangement.input(0).map(|input| self.order(input.rank())) else { return };
        arrangement.require_order(0, &order);
        arrangement.output_order(0, &order);
    }

    fn order(self, rank: usize) -> Dims {
        let axis = resolve_axis(self.axis, rank).ok();
        (0..rank).filter(|&other| Some(other) != axis).chain(axis).collect()
    }

    /// Calls `convert` with each line along the axis of the input and of the output.
    fn for_each_line<X: Element, Y: Element>(
        self,
        call: &mut Call,
        convert: impl Fn(&[X], &mut [Y]) + Sync,
    ) -> Result<()> {
        let (x, y) = (call.input(0)?.typed::<X>()?, call.output(0)?.typed::<Y>()?);
        let (axis, order) = (resolve_axis(self.axis, x.rank())?, self.order(x.rank()));
        let (read, written) = (x.shape()[axis], y.shape()[axis]);
        let (x, y) = x.permuted(&order).as_slice().zip(y.permuted(&order).into_slice()).expect("so arranged");
        let lines = 4096usize.div_ceil(written);
        call.cpu().for_work(8 * x.len().max(y.len())).for_each_chunk(y, lines * written, |index, y| {
            x[index * lines * read..].chunks(read).zip(y.chunks_mut(written)).for_each(|(x, y)| convert(x, y));
        });
        Ok(())
    }
}

/// Packs `uint8` codes into words.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pack {
    /// How.
    pub packing: Packing,
    /// The type of a word.
    pub to: DType,
}

pub(super) fn build_pack(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let to = DType::from_onnx(node.attribute_or("output_type", DType::U8.onnx_code().into())?)?;
    let packing = Packing::from_attributes(node)?;
    node.apply(Pack { packing, to })
}

impl Op for Pack {
    fn name(&self) -> &str {
        "Pack"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let codes = inputs.get(0)?;
        ensure!(codes.dtype == DType::U8, Type, "the codes must be uint8, but are {codes}");
        let Some(mut shape) = codes.shape().map(Shape::from) else { return Ok(vec![Fact::unranked(self.to)]) };
        let axis = resolve_axis(self.packing.axis, shape.len())?;
        shape[axis] = self.packing.words(&shape[axis], self.to)?;
        Ok(vec![Fact::new(self.to, shape)])
    }
}

impl Kernel for Pack {
    fn arrange(&self, arrangement: &mut Arrangement) {
        self.packing.arrange(arrangement);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (Packing { radix, group, .. }, width, bits) = (self.packing, self.packing.width()?, self.to.bits());
        dispatch!(self.to, [u8, u32], Word => self.packing.for_each_line(call, |codes: &[u8], words: &mut [Word]| {
            let (mut groups, mut pending, mut held) = (codes.chunks(group), 0u128, 0);
            for word in words {
                while held < bits {
                    let digits = groups.next().unwrap_or_default().iter().rev();
                    let number = digits.fold(0u64, |number, &digit| number.wrapping_mul(radix).wrapping_add(digit.into()));
                    (pending, held) = (pending | u128::from(number) << held, held + width);
                }
                (*word, pending, held) = (pending as Word, pending >> bits, held - bits);
            }
        }))
    }
}

/// Unpacks the words in input 0 into as many `uint8` codes along the axis as input 1 says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Unpack(pub Packing);

pub(super) fn build_unpack(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let packing = Packing::from_attributes(node)?;
    node.apply(Unpack(packing))
}

/// Adds the first `count` codes of `bits` bits along the last axis of `bytes`.
pub(super) fn unpacked(node: &mut NodeBuilder, bytes: ValueId, bits: usize, count: usize) -> Result<ValueId> {
    let [start, end, axis] = [0, count.div_ceil(8 / bits) as i64, -1].map(|bound| node.ints(&[bound]));
    let (bytes, count) = (node.add(Slice, [bytes, start, end, axis])?, node.constant(Tensor::scalar(count as i64)));
    if bits == 8 { Ok(bytes) } else { node.add(Unpack(Packing::of_bits(bits)), [bytes, count]) }
}

impl Op for Unpack {
    fn name(&self) -> &str {
        "Unpack"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let (words, count) = (inputs.get(0)?, inputs.get(1)?);
        ensure!(
            count.dtype == DType::I64 && count.len().is_none_or(|len| len == 1),
            Type,
            "the count cannot be {count}"
        );
        let Some(mut shape) = words.shape().map(Shape::from) else { return Ok(vec![Fact::unranked(DType::U8)]) };
        let axis = resolve_axis(self.0.axis, shape.len())?;
        let count = count.ints().map_or_else(Dim::unknown, |mut ints| ints.remove(0));
        let needed = self.0.words(&count, words.dtype)?;
        let fits = unify(&needed, &shape[axis]).is_some() && needed.known().is_some() == count.known().is_some();
        ensure!(fits, Shape, "{count} codes take {needed} words along axis {axis}, but there is {words}");
        shape[axis] = count;
        Ok(vec![Fact::new(DType::U8, shape)])
    }
}

impl Kernel for Unpack {
    fn arrange(&self, arrangement: &mut Arrangement) {
        self.0.arrange(arrangement);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (Packing { radix, group, .. }, width, dtype) = (self.0, self.0.width()?, call.input(0)?.dtype());
        dispatch!(dtype, [u8, u32], Word => self.0.for_each_line(call, |words: &[Word], codes: &mut [u8]| {
            let (mut words, mut pending, mut held) = (words.iter(), 0u128, 0);
            for codes in codes.chunks_mut(group) {
                while held < width {
                    (pending, held) = (pending | u128::from(*words.next().unwrap_or(&0)) << held, held + dtype.bits());
                }
                let mut number = pending as u64 & ((1 << width) - 1);
                (pending, held) = (pending >> width, held - width);
                for code in &mut codes[..] {
                    (*code, number) = if group == 1 { (number as u8, 0) } else { ((number % radix) as u8, number / radix) };
                }
            }
        }))
    }
}
