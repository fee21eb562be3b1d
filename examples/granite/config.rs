//! The model's `config.json`, or the same values from a GGUF file's header.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use warpweft::quant::{self, Metadata};

use crate::checkpoint::Files;

/// The key in a GGUF file of each field but `vocab_size`.
const GGUF_KEYS: [(&str, &str); 15] = [
    ("hidden_size", "granitemoe.embedding_length"),
    ("intermediate_size", "granitemoe.feed_forward_length"),
    ("num_hidden_layers", "granitemoe.block_count"),
    ("num_attention_heads", "granitemoe.attention.head_count"),
    ("num_key_value_heads", "granitemoe.attention.head_count_kv"),
    ("num_local_experts", "granitemoe.expert_count"),
    ("num_experts_per_tok", "granitemoe.expert_used_count"),
    ("max_position_embeddings", "granitemoe.context_length"),
    ("eos_token_id", "tokenizer.ggml.eos_token_id"),
    ("embedding_multiplier", "granitemoe.embedding_scale"),
    ("attention_multiplier", "granitemoe.attention.scale"),
    ("residual_multiplier", "granitemoe.residual_scale"),
    ("logits_scaling", "granitemoe.logit_scale"),
    ("rms_norm_eps", "granitemoe.attention.layer_norm_rms_epsilon"),
    ("rope_theta", "granitemoe.rope.freq_base"),
];

/// Sizes and multipliers, under the names that `transformers` gives them.
#[derive(Clone, Copy, Deserialize)]
pub struct Config {
    pub vocab_size: usize,
    pub hidden_size: usize,
    /// The width inside one expert.
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    pub num_key_value_heads: usize,
    pub num_local_experts: usize,
    pub num_experts_per_tok: usize,
    pub max_position_embeddings: usize,
    pub eos_token_id: u32,
    pub embedding_multiplier: f32,
    pub attention_multiplier: f32,
    pub residual_multiplier: f32,
    /// What the logits are divided by.
    pub logits_scaling: f32,
    pub rms_norm_eps: f32,
    pub rope_theta: f64,
}

impl Config {
    pub fn read(files: &Files) -> Result<Self> {
        let path = match files {
            Files::Transformers(source) => source.file("config.json")?,
            Files::Gguf(file) => return Self::in_header(file),
        };
        Self::parse(&fs::read(&path)?).with_context(|| path.display().to_string())
    }

    fn in_header(file: &quant::Model) -> Result<Self> {
        let value = |key| {
            anyhow::Ok(match file.metadata(key)? {
                Some(Metadata::Integer(number)) => json!(i64::try_from(number)?),
                Some(Metadata::Float(number)) => json!(number),
                Some(Metadata::Text(text)) => json!(text),
                _ => Value::Null,
            })
        };
        let architecture = value("general.architecture")?;
        ensure!(
            architecture == "granitemoe",
            "its architecture is {architecture}, but only granitemoe is supported"
        );
        let mut json = json!({"vocab_size": file.tensor("token_embd.weight")?.shape().first()});
        for (field, key) in GGUF_KEYS {
            json[field] = value(key)?;
            ensure!(json[field].is_number(), "its header has no number for {key}");
        }
        let config: Self = serde_json::from_value(json)?;
        config.validate()?;
        for (key, supported) in [
            ("granitemoe.rope.scaling.type", json!("none")),
            ("granitemoe.rope.dimension_count", json!(config.head_size())),
            ("granitemoe.expert_shared_feed_forward_length", json!(0)),
        ] {
            let found = value(key)?;
            ensure!(
                found.is_null() || found == supported,
                "{key} is {found}, but only {supported} is supported"
            );
        }
        Ok(config)
    }

    fn parse(text: &[u8]) -> Result<Self> {
        let json: Value = serde_json::from_slice(text)?;
        // Another value of any of these would need code that the example does not have.
        for (key, supported) in [
            ("model_type", json!("granitemoe")),
            ("hidden_act", json!("silu")),
            ("attention_bias", json!(false)),
            ("tie_word_embeddings", json!(true)),
            ("rope_scaling", Value::Null),
        ] {
            ensure!(json[key] == supported, "{key} is {}, but only {supported} is supported", json[key]);
        }
        // From the text again, so that an error has its line.
        let config: Self = serde_json::from_slice(text)?;
        config.validate()?;
        Ok(config)
    }

    fn validate(&self) -> Result<()> {
        let Self { hidden_size, num_attention_heads: heads, num_key_value_heads: shared_heads, .. } = *self;
        for (name, size) in [
            ("vocab_size", self.vocab_size),
            ("hidden_size", hidden_size),
            ("intermediate_size", self.intermediate_size),
            ("num_hidden_layers", self.num_hidden_layers),
            ("num_attention_heads", heads),
            ("num_key_value_heads", shared_heads),
        ] {
            ensure!((1..1 << 30).contains(&size), "{name} cannot be {size}");
        }
        ensure!(self.rope_theta > 0.0, "rope_theta is {}, but must be positive", self.rope_theta);
        ensure!(
            hidden_size.is_multiple_of(2 * heads),
            "a hidden_size of {hidden_size} does not make {heads} heads of an even size"
        );
        ensure!(
            heads.is_multiple_of(shared_heads),
            "{heads} heads cannot share {shared_heads} heads of keys"
        );
        ensure!(self.logits_scaling > 0.0, "logits_scaling is {}, but must be positive", self.logits_scaling);
        let (active, experts) = (self.num_experts_per_tok, self.num_local_experts);
        ensure!((1..=experts).contains(&active), "a token cannot use {active} of {experts} experts");
        Ok(())
    }

    pub fn head_size(&self) -> usize {
        self.hidden_size / self.num_attention_heads
    }
}
