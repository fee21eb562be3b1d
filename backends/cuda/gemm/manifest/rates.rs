//! Each kernel's cost. Its rates are those that `warpweft calibrate` fitted on an H100. Other chips differ by about
//! one factor, which keeps the ranking.

use std::sync::LazyLock;

use super::super::recipe::{Family, Recipe};
use super::HOPPER;
use crate::backend::{Cost, Kernel, RateTable};
use crate::backends::cuda::occupancy::SharedMemory;
use crate::spec::Operation;

static H100: LazyLock<RateTable> = LazyLock::new(|| RateTable::built_in(include_str!("sm_90.json")));

/// The 4-bit instruction does the work of two 8-bit ones.
const NATIVE_S4_SPEEDUP: f64 = 2.0;
/// Hopper only emulates it, at about a thirtieth of that.
const EMULATED_S4_SPEEDUP: f64 = NATIVE_S4_SPEEDUP / 30.0;

/// After a kernel with little shared memory, a multiprocessor must drain before it takes one with much.
const REPARTITIONING_NS: f64 = 1500.0;

pub fn cost(recipe: Recipe<'_>) -> Cost {
    let kernel = recipe.kernel;
    let mut rates = *H100.of(kernel).expect("it has CUDA kernels");
    if recipe.family == Family::MmaS4 {
        rates = *H100.of(&Kernel { family: Family::Mma.name(), ..kernel.clone() }).unwrap_or(&rates);
        rates.ops_per_ns *= NATIVE_S4_SPEEDUP;
    }
    Cost {
        rates,
        penalty_ns: 0.0,
        walks_ends: recipe.walks_ends(),
        is_persistent: true,
        picking_ns: if recipe.is_direct() { 0.0 } else { REPARTITIONING_NS },
        streams_b: false,
        adds_splits_apart: false,
        slack_of_sums: 0,
        blocks_per_unit: recipe.blocks_per_unit(),
        teams: recipe.teams(),
        // A cluster lies within one processing cluster of the chip, whose remainder stays idle.
        share_of_units: match kernel.cluster[0] * kernel.cluster[1] {
            1 | 2 => 1.0,
            3..=8 => 0.91,
            _ => 0.85,
        },
        column_step: (!recipe.is_transposed()).then(|| recipe.y_step()),
        copy_size: recipe.staged_bits()[0] as f64 / 8.0,
        b_size: (recipe.operation() == Operation::W4A16).then(|| recipe.codes().bits() as f64 / 8.0),
    }
    .on(kernel, SharedMemory::HOPPER)
}

/// Makes a kernel's cost that of one chip.
pub fn adapt(kernel: &mut Kernel, architecture: u32, shared_memory: SharedMemory) {
    kernel.cost = kernel.cost.on(kernel, shared_memory);
    if architecture == HOPPER && kernel.family == Family::MmaS4.name() {
        kernel.cost.rates.ops_per_ns *= EMULATED_S4_SPEEDUP / NATIVE_S4_SPEEDUP;
    }
}

impl Cost {
    fn on(self, kernel: &Kernel, shared_memory: SharedMemory) -> Self {
        Self {
            blocks_per_unit: self.blocks_per_unit.min(shared_memory.blocks_of(kernel.shared_memory)).max(1),
            ..self
        }
    }
}
