//! Running one point: on the planner's kernel, on every match, or in search of the best.

use std::sync::mpsc::Sender;

use indicatif::ProgressBar;

use super::allowed::Allowed;
use super::args::{Mode, ProfileArgs, SaveWorkspace};
use super::operands::TrialCopies;
use super::point::Point;
use super::record::{Disposition, Record, fastest_first};
use super::workspace;
use crate::api::{Device, Plan};
use crate::backend::{Kernel, Level, Raster};
use crate::base::{Result, ensure};
use crate::cli::print;
use crate::planner::Options;

const SEARCHED_RASTERS: [Raster; 2] = [Raster::AlongM, Raster::AlongN];
const SEARCHED_SWIZZLES: [u32; 4] = [1, 2, 4, 8];

/// What is done with a plan.
type Step<'a> = fn(&mut Runner<'a>, &mut Plan, &mut Record) -> Result<()>;

pub(super) struct Runner<'a> {
    device: &'a Device,
    args: &'a ProfileArgs,
    point: &'a Point,
    progress: &'a ProgressBar,
    /// Takes each record as soon as it is finished.
    finished: &'a Sender<Record>,
    operands: TrialCopies<'a>,
}

impl<'a> Runner<'a> {
    pub fn new(
        device: &'a Device,
        args: &'a ProfileArgs,
        point: &'a Point,
        progress: &'a ProgressBar,
        finished: &'a Sender<Record>,
    ) -> Self {
        Self { device, args, point, progress, finished, operands: TrialCopies::new(device, args, point) }
    }

    pub fn run(mut self, allowed: &Allowed) {
        if let Err(error) = self.run_kernels(allowed) {
            self.report(Record::new(self.point, None).stopped_by(&error));
        }
        if self.args.report.report_not_run && self.args.mode == Mode::Profile {
            let kept = allowed.of(self.device, &[self.point.formats.signature]).unwrap_or_default();
            for kernel in self.planned_kernels().filter(|kernel| !kept.contains(kernel)) {
                self.report(Record::new(self.point, Some(kernel)));
            }
        }
    }

    fn report(&self, record: Record) -> Disposition {
        let disposition = record.disposition;
        // The receiver leaves early only when the process is ending.
        let _ = self.finished.send(record);
        disposition
    }

