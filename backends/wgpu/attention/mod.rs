//! Attention and appending: a pass that checks any lists, one over the tiles, and one that merges any parts.

pub mod mainloops;
pub mod shader;

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use wgpu::Buffer;

use self::mainloops::{Cooperative, Registers};
use self::shader::{PARAMETERS, PARTS, Pass, TABLE};
use super::runtime::Runtime;
use super::runtime::bounds::{Bounds, VECTOR_BYTES};
use super::runtime::compiler::Pipeline;
use super::runtime::fault::{FAULT, Fault};
use super::runtime::memory::{Memory, STORAGE};
use super::runtime::ports::unit;
use super::runtime::runner::Director;
use super::runtime::script::{Bound, Dispatch, Script};
use super::runtime::shader::Binding;
use super::runtime::window::{Window, refuse_aliases};
use crate::backend::{Launch, Operand};
use crate::backends::attention::{APPENDED_ROWS, ROLES, Tiling, moves_in_pieces, strides};
use crate::base::{Result, ensure};
use crate::spec::task::{Attend, Batching};
use crate::spec::{Role, Task};

/// With fewer rows, most of a cooperative tile for many would be empty.
const LEAST_OF_MANY_ROWS: u32 = 17;

/// Keys are cut into parts until each unit has so many workgroups.
const PARTS_PER_UNIT: u32 = 4;
/// The fewest keys that are worth a part.
const LEAST_PART: u32 = 256;

/// What one unit does of the mainloop, for keeping a submission clear of the watchdog.
const OPS_PER_NS: f64 = 100.0;

/// `Dispatch` in `shaders/attention/dispatch.wgsl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Parameters {
    pub tiling: Tiling,
    pub placements: [[u32; 4]; ROLES.len()],
    pub first_workgroup: u32,
    pub end_workgroup: u32,
    padding: [u32; 2],
}

pub struct Attention {
    task: Task,
    bounds: Bounds,
    fault: Arc<Fault>,
    table: Option<Buffer>,
    /// For each of [`Pass::all_of`].
    pipelines: [Option<Arc<Pipeline>>; 6],
}

/// What a pass is run with.
#[derive(Clone)]
struct Setting<'a> {
    parameters: Parameters,
    /// By the numbers of their bindings.
    windows: Vec<(u32, Window<'a>)>,
}

impl Attention {
    pub fn new(runtime: &Runtime, task: &Task) -> Result<Self> {
        let (passes, mut pipelines) = (Pass::all_of(task, runtime.bounds.abilities), <[_; 6]>::default());
        for (pipeline, pass) in pipelines.iter_mut().zip(passes) {
            let compiled = pass.map(|pass| runtime.pipeline(&pass.shader(task, runtime.bounds.abilities)));
            *pipeline = compiled.transpose().map_err(|error| error.within(task.described().name()))?;
        }
        let bytes = (Attend::MOST_HEADS + 4 * (Batching::MOST_SEQUENCES + 1)) * size_of::<u32>();
        let table = passes[0].map(|_| runtime.gpu.allocate(bytes as u64, STORAGE)).transpose()?;
        Ok(Self { task: *task, bounds: runtime.bounds, fault: runtime.fault.clone(), table, pipelines })
    }

    fn most_parts(&self) -> u32 {
        PARTS_PER_UNIT * self.bounds.compute_units
    }

    /// The tiles, and the pass that takes them.
    fn tiling(&self, launch: &Launch<'_>) -> Result<(Tiling, &Pipeline)> {
        let [_, aligned, unaligned, few, many, _] = self.pipelines.each_ref().map(Option::as_deref);
        let (tiling, are_aligned) =
            (Tiling::of(&self.task, launch.given(0)), launch.given(0).iter().all(is_aligned));
        let main = if are_aligned { aligned } else { unaligned }.expect("each task has both");
        let Task::Attend(task) = &self.task else { return Ok((tiling.cut(APPENDED_ROWS), main)) };
        let ([for_few, for_many], rows) = (Cooperative::of(task, self.bounds.abilities), tiling.usual_rows());
        let for_few = for_few.filter(|mainloop| rows <= mainloop.tile_rows).zip(few);
        let for_many = for_many.filter(|_| rows >= LEAST_OF_MANY_ROWS).zip(many);
        if let Some((mainloop, pipeline)) = for_few.or(for_many).filter(|_| are_aligned) {
            return Ok((tiling.cut(mainloop.tile_rows).split(self.most_parts(), LEAST_PART), pipeline));
        }
        let tiling =
            tiling.cut(Registers::tile_rows(task, tiling.usual_rows())).split(self.most_parts(), LEAST_PART);
        let turns = Registers::loop_turns(task, tiling.tile_rows, tiling.most_keys().div_ceil(tiling.parts));
        ensure!(
            self.bounds.abilities.loop_limit.is_none_or(|limit| turns <= limit.into()),
            Unsupported,
            "{} keys pass this driver's loop limit",
            tiling.capacity
        );
        Ok((tiling, main))
    }

