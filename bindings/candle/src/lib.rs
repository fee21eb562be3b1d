//! warpweft's operations on candle's tensors, which are used where they lie: on the CPU or, with the `cuda` feature,
//! on their device's stream.
//!
//! ```
//! use candle_core::quantized::{GgmlDType, QTensor};
//! use candle_core::{DType, Device, Tensor};
//! use warpweft_candle::{Layer, linear};
//!
//! let x = Tensor::ones((3, 64), DType::F32, &Device::Cpu)?;
//! assert_eq!(linear(&x, &x, None)?.to_vec2::<f32>()?, [[64.0; 3]; 3]);
//!
//! let layer = Layer::from_qtensor(&QTensor::quantize(&x, GgmlDType::Q4_0)?)?;
//! assert_eq!(linear(&x, &layer, None)?.to_vec2::<f32>()?, [[64.0; 3]; 3]);
//! # Ok::<(), candle_core::Error>(())
//! ```
//!
//! Floats are f16, bf16 or f32, and indices are u32, i32 or i64. Nothing here has a gradient, so a tensor that tracks
//! one is refused.

#[cfg(feature = "cuda")]
mod cuda;
mod tensor;
mod weight;

use candle_core::{Error, Result, Tensor};
pub use warpweft::Activation;
use warpweft_tensors::{self as tensors, AttentionOptions};

use self::tensor::Described;
pub use self::weight::{Layer, Weight};

fn describe_any(name: &str, tensor: Option<&Tensor>) -> Result<Option<Described>> {
    tensor.map(|tensor| Described::new(name, tensor)).transpose()
}

/// `x W^T + bias`, for `x` `[..., K]` and weights `[N, K]`.
pub fn linear<'a>(x: &Tensor, weight: impl Into<Weight<'a>>, bias: Option<&Tensor>) -> Result<Tensor> {
    let (x, weight) = (Described::new("x", x)?, weight.into().described("weight")?);
    Ok(tensors::linear(&x, &weight, describe_any("bias", bias)?.as_ref())?.tensor)
}

/// A product for each of G groups. `offs` has one past each group's last index.
///
/// With `a` `[M, K]` and `b` `[G, K, N]` the groups cut M, with `[M, K]` and `[K, N]` they cut K, and with
/// `[G, M, K]` and `[K, N]` they cut N. What lies past the last group of M or N becomes zeros.
pub fn grouped_mm(a: &Tensor, b: &Tensor, offs: &Tensor) -> Result<Tensor> {
    let (a, b, offs) = (Described::new("a", a)?, Described::new("b", b)?, Described::new("offs", offs)?);
    Ok(tensors::grouped_mm(&a, &b, Some(&offs))?.tensor)
}

/// `softmax(scale * a b)` along each row, for `a` `[..., M, K]` and `b` `[..., K, N]` or `[K, N]`.
///
/// If it is `causal`, row i has only the columns up to `i + N - M`.
pub fn softmax_mm(a: &Tensor, b: &Tensor, scale: f32, causal: bool) -> Result<Tensor> {
    Ok(tensors::softmax_mm(&Described::new("a", a)?, &Described::new("b", b)?, scale, causal)?.tensor)
}

/// Sends each token of `x` `[..., H]` through the experts that `ids` `[..., top]` names, and adds their outputs by `weights`.
///
/// `gate_up` is `[E, 2I, H]` with the gates first, and `down` is `[E, H, I]`. An id of -1 or `u32::MAX` is an empty slot.
pub fn moe<'a>(
    x: &Tensor,
    gate_up: impl Into<Weight<'a>>,
    down: impl Into<Weight<'a>>,
    weights: &Tensor,
    ids: &Tensor,
    activation: Activation,
) -> Result<Tensor> {
    let (x, weights, ids) =
        (Described::new("x", x)?, Described::new("weights", weights)?, Described::new("ids", ids)?);
    let experts = [gate_up.into().described("gate_up")?, down.into().described("down")?];
    Ok(tensors::moe(&x, &experts, &weights, &ids, activation)?.tensor)
}

/// `softmax(scale * Q K^T + mask) V` for `q` `[B, H, M, D]`, and `k` and `v` `[B, G, N, D]`, where G divides H.
///
/// The `scale` is `1 / sqrt(D)` unless it is given. If it is `causal`, query i sees the keys up to `i + N - M`. A `mask` is
/// `[B, H, M, N]`, in which B, H and M may be 1. The result is `[B, H, M, D]`, and contiguous once its H and M are swapped.
pub fn attention(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    causal: bool,
    scale: Option<f32>,
    mask: Option<&Tensor>,
) -> Result<Tensor> {
    let (q, k, v) = (Described::new("q", q)?, Described::new("k", k)?, Described::new("v", v)?);
    let mask = describe_any("mask", mask)?;
    let options = AttentionOptions { causal, scale, mask: mask.as_ref(), ..Default::default() };
    tensors::attention(&q, &k, &v, options)?.tensor.transpose(1, 2)
}

/// Waits for every call so far, and reports any bad `offs` or `ids` that one has met on a GPU.
pub fn synchronize() -> Result<()> {
    tensors::synchronize().map_err(Error::wrap)
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/candle.md")]
struct Page;
