//! The order in which tiles are visited.

use std::fmt;

use bytemuck::{Pod, Zeroable};

use super::Group;

/// The axis of D along which consecutive tiles advance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Raster {
    /// Each group walks along the axis on which it has fewer tiles.
    #[default]
    Heuristic,
    /// Down the rows, so that neighbours share B.
    AlongM,
    /// Across the columns, so that neighbours share A.
    AlongN,
}

impl fmt::Display for Raster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Heuristic => "heuristic",
            Self::AlongM => "along_m",
            Self::AlongN => "along_n",
        })
    }
}

/// What [`locate_tile`] needs besides the table, laid out as the GPU reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Order {
    /// The number of indices, padding included.
    pub tile_count: u32,
    /// A [`Raster`]: 0 heuristic, 1 along M, 2 along N.
    pub raster: u32,
    /// The width, in clusters, of the bands that the raster walks along.
    pub swizzle: u32,
    /// The number of parts that each tile's K is cut into.
    pub splits: u32,
    /// A cluster's height in tiles.
    pub cluster_m: u32,
    /// A cluster's width in tiles.
    pub cluster_n: u32,
    /// The depth of one step along K.
    pub tile_k: u32,
    /// The rows of the table.
    pub group_count: u32,
    /// The width of a tile.
    pub tile_n: u32,
    /// 1 if row `i` sees only the columns up to `i + n - m`, and otherwise 0.
    pub causal: u32,
}

impl Order {
    pub(crate) fn raster(&self) -> Raster {
        [Raster::AlongM, Raster::AlongN]
            .into_iter()
            .find(|&raster| raster as u32 == self.raster)
            .unwrap_or_default()
    }
}

/// One unit of work: a tile of one group's D, over a range of K.
///
/// A cluster that hangs over D's edge has tiles wholly outside it, which must store nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Tile {
    /// The row of the table.
    pub group: u32,
    /// The matrix within the group's batch.
    pub batch: u32,
    /// The tile row. It starts at row `row * tile_rows` of D.
    pub row: u32,
    /// The tile column.
    pub column: u32,
    /// Which part of K this is.
    pub split: u32,
    /// The first step along K.
    pub k_begin: u32,
    /// The step after the last.
    pub k_end: u32,
}

/// The tile at `index`, which must be below [`Order::tile_count`].
///
/// From fastest to slowest, the index counts: the place in the cluster, the part of K, the place
/// across the band, the place along it, the band, the batch and the group. The last band is as
/// narrow as it needs to be, so a swizzle adds no padding.
pub(crate) fn locate_tile(order: &Order, groups: &[Group], index: u32) -> Tile {
    // An empty group shares its first tile with the next, so the last match is the owner.
    let group_index = groups.partition_point(|group| group.first_tile <= index) - 1;
    let group = &groups[group_index];
    let divide = |value: u32, by: u32| (value / by, value % by);

    let (rest, rank) = divide(index - group.first_tile, order.cluster_m * order.cluster_n);
    let (rest, split) = divide(rest, order.splits);
    let (batch, cluster) = divide(rest, group.clusters_m * group.clusters_n);

    let along_m = match order.raster {
        0 => group.clusters_m <= group.clusters_n,
        raster => raster == Raster::AlongM as u32,
    };
    let (length, breadth) = match along_m {
        true => (group.clusters_m, group.clusters_n),
        false => (group.clusters_n, group.clusters_m),
    };
    let full_width = order.swizzle.min(breadth);
    let (band, in_band) = divide(cluster, full_width * length);
    let band_start = band * full_width;
    let (along, across) = divide(in_band, full_width.min(breadth - band_start));
    let (cluster_row, cluster_column) = match along_m {
        true => (along, band_start + across),
        false => (band_start + across, along),
    };

    // The blocks of a cluster load together, so they skip their K only when all are hidden.
    let rows_end = group.m.min((cluster_row + 1) * order.cluster_m * group.tile_rows);
    let first_column = cluster_column * order.cluster_n * order.tile_n;
    let is_hidden = order.causal != 0 && first_column + group.m >= rows_end + group.n;
    let all_steps = if is_hidden { 0 } else { group.k.div_ceil(order.tile_k) };
    let (steps, longer_splits) = divide(all_steps, order.splits);
    let k_begin = split * steps + split.min(longer_splits);
    Tile {
        group: group_index as u32,
        batch,
        row: cluster_row * order.cluster_m + rank % order.cluster_m,
        column: cluster_column * order.cluster_n + rank / order.cluster_m,
        split,
        k_begin,
        k_end: k_begin + steps + u32::from(split < longer_splits),
    }
}
