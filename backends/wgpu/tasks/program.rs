//! Cutting a task's launch into dispatches that fit the device's bindings, its grid and its watchdog.

use std::array::from_fn;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use wgpu::Buffer;

use super::recipe::Recipe;
use super::shader::{self, MOST_OPERANDS};
use crate::backend::{Launch, Operand};
use crate::backends::wgpu::runtime::bounds::Bounds;
use crate::backends::wgpu::runtime::compiler::Pipeline;
use crate::backends::wgpu::runtime::fault::{FAULT, Fault};
use crate::backends::wgpu::runtime::memory::{Memory, STORAGE};
use crate::backends::wgpu::runtime::ports::{Access, unit};
use crate::backends::wgpu::runtime::runner::Director;
use crate::backends::wgpu::runtime::script::{Bound, Dispatch, Script};
use crate::backends::wgpu::runtime::window::{Window, refuse_aliases};
use crate::backends::wgpu::runtime::{Runtime, THREADS};
use crate::base::{Result, Shape, ensure};
use crate::spec::{Role, Task};

/// The ranks of a box's threads stay below this, so that a grid's spare ones do not wrap around.
const MOST_THREADS: u64 = 1 << 31;

/// The loop turns that combining a team's measures takes, with some to spare.
const OTHER_TURNS: u32 = 100;

/// The rows that a [board](shader::BOARD) has room for.
const BOARD_ROWS: usize = 8;

/// `Dispatch` in `shaders/rows/dispatch.wgsl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Parameters {
    pub first_thread: u32,
    pub end_thread: u32,
    pub matrices: u32,
    pub rows: u32,
    pub columns: u32,
    pub threads_per_row: u32,
    pub matrices_per_thread: u32,
    pub matrices_first: u32,
    pub first_row: u32,
    pub whole_rows: u32,
    pub lines_per_lap: u32,
    padding: u32,
    pub settings: [u32; 4],
    pub placements: [[u32; 4]; MOST_OPERANDS],
}

/// A task, compiled for any number of rows at any alignment.
pub struct Rows {
    bounds: Bounds,
    roles: Vec<Role>,
    fault: Arc<Fault>,
    board: Option<Buffer>,
    /// Absent if the task's own lengths rule it out.
    aligned: Option<Variant>,
    unaligned: Variant,
}

struct Variant {
    recipe: Recipe,
    pipeline: Arc<Pipeline>,
}

/// One of a launch's operands.
struct Given<'a> {
    role: Role,
    operand: Operand<'a>,
    memory: &'a Memory,
    /// See [`Recipe::whole`].
    is_whole: bool,
}

/// A number of matrices and of rows, or a matrix and a row.
type Point = [usize; 2];

impl Given<'_> {
    fn bits(&self) -> u64 {
        self.operand.data_type.bits() as u64
    }

    /// The elements from the first to the last of a box, gaps included.
    fn span(&self, [matrices, rows]: Point) -> u64 {
        let Operand { shape, strides, .. } = self.operand;
        let rows = if self.is_whole { shape.rows.max(1) } else { rows };
        let axes = [matrices, rows, shape.columns.max(1)].into_iter().zip(strides);
        1 + axes.map(|(length, stride)| (length - 1) as u64 * stride as u64).sum::<u64>()
    }

    fn bytes(&self, sizes: Point) -> u64 {
        (self.span(sizes) * self.bits()).div_ceil(8)
    }

    fn is_aligned(&self) -> bool {
        let Operand { data_type, offset, strides: [matrix, row, _], .. } = self.operand;
        (offset | matrix | row).is_multiple_of(unit(data_type))
    }
}

