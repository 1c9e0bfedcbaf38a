//! Symbolic integers: polynomials, in canonical form, over sizes that are not known yet.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fmt, iter, ops};

/// An expression larger than this becomes a new unknown, so that no graph can make arithmetic slow.
const MAX_WEIGHT: usize = 96;

/// One unknown. Two symbols are different even if they bear one name, since models reuse names loosely.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Symbol {
    id: u64,
    name: Option<Arc<str>>,
    is_size: bool,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Atom {
    Symbol(Symbol),
    Floor(Dim, Dim),
    Min(Dim, Dim),
    Max(Dim, Dim),
    Broadcast(Vec<Dim>),
}

/// Sorted factors, and their coefficient.
type Term = (Vec<Atom>, i64);

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Repr {
    Known(i64),
    Sum(Arc<Vec<Term>>),
}

/// A size, or an element of a small integer tensor: a number, or an expression in unknowns.
///
/// Equal `Dim`s are equal in every run. Unequal ones may still turn out equal. Arithmetic that overflows gives an unknown.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Dim(Repr);

impl Dim {
    /// A new size that nothing is known of, except that it is not negative.
    pub fn unknown() -> Self {
        Self::fresh(None, true)
    }

    /// A new unknown size that prints as `name`.
    pub fn named(name: &str) -> Self {
        Self::fresh(Some(name.into()), true)
    }

    /// A new integer that nothing is known of.
    pub fn unknown_integer() -> Self {
        Self::fresh(None, false)
    }

