//! What one binding, one dispatch and one submission may hold.

use wgpu::{DeviceType, Limits};

use super::abilities::Abilities;
use super::kind::Kind;
use super::{carry, kernels};
use crate::backend::schedule::Group;
use crate::backend::{Kernel, Selection};
use crate::base::{Result, ensure};

/// Shaders read whole vectors, so bindings start and end on multiples of this.
pub(crate) const VECTOR_BYTES: u64 = 16;

/// WGSL's 32-bit positions count this many bytes of 4-bit elements.
const ADDRESSABLE_BYTES: u64 = 1 << 31;

/// Merging a softmax's row of this length takes each thread 32,768 turns, half of the loop limit.
const LOOP_LIMITED_COLUMNS: u32 = 1 << 28;

/// Deriving a table of this length takes each thread under half of the loop limit.
const LOOP_LIMITED_GROUPS: u32 = 1 << 21;

/// The limits that work is cut to fit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    /// The bytes that a shader can reach through one binding.
    pub reach: u64,
    /// A binding starts at a multiple of this.
    pub alignment: u64,
    /// The workgroups along each side of a grid.
    pub grid_side: u32,
    /// How many tiles run side by side.
    pub compute_units: u32,
    /// The estimated time of one submission, which keeps it clear of the driver's watchdog.
    pub submission_ns: f64,
    /// The most of K that the watchdog allows one dispatch.
    dispatch_depth: usize,
    pub abilities: Abilities,
}

impl Bounds {
    pub fn new(limits: &Limits, device_type: DeviceType, abilities: Abilities) -> Self {
        let Kind { compute_units, submission_ns, dispatch_depth, .. } = Kind::of(device_type);
        let alignment =
            limits.min_storage_buffer_offset_alignment.max(limits.min_uniform_buffer_offset_alignment);
        Self {
            reach: limits.max_storage_buffer_binding_size.min(ADDRESSABLE_BYTES) / VECTOR_BYTES
                * VECTOR_BYTES,
            alignment: VECTOR_BYTES.max(alignment.into()),
            grid_side: limits.max_compute_workgroups_per_dimension,
            compute_units,
            submission_ns,
            dispatch_depth,
            abilities,
        }
    }

    /// What a window may take beyond its elements, to start and end where it must.
    pub fn slack(&self) -> u64 {
        self.alignment + VECTOR_BYTES
    }

    /// The rows of a table that one binding holds.
    pub fn table_rows(&self) -> usize {
        self.reach as usize / size_of::<Group>()
    }

    /// The most of K that one dispatch takes, or `None` for a kernel that must take it all.
    pub fn depth(&self, kernel: &Kernel) -> Option<u32> {
        let in_one_loop = kernels::fit(kernel.clone(), self.abilities)?.max_k.min(self.dispatch_depth) as u32;
        carry::serves(kernel).then_some(in_one_loop / kernel.tile[2] * kernel.tile[2])
    }

    /// Refuses what no cutting would make fit, whatever the operands' strides.
    pub fn check(&self, Selection { kernel, schedule, .. }: &Selection) -> Result<()> {
        let has_loop_limit = self.abilities.loop_limit.is_some();
        let rows = schedule.order.group_count as usize;
        let most = self.table_rows().min(if has_loop_limit { LOOP_LIMITED_GROUPS as usize } else { rows });
        ensure!(
            schedule.derivation.is_none() || rows <= most,
            Unsupported,
            "the sizes on the device make a table of {rows} groups, past this wgpu device's limit of {most}"
        );
        let columns = schedule.groups.iter().map(|group| group.n).max().unwrap_or(0);
        ensure!(
            !has_loop_limit || !kernel.signature.operation.is_softmax() || columns <= LOOP_LIMITED_COLUMNS,
            Unsupported,
            "a softmax over {columns} columns passes the {LOOP_LIMITED_COLUMNS} of this driver's loop limit"
        );
        Ok(())
    }
}
