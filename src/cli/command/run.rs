//! `warpweft run`: one operation, from a safetensors file to another.

use std::path::PathBuf;

use crate::api::Device;
use crate::base::{self, DataType, ensure};
use crate::cli::{
    AtomicFile, AttentionJob, Job, JobKind, LayerArgs, LogitArgs, MoeJob, NarrowArgs, RouterArgs,
    SavedTensor, SoftmaxMode, TensorFile, Workload, finite, note, open_device, progress_bar, save_tensors,
};
use anyhow::{Context, Result};
use indicatif::ProgressBar;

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

    /// Scales c, or a layer's bias [default: 1 where there is one]
    #[arg(long, value_name = "X", allow_hyphen_values = true, value_parser = finite)]
    beta: Option<f32>,

    /// The output's type: f16, bf16, f32, or narrow if A is [default: A's, bf16 for a narrow A, s32 for w4a4]
    #[arg(long = "D", value_name = "TYPE")]
    output_type: Option<DataType>,

    /// What softmax makes of each row [default: softmax]
    #[arg(long, ignore_case = true)]
    mode: Option<SoftmaxMode>,

    /// Hide column j from row i of a softmax or of attention unless j <= i + N - M
    #[arg(long)]
    causal: bool,

    #[command(flatten)]
    layer: LayerArgs,

    #[command(flatten)]
    narrow: NarrowArgs,

    #[command(flatten)]
    router: RouterArgs,

    #[command(flatten)]
    logits: LogitArgs,
}

pub fn main(backend: Option<&str>, arguments: &Arguments) -> Result<()> {
    arguments.expect_own_flags()?;
    let reading = stage(0, "reading");
    if arguments.operation == JobKind::Moe {
        let job = MoeJob::read(&arguments.input, &arguments.router)?;
        let (output, device, progress) = start(backend, arguments, reading)?;
        let uploaded = job.upload(&device)?;
        advance(&progress, "multiplying");
        let d = uploaded.run(&device, arguments.output_type)?;
        advance(&progress, "writing");
        let shape = vec![d.shape().rows, d.shape().columns];
        return Ok(save_tensors(output, vec![SavedTensor { name: "d".into(), shape, view: d.view() }])?);
    }
    if arguments.operation == JobKind::Attention {
        let job = AttentionJob::read(&arguments.input)?;
        let (output, device, progress) = start(backend, arguments, reading)?;
        let uploaded = job.upload(&device)?;
        advance(&progress, "multiplying");
        let results = uploaded.run(&device, arguments.logits, arguments.causal, arguments.output_type)?;
        advance(&progress, "writing");
        return Ok(save_tensors(output, results.tensors())?);
    }
    let job = read_product(arguments, &reading)?;
    let (output, device, progress) = start(backend, arguments, reading)?;
    let mut uploaded = job.upload(&device)?;
    drop(job);
    advance(&progress, "multiplying");
    device.run(uploaded.groups())?;
    advance(&progress, "writing");
    Ok(save_tensors(output, uploaded.outputs())?)
}

fn stage(done: u64, name: &'static str) -> ProgressBar {
    progress_bar(4).with_position(done).with_message(name)
}

fn advance(progress: &ProgressBar, name: &'static str) {
    progress.inc(1);
    progress.set_message(name);
}

/// Claims the output and opens the device, once the input has been found good.
fn start(
    backend: Option<&str>,
    arguments: &Arguments,
    reading: ProgressBar,
) -> Result<(AtomicFile, Device, ProgressBar)> {
    // A bar must be gone before a note is printed.
    drop(reading);
    let output = AtomicFile::create(&arguments.output)?;
    let device = open_device(backend.unwrap_or("auto"))?;
    for (name, reason) in &device.info().passed_over {
        note(format_args!("passed over {name}: {reason}"));
    }
    note(format_args!("running on {}", device.info()));
    Ok((output, device, stage(1, "uploading")))
}

impl Arguments {
    fn expect_own_flags(&self) -> base::Result<()> {
        let (kind, is_moe) = (self.operation, self.operation == JobKind::Moe);
        self.narrow.expect_for(kind)?;
        ensure!(
            kind == JobKind::Linear || self.layer == LayerArgs::default(),
            InvalidArgument,
            "--weights, --prefix, --config, --weight-format, --group-size and --quantize-activations \
             are for w4a16, or linear"
        );
        ensure!(
            is_moe || self.router == RouterArgs::default(),
            InvalidArgument,
            "--top and --renormalize are for moe"
        );
        let shapes_a_product = self.alpha != 1.0 || self.beta.is_some() || self.mode.is_some();
        match kind {
            JobKind::Attention => {
                ensure!(
                    !shapes_a_product,
                    InvalidArgument,
                    "attention takes no --alpha, --beta or --mode; see --scale"
                );
            }
            _ => {
                ensure!(
                    self.logits == LogitArgs::default(),
                    InvalidArgument,
                    "--scale, --softcap and --window are for attention"
                );
            }
        }
        ensure!(
            !(is_moe && (shapes_a_product || self.causal)),
            InvalidArgument,
            "moe takes no --alpha, --beta, --mode or --causal"
        );
        Ok(())
    }
}

fn read_product(arguments: &Arguments, progress: &ProgressBar) -> Result<Job> {
    let Arguments { operation, input, alpha, beta, output_type, mode, causal, layer, narrow, .. } = arguments;
    let job = match operation {
        JobKind::Linear => layer.read(input)?,
        _ => Job::read(*operation, &TensorFile::open(input)?, narrow)
            .with_context(|| input.display().to_string())?,
    };
    let mut job = job.alpha(*alpha)?;
    if mode.is_some() || *causal {
        job = job.softmax(mode.unwrap_or(SoftmaxMode::Softmax), *causal)?;
    }
    if let Some(beta) = *beta {
        if beta == 0.0 && job.has_c() {
            progress.suspend(|| note("warning: --beta=0 leaves c out of the result"));
        }
        job = job.beta(beta)?;
    }
    if let Some(output_type) = *output_type {
        job = job.output(output_type)?;
    }
    Ok(job)
}
