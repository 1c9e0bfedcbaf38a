//! NegativeLogLikelihoodLoss and SoftmaxCrossEntropyLoss.

use super::index::{check_indices, could_be, index_list, out_of_range};
use super::math::{Softmax, SoftmaxKind};
use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::standard("NegativeLogLikelihoodLoss", |node| Ok(vec![add_loss(node, node.input(0)?)?])),
    Operator::standard("SoftmaxCrossEntropyLoss", build_cross_entropy),
];

/// Minus the entry of axis 1 of input 0 that each label in input 1 names, times its class's weight in input 2, if any.
#[derive(Clone, Debug, PartialEq)]
pub struct NegativeLogLikelihood {
    /// What is made of the labels' losses.
    pub total: Total,
    /// A label that has no loss and no weight.
    pub ignored: Option<i64>,
}

/// What a [`NegativeLogLikelihood`] makes of the labels' losses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Total {
    /// Their sum, over the sum of their weights.
    Mean,
    /// Their sum.
    Sum,
    /// Nothing: each is given.
    None,
}

fn add_loss(node: &mut NodeBuilder, log_likelihoods: ValueId) -> Result<ValueId> {
    let total = node.choice("reduction", &[("mean", Total::Mean), ("sum", Total::Sum), ("none", Total::None)])?;
    let op = NegativeLogLikelihood { total, ignored: node.attribute("ignore_index")? };
    node.add(op, [Some(log_likelihoods), node.optional(1), node.optional(2)])
}

fn build_cross_entropy(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let log_likelihoods = node.add(Softmax { axis: 1, kind: SoftmaxKind::Log, flatten: false }, [node.input(0)?])?;
    Ok([add_loss(node, log_likelihoods)?, log_likelihoods].into_iter().take(node.output_count()).collect())
}

impl Op for NegativeLogLikelihood {
    fn name(&self) -> &str {
        "NegativeLogLikelihoodLoss"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let (scores, labels, dtype) = (inputs.get(0)?, inputs.get(1)?, inputs.common_dtype([0, 2])?);
        check_indices(labels)?;
        if let Some(mut shape) = scores.shape().map(Shape::from) {
            let classes = [shape.remove(resolve_axis(1, shape.len())?)];
            ensure!(could_be(labels, &shape), Shape, "labels {labels} do not fit the scores {scores}");
            if let Some(weights) = inputs.optional(2) {
                ensure!(could_be(weights, &classes), Shape, "weights {weights} do not fit the scores {scores}");
            }
        }
        Ok(vec![if self.total == Total::None { labels.like(dtype) } else { Fact::scalar(dtype) }])
    }
}

impl NegativeLogLikelihood {
    fn compute<T: Number>(&self, call: &mut Call) -> Result<()> {
        let (scores, labels) = (call.input(0)?, index_list(&call.input(1)?)?);
        let (classes, inner) = (scores.shape()[1], scores.shape()[2..].iter().product::<usize>());
        let weights = call.optional(2).map(|weights| weights.as_slice::<T>()).transpose()?;
        let (scores, output) = (scores.as_slice::<T>()?, call.output_slice::<T>(0)?);
        let (mut sum, mut sum_of_weights) = (0.0, 0.0);
        output.fill(T::zero());
        for (sample, labels) in labels.chunks(inner.max(1)).enumerate() {
            for (offset, &label) in labels.iter().enumerate().filter(|&(_, &label)| Some(label) != self.ignored) {
                let class = usize::try_from(label).ok().filter(|&class| class < classes);
                let class = class.ok_or_else(|| out_of_range(label, classes))?;
                let weight = weights.map_or(1.0, |weights| weights[class].to_f64());
                let loss = -scores[(sample * classes + class) * inner + offset].to_f64() * weight;
                (sum, sum_of_weights) = (sum + loss, sum_of_weights + weight);
                if self.total == Total::None {
                    output[sample * inner + offset] = T::from_f64(loss);
                }
            }
        }
        match self.total {
            Total::Mean => output[0] = T::from_f64(sum / sum_of_weights),
            Total::Sum => output[0] = T::from_f64(sum),
            Total::None => {}
        }
        Ok(())
    }
}

impl Kernel for NegativeLogLikelihood {
    fn run(&self, call: &mut Call) -> Result<()> {
        dispatch!(call.input(0)?.dtype(), [f32, f64], T => self.compute::<T>(call))
    }
}
