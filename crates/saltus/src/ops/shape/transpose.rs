//! Transpose.

use crate::ops::prelude::*;

/// Permutes axes.
#[derive(Clone, Debug, PartialEq)]
pub struct Transpose {
    /// The input axis that each output axis is; `None` reverses them.
    pub axes: Option<Dims>,
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let axes = node.attribute::<Vec<i64>>("perm")?.map(|axes| resolve_axes(&axes, axes.len())).transpose()?;
    node.apply(Transpose { axes })
}

impl Transpose {
    /// Output axis `i` is input axis `axes[i]`.
    pub fn new(axes: &[usize]) -> Self {
        Self { axes: Some(Dims::from_slice(axes)) }
    }

    /// Exchanges the last two of `rank` axes.
    pub fn last_two(rank: usize) -> Self {
        let mut axes: Dims = (0..rank).collect();
        axes[rank.saturating_sub(2)..].reverse();
        Self { axes: Some(axes) }
    }

    /// The input axis that each output axis is.
    pub fn permutation(&self, rank: usize) -> Dims {
        self.axes.clone().unwrap_or_else(|| (0..rank).rev().collect())
    }
}

impl Op for Transpose {
    fn name(&self) -> &str {
        "Transpose"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let data = inputs.get(0)?;
        let Some(shape) = data.shape() else {
            let ranked = |axes: &Dims| Fact::with_rank(data.dtype, axes.len());
            return Ok(vec![self.axes.as_ref().map_or(Fact::unranked(data.dtype), ranked)]);
        };
        let axes = self.permutation(shape.len());
        let is_permutation = axes.len() == shape.len() && (0..shape.len()).all(|axis| axes.contains(&axis));
        ensure!(is_permutation, Shape, "{axes:?} is not a permutation of the axes of {data}");
        let output = Fact::new(data.dtype, axes.iter().map(|&axis| &shape[axis]));
        Ok(vec![
            output.with_ints(
                data.symbolic()
                    .zip(data.sizes())
                    .map(|(ints, sizes)| View::contiguous(ints, &sizes).permuted(&axes).iter().cloned().collect()),
            ),
        ])
    }

    fn role(&self, _inputs: Facts) -> Role {
        Role::View
    }

    fn halves(&self) -> Halves {
        Halves::Either
    }
}

impl Kernel for Transpose {
    fn arrange(&self, arrangement: &mut Arrangement) {
        arrangement.accept_all();
        if let Some(input) = arrangement.input(0) {
            arrangement.view(0, input.permute(&self.permutation(input.rank())));
        }
    }

    fn run(&self, _call: &mut Call) -> Result<()> {
        Err(super::reshape::undecided())
    }
}
