//! Text to tokens and back, in the format that the model was taught.

use anyhow::{Context, Error, Result, bail, ensure};
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::{AddedToken, Tokenizer};
use warpweft::quant::{self, Metadata};

use crate::checkpoint::Files;
use crate::config::Config;

/// GGUF's type of a token that marks a turn or an end.
const CONTROL: Metadata = Metadata::Integer(3);

pub struct Chat {
    tokenizer: Tokenizer,
    context_length: usize,
}

impl Chat {
    pub fn open(files: &Files, config: Config) -> Result<Self> {
        let tokenizer = match files {
            Files::Transformers(source) => {
                let path = source.file("tokenizer.json")?;
                Tokenizer::from_file(&path)
                    .map_err(Error::from_boxed)
                    .with_context(|| path.display().to_string())?
            }
            Files::Gguf(file) => tokenizer_in(file)?,
        };
        let (known, embedded) = (tokenizer.get_vocab_size(true), config.vocab_size);
        ensure!(known <= embedded, "the tokenizer has {known} tokens, but the model has only {embedded}");
        for marker in ["<|start_of_role|>", "<|end_of_role|>", "<|end_of_text|>"] {
            ensure!(
                tokenizer.token_to_id(marker).is_some(),
                "the tokenizer lacks {marker}, of Granite's template"
            );
        }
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

/// Granite's byte-level BPE, from the lists in a GGUF file's header.
fn tokenizer_in(file: &quant::Model) -> Result<Tokenizer> {
    let list = |key: &str| match file.metadata(key)? {
        Some(Metadata::List(values)) => Ok(values.into_iter()),
        _ => bail!("its header has no list for {key}"),
    };
    for (key, expected) in [("tokenizer.ggml.model", "gpt2"), ("tokenizer.ggml.pre", "refact")] {
        let is_granites = file.metadata(key)? == Some(Metadata::Text(expected.into()));
        ensure!(is_granites, "its {key} is not {expected:?}, as Granite's is");
    }
    let text = |value| if let Metadata::Text(text) = value { Some(text) } else { None };
    let pair = |merge| text(merge)?.split_once(' ').map(|(left, right)| (left.into(), right.into()));
    let tokens = list("tokenizer.ggml.tokens")?
        .map(text)
        .collect::<Option<Vec<_>>>()
        .context("a token is not text")?;
    let merges =
        list("tokenizer.ggml.merges")?.map(pair).collect::<Option<_>>().context("a merge is no pair")?;
    let control = tokens.iter().zip(list("tokenizer.ggml.token_type")?).filter(|(_, kind)| *kind == CONTROL);
    let control = Vec::from_iter(control.map(|(token, _)| AddedToken::from(token, true)));

    let model =
        BPE::builder().vocab_and_merges(Vocab::from_iter(tokens.into_iter().zip(0..)), merges).build();
    let (mut tokenizer, bytes) =
        (Tokenizer::new(model.map_err(Error::from_boxed)?), ByteLevel::default().add_prefix_space(false));
    tokenizer.with_pre_tokenizer(Some(bytes)).with_decoder(Some(bytes));
    tokenizer.add_special_tokens(control).map_err(Error::from_boxed)?;
    Ok(tokenizer)
}
