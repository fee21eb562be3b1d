//! A mixture-of-experts layer.

mod experts;
mod planning;
mod slots;
mod steps;

pub use self::experts::{Experts, Projection};
pub(crate) use self::experts::{Rise, Stack};
pub(crate) use self::slots::{INPUT_CODES, INPUT_SCALING};
use crate::api::{Device, Steps, View, ViewMut};
use crate::base::{DataType, Layout, Result, Shape, ensure};
use crate::spec::Routing;
use crate::spec::task::{Described, Route};

/// A mixture-of-experts layer with its operands: each token of `x` `[T, H]` goes through the experts that are chosen
/// for it, and the weighted sum of their outputs goes to `y` `[T, H]`. Nothing is read back.
///
/// [`Device::run_moe`] runs one. To run many, plan a [`Sequence`](crate::Sequence) with [`Steps::moe`] once, for the
/// most tokens. It then takes fewer, and the weights of any layer that has the same shapes and formats.
///
/// `x` is row-major f16, bf16 or f32, and what passes between the products has its type. `y` has any of the three. A
/// token's terms are added in f32 in the order of its slots, so a run always gives the same bits.
///
/// ```
/// # use warpweft::{Activation, DataType, Device, Experts, Moe, Routing};
/// let device = Device::auto()?;
/// let (up, down) = (device.upload(&[1.0f32, 1.0], [2, 1, 1])?, device.upload(&[10.0f32, 20.0], [2, 1, 1])?);
/// let experts = Experts::ungated(&up, Activation::Relu, &down);
/// let (router, x) = (device.upload(&[1.0f32, 2.0], [2, 1])?, device.upload(&[3.0f32], [1, 1])?);
/// let mut y = device.zeros(DataType::F32, [1, 1])?;
/// device.run_moe(Moe::routed(&x, &router, Routing::softmax(1).renormalized(), experts, &mut y))?;
/// assert!((y.read::<f32>()?[0] - 60.0).abs() < 1e-4);
/// # Ok::<(), warpweft::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "a Moe does nothing until a device or a sequence runs it"]
pub struct Moe<'a> {
    pub(crate) x: View<'a>,
    pub(crate) choices: Choices<'a>,
    pub(crate) choice_bias: Option<View<'a>>,
    pub(crate) experts: Experts<'a>,
    pub(crate) addend: Option<View<'a>>,
    pub(crate) accumulates: bool,
    /// Lent for writing.
    pub(crate) y: View<'a>,
    has_two_addends: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Choices<'a> {
    Given { ids: View<'a>, weights: View<'a> },
    Routed { router: View<'a>, routing: Routing },
}

impl<'a> Moe<'a> {
    /// With each token's experts in i32 `ids` `[T, top]`, and their float `weights` in the same shape.
    ///
    /// An id of -1 is an empty slot, and an expert that is named twice counts twice. Any other id that names no
    /// expert adds nothing, and the run or the next read returns an error, as for [`Sizes`](crate::Sizes).
    pub fn chosen(
        x: impl Into<View<'a>>,
        ids: impl Into<View<'a>>,
        weights: impl Into<View<'a>>,
        experts: Experts<'a>,
        y: impl Into<ViewMut<'a>>,
    ) -> Self {
        Self::new(x.into(), Choices::Given { ids: ids.into(), weights: weights.into() }, experts, y.into())
    }

    /// With a `router` of the tokens' type, which has a row of H for each of the layer's experts. Its f32 logits
    /// choose by the `routing`.
    ///
    /// For any other router, make the choices with [`Step::route`](crate::Step::route) in the same sequence.
    pub fn routed(
        x: impl Into<View<'a>>,
        router: impl Into<View<'a>>,
        routing: Routing,
        experts: Experts<'a>,
        y: impl Into<ViewMut<'a>>,
    ) -> Self {
        Self::new(x.into(), Choices::Routed { router: router.into(), routing }, experts, y.into())
    }

    fn new(x: View<'a>, choices: Choices<'a>, experts: Experts<'a>, y: ViewMut<'a>) -> Self {
        let y = y.lent();
        Self {
            x,
            choices,
            choice_bias: None,
            experts,
            addend: None,
            accumulates: false,
            y,
            has_two_addends: false,
        }
    }

    /// Gives the router DeepSeek's row of `bias`. See [`Step::route_with_bias`](crate::Step::route_with_bias).
    pub fn choice_bias(self, bias: impl Into<View<'a>>) -> Self {
        Self { choice_bias: Some(bias.into()), ..self }
    }

    /// Adds the sum to `addend` `[T, H]` of any float type, such as a shared expert's output.
    pub fn plus(self, addend: impl Into<View<'a>>) -> Self {
        Self { addend: Some(addend.into()), ..self.adding() }
    }

