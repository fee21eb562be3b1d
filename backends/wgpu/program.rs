//! Running a kernel's passes.

use std::sync::Arc;
use std::time::Duration;

use wgpu::{Buffer, BufferUsages, ComputePipeline};

use super::bounds::Bounds;
use super::command::{self, Command};
use super::compiler::{self, Compiler};
use super::derive::Deriver;
use super::dispatch::{Dispatch, Role, Script};
use super::gpu::Gpu;
use super::operand::{Slot, Window};
use super::section::Cutter;
use super::{Wgpu, carry, memory, shader, timing};
use crate::backend::{Group, Launch, Program};
use crate::error::{ErrorKind, Result};
use crate::manifest::{Kernel, Selection};
use crate::plan::Timing;

/// A kernel's passes, with the buffers that describe one problem to them.
pub(super) struct Passes {
    pub gpu: Arc<Gpu>,
    compiler: Arc<Compiler>,
    bounds: Bounds,
    kernel: Kernel,
    /// See [`Bounds::depth`].
    depth: Option<u32>,
    tile_count: u32,
    passes: Vec<Pass>,
    /// Present when the sizes lie on the device.
    pub deriver: Option<Deriver>,
    /// Present once K has had to be cut.
    carry: Option<Buffer>,
    /// The last script, and its buffer. That never changes, as a run that is recorded but not submitted needs.
    script: Option<(Vec<u8>, Buffer)>,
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
}

impl Passes {
    pub fn new(backend: &Wgpu, selection: &Selection) -> Result<Self> {
        let (Wgpu { gpu, compiler, bounds, fault, .. }, Selection { kernel, schedule, .. }) =
            (backend, selection);
        bounds.check(selection)?;
        let compile = |pass: shader::Pass| {
            let whole = compiler.pipeline(gpu, pass.source).map_err(|error| error.within(kernel))?;
            Ok(Pass { whole, in_parts: None, runs_backwards: pass.runs_backwards })
        };
        let deriver =
            schedule.derivation.map(|_| Deriver::new(gpu, compiler, fault, schedule.order.group_count));
        let mut passes = Self {
            gpu: gpu.clone(),
            compiler: compiler.clone(),
            bounds: *bounds,
            kernel: kernel.clone(),
            depth: bounds.depth(kernel),
            tile_count: schedule.order.tile_count,
            passes: shader::passes(kernel, bounds.abilities)
                .into_iter()
                .map(compile)
                .collect::<Result<_>>()?,
            deriver: deriver.transpose()?,
            carry: None,
            script: None,
        };
        if schedule.groups.iter().any(|group| passes.will_cut_k(group)) {
            passes.prepare_carry()?;
        }
        Ok(passes)
    }

    /// Whether even dense operands need K cut. Wider strides show only at a launch.
    fn will_cut_k(&self, group: &Group) -> bool {
        let signature = self.kernel.signature;
        let inputs = [(signature.a, group.m), (signature.b, group.n)].into_iter().zip(signature.k_major());
        let mut across_k = inputs
            .filter(|(_, is_k_major)| !is_k_major)
            .map(|((format, width), _)| format.data_type.bytes(width as usize) as u64 * u64::from(group.k));
        self.depth.is_some_and(|depth| group.k > depth || across_k.any(|bytes| bytes > self.bounds.reach))
    }

    fn prepare_carry(&mut self) -> Result<()> {
        for (pass, shader) in self.passes.iter_mut().zip(shader::passes(&self.kernel, self.bounds.abilities))
        {
            if let Some(sources) = carry::sources(&shader.source) {
                let [add, finish] = sources.map(|source| self.compiler.pipeline(&self.gpu, source));
                pass.in_parts = Some([add?, finish?]);
            }
        }
        let tiles = self.tile_count.clamp(1, carry::capacity(&self.bounds));
        self.carry = Some(self.gpu.allocate(u64::from(tiles) * carry::TILE_BYTES, memory::STORAGE)?);
        Ok(())
    }

    fn upload(&mut self, script: Vec<u8>) -> Result<Buffer> {
        if let Some((_, buffer)) = self.script.as_ref().filter(|(last, _)| *last == script) {
            return Ok(buffer.clone());
        }
        let buffer = self.gpu.allocate(script.len() as u64, memory::STORAGE | BufferUsages::UNIFORM)?;
        self.gpu.enqueue_write(&buffer, 0, &script)?;
        self.script = Some((script, buffer.clone()));
        Ok(buffer)
    }

    /// Everything that one run dispatches, in order.
    pub fn commands(&mut self, launch: &Launch<'_>) -> Result<Vec<Command>> {
        let cutter = Cutter { launch, kernel: &self.kernel, bounds: &self.bounds, depth: self.depth };
        let Script { bytes, dispatches, sizes } = Script::new(&cutter)?;
        if self.carry.is_none() && dispatches.iter().any(|dispatch| dispatch.role != Role::Whole) {
            self.prepare_carry()?;
        }
        let script = &self.upload(bytes)?;
        let sizes = sizes.map(|(list, bytes)| [list, Window { buffer: script, bytes }]);
        self.gpu.checked(ErrorKind::Device, || {
            let bindings: Vec<_> = dispatches.iter().map(|dispatch| self.bind(script, dispatch)).collect();
            let (mut commands, mut derived) = (Vec::new(), None);
            for pass in &self.passes {
                let mut steps: Vec<_> = dispatches.iter().zip(&bindings).collect();
                if pass.runs_backwards {
                    steps.reverse();
                }
                for (dispatch, bindings) in steps {
                    let Some(pipeline) = pass.pipeline(dispatch.role).cloned() else { continue };
                    // A derived table places the operands in one part's windows, so each part needs its own.
                    if derived.replace(&dispatch.table) != Some(&dispatch.table) {
                        commands.extend(self.derive(script, dispatch, sizes.as_ref()));
                    }
                    let Dispatch { grid, estimated_ns, .. } = *dispatch;
                    commands.push(Command { pipeline, bindings: bindings.clone(), grid, estimated_ns });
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

    fn watch_for_bad_sizes(&self) {
        if let Some(deriver) = &self.deriver {
            deriver.fault.watch();
        }
    }
}

/// A dispatch's table and parameters.
fn steering<'a>(script: &'a Buffer, dispatch: &Dispatch<'_>) -> [Window<'a>; 2] {
    [&dispatch.table, &dispatch.parameters].map(|bytes| Window { buffer: script, bytes: bytes.clone() })
}

impl Program for Passes {
    unsafe fn launch(&mut self, launch: &Launch<'_>) -> Result<()> {
        let commands = self.commands(launch)?;
        command::submit(&self.gpu, &command::batches(&commands, self.bounds.submission_ns), None)?;
        self.watch_for_bad_sizes();
        Ok(())
    }

    unsafe fn time(&mut self, launches: &[Launch<'_>], timing: &Timing) -> Result<Option<Vec<Duration>>> {
        // A browser cannot block until the timestamps arrive.
        if !self.gpu.has_timestamps() || cfg!(target_family = "wasm") {
            return Ok(None);
        }
        let copies = launches.iter().map(|launch| self.commands(launch)).collect::<Result<Vec<_>>>()?;
        let calls: Vec<_> = copies.iter().cycle().take(timing.calls as usize).flatten().cloned().collect();
        let batches = command::batches(&calls, self.bounds.submission_ns);
        let totals = (0..timing.replays).map(|_| timing::time(&self.gpu, &batches)).collect();
        self.watch_for_bad_sizes();
        totals
    }
}
