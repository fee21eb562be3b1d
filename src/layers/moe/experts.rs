//! A layer's weights.

use crate::api::{Matrix, View, Weights};
use crate::base::{DataType, Result, Scaling, Shape, ensure};
use crate::spec::task::LocalExperts;
use crate::spec::{Activation, Gate};

/// One linear map of every expert: weights `[E, N, K]` from K inputs to N outputs, and perhaps a bias.
///
/// A [`Matrix`] or a [`View`] of the tokens' type becomes one, and so do quantised [`Weights`] that were packed for
/// that type. They are used where they lie. Pass `.t()` of a matrix that is stored `[E, K, N]`.
#[derive(Clone, Copy, Debug)]
pub struct Projection<'a> {
    pub(crate) stack: Stack<'a>,
    bias: Option<View<'a>>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Stack<'a> {
    Plain(View<'a>),
    Quantized(&'a Weights),
    Fp8 { codes: View<'a>, scales: View<'a>, scaling: Scaling },
}

impl<'a> Projection<'a> {
    /// Weights with a bias `[E, N]` or `[E, 1, N]` of any float type.
    pub fn biased(weights: impl Into<Self>, bias: impl Into<View<'a>>) -> Self {
        Self { bias: Some(bias.into()), ..weights.into() }
    }

    /// fp8 `codes` with f32 `scales` of [`scaling.shape(codes.shape())`](Scaling::shape), such as DeepSeek's blocks
    /// of 128x128.
    ///
    /// Their inputs are quantised to e4m3 on the device, with a scale for each 128 values. To keep the inputs in
    /// 16 bits, upload the layers as [`Weights`].
    pub fn fp8(codes: impl Into<View<'a>>, scales: impl Into<View<'a>>, scaling: Scaling) -> Self {
        Self { stack: Stack::Fp8 { codes: codes.into(), scales: scales.into(), scaling }, bias: None }
    }

    pub(crate) fn shape(&self) -> Shape {
        match self.stack {
            Stack::Plain(weights) | Stack::Fp8 { codes: weights, .. } => weights.shape(),
            Stack::Quantized(weights) => weights.shape(),
        }
    }

    /// As `[E, 1, N]`, once it has been checked.
    pub(crate) fn bias(&self) -> Option<View<'a>> {
        self.bias.map(|bias| if bias.shape().rows == 1 { bias } else { bias.rows_as_batch() })
    }

    /// Of one expert's weights, without their scales.
    fn bytes_of_one(&self) -> f64 {
        let bits = match self.stack {
            Stack::Plain(weights) | Stack::Fp8 { codes: weights, .. } => weights.data_type().bits(),
            Stack::Quantized(weights) => weights.format().codes.bits(),
        };
        self.shape().rows as f64 * self.shape().columns as f64 * bits as f64 / 8.0
    }

    /// Checks that it has this shape, and takes tokens of this type.
    fn expect(&self, shape: Shape, tokens: DataType) -> Result<()> {
        let (found, Shape { batch: experts, rows: outputs, .. }) = (self.shape(), shape);
        let is_flipped = found == [experts, shape.columns, outputs].into();
        let advice = if is_flipped { "; pass .t() of weights that are stored [E, K, N]" } else { "" };
        ensure!(found == shape, Shape, "the weights are {found}, but must be {shape}{advice}");
        if let Some(found) = self.bias.map(|bias| bias.shape()) {
            let fits = found == [experts, outputs].into() || found == [experts, 1, outputs].into();
            ensure!(fits, Shape, "the bias is {found}, but must be [{experts}, {outputs}]");
        }
        match self.stack {
            Stack::Plain(weights) => {
                let held = weights.data_type();
                ensure!(held == tokens, Type, "the weights are {held}, but the tokens are {tokens}");
            }
            Stack::Quantized(Weights { activations, .. }) => {
                ensure!(
                    *activations == tokens,
                    Type,
                    "the weights were packed for {activations}, but the tokens are {tokens}"
                );
            }
            Stack::Fp8 { codes, scales, scaling } => {
                let (held, found) = (codes.data_type(), scales.shape());
                ensure!(
                    matches!(held, DataType::E4M3 | DataType::E5M2),
                    Type,
                    "the codes must be fp8, not {held}"
                );
                scaling.validate()?;
                let needed = scaling.shape(shape);
                ensure!(
                    found == needed,
                    Shape,
                    "the scales are {found}, but blocks of {scaling} need {needed}"
                );
            }
        }
        Ok(())
    }
}

impl<'a> From<View<'a>> for Projection<'a> {
    fn from(weights: View<'a>) -> Self {
        Self { stack: Stack::Plain(weights), bias: None }
    }
}

