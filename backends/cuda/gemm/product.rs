//! A planned kernel: its passes, and the arguments that a run gives them.

use std::sync::Arc;

use super::params::Params;
use super::passes::{self, Pass};
use super::recipe::Recipe;
use super::table::Table;
use super::tensor_map;
use crate::backend::schedule::{Group, Schedule};
use crate::backend::{Kernel, Launch, Selection};
use crate::backends::cuda::Cuda;
use crate::backends::cuda::program::Kernels;
use crate::backends::cuda::runtime::fault::Fault;
use crate::backends::cuda::runtime::memory::Memory;
use crate::backends::cuda::runtime::module::Queue;
use crate::backends::cuda::runtime::sources;
use crate::backends::cuda::runtime::stream::Stream;
use crate::base::{Result, ensure};
use crate::spec::GemmSpec;

pub struct ProductKernels {
    stream: Arc<Stream>,
    kernel: Kernel,
    spec: GemmSpec,
    passes: Vec<Pass>,
    uses_tensor_maps: bool,
    table: Option<Table>,
    /// Where a run reports bad sizes or rows, if it has any on the device.
    fault: Option<Arc<Fault>>,
    /// This run's rows, with offsets counted from the first group's buffers.
    rows: Vec<Group>,
    /// For a cut K, a count per tile and warp, which is 0 between runs.
    arrivals: Option<Memory>,
    descriptors_offset: u64,
    partials_offset: u64,
}

impl ProductKernels {
    pub fn new(cuda: &Cuda, selection: &Selection) -> Result<Self> {
        let (Cuda { gpu, stream }, kernel, order) = (cuda, &selection.kernel, selection.schedule.order);
        let recipe = Recipe::of(kernel)?;
        let groups = order.group_count as usize;
        let warps = recipe.warp_count() as usize;
        let derives = selection.schedule.derivation.is_some();
        // A derived table has one more row, for its total.
        let write_table = || gpu.module(sources::helper("write_table"))?.function(c"write_table", 0, 1);
        let table = || Table::new(stream, write_table()?, groups + 1);
        let partial_tiles = selection.schedule.partial_tiles();
        let arrivals = || Memory::zeroed(stream, partial_tiles * warps * size_of::<u32>());
        Ok(Self {
            stream: stream.clone(),
            kernel: kernel.clone(),
            spec: selection.spec,
            passes: passes::compile(gpu, selection)?,
            uses_tensor_maps: recipe.family.is_hopper(),
            table: passes::has_table(recipe, selection).then(table).transpose()?,
            fault: (derives || kernel.gathers_rows).then(|| gpu.fault()).transpose()?,
            rows: Vec::with_capacity(groups),
            arrivals: (partial_tiles > 0).then(arrivals).transpose()?,
            descriptors_offset: selection.descriptors_offset as u64,
            partials_offset: selection.partials_offset as u64,
        })
    }
}

impl Kernels for ProductKernels {
    unsafe fn enqueue(&mut self, launch: &Launch<'_>, queue: Queue) -> Result<()> {
        let fault = self.fault.as_ref().map_or(0, |fault| fault.address);
        let mut params = Params::new(&self.spec, launch, fault, &mut self.rows)?;
        let workspace = params.workspace;
        params.group_maps = workspace + self.descriptors_offset;
        params.partials = workspace + self.partials_offset;
        params.arrivals = self.arrivals.as_ref().map_or(0, |memory| memory.address);
        params.table = self.table.as_ref().map_or(0, Table::address);
        if let Some(table) = self.table.as_mut().filter(|_| launch.schedule.derivation.is_none()) {
            // Timing captures on a stream of its own, and looks after the table itself.
            let is_captured = queue.stream == self.stream.handle() && self.stream.is_capturing()?;
            // SAFETY: the context is current, and a plan's number of groups never changes.
            unsafe { table.update(queue, is_captured, &self.rows) }?;
        }
        if self.uses_tensor_maps {
            ensure!(
                workspace.is_multiple_of(Schedule::SCRATCH_ALIGNMENT as u64),
                InvalidArgument,
                "the workspace's address {workspace:#x} is not a multiple of {}",
                Schedule::SCRATCH_ALIGNMENT
            );
            params.maps = tensor_map::encode_all(Recipe::of(&self.kernel)?, &self.spec, &params, &self.rows)?;
        }
        self.passes.iter().enumerate().try_for_each(|(index, pass)| {
            params.is_last_pass = (index + 1 == self.passes.len()).into();
            // SAFETY: every pass takes `Params`, whose operands the core has checked. Memory is
            // freed in stream order, so it outlives the kernels.
            unsafe { pass.function.launch(queue, pass.blocks_for(launch), &params) }
        })
    }

    fn forget_runs(&mut self) {
        if let Some(table) = &mut self.table {
            table.forget();
        }
    }
}
