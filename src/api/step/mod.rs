//! One piece of work with its operands: a product, or a task.

mod attention;
mod experts;
mod tokens;

pub use self::attention::{Attention, Lengths};
use super::{Gemm, View, ViewMut};
use crate::base::Scaling;
use crate::spec::task::{Norm, Quantize, Rope};
use crate::spec::{Pairing, Role, Task};

/// A task with its operands, or any product, for [`Device::run_step`](crate::Device::run_step) or a
/// [`Sequence`](crate::Sequence).
///
/// A task works on the rows of a batch of row-major matrices, which may be slices of wider ones. Floats
/// are f16, bf16 or f32 in any mix, and are computed in f32.
#[derive(Debug)]
#[must_use = "a Step does nothing until a device or a sequence runs it"]
pub struct Step<'a>(Kind<'a>);

#[derive(Debug)]
enum Kind<'a> {
    Product(Vec<Gemm<'a>>),
    /// The views in written roles were lent for writing.
    Task(Task, Vec<(Role, View<'a>)>),
}

/// A [`Step`] that stays its owner's.
#[derive(Clone, Copy)]
pub(crate) enum StepRef<'s, 'a> {
    Product(&'s [Gemm<'a>]),
    Task(&'s Task, &'s [(Role, View<'a>)]),
}

impl<'a> StepRef<'_, 'a> {
    /// The views of all that it may read or write.
    pub(super) fn views(self) -> Vec<(Role, View<'a>)> {
        match self {
            Self::Product(groups) => {
                groups.iter().flat_map(|gemm| gemm.operands(gemm.spec.b.weights)).collect()
            }
            Self::Task(_, views) => views.to_vec(),
        }
    }
}

impl<'a> Step<'a> {
    /// RMSNorm: `y = x / sqrt(mean(x^2) + epsilon) * gains` along each row.
    ///
    /// `gains` is one row, for each matrix or for all.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Step};
    /// let device = Device::auto()?;
    /// let (x, gains) = (device.upload(&[2.0f32, -2.0], [1, 2])?, device.upload(&[1.0f32, 3.0], [1, 2])?);
    /// let mut y = device.zeros(DataType::F32, [1, 2])?;
    /// device.run_step(Step::rms_norm(&x, &gains, 1e-6, &mut y))?;
    /// assert!((y.read::<f32>()?[1] + 3.0).abs() < 1e-5);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn rms_norm(
        x: impl Into<View<'a>>,
        gains: impl Into<View<'a>>,
        epsilon: f32,
        y: impl Into<ViewMut<'a>>,
    ) -> Self {
        Self::norm(x.into(), None, gains.into(), epsilon, y.into())
    }

    /// Adds `x` to `residual` in place, and takes [`Self::rms_norm`] of the sum as it is stored there.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Step};
    /// let device = Device::auto()?;
    /// let (ones, mut stream) = (device.upload(&[1.0f32; 2], [1, 2])?, device.upload(&[1.0f32, -3.0], [1, 2])?);
    /// let mut y = device.zeros(DataType::BF16, [1, 2])?;
    /// device.run_step(Step::add_rms_norm(&ones, &mut stream, &ones, 1e-6, &mut y))?;
    /// assert_eq!(stream.read::<f32>()?, [2.0, -2.0]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn add_rms_norm(
        x: impl Into<View<'a>>,
        residual: impl Into<ViewMut<'a>>,
        gains: impl Into<View<'a>>,
        epsilon: f32,
        y: impl Into<ViewMut<'a>>,
    ) -> Self {
        Self::norm(x.into(), Some(residual.into()), gains.into(), epsilon, y.into())
    }

    fn norm(
        x: View<'a>,
        residual: Option<ViewMut<'a>>,
        gains: View<'a>,
        epsilon: f32,
        y: ViewMut<'a>,
    ) -> Self {
        let task = Norm {
            columns: x.shape().columns,
            input: x.data_type(),
            residual: residual.as_ref().map(ViewMut::data_type),
            gains: gains.data_type(),
            output: y.data_type(),
            epsilon,
        };
        let mut operands = vec![(Role::Input, x), (Role::Gains, gains), (Role::Output, y.lent())];
        operands.extend(residual.map(|residual| (Role::Residual, residual.lent())));
        Self::task(Task::Norm(task), operands)
    }

    /// Rotary embedding, in place: turns each pair `(u, v)` of a row to `(u cos t - v sin t, u sin t + v cos t)`,
    /// where `t` is the f32 product of the row's position and the pair's frequency.
    ///
    /// `x` is `[heads, tokens, size]`, as [`View::split_heads`] gives it. `frequencies` is f32 `[1, P]`, and columns
    /// from `2P` on stay as they are. `positions` has an i32 for each token, as a row or a column. Each of the two
    /// has a matrix for each head or one for all.
    ///
    /// ```
    /// # use warpweft::{Device, Pairing, Step};
    /// let device = Device::auto()?;
    /// let mut queries = device.upload(&[1.0f32, 0.0, 0.0, 1.0], [1, 4])?;
    /// let (frequencies, positions) = (device.upload(&[0.25f32], [1, 1])?, device.upload(&[2], [1, 1])?);
    /// let heads = queries.view_mut().split_heads(2)?;
    /// device.run_step(Step::rope(heads, &frequencies, &positions, Pairing::Halves))?;
    /// assert!((queries.read::<f32>()?[1] - 0.5f32.sin()).abs() < 1e-5);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn rope(
        x: impl Into<ViewMut<'a>>,
        frequencies: impl Into<View<'a>>,
        positions: impl Into<View<'a>>,
        pairing: Pairing,
    ) -> Self {
        let (x, frequencies, positions) = (x.into(), frequencies.into(), positions.into().into_column());
        let (columns, pairs) = (x.shape().columns, frequencies.shape().columns);
        let task = Task::Rope(Rope { columns, data_type: x.data_type(), pairs, pairing });
        let operands =
            [(Role::Output, x.lent()), (Role::Frequencies, frequencies), (Role::Positions, positions)];
        Self::task(task, operands)
    }

    /// Quantises floats `x` to `codes` of s4, e4m3 or e5m2 in the same shape, with f32 `scales` in either layout.
    ///
    /// `scaling` is [`Scaling::PER_LINE`] or, for fp8, `Scaling::blocks(1, 128)`. A block's scale is its largest
    /// magnitude over the largest code (7, 448 or 57,344), and its codes are the nearest to its values over that.
    /// A block that is not finite gets the scale NaN, and like a block of zeros it gets codes of 0. An s4
    /// row of odd length also clears the rest of its last byte.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Scaling, Step};
    /// let device = Device::auto()?;
    /// let (x, scaling) = (device.upload(&[896.0f32; 256], [1, 256])?, Scaling::blocks(1, 128));
    /// let mut codes = device.zeros(DataType::E4M3, x.shape())?;
    /// let mut scales = device.zeros(DataType::F32, scaling.shape(x.shape()))?;
    /// device.run_step(Step::quantize_rows(&x, &mut codes, &mut scales, scaling))?;
    /// assert!(scales.read::<f32>()?.iter().all(|scale| (scale - 2.0).abs() < 1e-6));
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn quantize_rows(
        x: impl Into<View<'a>>,
        codes: impl Into<ViewMut<'a>>,
        scales: impl Into<ViewMut<'a>>,
        scaling: Scaling,
    ) -> Self {
        let (x, codes, scales) = (x.into(), codes.into().lent(), scales.into().lent());
        let task =
            Quantize { columns: x.shape().columns, input: x.data_type(), codes: codes.data_type(), scaling };
        let operands = [(Role::Input, x), (Role::Output, codes), (Role::OutputScales, scales)];
        Self::task(Task::Quantize(task), operands)
    }

    /// The first operand sets the batch and the rows. Those in written roles must have been lent for writing.
    pub(crate) fn task(task: Task, operands: impl IntoIterator<Item = (Role, View<'a>)>) -> Self {
        Self(Kind::Task(task, operands.into_iter().collect()))
    }

    pub(crate) fn borrowed(&self) -> StepRef<'_, 'a> {
        match &self.0 {
            Kind::Product(groups) => StepRef::Product(groups),
            Kind::Task(task, operands) => StepRef::Task(task, operands),
        }
    }
}

impl<'a> From<Gemm<'a>> for Step<'a> {
    fn from(gemm: Gemm<'a>) -> Self {
        vec![gemm].into()
    }
}

impl<'a> From<Vec<Gemm<'a>>> for Step<'a> {
    /// One grouped launch.
    fn from(groups: Vec<Gemm<'a>>) -> Self {
        Self(Kind::Product(groups))
    }
}