    /// Adds the sum to the present content of `y`, such as a residual.
    pub fn accumulate(self) -> Self {
        Self { accumulates: true, ..self.adding() }
    }

    fn adding(self) -> Self {
        Self { has_two_addends: self.accumulates || self.addend.is_some(), ..self }
    }

    /// The slots of each token.
    pub(crate) fn top(&self) -> usize {
        match self.choices {
            Choices::Given { ids, .. } => ids.shape().columns,
            Choices::Routed { routing, .. } => routing.top,
        }
    }

    pub(crate) fn route(&self, routing: Routing) -> Route {
        let bias = self.choice_bias.as_ref().map(View::data_type);
        Route { experts: self.experts.ids().total, logits: DataType::F32, bias, routing }
    }

    /// Checks the operands against each other, so that a fault is named as the caller knows it and nothing is queued.
    pub(crate) fn check(&self) -> Result<()> {
        let (Shape { rows: tokens, columns: hidden, .. }, data_type) = (self.x.shape(), self.x.data_type());
        ensure!(!self.has_two_addends, InvalidArgument, "a layer takes one addend, by plus or accumulate");
        expect_rows("x", self.x, None, [tokens, hidden])?;
        expect_rows("y", self.y, None, [tokens, hidden])?;
        self.addend.map_or(Ok(()), |addend| expect_rows("the addend", addend, None, [tokens, hidden]))?;
        self.experts.expect(hidden, data_type)?;
        let total = self.experts.ids().total;
        match self.choices {
            Choices::Given { ids, weights } => {
                ensure!(
                    self.choice_bias.is_none(),
                    InvalidArgument,
                    "a choice bias is for a layer with a router"
                );
                expect_rows("ids", ids, Some(DataType::I32), [tokens, self.top()])?;
                expect_rows("weights", weights, None, [tokens, self.top()])
            }
            Choices::Routed { router, routing } => {
                let (found, held) = (router.shape(), router.data_type());
                ensure!(
                    found == [total, hidden].into(),
                    Shape,
                    "the router is {found}, but must be [{total}, {hidden}]"
                );
                ensure!(held == data_type, Type, "the router is {held}, but the tokens are {data_type}");
                self.choice_bias
                    .map_or(Ok(()), |bias| expect_rows("the choice bias", bias, None, [1, total]))?;
                self.route(routing).validate()
            }
        }
    }
}

/// Checks for one row-major matrix of this type, or else of any float type.
fn expect_rows(name: &str, view: View<'_>, data_type: Option<DataType>, shape: [usize; 2]) -> Result<()> {
    let (found, shape, held) = (view.shape(), Shape::from(shape), view.data_type());
    ensure!(found == shape, Shape, "{name} is {found}, but must be {shape}");
    ensure!(view.layout() == Layout::RowMajor, Shape, "{name} must be row-major");
    let needed = data_type.unwrap_or(held);
    ensure!(held == needed, Type, "{name} must be {needed}, not {held}");
    ensure!(data_type.is_some() || held.is_wide_float(), Type, "{name} must be f16, bf16 or f32, not {held}");
    Ok(())
}

impl Steps<'_> {
    /// Adds the steps of a mixture-of-experts layer.
    ///
    /// ```
    /// # use warpweft::{DataType, Device, Experts, Gate, Moe, Routing, Steps, View, ViewMut};
    /// let device = Device::auto()?;
    /// let zeros = |shape: [usize; 3]| device.zeros(DataType::BF16, shape);
    /// let (router, gate_up, down) = (zeros([1, 8, 64])?, zeros([8, 2 * 32, 64])?, zeros([8, 64, 32])?);
    /// let layer = |steps: &mut Steps<'_>, x: View<'_>, y: ViewMut<'_>| {
    ///     let experts = Experts::gated(&gate_up, Gate::SWIGLU, &down);
    ///     steps.moe(Moe::routed(x, &router, Routing::softmax(2), experts, y).accumulate())
    /// };
    /// let (x, mut stream) = (zeros([1, 100, 64])?, zeros([1, 100, 64])?);
    /// let mut sequence = device.plan_sequence(|steps| layer(steps, x.view(), stream.view_mut()))?;
    /// sequence.run(|steps| layer(steps, x.view().rows(..3)?, stream.view_mut().rows(..3)?))?;
    /// # Ok::<(), warpweft::Error>(())
    /// ```
    pub fn moe(&mut self, layer: Moe<'_>) -> Result<()> {
        layer.describe_up_to(self)
    }
}

impl Device {
    /// Plans a layer and queues it once. Hold a [`Sequence`](crate::Sequence) where it runs again.
    pub fn run_moe(&self, layer: Moe<'_>) -> Result<()> {
        self.plan_sequence(|steps| layer.describe(steps))?.run(|steps| layer.describe(steps))
    }
}
