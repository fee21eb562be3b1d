//! `warpweft run`: one operation, from a safetensors file to another.

use std::path::PathBuf;

use anyhow::{Context, Result};
use warpweft::DataType;
use warpweft::cli::{AtomicFile, Job, JobKind, TensorFile, Workload, finite, note, open_device};

#[derive(clap::Args)]
pub struct Arguments {
    /// What to compute. B is stored as a linear layer's weight, so the product is A times B transposed
    #[arg(ignore_case = true)]
    operation: JobKind,

    /// The input tensors, and no others
    #[arg(value_name = "IN.safetensors")]
    input: PathBuf,

    /// Where the outputs go. It is replaced only if the run succeeds
    #[arg(value_name = "OUT.safetensors")]
    output: PathBuf,

    /// Scales the product
    #[arg(long, value_name = "X", default_value_t = 1.0, allow_hyphen_values = true, value_parser = finite)]
    alpha: f32,

    /// Scales c [default: 1 where there is a c]
    #[arg(long, value_name = "X", allow_hyphen_values = true, value_parser = finite)]
    beta: Option<f32>,

    /// The output's type: f16, bf16 or f32 [default: A's, or s32 for w4a4]
    #[arg(long = "D", value_name = "TYPE")]
    output_type: Option<DataType>,
}

pub fn main(backend: Option<&str>, arguments: &Arguments) -> Result<()> {
    let job = read_job(arguments)?;
    let output = AtomicFile::create(&arguments.output)?;

    let device = open_device(backend.unwrap_or("auto"))?;
    for (name, reason) in &device.info().passed_over {
        note(format_args!("passed over {name}: {reason}"));
    }
    note(format_args!("running on {}", device.info()));

    let mut uploaded = job.upload(&device)?;
    device.run(uploaded.groups())?;
    Ok(TensorFile::write(output, &uploaded.download()?)?)
}

fn read_job(arguments: &Arguments) -> Result<Job> {
    let Arguments { operation, input, alpha, beta, output_type, .. } = arguments;
    let job = Job::read(*operation, &mut TensorFile::open(input)?);
    let mut job = job.with_context(|| input.display().to_string())?.alpha(*alpha)?;
    if let Some(beta) = *beta {
        if beta == 0.0 && job.has_c() {
            note("warning: --beta=0 leaves c out of the result");
        }
        job = job.beta(beta)?;
    }
    if let Some(output_type) = *output_type {
        job = job.output(output_type)?;
    }
    Ok(job)
}
