//! The cost model: how long a kernel would take on a problem.

use crate::backend::{DeviceInfo, Kernel, Strategy};
use crate::base::MAX_ALIGNMENT;
use crate::spec::{Extents, Operation, Sizes};

/// Handing a partial tile to another block costs a fence, an atomic and a wait for memory.
const SPLIT_LATENCY_NS: f64 = 1500.0;

/// The parts are stored and read back more slowly than operands stream in.
const SPLIT_SLOWDOWN: f64 = 1.7;

/// Lines that start anywhere in a cache line cost this much more to move.
const STRADDLING_SLOWDOWN: f64 = 1.5;
const CACHE_LINE_BYTES: f64 = 128.0;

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
    let types = [signature.a.data_type, signature.b.data_type, signature.d];
    let [a, b, d] = types.map(|data_type| data_type.bits() as f64 / 8.0);
    [a, kernel.cost.b_size.unwrap_or(b), d]
}

/// Two activities that overlap, but not perfectly, which also breaks ties in favour of the lighter.
fn overlapped(first: f64, second: f64) -> f64 {
    first.max(second) + 0.1 * first.min(second)
}

/// The time for which one part of one tile keeps its unit busy, and the time for which it lasts.
fn tile_time(kernel: &Kernel, rows: f64, k: usize, splits: f64, stores: bool) -> (f64, f64) {
    let cost = kernel.cost;
    let [_, columns, depth] = kernel.tile.map(f64::from);
    let [cluster_m, cluster_n] = kernel.cluster.map(f64::from);
    let [a_size, b_size, d_size] = element_sizes(kernel);
    let slowdown = if k as f64 * a_size % CACHE_LINE_BYTES == 0.0 { 1.0 } else { STRADDLING_SLOWDOWN };
    let a_size = cost.loaded_a_size.unwrap_or(a_size);
    let multiply = 2.0 * rows * columns / cost.ops_per_ns + columns / cost.unpacks_per_ns;
    let load = slowdown * (rows * a_size / cluster_n + columns * b_size / cluster_m) / cost.bytes_per_ns;
    let steps = ((k as f64 / depth).ceil() / splits).ceil();
    let busy = steps * depth * overlapped(multiply, load);

    let elements = rows * columns;
    let mut rest = steps * cost.step_ns + cost.tile_ns + elements / cost.exponentials_per_ns;
    if splits > 1.0 {
        rest += SPLIT_LATENCY_NS + SPLIT_SLOWDOWN * (splits + 1.0) * elements * 4.0 / cost.bytes_per_ns;
    }
    if stores {
        rest += elements * d_size / cost.store_bytes_per_ns;
    }
    (busy, busy + rest)
}

/// The time that the units take over every tile, if memory keeps up.
fn compute_time(kernel: &Kernel, groups: &[Extents], splits: f64, stores: bool, units: u32) -> f64 {
    let (mut tiles, mut all_busy, mut all_lasting, mut longest) = (0.0, 0.0, 0.0, 0.0f64);
    for &extents in groups {
        let (rows, count) = tiles_of(kernel, extents);
        if count > 0.0 {
            let (busy, lasting) = tile_time(kernel, rows, extents.k, splits, stores);
            tiles += count * splits;
            all_busy += count * splits * busy;
            all_lasting += count * splits * lasting;
            longest = longest.max(lasting);
        }
    }
    let (busy, lasting) = (all_busy / tiles.max(1.0), all_lasting / tiles.max(1.0));
    let waves = (tiles / (f64::from(units) * kernel.cost.share_of_units).round()).ceil();
    let in_turn = (waves / f64::from(kernel.cost.tiles_at_once)).ceil() * lasting;
    longest.max((waves - 1.0) * busy + lasting).max(in_turn)
}

/// The estimated time in nanoseconds, with each tile's K cut into `splits` parts.
pub(super) fn estimate(
    kernel: &Kernel,
    groups: &[Extents],
    sizes: Sizes,
    splits: u32,
    device: &DeviceInfo,
) -> f64 {
    let (cost, operation) = (kernel.cost, kernel.signature.operation);
    let [a_size, b_size, d_size] = element_sizes(kernel);
    let (mut input_bytes, mut output_bytes, mut rows_are_whole_vectors) = (0.0, 0.0, true);
    for &extents in groups.iter().filter(|extents| extents.m > 0 && extents.n > 0) {
        let [batch, m, n, k] = [extents.batch, extents.m, extents.n, extents.k].map(|extent| extent as f64);
        let row_bytes = operation.output_columns(extents) as f64 * d_size;
        let reads_of_b = 1.0 + cost.share_read_again * f64::from(kernel.cover(extents).1[0] - 1);
        input_bytes += batch * (m * a_size + n * b_size * reads_of_b) * k;
        output_bytes += batch * m * row_bytes;
        rows_are_whole_vectors &= row_bytes % MAX_ALIGNMENT as f64 == 0.0;
    }
    let stalls =
        cost.stall_ns * tile_count(kernel, groups) * f64::from(splits) / f64::from(device.compute_units);
    let product = |stores: bool| {
        let bytes = input_bytes + if stores { output_bytes } else { 0.0 };
        let compute = compute_time(kernel, groups, splits.into(), stores, device.compute_units);
        overlapped(compute, bytes / device.memory_bytes_per_ns + stalls)
    };
    let other_passes = match kernel.strategy {
        Some(Strategy::Recompute) => 2.0 * cost.pass_ns + product(false),
        Some(Strategy::Finalize) => {
            let speedup = if output_bytes < device.cache_bytes as f64 / 2.0 { CACHE_SPEEDUP } else { 1.0 };
            let slowdown = if rows_are_whole_vectors { 1.0 } else { STRADDLING_SLOWDOWN };
            2.0 * (cost.pass_ns + slowdown * output_bytes / device.memory_bytes_per_ns / speedup)
        }
        _ => 0.0,
    };
    let prepares = match sizes {
        Sizes::Host => kernel.descriptor_bytes > 0 && groups.len() > 1,
        sizes => sizes != Sizes::RaggedRows || !cost.walks_ends,
    };
    let preparing = if prepares { cost.pass_ns / 2.0 } else { 0.0 };
    cost.launch_ns + preparing + product(operation != Operation::LogSumExp) + other_passes
}
