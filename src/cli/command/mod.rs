//! The subcommands, and their arguments.

mod bench;
mod compare;
mod devices;
mod inspect;
mod kernels;
mod profile;
mod run;

use std::process::ExitCode;

use crate::cli::filter::FilterArgs;
use crate::cli::profile::ProfileArgs;
use crate::cli::{
    BackendName, calibrate, exit_status, note, parse_arguments, quiet_headless_mesa, show_warnings,
};
use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(version, about)]
#[command(after_help = "Exit status: 0 all well, 1 a wrong result or failed run, 2 bad usage or input.")]
struct Arguments {
    /// Use this backend alone, or one of its devices, as in cuda:1; it is an error if it cannot open. WARPWEFT_BACKEND overrides auto
    #[arg(long, global = true, ignore_case = true, value_parser = BackendName)]
    backend: Option<String>,

    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Verify and time the three operations on every backend found (the default)
    Compare,
    /// Show each backend's device and abilities, or why it is unavailable
    Devices,
    /// List a model's linear layers, and whether each loads or why not
    Inspect(inspect::Arguments),
    /// Run one operation on the tensors of a safetensors file
    Run(run::Arguments),
    /// List the manifest's kernels, one a line
    Kernels(FilterArgs),
    /// Write kernels' sources and cubins to a bundle, which runs without NVRTC
    Emit(kernels::EmitArguments),
    /// Sweep, verify and time kernels, with cutlass_profiler's flags
    Profile(Box<ProfileArgs>),
    /// Verify and time the cases of a workloads file
    Bench(bench::Arguments),
    /// Fit the planner's cost model to a device, by timing random shapes
    Calibrate(calibrate::Arguments),
}

/// The command's entry point, which is no part of the API.
///
/// # Safety
///
/// No other thread may have started, since it sets an environment variable.
pub unsafe fn main() -> ExitCode {
    // SAFETY: the caller has started no thread.
    unsafe { quiet_headless_mesa() };
    show_warnings();
    let Arguments { backend, command } = parse_arguments(std::env::args_os());
    let backend = backend.as_deref();
    let outcome = match command.unwrap_or(Command::Compare) {
        Command::Compare => compare::main(backend),
        Command::Bench(arguments) => bench::main(backend, &arguments),
        Command::Calibrate(arguments) => calibrate::main(backend, &arguments).map_err(Into::into),
        Command::Kernels(filter) => kernels::list(backend, &filter),
        Command::Emit(arguments) => kernels::write(backend, &arguments),
        Command::Devices => devices::main(backend),
        Command::Inspect(arguments) => inspect::main(&arguments),
        Command::Run(arguments) => run::main(backend, &arguments),
        Command::Profile(arguments) => profile::main(backend, *arguments),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    note(format_args!("error: {error:#}"));
    error.downcast_ref().map(exit_status).map_or(ExitCode::FAILURE, ExitCode::from)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use clap::CommandFactory;

    use super::*;

    /// Every flag and alias, hidden or not, and every value that clap knows for one.
    fn spellings() -> BTreeSet<String> {
        let (mut command, mut lines) = (Arguments::command(), BTreeSet::new());
        command.build();
        for subcommand in command.get_subcommands() {
            for argument in subcommand.get_arguments() {
                let flags =
                    argument.get_long().into_iter().chain(argument.get_all_aliases().unwrap_or_default());
                let mut names = Vec::from_iter(flags.map(|flag| format!("{subcommand} --{flag}")));
                names.extend(argument.get_index().map(|place| format!("{subcommand} <{place}>")));
                if !argument.is_hide_possible_values_set() {
                    for value in argument.get_possible_values() {
                        lines.extend(
                            value.get_name_and_aliases().map(|value| format!("{}={value}", names[0])),
                        );
                    }
                }
                lines.extend(names);
            }
        }
        lines
    }

    #[test]
    fn every_released_spelling_remains() {
        let listed =
            BTreeSet::from_iter(include_str!("../../../tests/api/command.txt").lines().map(String::from));
        let found = spellings();
        let [gone, new] = [&listed - &found, &found - &listed].map(|lines| Vec::from_iter(lines).join("\n"));
        assert!(gone.is_empty(), "scripts may rely on these:\n{gone}");
        assert!(new.is_empty(), "add these to tests/api/command.txt:\n{new}\n");
    }
}
