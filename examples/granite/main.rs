//! Generates text with IBM's Granite mixture of experts, wholly on one device.
//!
//! ```sh
//! cargo run --release --example granite -- "Why is the sky blue?"   # downloads 2.7 GB once
//! cargo run --release --example granite -- --model=granite-Q4_K_M.gguf "Why is the sky blue?"
//! ```
//!
//! Read `model.rs` first, and then `generate.rs`. `docs/examples.md` has the accuracy and the rates.

mod bench;
mod chat;
mod check;
mod checkpoint;
mod config;
mod generate;
#[path = "../common/hub.rs"]
mod hub;
mod model;
#[cfg(test)]
mod tests;
mod trace;

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use warpweft::{DataType, Device, Options};

use chat::Chat;
use checkpoint::{Files, Loader};
use config::Config;
use generate::Generator;
use trace::Trace;

/// Answers prompts with a Granite mixture of experts. WARPWEFT_BACKEND=cuda|wgpu|cpu picks the backend
#[derive(Parser)]
struct Arguments {
    /// Each is answered by itself, with the likeliest token at every step
    #[arg(required_unless_present_any = ["check_layer", "bench"])]
    prompts: Vec<String>,

    /// A Hugging Face model name, a model's folder, or a GGUF file
    #[arg(long, default_value = "ibm-granite/granite-3.1-1b-a400m-instruct")]
    model: String,

    /// Round the experts' weights to 4 bits
    #[arg(long)]
    int4: bool,

    /// What the weights are multiplied by [default: int8 on the CPU, and else f16]
    #[arg(long, value_name = "TYPE", ignore_case = true)]
    activations: Option<Activations>,

    /// The most tokens in an answer
    #[arg(long, default_value = "256")]
    max_tokens: NonZeroUsize,

    /// The system message
    #[arg(long, default_value = "You are Granite, developed by IBM. You are a helpful AI assistant.")]
    system: String,

    /// Save the tokens and each step's probabilities in this safetensors file
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,

    /// Answer nothing, but time a prompt of 512 random tokens and 128 more, one at a time
    #[arg(long, conflicts_with_all = ["prompts", "trace", "check_layer"])]
    bench: bool,

    /// Answer nothing, but verify and time this layer's router and experts, as they are stored and in int4
    #[arg(long, value_name = "LAYER", conflicts_with_all = ["prompts", "int4", "trace"])]
    check_layer: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Activations {
    /// f16, which products with quantised weights may round to int8
    Int8,
    F16,
    Bf16,
    F32,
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
    let (start, is_cpu) = (Instant::now(), device.info().backend == "cpu");
    // The verifier's bound does not allow for int8.
    let rounds = arguments.activations.map_or(is_cpu, |given| given == Activations::Int8)
        && arguments.check_layer.is_none();
    let device = &device.with_options(Options::new().int8_activations(rounds));
    let activations = match arguments.activations {
        Some(Activations::F32) => DataType::F32,
        Some(Activations::Bf16) => DataType::BF16,
        _ => DataType::F16,
    };
    eprintln!("[{}]", device.info());
    let loading = || format!("cannot load {}", arguments.model);
    let files = Files::find(&arguments.model).with_context(loading)?;
    let config = Config::read(&files).with_context(loading)?;
    let loader = |files| Loader::new(device, files, config, activations).with_context(loading);
    let load = |files| loader(files)?.model(arguments.int4).with_context(loading);
    if let Some(layer) = arguments.check_layer {
        return check::expert_layer(device, &loader(files)?, config, layer, out);
    }
    if arguments.bench {
        return bench::run(device, &load(files)?, out);
    }

    // A bad prompt is refused before the weights are downloaded.
    let chat = Chat::open(&files, config).with_context(loading)?;
    let prompts = arguments.prompts.iter().map(|prompt| chat.encode(&arguments.system, prompt));
    let prompts = prompts.collect::<Result<Vec<_>>>()?;
    let trace = arguments.trace.as_deref().map(|path| Trace::create(path, arguments.model.as_ref()));
    let mut trace = trace.transpose()?;

    let (model, most_tokens) = (load(files)?, arguments.max_tokens.get());
    let longest = prompts.iter().map(Vec::len).max().unwrap_or(1);
    let mut generator = Generator::new(device, &model, longest, most_tokens)?;
    eprintln!("[ready in {:.2?}]", start.elapsed());

    for prompt in &prompts {
        let (mut decode, mut times) = (chat.decoder(), vec![Instant::now()]);
        trace.iter_mut().for_each(|trace| trace.begin(prompt));
        generator.generate(prompt, |token, logits| {
            times.push(Instant::now());
            trace.iter_mut().try_for_each(|trace| trace.step(token, logits))?;
            write!(out, "{}", decode(token)?)?;
            out.flush()?;
            Ok((token != config.eos_token_id && times.len() <= most_tokens).then_some(token))
        })?;
        writeln!(out)?;
        report_rates(prompt.len(), &times);
    }
    trace.map_or(Ok(()), Trace::save)
}

/// `times` holds the start, and then the moment of each new token.
fn report_rates(prompt_tokens: usize, times: &[Instant]) {
    let part = |name: &str, tokens: usize, [start, end]: [Instant; 2]| {
        format!("{tokens} {name} tokens at {:.1} tokens/s", tokens as f64 / (end - start).as_secs_f64())
    };
    let mut parts = vec![part("prompt", prompt_tokens, [times[0], times[1]])];
    if let [_, first, .., last] = *times {
        parts.push(part("more", times.len() - 2, [first, last]));
    }
    eprintln!("[{}]", parts.join(", then "));
}
