//! Running a kernel's passes.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use wgpu::{Buffer, BufferUsages, ComputePipeline};

use super::backlog::DISPATCH_BYTES;
use super::bounds::Bounds;
use super::command::{self, Command};
use super::derive::{Deriver, Fault};
use super::dispatch::{Dispatch, Role, Script};
use super::gpu::Gpu;
use super::operand::{Slot, Window};
use super::section::Cutter;
use super::{Wgpu, carry, compiler, memory, shader, timing};
use crate::backend::{Kernel, Launch, Program, Selection, Timing};
use crate::base::{ErrorKind, Result, ensure};

/// A replay is recorded whole before it starts, at a few hundred bytes a dispatch.
const MOST_TIMED_DISPATCHES: usize = 1 << 22;

/// A kernel's passes, with the buffers that describe one problem to them.
pub(crate) struct Passes {
    pub gpu: Arc<Gpu>,
    bounds: Bounds,
    kernel: Kernel,
    passes: Vec<Pass>,
    /// Present when the sizes lie on the device.
    deriver: Option<Deriver>,
    pub fault: Arc<Fault>,
    /// Present when K may have to be taken in parts.
    carry: Option<Buffer>,
    /// The script of the last submitted run. The queue orders each rewriting after the runs before it.
    submitted: Uploaded,
    /// The script of the last recorded run, which may be submitted at any time and so is never rewritten.
    recorded: Option<Uploaded>,
}

/// A buffer, and the bytes at its start.
struct Uploaded {
    buffer: Buffer,
    bytes: Vec<u8>,
}

impl Uploaded {
    fn new(gpu: &Gpu, capacity: u64) -> Result<Self> {
        Ok(Self {
            buffer: gpu.allocate(capacity, memory::STORAGE | BufferUsages::UNIFORM)?,
            bytes: Vec::new(),
        })
    }

    fn write(&mut self, gpu: &Gpu, bytes: &[u8]) -> Result<()> {
        if self.bytes != bytes {
            self.bytes.clear();
            gpu.enqueue_write(&self.buffer, 0, bytes)?;
            self.bytes.extend(bytes);
        }
        Ok(())
    }
}

struct Pass {
    whole: ComputePipeline,
    /// The shaders that add and finish parts of K, if there is a carry and the pass multiplies.
    in_parts: Option<[ComputePipeline; 2]>,
    runs_backwards: bool,
}

impl Pass {
    fn pipeline(&self, role: Role) -> Option<&ComputePipeline> {
        match (role, &self.in_parts) {
            (Role::Whole, _) | (Role::Follow, None) => Some(&self.whole),
            (Role::Add, Some([add, _])) => Some(add),
            (Role::Finish, Some([_, finish])) => Some(finish),
            _ => None,
        }
    }

    /// The indices of a script's dispatches, in the order in which this pass takes them.
    fn order(&self, script: &Script<'_>) -> impl Iterator<Item = usize> + use<> {
        let (count, runs_backwards) = (script.dispatches.len(), self.runs_backwards);
        (0..count).map(move |index| if runs_backwards { count - 1 - index } else { index })
    }
}

impl Passes {
    pub fn new(backend: &Wgpu, selection: &Selection) -> Result<Self> {
        let (Wgpu { gpu, compiler, bounds, fault, .. }, Selection { kernel, schedule, .. }) =
            (backend, selection);
        bounds.check(selection)?;
        let has_carry = carry::is_needed(selection, bounds);
        let pipeline = |source| compiler.pipeline(gpu, source).map_err(|error| error.within(kernel));
        let compile = |shader::Pass { source, runs_backwards }| {
            let in_parts = match carry::sources(&source).filter(|_| has_carry) {
                Some([add, finish]) => Some([pipeline(add)?, pipeline(finish)?]),
                None => None,
            };
            Ok(Pass { whole: pipeline(source)?, in_parts, runs_backwards })
        };
        let deriver =
            schedule.derivation.map(|_| Deriver::new(gpu, compiler, fault, schedule.order.group_count));
        let carried_tiles = u64::from(schedule.order.tile_count.clamp(1, carry::capacity(bounds)));
        let carry = has_carry.then(|| gpu.allocate(carried_tiles * carry::TILE_BYTES, memory::STORAGE));
        let script_bytes = Script::capacity(schedule.groups.len(), bounds.alignment);
        Ok(Self {
            gpu: gpu.clone(),
            bounds: *bounds,
            kernel: kernel.clone(),
            passes: shader::passes(kernel, bounds.abilities)
                .into_iter()
                .map(compile)
                .collect::<Result<_>>()?,
            deriver: deriver.transpose()?,
            fault: fault.clone(),
            carry: carry.transpose()?,
            submitted: Uploaded::new(gpu, script_bytes.min(gpu.limits.max_buffer_size))?,
            recorded: None,
        })
    }