    /// Binds each operand whole.
    fn setting<'a>(&'a self, launch: &Launch<'a>, tiling: Tiling) -> Result<Setting<'a>> {
        let own = self.table.iter().map(|table| (TABLE, table)).chain([(FAULT.number(), &self.fault.report)]);
        let mut windows = Vec::from_iter(own.map(|(number, buffer)| (number, Window::whole(buffer))));
        let (mut parameters, mut memories) = (Parameters { tiling, ..Parameters::zeroed() }, Vec::new());
        for (role, placement) in ROLES.into_iter().zip(&mut parameters.placements) {
            let Some(operand @ &Operand { shape, offset, .. }) = launch.given(0).get(role) else { continue };
            let heads = tiling.key_heads
                * if matches!(role, Role::Queries | Role::Output | Role::Mask) { tiling.group } else { 1 };
            let [matrix, row, column] =
                [shape.batch, shape.rows, shape.columns].map(|extent| extent.max(1) - 1);
            let last = operand.head(heads as usize - 1).position(matrix, row, column);
            let (memory, bits) = (operand.buffer.get::<Memory>()?, operand.data_type.bits() as u64);
            let window =
                memory.window(offset as u64, (last + 1 - offset) as u64, bits, self.bounds.alignment);
            if window.len() > self.bounds.reach {
                return Err(self.bounds.past_reach(role, window.len()));
            }
            let [matrix, row, third] = strides(role, operand).map(|stride| stride as u32);
            *placement = [memory.position_in(&window, offset as u64, bits), matrix, row, third];
            windows.push((Binding::from(role).number(), window));
            memories.push((role, memory));
        }
        refuse_aliases(memories.into_iter())?;
        Ok(Setting { parameters, windows })
    }

    /// Adds a pass, in as many dispatches as the grid and the watchdog ask for.
    fn add<'a>(
        &self,
        script: &mut Script<'a>,
        pipeline: &'a Pipeline,
        setting: &Setting<'a>,
        workgroups: u32,
        ops: f64,
    ) {
        let workgroup_ns = ops / OPS_PER_NS / f64::from(self.bounds.compute_units);
        let most = self.bounds.most_workgroups(workgroup_ns);
        for first_workgroup in (0..workgroups).step_by(most as usize) {
            let end_workgroup = first_workgroup.saturating_add(most).min(workgroups);
            let steering =
                script.append(&[Parameters { first_workgroup, end_workgroup, ..setting.parameters }]);
            let bound = |&binding: &Binding| match setting
                .windows
                .iter()
                .rfind(|(number, _)| *number == binding.number())
            {
                Some((_, window)) if binding != PARAMETERS => Bound::Window(window.clone()),
                _ => Bound::Script(steering.clone()),
            };
            script.dispatches.push(Dispatch {
                pipeline,
                bound: pipeline.bindings.iter().map(bound).collect(),
                grid: self.bounds.grid(end_workgroup - first_workgroup),
                estimated_ns: workgroup_ns * f64::from(end_workgroup - first_workgroup),
            });
        }
    }
}

fn is_aligned((role, operand): (Role, &Operand<'_>)) -> bool {
    let starts = strides(role, operand).into_iter().fold(operand.offset, |bits, stride| bits | stride);
    !moves_in_pieces(role) || starts.is_multiple_of(unit(operand.data_type))
}

impl Director for Attention {
    fn script<'a>(&'a self, launch: &Launch<'a>) -> Result<Script<'a>> {
        let ([tabulate, .., merge], (tiling, main)) =
            (self.pipelines.each_ref().map(Option::as_deref), self.tiling(launch)?);
        let (mut script, mut setting) = (Script::new(self.bounds.alignment), self.setting(launch, tiling)?);
        let row_ops = 4.0 * f64::from(tiling.tile_rows * tiling.size);
        if let Some(tabulate) = tabulate {
            // Sinks alone need only the last workgroup, whose number is that of the sequences.
            let mut setting = setting.clone();
            if matches!(self.task, Task::Attend(task) if !task.batching.has_lists()) {
                setting.parameters.tiling.sequences = 0;
            }
            self.add(&mut script, tabulate, &setting, setting.parameters.tiling.sequences + 1, row_ops);
        }
        let ops = row_ops * f64::from(tiling.most_keys().div_ceil(tiling.parts).max(1));
        let Some(merge) = merge.filter(|_| tiling.parts > 1) else {
            self.add(&mut script, main, &setting, tiling.tiles(), ops);
            return Ok(script);
        };

        let parts = launch.workspace().get::<Memory>()?.window(
            0,
            self.workspace_bytes() as u64,
            8,
            self.bounds.alignment,
        );
        let mut to_parts = setting.clone();
        to_parts.windows.push((Binding::from(Role::Output).number(), parts.clone()));
        self.add(&mut script, main, &to_parts, tiling.tiles() * tiling.parts, ops);
        setting.windows.push((PARTS, parts));
        self.add(&mut script, merge, &setting, tiling.tiles(), row_ops * f64::from(tiling.parts));
        Ok(script)
    }

    fn script_bytes(&self) -> u64 {
        Script::SPARE_BYTES
    }

    fn workspace_bytes(&self) -> usize {
        let Task::Attend(task) = &self.task else { return 0 };
        let cooperative = Cooperative::of(task, self.bounds.abilities)
            .iter()
            .flatten()
            .map(|mainloop| mainloop.tile_rows)
            .max()
            .unwrap_or(0);
        let rows = self.most_parts() * Registers::tile_rows(task, u32::MAX).max(cooperative);
        rows as usize * (task.size * size_of::<f32>() + VECTOR_BYTES as usize)
    }
}
