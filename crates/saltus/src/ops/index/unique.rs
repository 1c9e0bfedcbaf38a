//! Unique.

use std::collections::BTreeMap;

use super::filter::{along, choose, chosen};
use super::{sort_key, with_last};
use crate::ops::prelude::*;

/// The distinct entries of an axis; then where each first occurs, which one each entry is, and how often each occurs.
#[derive(Clone, Debug, PartialEq)]
pub struct Unique {
    /// The axis, from the end if negative. Without one, the input is flattened.
    pub axis: Option<i64>,
    /// Whether they come in ascending order, and not in order of first occurrence.
    pub sorted: bool,
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let op = Unique { axis: node.attribute("axis")?, sorted: node.attribute_or("sorted", true)? };
    Ok(node.apply(op)?.into_iter().take(node.output_count()).collect())
}

/// Integers that sort as the elements do, in row-major order.
fn sort_keys(data: &TensorView) -> Result<Vec<u64>> {
    Ok(match data.dtype() {
        DType::Bool => data.as_slice::<bool>()?.iter().map(|&truth| truth.into()).collect(),
        DType::String => {
            let texts = data.as_slice::<String>()?;
            let mut ranks = BTreeMap::new();
            texts.iter().for_each(|text| _ = ranks.insert(text, 0));
            ranks.values_mut().zip(0..).for_each(|(key, rank)| *key = rank);
            texts.iter().map(|text| ranks[text]).collect()
        }
        dtype => dispatch_number!(dtype, T => data.as_slice::<T>()?.iter().copied().map(sort_key).collect()),
    })
}

impl Op for Unique {
    fn name(&self) -> &str {
        "Unique"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let list = || Fact::with_rank(DType::I64, 1);
        Ok(vec![chosen(inputs.get(0)?, self.axis)?, list(), list(), list()])
    }
}

impl Kernel for Unique {
    fn run(&self, call: &mut Call) -> Result<()> {
        let data = call.input(0)?;
        let (shape, axis) = along(&data, self.axis)?;
        let size = shape[axis];
        call.context.check_allocation(DType::U64, data.len().max(size).saturating_mul(4))?;
        let mut order = with_last(axis, shape.len());
        order.rotate_right(1);
        let keys = Tensor::new(sort_keys(&data)?, &shape)?;
        let keys = keys.relaid(keys.layout().permute(&order)).contiguous(call.cpu())?;
        let keys = keys.as_slice::<u64>()?;
        let width = keys.len() / size.max(1);
        let key = |entry: usize| &keys[entry * width..][..width];

        // The first key sits beside each entry, since it settles most comparisons.
        let mut entries: Vec<_> = (0..size).map(|entry| (key(entry).first().copied().unwrap_or(0), entry)).collect();
        let rest = |entry: usize| key(entry).get(1..);
        entries.sort_by(|a, b| if a.0 == b.0 && width > 1 { rest(a.1).cmp(&rest(b.1)) } else { a.0.cmp(&b.0) });
        let groups: Vec<_> = entries.chunk_by(|a, b| a.0 == b.0 && (width <= 1 || rest(a.1) == rest(b.1))).collect();
        let mut firsts: Vec<_> = groups.iter().map(|group| group[0].1).zip(0..groups.len()).collect();
        if !self.sorted {
            firsts.sort_unstable();
        }

        let mut inverse = vec![0i64; size];
        for (&(_, group), number) in firsts.iter().zip(0..) {
            groups[group].iter().for_each(|&(_, entry)| inverse[entry] = number);
        }
        let counts: Vec<_> = firsts.iter().map(|&(_, group)| groups[group].len() as i64).collect();
        call.supply(0, choose(call.context, &data, self.axis, firsts.iter().map(|&(first, _)| first).collect())?)?;
        call.supply(1, Tensor::vector(firsts.iter().map(|&(first, _)| first as i64).collect::<Vec<_>>()))?;
        call.supply(2, Tensor::vector(inverse))?;
        call.supply(3, Tensor::vector(counts))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::run;

    #[test]
    fn strings_come_sorted_or_as_first_met() {
        let data = Tensor::vector(["b", "a", "b"].map(String::from));
        let lists = |sorted| {
            let outputs = run(&Unique { axis: None, sorted }, &[&data]).unwrap();
            outputs[1..].iter().map(|list| list.to_vec::<i64>().unwrap()).collect::<Vec<_>>()
        };
        assert_eq!(lists(true), [vec![1, 0], vec![1, 0, 1], vec![1, 2]]);
        assert_eq!(lists(false), [vec![0, 1], vec![0, 1, 0], vec![2, 1]]);
    }
}