    fn script<'a>(&self, launch: &Launch<'a>) -> Result<Script<'a>> {
        let Self { kernel, bounds, .. } = self;
        if self.carry.is_none() {
            carry::refuse_wider_strides(launch, kernel, bounds)?;
        }
        let depth = self.carry.as_ref().and_then(|_| bounds.depth(kernel));
        Script::new(&Cutter { launch, kernel, bounds, depth })
    }

    /// Everything that one run dispatches, in order, to be submitted at any later time.
    pub fn record(&mut self, launch: &Launch<'_>) -> Result<Vec<Command>> {
        let script = self.script(launch)?;
        let mut uploaded = match self.recorded.take() {
            Some(last) if last.bytes == script.bytes => last,
            _ => Uploaded::new(&self.gpu, script.bytes.len() as u64)?,
        };
        uploaded.write(&self.gpu, &script.bytes)?;
        let commands = self.commands(&self.passes, &script, &uploaded.buffer);
        self.recorded = Some(uploaded);
        commands
    }

    fn submit(&mut self, passes: Range<usize>, script: &Script<'_>) -> Result<()> {
        self.submitted.write(&self.gpu, &script.bytes)?;
        let commands = self.commands(&self.passes[passes], script, &self.submitted.buffer)?;
        command::submit(&self.gpu, &command::batches(&commands, self.bounds.submission_ns), None)?;
        self.gpu.keep_pace(script.bytes.len() + commands.len() * DISPATCH_BYTES)
    }

    /// What `passes` dispatch for a script that `buffer` holds.
    fn commands(&self, passes: &[Pass], script: &Script<'_>, buffer: &Buffer) -> Result<Vec<Command>> {
        let sizes = script.sizes.clone().map(|(list, bytes)| [list, Window { buffer, bytes }]);
        self.gpu.checked(ErrorKind::Device, || {
            let bindings =
                Vec::from_iter(script.dispatches.iter().map(|dispatch| self.bind(buffer, dispatch)));
            let (mut commands, mut derived) = (Vec::new(), None);
            for pass in passes {
                for index in pass.order(script) {
                    let dispatch @ &Dispatch { role, grid, estimated_ns, .. } = &script.dispatches[index];
                    let Some(pipeline) = pass.pipeline(role).cloned() else { continue };
                    // A derived table places the operands in one part's windows, so each part needs its own.
                    if derived.replace(&dispatch.table) != Some(&dispatch.table) {
                        commands.extend(self.derive(buffer, dispatch, sizes.as_ref()));
                    }
                    commands.push(Command {
                        pipeline,
                        bindings: bindings[index].clone(),
                        grid,
                        estimated_ns,
                    });
                }
            }
            commands
        })
    }

    fn bind(&self, script: &Buffer, dispatch: &Dispatch<'_>) -> wgpu::BindGroup {
        let [table, parameters] = steering(script, dispatch);
        let mut operands = dispatch.windows.clone().map(|window| window.unwrap_or_else(|| table.clone()));
        match (dispatch.role, self.carry.as_ref().map(Window::whole)) {
            (Role::Add, Some(carry)) => operands[Slot::D as usize] = carry,
            (Role::Finish, Some(carry)) => operands[Slot::A as usize] = carry,
            _ => {}
        }
        let table = self.deriver.as_ref().map_or(table, |deriver| Window::whole(&deriver.table));
        compiler::bind(&self.gpu, &self.passes[0].whole, [table, parameters].into_iter().chain(operands))
    }

    fn derive(
        &self,
        script: &Buffer,
        dispatch: &Dispatch<'_>,
        sizes: Option<&[Window<'_>; 2]>,
    ) -> Option<Command> {
        let (deriver, [list, derivation]) = self.deriver.as_ref().zip(sizes.cloned())?;
        let windows = steering(script, dispatch).into_iter().chain(deriver.windows(list, derivation));
        let bindings = compiler::bind(&self.gpu, &deriver.pipeline, windows);
        Some(Command { pipeline: deriver.pipeline.clone(), bindings, grid: [1, 1], estimated_ns: 0.0 })
    }

    fn run(&mut self, launch: &Launch<'_>) -> Result<()> {
        let (script, passes) = (self.script(launch)?, 0..self.passes.len());
        if script.bytes.len() as u64 <= self.submitted.buffer.size() {
            return self.submit(passes, &script);
        }
        // Work that is cut this finely goes through the buffer a dispatch at a time.
        for pass in passes {
            for index in self.passes[pass].order(&script) {
                let excerpt = script.excerpt(&script.dispatches[index], self.bounds.alignment);
                self.submit(pass..pass + 1, &excerpt)?;
            }
        }
        Ok(())
    }
}

/// A dispatch's table and parameters.
fn steering<'a>(script: &'a Buffer, dispatch: &Dispatch<'_>) -> [Window<'a>; 2] {
    [&dispatch.table, &dispatch.parameters].map(|bytes| Window { buffer: script, bytes: bytes.clone() })
}

impl Program for Passes {
    unsafe fn launch(&mut self, launch: &Launch<'_>) -> Result<()> {
        self.fault.clone().refusals.track(&[*launch], false, || self.run(launch))
    }

    unsafe fn time(&mut self, launches: &[Launch<'_>], timing: &Timing) -> Result<Option<Vec<Duration>>> {
        // A browser cannot block until the timestamps arrive.
        if !self.gpu.has_timestamps() || cfg!(target_family = "wasm") {
            return Ok(None);
        }
        let copies = launches.iter().map(|launch| self.record(launch)).collect::<Result<Vec<_>>>()?;
        let most = copies[0].len().saturating_mul(timing.calls as usize);
        ensure!(
            most <= MOST_TIMED_DISPATCHES,
            Unsupported,
            "one replay on wgpu holds {MOST_TIMED_DISPATCHES} dispatches, not {most}; time fewer calls"
        );
        let calls: Vec<_> = copies.iter().cycle().take(timing.calls as usize).flatten().cloned().collect();
        let batches = command::batches(&calls, self.bounds.submission_ns);
        let replays = || (0..timing.replays).map(|_| timing::time(&self.gpu, &batches)).collect();
        self.fault.refusals.track(launches, false, replays)
    }
}
