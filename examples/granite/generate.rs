//! Reading a prompt in pieces, and then replaying one recorded step for each new token.

use anyhow::{Context, Result};
use warpweft::{DataType, Device, Matrix, Sequence, View, ViewMut};

use crate::model::{Cache, Model, input};

/// A prompt is read this many tokens at a time, which bounds the temporaries.
pub const PIECE: usize = 512;

pub struct Generator<'m> {
    model: &'m Model,
    sequence: Sequence,
    caches: Vec<Cache>,
    /// Those of [`Model::forward`].
    operands: [Matrix; 3],
}

/// With the first so many rows of the inputs.
fn lend([inputs, logits, likeliest]: &mut [Matrix; 3], tokens: usize) -> warpweft::Result<[ViewMut<'_>; 3]> {
    Ok([inputs.view_mut().rows(..tokens)?, logits.view_mut(), likeliest.view_mut()])
}

impl<'m> Generator<'m> {
    /// Plans for prompts of up to so many tokens, with room for so many more.
    pub fn new(device: &Device, model: &'m Model, prompt: usize, more: usize) -> Result<Self> {
        let (config, piece) = (&model.config, prompt.min(PIECE));
        let capacity = prompt.saturating_add(more).min(config.max_position_embeddings);
        let cache =
            || device.zeros(model.activations, [config.num_key_value_heads, capacity, config.head_size()]);
        let caches = model.layers.iter().map(|_| Ok([cache()?, cache()?])).collect::<Result<Vec<_>>>();
        let mut caches =
            caches.with_context(|| format!("cannot cache {capacity} tokens; lower --max-tokens"))?;
        let mut operands = [
            device.zeros(DataType::I32, [piece, 3])?,
            device.zeros(DataType::F32, [1, config.vocab_size])?,
            device.zeros(DataType::I32, [1, 1])?,
        ];
        let sequence = device
            .plan_sequence(|steps| model.forward(steps, &mut caches, lend(&mut operands, piece)?))?
            .plan_also(|steps| model.forward(steps, &mut caches, lend(&mut operands, 1)?))?;
        Ok(Self { model, sequence, caches, operands })
    }

    /// Hands `choose` the likeliest next token with the logits, until it gives no token to go on with or the context is full.
    pub fn generate(
        &mut self,
        prompt: &[u32],
        mut choose: impl FnMut(u32, View<'_>) -> Result<Option<u32>>,
    ) -> Result<()> {
        let Self { model, sequence, caches, operands } = self;
        let mut choose = |[_, logits, likeliest]: [ViewMut<'_>; 3]| {
            let token = u32::try_from(likeliest.read::<i32>()?[0]).ok();
            choose(
                token.context("the model predicts NaN: it is damaged, or needs wider --activations")?,
                logits.view(),
            )
        };
        let rows = Vec::from_iter(prompt.iter().enumerate().map(|(position, &token)| input(token, position)));
        for piece in rows.chunks(PIECE) {
            let mut operands = lend(operands, piece.len())?;
            operands[0].write(piece.as_flattened())?;
            sequence.run(|steps| model.forward(steps, caches, operands))?;
        }
        let mut next = choose(lend(operands, 1)?)?;

        let capacity = caches[0][0].shape().rows;
        let mut step =
            sequence.record(lend(operands, 1)?, |steps, operands| model.forward(steps, caches, operands))?;
        for position in prompt.len()..capacity {
            let Some(token) = next else { break };
            step.operands()[0].write(&input(token, position))?;
            step.run()?;
            next = choose(step.operands())?;
        }
        Ok(())
    }
}