    fn fresh(name: Option<Arc<str>>, is_size: bool) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self::atom(Atom::Symbol(Symbol { id: NEXT.fetch_add(1, Ordering::Relaxed), name, is_size }))
    }

    fn atom(atom: Atom) -> Self {
        Self::sum([Some((vec![atom], 1))])
    }

    /// Collects like terms. `None` is a term that overflowed.
    fn sum(terms: impl IntoIterator<Item = Option<Term>>) -> Self {
        let mut merged = BTreeMap::new();
        let fits = terms.into_iter().try_for_each(|term| {
            let (factors, coefficient) = term?;
            let total: &mut i64 = merged.entry(factors).or_default();
            *total = total.checked_add(coefficient)?;
            Some(())
        });
        let terms: Vec<Term> = merged.into_iter().filter(|&(_, coefficient)| coefficient != 0).collect();
        let sum = match terms.as_slice() {
            [] => 0.into(),
            [(factors, value)] if factors.is_empty() => (*value).into(),
            _ => Self(Repr::Sum(Arc::new(terms))),
        };
        if fits.is_some() && sum.weight() <= MAX_WEIGHT { sum } else { Self::unknown_integer() }
    }

    fn terms(&self) -> Vec<Term> {
        match &self.0 {
            Repr::Known(value) => vec![(Vec::new(), *value)],
            Repr::Sum(terms) => terms.to_vec(),
        }
    }

    fn atoms(&self) -> impl Iterator<Item = &Atom> {
        let terms = if let Repr::Sum(terms) = &self.0 { terms.as_slice() } else { &[] };
        terms.iter().flat_map(|(factors, _)| factors)
    }

    fn as_atom(&self) -> Option<&Atom> {
        let Repr::Sum(terms) = &self.0 else { return None };
        let [(factors, 1)] = terms.as_slice() else { return None };
        factors.first().filter(|_| factors.len() == 1)
    }

    fn weight(&self) -> usize {
        self.atoms().map(|atom| 1 + atom.operands().map(Dim::weight).sum::<usize>()).sum()
    }

    /// The number, if it is one.
    #[inline]
    pub fn known(&self) -> Option<i64> {
        if let Repr::Known(value) = self.0 { Some(value) } else { None }
    }

    /// The number, if it is one and is not negative.
    #[inline]
    pub fn size(&self) -> Option<usize> {
        self.known()?.try_into().ok()
    }

    /// The symbol, if that is all this is.
    pub fn symbol(&self) -> Option<&Symbol> {
        if let Atom::Symbol(symbol) = self.as_atom()? { Some(symbol) } else { None }
    }

    /// Calls `visit` with each symbol in the expression.
    pub fn for_each_symbol(&self, visit: &mut dyn FnMut(&Symbol)) {
        for atom in self.atoms() {
            match atom {
                Atom::Symbol(symbol) => visit(symbol),
                other => other.operands().for_each(|operand| operand.for_each_symbol(visit)),
            }
        }
    }

    /// The value, given those of the symbols. `None` if one is missing or the arithmetic fails.
    pub fn evaluate(&self, lookup: &dyn Fn(&Symbol) -> Option<i64>) -> Option<i64> {
        let Repr::Sum(terms) = &self.0 else { return self.known() };
        terms.iter().try_fold(0i64, |total, (factors, coefficient)| {
            let product = factors.iter().try_fold(*coefficient, |p, atom| p.checked_mul(atom.evaluate(lookup)?));
            total.checked_add(product?)
        })
    }

    /// A number that the value is never below.
    pub fn lower_bound(&self) -> Option<i64> {
        let Repr::Sum(terms) = &self.0 else { return self.known() };
        terms.iter().try_fold(0i64, |total, (factors, coefficient)| {
            let product = factors.iter().try_fold(*coefficient, |product, atom| {
                let rises = |&bound: &i64| *coefficient > 0 && (bound >= 0 || factors.len() == 1);
                product.checked_mul(atom.lower_bound().filter(rises)?)
            });
            total.checked_add(product?)
        })
    }

    /// Whether the value is at least `other` in every run.
    pub fn is_at_least(&self, other: impl Into<Dim>) -> bool {
        let other = other.into();
        match (self.lower_bound(), other.known()) {
            (Some(bound), Some(other)) => bound >= other,
            _ => (self - other).lower_bound().is_some_and(|bound| bound >= 0),
        }
    }

    /// The quotient, rounded down. Dividing by zero gives an unknown.
    pub fn div_floor(&self, divisor: impl Into<Dim>) -> Dim {
        self.quotient(divisor.into())
    }

    fn quotient(&self, divisor: Dim) -> Dim {
        if let (Some(dividend), Some(divisor)) = (self.known(), divisor.known()) {
            return floor_quotient(dividend, divisor).map_or_else(Self::unknown_integer, Dim::from);
        }
        if *self == divisor {
            return 1.into();
        }
        let (mut whole, mut rest) = (Vec::new(), Vec::new());
        let divisor_terms = divisor.terms();
        for term in self.terms() {
            match divide_term(&term, &divisor_terms) {
                Some(quotient) => whole.push(Some(quotient)),
                None => rest.push(Some(term)),
            }
        }
        Self::sum(whole)
            + match Self::sum(rest) {
                rest if rest == 0 => rest,
                rest if rest.known().is_some() && divisor.known().is_some() => rest.div_floor(divisor),
                rest => Self::atom(Atom::Floor(rest, divisor)),
            }
    }

    /// The quotient by a positive divisor, rounded up.
    pub fn div_ceil(&self, divisor: impl Into<Dim>) -> Dim {
        let divisor = divisor.into();
        (self + (&divisor - 1)).div_floor(divisor)
    }

    /// The smaller of the two.
    pub fn at_most(&self, other: impl Into<Dim>) -> Dim {
        let (low, high) = self.sorted(other.into());
        if high.is_at_least(&low) { low } else { Self::atom(Atom::Min(low, high)) }
    }

    /// The larger of the two.
    pub fn at_least(&self, other: impl Into<Dim>) -> Dim {
        let (low, high) = self.sorted(other.into());
        if high.is_at_least(&low) { high } else { Self::atom(Atom::Max(low, high)) }
    }

    fn sorted(&self, other: Dim) -> (Dim, Dim) {
        if self.is_at_least(&other) { (other, self.clone()) } else { (self.clone(), other) }
    }

    /// The size that two sizes broadcast to; `None` if they never do.
    pub fn broadcast(&self, other: &Dim) -> Option<Dim> {
        match (self.known(), other.known()) {
            (_, Some(1)) => Some(self.clone()),
            (Some(1), _) => Some(other.clone()),
            (Some(a), Some(b)) => (a == b).then(|| a.into()),
            (Some(size), None) | (None, Some(size)) => Some(size.into()),
            (None, None) => {
                let members = |dim: &Dim| match dim.as_atom() {
                    Some(Atom::Broadcast(members)) => members.clone(),
                    _ => vec![dim.clone()],
                };
                let mut members = [members(self), members(other)].concat();
                members.sort_unstable();
                members.dedup();
                if members.len() == 1 { members.pop() } else { Some(Self::atom(Atom::Broadcast(members))) }
            }
        }
    }
}

