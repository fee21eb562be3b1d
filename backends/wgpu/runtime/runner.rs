//! The program of any product or task: it submits, records or times the script of a launch.

use std::sync::Arc;
use std::time::Duration;

use wgpu::Buffer;

use super::backlog::DISPATCH_BYTES;
use super::command::{self, Command};
use super::gpu::Gpu;
use super::held::Ticket;
use super::script::Script;
use super::{Runtime, timing};
use crate::backend::{Launch, Program, Timing};
use crate::base::Result;

/// The compiled shaders of a product or a task, which know what a launch must dispatch.
pub trait Director: Send {
    /// It makes nothing on the device.
    fn script<'a>(&'a self, launch: &Launch<'a>) -> Result<Script<'a>>;

    /// The bytes that a usual script takes, and at least those of any one dispatch.
    fn script_bytes(&self) -> u64;

    /// See [`Program::workspace_bytes`].
    fn workspace_bytes(&self) -> usize {
        0
    }
}

pub struct Runner {
    pub runtime: Runtime,
    director: Box<dyn Director>,
    /// The script of the last launch. The queue orders each rewriting after the submissions before it.
    launched: Uploaded,
    /// Keeps the script of the last recorded run for the next one.
    recorded: Option<Arc<Buffer>>,
}

/// A buffer, and the bytes at its start.
struct Uploaded {
    buffer: Buffer,
    bytes: Vec<u8>,
    /// Of the last commands that read it and were held back.
    ticket: Option<Ticket>,
}

impl Uploaded {
    fn new(gpu: &Gpu, capacity: u64) -> Result<Self> {
        let buffer = gpu.allocate(capacity, Script::USAGE)?;
        Ok(Self { buffer, bytes: Vec::new(), ticket: None })
    }

    fn write(&mut self, gpu: &Gpu, bytes: &[u8]) -> Result<()> {
        if self.bytes != bytes {
            if self.ticket.take().is_some_and(|ticket| gpu.still_holds(ticket)) {
                gpu.flush()?;
            }
            self.bytes.clear();
            gpu.enqueue_write(&self.buffer, 0, bytes)?;
            self.bytes.extend(bytes);
        }
        Ok(())
    }

    fn queue(
        &mut self,
        Runtime { gpu, bounds, .. }: &Runtime,
        script: &Script<'_>,
        may_wait: bool,
    ) -> Result<()> {
        self.write(gpu, &script.bytes)?;
        let commands = script.commands(gpu, &self.buffer)?;
        let bytes = script.bytes.len() + commands.len() * DISPATCH_BYTES;
        if may_wait {
            self.ticket = Some(gpu.hold(commands, bytes, bounds.submission_ns)?);
            return Ok(());
        }
        gpu.flush()?;
        command::submit(gpu, &command::batches(&commands, bounds.submission_ns))?;
        gpu.keep_pace(bytes)
    }
}

impl Runner {
    pub fn new(runtime: &Runtime, director: impl Director + 'static) -> Result<Self> {
        let gpu = &runtime.gpu;
        let launched = Uploaded::new(gpu, director.script_bytes().min(gpu.limits.max_buffer_size))?;
        Ok(Self { runtime: runtime.clone(), director: Box::new(director), launched, recorded: None })
    }

    /// Everything that one run dispatches, in order, to be submitted at any later time.
    pub fn record(&mut self, launch: &Launch<'_>) -> Result<Vec<Command>> {
        let (gpu, script) = (&self.runtime.gpu, self.director.script(launch)?);
        gpu.flush()?;
        script.commands(gpu, self.recorded.insert(self.runtime.scripts.buffer_of(gpu, &script.bytes)?))
    }
}

impl Program for Runner {
    fn workspace_bytes(&self) -> usize {
        self.director.workspace_bytes()
    }

    unsafe fn launch(&mut self, launch: &Launch<'_>) -> Result<()> {
        let Self { runtime, director, launched, .. } = self;
        runtime.fault.refusals.track(&[*launch], false, || {
            let script = director.script(launch)?;
            if script.bytes.len() as u64 <= launched.buffer.size() {
                return launched.queue(runtime, &script, launch.may_wait);
            }
            // Work that is cut this finely goes through the buffer a dispatch at a time.
            script
                .dispatches
                .iter()
                .try_for_each(|dispatch| launched.queue(runtime, &script.excerpt(dispatch), false))
        })
    }

    unsafe fn time(&mut self, launches: &[Launch<'_>], timing: &Timing) -> Result<Option<Vec<Duration>>> {
        let runtime = self.runtime.clone();
        let record = |copy: usize| self.record(&launches[copy]);
        runtime
            .fault
            .refusals
            .track(launches, false, || timing::measure(&runtime, launches.len(), timing, record))
    }
}
