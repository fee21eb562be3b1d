//! `--check-layer`: one layer's router and experts, timed and verified against f64.
//!
//! It reads only that layer's tensors, so a checkpoint may be cut down to them.

use std::io::Write;
use std::time::Instant;

use anyhow::{Result, ensure};
use warpweft::verify::Reference;
use warpweft::{DataType, Device, Matrix, Step};

use crate::checkpoint::Loader;
use crate::config::Config;
use crate::model::Mixture;

const TOKENS: [usize; 2] = [1, 256];
/// A time is the median of this many.
const RUNS: usize = 5;

pub fn expert_layer(
    device: &Device,
    loader: &Loader<'_>,
    config: Config,
    layer: usize,
    out: &mut impl Write,
) -> Result<()> {
    let layers = config.num_hidden_layers;
    ensure!(layer < layers, "there is no layer {layer}: the model has {layers}, counted from 0");
    let (gains, stored, int4) =
        (loader.mixture_gains(layer)?, loader.mixture(layer, false)?, loader.mixture(layer, true)?);
    writeln!(out, "layer {layer}: {} of {} experts", config.num_experts_per_tok, config.num_local_experts)?;

    let mut random = fastrand::Rng::with_seed(0);
    for tokens in TOKENS {
        let stream = Vec::from_iter((0..tokens * config.hidden_size).map(|_| random.f32() - 0.5));
        let stream = device.upload(&stream, [tokens, config.hidden_size])?;
        let mut x = device.zeros(stored.router.data_type(), stream.shape())?;
        device.run_step(Step::rms_norm(&stream, &gains, config.rms_norm_eps, &mut x))?;
        writeln!(out, "\nas stored, {tokens} token(s)")?;
        let unrounded = check(device, &config, &stored, &x, out)?;
        writeln!(out, "int4, {tokens} token(s)")?;
        let rounded = check(device, &config, &int4, &x, out)?;
        writeln!(out, "  int4 changes the output by {:.1}%", 100.0 * relative_error(&rounded, &unrounded))?;
    }
    Ok(writeln!(out, "\nevery run passed")?)
}

/// Prints the layer's time and its error, and returns its output.
fn check(
    device: &Device,
    config: &Config,
    mixture: &Mixture,
    x: &Matrix,
    out: &mut impl Write,
) -> Result<Vec<f32>> {
    let mut y = device.zeros(DataType::F32, x.shape())?;
    let mut planned = device.plan_sequence(|steps| steps.moe(mixture.on(config, x, &mut y)))?;
    let reference = Reference::capture_moe(&mixture.on(config, x, &mut y))?;
    let wall_time = |_| {
        let start = Instant::now();
        planned.run(|steps| steps.moe(mixture.on(config, x, &mut y)))?;
        device.synchronize().map(|()| start.elapsed())
    };
    let mut times = (0..RUNS).map(wall_time).collect::<Result<Vec<_>, _>>()?;
    times.sort();
    let report = reference.check_moe(&y)?;
    ensure!(report.passed(), "the layer is {report}");
    let (time, error, ratio) = (times[RUNS / 2], report.max_error(), report.worst_ratio());
    writeln!(out, "  {time:.1?} on the host's clock; error {error:.1e}, {ratio:.3} of its bound")?;
    Ok(y.read()?)
}

/// The length of the difference over the length of `expected`.
fn relative_error(found: &[f32], expected: &[f32]) -> f32 {
    let difference: f32 = found.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
    (difference / expected.iter().map(|x| x * x).sum::<f32>()).sqrt()
}
