//! NegativeLogLikelihoodLoss and SoftmaxCrossEntropyLoss.

use super::index::{check_indices, could_be, index_list, out_of_range};
use super::math::{Softmax, SoftmaxKind};
use super::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    Operator::standard("NegativeLogLikelihoodLoss", |node| Ok(vec![add_loss(node, node.input(0)?)?])),
    Operator::standard("SoftmaxCrossEntropyLoss", build_cross_entropy),
];

/// How many labels one task takes, whatever the number of threads, so that sums round alike.
const TASK_LEN: usize = 1024;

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
        let is_valid = |&label: &i64| (label as u64) < classes as u64 || Some(label) == self.ignored;
        if let Some(&label) = labels.iter().find(|label| !is_valid(label)) {
            return Err(out_of_range(label, classes));
        }
        // The loss and the weight of each label in one task.
        let terms = |task: usize| {
            let (mut sample, mut offset) = (task * TASK_LEN / inner, task * TASK_LEN % inner);
            labels[task * TASK_LEN..].iter().take(TASK_LEN).map(move |&label| {
                let first = sample * classes * inner + offset;
                (sample, offset) = if offset + 1 == inner { (sample + 1, 0) } else { (sample, offset + 1) };
                if Some(label) == self.ignored {
                    return [0.0; 2];
                }
                let weight = weights.map_or(1.0, |weights| weights[label as usize].to_f64());
                [-scores[first + label as usize * inner].to_f64() * weight, weight]
            })
        };
        let cpu = call.cpu().for_work(8 * labels.len());
        if self.total == Total::None {
            cpu.for_each_chunk(output, TASK_LEN, |task, losses| {
                losses.iter_mut().zip(terms(task)).for_each(|(to, [loss, _])| *to = T::from_f64(loss));
            });
            return Ok(());
        }
        let add = |a: [f64; 2], b: [f64; 2]| [a[0] + b[0], a[1] + b[1]];
        let mut sums = vec![[0.0; 2]; labels.len().div_ceil(TASK_LEN)];
        cpu.for_each_chunk(&mut sums, 1, |task, sum| sum[0] = terms(task).fold([0.0; 2], add));
        let [loss, weight] = sums.into_iter().fold([0.0; 2], add);
        output[0] = T::from_f64(if self.total == Total::Mean { loss / weight } else { loss });
        Ok(())
    }
}

impl Kernel for NegativeLogLikelihood {
    fn run(&self, call: &mut Call) -> Result<()> {
        dispatch!(call.input(0)?.dtype(), [f32, f64], T => self.compute::<T>(call))
    }
}
