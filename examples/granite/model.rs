//! The transformer, as steps on a device: from tokens to the likeliest next one.

use warpweft::quant::Weights;
use warpweft::{
    Attention, DataType, Experts, Gate, Gemm, Lengths, Matrix, Moe, Pairing, Result, Routing, Step, Steps,
    View, ViewMut,
};

use crate::config::Config;

pub struct Model {
    pub config: Config,
    /// The type of what the products multiply. The residual stream is always f32.
    pub activations: DataType,
    pub embedding: Weights,
    pub frequencies: Matrix,
    pub pairing: Pairing,
    pub layers: Vec<Layer>,
    pub final_gains: Matrix,
    /// Absent if it is the embedding.
    pub head: Option<Weights>,
}

pub struct Layer {
    pub attention_gains: Matrix,
    /// The projections of queries, keys and values, joined wherever neighbours share a format.
    pub qkv: Vec<Weights>,
    pub output: Weights,
    pub mixture_gains: Matrix,
    pub mixture: Mixture,
}

pub struct Mixture {
    pub router: Matrix,
    pub gate_up: Weights,
    pub down: Weights,
}

/// One layer's keys and values, each `[heads, tokens, head size]`.
pub type Cache = [Matrix; 2];

/// A token's row of `inputs`: its id, its position, and the tokens that there are with it.
pub fn input(token: u32, position: usize) -> [i32; 3] {
    [token as i32, position as i32, position as i32 + 1]
}

impl Model {
    /// Adds the tokens of `inputs` to the caches. Writes the `logits` that follow the last, and the `likeliest` token.
    pub fn forward(
        &self,
        steps: &mut Steps<'_>,
        caches: &mut [Cache],
        [inputs, mut logits, likeliest]: [ViewMut<'_>; 3],
    ) -> Result<()> {
        let (config, inputs, tokens) = (&self.config, inputs.view(), inputs.shape().rows);
        let mut stream = steps.temporary(DataType::F32, [tokens, config.hidden_size])?;
        let mut x = steps.temporary(self.activations, stream.shape())?;
        steps.push(Step::look_up(
            &self.embedding,
            inputs.columns(..1)?,
            config.embedding_multiplier,
            &mut stream,
        ))?;

        for (layer, cache) in self.layers.iter().zip(caches) {
            steps.push(Step::rms_norm(&stream, &layer.attention_gains, config.rms_norm_eps, &mut x))?;
            self.attend(steps, layer, cache, inputs, &mut x)?;
            let projection = Gemm::with_weights(&x, &layer.output, &mut stream);
            steps.push(projection.alpha(config.residual_multiplier).accumulate(1.0))?;

            steps.push(Step::rms_norm(&stream, &layer.mixture_gains, config.rms_norm_eps, &mut x))?;
            steps.moe(layer.mixture.on(config, &x, &mut stream).accumulate())?;
        }

        let (last, mut x) = (stream.view().rows(tokens - 1..)?, x.view_mut().rows(..1)?);
        steps.push(Step::rms_norm(last, &self.final_gains, config.rms_norm_eps, x.reborrow()))?;
        let head = self.head.as_ref().unwrap_or(&self.embedding);
        steps.push(Gemm::with_weights(&x, head, logits.reborrow()).alpha(config.logits_scaling.recip()))?;
        steps.push(Step::argmax(&logits, likeliest))
    }

    /// Replaces each token of `x` by what its heads find in the cache, which it joins first.
    fn attend(
        &self,
        steps: &mut Steps<'_>,
        layer: &Layer,
        [cached_keys, cached_values]: &mut Cache,
        inputs: View<'_>,
        x: &mut Matrix,
    ) -> Result<()> {
        let Config { num_attention_heads: heads, num_key_value_heads: key_heads, .. } = self.config;
        let (tokens, size) = (x.shape().rows, self.config.head_size());
        let (positions, length) = (inputs.columns(1..2)?, inputs.rows(tokens - 1..)?.columns(2..)?);
        let [first_key, first_value, end] =
            [heads, heads + key_heads, heads + 2 * key_heads].map(|heads| heads * size);

        let (mut qkv, mut first) = (steps.temporary(self.activations, [tokens, end])?, 0);
        for weights in &layer.qkv {
            let columns = first..first + weights.shape().rows;
            first = columns.end;
            steps.push(Gemm::with_weights(&*x, weights, qkv.view_mut().columns(columns)?))?;
        }
        let turned = qkv.view_mut().columns(..first_value)?.split_heads(heads + key_heads)?;
        steps.push(Step::rope(turned, &self.frequencies, positions, self.pairing))?;

        let queries = qkv.view().columns(..first_key)?.adjacent_heads(heads)?;
        let keys = qkv.view().columns(first_key..first_value)?.adjacent_heads(key_heads)?;
        let values = qkv.view().columns(first_value..)?.adjacent_heads(key_heads)?;
        let lengths = Lengths::new().keys(length);
        steps.push(Step::append(keys, values, &mut *cached_keys, &mut *cached_values, lengths))?;
        let attention =
            Attention::new(queries, &*cached_keys, &*cached_values, x.view_mut().adjacent_heads(heads)?);
        steps.push(attention.scale(self.config.attention_multiplier).causal().lengths(lengths))
    }
}

impl Mixture {
    pub fn on<'a>(&'a self, config: &Config, x: &'a Matrix, y: &'a mut Matrix) -> Moe<'a> {
        // Granite takes a softmax of the chosen logits alone.
        let routing =
            Routing::softmax(config.num_experts_per_tok).renormalized().scaled(config.residual_multiplier);
        Moe::routed(x, &self.router, routing, Experts::gated(&self.gate_up, Gate::SWIGLU, &self.down), y)
    }
}
