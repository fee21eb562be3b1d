//! Weights that are a tensor, or a layer of a checkpoint.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use warpweft::quant::{self, WeightFormat, Weights};
use warpweft::{DataType, Matrix, Result, Shape};

use crate::argument::{Argument, expect_shape};
use crate::call::Input;
use crate::lent::Form;
use crate::queue::{Queue, lock};
use crate::{Site, Tensor};

/// A linear layer or a stack of experts, in any format. It is packed for each device and type that it first meets.
pub struct Layer {
    host: quant::Layer,
    /// `[E, N, K]`.
    shape: [usize; 3],
    formats: Arc<[WeightFormat]>,
    uploads: Mutex<HashMap<(String, DataType), Arc<Uploaded>>>,
}

/// What layers that one plan serves have in common: their shape, their formats, and whether they have a bias.
pub(crate) type Kind = (Shape, Arc<[WeightFormat]>, bool);

pub(crate) struct Uploaded {
    pub weights: Weights,
    pub bias: Option<Matrix>,
}

impl From<quant::Layer> for Layer {
    fn from(host: quant::Layer) -> Self {
        let Shape { batch, rows, columns, .. } = host.shape();
        let mut formats = Vec::from_iter(host.weights().iter().map(|expert| expert.format()));
        formats.dedup();
        Self { host, shape: [batch, rows, columns], formats: formats.into(), uploads: Mutex::default() }
    }
}

impl fmt::Debug for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Layer({:?})", self.shape())
    }
}

impl Layer {
    /// The weights as they were read.
    pub fn host(&self) -> &quant::Layer {
        &self.host
    }

    /// `[N, K]`, or `[E, N, K]` for several experts.
    pub fn shape(&self) -> &[usize] {
        &self.shape[usize::from(self.shape[0] == 1)..]
    }

    pub(crate) fn kind(&self) -> Kind {
        (self.host.shape(), self.formats.clone(), self.host.bias().is_some())
    }

    pub(crate) fn on(&self, queue: &Queue, site: &Site, activations: DataType) -> Result<Arc<Uploaded>> {
        let (mut uploads, key) = (lock(&self.uploads), (site.device_name(), activations));
        if let Some(uploaded) = uploads.get(&key) {
            return Ok(uploaded.clone());
        }
        let (device, Shape { batch, rows, .. }) = (&queue.opened, self.host.shape());
        let uploaded = Uploaded {
            weights: device.upload_weights(self.host.weights(), activations)?,
            bias: self.host.bias().map(|bias| device.upload(bias, [batch, 1, rows])).transpose()?,
        };
        Ok(uploads.entry(key).or_insert(Arc::new(uploaded)).clone())
    }
}

/// The weights of [`linear`](crate::linear) or [`moe`](crate::moe).
#[derive(Clone, Copy, Debug)]
pub enum Weight<'a, T> {
    /// Of the activations' type, used where they lie.
    Tensor(T),
    /// With its bias, if it has one.
    Layer(&'a Layer),
}

/// A [`Weight`] that has been checked against the activations.
pub(crate) enum WeightArgument<'a, T: Tensor> {
    Tensor(Argument<'a, T>),
    Layer(&'static str, &'a Layer),
}

impl<'a, T: Tensor> WeightArgument<'a, T> {
    pub fn new(name: &'static str, weight: &'a Weight<'a, T>, x: &Argument<'a, T>) -> Result<Self> {
        match weight {
            Weight::Tensor(tensor) => x.alike(name, tensor).map(Self::Tensor),
            Weight::Layer(layer) => Ok(Self::Layer(name, layer)),
        }
    }

    /// A lone layer also serves as a stack of one expert, if three `axes` are wanted.
    fn name_and_shape(&self, axes: usize) -> (&str, &[usize]) {
        match self {
            Self::Tensor(argument) => (argument.name, argument.shape()),
            Self::Layer(name, layer) => (name, if axes == 3 { &layer.shape } else { layer.shape() }),
        }
    }

    /// `form` says what they mean.
    pub fn extents<const N: usize>(&self, form: &str) -> Result<[usize; N]> {
        let (name, shape) = self.name_and_shape(N);
        shape.try_into().map_err(|_| error!(Shape, "{name} is {shape:?}, but must be {form}"))
    }

    pub fn expect_shape(&self, needed: &[usize]) -> Result<()> {
        let (name, shape) = self.name_and_shape(needed.len());
        expect_shape(name, shape, needed)
    }

    pub fn lend(&mut self) -> Result<Input<'a>, T::Error> {
        match self {
            Self::Tensor(argument) => argument.lend(Form::Matrices).map(Input::Tensor),
            Self::Layer(_, layer) => Ok(Input::Layer(layer)),
        }
    }
}
