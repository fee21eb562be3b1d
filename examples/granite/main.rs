//! Generates text with IBM's Granite mixture of experts. warpweft computes every matrix product.
//!
//! ```sh
//! cargo run --release --example granite -- "Why is the sky blue?"   # downloads 2.7 GB once
//! cargo run --release --example granite -- --int4 --model path/to/folder "Why is the sky blue?"
//! ```
//!
//! Read `model.rs` first, then `attention.rs` and `experts.rs`. `docs/examples.md` has the accuracy.

mod attention;
mod chat;
mod check;
mod checkpoint;
mod config;
mod experts;
mod host;
#[path = "../common/hub.rs"]
mod hub;
mod model;
#[path = "../common/tensors.rs"]
mod tensors;
#[cfg(test)]
mod tests;
mod trace;

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::Parser;
use warpweft::Device;

use chat::Chat;
use checkpoint::Checkpoint;
use config::Config;
use experts::Precision;
use hub::Source;
use model::Model;
use trace::Trace;

/// Answers prompts with a Granite mixture of experts. WARPWEFT_BACKEND=cuda|wgpu|cpu picks the backend
#[derive(Parser)]
struct Arguments {
    /// Each is answered by itself, with the likeliest token at every step
    #[arg(required_unless_present = "check_layer")]
    prompts: Vec<String>,

    /// A Hugging Face model name, or a model's folder
    #[arg(long, default_value = "ibm-granite/granite-3.1-1b-a400m-instruct")]
    model: String,

    /// Round the experts' weights to 4 bits
    #[arg(long)]
    int4: bool,

    /// The most tokens in an answer
    #[arg(long, default_value = "256")]
    max_tokens: NonZeroUsize,

    /// The system message
    #[arg(long, default_value = "You are Granite, developed by IBM. You are a helpful AI assistant.")]
    system: String,

    /// Save the tokens and each step's probabilities in this safetensors file
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,

    /// Generate nothing, but verify and time this layer's router and experts, in bf16 and int4
    #[arg(long, value_name = "LAYER", conflicts_with_all = ["prompts", "int4", "trace"])]
    check_layer: Option<usize>,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let outcome =
        Device::auto().map_err(Into::into).and_then(|device| run(&device, &arguments, &mut io::stdout()));
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run(device: &Device, arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    eprintln!("[{}]", device.info());
    let loading = || format!("cannot load {}", arguments.model);
    let source = Source::new(&arguments.model).with_context(loading)?;
    let config = Config::read(&source).with_context(loading)?;
    if let Some(layer) = arguments.check_layer {
        let checkpoint = Checkpoint::open(&source).with_context(loading)?;
        return check::expert_layer(device, &checkpoint, config, layer, out);
    }

    // A bad prompt is refused before the weights are downloaded.
    let chat = Chat::open(&source, config).with_context(loading)?;
    let prompts = arguments.prompts.iter().map(|prompt| chat.encode(&arguments.system, prompt));
    let prompts = prompts.collect::<Result<Vec<_>>>()?;

    let mut trace = arguments.trace.as_deref().map(Trace::create).transpose()?;

    let precision = if arguments.int4 { Precision::Int4 } else { Precision::Bf16 };
    let mut model = Checkpoint::open(&source)
        .and_then(|checkpoint| Model::load(device, &checkpoint, config, precision))
        .with_context(loading)?;

    for prompt in &prompts {
        let (mut decode, mut times) = (chat.decoder(), vec![Instant::now()]);
        trace.iter_mut().for_each(|trace| trace.begin(prompt));
        model.generate(prompt, arguments.max_tokens.get(), |token, probabilities| {
            times.push(Instant::now());
            trace.iter_mut().for_each(|trace| trace.step(token, probabilities));
            write!(out, "{}", decode(token)?)?;
            Ok(out.flush()?)
        })?;
        writeln!(out)?;
        report_speed(prompt.len(), &times);
    }
    trace.map_or(Ok(()), Trace::save)
}

/// `times` holds the start, and then the moment of each new token.
fn report_speed(prompt_tokens: usize, times: &[Instant]) {
    if let [start, first, .., last] = times {
        let rate = (times.len() - 2) as f64 / (*last - *first).as_secs_f64();
        eprintln!("[{prompt_tokens} prompt tokens in {:.2?}, then {rate:.2} tokens/s]", *first - *start);
    }
}