fn floor_quotient(dividend: i64, divisor: i64) -> Option<i64> {
    let quotient = dividend.checked_div(divisor)?;
    Some(quotient - i64::from(dividend % divisor != 0 && (dividend < 0) != (divisor < 0)))
}

/// The exact quotient of a term by a polynomial of one term.
fn divide_term((factors, coefficient): &Term, divisor: &[Term]) -> Option<Term> {
    let [(divisor_factors, divisor)] = divisor else { return None };
    let mut factors = factors.clone();
    for factor in divisor_factors {
        factors.remove(factors.iter().position(|other| other == factor)?);
    }
    (coefficient.checked_rem(*divisor)? == 0).then(|| (factors, coefficient / divisor))
}

impl Atom {
    fn operands(&self) -> impl Iterator<Item = &Dim> {
        let (list, last): (&[Dim], _) = match self {
            Self::Symbol(_) => (&[], None),
            Self::Floor(a, b) | Self::Min(a, b) | Self::Max(a, b) => (std::slice::from_ref(a), Some(b)),
            Self::Broadcast(members) => (members, None),
        };
        list.iter().chain(last)
    }

    fn evaluate(&self, lookup: &dyn Fn(&Symbol) -> Option<i64>) -> Option<i64> {
        match self {
            Self::Symbol(symbol) => lookup(symbol),
            Self::Floor(a, b) => floor_quotient(a.evaluate(lookup)?, b.evaluate(lookup)?),
            Self::Min(a, b) => Some(a.evaluate(lookup)?.min(b.evaluate(lookup)?)),
            Self::Max(a, b) => Some(a.evaluate(lookup)?.max(b.evaluate(lookup)?)),
            Self::Broadcast(members) => {
                members.iter().try_fold(1, |size, member| if size == 1 { member.evaluate(lookup) } else { Some(size) })
            }
        }
    }

    fn lower_bound(&self) -> Option<i64> {
        match self {
            Self::Symbol(symbol) => symbol.is_size.then_some(0),
            Self::Floor(a, b) => match b.size() {
                Some(divisor) => floor_quotient(a.lower_bound()?, divisor as i64),
                None => (a.is_at_least(0) && b.is_at_least(0)).then_some(0),
            },
            Self::Min(a, b) => Some(a.lower_bound()?.min(b.lower_bound()?)),
            Self::Max(a, b) => a.lower_bound().max(b.lower_bound()),
            Self::Broadcast(_) => Some(0),
        }
    }
}

fn add(a: &Dim, b: &Dim) -> Dim {
    Dim::sum(a.terms().into_iter().chain(b.terms()).map(Some))
}

fn subtract(a: &Dim, b: &Dim) -> Dim {
    let negated = b.terms().into_iter().map(|(factors, coefficient)| Some((factors, coefficient.checked_neg()?)));
    Dim::sum(a.terms().into_iter().map(Some).chain(negated))
}

fn multiply(a: &Dim, b: &Dim) -> Dim {
    let (left, right) = (a.terms(), b.terms());
    Dim::sum(left.iter().flat_map(|a| right.iter().map(move |b| (a, b))).map(|(a, b)| {
        let mut factors = [&a.0[..], &b.0].concat();
        factors.sort_unstable();
        Some((factors, a.1.checked_mul(b.1)?))
    }))
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident $checked:ident $symbolic:ident;)*) => {$(
        impl<T: Into<Dim>> ops::$trait<T> for &Dim {
            type Output = Dim;

            #[inline]
            fn $method(self, other: T) -> Dim {
                #[inline(never)]
                fn of_dims(dim: &Dim, other: Dim) -> Dim {
                    let number = dim.known().zip(other.known()).and_then(|(a, b)| a.$checked(b));
                    number.map_or_else(|| $symbolic(dim, &other), Dim::from)
                }
                of_dims(self, other.into())
            }
        }

        impl<T: Into<Dim>> ops::$trait<T> for Dim {
            type Output = Dim;

            #[inline]
            fn $method(self, other: T) -> Dim {
                ops::$trait::$method(&self, other)
            }
        }
    )*};
}

