//! What a kernel tells the planner's cost model.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

/// How a kernel is built, as far as that bears on its speed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Cost {
    pub rates: Rates,
    /// What the planner adds, to take it only for want of another.
    pub penalty_ns: f64,
    /// Whether it finds [ragged rows](crate::Sizes::RaggedRows) with no pass before it.
    pub walks_ends: bool,
    /// Whether its blocks stay and stride through the tiles. The planner then evens out the last wave, by lower tiles or by stream-K.
    pub is_persistent: bool,
    /// What a short product takes longer with [picks](crate::spec::Picks), which put it among kernels of a few microseconds.
    pub picking_ns: f64,
    /// Whether it is made for a few rows, to read B once.
    pub streams_b: bool,
    /// Whether the parts of a split K take one more launch to add.
    pub adds_splits_apart: bool,
    /// The bytes by which their sums may have to start later in the workspace.
    pub slack_of_sums: usize,
    /// The blocks that a unit holds at once, and the tiles that each works on. One's waits hide behind another's mainloop.
    pub blocks_per_unit: u32,
    pub teams: u32,
    /// The fraction of the units that it can occupy.
    pub share_of_units: f64,
    /// A tile at D's edge multiplies a multiple of so many columns, if not all its own.
    pub column_step: Option<u32>,
    /// The bytes of an element of its copies of A and B, if it makes any.
    pub copy_size: f64,
    /// The bytes of an element of B, if not those of its type.
    pub b_size: Option<f64>,
}

impl Default for Cost {
    fn default() -> Self {
        Self {
            rates: Rates::default(),
            penalty_ns: 0.0,
            walks_ends: false,
            is_persistent: false,
            picking_ns: 0.0,
            streams_b: false,
            adds_splits_apart: false,
            slack_of_sums: 0,
            blocks_per_unit: 1,
            teams: 1,
            share_of_units: 1.0,
            column_step: None,
            copy_size: 0.0,
            b_size: None,
        }
    }
}

/// A kernel's speed on one of its device's [compute units](super::DeviceInfo::compute_units), which `warpweft calibrate` fits.
///
/// The names are part of the tuning file. The figures only rank kernels against each other, so rough ones serve.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable, Serialize, Deserialize)]
#[serde(default)]
#[repr(C)]
pub(crate) struct Rates {
    /// Multiplications and additions in the mainloop.
    pub ops_per_ns: f64,
    /// Elements of B that it unpacks or hands to the tensor cores, however few the rows.
    pub unpacks_per_ns: f64,
    /// Bytes of A and B that the loader can bring from the cache.
    pub bytes_per_ns: f64,
    /// Bytes of D that the epilogue stores.
    pub store_bytes_per_ns: f64,
    /// Bytes of sums that pass between the parts of a cut K.
    pub part_bytes_per_ns: f64,
    pub launch_ns: f64,
    /// Of each step along K, in which a tile only waits.
    pub step_ns: f64,
    /// Of each tile, before and after the mainloop.
    pub tile_ns: f64,
    /// The least time of a tile among several groups, in which it is found and its operands' descriptions are read.
    #[serde(skip_serializing_if = "is_zero")]
    pub lookup_ns: f64,
    /// Of each tile, in which its loads stand still, which memory cannot make up for.
    pub stall_ns: f64,
    /// Of handing on a part of a split K, and one of a stream.
    pub split_ns: f64,
    pub stream_ns: f64,
    /// Of the launch that makes a table of groups.
    pub prepare_ns: f64,
    /// The gap before each light pass, and its least duration.
    pub pass_ns: f64,
    /// The shares of memory's bandwidth that the product and a light pass reach.
    pub memory_share: f64,
    pub pass_share: f64,
    /// What each further column of tiles pays to read A again, as a share of reading it from memory. Likewise for B.
    pub share_of_a_again: f64,
    pub share_of_b_again: f64,
    /// The share of the shorter of two overlapping activities that still shows, and what is added as they become equally long.
    pub share_unhidden: f64,
    pub share_contended: f64,
    /// The share of a tile's waiting in which memory stands idle too.
    pub share_exposed: f64,
    /// How much of the idle units' time the others make up, since they get their power and bandwidth.
    pub share_made_up: f64,
    /// How much of their share of memory's bandwidth goes unused, once there is more than one wave.
    pub share_left_idle: f64,
    /// What a line past an operand's edge costs to load, as a share of one within it.
    pub share_past_edge: f64,
    /// How much longer lines take that start anywhere in a cache line, and steps that are streamed.
    pub straddling_slowdown: f64,
    pub stream_slowdown: f64,
}

fn is_zero(rate: &f64) -> bool {
    *rate == 0.0
}

impl Default for Rates {
    fn default() -> Self {
        Self {
            ops_per_ns: 100.0,
            unpacks_per_ns: 1e6,
            bytes_per_ns: 30.0,
            store_bytes_per_ns: 30.0,
            part_bytes_per_ns: 18.0,
            launch_ns: 0.0,
            step_ns: 0.0,
            tile_ns: 500.0,
            lookup_ns: 0.0,
            stall_ns: 0.0,
            split_ns: 1500.0,
            stream_ns: 1500.0,
            prepare_ns: 1250.0,
            pass_ns: 2500.0,
            memory_share: 1.0,
            pass_share: 1.0,
            share_of_a_again: 0.0,
            share_of_b_again: 0.0,
            share_unhidden: 0.1,
            share_contended: 0.0,
            share_exposed: 0.0,
            share_made_up: 0.0,
            share_left_idle: 0.0,
            share_past_edge: 1.0,
            straddling_slowdown: 1.5,
            stream_slowdown: 1.0,
        }
    }
}

impl Rates {
    pub fn figures(&self) -> &[f64] {
        bytemuck::cast_slice(std::slice::from_ref(self))
    }

    #[cfg(feature = "cli")]
    pub fn figures_mut(&mut self) -> &mut [f64] {
        bytemuck::cast_slice_mut(std::slice::from_mut(self))
    }
}
