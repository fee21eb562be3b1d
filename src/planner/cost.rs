//! The cost model: how long a kernel would take on a problem.

use crate::backend::schedule::{Cut, Streams};
use crate::backend::{DeviceInfo, Kernel, Rates, Scratch, Strategy};
use crate::base::MAX_ALIGNMENT;
use crate::spec::{Extents, Operation, Sizes};

const CACHE_LINE_BYTES: f64 = 128.0;

/// How much faster than memory a pass runs on data that is still in the cache.
const CACHE_SPEEDUP: f64 = 2.0;

/// What a light task adds to a run, beside moving its bytes.
const TASK_NS: f64 = 1500.0;

/// A product of experts that reads for longer has a neighbour as heavy as itself, which is the layer's other product.
const LONGEST_AMONG_LIGHT_NS: f64 = 2e4;

/// The time of a task that moves so many bytes.
pub(crate) fn task_ns(bytes: f64, device: &DeviceInfo) -> f64 {
    TASK_NS + bytes / device.memory_bytes_per_ns
}

/// One way to run a problem.
#[derive(Clone, Copy)]
pub(crate) struct Run<'a> {
    pub device: &'a DeviceInfo,
    /// See [`Problem::typical_groups`](crate::Problem::typical_groups).
    pub groups: &'a [Extents],
    pub sizes: Sizes,
    pub has_picks: bool,
    pub kernel: &'a Kernel,
    pub rates: &'a Rates,
    pub cut: Cut,
}

/// The height and the number of a group's tiles, before any split of K.
pub(super) fn tiles_of(kernel: &Kernel, extents: Extents, height: u32) -> (f64, f64) {
    let (rows, [clusters_m, clusters_n]) = kernel.cover(extents, height);
    let factors = [extents.batch as u32, clusters_m, clusters_n, kernel.cluster[0], kernel.cluster[1]];
    (rows.into(), factors.map(f64::from).iter().product())
}

/// The units that a kernel's clusters can occupy.
pub(super) fn usable_units(kernel: &Kernel, device: &DeviceInfo) -> f64 {
    (f64::from(device.compute_units) * kernel.cost.share_of_units).round().max(1.0)
}

/// The time for which a tile keeps its unit busy, and the rest of the time that it lasts.
#[derive(Clone, Copy, Default)]
struct TileTime {
    busy: f64,
    waiting: f64,
    /// What it would take to write or read its sums once.
    passing: f64,
}

/// What the units make of all the tiles, if memory keeps up.
#[derive(Default)]
struct Computing {
    ns: f64,
    /// Of a usual tile.
    waiting: f64,
    /// The share of the units' time that an uneven last wave wastes.
    idle: f64,
}

