//! Matrix products and convolutions, which are all one [`Product`] with several ways to compute it.

mod conv;
mod cublas;
mod cudnn;
mod cudnn_calls;
mod library;
mod matmul;
mod methods;
mod tuning;

use saltus::ops::linalg::Combine;
use saltus::ops::math::Activation;
use saltus::{Result, TensorView};

pub use conv::select as select_conv;
pub use matmul::select as select_matmul;
#[cfg(test)]
pub use methods::{TILES, depthwise_source, finish_source, skinny_source};

use super::window::Window;
use crate::source::{Curve, Divisor, Floats, LANES, Map, Matrix};

shared_struct! {
    /// What becomes of each sum.
    #[derive(Default)]
    pub struct Epilogue {
        alpha: f32,
        bias: Floats,
        curve: Curve,
        /// Absent if its data is null.
        residual: Matrix,
        /// Whether the residual joins after the activation.
        joins_after: bool,
        /// Whether it joins by multiplication.
        multiplies: bool,
        output: Matrix,
    }
}

impl Epilogue {
    fn new(
        bias: Option<&TensorView>,
        activation: Activation,
        residual: Option<(Combine, Matrix)>,
        output: Matrix,
    ) -> Self {
        let (combine, residual) = residual.unwrap_or((Combine::AddBefore, Matrix::default()));
        let (joins_after, multiplies) = (combine != Combine::AddBefore, combine == Combine::MultiplyAfter);
        Self { alpha: 1.0, bias: Floats::of(bias), curve: activation.into(), residual, joins_after, multiplies, output }
    }

    /// Stores sums as they are.
    fn plain(output: Matrix) -> Self {
        Self { alpha: 1.0, output, ..Self::default() }
    }

    fn has_lanes(&self) -> bool {
        self.bias.has_lanes(0) && self.residual.has_lanes() && self.output.has_lanes()
    }

    /// Whether the residual is added straight after the bias.
    fn adds_first(&self) -> bool {
        let commutes = !self.joins_after || self.curve.kind == Curve::IDENTITY;
        !self.residual.data.is_null() && !self.multiplies && commutes
    }

    /// What is left once a library has scaled, added the bias, and done what the flags say.
    fn remainder(&self, has_joined: bool, has_activated: bool) -> Option<Self> {
        let residual = if has_joined { Matrix::default() } else { self.residual };
        let curve = if has_activated { Curve::default() } else { self.curve };
        let rest = Self { alpha: 1.0, bias: Floats::default(), residual, curve, ..*self };
        (!residual.data.is_null() || curve.kind != Curve::IDENTITY).then_some(rest)
    }
}

shared_struct! {
    /// `batches` products of a left matrix, `rows` by `depth`, and the transpose of a right one, `columns` by `depth`.
    ///
    /// A row on the left is what `window` covers of an image: the channels of each tap in turn.
    pub struct Product {
        batches: u32,
        rows: u32,
        columns: u32,
        depth: u32,
        left: Matrix,
        window: Window,
        channels: Divisor,
        right: Floats,
        right_stride: u32,
        right_batches: Map,
        /// Whether the batches are a convolution's groups, which lie side by side, and not one below another.
        is_grouped: bool,
        /// Whether columns go through the epilogue [`LANES`] at a time.
        stores_lanes: bool,
        /// The steps along the depth that one block takes, and the distance between the sums of such blocks.
        steps: u32,
        part_stride: u32,
        epilogue: Epilogue,
    }
}

impl Product {
    /// One product of matrices whose rows are runs of `depth` elements.
    fn new(left: Matrix, right: Floats, [rows, columns, depth]: [u32; 3], epilogue: Epilogue) -> Result<Self> {
        Ok(Self {
            batches: 1,
            rows,
            columns,
            depth,
            left,
            window: Window::point()?,
            channels: Divisor::new(depth as usize)?,
            right,
            right_stride: depth,
            right_batches: Map::default(),
            is_grouped: false,
            stores_lanes: columns.is_multiple_of(LANES as u32) && epilogue.has_lanes(),
            steps: 0,
            part_stride: 0,
            epilogue,
        })
    }

    /// Whether both operands can be read [`LANES`] at a time.
    fn loads_lanes(&self) -> bool {
        self.channels.value.is_multiple_of(LANES as u32)
            && self.left.has_lanes()
            && self.window.has_lanes()
            && self.right_batches.all_strides().chain([self.right_stride]).all(|stride| self.right.has_lanes(stride))
    }

    /// The rows and the columns of the whole output.
    fn extent(&self) -> [usize; 2] {
        let [batches, rows, columns] = [self.batches, self.rows, self.columns].map(|size| size as usize);
        if self.is_grouped { [rows, batches * columns] } else { [batches * rows, columns] }
    }
}

/// The parts of an epilogue, for plans.
fn describe(activation: Activation, residual: Option<Combine>) -> String {
    let activation = (activation != Activation::Identity).then(|| format!("{activation:?}"));
    activation.into_iter().chain(residual.map(|combine| format!("{combine:?}"))).collect::<Vec<_>>().join(", ")
}
