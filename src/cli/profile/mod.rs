//! `warpweft profile`: sweeps problems, and verifies and times kernels on them. See `docs/profiler.md`.

mod allowed;
mod args;
mod csv;
mod cutlass;
mod formats;
mod junit;
mod operands;
mod point;
mod record;
mod reports;
mod results;
mod runner;
mod scribe;
mod shapes;
mod space;
mod sweep;
mod testlist;
#[cfg(test)]
mod tests;
mod values;
mod winners;
mod workspace;

use std::collections::HashMap;
use std::sync::mpsc;
use std::{panic, thread};

use indicatif::HumanBytes;

use self::allowed::Allowed;
pub use self::args::ProfileArgs;
use self::args::{Mode, SaveWorkspace};
use self::point::Point;
use self::reports::Report;
pub use self::results::Results;
use self::runner::Runner;
use self::scribe::Scribe;
use self::space::Space;
use super::comparison::sizes;
use super::{OperationName, note, progress_bar};
use crate::api::Device;
use crate::base::{Result, ensure};
use crate::planner::{Options, Tuning};

/// A sweep whose flags and input files have been checked.
pub struct Profile {
    args: ProfileArgs,
    /// One for the command line, or for each row of a test list.
    spaces: Vec<Space>,
    options: Options,
}

impl Profile {
    /// Refuses all that can be refused without a device.
    pub fn new(args: ProfileArgs) -> Result<Self> {
        let args = args.settled();
        check_flags(&args)?;
        let spaces = match &args.testlist_file {
            Some(path) => testlist::read(path, &args)?,
            None => vec![Space::new(&args)?],
        };
        let tuning = args.tuning.tuning_file.as_ref().map(Tuning::load_argument).transpose()?;
        Ok(Self { args, spaces, options: tuning.into_iter().fold(Options::new(), Options::tuning) })
    }

    /// Runs the sweep, and saves its files as it goes. What goes wrong in it shows in [`Results::verdict`].
    pub fn run(&self, device: &Device) -> Result<Results> {
        let (args, device) = (&self.args, &device.with_options(self.options.clone()));
        let points = self.points_on(device)?;
        if args.mode != Mode::Enumerate {
            check_memory(points.iter().map(|(point, _)| point), device, args)?;
        }
        let mut operations = OperationName::ALL.to_vec();
        operations.retain(|&name| points.iter().any(|(point, _)| point.name == name));
        let reports = Report::all(args, device, &operations)?;

        let progress = &progress_bar(points.len());
        Ok(thread::scope(|scope| {
            let (sender, finished) = mpsc::channel();
            let scribe = scope.spawn(|| Scribe { args, device, progress, reports }.keep(finished));
            for (point, allowed) in progress.wrap_iter(points.iter()) {
                Runner::new(device, args, point, progress, &sender).run(allowed);
            }
            drop(sender);
            scribe.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
        }))
    }

    /// Every space's points, numbered within their operations.
    fn points_on(&self, device: &Device) -> Result<Vec<(Point, &Allowed)>> {
        let (mut points, mut counts) = (Vec::new(), HashMap::new());
        for space in &self.spaces {
            for point in space.points_on(device)? {
                let count = counts.entry(point.name).or_default();
                *count += 1;
                points.push((Point { number: *count, ..point.clone() }, &space.allowed));
            }
        }
        Ok(points)
    }
}

fn check_flags(args: &ProfileArgs) -> Result<()> {
    let ProfileArgs { verification, tuning, timing, .. } = args;
    let searches = tuning.enable_best_kernel_for_fixed_shape;
    ensure!(
        verification.verification_enabled || !verification.verification_required,
        InvalidArgument,
        "--verification-required contradicts --verification-enabled=false"
    );
    ensure!(timing.profiling_enabled || !searches, InvalidArgument, "a search needs --profiling-enabled");
    if let Some(path) = &tuning.save_tuning {
        ensure!(
            searches && verification.verification_enabled && args.mode == Mode::Profile,
            InvalidArgument,
            "--save-tuning needs --enable-best-kernel-for-fixed-shape, verification and --mode=profile"
        );
        super::tuning_file::check(path)?;
    }
    ensure!(
        args.providers.iter().all(|name| ["cutlass", "warpweft"].contains(&&*name.to_ascii_lowercase())),
        InvalidArgument,
        "only warpweft's own kernels are profiled, as --providers=cutlass; benches/compare.py times other libraries"
    );
    let folder = &verification.workspace_folder;
    ensure!(
        verification.save_workspace == SaveWorkspace::Never || folder.is_dir(),
        InvalidArgument,
        "{} is not a folder",
        folder.display()
    );
    if args.problem.dist.is_some_and(|dist| dist.asks_rounding) {
        note("warning: --dist's scale is ignored; values are rounded only to their type");
    }
    csv::check_tags(&args.report.tags)
}

/// Refuses a sweep with a problem that the device cannot hold, or the host, which keeps a copy.
fn check_memory<'p>(
    points: impl Iterator<Item = &'p Point> + Clone,
    device: &Device,
    args: &ProfileArgs,
) -> Result<()> {
    let copies = u128::from(args.timing.workspace_count.unwrap_or(1).max(1));
    let host = Device::open("cpu")?.info().memory_bytes;
    let on_host = if device.info().is_gpu { 1 } else { copies + 1 };
    for (place, capacity, copies) in [("device", device.info().memory_bytes, copies), ("host", host, on_host)]
    {
        let Some(capacity) = capacity else { continue };
        for point in points.clone() {
            let needed = operands::copy_bytes(point).saturating_mul(copies);
            ensure!(
                needed <= capacity.into(),
                Overflow,
                "{} cannot fit: its operands take {} on the {place}, which has {}",
                sizes(&point.groups),
                HumanBytes(needed.try_into().unwrap_or(u64::MAX)),
                HumanBytes(capacity)
            );
        }
    }
    Ok(())
}
