//! Tasks, each an entry point of one of the helper modules in `kernels/rows/`.

pub mod arguments;

use std::ffi::CString;

use self::arguments::{Arguments, PIECE};
use super::Cuda;
use super::program::Kernels;
use super::runtime::module::{Function, Queue};
use super::runtime::sources;
use crate::backend::Launch;
use crate::base::Result;
use crate::spec::{Pairing, Role, Task};

const WARP: usize = 32;
/// A block of teams that are no larger than a warp.
const SHARED_BLOCK: usize = 128;
/// Many times what any chip holds at once. Each then takes several spans.
const MAX_BLOCKS: u64 = 1 << 16;

/// What a task's kernel is, and how it wants its rows cut.
struct Recipe {
    helper: &'static str,
    entry_point: &'static str,
    /// In the kernel's order. The first sets the batch and the rows.
    operands: &'static [Role],
    /// The columns that are cut into spans, the length of one, and how many there are.
    columns: usize,
    span: usize,
    spans_per_row: usize,
    /// The pieces of a span that a thread takes at once.
    pieces: usize,
}

impl Recipe {
    fn of(task: &Task) -> Self {
        let rows = |helper, entry_point, operands, columns, pieces| Self {
            helper,
            entry_point,
            operands,
            columns,
            span: columns,
            spans_per_row: 1,
            pieces,
        };
        match *task {
            Task::Norm(norm) if norm.residual.is_some() => rows(
                "norm",
                "add_norm",
                &[Role::Input, Role::Gains, Role::Output, Role::Residual],
                norm.columns,
                2,
            ),
            Task::Norm(norm) => {
                rows("norm", "norm", &[Role::Input, Role::Gains, Role::Output], norm.columns, 4)
            }
            Task::Rope(rope) => {
                let entry_point = match rope.pairing {
                    Pairing::Halves => "rope_halves",
                    Pairing::Neighbours => "rope_neighbours",
                };
                rows("rope", entry_point, &[Role::Output, Role::Frequencies, Role::Positions], rope.pairs, 1)
            }
            Task::Quantize(task) => {
                let entry_point = if task.codes.bits() == 4 { "quantize_s4" } else { "quantize_fp8" };
                Self {
                    span: task.scaling.length.min(task.columns),
                    spans_per_row: task.scaling.shape([1, task.columns]).columns,
                    ..rows(
                        "quantize",
                        entry_point,
                        &[Role::Input, Role::Output, Role::OutputScales],
                        task.columns,
                        4,
                    )
                }
            }
        }
    }

    /// The threads of a team, and the teams of a block. They do not depend on the number of rows, so
    /// neither do a row's bits.
    fn block(&self, most_threads: u32) -> [u32; 2] {
        let team = self.span.div_ceil(self.pieces * PIECE);
        match team.next_power_of_two() {
            lanes @ ..=WARP => [lanes as u32, (SHARED_BLOCK / lanes) as u32],
            _ => [team.next_multiple_of(WARP).min(most_threads as usize) as u32, 1],
        }
    }
}

pub struct TaskKernels {
    task: Task,
    recipe: Recipe,
    aligned: Function,
    loose: Function,
}

impl TaskKernels {
    pub fn new(cuda: &Cuda, task: &Task) -> Result<Self> {
        let recipe = Recipe::of(task);
        let module = cuda.gpu.module(sources::helper(recipe.helper))?;
        let function = |suffix| -> Result<_> {
            let name = CString::new(format!("{}_{suffix}", recipe.entry_point)).expect("it has no zero byte");
            let mut function = module.function(&name, 0, 1)?;
            function.block = recipe.block(function.block[0]);
            Ok(function)
        };
        Ok(Self { task: *task, aligned: function("aligned")?, loose: function("loose")?, recipe })
    }
}

impl Kernels for TaskKernels {
    unsafe fn enqueue(&mut self, launch: &Launch<'_>, queue: Queue) -> Result<()> {
        let (arguments, is_aligned) = Arguments::new(&self.task, &self.recipe, launch.given(0))?;
        let function = if is_aligned { &self.aligned } else { &self.loose };
        let blocks = arguments.span_count().div_ceil(function.block[1].into()).clamp(1, MAX_BLOCKS);
        // SAFETY: the kernel's parameter is the start of `Arguments`, whose operands the core has checked.
        // Memory is freed in stream order, so it outlives the kernel.
        unsafe { function.launch(queue, blocks as u32, &arguments) }
    }
}