arithmetic! {
    Add add checked_add add;
    Sub sub checked_sub subtract;
    Mul mul checked_mul multiply;
}

impl<T: Into<Dim>> iter::Sum<T> for Dim {
    fn sum<I: Iterator<Item = T>>(dims: I) -> Dim {
        dims.fold(0.into(), |total: Dim, dim| total + dim)
    }
}

impl<T: Into<Dim>> iter::Product<T> for Dim {
    fn product<I: Iterator<Item = T>>(dims: I) -> Dim {
        dims.fold(1.into(), |total: Dim, dim| total * dim)
    }
}

impl From<i64> for Dim {
    #[inline]
    fn from(value: i64) -> Self {
        Self(Repr::Known(value))
    }
}

impl From<i32> for Dim {
    #[inline]
    fn from(value: i32) -> Self {
        i64::from(value).into()
    }
}

impl From<usize> for Dim {
    #[inline]
    fn from(value: usize) -> Self {
        i64::try_from(value).unwrap_or(i64::MAX).into()
    }
}

impl From<&Dim> for Dim {
    #[inline]
    fn from(dim: &Dim) -> Self {
        dim.clone()
    }
}

impl PartialEq<i64> for Dim {
    #[inline]
    fn eq(&self, other: &i64) -> bool {
        self.known() == Some(*other)
    }
}

impl fmt::Display for Atom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Symbol(symbol) => write!(f, "{}", symbol.name.as_deref().unwrap_or("?").escape_debug()),
            Self::Floor(a, b) => write!(f, "div({a}, {b})"),
            Self::Min(a, b) => write!(f, "min({a}, {b})"),
            Self::Max(a, b) => write!(f, "max({a}, {b})"),
            Self::Broadcast(members) => {
                let mut names: Vec<String> = members.iter().map(Dim::to_string).collect();
                names.dedup();
                if let [name] = &names[..] { f.write_str(name) } else { write!(f, "({})", names.join("|")) }
            }
        }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, (factors, coefficient)) in self.terms().iter().rev().enumerate() {
            let sign = if *coefficient < 0 { "-" } else { ["", "+"][usize::from(position > 0)] };
            let scale = (coefficient.unsigned_abs() != 1 || factors.is_empty()).then(|| coefficient.unsigned_abs());
            let parts: Vec<String> =
                scale.iter().map(u64::to_string).chain(factors.iter().map(Atom::to_string)).collect();
            write!(f, "{sign}{}", parts.join("*"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn arithmetic_is_canonical() {
        let (batch, length) = (Dim::named("batch"), Dim::named("length"));
        assert_eq!((&batch * &length * 384).div_floor(&length * 32), &batch * 12);
        assert_eq!((&length * 2 + 1).div_floor(2), length);
        assert_eq!((&length + &batch).at_most(&batch), batch);
        assert_eq!((&length * 2 - 1).to_string(), "2*length-1");
        assert_ne!(batch, Dim::named("batch"));
    }

    #[test]
    fn random_expressions_keep_their_values_and_bounds() {
        let mut random = SmallRng::seed_from_u64(1);
        for _ in 0..300 {
            let symbols: Vec<(Dim, i64)> = (0..2).map(|_| (Dim::unknown(), random.random_range(0..6))).collect();
            let lookup = |symbol: &Symbol| symbols.iter().find(|(dim, _)| dim.symbol() == Some(symbol)).map(|s| s.1);
            let mut pool = symbols.clone();
            pool.extend([-2i64, 3].map(|value| (Dim::from(value), value)));
            for _ in 0..5 {
                let [(a, x), (b, y)] = [(); 2].map(|()| pool.choose(&mut random).unwrap().clone());
                let (dim, value) = match random.random_range(0..6) {
                    0 => (a + b, x + y),
                    1 => (a * b, x * y),
                    2 if y != 0 => (a.div_floor(b), (x as f64 / y as f64).floor() as i64),
                    3 => (a.at_most(b), x.min(y)),
                    4 => (a.at_least(b), x.max(y)),
                    _ => (a - b, x - y),
                };
                assert_eq!(dim.evaluate(&lookup), Some(value), "{dim}");
                assert!(dim.lower_bound().is_none_or(|bound| bound <= value), "{dim}");
                pool.push((dim, value));
            }
        }
    }
}