impl Rows {
    pub fn new(runtime: &Runtime, task: &Task) -> Result<Self> {
        let compile = |access| -> Result<_> {
            let pipeline = runtime.pipeline(&shader::shader(task, access, runtime.bounds.abilities));
            let pipeline = pipeline.map_err(|error| error.within(task.described().name()))?;
            Ok(Variant { recipe: Recipe::of(task, access), pipeline })
        };
        let unaligned = compile(Access::Unaligned)?;
        let board_bytes = (BOARD_ROWS * size_of::<u32>()) as u64 * u64::from(unaligned.recipe.board_words);
        Ok(Self {
            bounds: runtime.bounds,
            board: (board_bytes > 0).then(|| runtime.gpu.allocate(board_bytes, STORAGE)).transpose()?,
            fault: runtime.fault.clone(),
            roles: shader::operands(task).into_iter().map(|(role, _)| role).collect(),
            aligned: unaligned.recipe.has_whole_pieces.then(|| compile(Access::Aligned)).transpose()?,
            unaligned,
        })
    }

    /// Halves a box until each operand of it fits a binding, wherever it lies, and its threads can be counted.
    fn box_sizes(&self, operands: &[Given<'_>], extents: Point, threads_per_row: u32) -> Result<Point> {
        let (mut sizes, reach, slack) = (extents, self.bounds.reach, self.bounds.slack());
        if self.board.is_some() {
            sizes[1] = sizes[1].min(BOARD_ROWS);
        }
        for given in operands {
            let (role, bytes) = (given.role, given.bytes(sizes));
            if given.is_whole && bytes + slack > reach {
                return Err(self.bounds.past_reach(role, bytes));
            }
            while given.bytes(sizes) + slack > reach {
                let spread = |&axis: &usize| (sizes[axis] - 1) as u64 * given.operand.strides[axis] as u64;
                let widest = [0, 1].into_iter().filter(|axis| spread(axis) > 0).max_by_key(spread);
                let axis = widest.ok_or_else(|| {
                    self.bounds.past_reach(format_args!("one row of {role}"), given.bytes(sizes))
                })?;
                sizes[axis] = sizes[axis].div_ceil(2);
            }
        }
        while sizes[0] as u64 * sizes[1] as u64 > MOST_THREADS / u64::from(threads_per_row) {
            let axis = usize::from(sizes[1] > sizes[0]);
            sizes[axis] = sizes[axis].div_ceil(2);
        }
        Ok(sizes)
    }

    /// Adds the dispatches of the box at `corner`, whose other `parameters` are known.
    fn add_box<'a>(
        &'a self,
        script: &mut Script<'a>,
        pipeline: &'a Pipeline,
        operands: &[Given<'a>],
        corner: Point,
        mut parameters: Parameters,
    ) {
        let Parameters { matrices, rows, threads_per_row, matrices_per_thread, .. } = parameters;
        let (bounds, report) =
            (&self.bounds, pipeline.bindings.contains(&FAULT).then_some(&self.fault.report));
        let own = self.board.iter().chain(report);
        let mut windows = Vec::from_iter(own.map(|buffer| Bound::Window(Window::whole(buffer))));
        for (given, placement) in operands.iter().zip(&mut parameters.placements) {
            let first =
                given.operand.position(corner[0], if given.is_whole { 0 } else { corner[1] }, 0) as u64;
            let span = given.span([matrices as usize, rows as usize]);
            let window = given.memory.window(first, span, given.bits(), bounds.alignment);
            let [matrix, row, column] = given.operand.strides.map(|stride| stride as u32);
            *placement = [given.memory.position_in(&window, first, given.bits()), matrix, row, column];
            windows.push(Bound::Window(window));
        }

        // At worst, each operand is read twice.
        let row_bits: f64 =
            operands.iter().map(|given| 2.0 * given.operand.shape.columns as f64 * given.bits() as f64).sum();
        let rows_per_workgroup = f64::from(THREADS * matrices_per_thread) / f64::from(threads_per_row);
        let workgroup_ns = rows_per_workgroup * row_bits / 8.0 / bounds.memory_bytes_per_ns;
        let most_threads = bounds.most_workgroups(workgroup_ns).min(u32::MAX / THREADS) * THREADS;
        let sets = matrices.div_ceil(matrices_per_thread);
        parameters.lines_per_lap = if parameters.matrices_first != 0 { sets } else { rows };
        let threads = sets * rows * threads_per_row;
        for first_thread in (0..threads).step_by(most_threads as usize) {
            let end_thread = first_thread.saturating_add(most_threads).min(threads);
            let workgroups = (end_thread - first_thread).div_ceil(THREADS);
            let steering = script.append(&[Parameters { first_thread, end_thread, ..parameters }]);
            script.dispatches.push(Dispatch {
                pipeline,
                bound: [Bound::Script(steering)].into_iter().chain(windows.iter().cloned()).collect(),
                grid: bounds.grid(workgroups),
                estimated_ns: workgroup_ns * f64::from(workgroups),
            });
        }
    }
}

impl Director for Rows {
    fn script<'a>(&'a self, launch: &Launch<'a>) -> Result<Script<'a>> {
        let operand = |role| launch.operand(0, role).expect("the core has checked the task's operands");
        let whole = self.unaligned.recipe.whole;
        let give = |&role: &Role| {
            let (operand, is_whole) = (operand(role), whole.contains(&role));
            Ok(Given { role, memory: operand.buffer.get()?, operand, is_whole })
        };
        let operands = self.roles.iter().map(give).collect::<Result<Vec<_>>>()?;
        refuse_aliases(operands.iter().map(|given| (given.role, given.memory)))?;

        let are_aligned = |variant: &&Variant| {
            operands.iter().all(|given| variant.recipe.scalars.contains(&given.role) || given.is_aligned())
        };
        let Variant { recipe, pipeline } =
            self.aligned.as_ref().filter(are_aligned).unwrap_or(&self.unaligned);
        let Operand { shape: Shape { batch, rows, columns, .. }, strides, .. } = operand(Role::Output);
        // Where the output is whole, a workgroup deals out its rows.
        let (extents, rounds) = if whole.contains(&Role::Output) {
            ([1, 1], rows.div_ceil(THREADS as usize))
        } else {
            ([batch, rows], 1)
        };
        let turns = u64::from(recipe.loop_turns) * rounds as u64 + u64::from(OTHER_TURNS);
        ensure!(
            self.bounds.abilities.loop_limit.is_none_or(|limit| turns <= limit.into()),
            Unsupported,
            "{rows} rows of {columns} columns pass this driver's loop limit"
        );
        let mut script = Script::new(self.bounds.alignment);
        if recipe.threads_per_row == 0 {
            return Ok(script);
        }

        let shares_inputs =
            operands.iter().all(|given| given.role.is_written() || given.operand.strides[0] == 0);
        let parameters = Parameters {
            columns: columns as u32,
            threads_per_row: recipe.threads_per_row,
            matrices_per_thread: if shares_inputs { recipe.matrices_per_thread } else { 1 },
            matrices_first: (strides[0] < strides[1]).into(),
            whole_rows: whole.first().map_or(0, |&role| operand(role).shape.rows as u32),
            settings: recipe.settings,
            ..Parameters::zeroed()
        };
        let sizes = self.box_sizes(&operands, extents, recipe.threads_per_row)?;
        let cuts = |axis: usize| (0..extents[axis]).step_by(sizes[axis]);
        for corner in cuts(0).flat_map(|matrix| cuts(1).map(move |row| [matrix, row])) {
            let [matrices, rows] = from_fn(|axis| sizes[axis].min(extents[axis] - corner[axis]) as u32);
            self.add_box(
                &mut script,
                pipeline,
                &operands,
                corner,
                Parameters { matrices, rows, first_row: corner[1] as u32, ..parameters },
            );
        }
        Ok(script)
    }

    fn script_bytes(&self) -> u64 {
        Script::SPARE_BYTES
    }
}
