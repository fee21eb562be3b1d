//! A kernel that was chosen for a problem, with its schedule.

use super::schedule::{Schedule, locate_tile};
use super::{Kernel, Tile};
use crate::spec::{Capability, GemmSpec};

/// How a device would run a problem.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Selection {
    /// The kernel.
    pub kernel: Kernel,
    /// The bytes of device memory that a run uses as scratch, and that a caller [may bring](crate::Device::plan_in).
    ///
    /// A plan also has small tables of its own, and on wgpu up to 64 MiB if K is too long for one dispatch.
    pub workspace_bytes: usize,
    /// The names of kernels that serve the problem but have failed to compile on this device, each with
    /// the cause. Each failure is also a warning to the [`log`] crate.
    pub passed_over: Vec<(String, String)>,
    /// Whether the caller [allows](crate::Options::int8_activations) A to be rounded to int8.
    pub int8_activations: bool,
    pub(crate) spec: GemmSpec,
    /// What the cost model expects a run to take.
    pub(crate) estimated_ns: f64,
    /// The tiles and their order.
    pub(crate) schedule: Schedule,
    /// Where the descriptors start in the workspace, after the groups' scratch.
    pub(crate) descriptors_offset: usize,
    /// Where the partial tiles start: 32-bit accumulators, a whole tile per index.
    pub(crate) partials_offset: usize,
    /// Whether its kernels may start while earlier ones end, on a device that can do so.
    pub(crate) overlap: bool,
    /// See [`Problem::leading_dimensions`](crate::Problem::leading_dimensions).
    pub(crate) leading_dimensions: [usize; 2],
}

impl Selection {
    /// What the problem needs of the kernel beyond its signature, such as the steps of its epilogue.
    pub fn needs(&self) -> impl Iterator<Item = Capability> {
        self.spec.needs()
    }

    /// The tiles in the scheduler's order, which cover each product once. There are none to list for
    /// [sizes on the device](crate::Sizes).
    pub fn tiles(&self) -> impl Iterator<Item = Tile> {
        let schedule @ Schedule { order, groups, derivation, .. } = &self.schedule;
        let indices = 0..if derivation.is_none() { order.tile_count } else { 0 };
        indices
            .filter(|&index| locate_tile(order, groups, index).split == 0)
            .filter_map(|index| schedule.tile(index))
    }
}
