//! The mixture of experts: a fused softmax routes each token, and two ragged GEMMs run all the experts.

use anyhow::{Context, Result};
use warpweft::quant::{QuantizedWeights, WeightFormat, Weights, Zeros};
use warpweft::{DataType, Device, Gemm, Matrix};

use crate::checkpoint::Checkpoint;
use crate::config::Config;
use crate::host;

/// The weights that share a scale. Rounding without calibration needs small groups.
const INT4_GROUP_SIZE: usize = 32;

/// How the experts' weights are held. Activations are bf16 either way.
#[derive(Clone, Copy)]
pub enum Precision {
    Bf16,
    Int4,
}

pub struct Experts {
    config: Config,
    router: Matrix,
    /// Each expert's gate projection, and below it its up projection.
    gate_up: Stack,
    down: Stack,
}

impl Experts {
    pub fn load(
        device: &Device,
        checkpoint: &Checkpoint,
        config: Config,
        layer: usize,
        precision: Precision,
    ) -> Result<Self> {
        let Config { num_local_experts: experts, hidden_size: hidden, intermediate_size: inner, .. } = config;
        let name = |part: &str| format!("model.layers.{layer}.block_sparse_moe.{part}.weight");
        let stack = |part: &str, shape| Stack::load(device, checkpoint, &name(part), shape, precision);
        Ok(Self {
            config,
            router: checkpoint.matrix(device, &name("router.layer"), &[experts, hidden])?,
            gate_up: stack("input_linear", [experts, 2 * inner, hidden])?,
            down: stack("output_linear", [experts, hidden, inner])?,
        })
    }

    pub fn forward(&self, device: &Device, x: &[f32]) -> Result<Vec<f32>> {
        self.forward_by(device, x, |_, gemm| Ok(device.run(gemm)?))
    }

    /// [`Self::forward`], where `run` is given each product and its name, so that it can verify them.
    pub fn forward_by(
        &self,
        device: &Device,
        x: &[f32],
        mut run: impl FnMut(&str, Gemm<'_>) -> Result<()>,
    ) -> Result<Vec<f32>> {
        let Config { num_local_experts: experts, hidden_size: hidden, intermediate_size: inner, .. } =
            self.config;

        let tokens = host::upload(device, x, hidden)?;
        let mut probabilities = device.zeros(DataType::F32, [tokens.shape().rows, experts])?;
        run("router", Gemm::new(&tokens, self.router.t(), &mut probabilities).softmax())?;
        let routes = self.routes(&probabilities.read()?);

        // A row for each route, so that each expert's tokens lie together.
        let rows: Vec<_> =
            routes.iter().flat_map(|route| &x[route.token * hidden..][..hidden]).copied().collect();
        let rows = host::upload(device, &rows, hidden)?;
        let end = |expert| routes.partition_point(|route| route.expert <= expert) as i32;
        let ends = device.upload(&Vec::from_iter((0..experts).map(end)), [1, experts])?;

        let mut widened = device.zeros(DataType::F32, [routes.len(), 2 * inner])?;
        run("gate, up", self.gate_up.gemm(&rows, &mut widened).ragged_rows(&ends))?;
        let gated = host::upload(device, &host::swiglu(&widened.read()?, inner), inner)?;
        let mut outputs = device.zeros(DataType::F32, [routes.len(), hidden])?;
        run("down", self.down.gemm(&gated, &mut outputs).ragged_rows(&ends))?;

        let mut y = vec![0.0; x.len()];
        for (route, output) in routes.iter().zip(outputs.read()?.chunks_exact(hidden)) {
            host::add_scaled(&mut y[route.token * hidden..][..hidden], route.share, output);
        }
        Ok(y)
    }

    /// Each token's likeliest experts, sorted by expert.
    fn routes(&self, probabilities: &[f32]) -> Vec<Route> {
        let mut routes = Vec::new();
        for (token, row) in probabilities.chunks_exact(self.config.num_local_experts).enumerate() {
            let chosen = host::largest(row, self.config.num_experts_per_tok);
            // Granite takes a softmax of the chosen logits alone, which is the same as rescaling these.
            let total: f32 = chosen.iter().map(|&expert| row[expert]).sum();
            routes.extend(chosen.into_iter().map(|expert| Route {
                token,
                expert,
                share: row[expert] / total,
            }));
        }
        routes.sort_by_key(|route| route.expert);
        routes
    }
}

/// One token's visit to one expert.
struct Route {
    token: usize,
    expert: usize,
    share: f32,
}

/// One linear layer of every expert, `[experts, outputs, inputs]`.
enum Stack {
    Bf16(Matrix),
    Int4(Box<Weights>),
}

impl Stack {
    fn load(
        device: &Device,
        checkpoint: &Checkpoint,
        name: &str,
        shape @ [_, outputs, inputs]: [usize; 3],
        precision: Precision,
    ) -> Result<Self> {
        Ok(match precision {
            Precision::Bf16 => Self::Bf16(checkpoint.matrix(device, name, &shape)?),
            Precision::Int4 => {
                let format = WeightFormat::grouped(INT4_GROUP_SIZE).with_zeros(Zeros::Points);
                let experts = checkpoint
                    .tensor(name, &shape)?
                    .values()
                    .chunks_exact(outputs * inputs)
                    .map(|expert| QuantizedWeights::quantize(expert, [outputs, inputs], format))
                    .collect::<Result<Vec<_>, _>>()
                    .with_context(|| format!("cannot round {name}"))?;
                Self::Int4(Box::new(device.upload_weights(&experts, DataType::BF16)?))
            }
        })
    }

    fn gemm<'a>(&'a self, x: &'a Matrix, y: &'a mut Matrix) -> Gemm<'a> {
        match self {
            Self::Bf16(weights) => Gemm::new(x, weights.t(), y),
            Self::Int4(weights) => Gemm::with_weights(x, weights, y),
        }
    }
}
