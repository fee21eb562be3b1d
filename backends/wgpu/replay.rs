//! Runs of several programs as one list of commands.

use std::any::Any;

use wgpu::CommandBuffer;

use super::Wgpu;
use super::runtime::Runtime;
use super::runtime::backlog::DISPATCH_BYTES;
use super::runtime::command::{self, Command};
use super::runtime::runner::Runner;
use crate::backends::{Footprint, Recording, Run};
use crate::base::Result;

struct Recorded {
    runtime: Runtime,
    commands: Vec<Command>,
    /// wgpu submits a buffer only once, so each replay encodes the next while the device works.
    upcoming: Option<Vec<CommandBuffer>>,
}

impl Recorded {
    fn encode(&self) -> Result<Vec<CommandBuffer>> {
        let Runtime { gpu, bounds, .. } = &self.runtime;
        command::encode(gpu, &command::batches(&self.commands, bounds.submission_ns), None)
    }
}

impl Recording for Recorded {
    unsafe fn replay(&mut self, footprint: &Footprint) -> Result<()> {
        let encoded = self.upcoming.take().map_or_else(|| self.encode(), Ok)?;
        let Runtime { gpu, fault, .. } = &self.runtime;
        gpu.flush()?;
        fault.refusals.track_replay(0, footprint, || command::enqueue(gpu, encoded))?;
        self.upcoming = Some(self.encode()?);
        gpu.keep_pace(self.commands.len() * DISPATCH_BYTES)
    }
}

impl Wgpu {
    /// See [`crate::backends::record`].
    pub fn record(&self, run: &mut Run<'_>) -> Result<Box<dyn Recording>> {
        let commands = Self::commands_of(run)?;
        Ok(Box::new(Recorded { runtime: self.runtime.clone(), commands, upcoming: None }))
    }

    /// See [`crate::backends::time_runs`].
    #[cfg(feature = "cli")]
    pub fn time_runs(
        &self,
        copies: usize,
        timing: &crate::backend::Timing,
        run: &mut crate::backends::RunOnCopy<'_>,
    ) -> Result<Option<Vec<std::time::Duration>>> {
        let refusals = &self.runtime.fault.refusals;
        let record = |copy| {
            Self::commands_of(&mut |start| {
                run(copy, &mut |program, launches| {
                    refusals.track(launches, false, || start(program, launches))
                })
            })
        };
        super::runtime::timing::measure(&self.runtime, copies, timing, record)
    }

    fn commands_of(run: &mut Run<'_>) -> Result<Vec<Command>> {
        let mut commands = Vec::new();
        run(&mut |program, launches| {
            let runner: &mut Runner =
                (program as &mut dyn Any).downcast_mut().expect("this backend compiled it");
            runner.record(&launches[0]).map(|own| commands.extend(own))
        })?;
        Ok(commands)
    }
}
