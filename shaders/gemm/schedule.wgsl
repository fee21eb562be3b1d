// The table of groups, and the function from a linear index to a tile: the twin of src/backend/schedule/.
//
// WGSL has no 64-bit integers, so those fields are pairs of words, the low one first. Positions
// count from the start of a binding, and need only the low word. A binding may start in the middle
// of an operand, whose earlier positions then wrap around: only divide one that the tile reads.

struct Order {
    tile_count: u32,
    raster: u32,
    swizzle: u32,
    splits: u32,
    cluster_m: u32,
    cluster_n: u32,
    tile_k: u32,
    group_count: u32,
    tile_n: u32,
    causal: u32,
}

struct Placement {
    offset: vec2u,
    batch_stride: vec2u,
    row_stride: u32,
    column_stride: u32,
}

struct Group {
    m: u32,
    n: u32,
    k: u32,
    batch: u32,
    first_tile: u32,
    tile_rows: u32,
    clusters_m: u32,
    clusters_n: u32,
    alpha: f32,
    beta: f32,
    scratch: vec2u,
    a: Placement,
    b: Placement,
    c: Placement,
    d: Placement,
    // The operand in role X is `extras[EXTRA_X]`.
    extras: array<Placement, 3>,
}

struct Tile {
    group: u32,
    batch: u32,
    row: u32,
    column: u32,
    split: u32,
    k_begin: u32,
    k_end: u32,
}

const RASTER_HEURISTIC = 0u;
const RASTER_ALONG_M = 1u;

@group(0) @binding(0) var<storage, read> groups: array<Group>;

// The position of one element in its buffer.
fn position_of(placement: Placement, batch: u32, row: u32, column: u32) -> u32 {
    let matrix = placement.offset.x + batch * placement.batch_stride.x;
    return matrix + row * placement.row_stride + column * placement.column_stride;
}

// Where a derived group starts along a ragged axis. It lies in a word that is otherwise 0.
fn ragged_start(group: Group) -> u32 {
    return group.scratch.y;
}

fn tiles_of(order: Order, group: Group) -> u32 {
    return group.batch * group.clusters_m * group.clusters_n * order.cluster_m * order.cluster_n * order.splits;
}

// An empty group shares its first tile with the next, so the last match is the owner.
fn locate_group(order: Order, index: u32) -> u32 {
    var low = 0u;
    var high = order.group_count;
    while high - low > 1u {
        let middle = (low + high) / 2u;
        if groups[middle].first_tile <= index {
            low = middle;
        } else {
            high = middle;
        }
    }
    return low;
}

// The row and the column of a matrix's cluster of this number.
fn locate_cluster(order: Order, group: Group, number: u32) -> vec2u {
    // Bands do not reorder a single row, whose few loads would wait for their divisions.
    if group.clusters_m == 1u {
        return vec2u(0u, number);
    }
    let is_wide = group.clusters_m <= group.clusters_n;
    let along_m = select(order.raster == RASTER_ALONG_M, is_wide, order.raster == RASTER_HEURISTIC);
    let band_length = select(group.clusters_n, group.clusters_m, along_m);
    let breadth = select(group.clusters_m, group.clusters_n, along_m);
    let full_width = min(order.swizzle, breadth);
    let band = divide(number, full_width * band_length);
    let band_start = band.quotient * full_width;
    let in_band = divide(band.remainder, min(full_width, breadth - band_start));
    let along_and_across = vec2u(in_band.quotient, band_start + in_band.remainder);
    return select(along_and_across.yx, along_and_across, along_m);
}

// From fastest to slowest, the index counts: the place in the cluster, the part of K, the place
// across the band, the place along it, the band, the batch and the group.
fn locate_tile(order: Order, index: u32) -> Tile {
    let group_index = locate_group(order, index);
    let group = groups[group_index];

    let rank = divide(index - group.first_tile, order.cluster_m * order.cluster_n);
    let by_splits = divide(rank.quotient, order.splits);
    let split = by_splits.remainder;
    let cluster = divide(by_splits.quotient, group.clusters_m * group.clusters_n);

    let place = locate_cluster(order, group, cluster.remainder);
    let rows_end = min(group.m, (place.x + 1u) * order.cluster_m * group.tile_rows);
    let first_column = place.y * order.cluster_n * order.tile_n;
    let is_hidden = order.causal != 0u && first_column + group.m >= rows_end + group.n;
    let all_steps = select(divide_up(group.k, order.tile_k), 0u, is_hidden);
    let steps = divide(all_steps, order.splits);
    let k_begin = split * steps.quotient + min(split, steps.remainder);
    let in_cluster = divide(rank.remainder, order.cluster_m);
    return Tile(
        group_index,
        cluster.quotient,
        place.x * order.cluster_m + in_cluster.remainder,
        place.y * order.cluster_n + in_cluster.quotient,
        split,
        k_begin,
        k_begin + steps.quotient + u32(split < steps.remainder),
    );
}
