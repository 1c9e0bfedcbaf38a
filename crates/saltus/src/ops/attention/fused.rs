//! The one attention operator.

use saltus_kernels::attention::{self as kernel, Extent, Scoring, Undefined, Window};
use smallvec::{SmallVec, smallvec};

use super::cache;
use super::heads::{BY_POSITION, accept_rows, broadcast_to, four_axes};
use crate::ops::prelude::*;

/// `softmax(cap(scale · query · keyᵀ) + mask) · value` for each head, in `float32`.
///
/// Inputs are `[batch, heads, positions, depth]`, in the slots that the associated constants name. Batches, heads and
/// queries broadcast. If there are fewer heads of keys and values than of queries, neighbouring queries share them.
/// With a [`Cache`], outputs 1 and 2 are all the keys and values.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Attention {
    /// Multiplies the products; by default, one over the square root of the depth.
    pub scale: Option<f32>,
    /// Bounds the scores as `cap · tanh(score / cap)`.
    pub cap: Option<f32>,
    /// The keys that a query may see, relative to its position.
    pub window: Window,
    /// The result of a query that has no weights.
    pub undefined: Undefined,
    /// How the keys and values join earlier ones, which also decides the position of the first query.
    pub cache: Cache,
}

/// How the keys and values of an [`Attention`] join earlier ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cache {
    /// They are all that there is. The first query is at position 0, or with lengths, the last is at the last key.
    #[default]
    None,
    /// They follow the past, and the first query is at the first of them.
    Appended,
    /// In each batch entry they start at `max(length - queries, 0)`, as does the first query, and zeros follow.
    /// The past, if there is one, may be padded. The result is as long as it, or as the capacity if that is more.
    Placed,
}

impl Attention {
    /// The slot of the queries.
    pub const QUERY: usize = 0;
    /// The slot of the keys.
    pub const KEY: usize = 1;
    /// The slot of the values.
    pub const VALUE: usize = 2;
    /// The slot of an optional bias that broadcasts to `[batch, heads, queries, keys]`. Keys past its end are masked out.
    pub const MASK: usize = 3;
    /// The slot of the earlier keys.
    pub const PAST_KEY: usize = 4;
    /// The slot of the earlier values.
    pub const PAST_VALUE: usize = 5;
    /// The slot of an optional `int64` for each batch entry: how many of its keys are not padding.
    pub const LENGTHS: usize = 6;
    /// The slot of an optional score for each head, or one for all, of one more key whose value is zero.
    pub const SINKS: usize = 7;
    /// The slot of the one integer that [`Cache::Placed`] needs: the least number of entries in the cache.
    pub const CAPACITY: usize = 8;

    /// The factor of the products at this depth.
    pub fn scale_at(&self, depth: usize) -> f32 {
        self.scale.unwrap_or_else(|| (depth.max(1) as f32).sqrt().recip())
    }

    fn check_slots(&self, inputs: Facts) -> Result<()> {
        for fact in [0, 1, 2, 3, 4, 5, Self::SINKS].into_iter().filter_map(|slot| inputs.optional(slot)) {
            ensure!(fact.dtype == DType::F32 || fact.dtype.is_half(), Type, "attention cannot take {fact}");
        }
        let has = |slot| inputs.optional(slot).is_some();
        let fits = match self.cache {
            Cache::None => !has(Self::PAST_KEY),
            Cache::Appended => has(Self::PAST_KEY) && !has(Self::LENGTHS),
            Cache::Placed => has(Self::LENGTHS) && has(Self::CAPACITY),
        };
        ensure!(has(Self::PAST_KEY) == has(Self::PAST_VALUE), InvalidModel, "past keys and values go together");
        ensure!(fits, InvalidModel, "the past keys and the lengths that are given do not go together");
        Ok(())
    }

    /// The shapes of all the keys and of all the values.
    fn memory(&self, inputs: Facts) -> Result<[[Dim; 4]; 2]> {
        let joined = |slot, past_slot, name| {
            let mut shape = four_axes(inputs.get(slot)?, name)?;
            let mut past_len = Dim::from(0);
            if let Some(past) = inputs.optional(past_slot) {
                let misfit =
                    || error!(Shape, "{name} of {:?} cannot follow past ones of {past}", inputs.optional(slot));
                let past = four_axes(past, "past keys and values")?;
                for axis in [0, 1, 3] {
                    shape[axis] = unify(&shape[axis], &past[axis]).ok_or_else(misfit)?;
                }
                past_len = past[2].clone();
            }
            shape[2] = match self.cache {
                Cache::None | Cache::Appended => past_len + &shape[2],
                Cache::Placed => match inputs.get(Self::CAPACITY)?.ints().as_deref() {
                    Some([capacity]) => past_len.at_least(capacity),
                    _ => Dim::unknown(),
                },
            };
            Ok::<_, Error>(shape)
        };
        Ok([joined(Self::KEY, Self::PAST_KEY, "keys")?, joined(Self::VALUE, Self::PAST_VALUE, "values")?])
    }

