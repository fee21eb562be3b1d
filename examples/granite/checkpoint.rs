//! Loading the model's weights, from the files of `transformers` or from a GGUF file.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressIterator, ProgressStyle};
use warpweft::quant::{self, QuantizedWeights, WeightFormat, Weights, Zeros};
use warpweft::{DataType, Device, Matrix, Pairing, Shape, bf16, f16};

use crate::config::Config;
use crate::hub::Source;
use crate::model::{Layer, Mixture, Model};

/// The weights that share a scale. Rounding without calibration needs small groups.
const INT4_GROUP_SIZE: usize = 32;

pub enum Files {
    Transformers(Source),
    Gguf(Box<quant::Model>),
}

impl Files {
    pub fn find(model: &str) -> Result<Self> {
        let path = Path::new(model);
        if path.is_dir() || !path.is_file() && !model.to_lowercase().ends_with(".gguf") {
            return Source::new(model).map(Self::Transformers);
        }
        Ok(Self::Gguf(Box::new(quant::Model::open(model)?)))
    }
}

/// What `transformers` calls a part, and what GGUF does. `#` is the layer's number.
type Names = [&'static str; 2];

pub struct Loader<'d> {
    device: &'d Device,
    file: quant::Model,
    is_gguf: bool,
    config: Config,
    activations: DataType,
}

impl<'d> Loader<'d> {
    /// Downloads the weights if need be.
    pub fn new(device: &'d Device, files: Files, config: Config, activations: DataType) -> Result<Self> {
        let (file, is_gguf) = match files {
            Files::Transformers(source) => {
                let shards = source.weight_files(|_| true)?;
                (quant::Model::open(shards.first().context("its index names no files")?)?, false)
            }
            Files::Gguf(file) => (*file, true),
        };
        Ok(Self { device, file, is_gguf, config, activations })
    }

    pub fn model(&self, int4: bool) -> Result<Model> {
        let Config { vocab_size, hidden_size, num_hidden_layers, rope_theta, .. } = self.config;
        let table = |names| self.upload(&self.linear(names, 0, [vocab_size, hidden_size])?);
        let has_head = self.is_gguf && self.file.layer_names().any(|name| name == "output");
        let pairs = self.config.head_size() / 2;
        let frequencies =
            Vec::from_iter((0..pairs).map(|pair| rope_theta.powf(-(pair as f64) / pairs as f64) as f32));
        let style = ProgressStyle::with_template("loading {bar:40} {pos}/{len} layers")?;
        let bar = ProgressBar::new(num_hidden_layers as u64)
            .with_style(style)
            .with_finish(ProgressFinish::AndClear);
        Ok(Model {
            config: self.config,
            activations: self.activations,
            embedding: table(["model.embed_tokens", "token_embd"])?,
            head: has_head.then(|| table(["lm_head", "output"])).transpose()?,
            frequencies: self.device.upload(&frequencies, [1, pairs])?,
            // GGUF reorders the rows of the queries' and the keys' projections.
            pairing: if self.is_gguf { Pairing::Neighbours } else { Pairing::Halves },
            layers: (0..num_hidden_layers)
                .progress_with(bar)
                .map(|index| self.layer(index, int4))
                .collect::<Result<_>>()?,
            final_gains: self.gains(["model.norm", "output_norm"], 0)?,
        })
    }

    fn layer(&self, index: usize, int4: bool) -> Result<Layer> {
        let (hidden, of_keys) =
            (self.config.hidden_size, self.config.num_key_value_heads * self.config.head_size());
        let projection = |names, outputs| self.linear(names, index, [outputs, hidden]);
        let mut qkv = vec![projection(["model.layers.#.self_attn.q_proj", "blk.#.attn_q"], hidden)?];
        for names in [
            ["model.layers.#.self_attn.k_proj", "blk.#.attn_k"],
            ["model.layers.#.self_attn.v_proj", "blk.#.attn_v"],
        ] {
            let next = projection(names, of_keys)?;
            match qkv.pop_if(|last| last.weights()[0].format() == next.weights()[0].format()) {
                Some(last) => qkv.push(last.join(&next)?),
                None => qkv.push(next),
            }
        }
        Ok(Layer {
            attention_gains: self.gains(["model.layers.#.input_layernorm", "blk.#.attn_norm"], index)?,
            qkv: qkv.iter().map(|layer| self.upload(layer)).collect::<Result<_>>()?,
            output: self
                .upload(&projection(["model.layers.#.self_attn.o_proj", "blk.#.attn_output"], hidden)?)?,
            mixture_gains: self.mixture_gains(index)?,
            mixture: self.mixture(index, int4)?,
        })
    }

