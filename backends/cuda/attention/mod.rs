//! Attention and appending, by the kernels in `kernels/attention/`.

pub mod recipe;

use std::sync::Arc;

use self::recipe::Recipe;
use super::Cuda;
use super::program::Kernels;
use super::runtime::fault::Fault;
use super::runtime::memory::Memory;
use super::runtime::module::{Function, Queue};
use super::runtime::sources;
use crate::backend::{Launch, Operand};
use crate::backends::attention::{APPENDED_ROWS, ROLES, Tiling, moves_in_pieces, strides};
use crate::backends::refusals::{BAD_LENGTH, BAD_PAGE};
use crate::base::{MAX_ALIGNMENT, Result};
use crate::spec::Task;

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Tensor {
    start: u64,
    strides: [u64; 3],
    data_type: u32,
}

/// `Params` in `kernels/attention/tile.cuh`.
#[repr(C)]
pub struct Params {
    tiling: Tiling,
    tensors: [Tensor; ROLES.len()],
    refusals: [[u64; 2]; 2],
    workspace: u64,
    is_aligned: u32,
}

pub struct AttentionKernels {
    task: Task,
    /// From the fewest rows in a tile to the most.
    variants: Vec<Variant>,
    workspace_bytes: usize,
    fault: Arc<Fault>,
}

struct Variant {
    tile_rows: u32,
    most_parts: u32,
    main: Function,
    merge: Option<Function>,
}

impl AttentionKernels {
    pub fn new(Cuda { gpu, .. }: &Cuda, task: &Task) -> Result<Self> {
        let mut kernels = Self { task: *task, variants: Vec::new(), workspace_bytes: 0, fault: gpu.fault()? };
        let Task::Attend(attend) = *task else {
            let main = gpu.module(sources::helper("append"))?.function(c"append", 0, 1)?;
            kernels.variants.push(Variant { tile_rows: APPENDED_ROWS, most_parts: 1, main, merge: None });
            return Ok(kernels);
        };
        for recipe in Recipe::both(attend) {
            let (module, most_parts) =
                (gpu.module(&recipe.stub())?, recipe.blocks_per_unit * gpu.info.compute_units);
            kernels.workspace_bytes = kernels.workspace_bytes.max(most_parts as usize * recipe.part_bytes());
            kernels.variants.push(Variant {
                tile_rows: recipe.tile_rows() as u32,
                most_parts,
                main: module.function(c"attend", recipe.shared_bytes(), 1)?,
                merge: Some(module.function(c"merge", 0, 1)?),
            });
        }
        Ok(kernels)
    }

    fn params(&self, launch: &Launch<'_>, tiling: Tiling) -> Result<Params> {
        let mut params = Params {
            tiling,
            tensors: Default::default(),
            refusals: [BAD_LENGTH, BAD_PAGE].map(|cause| [self.fault.address, cause.into()]),
            workspace: launch.workspace().get::<Memory>()?.address,
            is_aligned: 1,
        };
        for (role, tensor) in ROLES.into_iter().zip(&mut params.tensors) {
            let Some(operand @ &Operand { buffer, data_type, offset, .. }) = launch.given(0).get(role) else {
                continue;
            };
            let bytes = |elements| data_type.bytes(elements) as u64;
            let (start, strides) =
                (buffer.get::<Memory>()?.address + bytes(offset), strides(role, operand).map(bytes));
            let starts = strides.iter().fold(start, |bits, stride| bits | stride);
            params.is_aligned &=
                u32::from(!moves_in_pieces(role) || starts.is_multiple_of(MAX_ALIGNMENT as u64));
            *tensor = Tensor { start, strides, data_type: data_type as u32 };
        }
        Ok(params)
    }
}

impl Kernels for AttentionKernels {
    fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }

    unsafe fn enqueue(&mut self, launch: &Launch<'_>, queue: Queue) -> Result<()> {
        let tiling = Tiling::of(&self.task, launch.given(0));
        // Two tiles of few rows still waste less than one of many.
        let are_few = tiling.usual_rows() <= 2 * self.variants[0].tile_rows;
        let Variant { tile_rows, most_parts, main, merge } =
            &self.variants[if are_few { 0 } else { self.variants.len() - 1 }];
        let params = self.params(launch, tiling.cut(*tile_rows, *most_parts))?;
        let (tiles, parts) = (params.tiling.tiles(), params.tiling.parts);
        let passes = [(Some(main), tiles * parts), (merge.as_ref().filter(|_| parts > 1), tiles)];
        for (function, blocks) in
            passes.into_iter().filter_map(|(function, blocks)| Some((function?, blocks)))
        {
            if blocks > 0 {
                // SAFETY: the kernels' parameter is `Params`, whose operands the core has checked. Memory is freed in
                // stream order, so it outlives them.
                unsafe { function.launch(queue, blocks, &params) }?;
            }
        }
        Ok(())
    }
}
