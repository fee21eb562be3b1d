//! Attention.

use warpweft::{Attention, Result};

use crate::Tensor;
use crate::argument::Argument;
use crate::call::{Input, Operation, run};
use crate::lent::Form;

/// A head's size is a multiple of the first, up to the second.
const SIZES: [usize; 2] = [8, 256];

/// What [`attention`] may do beyond `softmax(Q K^T / sqrt(D)) V`. [`Attention`] defines each.
pub struct AttentionOptions<'a, T> {
    /// Whether query i of M sees only the keys up to `i + N - M`.
    pub causal: bool,
    /// In place of `1 / sqrt(D)`.
    pub scale: Option<f32>,
    /// Floats `[B, H, M, N]` to add to the logits. Each of B, H and M may be 1.
    pub mask: Option<&'a T>,
    /// Turns each scaled logit `s` into `softcap * tanh(s / softcap)`.
    pub softcap: Option<f32>,
    /// Floats `[H]`: one more logit in each row, which has no value.
    pub sinks: Option<&'a T>,
}

impl<T> Default for AttentionOptions<'_, T> {
    fn default() -> Self {
        Self { causal: false, scale: None, mask: None, softcap: None, sinks: None }
    }
}

/// For `q` `[B, H, M, D]`, and `k` and `v` `[B, G, N, D]`. The result is `[B, M, H, D]`, as an output projection wants it.
pub fn attention<T: Tensor>(q: &T, k: &T, v: &T, options: AttentionOptions<'_, T>) -> Result<T, T::Error> {
    let AttentionOptions { causal, scale, mask, softcap, sinks } = options;
    let mut q = Argument::floats("q", q)?;
    let (mut k, mut v) = (q.alike("k", k)?, q.alike("v", v)?);
    let mut mask = mask.map(|mask| q.any_floats("mask", mask)).transpose()?;
    let mut sinks = sinks.map(|sinks| q.any_floats("sinks", sinks)).transpose()?;
    let [batch, heads, queries, size] = q.last(4..=4, "[B, H, M, D]")?;
    let ([_, key_heads, keys, _], [step, most]) = (k.last(4..=4, "[B, G, N, D]")?, SIZES);
    k.expect_shape(&[batch, key_heads, keys, size])?;
    v.expect_shape(k.shape())?;
    ensure!(
        (step..=most).contains(&size) && size.is_multiple_of(step),
        Shape,
        "q has heads of size {size}, which must be a multiple of {step} up to {most}"
    );
    ensure!(
        heads > 0 && heads.is_multiple_of(key_heads),
        Shape,
        "q has {heads} heads, which the {key_heads} of k cannot share"
    );
    ensure!(
        softcap.is_none_or(|cap| cap > 0.0 && cap.is_finite()),
        InvalidArgument,
        "softcap must be finite and above 0"
    );
    sinks.iter().try_for_each(|sinks| sinks.expect_shape(&[heads]))?;
    if let Some(mask) = &mask {
        let (found, mut needed) = (mask.last::<4>(4..=4, "[B, H, M, N]")?, [batch, heads, queries, keys]);
        (0..3).filter(|&axis| found[axis] == 1).for_each(|axis| needed[axis] = 1);
        mask.expect_shape(&needed)?;
    }

    let [queries_in, keys_in, values_in] =
        [q.lend(Form::Heads)?, k.lend(Form::Heads)?, v.lend(Form::Heads)?].map(Input::Tensor);
    let mask = mask.as_mut().map(|mask| mask.lend(Form::Heads)).transpose()?;
    let sinks = sinks.as_mut().map(|sinks| sinks.lend(Form::Rows)).transpose()?;
    let inputs = [queries_in, keys_in, values_in, mask.into(), sinks.into()];
    let operation = Operation::Attention {
        heads: [heads, key_heads],
        size,
        is_causal: causal,
        scale: scale.map(f32::to_bits),
        softcap: softcap.map(f32::to_bits),
    };
    run(
        operation,
        &q,
        inputs,
        (&[batch, queries, heads, size], Form::JoinedHeads),
        |steps, [q, k, v, mask, sinks], y| {
            let [q, k, v] = [q, k, v].map(|operand| operand.tensor().heads());
            let mut attention = Attention::new(q?, k?, v?, y.adjacent_heads(heads)?);
            attention = if causal { attention.causal() } else { attention };
            attention = scale.into_iter().fold(attention, Attention::scale);
            attention = softcap.into_iter().fold(attention, Attention::softcap);
            if let Some(mask) = mask.given() {
                attention = attention.mask(mask.heads()?);
            }
            steps.push(if let Some(sinks) = sinks.given() {
                attention.sinks(sinks.view()?)
            } else {
                attention
            })
        },
    )
}
