//! The argument of attention's kernels.

use super::recipe::{PANEL_BYTES, Recipe};
use crate::backend::{Launch, Operand};
use crate::backends::attention::{ROLES, Tiling, moves_in_pieces, strides};
use crate::backends::cuda::runtime::memory::Memory;
use crate::backends::cuda::runtime::sys::MapFetch;
use crate::backends::cuda::runtime::tensor_map::{Axes, TensorMap};
use crate::backends::cuda::tasks::arguments::PIECE;
use crate::backends::refusals::{BAD_LENGTH, BAD_PAGE};
use crate::base::{MAX_ALIGNMENT, Result};
use crate::spec::Role;

/// With fewer rows, a step would have more boxes than a warp has lanes.
const LEAST_BOX_KEYS: u32 = 16;

/// As in `kernels/attention/merge.cuh`.
const MERGING_THREADS: u32 = 128;
/// The parts that one lane of a merge has in flight.
const PARTS_OF_A_LANE: u32 = 4;

/// `Sharing` in `kernels/attention/tile.cuh`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Sharing {
    pub tiles: u32,
    heads_together: u32,
    merging_lanes: u32,
    pub merging_blocks: u32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Tensor {
    start: u64,
    strides: [u64; 3],
    data_type: u32,
}

/// `Params` in `kernels/attention/tile.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Params {
    pub tiling: Tiling,
    pub sharing: Sharing,
    tensors: [Tensor; ROLES.len()],
    refusals: [[u64; 2]; 2],
    workspace: u64,
    is_aligned: u32,
}

/// `MappedParams` in `kernels/attention/hopper_loaders.cuh`.
#[repr(C)]
pub struct MappedParams {
    params: Params,
    box_keys: u32,
    maps_queries: u32,
    maps: [TensorMap; 3],
}

impl Params {
    /// `fault` is where bad indices are reported.
    pub fn new(launch: &Launch<'_>, tiling: Tiling, fault: u64) -> Result<Self> {
        let mut params = Self {
            tiling,
            sharing: Sharing::default(),
            tensors: Default::default(),
            refusals: [BAD_LENGTH, BAD_PAGE].map(|cause| [fault, cause.into()]),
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

    /// For a tiling that has been cut to the recipe, beside an L2 cache of so many bytes.
    pub fn shared_out(self, tiling: Tiling, recipe: Recipe, cache_bytes: usize) -> Self {
        let (tiles, head_bytes) = (tiling.tiles(), 2 * tiling.capacity as usize * recipe.row_bytes());
        let (heads, cached_heads) = (tiles / tiling.blocks.max(1), cache_bytes / 2 / head_bytes.max(1));
        let merging_lanes = tiling.parts.div_ceil(PARTS_OF_A_LANE).next_power_of_two().min(32);
        let rows = tiling.tile_rows.min(tiling.tokens.saturating_mul(tiling.group));
        let sharing = Sharing {
            tiles,
            heads_together: heads.div_ceil(heads.div_ceil(cached_heads.max(1) as u32).max(1)),
            merging_lanes,
            merging_blocks: (rows * (recipe.size / PIECE) as u32 * merging_lanes).div_ceil(MERGING_THREADS),
        };
        Self { tiling, sharing, ..self }
    }

    /// With maps for steps of so many 16-bit keys, unless TMA cannot load them. The context must be current.
    pub fn mapped(self, launch: &Launch<'_>, step: u32) -> Result<Option<MappedParams>> {
        let Tiling { key_heads, page_size, group, tile_rows, .. } = self.tiling;
        let box_keys = if page_size == 0 { step } else { 1 << (step | page_size).trailing_zeros() };
        if self.is_aligned == 0 || box_keys < LEAST_BOX_KEYS {
            return Ok(None);
        }
        let of_keys = |role| self.map(launch, role, key_heads, [box_keys, 1]);
        let (Some(keys), Some(values)) = (of_keys(Role::Keys)?, of_keys(Role::Values)?) else {
            return Ok(None);
        };
        let queries = match tile_rows.is_multiple_of(group) {
            true => self.map(launch, Role::Queries, key_heads * group, [tile_rows / group, group])?,
            false => None,
        };
        let (maps_queries, maps) = (queries.is_some().into(), [keys, values, queries.unwrap_or(keys)]);
        Ok(Some(MappedParams { params: self, box_keys, maps_queries, maps }))
    }

    /// For boxes of so many rows and heads, unless the operand is empty or repeats along an axis.
    fn map(
        &self,
        launch: &Launch<'_>,
        role: Role,
        heads: u32,
        in_box: [u32; 2],
    ) -> Result<Option<TensorMap>> {
        const ELEMENT: usize = size_of::<u16>();
        let Some(operand) = launch.given(0).get(role).filter(|operand| !operand.shape.is_empty()) else {
            return Ok(None);
        };
        let place = ROLES.iter().position(|&own| own == role).expect("it is one of attention's");
        let Tensor { start, strides: [matrix, row, head], .. } = self.tensors[place];
        let mut outer = [
            (operand.shape.rows, row, in_box[0]),
            (heads as usize, head, in_box[1]),
            (operand.shape.batch, matrix, 1),
        ];
        if outer.iter().any(|&(extent, stride, _)| extent > 1 && stride == 0) {
            return Ok(None);
        }
        // A tile has all the heads of one query before the next.
        if role == Role::Queries {
            outer.swap(0, 1);
        }
        let mut axes = Axes::default();
        axes.push(self.tiling.size.into(), ELEMENT as u64, (PANEL_BYTES / ELEMENT) as u32);
        for (extent, stride, in_box) in outer {
            axes.push(extent as u64, stride.max(MAX_ALIGNMENT as u64), in_box);
        }
        axes.encode(start, MapFetch::Bytes256).map(Some)
    }
}
