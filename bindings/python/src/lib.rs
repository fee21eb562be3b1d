//! `warpweft._native`. Each operation takes the `Kit` of its tensors' framework first.

mod checkpoint;
mod tensor;

use pyo3::exceptions::{PyMemoryError, PyOSError, PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use warpweft::{Activation, ErrorKind};
use warpweft_tensors::{self as tensors, AttentionOptions, Weight};

use self::checkpoint::{Checkpoint, Layer};
use self::tensor::{Kit, PyTensor};

/// A Python exception, which warpweft's errors can become.
pub struct Raised(PyErr);

impl From<warpweft::Error> for Raised {
    fn from(error: warpweft::Error) -> Self {
        let message = error.to_string();
        Self(match error.kind() {
            ErrorKind::Type => PyTypeError::new_err(message),
            ErrorKind::OutOfMemory => PyMemoryError::new_err(message),
            ErrorKind::Io => PyOSError::new_err(message),
            ErrorKind::Unavailable | ErrorKind::Compile | ErrorKind::Device => {
                PyRuntimeError::new_err(message)
            }
            _ => PyValueError::new_err(message),
        })
    }
}

impl From<PyErr> for Raised {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Raised> for PyErr {
    fn from(raised: Raised) -> Self {
        raised.0
    }
}

type Result<T> = std::result::Result<T, Raised>;
type Object<'py> = Bound<'py, PyAny>;

fn read_weight<'a, 'py>(
    kit: &'py Kit,
    name: &str,
    weight: &'a Object<'py>,
) -> Result<Weight<'a, PyTensor<'py>>> {
    match weight.cast::<Layer>() {
        Ok(layer) => Ok(Weight::Layer(&layer.get().0)),
        Err(_) => kit.read(name, weight.clone()).map(Weight::Tensor),
    }
}

#[pyfunction]
fn linear<'py>(
    kit: &'py Kit,
    x: Object<'py>,
    weight: Object<'py>,
    bias: Option<Object<'py>>,
) -> Result<Object<'py>> {
    let (x, weight, bias) =
        (kit.read("x", x)?, read_weight(kit, "weight", &weight)?, kit.read_any("bias", bias)?);
    Ok(tensors::linear(&x, &weight, bias.as_ref())?.object)
}

#[pyfunction]
fn grouped_mm<'py>(
    kit: &'py Kit,
    a: Object<'py>,
    b: Object<'py>,
    offs: Option<Object<'py>>,
) -> Result<Object<'py>> {
    Ok(tensors::grouped_mm(&kit.read("a", a)?, &kit.read("b", b)?, kit.read_any("offs", offs)?.as_ref())?
        .object)
}

#[pyfunction]
fn softmax_mm<'py>(
    kit: &'py Kit,
    a: Object<'py>,
    b: Object<'py>,
    scale: f32,
    causal: bool,
) -> Result<Object<'py>> {
    Ok(tensors::softmax_mm(&kit.read("a", a)?, &kit.read("b", b)?, scale, causal)?.object)
}

#[pyfunction]
fn moe<'py>(
    kit: &'py Kit,
    x: Object<'py>,
    gate_up: Object<'py>,
    down: Object<'py>,
    weights: Object<'py>,
    ids: Object<'py>,
    activation: &str,
) -> Result<Object<'py>> {
    let activation = match activation {
        "silu" => Activation::Silu,
        "gelu" => Activation::Gelu,
        "gelu_tanh" => Activation::GeluTanh,
        "relu" => Activation::Relu,
        other => {
            let message = format!("activation is '{other}', but must be silu, gelu, gelu_tanh or relu");
            return Err(PyValueError::new_err(message).into());
        }
    };
    let (x, experts) =
        (kit.read("x", x)?, [read_weight(kit, "gate_up", &gate_up)?, read_weight(kit, "down", &down)?]);
    let (weights, ids) = (kit.read("weights", weights)?, kit.read("ids", ids)?);
    Ok(tensors::moe(&x, &experts, &weights, &ids, activation)?.object)
}

#[pyfunction]
#[expect(clippy::too_many_arguments, reason = "they are the Python function's")]
fn attention<'py>(
    kit: &'py Kit,
    q: Object<'py>,
    k: Object<'py>,
    v: Object<'py>,
    causal: bool,
    scale: Option<f32>,
    mask: Option<Object<'py>>,
    softcap: Option<f32>,
    sinks: Option<Object<'py>>,
) -> Result<Object<'py>> {
    let (q, k, v) = (kit.read("q", q)?, kit.read("k", k)?, kit.read("v", v)?);
    let (mask, sinks) = (kit.read_any("mask", mask)?, kit.read_any("sinks", sinks)?);
    let options = AttentionOptions { causal, scale, mask: mask.as_ref(), softcap, sinks: sinks.as_ref() };
    Ok(tensors::attention(&q, &k, &v, options)?.object)
}

/// Waits for every call so far, and raises for any bad `offs` or `ids` that one has met on a GPU.
#[pyfunction]
fn synchronize(py: Python<'_>) -> Result<()> {
    Ok(py.detach(tensors::synchronize)?)
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{Checkpoint, Kit, Layer, attention, grouped_mm, linear, moe, softmax_mm, synchronize};
}
