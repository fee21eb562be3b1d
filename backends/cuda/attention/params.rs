//! The argument of attention's kernels.

use super::recipe::{PANEL_BYTES, Recipe};
use crate::backend::{Launch, Operand};
use crate::backends::attention::{ROLES, Tiling, moves_in_pieces, strides};
use crate::backends::cuda::runtime::memory::Memory;
use crate::backends::cuda::runtime::sys::MapFetch;
use crate::backends::cuda::runtime::tensor_map::{Axes, TensorMap};
use crate::backends::refusals::{BAD_LENGTH, BAD_PAGE};
use crate::base::{MAX_ALIGNMENT, Result};
use crate::spec::Role;

/// With fewer rows, a step would have more boxes than a warp has lanes.
const LEAST_BOX_KEYS: u32 = 16;

/// As in `kernels/attention/merge.cuh`.
const MERGING_THREADS: u32 = 128;
const PIECE: u32 = 8;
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

/// `MappedParams` in `kernels/attention/hopper.cuh`.
#[repr(C)]
pub struct MappedParams {
    params: Params,
    box_keys: u32,
    maps: [TensorMap; 2],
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

    /// For a tiling that has been cut to the recipe, on a device with an L2 cache of so many bytes.
    pub fn shared_out(self, tiling: Tiling, recipe: Recipe, cache_bytes: usize) -> Self {
        let (tiles, head_bytes) = (tiling.tiles(), 2 * tiling.capacity as usize * recipe.row_bytes());
        let (heads, cached_heads) = (tiles / tiling.blocks.max(1), cache_bytes / 2 / head_bytes.max(1));
        let merging_lanes = tiling.parts.div_ceil(PARTS_OF_A_LANE).next_power_of_two().min(32);
        let rows = tiling.tile_rows.min(tiling.tokens.saturating_mul(tiling.group));
        let sharing = Sharing {
            tiles,
            heads_together: heads.div_ceil(heads.div_ceil(cached_heads.max(1) as u32).max(1)),
            merging_lanes,
            merging_blocks: (rows * recipe.size as u32 / PIECE * merging_lanes).div_ceil(MERGING_THREADS),
        };
        Self { tiling, sharing, ..self }
    }

    /// With maps for steps of so many 16-bit keys, unless TMA cannot load them. The context must be current.
    pub fn mapped(self, launch: &Launch<'_>, step: u32) -> Result<Option<MappedParams>> {
        const ELEMENT: usize = size_of::<u16>();
        let Tiling { size, key_heads, page_size, .. } = self.tiling;
        let box_keys = if page_size == 0 { step } else { 1 << (step | page_size).trailing_zeros() };
        let axes = |role: Role| {
            let Tensor { start, strides: [matrix, row, head], .. } =
                self.tensors[ROLES.iter().position(|&own| own == role)?];
            let shape = launch.given(0).get(role).filter(|operand| !operand.shape.is_empty())?.shape;
            let mut axes = Axes::default();
            axes.push(size.into(), ELEMENT as u64, (PANEL_BYTES / ELEMENT) as u32);
            for (extent, stride, in_box) in
                [(shape.rows, row, box_keys), (key_heads as usize, head, 1), (shape.batch, matrix, 1)]
            {
                // A map cannot repeat along an axis.
                (extent == 1 || stride > 0)
                    .then(|| axes.push(extent as u64, stride.max(MAX_ALIGNMENT as u64), in_box))?;
            }
            Some((start, axes))
        };
        let both = axes(Role::Keys).zip(axes(Role::Values));
        let Some(both) = both.filter(|_| self.is_aligned == 1 && box_keys >= LEAST_BOX_KEYS) else {
            return Ok(None);
        };
        let [keys, values] = <[_; 2]>::from(both).map(|(start, axes)| axes.encode(start, MapFetch::Bytes256));
        Ok(Some(MappedParams { params: self, box_keys, maps: [keys?, values?] }))
    }
}
