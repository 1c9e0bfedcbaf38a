//! A Concat that takes all parts of a tensor in order takes the tensor, whose producer can then write in place.

use crate::ops::shape::{Concat, Slice, Split};
use crate::passes::prelude::*;

pub(super) fn rejoin_parts(patch: &mut Patch, node: &Node) -> Option<()> {
    let concat = node.op.downcast::<Concat>()?;
    let axis = resolve_axis(concat.axis, patch.fact(node.output()).rank()?).ok()?;
    let inputs: Vec<ValueId> = node.inputs.iter().flatten().copied().collect();
    let (mut joined, mut rest) = (Vec::new(), inputs.as_slice());
    while let Some(&first) = rest.first() {
        let whole = whole_of_split(patch, rest, axis).or_else(|| whole_of_slices(patch, rest, axis));
        let (value, parts) = whole.unwrap_or((first, 1));
        joined.push(value);
        rest = &rest[parts..];
    }
    require(joined.len() < inputs.len())?;
    let output = patch.add(concat.clone(), joined)?;
    patch.replace(node.output(), output)
}

/// The tensor that `parts` starts with the parts of, and how many they are.
fn whole_of_split(patch: &Patch, parts: &[ValueId], axis: usize) -> Option<(ValueId, usize)> {
    let split = patch.made_by::<Split>(parts[0])?;
    let split_axis = resolve_axis(split.op().axis, patch.fact(parts[0]).rank()?).ok()?;
    require(split_axis == axis && parts.starts_with(&split.outputs))?;
    Some((split.input(0)?, split.outputs.len()))
}

fn whole_of_slices(patch: &Patch, parts: &[ValueId], axis: usize) -> Option<(ValueId, usize)> {
    let whole = patch.made_by::<Slice>(parts[0])?.input(0)?;
    let mut covered = Dim::from(0);
    for (index, &part) in parts.iter().enumerate() {
        let slice = patch.made_by::<Slice>(part).filter(|slice| slice.input(0) == Some(whole))?;
        let [range] = &Slice::ranges(Facts(&patch.facts(&slice.inputs))).ok()??[..] else { return None };
        require(range.axis == axis && range.step == 1 && range.start == covered)?;
        covered = covered + &range.len;
        if covered == patch.fact(whole).shape()?[axis] {
            return Some((whole, index + 1));
        }
    }
    None
}