    /// The kernels that the planner chooses among.
    fn planned_kernels(&self) -> impl Iterator<Item = &'a Kernel> {
        let signature = self.point.formats.signature;
        self.device
            .kernels()
            .iter()
            .filter(move |kernel| kernel.signature == signature && kernel.level <= Level::Planned)
    }

    fn run_kernels(&mut self, allowed: &Allowed) -> Result<()> {
        let (point, signature) = (self.point, self.point.formats.signature);
        point.validate()?;
        let kernels = allowed.of(self.device, &[signature])?;
        let searches = self.args.tuning.enable_best_kernel_for_fixed_shape;
        if !searches && !allowed.names_kernels() && self.args.mode != Mode::Enumerate {
            // Left alone, the planner may also take a tuned kernel of a higher level.
            let options = point.choices.options();
            let options = if self.planned_kernels().all(|kernel| kernels.contains(&kernel)) {
                options
            } else {
                options.kernels(kernels)
            };
            let record = self.attempt(None, options, Self::verify_and_time);
            self.report(record);
            return Ok(());
        }

        let [preferred, fallback] = point.choices.cluster_shapes();
        let mut outcomes = Vec::new();
        for shape in [preferred].into_iter().chain(preferred.and(fallback).map(Some)) {
            let shaped =
                kernels.iter().copied().filter(|kernel| shape.is_none_or(|shape| kernel.cluster == shape));
            if searches {
                outcomes.extend(self.search(shaped).into_iter().map(|record| self.report(record)));
            } else {
                for kernel in shaped {
                    let record = self.attempt(Some(kernel), point.choices.schedule(), Self::verify_and_time);
                    outcomes.push(self.report(record));
                }
            }
            if !outcomes.iter().all(|outcome| outcome.is_refusal()) {
                break;
            }
        }
        ensure!(
            !outcomes.is_empty(),
            Unsupported,
            "none of the {} matching kernels has that cluster shape",
            kernels.len()
        );
        Ok(())
    }

    /// Times every candidate, then verifies from the fastest down. It reports the winner and any fault.
    fn search<'k>(&mut self, kernels: impl Iterator<Item = &'k Kernel>) -> Vec<Record> {
        let choices = self.point.choices;
        let rasters = choices.raster.map_or(SEARCHED_RASTERS.to_vec(), |given| vec![given]);
        let swizzles = choices.swizzle.map_or(SEARCHED_SWIZZLES.to_vec(), |given| vec![given]);
        let schedules: Vec<_> =
            rasters.iter().flat_map(|&raster| swizzles.iter().map(move |&width| (raster, width))).collect();
        let (mut timed, mut stopped) = (Vec::new(), Vec::new());
        for kernel in kernels {
            for &(raster, width) in &schedules {
                let record =
                    self.attempt(Some(kernel), choices.schedule().raster(raster).swizzle(width), Self::time);
                if record.disposition != Disposition::NotRun {
                    stopped.push(record);
                    break;
                }
                timed.push(record);
            }
        }
        if timed.is_empty() {
            return stopped;
        }
        stopped.retain(|record| record.disposition.is_fault());
        if self.args.mode != Mode::Profile {
            return timed;
        }

        fastest_first(&mut timed);
        let count = timed.len();
        for candidate in timed {
            // One wrong schedule condemns a kernel.
            if stopped.iter().any(|fault| fault.kernel == candidate.kernel) {
                continue;
            }
            let mut record = self.attempt(None, candidate.options(), Self::verify);
            if !record.disposition.is_fault() && !record.disposition.is_refusal() {
                record.measurement = candidate.measurement;
                record.remarks.push(format!("the best of {count} candidates"));
                stopped.push(record);
                break;
            }
            stopped.push(record);
        }
        stopped
    }

    /// Plans and takes a step, or only selects a kernel where the mode runs nothing.
    fn attempt(&mut self, forced: Option<&Kernel>, options: Options, step: Step<'a>) -> Record {
        let mut record = Record::new(self.point, forced);
        self.progress.set_message(format!("{} {}", self.point.name, record.kernel_name()));
        let device = self.device.with_options(forced.into_iter().fold(options, Options::kernel));
        let problem = self.point.problem();
        let outcome = match self.args.mode {
            Mode::DryRun | Mode::Enumerate => {
                device.select(&problem).map(|selection| record.select(&selection))
            }
            Mode::Profile | Mode::Trace => device.plan(&problem).and_then(|mut plan| {
                record.select(plan.selection());
                if self.args.report.print_kernel_before_running {
                    // A standard output that fails shows when the table is printed.
                    let _ = self.progress.suspend(|| print(record.kernel_name()));
                }
                step(self, &mut plan, &mut record)
            }),
        };
        match outcome {
            Ok(()) => record,
            Err(error) => record.stopped_by(&error),
        }
    }

    fn verify_and_time(&mut self, plan: &mut Plan, record: &mut Record) -> Result<()> {
        self.verify(plan, record)?;
        let is_worth_timing = self.args.timing.profiling_enabled && !record.disposition.is_fault();
        if is_worth_timing { self.time(plan, record) } else { Ok(()) }
    }

    fn verify(&mut self, plan: &mut Plan, record: &mut Record) -> Result<()> {
        self.operands.verify(plan, record)?;
        let saves = match self.args.verification.save_workspace {
            SaveWorkspace::Never => false,
            SaveWorkspace::Incorrect => record.disposition == Disposition::Incorrect,
            SaveWorkspace::Always => true,
        };
        if saves {
            let folder = &self.args.verification.workspace_folder;
            match workspace::save(folder, self.point, self.device, &self.operands.first()?.groups()) {
                Ok(replays) => record.remarks.extend(replays),
                Err(error) => record.unsaved = Some(error),
            }
        }
        Ok(())
    }

    fn time(&mut self, plan: &mut Plan, record: &mut Record) -> Result<()> {
        record.measurement = Some(self.operands.time(plan)?);
        Ok(())
    }
}
