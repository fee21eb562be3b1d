//! The cost model: how long a kernel would take on a problem.

use super::{Kernel, Scratch, Strategy};
use crate::backend::DeviceInfo;
use crate::problem::Extents;

/// A kernel's speed on one of its device's [compute units](DeviceInfo::compute_units).
///
/// The figures only rank kernels against each other, so rough ones serve.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Cost {
    /// Multiplications and additions per nanosecond in the mainloop.
    pub ops_per_ns: f64,
    /// Bytes of A and B per nanosecond that the loader can bring from the cache.
    pub bytes_per_ns: f64,
    /// Nanoseconds per tile before and after the mainloop, whatever the tile's size.
    pub tile_ns: f64,
    /// Bytes of D per nanosecond that the epilogue stores.
    pub store_bytes_per_ns: f64,
    /// Elements of a packed B that it unpacks per nanosecond.
    pub unpacks_per_ns: f64,
    /// Logits per nanosecond that a softmax epilogue reduces.
    pub exponentials_per_ns: f64,
    /// Nanoseconds per launch.
    pub launch_ns: f64,
}

impl Default for Cost {
    fn default() -> Self {
        Self {
            ops_per_ns: 100.0,
            bytes_per_ns: 30.0,
            tile_ns: 500.0,
            store_bytes_per_ns: 30.0,
            unpacks_per_ns: f64::INFINITY,
            exponentials_per_ns: f64::INFINITY,
            launch_ns: 0.0,
        }
    }
}

/// Handing a partial tile to another block costs a fence, an atomic and a wait for memory.
const SPLIT_LATENCY_NS: f64 = 1500.0;

/// The gap before each light pass, and its least duration.
const PASS_LATENCY_NS: f64 = 2500.0;

/// How much faster than memory a pass runs on data that is still in the cache.
const CACHE_SPEEDUP: f64 = 2.0;

/// The number of tiles, before any split of K.
pub(super) fn tile_count(kernel: &Kernel, groups: &[Extents]) -> f64 {
    groups.iter().map(|&extents| tiles_of(kernel, extents).1).sum()
}

/// The height and the number of a group's tiles.
fn tiles_of(kernel: &Kernel, extents: Extents) -> (f64, f64) {
    let (rows, [clusters_m, clusters_n]) = kernel.cover(extents);
    let factors = [extents.batch as u32, clusters_m, clusters_n, kernel.cluster[0], kernel.cluster[1]];
    (rows.into(), factors.map(f64::from).iter().product())
}

/// The bytes of an element of A, B and D.
fn element_sizes(kernel: &Kernel) -> [f64; 3] {
    let signature = kernel.signature;
    [signature.a.data_type, signature.b.data_type, signature.d].map(|data_type| data_type.bits() as f64 / 8.0)
}

/// The time of one part of one tile that is `rows` high.
fn tile_time(kernel: &Kernel, rows: f64, k: usize, splits: f64) -> f64 {
    let cost = kernel.cost;
    let [_, columns, depth] = kernel.tile.map(f64::from);
    let [cluster_m, cluster_n] = kernel.cluster.map(f64::from);
    let [a_size, b_size, d_size] = element_sizes(kernel);
    let a_size = if let Scratch::WidenedA { .. } = kernel.scratch { 1.0 } else { a_size };
    let multiply = 2.0 * rows * columns / cost.ops_per_ns;
    let load = (rows * a_size / cluster_n + columns * b_size / cluster_m) / cost.bytes_per_ns;
    let unpack = columns / cost.unpacks_per_ns;
    let steps = ((k as f64 / depth).ceil() / splits).ceil();
    let elements = rows * columns;
    let split = if splits > 1.0 {
        SPLIT_LATENCY_NS + (splits + 1.0) * elements * 4.0 / cost.bytes_per_ns
    } else {
        0.0
    };
    let product = steps * depth * multiply.max(load).max(unpack)
        + split
        + cost.tile_ns
        + elements / cost.exponentials_per_ns;
    let products = if kernel.strategy == Some(Strategy::Recompute) { 2.0 } else { 1.0 };
    products * product + elements * d_size / cost.store_bytes_per_ns
}

/// The estimated time in nanoseconds, with each tile's K cut into `splits` parts.
pub(super) fn estimate(kernel: &Kernel, groups: &[Extents], splits: u32, device: &DeviceInfo) -> f64 {
    let [a_size, b_size, d_size] = element_sizes(kernel);
    let splits = f64::from(splits);
    let (mut tiles, mut work, mut longest, mut input_bytes, mut output_bytes) = (0.0, 0.0, 0.0f64, 0.0, 0.0);
    for &extents in groups {
        let (rows, count) = tiles_of(kernel, extents);
        if count == 0.0 {
            continue;
        }
        let time = tile_time(kernel, rows, extents.k, splits);
        tiles += count * splits;
        work += count * splits * time;
        longest = longest.max(time);
        let [batch, m, n, k] = [extents.batch, extents.m, extents.n, extents.k].map(|extent| extent as f64);
        input_bytes += batch * (m * a_size + n * b_size) * k;
        output_bytes += batch * m * kernel.signature.operation.output_columns(extents) as f64 * d_size;
    }
    if tiles == 0.0 {
        return kernel.cost.launch_ns;
    }
    let waves = (tiles / f64::from(device.compute_units)).ceil();
    let compute = longest.max(waves * work / tiles);
    let second_read = |bytes: f64| {
        bytes
            / device.memory_bytes_per_ns
            / if bytes < device.cache_bytes as f64 / 2.0 { CACHE_SPEEDUP } else { 1.0 }
    };
    let (reread, later_passes) = match kernel.strategy {
        Some(Strategy::Recompute) => (second_read(input_bytes), 2.0 * PASS_LATENCY_NS),
        Some(Strategy::Finalize) => (0.0, 2.0 * (PASS_LATENCY_NS + second_read(output_bytes))),
        _ => (0.0, 0.0),
    };
    let memory = (input_bytes + output_bytes) / device.memory_bytes_per_ns + reread;
    // The two overlap, but not perfectly, which also breaks ties between memory-bound kernels.
    kernel.cost.launch_ns + compute.max(memory) + 0.1 * compute.min(memory) + later_passes
}
