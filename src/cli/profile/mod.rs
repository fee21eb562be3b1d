//! `warpweft profile`: sweeps problems, and verifies and times kernels on them. See `docs/profiler.md`.

mod args;
mod csv;
mod formats;
mod junit;
mod operands;
mod point;
mod record;
mod reports;
mod results;
mod runner;
mod shapes;
mod space;
mod sweep;
#[cfg(test)]
mod tests;
mod values;
mod winners;
mod workspace;

use std::collections::HashSet;
use std::time::Duration;

use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};

pub use self::args::ProfileArgs;
use self::args::{Mode, SaveWorkspace};
use self::point::Point;
use self::reports::Reports;
pub use self::results::Results;
use self::runner::Runner;
use self::space::Allowed;
use super::comparison::sizes;
use super::note;
use crate::device::Device;
use crate::error::{Result, ensure};
use crate::manifest::Options;
use crate::problem::Signature;
use crate::tuning::Tuning;

/// A sweep whose flags and input files have been checked.
pub struct Profile {
    args: ProfileArgs,
    allowed: Allowed,
    points: Vec<Point>,
    options: Options,
}

impl Profile {
    /// Refuses all that can be refused without a device.
    pub fn new(args: ProfileArgs) -> Result<Self> {
        check_flags(&args)?;
        let allowed = Allowed::new(&args)?;
        let points = space::points(&args, &allowed)?;
        let tuning = args.tuning.tuning_file.as_ref().map(Tuning::load_argument).transpose()?;
        Ok(Self { args, allowed, points, options: tuning.into_iter().fold(Options::new(), Options::tuning) })
    }

    /// Runs the sweep and writes its files. A wrong or failed kernel shows in [`Results::verdict`].
    pub fn run(&self, device: &Device) -> Result<Results> {
        let Self { args, allowed, .. } = self;
        let device = &device.with_options(self.options.clone());
        let points = self.points_on(device)?;
        if args.mode != Mode::Enumerate {
            check_memory(&points, device, args)?;
        }
        let operations = points.chunk_by(|left, right| left.name == right.name);
        let reports = operations.map(|points| Reports::create(&args.report, points[0].name));
        let reports = reports.collect::<Result<Vec<_>>>()?;

        let progress = progress_bar(points.len());
        let run = |point| Runner::new(device, args, point, &progress).run(allowed);
        let mut records: Vec<_> = progress.wrap_iter(points.iter()).flat_map(run).collect();
        if args.report.sort_results_flops_per_sec {
            record::fastest_first(&mut records);
        }

        reports.into_iter().try_for_each(|files| files.finish(device.info().backend, &records))?;
        let mut notes = Vec::new();
        if let Some(path) = &args.tuning.save_tuning {
            let count = winners::save(path, device, &records)?;
            notes.push(format!("verified winners saved to {}: {count}", path.display()));
        }
        Ok(Results {
            device: device.info().clone(),
            mode: args.mode,
            verbose: args.report.verbose,
            records,
            notes,
        })
    }

    /// Numbers the points, without those whose signature the filters leave no kernel for.
    fn points_on(&self, device: &Device) -> Result<Vec<Point>> {
        let mut points = self.points.clone();
        let asked: HashSet<_> = points.iter().map(|point| point.formats.signature).collect();
        let valid: Vec<_> = Signature::all().filter(|signature| asked.contains(signature)).collect();
        if !valid.is_empty() {
            let served: HashSet<_> =
                self.allowed.of(device, &valid)?.iter().map(|kernel| kernel.signature).collect();
            points.retain(|point| {
                served.contains(&point.formats.signature) || !valid.contains(&point.formats.signature)
            });
        }
        for points in points.chunk_by_mut(|left, right| left.name == right.name) {
            points.iter_mut().zip(1..).for_each(|(point, number)| point.number = number);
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
        winners::check(path)?;
    }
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
fn check_memory(points: &[Point], device: &Device, args: &ProfileArgs) -> Result<()> {
    let copies = u128::from(args.timing.workspace_count.unwrap_or(1).max(1));
    let host = Device::open("cpu")?.info().memory_bytes;
    let on_host = if device.info().is_gpu { 1 } else { copies + 1 };
    for (place, capacity, copies) in [("device", device.info().memory_bytes, copies), ("host", host, on_host)]
    {
        let Some(capacity) = capacity else { continue };
        for point in points {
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

/// It draws on standard error, and only if that is a terminal.
fn progress_bar(length: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {bar:24} {pos}/{len} {elapsed} {wide_msg}");
    let bar = ProgressBar::new(length as u64).with_finish(ProgressFinish::AndClear);
    bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(250));
    }
    bar
}
