//! Tasks, each an entry point of one of the helper modules in `kernels/rows/`.

pub mod arguments;
mod recipe;

use std::ffi::CString;
use std::sync::Arc;

use self::arguments::Arguments;
use self::recipe::{Recipe, Team};
use super::Cuda;
use super::program::Kernels;
use super::runtime::fault::Fault;
use super::runtime::module::{Function, Queue};
use super::runtime::sources;
use crate::backend::Launch;
use crate::base::Result;
use crate::spec::Task;

/// Many times what any chip holds at once. Each then takes several spans.
const MAX_BLOCKS: u64 = 1 << 16;

pub struct TaskKernels {
    task: Task,
    recipe: Recipe,
    aligned: Function,
    loose: Function,
    /// For a task that may meet bad indices.
    fault: Option<Arc<Fault>>,
}

impl TaskKernels {
    pub fn new(cuda: &Cuda, task: &Task) -> Result<Self> {
        let recipe = Recipe::of(task).ok_or_else(|| task.unknown_to(cuda.gpu.info.backend))?;
        let module = cuda.gpu.module(sources::helper(recipe.helper))?;
        let function = |suffix| -> Result<_> {
            let suffix = if let Team::ForPieces(_) = recipe.team { suffix } else { "" };
            let name = CString::new(format!("{}{suffix}", recipe.entry_point)).expect("it has no zero byte");
            let mut function = module.function(&name, 0, 1)?;
            function.block = recipe.block(function.block[0]);
            Ok(function)
        };
        let fault = matches!(task, Task::Gather(_) | Task::Lookup(_) | Task::Combine(_))
            .then(|| cuda.gpu.fault())
            .transpose()?;
        Ok(Self { task: *task, aligned: function("_aligned")?, loose: function("_loose")?, recipe, fault })
    }
}

impl Kernels for TaskKernels {
    unsafe fn enqueue(&mut self, launch: &Launch<'_>, queue: Queue) -> Result<()> {
        let fault = self.fault.as_ref().map_or(0, |fault| fault.address);
        let (arguments, is_aligned) = Arguments::new(&self.task, &self.recipe, launch.given(0), fault)?;
        let function = if is_aligned { &self.aligned } else { &self.loose };
        let blocks = arguments.span_count().div_ceil(function.block[1].into()).clamp(1, MAX_BLOCKS);
        // SAFETY: the kernel's parameter is the start of `Arguments`, whose operands the core has checked.
        // Memory is freed in stream order, so it outlives the kernel.
        unsafe { function.launch(queue, blocks as u32, &arguments) }
    }
}
