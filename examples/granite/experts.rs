//! The mixture of experts: each layer's weights, and one sequence that runs them all.

use anyhow::{Context, Result};
use warpweft::quant::{QuantizedWeights, WeightFormat, Weights, Zeros};
use warpweft::{DataType, Device, Gate, Matrix, Moe, Projection, Routing, Sequence};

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

    /// Plans for up to so many tokens, through these experts or any other layer's.
    pub fn plan(&self, device: &Device, tokens: usize) -> Result<Sequence> {
        let shape = [tokens, self.config.hidden_size];
        let (x, mut y) = (device.zeros(DataType::BF16, shape)?, device.zeros(DataType::F32, shape)?);
        Ok(device.plan_sequence(|steps| steps.moe(self.layer(&x, &mut y)))?)
    }

    pub fn forward(&self, device: &Device, planned: &mut Sequence, x: &[f32]) -> Result<Vec<f32>> {
        let x = host::upload(device, x, self.config.hidden_size)?;
        let mut y = device.zeros(DataType::F32, x.shape())?;
        planned.run(|steps| steps.moe(self.layer(&x, &mut y)))?;
        Ok(y.read()?)
    }

    pub fn layer<'a>(&'a self, x: &'a Matrix, y: &'a mut Matrix) -> Moe<'a> {
        let experts =
            warpweft::Experts::gated(self.gate_up.projection(), Gate::SWIGLU, self.down.projection());
        // Granite takes a softmax of the chosen logits alone.
        Moe::routed(
            x,
            &self.router,
            Routing::softmax(self.config.num_experts_per_tok).renormalized(),
            experts,
            y,
        )
    }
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

    fn projection(&self) -> Projection<'_> {
        match self {
            Self::Bf16(weights) => weights.into(),
            Self::Int4(weights) => (&**weights).into(),
        }
    }
}
