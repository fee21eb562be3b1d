//! The moe suite: a whole layer of SwiGLU experts, from given choices to the weighted sum.

use std::collections::HashSet;

use fastrand::Rng;
use rayon::prelude::*;
use serde::Deserialize;

use super::method::Work;
use super::mode::Precision;
use crate::api::{Device, Matrix, QuantizedWeights, Weights};
use crate::base::{DataType, Result, Scaling, ensure};
use crate::cli::InputScalings;
use crate::cli::work::{matrix_bytes, total, weight_bytes};
use crate::layers::moe::{Experts, Moe, Projection};
use crate::spec::task::{Described, Route};
use crate::spec::{Gate, Routing, WeightFormat};
use crate::verify::{Distribution, draw_layer};

const FP8_BLOCKS: Scaling = InputScalings::BLOCKWISE[1];

/// One entry of the suite.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub(super) struct LayerCase {
    tokens: usize,
    hidden: usize,
    inner: usize,
    experts: usize,
    top: usize,
}

impl LayerCase {
    pub fn validate(self) -> Result<()> {
        let Self { tokens, hidden, inner, experts, top } = self;
        ensure!(tokens.min(hidden).min(inner) > 0, InvalidArgument, "it has nothing to multiply");
        let longest = tokens.saturating_mul(top).max(hidden).max(inner.saturating_mul(2));
        ensure!(i32::try_from(longest).is_ok(), Overflow, "an extent is past {}", i32::MAX);
        Route { experts, logits: DataType::F32, bias: None, routing: Routing::softmax(top) }.validate()
    }

    /// Each token's experts, token after token. Any of them is as likely as any other.
    pub fn ids(self) -> impl Iterator<Item = i32> {
        let (mut random, mut experts) =
            (Rng::with_seed(self.tokens as u64), Vec::from_iter(0..self.experts as i32));
        (0..self.tokens).flat_map(move |_| {
            (0..self.top).for_each(|slot| experts.swap(slot, random.usize(slot..self.experts)));
            experts[..self.top].to_vec()
        })
    }

    /// N and K of `gate_up` and of `down`.
    fn projections(self) -> [[usize; 2]; 2] {
        [[2 * self.inner, self.hidden], [self.hidden, self.inner]]
    }
}

/// A layer with weights of one precision.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct PosedLayer(pub LayerCase, pub Precision);

/// A matrix on the host.
struct Image {
    bytes: Vec<u8>,
    data_type: DataType,
    shape: [usize; 3],
}

impl Image {
    fn draw(distribution: Distribution, data_type: DataType, shape: [usize; 3], seed: u64) -> Self {
        Self { bytes: distribution.draw(data_type, shape.iter().product(), seed), data_type, shape }
    }

    fn upload(&self, device: &Device) -> Result<Matrix> {
        device.upload_bytes(&self.bytes, self.data_type, self.shape)
    }
}

/// One projection of every expert.
enum Stack<M, W> {
    Plain(M),
    Fp8 { codes: M, scales: M },
    Quantized(W),
}

/// A layer's inputs, on the host or on a device.
pub(super) struct Inputs<M, W> {
    x: M,
    ids: M,
    weights: M,
    stacks: [Stack<M, W>; 2],
}

pub(super) struct HostLayer(Inputs<Image, (WeightFormat, Vec<QuantizedWeights>)>);

/// One copy of the operands.
pub(super) struct UploadedLayer {
    inputs: Inputs<Matrix, Weights>,
    pub y: Matrix,
}

impl PosedLayer {
    fn floats(self) -> DataType {
        self.1.of_rows().input()
    }

    /// The bytes are those of the tokens, the output, and the experts that any token has chosen.
    pub fn work(self) -> Work {
        let LayerCase { tokens, hidden, inner, top, .. } = self.0;
        let operations = [6, hidden, inner, tokens, top].map(|factor| factor as f64).iter().product();
        let (mut ids, mut used) = (self.0.ids(), HashSet::new());
        while let Some(id) = ids.next().filter(|_| used.len() < self.0.experts) {
            used.insert(id);
        }
        Work { operations, bytes: self.bytes_with(used.len()) }
    }

    /// Of the tokens, the output and every expert.
    pub fn stored_bytes(self) -> u128 {
        self.bytes_with(self.0.experts)
    }

    fn bytes_with(self, experts: usize) -> u128 {
        let expert = self.0.projections().map(|shape| match self.1.weights() {
            Some(format) => weight_bytes(format, self.floats(), shape),
            None => matrix_bytes(self.1.input(), shape),
        });
        experts as u128 * total(expert) + 2 * matrix_bytes(self.floats(), [self.0.tokens, self.0.hidden])
    }

