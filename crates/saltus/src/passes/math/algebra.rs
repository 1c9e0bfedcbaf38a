//! Reading formulas out of the graph, however an exporter grouped and ordered their terms.

use crate::ops::math::{Binary, Unary};
use crate::passes::prelude::*;

/// How many nodes deep a formula is followed.
const MAX_DEPTH: usize = 6;

/// Whether `value` is `exact`, to the digits that exporters write.
pub(super) fn is_near(value: f64, exact: f64) -> bool {
    exact.is_finite() && (value - exact).abs() <= 3e-6 * exact.abs()
}

/// The function and operands of a binary node.
pub(super) fn as_binary(node: &Node) -> Option<(Binary, ValueId, ValueId)> {
    Some((*node.op.downcast()?, node.input(0)?, node.input(1)?))
}

/// The operands of the `function` that computes `value`.
pub(super) fn operands_of(graph: &Graph, function: Binary, value: ValueId) -> Option<[ValueId; 2]> {
    as_binary(&*graph.producer(value)?).filter(|found| found.0 == function).map(|(_, a, b)| [a, b])
}

/// The unary function that computes `value`, and its argument.
pub(super) fn as_unary(graph: &Graph, value: ValueId) -> Option<(Unary, ValueId)> {
    let node = graph.producer(value)?;
    Some((*node.op.downcast()?, node.input(0)?))
}

/// The argument of the `function` that computes `value`.
pub(super) fn argument_of(graph: &Graph, function: Unary, value: ValueId) -> Option<ValueId> {
    as_unary(graph, value).filter(|found| found.0 == function).map(|(_, argument)| argument)
}

/// The number that `value` is, if it is a constant whose broadcast leaves the shape of `other` as it is.
pub(super) fn scalar_beside(graph: &Graph, value: ValueId, other: ValueId) -> Option<f64> {
    let fact = graph.fact(value);
    require(fact.constant().is_some() && fact.rank()? <= graph.fact(other).rank().unwrap_or(0))?;
    fact.single()
}

/// For a binary node with a number on its right, or on either side if it commutes: the other operand and the number.
pub(super) fn with_scalar(graph: &Graph, node: &Node) -> Option<(Binary, ValueId, f64)> {
    let (function, a, b) = as_binary(node)?;
    let commutes = matches!(function, Binary::Add | Binary::Mul | Binary::Min | Binary::Max);
    let on_right = |x, number| Some((function, x, scalar_beside(graph, number, x)?));
    on_right(a, b).or_else(|| on_right(b, a).filter(|_| commutes))
}

/// A value as `base · scale + offset`.
pub(super) struct Affine {
    pub base: ValueId,
    pub scale: f64,
    pub offset: f64,
}

impl Affine {
    /// Peels off the additions and multiplications of numbers.
    pub fn of(graph: &Graph, value: ValueId) -> Self {
        let mut affine = Self { base: value, scale: 1.0, offset: 0.0 };
        for _ in 0..MAX_DEPTH {
            let Some((function, inner, number)) =
                graph.producer(affine.base).and_then(|node| with_scalar(graph, &node))
            else {
                break;
            };
            match function {
                Binary::Add => affine.offset += affine.scale * number,
                Binary::Mul => affine.scale *= number,
                Binary::Div => affine.scale /= number,
                _ => break,
            }
            affine.base = inner;
        }
        affine
    }
}

/// The coefficients, lowest power first, of `value` as a cubic in `x`.
pub(super) fn as_cubic(graph: &Graph, value: ValueId, x: ValueId) -> Option<[f64; 4]> {
    fn product(a: [f64; 4], b: [f64; 4]) -> Option<[f64; 4]> {
        let coefficient = |power: usize| (power.saturating_sub(3)..=power.min(3)).map(|i| a[i] * b[power - i]).sum();
        (4..=6).all(|power| coefficient(power) == 0.0).then(|| std::array::from_fn(coefficient))
    }
    fn follow(graph: &Graph, value: ValueId, x: ValueId, depth: usize) -> Option<[f64; 4]> {
        if value == x {
            return Some([0.0, 1.0, 0.0, 0.0]);
        }
        if let Some(number) = scalar_beside(graph, value, x) {
            return Some([number, 0.0, 0.0, 0.0]);
        }
        let inner = |value| follow(graph, value, x, depth.checked_sub(1)?);
        if let Some(root) = argument_of(graph, Unary::Square, value).and_then(inner) {
            return product(root, root);
        }
        let (function, a, b) = as_binary(&*graph.producer(value)?)?;
        require(matches!(function, Binary::Add | Binary::Mul | Binary::Div))?;
        match (function, inner(a)?, inner(b)?) {
            (Binary::Add, a, b) => Some(std::array::from_fn(|power| a[power] + b[power])),
            (Binary::Mul, a, b) => product(a, b),
            (_, a, [divisor, 0.0, 0.0, 0.0]) => Some(a.map(|coefficient| coefficient / divisor)),
            _ => None,
        }
    }
    follow(graph, value, x, MAX_DEPTH)
}

/// A number times some values.
pub(super) struct Product {
    pub coefficient: f64,
    pub factors: Vec<ValueId>,
}

impl Product {
    /// The product of floats that `node` computes, through the partial products that nothing else reads.
    pub fn at(graph: &Graph, node: &Node) -> Option<Self> {
        let mut product = Self { coefficient: 1.0, factors: Vec::new() };
        product.expand(graph, node, 3)?;
        graph.fact(node.output()).dtype.is_float().then_some(product)
    }

    fn expand(&mut self, graph: &Graph, node: &Node, depth: usize) -> Option<()> {
        let (coefficient, factors) = match (with_scalar(graph, node), as_binary(node)?) {
            (Some((Binary::Mul, x, number)), _) => (number, vec![x]),
            (Some((Binary::Div, x, number)), _) => (number.recip(), vec![x]),
            (_, (Binary::Mul, a, b)) => (1.0, vec![a, b]),
            _ => return None,
        };
        self.coefficient *= coefficient;
        for factor in factors {
            let inner = graph.producer(factor).filter(|_| depth > 0 && graph.uses(factor) == 1);
            if inner.and_then(|inner| self.expand(graph, &inner, depth - 1)).is_none() {
                self.factors.push(factor);
            }
        }
        Some(())
    }

    /// Finds two factors that `merge` makes one value of, times a number, and adds the nodes for the whole product.
    pub fn merge_pair(
        mut self,
        patch: &mut Patch,
        merge: impl Fn(&mut Patch, ValueId, ValueId) -> Option<(ValueId, f64)>,
    ) -> Option<ValueId> {
        let count = self.factors.len();
        let mut pairs = (0..count).flat_map(|a| (0..count).map(move |b| (a, b))).filter(|(a, b)| a != b);
        let (a, b, (mut result, gain)) =
            pairs.find_map(|(a, b)| Some((a, b, merge(patch, self.factors[a], self.factors[b])?)))?;
        self.factors.remove(a.max(b));
        self.factors.remove(a.min(b));
        let coefficient = self.coefficient * gain;
        require((coefficient as f32).is_normal())?;
        if !is_near(coefficient, 1.0) {
            self.factors.push(patch.scalar(coefficient, patch.fact(result).dtype)?);
        }
        for factor in self.factors {
            result = patch.add(Binary::Mul, [result, factor])?;
        }
        Some(result)
    }
}
