//! The cost model: how long a kernel would take on a problem.

use super::Kernel;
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
            launch_ns: 0.0,
        }
    }
}

/// Handing a partial tile to another block costs a fence, an atomic and a wait for memory.
const SPLIT_LATENCY_NS: f64 = 1500.0;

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

/// The estimated time in nanoseconds, with each tile's K cut into `splits` parts.
pub(super) fn estimate(kernel: &Kernel, groups: &[Extents], splits: u32, device: &DeviceInfo) -> f64 {
    let (cost, signature) = (kernel.cost, kernel.signature);
    let [_, columns, depth] = kernel.tile.map(f64::from);
    let [cluster_m, cluster_n] = kernel.cluster.map(f64::from);
    let [input_size, output_size] =
        [signature.a.data_type, signature.d].map(|data_type| data_type.bits() as f64 / 8.0);
    let splits = f64::from(splits);

    let (mut tiles, mut work, mut longest, mut input_bytes) = (0.0, 0.0, 0.0f64, 0.0);
    for &extents in groups {
        let (rows, count) = tiles_of(kernel, extents);
        if count == 0.0 {
            continue;
        }
        let multiply = 2.0 * rows * columns * depth / cost.ops_per_ns;
        let load = (rows / cluster_n + columns / cluster_m) * depth * input_size / cost.bytes_per_ns;
        let steps = ((extents.k as f64 / depth).ceil() / splits).ceil();
        let mut time = steps * multiply.max(load)
            + cost.tile_ns
            + rows * columns * output_size / cost.store_bytes_per_ns;
        if splits > 1.0 {
            time += SPLIT_LATENCY_NS + (splits + 1.0) * rows * columns * 4.0 / cost.bytes_per_ns;
        }
        tiles += count * splits;
        work += count * splits * time;
        longest = longest.max(time);
        input_bytes += extents.batch as f64 * (extents.m + extents.n) as f64 * extents.k as f64 * input_size;
    }
    if tiles == 0.0 {
        return cost.launch_ns;
    }
    let waves = (tiles / f64::from(device.compute_units)).ceil();
    let compute = longest.max(waves * work / tiles);
    let memory = input_bytes / device.memory_bytes_per_ns;
    // The two overlap, but not perfectly, which also breaks ties between memory-bound kernels.
    cost.launch_ns + compute.max(memory) + 0.1 * compute.min(memory)
}
