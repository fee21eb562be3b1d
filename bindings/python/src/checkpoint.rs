//! A model on disk, and its layers.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use warpweft::quant::{self, Model, QuantizedWeights};

use crate::Result;

#[pyclass(frozen, module = "warpweft._native")]
pub struct Checkpoint(Model);

#[pymethods]
impl Checkpoint {
    #[new]
    fn new(py: Python<'_>, path: PathBuf) -> Result<Self> {
        Ok(Self(py.detach(|| Model::open(path))?))
    }

    fn names(&self) -> Vec<&str> {
        self.0.layer_names().collect()
    }

    fn layer(&self, py: Python<'_>, name: &str) -> Result<Layer> {
        Ok(Layer(py.detach(|| self.0.layer(name))?.into()))
    }
}

#[pyclass(frozen, weakref, module = "warpweft._native")]
pub struct Layer(pub warpweft_tensors::Layer);

#[pymethods]
impl Layer {
    fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    fn expert_count(&self) -> usize {
        self.0.host().shape().batch
    }

    fn experts(&self, start: usize, end: usize) -> Result<Self> {
        let (host, outputs) = (self.0.host(), self.0.host().shape().rows);
        let layer = quant::Layer::new(host.weights().get(start..end).unwrap_or_default().to_vec())?;
        let bias = host.bias().map(|bias| bias[start * outputs..end * outputs].to_vec());
        Ok(Self(bias.into_iter().try_fold(layer, quant::Layer::with_bias)?.into()))
    }

    fn format(&self) -> String {
        self.0.host().weights()[0].format().to_string()
    }

    fn join(&self, py: Python<'_>, more: &Self) -> Result<Self> {
        Ok(Self(py.detach(|| self.0.host().clone().join(more.0.host()))?.into()))
    }

    /// The bytes of f32 values.
    fn dequantize<'py>(&self, py: Python<'py>) -> Bound<'py, PyByteArray> {
        let values = || self.0.host().weights().iter().flat_map(QuantizedWeights::dequantize);
        PyByteArray::new(py, &py.detach(|| Vec::from_iter(values().flat_map(f32::to_ne_bytes))))
    }
}
