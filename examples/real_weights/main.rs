//! Compares the backends on the weights of a real language model.
//!
//! ```sh
//! cargo run --release --example real_weights                     # downloads SmolLM2-135M-Instruct
//! cargo run --release --example real_weights -- model.safetensors
//! ```

#[path = "../common/hub.rs"]
mod hub;
mod measure;
mod model;
mod products;
#[path = "../common/tensors.rs"]
mod tensors;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use warpweft::Device;

use measure::Measurement;
use model::Model;
use products::{Outcome, PRODUCTS};

/// The host's processors get less work, so that a software adapter ends in seconds.
const HOST_TOKENS: usize = 32;
const GPU_TOKENS: usize = 512;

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
    let Err(error) = run(&Arguments::parse(), &mut io::stdout()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    let devices = match &arguments.backend {
        Some(name) => vec![Ok(Device::open(name)?)],
        None => Device::backend_names().iter().map(|name| Device::open(name)).collect(),
    };
    let loading = || format!("cannot load {}", arguments.model);
    let files = model::open(&arguments.model).with_context(loading)?;
    let model = Model::find(&files).with_context(loading)?;

    writeln!(out, "{}", arguments.model)?;
    let mut passed = true;
    for device in devices {
        match device {
            Ok(device) => passed &= compare(&device, &model, arguments.tokens.map(usize::from), out)?,
            Err(reason) => writeln!(out, "\nskipped: {reason}")?,
        }
    }
    ensure!(passed, "not every operation passed");
    Ok(())
}

/// Prints a line for each product, and says whether all were right.
fn compare(device: &Device, model: &Model, tokens: Option<usize>, out: &mut impl Write) -> Result<bool> {
    let tokens = tokens.unwrap_or(if device.info().is_gpu { GPU_TOKENS } else { HOST_TOKENS });
    writeln!(out, "\n{}, {tokens} tokens", device.info())?;
    let mut passed = true;
    for (name, product) in PRODUCTS {
        let Outcome { measurement: Measurement { report, time, kernel }, operations } =
            product(device, model, tokens).with_context(|| format!("{name} on {}", device.info()))?;
        let (rate, error) = (operations / time.as_secs_f64() / 1e9, report.max_error());
        let verdict = if report.passed() { "passed".into() } else { report.to_string() };
        writeln!(
            out,
            "  {name:13} {time:>9.1?} {rate:>10.1} GOP/s  max error {error:7.1e}  {verdict}  {kernel}"
        )?;
        passed &= report.passed();
    }
    Ok(passed)
}
