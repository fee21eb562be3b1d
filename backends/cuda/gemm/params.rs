//! The argument of every pass, as `kernels/gemm/params.cuh` declares it.

use bytemuck::Zeroable;

use super::epilogue;
use crate::backend::Launch;
use crate::backend::schedule::{Derivation, Group, Order, Streams};
use crate::backends::cuda::runtime::memory::Memory;
use crate::backends::cuda::runtime::tensor_map::TensorMap;
use crate::backends::refusals::BAD_ROW;
use crate::base::{DataType, MAX_ALIGNMENT, Result, Scaling};
use crate::spec::{GemmSpec, Picks, Place, Role};

/// Of A, B and D, and then of the edges of A and B.
pub const MAPS_PER_GROUP: usize = 5;

/// For each [`Place`], the first group's buffer, which every offset in the table counts from.
type Bases = [u64; Place::ALL.len()];

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Params {
    pub maps: [TensorMap; MAPS_PER_GROUP],
    pub lone_group: Group,
    pub order: Order,
    pub derivation: Derivation,
    pub sizes: u64,
    pub fault: u64,
    pub table: u64,
    pub group_maps: u64,
    pub bases: Bases,
    pub workspace: u64,
    pub partials: u64,
    pub arrivals: u64,
    pub c_type: u32,
    /// A [`StoreLayout`].
    pub d_layout: u32,
    pub group_size: u32,
    pub has_block_factors: u32,
    pub zeros: u32,
    /// The type, lines and length of the block scales of A, B and D.
    pub scalings: [[u32; 3]; 3],
    pub is_last_pass: u32,
    pub steps: [u32; 4],
    pub picks: [u32; 4],
    pub follows_a: u32,
    pub row_list: RowList,
    pub streams: Streams,
}

/// The rows of A that a kernel gathers.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct RowList {
    entries: u64,
    stride: u32,
    height: u32,
    cause: u32,
}

impl Params {
    /// All that follows from a launch alone. It fills `rows` with the launch's table, as the device needs it.
    /// `fault` is where bad sizes and rows are reported.
    pub fn new(spec: &GemmSpec, launch: &Launch<'_>, fault: u64, rows: &mut Vec<Group>) -> Result<Self> {
        let bases = place_rows(launch, rows)?;
        let layout = |row| StoreLayout::of(row, bases[Place::D as usize], spec.epilogue.output);
        let mut params = Self {
            lone_group: rows[0],
            order: launch.schedule.order,
            fault,
            bases,
            workspace: launch.workspace.get::<Memory>()?.address,
            c_type: launch.c_type as u32,
            d_layout: rows.iter().map(layout).min().unwrap_or(StoreLayout::Strided) as u32,
            group_size: launch.weights.map_or(0, |format| format.stored_group_size() as u32),
            has_block_factors: launch.weights.is_some_and(|format| format.has_block_factors).into(),
            zeros: launch.weights.map_or(0, |format| format.zeros as u32),
            scalings: launch.scalings.map(|scaling| {
                // An operand with no scales reads as one whose only scale is 1.
                let Scaling { data_type, lines, length, .. } = scaling.unwrap_or(Scaling::PER_TENSOR);
                [data_type as u32, lines as u32, length as u32]
            }),
            steps: epilogue::step_settings(&spec.epilogue),
            picks: spec.picks.map(Picks::words).unwrap_or_default(),
            follows_a: launch.follows_a.into(),
            streams: launch.schedule.streams(),
            ..Self::zeroed()
        };
        if let Some((derivation, sizes)) = launch.schedule.derivation.zip(launch.given(0).get(Role::Sizes)) {
            params.derivation = derivation;
            // A wrapped list of no sizes may be at address 0, which kernels take for sizes on the host.
            params.sizes = sizes.buffer.get::<Memory>()?.address.max(MAX_ALIGNMENT as u64);
        }
        if let Some((list, a)) = launch.given(0).get(Role::Rows).zip(launch.given(0).get(Role::A)) {
            params.row_list = RowList {
                entries: list.buffer.get::<Memory>()?.address + list.data_type.bytes(list.offset) as u64,
                stride: list.strides[1] as u32,
                height: a.shape.rows as u32,
                cause: BAD_ROW,
            };
        }
        Ok(params)
    }
}

/// Copies the launch's table to `rows`, and returns the addresses that their offsets then count from.
fn place_rows(launch: &Launch<'_>, rows: &mut Vec<Group>) -> Result<Bases> {
    let mut bases = Bases::default();
    rows.clone_from(&launch.schedule.groups);
    for (index, row) in rows.iter_mut().enumerate() {
        for ((place, placement), base) in Place::ALL.into_iter().zip(row.placements_mut()).zip(&mut bases) {
            let Some(operand) = launch.given(index).at(place) else { continue };
            let address = operand.buffer.get::<Memory>()?.address;
            if *base == 0 {
                *base = address;
            }
            // Rounded up, since 6-bit elements need not reach another buffer exactly.
            let bits_before_base = base.wrapping_sub(address) as i64 * 8;
            let elements_past_base = -bits_before_base.div_euclid(operand.data_type.bits() as i64);
            placement.offset = placement.offset.wrapping_add_signed(elements_past_base);
        }
    }
    Ok(bases)
}

/// How D can be stored, from worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum StoreLayout {
    Strided,
    Rows,
    AlignedRows,
}

impl StoreLayout {
    /// Of one group's D, whose offset counts from `base`.
    fn of(row: &Group, base: u64, data_type: DataType) -> Self {
        let size = data_type.bytes(1) as u64;
        let first = base.wrapping_add(row.d.offset.wrapping_mul(size));
        let starts = first | ((u64::from(row.d.row_stride) | row.d.batch_stride) * size);
        match row.d.column_stride {
            // Not so an empty batch, since ragged rows zero D even when there is no group.
            _ if row.m == 0 || row.n == 0 => Self::AlignedRows,
            0 | 1 if starts.is_multiple_of(MAX_ALIGNMENT as u64) => Self::AlignedRows,
            0 | 1 => Self::Rows,
            _ => Self::Strided,
        }
    }
}
