//! `warpweft kernels` and `warpweft emit`: list a part of the manifest, or write it out. Neither needs a GPU.

use std::path::PathBuf;

use crate::backend::{Kernel, Level};
use crate::backends;
use crate::base::{Error, ErrorKind};
use crate::cli::filter::{Filter, FilterArgs};
use crate::cli::{emit, note, print};
use anyhow::Result;

/// Cubins for Ampere also run on Ada.
const USUAL_ARCHITECTURES: [&str; 2] = ["80", "90a"];

#[derive(clap::Args)]
pub struct EmitArguments {
    /// The bundle's folder. Kernels that it already holds are kept, and renewed
    #[arg(long, short, value_name = "FOLDER", default_value = "kernel-bundle")]
    output: PathBuf,

    /// Compile nothing new. Otherwise there are cubins for --architectures, or for 80 and 90a
    #[arg(long)]
    sources_only: bool,

    #[command(flatten)]
    filter: FilterArgs,
}

pub fn list(backend: Option<&str>, filter: &FilterArgs) -> Result<()> {
    let kernels = match choose(backend, &filter.build_at(Level::Default)?) {
        Ok(kernels) => kernels,
        Err(reason) => {
            note(reason);
            return Ok(());
        }
    };
    let names: Vec<_> = kernels.iter().map(Kernel::to_string).collect();
    let width = names.iter().map(String::len).max().unwrap_or(0);
    for (name, kernel) in names.iter().zip(&kernels) {
        let level = format!("{:?}", kernel.level).to_lowercase();
        let runs_on = match kernel.architectures.clone().map(|range| range.into_inner()) {
            None => "any".into(),
            Some((first, u32::MAX)) => format!("sm_{first}+"),
            Some((first, last)) if first == last => format!("sm_{first}"),
            Some((first, last)) => format!("sm_{first}-{last}"),
        };
        print(format_args!(
            "{name:<width$}  {level:<7}  {runs_on:<8}  {:>6} bytes shared",
            kernel.shared_memory
        ))?;
    }
    Ok(())
}

pub fn write(backend: Option<&str>, arguments: &EmitArguments) -> Result<()> {
    let filter = arguments.filter.build_at(Level::Default)?;
    let kernels =
        choose(backend, &filter).map_err(|reason| Error::new(ErrorKind::InvalidArgument, reason))?;
    let architectures = match filter.architectures() {
        _ if arguments.sources_only => Vec::new(),
        [] => USUAL_ARCHITECTURES.into_iter().map(str::parse).collect::<Result<_, _>>()?,
        chosen => chosen.to_vec(),
    };
    let contents = emit(&arguments.output, &kernels, &architectures)?;
    for name in &contents.dropped {
        note(format_args!("warning: the bundle held {name}, which this warpweft does not have"));
    }
    let (folder, kernels, files, cubins) =
        (arguments.output.display(), contents.kernels, contents.files, contents.cubins);
    Ok(print(format_args!("{folder}: kernels {kernels}, files {files}, cubins {cubins}"))?)
}

/// The kernels that pass, or why there are none.
fn choose(backend: Option<&str>, filter: &Filter) -> Result<Vec<Kernel>, &'static str> {
    let backend =
        backend.and_then(|name| name.split(':').next()).filter(|name| !name.eq_ignore_ascii_case("auto"));
    let mut kernels = backends::all();
    kernels.retain(|kernel| backend.is_none_or(|name| name.eq_ignore_ascii_case(kernel.backend)));
    let (kept, dropped): (Vec<_>, Vec<_>) = kernels.into_iter().partition(|kernel| filter.keeps(kernel));
    if kept.is_empty() { Err(filter.why_none(&dropped)) } else { Ok(kept) }
}
