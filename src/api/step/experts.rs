//! The tasks that a mixture of experts is made of, and that serve elsewhere too.

use super::Step;
use crate::api::{View, ViewMut};
use crate::spec::task::{Gather, Gating, Route};
use crate::spec::{Gate, Role, Routing, Task};

impl<'a> Step<'a> {
    /// Chooses each token's experts from its row of `logits`, into i32 `ids` and f32 `weights` of `[tokens, top]`.
    ///
    /// There may be up to 2,048 experts. Whatever the logits are, a token's ids are in range and distinct.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Routing, Step};
    /// let device = Device::auto()?;
    /// let logits = device.upload(&[0.0f32, 5.0, -1.0, 5.0], [1, 4])?;
    /// let (mut ids, mut weights) = (device.zeros(DataType::I32, [1, 2])?, device.zeros(DataType::F32, [1, 2])?);
    /// device.run_step(Step::route(&logits, Routing::softmax(2).renormalized(), &mut ids, &mut weights))?;
    /// assert_eq!(ids.read::<i32>()?, [1, 3]);
    /// assert!(weights.read::<f32>()?.iter().all(|weight| (weight - 0.5).abs() < 1e-6));
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn route(
        logits: impl Into<View<'a>>,
        routing: Routing,
        ids: impl Into<ViewMut<'a>>,
        weights: impl Into<ViewMut<'a>>,
    ) -> Self {
        Self::routing(logits.into(), None, routing, ids.into(), weights.into())
    }

    /// [`Self::route`] with DeepSeek's row of `bias`, which is added to the scores for choosing but not for weighing.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Routing, Step};
    /// let device = Device::auto()?;
    /// let (logits, bias) = (device.upload(&[1.0f32, 0.0], [1, 2])?, device.upload(&[0.0f32, 1.0], [1, 2])?);
    /// let (mut ids, mut weights) = (device.zeros(DataType::I32, [1, 1])?, device.zeros(DataType::F32, [1, 1])?);
    /// device.run_step(Step::route_with_bias(&logits, &bias, Routing::sigmoid(1), &mut ids, &mut weights))?;
    /// assert_eq!(ids.read::<i32>()?, [1]);
    /// assert!((weights.read::<f32>()?[0] - 0.5).abs() < 1e-6);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn route_with_bias(
        logits: impl Into<View<'a>>,
        bias: impl Into<View<'a>>,
        routing: Routing,
        ids: impl Into<ViewMut<'a>>,
        weights: impl Into<ViewMut<'a>>,
    ) -> Self {
        Self::routing(logits.into(), Some(bias.into()), routing, ids.into(), weights.into())
    }

    pub(crate) fn routing(
        logits: View<'a>,
        bias: Option<View<'a>>,
        routing: Routing,
        ids: ViewMut<'a>,
        weights: ViewMut<'a>,
    ) -> Self {
        let (experts, bias_type) = (logits.shape().columns, bias.as_ref().map(View::data_type));
        let task = Task::Route(Route { experts, logits: logits.data_type(), bias: bias_type, routing });
        let operands =
            [(Role::Input, logits), (Role::Output, ids.lent()), (Role::OutputShares, weights.lent())];
        Self::task(task, operands.into_iter().chain(bias.map(|bias| (Role::Bias, bias))))
    }

    /// Copies to each row of `y` the row of `x` that `rows` names, as an embedding's lookup does.
    ///
    /// `x` and `y` are one matrix each, of one type. `rows` is i32, as a row or a column. A negative number gives
    /// zeros. So does one past `x`, and the run or the next read then returns an error, as for [`Sizes`](crate::Sizes).
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Step};
    /// let device = Device::auto()?;
    /// let (x, rows) = (device.upload(&[1.0f32, 2.0], [2, 1])?, device.upload(&[1, -1, 0], [1, 3])?);
    /// let mut y = device.zeros(DataType::F32, [3, 1])?;
    /// device.run_step(Step::gather_rows(&x, &rows, &mut y))?;
    /// assert_eq!(y.read::<f32>()?, [2.0, 0.0, 1.0]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn gather_rows(x: impl Into<View<'a>>, rows: impl Into<View<'a>>, y: impl Into<ViewMut<'a>>) -> Self {
        let (x, rows, y) = (x.into(), rows.into().into_column(), y.into().lent());
        let task = Task::Gather(Gather { columns: x.shape().columns, data_type: x.data_type() });
        Self::task(task, [(Role::Output, y), (Role::Input, x), (Role::Rows, rows)])
    }

    /// Applies a [`Gate`] to `gates` and `ups` of one type and of `y`'s shape, which two products have made.
    ///
    /// Where one matrix holds the weights of both, [`Gemm::gated`](crate::Gemm::gated) is faster.
    ///
    /// ```
    /// # use warpweft::{Activation, DataType, Device, Gate, Step};
    /// let device = Device::auto()?;
    /// let (gates, ups) = (device.upload(&[2.0f32, -2.0], [1, 2])?, device.upload(&[3.0f32, 4.0], [1, 2])?);
    /// let mut y = device.zeros(DataType::F32, [1, 2])?;
    /// device.run_step(Step::gate(&gates, &ups, Gate::new(Activation::Relu), &mut y))?;
    /// assert_eq!(y.read::<f32>()?, [6.0, 0.0]);
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn gate(
        gates: impl Into<View<'a>>,
        ups: impl Into<View<'a>>,
        gate: Gate,
        y: impl Into<ViewMut<'a>>,
    ) -> Self {
        Self::gating(gates.into(), Some(ups.into()), gate.apart(), y.into().lent())
    }

    /// Without `ups`, the gate is interleaved. `y` was lent for writing.
    pub(in crate::api) fn gating(input: View<'a>, ups: Option<View<'a>>, gate: Gate, y: View<'a>) -> Self {
        let task =
            Gating { columns: y.shape().columns, input: input.data_type(), output: y.data_type(), gate };
        let operands = [(Role::Output, y), (Role::Input, input)];
        Self::task(Task::Gating(task), operands.into_iter().chain(ups.map(|ups| (Role::Ups, ups))))
    }
}
