//! Verifying and timing the cases of a workloads file.
//!
//! All that a case does on the device happens in one turn. Making up its operands comes before the
//! turn and checking its result after, so another program can have the device meanwhile.

mod method;
mod report;
mod workloads;

use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, Instant};

use rayon::prelude::*;

use self::method::Work;
use self::report::{Audience, Table};
pub use self::workloads::{Case, FloatType, Suite};
use super::note;
use crate::device::Device;
use crate::element::DataType;
use crate::error::{ErrorKind, Result, ensure};
use crate::problem::Problem;
use crate::verify::{Operands, Outputs, Setup};

/// One run of `warpweft bench`.
pub struct Benchmark<'a> {
    /// What to time.
    pub cases: &'a [Case],
    /// Each case with float operands runs once in each of these.
    pub types: &'a [FloatType],
    /// Where the CSV goes.
    pub output: Option<&'a Path>,
    /// Whether another program gives out turns on the device, through standard input and output.
    pub paced: bool,
}

/// A verified case's time.
struct Measurement {
    kernel: String,
    input: DataType,
    work: Work,
    time: Duration,
}

impl Measurement {
    /// Microseconds a call, then 10^12 operations and 10^12 bytes a second.
    fn figures(&self) -> [f64; 3] {
        let us = self.time.as_secs_f64() * 1e6;
        [us, self.work.operations / us / 1e6, self.work.bytes / us / 1e6]
    }
}

/// A case in one type, or why it cannot run.
type Job<'a> = (&'a Case, Result<(Problem, Setup)>);

impl Benchmark<'_> {
    /// Runs every case. It is an error if any failed, or if all were skipped.
    pub fn run(&self, device: &Device) -> Result<()> {
        let jobs = self.jobs(device)?;
        let mut table = Table::create(self.output)?;
        let audience = if self.paced { Audience::Pacer } else { Audience::Person };
        note(format_args!("running on {}", device.info()));
        compile(device, &jobs);

        let (mut timed, mut failed) = (0, 0);
        for (case, posed) in jobs {
            match posed.map(|(problem, setup)| measure(device, case, &problem, &setup, audience)) {
                Err(reason) => audience.untimed("skipped", case, &reason.to_string())?,
                Ok(Ok(measurement)) => {
                    timed += 1;
                    audience.timed(case, &measurement, table.add(device.info(), case, &measurement)?)?;
                }
                Ok(Err(error)) if error.kind() == ErrorKind::Io => return Err(error),
                Ok(Err(error)) => {
                    failed += 1;
                    audience.untimed("failed", case, &error.to_string())?;
                }
            }
        }
        table.finish()?;
        ensure!(failed == 0, Device, "{failed} of {} cases failed", failed + timed);
        ensure!(timed > 0, Unsupported, "every case was skipped");
        Ok(())
    }

    /// Refuses a case that is malformed or cannot fit, before any other has taken its time.
    fn jobs(&self, device: &Device) -> Result<Vec<Job<'_>>> {
        let mut jobs = Vec::new();
        for case in self.cases {
            let mut forms: Vec<_> = self.types.iter().map(|&float| case.pose(float)).collect();
            // A case with no float operands is the same in every type.
            forms.dedup();
            for posed in forms {
                match posed.and_then(|posed| admit(device, case, &posed.0).map(|()| posed)) {
                    Err(error) if error.kind() != ErrorKind::Unsupported => return Err(error.within(case)),
                    posed => jobs.push((case, posed)),
                }
            }
        }
        Ok(jobs)
    }
}

fn admit(device: &Device, case: &Case, problem: &Problem) -> Result<()> {
    device.select(problem)?;
    let (needed, room) = (case.work(problem).bytes, device.info().memory_bytes.unwrap_or(u64::MAX));
    ensure!(needed <= room as f64, Overflow, "its operands take {needed} bytes, and the device has {room}");
    Ok(())
}

/// Builds every kernel that the jobs need, side by side. A failure shows again in its own case.
fn compile(device: &Device, jobs: &[Job<'_>]) {
    let (start, mut kernels) = (Instant::now(), HashSet::new());
    let problems = jobs.iter().filter_map(|(_, posed)| Some(&posed.as_ref().ok()?.0));
    let mut selections: Vec<_> = problems.filter_map(|problem| device.select(problem).ok()).collect();
    selections.retain(|selection| kernels.insert(selection.kernel.to_string()));
    selections.par_iter().for_each(|selection| drop(device.backend().compile(selection)));
    note(format_args!("kernels made ready, untimed: {} in {:.1?}", kernels.len(), start.elapsed()));
}

fn measure(
    device: &Device,
    case: &Case,
    problem: &Problem,
    setup: &Setup,
    audience: Audience,
) -> Result<Measurement> {
    let operands = Operands::generate(problem, setup)?;
    audience.ask_for_device()?;
    let turn = take_turn(device, case, problem, &operands);
    // The turn's memory is free only once the queue has drained.
    let drained = device.synchronize();
    audience.release_device(case)?;
    let (outputs, measurement) = turn?;
    drained?;
    let report = outputs.check(None);
    ensure!(report.passed(), Device, "{} is incorrect: {report}", measurement.kernel);
    Ok(measurement)
}

/// Runs once on fresh operands and keeps the result for checking, then times.
fn take_turn(
    device: &Device,
    case: &Case,
    problem: &Problem,
    operands: &Operands,
) -> Result<(Outputs, Measurement)> {
    let mut plan = device.plan(problem)?;
    let mut trial = operands.upload(device)?;
    plan.run(trial.groups())?;
    let outputs = trial.download()?;
    let work = case.work(problem);
    let time = method::time(device, &mut plan, trial, work)?;
    let (kernel, input) = (plan.selection().kernel.to_string(), problem.signature().a.data_type);
    Ok((outputs, Measurement { kernel, input, work, time }))
}
