//! `--trace`: a record of each answer, which `compare.py` holds against `transformers`.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bytemuck::cast_slice;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use warpweft::View;

pub struct Trace {
    file: File,
    answers: Vec<Answer>,
}

#[derive(Default)]
struct Answer {
    prompt: Vec<u32>,
    tokens: Vec<u32>,
    /// A row for each of `tokens`.
    probabilities: Vec<f32>,
}

impl Trace {
    /// Makes the file at once, so that a bad path wastes no work.
    pub fn create(path: &Path, model: &Path) -> Result<Self> {
        if let (Ok(path), Ok(model)) = (path.canonicalize(), model.canonicalize()) {
            ensure!(!path.starts_with(model), "the trace would replace the model's {}", path.display());
        }
        let file = File::create(path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { file, answers: Vec::new() })
    }

    pub fn begin(&mut self, prompt: &[u32]) {
        self.answers.push(Answer { prompt: prompt.into(), ..Answer::default() });
    }

    pub fn step(&mut self, likeliest: u32, logits: View<'_>) -> Result<()> {
        let (answer, logits) = (self.answers.last_mut().expect("an answer has begun"), logits.read::<f32>()?);
        let exponentials = logits.iter().map(|logit| f64::from(logit - logits[likeliest as usize]).exp());
        let total: f64 = exponentials.clone().sum();
        answer.tokens.push(likeliest);
        answer.probabilities.extend(exponentials.map(|exponential| (exponential / total) as f32));
        Ok(())
    }

    /// Writes the tensors `0.prompt`, `0.tokens` and `0.probabilities`, then `1.prompt` and so on.
    pub fn save(self) -> Result<()> {
        let mut tensors = Vec::new();
        for (index, Answer { prompt, tokens, probabilities }) in self.answers.iter().enumerate() {
            let steps = tokens.len();
            for (name, data_type, shape, bytes) in [
                ("prompt", Dtype::U32, vec![prompt.len()], cast_slice(prompt)),
                ("tokens", Dtype::U32, vec![steps], cast_slice(tokens)),
                (
                    "probabilities",
                    Dtype::F32,
                    vec![steps, probabilities.len() / steps],
                    cast_slice(probabilities),
                ),
            ] {
                tensors.push((format!("{index}.{name}"), TensorView::new(data_type, shape, bytes)?));
            }
        }
        (&self.file).write_all(&safetensors::serialize(tensors, None)?).context("cannot write the trace")
    }
}
