//! The model's `config.json`.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::hub::Source;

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
    pub fn read(source: &Source) -> Result<Self> {
        let path = source.file("config.json")?;
        Self::parse(&fs::read(&path)?).with_context(|| path.display().to_string())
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
        let sizes = [self.vocab_size, hidden_size, self.intermediate_size, heads, shared_heads];
        ensure!(sizes.iter().all(|size| (1..1 << 30).contains(size)), "a size is 0 or too large");
        ensure!(
            hidden_size.is_multiple_of(2 * heads),
            "a hidden_size of {hidden_size} does not make {heads} heads of an even size"
        );
        ensure!(
            heads.is_multiple_of(shared_heads),
            "{heads} heads cannot share {shared_heads} heads of keys"
        );
        let (active, experts) = (self.num_experts_per_tok, self.num_local_experts);
        ensure!((1..=experts).contains(&active), "a token cannot use {active} of {experts} experts");
        Ok(())
    }

    pub fn head_size(&self) -> usize {
        self.hidden_size / self.num_attention_heads
    }

    /// The width of one token's keys, and of its values.
    pub fn key_value_size(&self) -> usize {
        self.num_key_value_heads * self.head_size()
    }
}
