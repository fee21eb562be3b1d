//! Weights that are a tensor, or quantised.

use std::fmt;

use candle_core::quantized::QTensor;
use candle_core::{Error, Result, Tensor, bail};
use warpweft::quant;
use warpweft_tensors as tensors;

use crate::tensor::Described;

/// Quantised weights `[N, K]`, or those of experts `[E, N, K]`. They are packed for each device and type of activations
/// when they first meet them.
pub struct Layer(tensors::Layer);

impl Layer {
    /// Copies candle's blocks. No weight changes.
    pub fn from_qtensor(tensor: &QTensor) -> Result<Self> {
        let shape = match *tensor.shape().dims() {
            [n, k] => [1, n, k],
            [experts, n, k] => [experts, n, k],
            ref other => bail!("the weights are {other:?}, but must be [N, K] or [E, N, K]"),
        };
        // candle spells Q4_K as Q4K.
        let name = format!("{:?}", tensor.dtype()).replace('K', "_K");
        quant::Layer::from_gguf(&name, &tensor.data()?, shape).map(Self::from).map_err(Error::wrap)
    }

    /// One layer with these outputs and then those of `more`, such as a `gate_up` of a gate and an up.
    pub fn join(&self, more: &Self) -> Result<Self> {
        self.0.host().clone().join(more.0.host()).map(Self::from).map_err(Error::wrap)
    }
}

impl From<quant::Layer> for Layer {
    /// A layer of any checkpoint that warpweft reads, with its bias.
    fn from(layer: quant::Layer) -> Self {
        Self(layer.into())
    }
}

impl fmt::Debug for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What a `&Tensor` of the activations' type or a [`&Layer`](Layer) becomes.
#[derive(Clone, Copy, Debug)]
pub struct Weight<'a>(tensors::Weight<'a, &'a Tensor>);

impl<'a> From<&'a Tensor> for Weight<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self(tensors::Weight::Tensor(tensor))
    }
}

impl<'a> From<&'a Layer> for Weight<'a> {
    fn from(layer: &'a Layer) -> Self {
        Self(tensors::Weight::Layer(&layer.0))
    }
}

impl<'a> Weight<'a> {
    pub(crate) fn described(self, name: &str) -> Result<tensors::Weight<'a, Described>> {
        match self.0 {
            tensors::Weight::Tensor(tensor) => Described::new(name, tensor).map(tensors::Weight::Tensor),
            tensors::Weight::Layer(layer) => Ok(tensors::Weight::Layer(layer)),
        }
    }
}
