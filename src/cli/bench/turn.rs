//! A case's turn on the device.

use std::time::Duration;

use super::moe::PosedLayer;
use super::report::Audience;
use super::task::TimedTask;
use super::{Case, Measurement, Posed, method};
use crate::api::Device;
use crate::base::Result;
use crate::cli::timer::Clock;
use crate::spec::Problem;
use crate::verify::{Operands, Reference, Report, Setup, Trial};

/// The case runs once on fresh operands, for the check, and is then timed.
pub(super) struct Turn<'a> {
    pub device: &'a Device,
    pub case: &'a Case,
    pub posed: &'a Posed,
    pub audience: Audience,
}

impl Turn<'_> {
    pub fn product(&self, problem: &Problem, setup: &Setup) -> Result<(Report, Measurement)> {
        let operands = Operands::generate(problem, setup)?;
        let (outputs, measurement) = self.take(|holds| {
            let mut plan = self.device.plan(problem)?;
            let mut trial = operands.upload(self.device)?;
            plan.run(trial.groups())?;
            let outputs = trial.download()?;
            let mut trials = (1..self.copies()).map(|_| trial.duplicate()).collect::<Result<Vec<_>>>()?;
            trials.push(trial);
            let mut copies: Vec<_> = trials.iter_mut().map(Trial::groups).collect();
            let time = self.time(holds, |timing| plan.time(&mut copies, timing))?;
            let selection = plan.selection();
            Ok((outputs, self.measurement(&selection.kernel, selection.workspace_bytes, time)))
        })?;
        Ok((outputs.check(None), measurement))
    }

    pub fn task(&self, task: impl TimedTask) -> Result<(Report, Measurement)> {
        let images = task.generate();
        self.take(|holds| {
            let upload = |_| task.upload(self.device, &images);
            let mut copies = (0..self.copies()).map(upload).collect::<Result<Vec<_>>>()?;
            let steps = copies.iter_mut().map(|copy| task.step(copy)).collect::<Result<Vec<_>>>()?;
            let reference = Reference::capture_step(&steps[0])?;
            self.device.run_borrowed(steps[0].borrowed())?;
            let report = reference.check_step(&steps[0])?;
            let time = self.time(holds, |timing| self.device.time_steps(&steps, timing))?;
            Ok((report, self.measurement(task, 0, time)))
        })
    }

    pub fn layer(&self, layer: PosedLayer) -> Result<(Report, Measurement)> {
        let host = layer.generate()?;
        self.take(|holds| {
            let mut copies =
                (0..self.copies()).map(|_| host.upload(self.device)).collect::<Result<Vec<_>>>()?;
            let (count, first) = (copies.len(), &mut copies[0]);
            let mut sequence = self.device.plan_sequence(|steps| steps.moe(first.layer()))?;
            let reference = Reference::capture_moe(&first.layer())?;
            sequence.run(|steps| steps.moe(first.layer()))?;
            let report = reference.check_moe(&first.y)?;
            let time = self.time(holds, |timing| {
                sequence.time(count, timing, |copy, steps| steps.moe(copies[copy].layer()))
            })?;
            Ok((report, self.measurement(sequence.kernels().join(" "), sequence.byte_len(), time)))
        })
    }

    /// Does `work` once the device is ours, and tells it whether the pacer holds the case for more laps.
    fn take<T>(&self, work: impl FnOnce(bool) -> Result<T>) -> Result<T> {
        let outcome = work(self.audience.ask_for_device(self.posed)?);
        // The turn's memory is free only once the queue has drained.
        let drained = self.device.synchronize();
        self.audience.release_device(self.case)?;
        outcome.and_then(|outcome| drained.map(|()| outcome))
    }

    fn copies(&self) -> u32 {
        self.posed.work.copies(self.device.info().cache_bytes)
    }

    fn time(&self, holds: bool, clock: impl Clock) -> Result<Duration> {
        let again = |time| Ok(holds && self.audience.ask_for_another_lap(self.case, self.posed, time)?);
        method::time(self.device, self.copies(), clock, again)
    }

    fn measurement(&self, kernel: impl ToString, workspace_bytes: usize, time: Duration) -> Measurement {
        let Posed { mode, work, .. } = *self.posed;
        Measurement { kernel: kernel.to_string(), mode, workspace_bytes, work, time }
    }
}
