//! `warpweft bench`: verify and time the cases of a workloads file.

use std::path::PathBuf;

use anyhow::Result;
use warpweft::cli::bench::{Benchmark, Case, FloatType, Suite};
use warpweft::cli::open_device;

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

    /// The types of the float operands
    #[arg(
        long = "type",
        value_name = "TYPES",
        value_delimiter = ',',
        ignore_case = true,
        default_value = "bf16"
    )]
    types: Vec<FloatType>,

    /// Print events as JSON, and wait for a line on standard input before each case uses the device
    #[arg(long)]
    paced: bool,
}

pub fn main(backend: Option<&str>, arguments: &Arguments) -> Result<()> {
    let Arguments { workloads, output, suites, cases, types, paced } = arguments;
    let cases = Case::read(workloads, suites, cases)?;
    let benchmark = Benchmark { cases: &cases, types, output: output.as_deref(), paced: *paced };
    Ok(benchmark.run(&open_device(backend.unwrap_or("auto"))?)?)
}
