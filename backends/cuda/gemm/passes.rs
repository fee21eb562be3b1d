//! The kernel launches that make up one run.

use std::ffi::CStr;
use std::ops::RangeInclusive;

use super::epilogue::{self, PRODUCT};
use super::recipe::Recipe;
use super::source;
use crate::backend::{Launch, Selection};
use crate::backends::cuda::gpu::Gpu;
use crate::backends::cuda::runtime::module::Function;
use crate::base::{Result, ensure};
use crate::spec::Sizes;

/// With the rows after the last end, which are a group too. Every block reads all their ends.
const WALKED_GROUPS: RangeInclusive<u32> = 2..=1025;

pub struct Pass {
    pub function: Function,
    blocks: u32,
    strides_through_tiles: bool,
}

impl Pass {
    /// A run with fewer rows than its plan may have fewer tiles than blocks.
    pub fn blocks_for(&self, launch: &Launch<'_>) -> u32 {
        if self.strides_through_tiles {
            self.blocks.min(launch.schedule.order.tile_count)
        } else {
            self.blocks
        }
    }
}

/// The entry points that stride through the tiles, in order.
fn entry_points(recipe: Recipe<'_>) -> Vec<&'static CStr> {
    [recipe.copies_a().then_some(c"copy_a").as_slice(), &[PRODUCT], epilogue::later_passes(recipe.kernel)]
        .concat()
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
        // One block counts tiles, and the others have a warp's thread for each group's A, B and D.
        let operands = u64::from(order.group_count) * 3;
        passes.push(Pass {
            blocks: 1 + operands.div_ceil(32) as u32,
            function,
            strides_through_tiles: false,
        });
    }
    for name in entry_points(recipe) {
        let function = match name == PRODUCT {
            true => module.function(name, kernel.shared_memory, kernel.cluster[0] * kernel.cluster[1])?,
            false => module.function(name, 0, 1)?,
        };
        let resident = function.resident_blocks(gpu.info.compute_units)?;
        ensure!(resident > 0, Unsupported, "{kernel} does not fit this device's multiprocessors");
        passes.push(Pass { function, blocks: resident, strides_through_tiles: true });
    }
    Ok(passes)
}
