//! The transformer: tokens in, the next token's probabilities out.

use anyhow::{Context, Result, ensure};
use warpweft::{DataType, Device, Gemm, Matrix, Sequence, bf16};

use crate::attention::{Attention, KeyValues};
use crate::checkpoint::Checkpoint;
use crate::config::Config;
use crate::experts::{Experts, Precision};
use crate::host::{self, RmsNorm};

/// A prompt is read this many tokens at a time, so that its scores never take its length squared.
pub const PREFILL_TOKENS: usize = 256;

pub struct Model {
    device: Device,
    config: Config,
    /// A row for each token. It is also the output head.
    embedding: Matrix,
    layers: Vec<Layer>,
    /// It runs the experts of every layer.
    mixture: Sequence,
    final_norm: RmsNorm,
}

struct Layer {
    attention_norm: RmsNorm,
    attention: Attention,
    experts_norm: RmsNorm,
    experts: Experts,
}

/// What the model remembers of the tokens that it has read.
pub struct Cache {
    layers: Vec<KeyValues>,
    tokens: usize,
}

impl Model {
    pub fn load(
        device: &Device,
        checkpoint: &Checkpoint,
        config: Config,
        precision: Precision,
    ) -> Result<Self> {
        let norm = |name: &str| RmsNorm::load(checkpoint, config, name);
        let layer = |index| {
            Ok(Layer {
                attention_norm: norm(&format!("model.layers.{index}.input_layernorm"))?,
                attention: Attention::load(device, checkpoint, config, index)?,
                experts_norm: norm(&format!("model.layers.{index}.post_attention_layernorm"))?,
                experts: Experts::load(device, checkpoint, config, index, precision)?,
            })
        };
        let embedding_shape = [config.vocab_size, config.hidden_size];
        let embedding = checkpoint.matrix(device, "model.embed_tokens.weight", &embedding_shape)?;
        let layers = (0..config.num_hidden_layers).map(layer).collect::<Result<Vec<_>>>()?;
        Ok(Self {
            device: device.clone(),
            config,
            embedding,
            mixture: layers
                .first()
                .context("the model has no layers")?
                .experts
                .plan(device, PREFILL_TOKENS)?,
            layers,
            final_norm: norm("model.norm")?,
        })
    }

    /// Continues a prompt greedily, and hands `emit` each new token with the probabilities that chose it.
    pub fn generate(
        &mut self,
        prompt: &[u32],
        max_tokens: usize,
        mut emit: impl FnMut(u32, &[f32]) -> Result<()>,
    ) -> Result<()> {
        let length = prompt.len().saturating_add(max_tokens).min(self.config.max_position_embeddings);
        let mut cache = self.cache(length)?;
        let mut unread = prompt.to_vec();
        for _ in prompt.len()..length {
            let probabilities = self.predict(&unread, &mut cache)?;
            let token = host::largest(&probabilities) as u32;
            emit(token, &probabilities)?;
            if token == self.config.eos_token_id {
                break;
            }
            unread = vec![token];
        }
        Ok(())
    }

    /// An empty cache with room for `capacity` tokens.
    pub fn cache(&self, capacity: usize) -> Result<Cache> {
        let layers = self.layers.iter().map(|_| KeyValues::new(&self.device, self.config, capacity));
        Ok(Cache { layers: layers.collect::<Result<_>>()?, tokens: 0 })
    }

    /// Reads `tokens` after those in the cache, and gives the probability of each token to come next.
    pub fn predict(&mut self, tokens: &[u32], cache: &mut Cache) -> Result<Vec<f32>> {
        ensure!(!tokens.is_empty(), "there are no tokens to continue");
        let mut hidden = Vec::new();
        for chunk in tokens.chunks(PREFILL_TOKENS) {
            hidden = self.forward(chunk, cache)?;
        }
        let Self { device, config, .. } = &*self;
        let last = self.final_norm.apply(&hidden[hidden.len() - config.hidden_size..]);
        let last = host::upload(device, &last, config.hidden_size)?;
        let mut probabilities = device.zeros(DataType::F32, [1, config.vocab_size])?;
        let logits = Gemm::new(&last, self.embedding.t(), &mut probabilities);
        device.run(logits.alpha(config.logits_scaling.recip()).softmax())?;
        let probabilities = probabilities.read::<f32>()?;
        ensure!(
            probabilities.iter().all(|p| p.is_finite()),
            "the model predicts NaN: its weights or config are damaged"
        );
        Ok(probabilities)
    }

    /// The residual stream after the last layer. It stays in f32.
    fn forward(&mut self, tokens: &[u32], cache: &mut Cache) -> Result<Vec<f32>> {
        let (device, multiplier) = (&self.device, self.config.residual_multiplier);
        let mut hidden = self.embed(tokens)?;
        for (layer, key_values) in self.layers.iter().zip(&mut cache.layers) {
            let x = layer.attention_norm.apply(&hidden);
            let y = layer.attention.forward(device, &x, key_values, cache.tokens)?;
            host::add_scaled(&mut hidden, multiplier, &y);

            let x = layer.experts_norm.apply(&hidden);
            let y = layer.experts.forward(device, &mut self.mixture, &x)?;
            host::add_scaled(&mut hidden, multiplier, &y);
        }
        cache.tokens += tokens.len();
        Ok(hidden)
    }

    fn embed(&self, tokens: &[u32]) -> Result<Vec<f32>> {
        let mut hidden = Vec::with_capacity(tokens.len() * self.config.hidden_size);
        for token in tokens.iter().map(|&token| token as usize) {
            let row = self.embedding.view().rows(token..=token)?.read::<bf16>()?;
            hidden.extend(row.iter().map(|x| x.to_f32() * self.config.embedding_multiplier));
        }
        Ok(hidden)
    }
}