    /// The real keys of each batch entry, and its first query's position.
    fn extents(&self, call: &Call, keys: usize, queries: usize) -> Result<SmallVec<[Extent; 4]>> {
        let Some(lengths) = call.optional(Self::LENGTHS) else {
            let past_len = call.optional(Self::PAST_KEY).map_or(0, |past| past.shape()[2]);
            return Ok(smallvec![Extent { keys, first_query: past_len as i64 }]);
        };
        let extent = |&length: &i64| {
            ensure!((0..=keys as i64).contains(&length), Value, "a length of {length} is out of range for {keys} keys");
            let first_query = length - queries as i64;
            let first_query = if self.cache == Cache::Placed { first_query.max(0) } else { first_query };
            Ok(Extent { keys: length as usize, first_query })
        };
        lengths.as_slice()?.iter().map(extent).collect()
    }

    fn attend(&self, call: &mut Call, rounds: bool) -> Result<()> {
        let (cpu, output, keys) = (call.cpu(), call.output(0)?.typed::<f32>()?, self.key_count(call)?);
        let (query, &[batch, heads, queries, _]) = (call.input(Self::QUERY)?, output.shape()) else {
            bail!(Internal, "attention gives a result of rank 4");
        };
        let (depth, extents) = (query.shape()[3], self.extents(call, keys, queries)?);
        let mask = call.optional(Self::MASK).map(|mask| spread_over_keys(call, mask, keys)).transpose()?;
        let mask = mask.as_ref().map(|mask| {
            let view = mask.view();
            broadcast_to(view.typed()?, [batch, heads, queries, view.shape().last().copied().unwrap_or(1).min(keys)])
        });
        let sinks = call.optional(Self::SINKS).map(|sinks| sinks.as_slice::<f32>()).transpose()?;
        let sinks: Option<Vec<f32>> = sinks.map(|sinks| sinks.iter().copied().cycle().take(heads).collect());
        let attention = kernel::Attention {
            scoring: Scoring {
                scale: self.scale_at(depth),
                cap: self.cap,
                window: self.window,
                undefined: self.undefined,
            },
            query: broadcast_to(query.typed()?, [batch, heads, queries, depth])?,
            mask: mask.transpose()?,
            extents: &extents,
            sinks: sinks.as_deref(),
            rounds,
        };
        match self.cache {
            Cache::None => cache::attend(cpu, &attention, [call.input(Self::KEY)?, call.input(Self::VALUE)?], output),
            Cache::Appended | Cache::Placed => cache::extend_and_attend(call, &attention, keys, output),
        }
    }

    /// The number of keys, earlier ones included.
    fn key_count(&self, call: &Call) -> Result<usize> {
        let past_len = call.optional(Self::PAST_KEY).map_or(0, |past| past.shape()[2]);
        let count = match self.cache {
            Cache::None | Cache::Appended => (past_len + call.input(Self::KEY)?.shape()[2]) as i64,
            Cache::Placed => call.slice::<i64>(Self::CAPACITY)?.iter().copied().fold(past_len as i64, i64::max),
        };
        ensure!(i32::try_from(count).is_ok(), Limit, "{count} keys are past the limit of {}", i32::MAX);
        Ok(count as usize)
    }
}

impl Op for Attention {
    fn name(&self) -> &str {
        "Attention"
    }

