//! `--check-layer`: one layer's router and experts, with each product timed and verified against f64.
//!
//! It reads only that layer's tensors, so a checkpoint may be cut down to them.

use std::io::Write;
use std::time::Instant;

use anyhow::{Result, ensure};
use warpweft::Device;

use crate::checkpoint::Checkpoint;
use crate::config::Config;
use crate::experts::{Experts, Precision};
use crate::host::RmsNorm;
use crate::measure::{Measurement, REPLAYS, measure, median};
use crate::model::PREFILL_TOKENS;

pub fn expert_layer(
    device: &Device,
    checkpoint: &Checkpoint,
    config: Config,
    layer: usize,
    out: &mut impl Write,
) -> Result<()> {
    let layers = config.num_hidden_layers;
    ensure!(layer < layers, "there is no layer {layer}: the model has {layers}, counted from 0");
    let norm = RmsNorm::load(checkpoint, config, &format!("model.layers.{layer}.post_attention_layernorm"))?;
    let bf16 = Experts::load(device, checkpoint, config, layer, Precision::Bf16)?;
    let int4 = Experts::load(device, checkpoint, config, layer, Precision::Int4)?;
    writeln!(out, "layer {layer}: {} of {} experts", config.num_experts_per_tok, config.num_local_experts)?;

    let mut random = fastrand::Rng::with_seed(0);
    for tokens in [1, PREFILL_TOKENS] {
        let hidden: Vec<_> = (0..tokens * config.hidden_size).map(|_| random.f32() - 0.5).collect();
        let x = norm.apply(&hidden);
        writeln!(out, "\nbf16, {tokens} token(s)")?;
        let unrounded = check(device, &bf16, &x, out)?;
        writeln!(out, "int4, {tokens} token(s)")?;
        let rounded = check(device, &int4, &x, out)?;
        writeln!(out, "  int4 changes the output by {:.1}%", 100.0 * relative_error(&rounded, &unrounded))?;
    }
    Ok(writeln!(out, "\nevery product passed")?)
}

/// Prints a line for each product and one for the layer, and returns the layer's output.
fn check(device: &Device, experts: &Experts, x: &[f32], out: &mut impl Write) -> Result<Vec<f32>> {
    let y = experts.forward_by(device, x, |name, gemm| {
        let Measurement { report, time, kernel } = measure(device, &mut [gemm])?;
        ensure!(report.passed(), "{name} on {kernel} is {report}");
        let (error, ratio) = (report.max_error(), report.worst_ratio());
        Ok(writeln!(out, "  {name:8} {time:>9.1?}  error {error:.1e}, {ratio:.3} of its bound  {kernel}")?)
    })?;
    let wall_time = |_| {
        let start = Instant::now();
        experts.forward(device, x).map(|_| start.elapsed())
    };
    let time = median((0..REPLAYS).map(wall_time).collect::<Result<_>>()?);
    writeln!(out, "  {:8} {time:>9.1?}  with the copies and the host's steps", "layer")?;
    Ok(y)
}

/// The length of the difference over the length of `expected`.
fn relative_error(found: &[f32], expected: &[f32]) -> f32 {
    let difference: f32 = found.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
    (difference / expected.iter().map(|x| x * x).sum::<f32>()).sqrt()
}
