//! NonMaxSuppression.

use std::collections::BinaryHeap;

use crate::ops::index::{could_be, sizes_of, sort_key};
use crate::ops::prelude::*;

/// For each image and class, keeps the best boxes that do not overlap a better one that was kept.
///
/// The inputs are the boxes, the scores, and optionally how many to keep, the greatest overlap (intersection over
/// union) and the score to beat. Each row of the output is an image, a class and a box.
#[derive(Clone, Debug, PartialEq)]
pub struct NonMaxSuppression {
    /// Whether a box is a centre and sizes, and not two opposite corners.
    pub centred: bool,
}

pub(super) fn build(node: &mut NodeBuilder) -> Result<Vec<ValueId>> {
    let centred = node.attribute_or("center_point_box", false)?;
    node.apply(NonMaxSuppression { centred })
}

impl Op for NonMaxSuppression {
    fn name(&self) -> &str {
        "NonMaxSuppression"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        let (boxes, scores) = (inputs.get(0)?, inputs.get(1)?);
        let [batch, _, count] = sizes_of("scores", scores)?;
        ensure!(could_be(boxes, &[batch, count, 4.into()]), Shape, "boxes {boxes} do not fit the scores {scores}");
        Ok(vec![Fact::new(DType::I64, [Dim::unknown(), 3.into()])])
    }
}

#[derive(Clone, Copy)]
struct Rectangle {
    low: [f32; 2],
    high: [f32; 2],
    area: f32,
}

impl Rectangle {
    fn new([a, b, c, d]: [f32; 4], centred: bool) -> Self {
        let (low, high) = match centred {
            true => ([a - c / 2.0, b - d / 2.0], [a + c / 2.0, b + d / 2.0]),
            false => ([a.min(c), b.min(d)], [a.max(c), b.max(d)]),
        };
        Self { low, high, area: (high[0] - low[0]) * (high[1] - low[1]) }
    }

    #[inline]
    fn overlaps(&self, other: &Self, limit: f32) -> bool {
        let [width, height] = [0, 1].map(|axis| {
            let high = if self.high[axis] < other.high[axis] { self.high[axis] } else { other.high[axis] };
            high - if self.low[axis] > other.low[axis] { self.low[axis] } else { other.low[axis] }
        });
        let shared = width * height;
        (width > 0.0) & (height > 0.0) && shared / (self.area + other.area - shared) > limit
    }
}

/// The optional inputs.
struct Limits {
    count: usize,
    overlap: f32,
    score: Option<f32>,
}

impl NonMaxSuppression {
    fn keep(&self, boxes: &[[f32; 4]], scores: &[f32], limits: &Limits, kept: &mut Vec<usize>) {
        let passing = scores.iter().enumerate().filter(|&(_, &score)| limits.score.is_none_or(|least| score > least));
        let mut queue: BinaryHeap<u128> =
            passing.map(|(index, &score)| u128::from(sort_key(score)) << 64 | u128::from(!(index as u64))).collect();
        let mut rectangles: Vec<Rectangle> = Vec::new();
        while let Some(best) = queue.pop().filter(|_| kept.len() < limits.count) {
            let index = !(best as u64) as usize;
            let rectangle = Rectangle::new(boxes[index], self.centred);
            if !rectangles.iter().any(|better| better.overlaps(&rectangle, limits.overlap)) {
                rectangles.push(rectangle);
                kept.push(index);
            }
        }
    }
}

impl Kernel for NonMaxSuppression {
    fn run(&self, call: &mut Call) -> Result<()> {
        let parameter = |slot| -> Result<Option<f64>> {
            Ok(call.optional(slot).map(|scalar| scalar.to_f64s()).transpose()?.and_then(|list| list.first().copied()))
        };
        let limits = Limits {
            count: parameter(2)?.unwrap_or(0.0) as usize,
            overlap: parameter(3)?.unwrap_or(0.0) as f32,
            score: parameter(4)?.map(|score| score as f32),
        };
        let (boxes, scores) = (call.slice::<f32>(0)?.as_chunks().0, call.slice::<f32>(1)?);
        let (classes, count) = (call.input(1)?.shape()[1], call.input(1)?.shape()[2]);
        let mut kept = vec![Vec::new(); scores.len() / count.max(1)];
        call.cpu().for_work(4 * scores.len()).for_each_chunk(&mut kept, 1, |list, kept| {
            self.keep(&boxes[list / classes * count..], &scores[list * count..][..count], &limits, &mut kept[0]);
        });
        let mut rows = Vec::new();
        for (list, kept) in kept.iter().enumerate() {
            rows.extend(kept.iter().flat_map(|&index| [list / classes, list % classes, index].map(|n| n as i64)));
        }
        let shape = [rows.len() / 3, 3];
        call.supply(0, Tensor::new(rows, &shape)?)
    }
}