    fn infer(&self, inputs: Facts) -> Result<Vec<Fact>> {
        self.check_slots(inputs)?;
        let (query, [key, value]) = (four_axes(inputs.get(Self::QUERY)?, "queries")?, self.memory(inputs)?);
        let misfit = || error!(Shape, "queries {query:?}, keys {key:?} and values {value:?} do not fit together");
        unify(&query[3], &key[3]).and(unify(&key[2], &value[2])).ok_or_else(misfit)?;
        let mut shape = Shape::from(&query[..3]);
        if let Some(mask) = inputs.optional(Self::MASK).and_then(Fact::shape) {
            let is_longer = |width: &Dim| width.size().zip(key[2].size()).is_some_and(|(a, b)| a > b.max(1));
            let fits = mask.len() <= 4 && !mask.last().is_some_and(is_longer);
            let leading = broadcast(&shape, &mask[..mask.len().saturating_sub(1)]).ok().filter(|_| fits);
            shape = leading.ok_or_else(|| error!(Shape, "a mask of {mask:?} does not fit {query:?} and {key:?}"))?;
        }
        let shared = broadcast(&key[..2], &value[..2]).map_err(|_| misfit())?;
        shape[0] = shape[0].broadcast(&shared[0]).ok_or_else(misfit)?;
        shape[1] = match (shape[1].size(), shared[1].size()) {
            (Some(1), _) => shared[1].clone(),
            (Some(heads), Some(groups)) if !heads.is_multiple_of(groups) => return Err(misfit()),
            (None, groups) if groups != Some(1) && shape[1] != shared[1] => Dim::unknown(),
            _ => shape[1].clone(),
        };
        for (slot, axis, name) in [(Self::LENGTHS, 0, "lengths"), (Self::SINKS, 1, "sinks")] {
            let counts = inputs.optional(slot).and_then(Fact::len).zip(shape[axis].size());
            let wrong = counts.filter(|&(len, size)| len != 1 && len != size);
            ensure!(wrong.is_none(), Shape, "{:?} {name} do not fit queries of {query:?}", inputs.optional(slot));
        }
        shape.push(value[3].clone());
        let mut outputs = vec![Fact::new(inputs.get(Self::QUERY)?.dtype, shape)];
        if self.cache != Cache::None {
            outputs.push(Fact::new(inputs.get(Self::KEY)?.dtype, key));
            outputs.push(Fact::new(inputs.get(Self::VALUE)?.dtype, value));
        }
        Ok(outputs)
    }

    fn prepare(&self, _inputs: Facts, prepare: &Prepare) -> Result<Option<Prepared>> {
        Ok((prepare.precision == Precision::Fast).then(|| Prepared::new(Rounding(*self), [])))
    }

    fn flops(&self, inputs: Facts, outputs: &[Fact]) -> u64 {
        let size = |fact: Option<&Fact>, axis| fact.and_then(|fact| fact.size(axis)).unwrap_or(0) as u64;
        let (output, key) = (outputs.first(), outputs.get(1).or(inputs.optional(Self::KEY)));
        let factors = [size(output, 0), size(output, 1), size(output, 2), size(key, 2), size(key, 3) + size(output, 3)];
        factors.into_iter().fold(2, u64::saturating_mul)
    }
}

impl Kernel for Attention {
    fn arrange(&self, arrangement: &mut Arrangement) {
        (Self::QUERY..=Self::PAST_VALUE).for_each(|slot| accept_rows(arrangement, slot));
        arrangement.output_order(0, &BY_POSITION);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        self.attend(call, false)
    }

    fn supplies(&self, output: usize) -> bool {
        output > 0
    }
}

/// An attention whose products may run in `i16`.
struct Rounding(Attention);

impl Kernel for Rounding {
    fn arrange(&self, arrangement: &mut Arrangement) {
        self.0.arrange(arrangement);
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        self.0.attend(call, true)
    }

    fn supplies(&self, output: usize) -> bool {
        self.0.supplies(output)
    }

    fn describe(&self) -> String {
        "int16 where it gains".into()
    }
}

/// A mask as it is, or a copy of it.
enum Mask<'a> {
    Given(TensorView<'a>),
    Spread(Tensor),
}

impl Mask<'_> {
    fn view(&self) -> TensorView<'_> {
        match self {
            Self::Given(view) => view.clone(),
            Self::Spread(tensor) => tensor.view(),
        }
    }
}

/// Gives a mask with one column a column for each key.
fn spread_over_keys<'a>(call: &Call, mask: TensorView<'a>, keys: usize) -> Result<Mask<'a>> {
    let mut shape = Dims::from_slice(mask.shape());
    if shape.pop().is_some_and(|width| width != 1) || keys <= 1 {
        return Ok(Mask::Given(mask));
    }
    shape.push(keys);
    let mask = call.context.keep(&mask)?;
    let repeated = mask.relaid(mask.layout().broadcast(&shape).expect("one column broadcasts"));
    let copy = |target: TensorMut| call.context.copy(&repeated.view(), target);
    Ok(Mask::Spread(call.context.build(mask.dtype(), Layout::contiguous(&shape), copy)?))
}
