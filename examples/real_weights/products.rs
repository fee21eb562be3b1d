//! The three operations, each on a part of the model.

use std::iter::zip;

use anyhow::Result;
use warpweft::quant::pack_s4;
use warpweft::{DataType, Device, Gemm, Matrix};

use crate::measure::{Measurement, measure};
use crate::model::Model;
use crate::tensors::Tensor;

/// A larger head is cut short on the host's processors.
const HOST_HEAD_BYTES: usize = 64 << 20;

pub struct Outcome {
    pub measurement: Measurement,
    pub operations: f64,
}

/// Runs on a device, for a number of tokens.
type Product = fn(&Device, &Model, usize) -> Result<Outcome>;

pub const PRODUCTS: [(&str, Product); 3] =
    [("7 projections", projections), ("head softmax", head_softmax), ("int4 MLP", int4_mlp)];

/// One layer's seven projections differ in N and K, and run as one launch.
fn projections(device: &Device, model: &Model, tokens: usize) -> Result<Outcome> {
    let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
    for weight in &model.projections {
        inputs.push((activations(device, model, [tokens, weight.shape[1]])?, weight.upload(device)?));
        outputs.push(device.zeros(weight.data_type, [tokens, weight.shape[0]])?);
    }
    let groups = zip(&inputs, &mut outputs).map(|((x, weight), y)| Gemm::new(x, weight.t(), y));
    Ok(Outcome {
        measurement: measure(device, &mut Vec::from_iter(groups))?,
        operations: model.projections.iter().map(|weight| operations(tokens, weight)).sum(),
    })
}

/// The output head gives each token's probabilities, with no logits stored in 16 bits.
fn head_softmax(device: &Device, model: &Model, tokens: usize) -> Result<Outcome> {
    let Tensor { data_type, shape, bytes } = model.head;
    let row_bytes = bytes.len() / shape[0];
    let rows = if device.info().is_gpu { shape[0] } else { (HOST_HEAD_BYTES / row_bytes).clamp(1, shape[0]) };
    let head = Tensor { data_type, shape: &[rows, shape[1]], bytes: &bytes[..rows * row_bytes] };

    let (x, weight) = (activations(device, model, [tokens, shape[1]])?, head.upload(device)?);
    let mut probabilities = device.zeros(DataType::F32, [tokens, rows])?;
    let gemm = Gemm::new(&x, weight.t(), &mut probabilities).softmax();
    Ok(Outcome { measurement: measure(device, &mut [gemm])?, operations: operations(tokens, &head) })
}

fn int4_mlp(device: &Device, model: &Model, tokens: usize) -> Result<Outcome> {
    let up = model.up_projection;
    let [outputs, inputs] = [up.shape[0], up.shape[1]];
    let bytes = &activation_bytes(model, tokens * inputs);
    let x = Tensor { shape: &[tokens, inputs], bytes, ..model.embedding }.values();
    let x = quantize(device, &x, [tokens, inputs])?;
    let weight = quantize(device, &up.values(), [outputs, inputs])?;
    let mut y = device.zeros(DataType::I32, [tokens, outputs])?;
    let gemm = Gemm::new(&x, weight.t(), &mut y);
    Ok(Outcome { measurement: measure(device, &mut [gemm])?, operations: operations(tokens, &up) })
}

fn activations(device: &Device, model: &Model, shape @ [tokens, width]: [usize; 2]) -> Result<Matrix> {
    Ok(device.upload_bytes(&activation_bytes(model, tokens * width), model.embedding.data_type, shape)?)
}

/// The embeddings of the first tokens. A wider input runs on into the next tokens' values.
fn activation_bytes(model: &Model, elements: usize) -> Vec<u8> {
    let Tensor { data_type, bytes, .. } = model.embedding;
    bytes.iter().copied().cycle().take(elements * data_type.bits() / 8).collect()
}

/// Scales each row so that its largest magnitude is 7, and rounds it to 4 bits.
pub fn quantize(device: &Device, values: &[f32], shape @ [_, columns]: [usize; 2]) -> Result<Matrix> {
    let mut levels = Vec::with_capacity(values.len());
    for row in values.chunks(columns) {
        let largest = row.iter().fold(f32::MIN_POSITIVE, |largest, value| largest.max(value.abs()));
        levels.extend(row.iter().map(|value| (value / largest * 7.0).round() as i8));
    }
    Ok(device.upload_bytes(&pack_s4(&levels, shape)?, DataType::S4, shape)?)
}

fn operations(tokens: usize, weight: &Tensor) -> f64 {
    2.0 * tokens as f64 * weight.shape.iter().product::<usize>() as f64
}
