//! Each kernel's cost. Its rates are those that `warpweft calibrate` fitted on an H100.

use std::sync::LazyLock;

use super::super::recipe::{Family, Recipe};
use super::{Chip, HOPPER};
use crate::backend::{Cost, Kernel, RateTable};
use crate::backends::cuda::occupancy::SharedMemory;
use crate::spec::Operation;

static H100: LazyLock<RateTable> = LazyLock::new(|| RateTable::built_in(include_str!("sm_90.json")));

/// See [`Chip::bandwidth`].
const H100_BANDWIDTH: f64 = 3017.0 / 132.0;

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
pub fn adapt(kernel: &mut Kernel, chip: Chip) {
    kernel.cost = kernel.cost.on(kernel, chip.shared_memory);
    let rates = &mut kernel.cost.rates;
    if chip.architecture != HOPPER {
        // A chip's tensor cores are about as much slower as its memory. At an H100's pace they would seem to cost nothing.
        let pace = (chip.bandwidth / H100_BANDWIDTH).min(1.0);
        rates.ops_per_ns *= pace;
        rates.unpacks_per_ns *= pace;
        rates.bytes_per_ns *= pace;
        rates.step_ns /= pace;
    } else if kernel.family == Family::MmaS4.name() {
        rates.ops_per_ns *= EMULATED_S4_SPEEDUP / NATIVE_S4_SPEEDUP;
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
