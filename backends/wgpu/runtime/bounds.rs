//! What one binding, one dispatch and one submission may hold.

use std::fmt::Display;

use wgpu::{DeviceType, Limits};

use super::abilities::Abilities;
use super::kind::Kind;
use crate::base::{Error, error};

/// Shaders read whole vectors, so bindings start and end on multiples of this.
pub const VECTOR_BYTES: u64 = 16;

/// WGSL's 32-bit positions count this many bytes of 4-bit elements.
const ADDRESSABLE_BYTES: u64 = 1 << 31;

/// The limits that work is cut to fit.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    /// The bytes that a shader can reach through one binding.
    pub reach: u64,
    /// A binding starts at a multiple of this.
    pub alignment: u64,
    /// The workgroups along each side of a grid.
    pub grid_side: u32,
    /// How many tiles run side by side.
    pub compute_units: u32,
    pub memory_bytes_per_ns: f64,
    /// The estimated time of one submission, which keeps it clear of the driver's watchdog.
    pub submission_ns: f64,
    /// The most of K that the watchdog allows one dispatch.
    pub dispatch_depth: usize,
    pub abilities: Abilities,
}

impl Bounds {
    pub fn new(limits: &Limits, device_type: DeviceType, abilities: Abilities) -> Self {
        let Kind { compute_units, memory_bytes_per_ns, submission_ns, dispatch_depth, .. } =
            Kind::of(device_type);
        let alignment =
            limits.min_storage_buffer_offset_alignment.max(limits.min_uniform_buffer_offset_alignment);
        Self {
            reach: limits.max_storage_buffer_binding_size.min(ADDRESSABLE_BYTES) / VECTOR_BYTES
                * VECTOR_BYTES,
            alignment: VECTOR_BYTES.max(alignment.into()),
            grid_side: limits.max_compute_workgroups_per_dimension,
            compute_units,
            memory_bytes_per_ns,
            submission_ns,
            dispatch_depth,
            abilities,
        }
    }

    /// What a window may take beyond its elements, to start and end where it must.
    pub fn slack(&self) -> u64 {
        self.alignment + VECTOR_BYTES
    }

    /// The error for an operand, or a part of one, that no binding can hold.
    pub fn past_reach(&self, what: impl Display, bytes: u64) -> Error {
        error!(
            Unsupported,
            "{what} spans {bytes} bytes, past this wgpu device's binding limit of {}", self.reach
        )
    }

    /// In one dispatch, if each adds so much to its time.
    pub fn most_workgroups(&self, workgroup_ns: f64) -> u32 {
        let in_time = ((self.submission_ns / workgroup_ns) as u32).max(self.compute_units);
        in_time.min(self.grid_side.saturating_pow(2))
    }

    /// A grid for so many workgroups, with under a row of it to spare.
    pub fn grid(&self, workgroups: u32) -> [u32; 2] {
        let rows = workgroups.div_ceil(self.grid_side);
        [workgroups.div_ceil(rows), rows]
    }
}
