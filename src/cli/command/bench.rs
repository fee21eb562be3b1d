//! `warpweft bench`: verify and time the cases of a workloads file.

use std::path::PathBuf;

use crate::cli::bench::{Benchmark, Case, ExtraRun, Offer, Precision, RunMode, Suite};
use crate::cli::open_device;
use crate::spec::Operation;
use anyhow::Result;

#[derive(clap::Args)]
pub struct Arguments {
    /// The cases, laid out as in benches/workloads.json
    #[arg(value_name = "WORKLOADS.json")]
    workloads: PathBuf,

    /// Where the table goes. It is brought up to date after every case
    #[arg(long, value_name = "OUT.csv")]
    output: Option<PathBuf>,

    /// Run only these suites
    #[arg(long = "suite", value_name = "NAMES", value_delimiter = ',', ignore_case = true)]
    suites: Vec<Suite>,

    /// Run only these cases
    #[arg(long = "case", value_name = "NAMES", value_delimiter = ',')]
    cases: Vec<String>,

    /// The types of the operands
    #[arg(
        long = "type",
        value_name = "TYPES",
        value_delimiter = ',',
        ignore_case = true,
        default_value = "bf16"
    )]
    types: Vec<Precision>,

    /// Run the softmax cases as logsumexp, which stores one value a row
    #[arg(long)]
    logsumexp: bool,

    /// Run the softmax cases as plain products, which is the least that they could take
    #[arg(long, conflicts_with = "logsumexp")]
    gemm_alone: bool,

    /// Keep to CUDA's mma family, which is all that chips other than Hopper have
    #[arg(long)]
    mma: bool,

    /// Let products of 4-bit weights round their activations to int8
    #[arg(long, conflicts_with = "mma")]
    int8: bool,

    /// Run single cases once more, in another type, as logsumexp, as gemm, as mma or as int8, as in vocab-llama:logsumexp
    #[arg(long, value_name = "CASE:FORM", value_delimiter = ',')]
    also: Vec<ExtraRun>,

    /// Print events as JSON, and wait for a line on standard input before each case uses the device
    #[arg(long)]
    paced: bool,
}

pub fn main(backend: Option<&str>, arguments: &Arguments) -> Result<()> {
    let Arguments { workloads, output, suites, cases, types, logsumexp, gemm_alone, mma, int8, also, paced } =
        arguments;
    let cases = Case::read(workloads, suites, cases)?;
    let softmax_as = match (logsumexp, gemm_alone) {
        (true, _) => Operation::LogSumExp,
        (_, true) => Operation::Gemm,
        _ => Operation::Softmax,
    };
    let offer = match (mma, int8) {
        (true, _) => Offer::Mma,
        (_, true) => Offer::Int8,
        _ => Offer::Usual,
    };
    let modes: Vec<_> = types.iter().map(|&precision| RunMode { precision, softmax_as, offer }).collect();
    let benchmark = Benchmark {
        cases: &cases,
        modes: &modes,
        extra_runs: also,
        output: output.as_deref(),
        paced: *paced,
    };
    Ok(benchmark.run(&open_device(backend.unwrap_or("auto"))?)?)
}