    pub fn generate(self) -> Result<HostLayer> {
        let LayerCase { tokens, hidden, top, .. } = self.0;
        let (choices, [gate_up, down]) = ([1, tokens, top], self.0.projections());
        let ids = self.0.ids().flat_map(i32::to_le_bytes).collect();
        let (gate_up, down) = rayon::join(|| self.stack(gate_up, 1), || self.stack(down, 2));
        Ok(HostLayer(Inputs {
            x: Image::draw(Distribution::NORMAL, self.floats(), [1, tokens, hidden], 0),
            ids: Image { bytes: ids, data_type: DataType::I32, shape: choices },
            weights: Image::draw(Distribution::Uniform { min: 0.0, max: 1.0 }, DataType::F32, choices, 3),
            stacks: [gate_up?, down?],
        }))
    }

    fn stack(
        self,
        [n, k]: [usize; 2],
        seed: u64,
    ) -> Result<Stack<Image, (WeightFormat, Vec<QuantizedWeights>)>> {
        let (shape, deviation) = ([self.0.experts, n, k], (k as f64).powf(-0.5));
        if let Some(format) = self.1.weights() {
            let layer =
                |expert| draw_layer([n, k], format, self.floats(), false, Rng::with_seed(2 * expert + seed));
            let layers = (0..self.0.experts as u64).into_par_iter().map(layer).collect::<Result<_>>()?;
            return Ok(Stack::Quantized((format, layers)));
        }
        if self.1 != Precision::Fp8 {
            let scaled = Distribution::Gaussian { mean: 0.0, stddev: deviation };
            return Ok(Stack::Plain(Image::draw(scaled, self.floats(), shape, seed)));
        }
        let (blocks, scales) =
            (FP8_BLOCKS.shape(shape), Distribution::Uniform { min: deviation / 2.0, max: deviation });
        Ok(Stack::Fp8 {
            codes: Image::draw(Distribution::NORMAL, DataType::E4M3, shape, seed),
            scales: Image::draw(scales, DataType::F32, [blocks.batch, blocks.rows, blocks.columns], seed),
        })
    }
}

impl HostLayer {
    pub fn upload(&self, device: &Device) -> Result<UploadedLayer> {
        let Inputs { x, ids, weights, stacks } = &self.0;
        let [gate_up, down] = stacks.each_ref().map(|stack| -> Result<_> {
            Ok(match stack {
                Stack::Plain(weights) => Stack::Plain(weights.upload(device)?),
                Stack::Fp8 { codes, scales } => {
                    Stack::Fp8 { codes: codes.upload(device)?, scales: scales.upload(device)? }
                }
                Stack::Quantized((format, layers)) => {
                    Stack::Quantized(device.upload_weights_as(*format, layers, x.data_type)?)
                }
            })
        });
        let y = device.zeros(x.data_type, x.shape)?;
        let [x, ids, weights] = [x, ids, weights].map(|image| image.upload(device));
        Ok(UploadedLayer {
            inputs: Inputs { x: x?, ids: ids?, weights: weights?, stacks: [gate_up?, down?] },
            y,
        })
    }
}

impl UploadedLayer {
    pub fn layer(&mut self) -> Moe<'_> {
        let Inputs { x, ids, weights, stacks } = &self.inputs;
        let [gate_up, down] = stacks.each_ref().map(|stack| match stack {
            Stack::Plain(weights) => weights.into(),
            Stack::Fp8 { codes, scales } => Projection::fp8(codes, scales, FP8_BLOCKS),
            Stack::Quantized(weights) => weights.into(),
        });
        Moe::chosen(x, ids, weights, Experts::gated(gate_up, Gate::SWIGLU, down), &mut self.y)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_chosen_experts_count() {
        let case = |tokens| LayerCase { tokens, hidden: 16, inner: 8, experts: 5, top: 3 };
        let (expert, token) = (2 * 3 * 16 * 8, 2 * 2 * 16);
        let one = PosedLayer(case(1), Precision::Bf16).work();
        assert_eq!(one, Work { operations: 3.0 * expert as f64, bytes: 3 * expert + token });
        assert_eq!(PosedLayer(case(99), Precision::Bf16).work().bytes, 5 * expert + 99 * token);
        assert!(Vec::from_iter(case(99).ids()).chunks(3).all(|ids| HashSet::<_>::from_iter(ids).len() == 3));
    }
}
