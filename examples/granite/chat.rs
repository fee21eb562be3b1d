//! Text to tokens and back, in the format that the model was taught.

use anyhow::{Context, Error, Result, ensure};
use tokenizers::Tokenizer;

use crate::config::Config;
use crate::hub::Source;

pub struct Chat {
    tokenizer: Tokenizer,
    context_length: usize,
}

impl Chat {
    pub fn open(source: &Source, config: Config) -> Result<Self> {
        let path = source.file("tokenizer.json")?;
        let tokenizer = Tokenizer::from_file(&path)
            .map_err(Error::from_boxed)
            .with_context(|| path.display().to_string())?;
        let (known, embedded) = (tokenizer.get_vocab_size(true), config.vocab_size);
        ensure!(known <= embedded, "tokenizer.json has {known} tokens, but the model has only {embedded}");
        Ok(Self { tokenizer, context_length: config.max_position_embeddings })
    }

    /// What Granite's chat template makes of a system message and one prompt.
    pub fn encode(&self, system: &str, prompt: &str) -> Result<Vec<u32>> {
        ensure!(!prompt.trim().is_empty(), "the prompt is empty");
        let text = format!(
            "<|start_of_role|>system<|end_of_role|>{system}<|end_of_text|>\n\
             <|start_of_role|>user<|end_of_role|>{prompt}<|end_of_text|>\n\
             <|start_of_role|>assistant<|end_of_role|>"
        );
        let tokens = self.tokenizer.encode(text, false).map_err(Error::from_boxed)?.get_ids().to_vec();
        let (length, limit) = (tokens.len(), self.context_length);
        ensure!(
            length < limit,
            "the prompt is too long: its {length} tokens leave no room for an answer in a context of {limit}"
        );
        Ok(tokens)
    }

    /// Gives the text that each token adds, which is empty while a character is incomplete.
    pub fn decoder(&self) -> impl FnMut(u32) -> Result<String> {
        let skip_special_tokens = true;
        let mut stream = self.tokenizer.decode_stream(skip_special_tokens);
        move |token| Ok(stream.step(token).map_err(Error::from_boxed)?.unwrap_or_default())
    }
}