impl<'a> From<&'a Matrix> for Projection<'a> {
    fn from(weights: &'a Matrix) -> Self {
        weights.view().into()
    }
}

impl<'a> From<&'a Weights> for Projection<'a> {
    fn from(weights: &'a Weights) -> Self {
        Self { stack: Stack::Quantized(weights), bias: None }
    }
}

/// The experts of a [`Moe`](crate::Moe): E small MLPs, each from a token's H values through I inner ones and back.
///
/// Each [`Projection`] may have a format of its own.
#[derive(Clone, Copy, Debug)]
pub struct Experts<'a> {
    pub(crate) rise: Rise<'a>,
    pub(crate) down: Projection<'a>,
    /// The first one's id and the layer's total, unless these are all.
    share: Option<[usize; 2]>,
}

/// From a token to an expert's inner values.
#[derive(Clone, Copy, Debug)]
#[expect(clippy::large_enum_variant, reason = "a layer has one, and it must be Copy")]
pub(crate) enum Rise<'a> {
    Joined(Projection<'a>, Gate),
    Apart([Projection<'a>; 2], Gate),
    Ungated(Projection<'a>, Activation),
}

impl<'a> Rise<'a> {
    pub fn projections(&self) -> &[Projection<'a>] {
        match self {
            Self::Joined(one, _) | Self::Ungated(one, _) => std::slice::from_ref(one),
            Self::Apart(both, _) => both,
        }
    }
}

impl<'a> Experts<'a> {
    /// Gated experts, with `gate_up` `[E, 2I, H]` and `down` `[E, H, I]`, as transformers stores them.
    ///
    /// The gate's I rows come first, unless it is [interleaved](Gate::interleaved).
    pub fn gated(gate_up: impl Into<Projection<'a>>, gate: Gate, down: impl Into<Projection<'a>>) -> Self {
        Self { rise: Rise::Joined(gate_up.into(), gate), down: down.into(), share: None }
    }

    /// [`Self::gated`] with `gates` and `ups` of `[E, I, H]` each, as GGUF stores them. That takes one more product.
    pub fn gated_apart(
        gates: impl Into<Projection<'a>>,
        ups: impl Into<Projection<'a>>,
        gate: Gate,
        down: impl Into<Projection<'a>>,
    ) -> Self {
        Self { rise: Rise::Apart([gates.into(), ups.into()], gate.apart()), down: down.into(), share: None }
    }

    /// Experts with only an activation between `up` `[E, I, H]` and `down`.
    pub fn ungated(
        up: impl Into<Projection<'a>>,
        activation: Activation,
        down: impl Into<Projection<'a>>,
    ) -> Self {
        Self { rise: Rise::Ungated(up.into(), activation), down: down.into(), share: None }
    }

    /// Says that these are the experts from id `first` on, of a layer that has `total`.
    ///
    /// The others add nothing, so the outputs of devices that share a layer's experts sum to the layer's.
    #[must_use]
    pub fn local(self, first: usize, total: usize) -> Self {
        Self { share: Some([first, total]), ..self }
    }

    pub(crate) fn ids(&self) -> LocalExperts {
        let count = self.down.shape().batch;
        let [first, total] = self.share.unwrap_or([0, count]);
        LocalExperts { first, count, total }
    }

    /// I.
    pub(crate) fn inner(&self) -> usize {
        self.down.shape().columns
    }

    /// Of all the weights of one.
    pub(super) fn bytes_of_one(&self) -> f64 {
        self.rise.projections().iter().chain([&self.down]).map(Projection::bytes_of_one).sum()
    }

    /// Checks that they take tokens of this length and type.
    pub(super) fn expect(&self, hidden: usize, tokens: DataType) -> Result<()> {
        let (ids, Shape { rows, columns, .. }) = (self.ids(), self.down.shape());
        ids.validate()?;
        // A transposed `down` should be told so, and not blamed on the others.
        let inner = if rows != hidden && columns == hidden { rows } else { columns };
        let expect = |name: &str, projection: &Projection<'_>, [outputs, inputs]: [usize; 2]| {
            projection.expect([ids.count, outputs, inputs].into(), tokens).map_err(|error| error.within(name))
        };
        expect("down", &self.down, [hidden, inner])?;
        match &self.rise {
            Rise::Joined(gate_up, gate) => {
                gate.validate().and(expect("gate_up", gate_up, [2 * inner, hidden]))
            }
            Rise::Apart([gates, ups], gate) => gate
                .validate()
                .and(expect("gate", gates, [inner, hidden]))
                .and(expect("up", ups, [inner, hidden])),
            Rise::Ungated(up, _) => expect("up", up, [inner, hidden]),
        }
    }
}
