//! Verifying and timing the cases of a workloads file.
//!
//! All that a case does on the device happens in one turn. Making up its operands comes before the
//! turn and checking a product's result after, so another program can have the device meanwhile.

mod attention;
mod method;
mod mode;
mod moe;
mod report;
mod rows;
mod task;
mod turn;
mod workloads;

use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, Instant};

use rayon::prelude::*;

use self::method::Work;
pub use self::mode::{ExtraRun, Offer, Precision, RunMode};
use self::report::{Audience, Table};
use self::task::TimedTask;
use self::turn::Turn;
pub use self::workloads::{Case, Suite};
use self::workloads::{Posed, Subject};
use super::note;
use crate::api::Device;
use crate::base::{ErrorKind, Result, ensure};

/// One run of `warpweft bench`.
pub struct Benchmark<'a> {
    /// What to time.
    pub cases: &'a [Case],
    /// Each case runs once in each of these that differs for it.
    pub modes: &'a [RunMode],
    /// More runs of single cases.
    pub extra_runs: &'a [ExtraRun],
    /// Where the CSV goes.
    pub output: Option<&'a Path>,
    /// Whether another program gives out turns on the device, through standard input and output.
    pub paced: bool,
}

/// A verified case's time.
struct Measurement {
    kernel: String,
    mode: RunMode,
    workspace_bytes: usize,
    work: Work,
    time: Duration,
}

impl Measurement {
    /// Microseconds a call, then 10^12 operations and 10^12 bytes a second.
    fn figures(&self) -> [f64; 3] {
        let us = self.time.as_secs_f64() * 1e6;
        [us, self.work.operations / us / 1e6, self.work.bytes as f64 / us / 1e6]
    }
}

/// A case in one mode, or why it cannot run.
type Job<'a> = (&'a Case, Result<Posed>);

impl Benchmark<'_> {
    /// Runs every case. It is an error if any failed, or if all were skipped.
    pub fn run(&self, device: &Device) -> Result<()> {
        let mut jobs = self.jobs(device)?;
        let mut table = Table::create(self.output)?;
        let audience = if self.paced { Audience::Pacer } else { Audience::Person };
        note(format_args!("running on {}", device.info()));
        compile(device, &mut jobs);

        let (mut timed, mut failed) = (0, 0);
        for (case, posed) in jobs {
            match posed.map(|posed| measure(device, case, &posed, audience)) {
                Err(reason) => audience.untimed("skipped", case, &reason.to_string())?,
                Ok(Ok(measurement)) => {
                    timed += 1;
                    audience.timed(case, &measurement, table.add(device.info(), case, &measurement))?;
                }
                Ok(Err(error)) if error.kind() == ErrorKind::Io => return Err(error),
                Ok(Err(error)) => {
                    failed += 1;
                    audience.untimed("failed", case, &error.to_string())?;
                }
            }
        }
        table.save()?;
        ensure!(failed == 0, Device, "{failed} of {} cases failed", failed + timed);
        ensure!(timed > 0, Unsupported, "every case was skipped");
        Ok(())
    }

    /// Refuses a case that is malformed or cannot fit, before any other has taken its time.
    fn jobs(&self, device: &Device) -> Result<Vec<Job<'_>>> {
        for ExtraRun { case: name, .. } in self.extra_runs {
            let is_chosen = self.cases.iter().any(|case| case.name == *name);
            ensure!(is_chosen, InvalidArgument, "--also names '{name}', which is not among the chosen cases");
        }
        let mut jobs = Vec::new();
        for case in self.cases {
            let extra = self.extra_runs.iter().filter(|extra| extra.case == case.name);
            let mut distinct = Vec::new();
            for posed in self.modes.iter().chain(extra.map(|extra| &extra.mode)).map(|&mode| case.pose(mode))
            {
                if !distinct.contains(&posed) {
                    distinct.push(posed);
                }
            }
            for posed in distinct {
                match posed.and_then(|posed| admit(device, &posed).map(|()| posed)) {
                    Err(error) if error.kind() != ErrorKind::Unsupported => return Err(error.within(case)),
                    posed => jobs.push((case, posed)),
                }
            }
        }
        Ok(jobs)
    }
}

fn admit(device: &Device, posed: &Posed) -> Result<()> {
    let device = posed.mode.narrow(device)?;
    let needed = match &posed.subject {
        Subject::Product(problem, _) => device.select(problem).map(|_| posed.work.bytes)?,
        Subject::Task(_) | Subject::Attention(_) => posed.work.bytes,
        Subject::Layer(layer) => layer.stored_bytes(),
    };
    let room = device.info().memory_bytes.unwrap_or(u64::MAX);
    ensure!(needed <= room.into(), Overflow, "its operands take {needed} bytes, and the device has {room}");
    Ok(())
}

/// Builds the kernels of products and tasks, side by side, and skips the tasks that the backend lacks.
/// Any other failure shows again in its own case. A layer is planned in its turn.
fn compile(device: &Device, jobs: &mut [Job<'_>]) {
    let (start, mut kernels) = (Instant::now(), HashSet::new());
    let mut selections = Vec::from_iter(jobs.iter().filter_map(|(_, posed)| match posed.as_ref().ok()? {
        Posed { subject: Subject::Product(problem, _), mode, .. } => {
            mode.narrow(device).ok()?.select(problem).ok()
        }
        _ => None,
    }));
    selections.retain(|selection| kernels.insert(selection.kernel.to_string()));
    selections.par_iter().for_each(|selection| drop(device.backend().compile(selection)));
    let tasks = jobs.par_iter_mut().filter_map(|(_, posed)| {
        let compiled = match posed.as_ref().ok()?.subject {
            Subject::Task(task) => task.compile(device),
            Subject::Attention(task) => task.compile(device),
            _ => return None,
        };
        match compiled {
            Err(error) if error.kind() == ErrorKind::Unsupported => *posed = Err(error),
            built => return built.ok(),
        }
        None
    });
    let count = kernels.len() + tasks.count();
    note(format_args!("kernels made ready, untimed: {count} in {:.1?}", start.elapsed()));
}

fn measure(device: &Device, case: &Case, posed: &Posed, audience: Audience) -> Result<Measurement> {
    let turn = Turn { device: &posed.mode.narrow(device)?, case, posed, audience };
    let (report, measurement) = match &posed.subject {
        Subject::Product(problem, setup) => turn.product(problem, setup)?,
        Subject::Task(task) => turn.task(*task)?,
        Subject::Attention(task) => turn.task(*task)?,
        Subject::Layer(layer) => turn.layer(*layer)?,
    };
    ensure!(report.passed(), Device, "{} is incorrect: {report}", measurement.kernel);
    Ok(measurement)
}
