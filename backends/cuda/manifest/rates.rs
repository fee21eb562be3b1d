//! Each kernel's speed on one H100 multiprocessor. Other chips differ by about one factor, which
//! keeps the ranking.

use super::super::recipe::{Family, Recipe};
use crate::element::DataType;
use crate::manifest::Cost;
use crate::problem::Operation;

/// Hopper only emulates the 4-bit instruction.
pub const EMULATED_S4_OPS_PER_NS: f64 = 300.0;

pub fn cost(recipe: Recipe<'_>) -> Cost {
    let (family, kernel) = (recipe.family, recipe.kernel);
    let ops_per_ns = match (family, kernel.signature.a.data_type) {
        (_, DataType::F32) => 300.0,
        (Family::Mma, DataType::S4) => 3000.0,
        (Family::MmaS4, _) => 9000.0,
        (Family::Mma, _) => 2800.0,
        (_, DataType::S4) => 11_400.0,
        _ => 5700.0,
    };
    let (bytes_per_ns, tile_ns, store_bytes_per_ns) = match (family.is_hopper(), recipe.loads_aligned()) {
        (true, true) => (60.0, 300.0, 60.0),
        (true, false) => (30.0, 300.0, 60.0),
        (false, true) => (45.0, 1000.0, 30.0),
        (false, false) => (15.0, 1000.0, 30.0),
    };
    let mut cost =
        Cost { ops_per_ns, bytes_per_ns, tile_ns, store_bytes_per_ns, launch_ns: 2000.0, ..Cost::default() };
    if recipe.operation().is_softmax() {
        cost.exponentials_per_ns = 20.0;
    }
    if recipe.operation() == Operation::W4A16 {
        // Fetching a scale costs about as much as decoding this many weights.
        const WEIGHTS_PER_SCALE: f64 = 24.0;
        let share_decoding =
            f64::from(kernel.scale_span) / (f64::from(kernel.scale_span) + WEIGHTS_PER_SCALE);
        cost.unpacks_per_ns = share_decoding * if family.is_hopper() { 80.0 } else { 60.0 };
    }
    if recipe.copies_a() {
        cost.launch_ns += 2000.0;
    }
    cost
}
