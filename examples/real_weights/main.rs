//! Compares the backends on the weights of a real language model.
//!
//! ```sh
//! cargo run --release --example real_weights                     # downloads SmolLM2-135M-Instruct
//! cargo run --release --example real_weights -- model.safetensors
//! ```

#[path = "../common/hub.rs"]
mod hub;
mod model;
#[cfg(test)]
mod tests;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;
use warpweft::cli::{Comparison, Inputs, Job, JobKind, Tensor, note, print, quiet_headless_mesa};
use warpweft::quant::pack_s4;
use warpweft::{DataType, Device};

use model::{Model, Weight};

/// The host's processors get less work, so that a software adapter ends in seconds.
const HOST_TOKENS: usize = 32;
const GPU_TOKENS: usize = 512;
/// Half of WebGPU's default binding limit. A larger head is cut short on the host's processors.
const HOST_HEAD_BYTES: usize = 64 << 20;

/// Compares the backends on the weights of a Llama-style model
#[derive(Parser)]
struct Arguments {
    /// A Hugging Face model name, a safetensors file, or a model's folder
    #[arg(default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,

    /// Use this backend alone: auto, cuda, wgpu or cpu
    #[arg(long)]
    backend: Option<String>,

    /// The rows of activations [default: 512 on a GPU, or else 32]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    tokens: Option<u16>,
}

fn main() -> ExitCode {
    // SAFETY: no other thread has started.
    unsafe { quiet_headless_mesa() };
    let Err(error) = run(&Arguments::parse()) else { return ExitCode::SUCCESS };
    note(format_args!("error: {error:#}"));
    ExitCode::FAILURE
}

fn run(arguments: &Arguments) -> Result<()> {
    let mut comparison = Comparison::open(arguments.backend.as_deref())?;
    let model = Model::load(&arguments.model)?;
    compare(&mut comparison, &model, arguments.tokens.map(usize::from));
    print(format_args!("{}\n\n{comparison}", arguments.model))?;
    ensure!(comparison.passed(), "not every operation passed");
    Ok(())
}

fn compare(comparison: &mut Comparison, model: &Model, tokens: Option<usize>) {
    let tokens =
        |device: &Device| tokens.unwrap_or(if device.info().is_gpu { GPU_TOKENS } else { HOST_TOKENS });

    // One layer's seven projections differ in N and K, and run as one launch.
    comparison.add("7 projections", |device| {
        let groups = model.projections.iter().map(|weight| {
            let a = model.activations(tokens(device), weight.columns())?.into_tensor();
            Ok(Inputs { a, b: weight.clone().into_tensor(), c: None })
        });
        Job::new(JobKind::Grouped, groups.collect::<warpweft::Result<_>>()?)?.upload(device)
    });

    // The output head gives each token's probabilities, with no logits stored in 16 bits.
    comparison.add("head softmax", |device| {
        let head = model.head.truncated(if device.info().is_gpu { usize::MAX } else { HOST_HEAD_BYTES })?;
        let a = model.activations(tokens(device), head.columns())?.into_tensor();
        let inputs = Inputs { a, b: head.into_tensor(), c: None };
        Job::new(JobKind::Softmax, vec![inputs])?.output(DataType::F32)?.upload(device)
    });

    comparison.add("int4 MLP", |device| {
        let weight = model.up_projection();
        let a = quantise(&model.activations(tokens(device), weight.columns())?)?;
        Job::new(JobKind::W4a4, vec![Inputs { a, b: quantise(weight)?, c: None }])?.upload(device)
    });
}

/// Scales each row so that its largest magnitude is 7, and rounds it to 4 bits.
fn quantise(weight: &Weight) -> warpweft::Result<Tensor> {
    let (rows, columns) = (weight.rows(), weight.columns());
    let mut levels = Vec::with_capacity(rows * columns);
    for row in weight.values().chunks(columns) {
        let largest = row.iter().fold(f32::MIN_POSITIVE, |largest, value| largest.max(value.abs()));
        levels.extend(row.iter().map(|value| (value / largest * 7.0).round() as i8));
    }
    Tensor::new(weight.name(), DataType::S4, &[rows, columns.div_ceil(2)], pack_s4(&levels, [rows, columns])?)
}
