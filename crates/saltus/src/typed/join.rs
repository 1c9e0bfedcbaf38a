//! Joining tensors, and taking them apart.

use saltus_kernels::Dims;
use smallvec::SmallVec;

use super::device::whole_cpu;
use super::eager::Eager;
use super::shape::counts::{self, require};
use super::{Device, Dim, Dyn, HasAxis, Inserted, Joins, NewAxis, PadMode, Shape, SizeAt, Tensor, With, Without};
use crate::ops::index::Pad;
use crate::ops::shape::Concat;
use crate::{Element, Input, Result};

/// Tensors that lie side by side along axis `A` of `S`.
type Parts<S, const A: i64, E, D> = Vec<Tensor<With<S, A, Dyn>, E, D>>;

impl<S: Shape, E: Element> Tensor<S, E> {
    /// Stacks `rows`, which must have the same sizes, into a variable-length tensor.
    /// If there are none, the sizes that `S` leaves open are 0.
    pub fn pack(rows: &[Self]) -> Result<Tensor<Inserted<S, 0, Dyn>, E>>
    where
        S: NewAxis<0>,
    {
        Self::pack_on(&rows.first().map_or_else(whole_cpu, |row| *row.device()), rows)
    }
}

impl<S: Shape, E: Element, D: Device> Tensor<S, E, D> {
    /// [`Tensor::pack`] on any device, which an empty list does not name.
    pub fn pack_on(device: &D, rows: &[Self]) -> Result<Tensor<Inserted<S, 0, Dyn>, E, D>>
    where
        S: NewAxis<0>,
    {
        Ok(Tensor::trusting(Self::packed(Eager::new("pack", device), rows)?, device.clone()))
    }

    fn packed(eager: Eager, rows: &[Self]) -> Result<crate::Tensor> {
        let rows: SmallVec<[_; 8]> = rows.iter().map(Self::untyped).collect();
        match rows.first() {
            Some(first) => eager.pack(E::DTYPE, first.shape(), &rows),
            None => eager.pack(E::DTYPE, &S::SIZES.iter().map(|size| size.fixed().unwrap_or(0)).collect::<Dims>(), &[]),
        }
    }

    /// The entries of the first axis, as views.
    pub fn unpack(&self) -> Vec<Tensor<Without<S, 0>, E, D>>
    where
        S: HasAxis<0>,
    {
        (0..self.size::<0>()).map(|row| self.viewed(self.raw.layout.select(0, row))).collect()
    }

    /// Stacks one or more tensors of the same sizes along a new axis, which is axis `A` of the result.
    pub fn stack<const A: i64>(parts: &[Self]) -> Result<Tensor<Inserted<S, A, Dyn>, E, D>>
    where
        S: NewAxis<A>,
    {
        let Some(first) = parts.first() else { bail!(Shape, "stack: there are no tensors") };
        let packed = Self::packed(first.eager("stack"), parts)?;
        let axes: Dims = (1..=S::INDEX).chain([0]).chain(S::INDEX + 1..packed.rank()).collect();
        Ok(first.result(packed.relaid(packed.layout.permute(&axes))))
    }

    /// This tensor and then `other` along axis `A`, whose new dimension the caller names: `concat::<0, Const<5>, _>`,
    /// or `concat::<0, Dyn, _>`. Constant sizes that do not add up fail the build.
    pub fn concat<const A: i64, N: Dim, T: Joins<S, A>>(
        &self,
        other: &Tensor<T, E, D>,
    ) -> Result<Tensor<With<S, A, N>, E, D>>
    where
        S: HasAxis<A>,
    {
        require!(counts::concat(<SizeAt<S, A>>::SIZE, <SizeAt<T, A>>::SIZE, N::SIZE));
        let joined = self.eager("concat").run(&Concat { axis: A }, vec![self.into(), other.into()])?;
        let (own, others, total) = (self.raw.shape(), other.raw.shape(), N::SIZE);
        let fits = N::from_size(joined.shape()[S::INDEX]).is_some();
        ensure!(fits, Shape, "concat: shapes {own:?} and {others:?} do not make {total:?} along axis {A}");
        Ok(self.result(joined))
    }

    /// Concatenates one or more tensors along axis `A`.
    #[doc(alias = "cat")]
    pub fn concat_all<const A: i64>(parts: &[Self]) -> Result<Tensor<With<S, A, Dyn>, E, D>>
    where
        S: HasAxis<A>,
    {
        let Some(first) = parts.first() else { bail!(Shape, "concat_all: there are no tensors") };
        Ok(first.result(first.eager("concat_all").run(&Concat { axis: A }, parts.iter().map(Input::from).collect())?))
    }

    /// Cuts axis `A` into views of these `lengths`, which must add up to its size.
    pub fn split<const A: i64>(&self, lengths: &[usize]) -> Result<Parts<S, A, E, D>>
    where
        S: HasAxis<A>,
    {
        let total = lengths.iter().try_fold(0usize, |total, &len| total.checked_add(len));
        let shape = self.raw.shape();
        ensure!(total == Some(self.size::<A>()), Shape, "split: {lengths:?} do not add up to axis {A} of {shape:?}");
        let mut end = 0;
        let part = |&len: &usize| {
            end += len;
            self.viewed(self.raw.layout.narrow(S::INDEX, end - len, len))
        };
        Ok(lengths.iter().map(part).collect())
    }

    /// Adds entries that hold `value` before and after those of axis `A`.
    pub fn pad<const A: i64>(&self, before: usize, after: usize, value: E) -> Result<Tensor<With<S, A, Dyn>, E, D>>
    where
        S: HasAxis<A>,
    {
        let value = crate::Tensor::scalar(value);
        Ok(self.result(pad(self.eager("pad"), &self.raw, A, [before, after], PadMode::Constant, Some(&value))?))
    }

    /// Adds entries before and after those of axis `A`, which `mode` fills.
    pub fn pad_with<const A: i64>(
        &self,
        before: usize,
        after: usize,
        mode: PadMode,
    ) -> Result<Tensor<With<S, A, Dyn>, E, D>>
    where
        S: HasAxis<A>,
    {
        Ok(self.result(pad(self.eager("pad_with"), &self.raw, A, [before, after], mode, None)?))
    }
}

fn pad(
    eager: Eager,
    x: &crate::Tensor,
    axis: i64,
    amounts: [usize; 2],
    mode: PadMode,
    value: Option<&crate::Tensor>,
) -> Result<crate::Tensor> {
    let amounts = crate::Tensor::vector(amounts.map(|amount| i64::try_from(amount).unwrap_or(i64::MAX)));
    let inputs =
        vec![Some(x.into()), Some(amounts.into()), value.map(Into::into), Some(crate::Tensor::vector([axis]).into())];
    Ok(eager.run_all(&Pad { mode }, inputs)?.swap_remove(0))
}
