//! The argument of every pass, as `kernels/params.cuh` declares it.

use bytemuck::Zeroable;

use super::tensor_map::TensorMap;
use crate::schedule::{Derivation, Group, Order};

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
    /// The first group's buffers of A, B, C and D, which every offset in the table counts from.
    pub bases: [u64; 4],
    pub workspace: u64,
    pub partials: u64,
    pub arrivals: u64,
    pub c_type: u32,
    pub d_is_aligned: u32,
}
