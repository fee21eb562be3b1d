//! The kernel launches that make up one run.

use std::ffi::CStr;
use std::ops::RangeInclusive;

use super::epilogue::{self, PRODUCT};
use super::params::MAPS_PER_GROUP;
use super::recipe::Recipe;
use super::source;
use crate::backend::{Launch, Selection};
use crate::backends::cuda::gpu::Gpu;
use crate::backends::cuda::runtime::module::Function;
use crate::base::{Result, ensure};
use crate::spec::Sizes;

/// With the rows after the last end, which are a group too. Every block reads all their ends.
const WALKED_GROUPS: RangeInclusive<u32> = 2..=1025;

const COPY: &CStr = c"copy";

pub struct Pass {
    pub function: Function,
    blocks: u32,
    /// The most blocks that can share a tile, if it has no use for more.
    sharers: Option<u32>,
}

impl Pass {
    /// A run with fewer rows than its plan may have fewer tiles than blocks.
    pub fn blocks_for(&self, launch: &Launch<'_>) -> u32 {
        let useful = self.sharers.map(|sharers| launch.schedule.order.tile_count.saturating_mul(sharers));
        useful.map_or(self.blocks, |useful| useful.min(self.blocks))
    }
}

/// The entry points that stride through the tiles, in order.
fn entry_points(recipe: Recipe<'_>) -> Vec<&'static CStr> {
    [recipe.copies_a().then_some(COPY).as_slice(), &[PRODUCT], epilogue::later_passes(recipe.kernel)].concat()
}

/// Whether a run has a table of groups on the device. A lone group travels in the arguments instead.
pub fn has_table(recipe: Recipe<'_>, selection: &Selection) -> bool {
    let groups = selection.schedule.order.group_count;
    match selection.spec.sizes {
        Sizes::Host => groups > 1,
        Sizes::RaggedRows => !(recipe.walks_ends() && WALKED_GROUPS.contains(&groups)),
        _ => true,
    }
}

pub fn compile(gpu: &Gpu, selection: &Selection) -> Result<Vec<Pass>> {
    let (kernel, order) = (&selection.kernel, selection.schedule.order);
    let recipe = Recipe::of(kernel)?;
    let module = gpu.module(&source::stub(kernel)?)?;
    let mut passes = Vec::new();
    if has_table(recipe, selection) && (recipe.family.is_hopper() || selection.schedule.derivation.is_some())
    {
        let function = module.function(c"prepare", 0, 1)?;
        // One block counts tiles, and the others have a warp's thread for each of a group's maps.
        let operands = u64::from(order.group_count) * MAPS_PER_GROUP as u64;
        passes.push(Pass { blocks: 1 + operands.div_ceil(32) as u32, function, sharers: None });
    }
    for name in entry_points(recipe) {
        let function = match name == PRODUCT {
            true => module.function(name, kernel.shared_memory, kernel.cluster[0] * kernel.cluster[1])?,
            false => module.function(name, 0, 1)?,
        };
        let resident = function.resident_blocks(gpu.info.compute_units)?;
        ensure!(resident > 0, Unsupported, "{kernel} does not fit this device's multiprocessors");
        let streaming =
            Some(selection.schedule.streaming_blocks()).filter(|&blocks| blocks > 0 && name == PRODUCT);
        let blocks = resident.min(streaming.unwrap_or(resident));
        // A copy of B is as much work for few rows as for many.
        let sharers = if name == COPY && recipe.expands() { kernel.tile[1] / 4 } else { 1 };
        passes.push(Pass { function, blocks, sharers: streaming.is_none().then_some(sharers) });
    }
    Ok(passes)
}
