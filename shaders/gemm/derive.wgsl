// The table for sizes that lie in device memory: the twin of src/backend/schedule/derive.rs.
//
// One workgroup runs ahead of the other passes, with the capacity as the one row of `groups`. Each
// thread derives a run of consecutive rows, and then moves their tiles behind the earlier threads'.
// The host keeps the table short enough for a driver that limits loops.

struct Derivation {
    sizes: Placement,
    form: u32,
    tile_m: u32,
    tile_n: u32,
    row_step: u32,
    scratch_per_row: vec2u,
    scratch_per_group: vec2u,
}

const RAGGED_ROWS = 1u;
const RAGGED_K = 3u;
const SHAPES = 4u;
const NO_GROUP = 0xFFFFFFFFu;

@group(0) @binding(1) var<uniform> planned: Order;
// Read as unsigned, so a negative size is simply too large.
@group(0) @binding(ROLE_SIZES) var<storage, read> sizes: array<u32>;
@group(0) @binding(3) var<storage, read> derivation: Derivation;
@group(0) @binding(4) var<storage, read_write> derived: array<Group>;

// Each thread's number of tiles, and its first bad group.
var<workgroup> shares: array<vec2u, THREADS>;

fn size(group: u32, which: u32) -> u32 {
    return sizes[position_of(derivation.sizes, 0u, group, which)];
}

fn moved(placement: Placement, matrix: u32, row: u32, column: u32) -> Placement {
    let offset = vec2u(position_of(placement, matrix, row, column), 0u);
    return Placement(offset, vec2u(), placement.row_stride, placement.column_stride);
}

// Cuts a group out of the capacity, all but its `first_tile`. Returns whether its sizes are in range.
fn derive_group(group: ptr<function, Group>, index: u32) -> bool {
    let capacity = groups[0];
    let form = derivation.form;
    // Ragged rows have one more group, with no K, which zeroes the rows after the last end.
    let is_tail = index == capacity.batch;
    var own = capacity.m;
    if !is_tail {
        own = size(index, 0u);
    }
    var begin = 0u;
    if (form == RAGGED_ROWS || form == RAGGED_K) && index > 0u {
        begin = size(index - 1u, 0u);
    }

    let cuts_k = form == RAGGED_K;
    let m = select(own - begin, capacity.m, cuts_k);
    var n = capacity.n;
    var k = select(select(capacity.k, own - begin, cuts_k), 0u, is_tail);
    if form == SHAPES {
        n = size(index, 1u);
        k = size(index, 2u);
    }
    let clusters_m = divide_up(m, derivation.tile_m * planned.cluster_m);
    let even_share = max(divide_up(m, max(clusters_m * planned.cluster_m, 1u)), 1u);

    let matrix = select(index, 0u, is_tail);
    let first_row = select(begin, 0u, cuts_k);
    let first_k = select(0u, begin, cuts_k);
    let rows_before = select(index * capacity.m, begin, form == RAGGED_ROWS);
    let scratch_before = rows_before * derivation.scratch_per_row.x + matrix * derivation.scratch_per_group.x;
    *group = Group(
        m, n, k, 1u, 0u,
        divide_up(even_share, derivation.row_step) * derivation.row_step,
        clusters_m,
        divide_up(n, derivation.tile_n * planned.cluster_n),
        select(capacity.alpha, 1.0, is_tail),
        select(capacity.beta, 0.0, is_tail),
        vec2u(capacity.scratch.x + scratch_before, begin),
        moved(capacity.a, matrix, first_row, first_k),
        moved(capacity.b, matrix, first_k, 0u),
        moved(capacity.c, matrix, first_row, 0u),
        moved(capacity.d, matrix, first_row, 0u),
        // These go with A, with B and with D.
        array(
            moved(capacity.extras[0], matrix, first_row, 0u),
            moved(capacity.extras[1], matrix, 0u, 0u),
            moved(capacity.extras[2], matrix, first_row, 0u),
        ),
    );
    return begin <= own && own <= select(capacity.m, capacity.k, cuts_k) && n <= capacity.n && k <= capacity.k;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32) {
    let count = planned.group_count;
    let begin = min(thread * divide_up(count, THREADS), count);
    let end = min(begin + divide_up(count, THREADS), count);

    var tiles = 0u;
    var first_bad = NO_GROUP;
    for (var index = begin; index < end; index++) {
        var group: Group;
        if !derive_group(&group, index) {
            first_bad = min(first_bad, index);
        }
        group.first_tile = tiles;
        derived[index] = group;
        tiles += tiles_of(planned, group);
    }
    shares[thread] = vec2u(tiles, first_bad);
    workgroupBarrier();
    if begin == end {
        return;
    }

    var tiles_before = 0u;
    for (var earlier = 0u; earlier < thread; earlier++) {
        tiles_before += shares[earlier].x;
        first_bad = min(first_bad, shares[earlier].y);
    }
    for (var index = begin; index < end; index++) {
        derived[index].first_tile += tiles_before;
    }
    // The last row says where the tiles end, so an empty one at tile 0 stops the whole run.
    if end == count && first_bad != NO_GROUP {
        derived[count - 1u] = Group();
        refuse(derivation.form, first_bad);
    }
}
