//! Verifying and timing the cases of a workloads file.
//!
//! All that a case does on the device happens in one turn. Making up its operands comes before the
//! turn and checking its result after, so another program can have the device meanwhile.

mod form;
mod method;
mod report;
mod workloads;

use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, Instant};

use rayon::prelude::*;

pub use self::form::{ExtraForm, Form, Precision};
use self::method::Work;
use self::report::{Audience, Table};
use self::workloads::Posed;
pub use self::workloads::{Case, Suite};
use super::note;
use crate::api::Device;
use crate::base::{ErrorKind, Result, ensure};
use crate::spec::Problem;
use crate::verify::{Operands, Outputs};

/// One run of `warpweft bench`.
pub struct Benchmark<'a> {
    /// What to time.
    pub cases: &'a [Case],
    /// Each case runs once in each of these that differs for it.
    pub forms: &'a [Form],
    /// More forms for single cases.
    pub extra_forms: &'a [ExtraForm],
    /// Where the CSV goes.
    pub output: Option<&'a Path>,
    /// Whether another program gives out turns on the device, through standard input and output.
    pub paced: bool,
}

/// A verified case's time.
struct Measurement {
    kernel: String,
    form: Form,
    workspace_bytes: usize,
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

/// A case in one form, or why it cannot run.
type Job<'a> = (&'a Case, Result<Posed>);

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
        for ExtraForm { case: name, .. } in self.extra_forms {
            let is_chosen = self.cases.iter().any(|case| case.name == *name);
            ensure!(is_chosen, InvalidArgument, "--also names '{name}', which is not among the chosen cases");
        }
        let mut jobs = Vec::new();
        for case in self.cases {
            let extra = self.extra_forms.iter().filter(|extra| extra.case == case.name);
            let mut distinct = Vec::new();
            for posed in self.forms.iter().chain(extra.map(|extra| &extra.form)).map(|&form| case.pose(form))
            {
                if !distinct.contains(&posed) {
                    distinct.push(posed);
                }
            }
            for posed in distinct {
                match posed.and_then(|posed| admit(device, case, &posed.problem).map(|()| posed)) {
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
    let problems = jobs.iter().filter_map(|(_, posed)| Some(&posed.as_ref().ok()?.problem));
    let mut selections: Vec<_> = problems.filter_map(|problem| device.select(problem).ok()).collect();
    selections.retain(|selection| kernels.insert(selection.kernel.to_string()));
    selections.par_iter().for_each(|selection| drop(device.backend().compile(selection)));
    note(format_args!("kernels made ready, untimed: {} in {:.1?}", kernels.len(), start.elapsed()));
}

fn measure(device: &Device, case: &Case, posed: &Posed, audience: Audience) -> Result<Measurement> {
    let operands = Operands::generate(&posed.problem, &posed.setup)?;
    let holds = audience.ask_for_device()?;
    let again = |time| Ok(holds && audience.ask_for_another_lap(case, posed, time)?);
    let turn = take_turn(device, case, posed, &operands, again);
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
    Posed { form, problem, .. }: &Posed,
    operands: &Operands,
    again: impl FnMut(Duration) -> Result<bool>,
) -> Result<(Outputs, Measurement)> {
    let mut plan = device.plan(problem)?;
    let mut trial = operands.upload(device)?;
    plan.run(trial.groups())?;
    let outputs = trial.download()?;
    let work = case.work(problem);
    let time = method::time(device, &mut plan, trial, work, again)?;
    let (kernel, workspace_bytes) = (plan.selection().kernel.to_string(), plan.selection().workspace_bytes);
    Ok((outputs, Measurement { kernel, form: *form, workspace_bytes, work, time }))
}