    pub fn mixture_gains(&self, index: usize) -> Result<Matrix> {
        self.gains(["model.layers.#.post_attention_layernorm", "blk.#.ffn_norm"], index)
    }

    pub fn mixture(&self, index: usize, int4: bool) -> Result<Mixture> {
        let Config { num_local_experts: count, hidden_size: hidden, intermediate_size: inner, .. } =
            self.config;
        let experts = |names, outputs, inputs| self.linear(names, index, [count, outputs, inputs]);
        let gate_up = match self.is_gguf {
            true => experts(["", "blk.#.ffn_gate_exps"], inner, hidden)?.join(&experts(
                ["", "blk.#.ffn_up_exps"],
                inner,
                hidden,
            )?)?,
            false => experts(["model.layers.#.block_sparse_moe.input_linear", ""], 2 * inner, hidden)?,
        };
        let down =
            experts(["model.layers.#.block_sparse_moe.output_linear", "blk.#.ffn_down_exps"], hidden, inner)?;
        let upload = |layer: quant::Layer| self.upload(&if int4 { round_to_int4(&layer)? } else { layer });
        let router = ["model.layers.#.block_sparse_moe.router.layer", "blk.#.ffn_gate_inp"];
        let (router, shape) = (self.floats(router, index, &[count, hidden])?.into_iter(), [count, hidden]);
        let router = match self.activations {
            DataType::F16 => self.device.upload(&Vec::from_iter(router.map(f16::from_f32)), shape),
            DataType::BF16 => self.device.upload(&Vec::from_iter(router.map(bf16::from_f32)), shape),
            _ => self.device.upload(router.as_slice(), shape),
        };
        Ok(Mixture { router: router?, gate_up: upload(gate_up)?, down: upload(down)? })
    }

    fn name(&self, names: Names, index: usize) -> String {
        names[usize::from(self.is_gguf)].replace('#', &index.to_string())
    }

    fn linear(&self, names: Names, index: usize, shape: impl Into<Shape>) -> Result<quant::Layer> {
        let (name, shape) = (self.name(names, index), shape.into());
        let layer = self.file.layer(&name)?;
        ensure!(layer.shape() == shape, "{name} is {}, but must be {shape}", layer.shape());
        ensure!(layer.bias().is_none(), "{name} has a bias, which is not supported");
        Ok(layer)
    }

    fn upload(&self, layer: &quant::Layer) -> Result<Weights> {
        Ok(self.device.upload_weights(layer.weights(), self.activations)?)
    }

    fn floats(&self, names: Names, index: usize, shape: &[usize]) -> Result<Vec<f32>> {
        let name = self.name(names, index) + ".weight";
        let tensor = self.file.tensor(&name)?;
        ensure!(tensor.shape() == shape, "{name} is {:?}, but must be {shape:?}", tensor.shape());
        Ok(tensor.to_f32()?)
    }

    fn gains(&self, names: Names, index: usize) -> Result<Matrix> {
        let columns = self.config.hidden_size;
        Ok(self.device.upload(&self.floats(names, index, &[columns])?, [1, columns])?)
    }
}

fn round_to_int4(layer: &quant::Layer) -> warpweft::Result<quant::Layer> {
    let format = WeightFormat::grouped(INT4_GROUP_SIZE).with_zeros(Zeros::Points);
    let round =
        |expert: &QuantizedWeights| QuantizedWeights::quantize(&expert.dequantize(), expert.shape(), format);
    quant::Layer::new(layer.weights().iter().map(round).collect::<warpweft::Result<_>>()?)
}
