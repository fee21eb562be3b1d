//! Each kernel's speed on one H100 multiprocessor, fitted to timings of many shapes. Other chips
//! differ by about one factor, which keeps the ranking.

use super::super::recipe::{DECODE_ROWS, Family, Recipe};
use crate::backend::Cost;
use crate::base::DataType;
use crate::spec::Operation;

/// Hopper only emulates the 4-bit instruction.
pub const EMULATED_S4_OPS_PER_NS: f64 = 300.0;

/// Reading a scale costs about as much as decoding this many weights.
const WEIGHTS_PER_SCALE: f64 = 8.0;

pub fn cost(recipe: Recipe<'_>) -> Cost {
    let kernel = recipe.kernel;
    let mut cost = if recipe.family.is_hopper() { hopper(recipe) } else { ampere(recipe) };
    (cost.pass_ns, cost.walks_ends) = (6000.0, recipe.walks_ends());
    cost.loaded_a_size = recipe.widens_a().then_some(1.0);
    cost.launch_ns += if recipe.copies_a() { 4700.0 } else { 3300.0 };
    if recipe.operation() == Operation::W4A16 {
        cost.b_size = Some(recipe.codes().bits() as f64 / 8.0);
        cost.unpacks_per_ns /= 1.0 + WEIGHTS_PER_SCALE / f64::from(kernel.scale_span);
    }
    if !recipe.operation().is_softmax() {
        cost.exponentials_per_ns = f64::INFINITY;
    }
    cost
}

fn hopper(recipe: Recipe<'_>) -> Cost {
    let kernel = recipe.kernel;
    let (ops_per_ns, unpacks_per_ns, step_ns) = match recipe.operation() {
        // Smaller tiles move more bytes for each product, which a card at its power limit pays for.
        Operation::Int4 if kernel.tile[1] < 256 => (13_600.0, 250.0, 0.0),
        Operation::Int4 => (14_000.0, 250.0, 0.0),
        Operation::W4A16 if kernel.tile[0] == DECODE_ROWS => (7100.0, 115.0, 200.0),
        Operation::Narrow if recipe.is_transposed() => (7000.0, f64::INFINITY, 0.0),
        Operation::Narrow if kernel.tile[1] > 192 => (9300.0, f64::INFINITY, 0.0),
        Operation::Narrow => (9800.0, f64::INFINITY, 0.0),
        Operation::W4A16 => (11_000.0, 58.0, 0.0),
        _ if recipe.teams() > 1 => (5400.0, f64::INFINITY, 0.0),
        _ => (6000.0, f64::INFINITY, 0.0),
    };
    let blocks = kernel.cluster[0] * kernel.cluster[1];
    // The blocks of a cluster wait for each other at every tile.
    let coupling_ns = match blocks {
        1 => 0.0,
        _ if recipe.exchanges() => 650.0,
        _ if recipe.operation() == Operation::Narrow => 100.0,
        _ => 0.0,
    };
    // The short lines of B in int4's widest tile cost time for as long as they come from memory.
    let starts_slowly = recipe.operation() == Operation::Int4 && kernel.tile[1] == 256;
    let (is_plain, is_low) = (recipe.operation() == Operation::Gemm, kernel.tile[0] == DECODE_ROWS);
    // Tall tiles of weights leave no room for a block to start beside the launch before.
    let starts_late = recipe.operation() == Operation::W4A16 && !is_low;
    let elements = f64::from(kernel.tile[0] * kernel.tile[1]);
    let warpgroups = f64::from(recipe.warp_count() / 4);
    Cost {
        ops_per_ns,
        unpacks_per_ns,
        step_ns,
        bytes_per_ns: if recipe.loads_aligned() { 86.0 } else { 30.0 },
        share_read_again: if is_plain && is_low { 0.35 } else { 0.0 },
        tile_ns: 370.0 + elements / 186.0 + coupling_ns,
        stall_ns: if is_plain && !is_low {
            elements / 60.0 + if blocks > 1 { 300.0 } else { 0.0 }
        } else {
            0.0
        },
        store_bytes_per_ns: 89.0 * warpgroups,
        exponentials_per_ns: 8.25 * warpgroups,
        tiles_at_once: recipe.teams() * recipe.blocks_per_unit(),
        // A cluster lies within one processing cluster of the chip, whose remainder stays idle.
        share_of_units: match blocks {
            1 | 2 => 1.0,
            3..=8 => 0.91,
            _ => 0.85,
        },
        launch_ns: [(blocks > 1, 500.0), (starts_slowly, 3500.0), (starts_late, 1500.0)]
            .into_iter()
            .filter_map(|(applies, ns)| applies.then_some(ns))
            .sum(),
        ..Cost::default()
    }
}

fn ampere(recipe: Recipe<'_>) -> Cost {
    Cost {
        ops_per_ns: match (recipe.family, recipe.kernel.signature.a.data_type) {
            (_, DataType::F32) => 300.0,
            _ if recipe.decodes_narrow() => 500.0,
            (Family::MmaS4, _) => 9000.0,
            _ => 3900.0,
        },
        unpacks_per_ns: if recipe.operation() == Operation::W4A16 { 60.0 } else { f64::INFINITY },
        bytes_per_ns: if recipe.loads_aligned() { 45.0 } else { 15.0 },
        tile_ns: 675.0,
        store_bytes_per_ns: 33.0,
        exponentials_per_ns: 8.0,
        tiles_at_once: recipe.blocks_per_unit(),
        ..Cost::default()
    }
}