impl Run<'_> {
    /// In nanoseconds.
    pub fn estimate(&self) -> f64 {
        let (rates, cost, operation) = (self.rates, self.kernel.cost, self.kernel.signature.operation);
        let (memory, traffic) = (self.device.memory_bytes_per_ns, self.traffic());
        let stalls = rates.stall_ns * traffic.tiles * f64::from(self.cut.splits)
            / f64::from(self.device.compute_units);
        let product = |stores: bool| {
            let bytes = traffic.read + if stores { traffic.written } else { 0.0 };
            let Computing { ns, waiting, idle } = self.computing(stores);
            let moving =
                (bytes / (memory * rates.memory_share) + stalls) * (1.0 + rates.share_left_idle * idle);
            let exposed = rates.share_exposed.min(1.0) * waiting;
            exposed + self.overlapped(ns - exposed, moving)
        };
        let pass = |bytes: f64| rates.pass_ns + bytes / (memory * rates.pass_share);
        let other_passes = match self.kernel.strategy {
            Some(Strategy::Recompute) => 2.0 * rates.pass_ns + product(false),
            Some(Strategy::Finalize) => {
                let is_cached = traffic.written < self.device.cache_bytes as f64 / 2.0;
                let speedup = if is_cached { CACHE_SPEEDUP } else { 1.0 };
                let slowdown = if traffic.has_odd_rows { rates.straddling_slowdown } else { 1.0 };
                2.0 * pass(slowdown * traffic.written / speedup)
            }
            _ if traffic.copied > 0.0 => pass(traffic.copied),
            _ if self.cut.splits > 1 && cost.adds_splits_apart => {
                self.adding_splits(f64::from(self.kernel.tile[0] * self.kernel.tile[1]))
            }
            _ => 0.0,
        };
        let prepares = match self.sizes {
            Sizes::Host => self.kernel.descriptor_bytes > 0 && self.groups.len() > 1,
            sizes => sizes != Sizes::RaggedRows || !cost.walks_ends,
        };
        let preparing = if prepares { rates.prepare_ns } else { 0.0 };
        let is_among_light = self.has_picks && traffic.read / memory < LONGEST_AMONG_LIGHT_NS;
        let picking = if is_among_light { cost.picking_ns } else { 0.0 };
        cost.penalty_ns
            + picking
            + rates.launch_ns
            + preparing
            + product(operation != Operation::LogSumExp)
            + other_passes
    }

    /// Two activities that overlap, but not perfectly, which also breaks ties in favour of the lighter.
    fn overlapped(&self, first: f64, second: f64) -> f64 {
        let (longer, shorter) = (first.max(second), first.min(second));
        let Rates { share_unhidden, share_contended, .. } = self.rates;
        longer + shorter * (share_unhidden + share_contended * (shorter / longer.max(1e-9)).powi(2))
    }

    /// The bytes of an element of A, B and D.
    fn given_sizes(&self) -> [f64; 3] {
        let signature = self.kernel.signature;
        let types = [signature.a.data_type, signature.b.data_type, signature.d];
        let [a, b, d] = types.map(|data_type| data_type.bits() as f64 / 8.0);
        [a, self.kernel.cost.b_size.unwrap_or(b), d]
    }

    /// Those of its copies of A and B, or 0.
    fn copy_sizes(&self) -> [f64; 2] {
        match self.kernel.scratch {
            Scratch::AlongK { .. } => [self.kernel.cost.copy_size, 0.0],
            Scratch::BothAlongK { .. } => [self.kernel.cost.copy_size; 2],
            _ => [0.0; 2],
        }
    }

    /// As the mainloop meets them. No copy is narrower than its operand.
    fn element_sizes(&self) -> [f64; 3] {
        let ([a, b, d], [a_copy, b_copy]) = (self.given_sizes(), self.copy_sizes());
        [a.max(a_copy), b.max(b_copy), d]
    }

    fn traffic(&self) -> Traffic {
        let ([a_size, b_size, d_size], mut traffic) = (self.element_sizes(), Traffic::default());
        let [a_copy, b_copy] = self.copy_sizes();
        for &extents in self.groups.iter().filter(|extents| extents.m > 0 && extents.n > 0) {
            let [batch, m, n, k] =
                [extents.batch, extents.m, extents.n, extents.k].map(|extent| extent as f64);
            let row_bytes = self.kernel.signature.operation.output_columns(extents) as f64 * d_size;
            let [down, across] = self.kernel.cover(extents, self.cut.height).1.map(f64::from);
            let reads_of_a = 1.0 + self.rates.share_of_a_again * (across - 1.0);
            let reads_of_b = 1.0 + self.rates.share_of_b_again * (down - 1.0);
            traffic.tiles +=
                batch * down * across * f64::from(self.kernel.cluster[0] * self.kernel.cluster[1]);
            traffic.read += batch * (m * a_size * reads_of_a + n * b_size * reads_of_b) * k;
            traffic.copied += batch * (m * a_copy + n * b_copy) * k;
            traffic.written += batch * m * row_bytes;
            traffic.has_odd_rows |= row_bytes % MAX_ALIGNMENT as f64 != 0.0;
        }
        traffic
    }

    /// Writing or reading so many sums once.
    fn passing(&self, elements: f64) -> f64 {
        elements * size_of::<f32>() as f64 / self.rates.part_bytes_per_ns
    }

    fn adding_splits(&self, elements: f64) -> f64 {
        self.rates.split_ns + f64::from(self.cut.splits) * self.passing(elements)
    }

    /// Of one part of one tile.
    fn tile_time(&self, rows: f64, Extents { m, n, k, .. }: Extents, stores: bool) -> TileTime {
        let (kernel, rates, splits) = (self.kernel, self.rates, f64::from(self.cut.splits));
        let [_, width, depth] = kernel.tile.map(f64::from);
        let [cluster_m, cluster_n] = kernel.cluster.map(f64::from);
        let columns =
            kernel.cost.column_step.map_or(width, |step| width.min(n.next_multiple_of(step as usize) as f64));
        let lines =
            |all: f64, live: usize| all + (rates.share_past_edge - 1.0) * (all - live as f64).max(0.0);
        let [a_size, b_size, d_size] = self.element_sizes();
        let straddles = k as f64 * self.given_sizes()[0] % CACHE_LINE_BYTES != 0.0;
        let slowdown = if straddles { rates.straddling_slowdown } else { 1.0 };
        let multiply = 2.0 * rows * columns / rates.ops_per_ns + columns / rates.unpacks_per_ns;
        let load = slowdown * (lines(rows, m) * a_size / cluster_n + lines(width, n) * b_size / cluster_m)
            / rates.bytes_per_ns;
        let steps = ((k as f64 / depth).ceil() / splits).ceil();

        let elements = rows * columns;
        let passing = self.passing(elements);
        let mut waiting = steps * rates.step_ns + rates.tile_ns;
        if splits > 1.0 {
            waiting += if kernel.cost.adds_splits_apart { passing } else { self.adding_splits(elements) };
        }
        if stores {
            waiting += elements * d_size / rates.store_bytes_per_ns;
        }
        let busy = steps * depth * self.overlapped(multiply, load);
        if self.sizes == Sizes::Host && self.groups.len() > 1 {
            waiting = waiting.max(rates.lookup_ns - busy);
        }
        TileTime { busy, waiting, passing }
    }

    fn computing(&self, stores: bool) -> Computing {
        let (mut tiles, mut sum, mut longest) = (0.0, TileTime::default(), TileTime::default());
        for &extents in self.groups {
            let (rows, count) = tiles_of(self.kernel, extents, self.cut.height);
            if count > 0.0 {
                let (time, count) =
                    (self.tile_time(rows, extents, stores), count * f64::from(self.cut.splits));
                tiles += count;
                sum.busy += count * time.busy;
                sum.waiting += count * time.waiting;
                if time.busy + time.waiting > longest.busy + longest.waiting {
                    longest = time;
                }
            }
        }
        if tiles == 0.0 {
            return Computing::default();
        }
        let (cost, rates, units) = (self.kernel.cost, self.rates, usable_units(self.kernel, self.device));
        let at_once = f64::from(cost.blocks_per_unit * cost.teams);
        let (busy, waiting) = (sum.busy / tiles, sum.waiting / tiles);
        if self.cut.streams > 0 {
            let [whole, streamed, parts] = self.stream(tiles);
            let waves = (whole + streamed * rates.stream_slowdown) * f64::from(cost.blocks_per_unit);
            let handing_on = rates.stream_ns + parts * longest.passing;
            let ns = (waves * busy + waiting).max(waves / at_once * (busy + waiting)) + handing_on;
            return Computing { ns, waiting, idle: 0.0 };
        }
        let waves = (tiles / units).ceil();
        let idle = 1.0 - tiles / units / waves;
        let eased = 1.0 - rates.share_made_up.min(1.0) * idle;
        let in_turn = (waves / at_once).ceil() * (busy * eased + waiting);
        let ns = (longest.busy * eased + longest.waiting).max(waves * busy * eased + waiting).max(in_turn);
        Computing { ns, waiting, idle: if waves > 1.0 { idle } else { 0.0 } }
    }

    /// A block's whole tiles, the tiles' worth of steps in its stream, and the usual parts of a streamed tile.
    fn stream(&self, tiles: f64) -> [f64; 3] {
        let longest_k = self.groups.iter().map(|extents| extents.k as u32).max().unwrap_or(0);
        let steps = longest_k.div_ceil(self.kernel.tile[2]).max(1);
        let clusters = tiles as u32 / (self.kernel.cluster[0] * self.kernel.cluster[1]);
        let (whole, share) = Streams::over(steps).share_out(clusters, self.cut.streams);
        let streamed = f64::from(share) / f64::from(steps);
        [f64::from(whole / self.cut.streams), streamed, 1.0 + streamed.recip().ceil()]
    }
}

/// What a run moves, in bytes.
#[derive(Default)]
struct Traffic {
    tiles: f64,
    read: f64,
    copied: f64,
    written: f64,
    /// Whether a row of D ends within a vector.
    has_odd_rows: bool,
}
