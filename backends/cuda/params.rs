//! The argument of every pass, as `kernels/params.cuh` declares it.

use bytemuck::Zeroable;

use super::tensor_map::TensorMap;
use crate::backend::schedule::{Derivation, Group, Order};
use crate::base::{DataType, MAX_ALIGNMENT};

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Params {
    pub maps: [TensorMap; 3],
    pub lone_group: Group,
    pub order: Order,
    pub derivation: Derivation,
    pub sizes: u64,
    pub fault: u64,
    pub table: u64,
    pub group_maps: u64,
    /// The first group's buffers of A, B, C, D and the three sides, which every offset in the table counts from.
    pub bases: [u64; 7],
    pub workspace: u64,
    pub partials: u64,
    pub arrivals: u64,
    pub c_type: u32,
    /// A [`Form`].
    pub d_form: u32,
    pub group_size: u32,
    pub zeros: u32,
    /// The type, lines and length of the block scales of A, B and D.
    pub scalings: [[u32; 3]; 3],
    pub is_last_pass: u32,
}

/// How D can be stored, from worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    Strided,
    Rows,
    AlignedRows,
}

impl Form {
    /// Of one group's D, whose offset counts from `base`.
    pub fn of(row: &Group, base: u64, data_type: DataType) -> Self {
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
