//! Attention and appending, by the kernels in `kernels/attention/`.

pub mod params;
pub mod recipe;

use std::sync::Arc;

use self::params::Params;
use self::recipe::{Kind, Recipe};
use super::Cuda;
use super::occupancy::SharedMemory;
use super::program::Kernels;
use super::runtime::fault::Fault;
use super::runtime::module::{Function, Queue};
use super::runtime::sources;
use crate::backend::Launch;
use crate::backend::kernel::name_matches;
use crate::backends::attention::{APPENDED_ROWS, Tiling};
use crate::base::Result;
use crate::spec::Task;
use crate::spec::task::Attend;

pub struct Attender {
    task: Task,
    /// For each of [`Recipe::all`].
    variants: Vec<Variant>,
    fault: Arc<Fault>,
}

struct Variant {
    recipe: Recipe,
    units: u32,
    shared_memory: SharedMemory,
    cache_bytes: usize,
    main: Function,
    merge: Function,
}

impl Variant {
    fn most_parts(&self) -> u32 {
        self.recipe.blocks_per_unit() * self.units
    }

    fn cut(&self, params: Params) -> Params {
        let Self { recipe, cache_bytes, .. } = *self;
        let tiling =
            params.tiling.cut(recipe.tile_rows() as u32).split(self.most_parts(), recipe.least_part());
        params.shared_out(tiling, recipe, cache_bytes)
    }

    /// Blocks that start beside the launch before go wherever there is room, which can leave one multiprocessor
    /// twice the keys of another. So where there are many, each takes an even share of the shared memory.
    fn shared_bytes(&self, blocks: u32) -> usize {
        let (needed, of_a_unit) = (self.recipe.shared_bytes(), blocks.div_ceil(self.units));
        let is_crowded = self.recipe.kind == Kind::FewRows && blocks > self.most_parts();
        if is_crowded { needed.max(self.shared_memory.share(of_a_unit)) } else { needed }
    }

    /// # Safety
    ///
    /// As for [`Function::launch`]. The `argument` must be the main kernel's, and start with the `params`.
    unsafe fn enqueue<T>(&self, queue: Queue, params: &Params, argument: &T) -> Result<()> {
        let (tiles, parts) = (params.sharing.tiles, params.tiling.parts);
        let most_blocks = if self.recipe.kind == Kind::Hopper { self.most_parts() } else { u32::MAX };
        let blocks = most_blocks.min(tiles * parts);
        // SAFETY: the caller's promises.
        unsafe {
            self.main.taking(self.shared_bytes(blocks)).launch(queue, blocks, argument)?;
            if parts > 1 {
                self.merge.launch(queue, tiles * params.sharing.merging_blocks, params)
            } else {
                Ok(())
            }
        }
    }
}

impl Attender {
    pub fn new(Cuda { gpu, .. }: &Cuda, task: Attend) -> Result<Self> {
        let compile = |recipe: Recipe| {
            let module = gpu.module(&recipe.stub())?;
            Ok(Variant {
                recipe,
                units: gpu.info.compute_units,
                shared_memory: gpu.shared_memory,
                cache_bytes: gpu.info.cache_bytes,
                main: module.function(c"attend", gpu.shared_memory.0, 1)?,
                merge: module.function(c"merge", 0, 1)?,
            })
        };
        let variants = Recipe::all(task, gpu.architecture).map(compile).collect::<Result<_>>()?;
        Ok(Self { task: Task::Attend(task), variants, fault: gpu.fault()? })
    }
}

/// Whether the options' pattern picks the `mma` family, as it would among products.
fn is_kept_to_mma(launch: &Launch<'_>) -> bool {
    let names = ["cuda_mma_attention", "cuda_wgmma_attention"];
    launch
        .kernel_pattern
        .is_some_and(|pattern| names.map(|name| name_matches(name, pattern)) == [true, false])
}

impl Kernels for Attender {
    fn workspace_bytes(&self) -> usize {
        self.variants
            .iter()
            .map(|variant| variant.most_parts() as usize * variant.recipe.part_bytes())
            .max()
            .unwrap_or(0)
    }

    unsafe fn enqueue(&mut self, launch: &Launch<'_>, queue: Queue) -> Result<()> {
        let params = Params::new(launch, Tiling::of(&self.task, launch.given(0)), self.fault.address)?;
        let [few, many, hopper @ ..] = &self.variants[..] else { unreachable!("every chip has two") };
        // Two tiles of few rows still waste less than one of many.
        let are_few = params.tiling.usual_rows() as usize <= 2 * few.recipe.tile_rows();
        // A taller tile is faster by about a fifth, which the rows that it adds must not outweigh.
        let padded = |variant: &Variant| {
            (params.tiling.usual_rows() as usize).next_multiple_of(variant.recipe.tile_rows())
        };
        let fitting = hopper.iter().rfind(|taller| 5 * padded(taller) <= 6 * padded(&hopper[0]));
        // SAFETY: the core has checked the operands. Memory is freed in stream order, so it outlives the kernels.
        unsafe {
            if let Some(hopper) = fitting.filter(|_| !are_few && !is_kept_to_mma(launch)) {
                let params = hopper.cut(params);
                if let Some(mapped) = params.mapped(launch, hopper.recipe.step as u32)? {
                    return hopper.enqueue(queue, &params, &mapped);
                }
            }
            let variant = if are_few { few } else { many };
            let params = variant.cut(params);
            variant.enqueue(queue, &params, &params)
        }
    }
}

pub struct Appender {
    task: Task,
    function: Function,
    fault: Arc<Fault>,
}

impl Appender {
    pub fn new(Cuda { gpu, .. }: &Cuda, task: Task) -> Result<Self> {
        Ok(Self {
            task,
            function: gpu.module(sources::helper("append"))?.function(c"append", 0, 1)?,
            fault: gpu.fault()?,
        })
    }
}

impl Kernels for Appender {
    unsafe fn enqueue(&mut self, launch: &Launch<'_>, queue: Queue) -> Result<()> {
        let tiling = Tiling::of(&self.task, launch.given(0)).cut(APPENDED_ROWS);
        if tiling.tiles() == 0 {
            return Ok(());
        }
        // SAFETY: the core has checked the operands. Memory is freed in stream order, so it outlives the kernel.
        unsafe {
            self.function.launch(queue, tiling.tiles(), &Params::new(launch, tiling, self.fault.address)?)
        }
    }
}
