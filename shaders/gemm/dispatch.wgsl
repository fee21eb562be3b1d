// The entry point of every pass: each workgroup finds its tile and hands it to `run_tile`.

// An operand's type and `Scaling`, for the shaders that are not compiled for them.
struct Coding {
    data_type: u32,
    scale_type: u32,
    lines: u32,
    length: u32,
}

// The twin of src/spec/product/picks.rs.
struct Picks {
    top: u32,
    sharers: u32,
    first: u32,
    count: u32,
}

// A run of consecutive tiles whose groups share their buffers.
struct Dispatch {
    // First, since derive.wgsl reads it alone. A uniform pads a struct to a multiple of 16 bytes.
    @size(48) order: Order,
    first_tile: u32,
    end_tile: u32,
    c_type: u32,
    // One buffer cannot be bound both read-only and writable, so such a C is read through D.
    c_is_d: u32,
    // Added to a constant, it keeps the compiler from knowing that.
    hidden_zero: u32,
    // The stored inputs of packed weights that share a scale.
    group_size: u32,
    matrix_count: u32,
    has_ragged_k: u32,
    // The bindings may hold only a part of the operands: what the tiles and steps need that start
    // in this box of matrices, rows, columns and K.
    part_begin: vec4u,
    part_end: vec4u,
    // The type of the operand in role X is `extra_types[EXTRA_X]`, or ABSENT.
    extra_types: vec3u,
    // The group that only zeroes the rows after the last ragged end, or ABSENT.
    tail_group: u32,
    @align(16) a: Coding,
    b: Coding,
    d: Coding,
    picks: Picks,
}

@group(0) @binding(1) var<uniform> dispatch: Dispatch;

var<private> rank_in_dispatch: u32;

fn has_extra(extra: u32) -> bool {
    return dispatch.extra_types[extra] != ABSENT;
}

// A group that is cut is alone in its table, or is the capacity that the table was derived from.
fn is_in_part(tile: Tile) -> bool {
    let group = groups[tile.group];
    // The group after the last of ragged rows uses the first matrix.
    let matrix = select((tile.group + matrix_of_b(tile)) % dispatch.matrix_count, matrix_of_b(tile), STREAMS_ONE_GROUP);
    let row = select(ragged_start(group), 0u, dispatch.has_ragged_k != 0u) + tile.row * group.tile_rows;
    let start = vec3u(matrix, row, tile.column * dispatch.order.tile_n);
    return all(start >= dispatch.part_begin.xyz) && all(start < dispatch.part_end.xyz);
}

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) workgroup: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    member: Member,
) {
    let rank = workgroup.y * grid.x + workgroup.x;
    let index = dispatch.first_tile + rank;
    rank_in_dispatch = rank;
    let thread = enrol(member);
    // Restating what is constant spares divisions, which the first load waits for.
    var order = dispatch.order;
    order.cluster_m = 1u;
    order.cluster_n = 1u;
    var end = dispatch.end_tile;
    if STREAMS_ONE_GROUP {
        order.group_count = 1u;
        order.splits = 1u;
    } else {
        // For a derived table, the host knows only an upper bound.
        let last = groups[order.group_count - 1u];
        end = min(end, last.first_tile + tiles_of(order, last));
    }
    if index < end {
        let mirrored = dispatch.first_tile + (end - 1u - index);
        let tile = locate_tile(order, select(index, mirrored, RUNS_BACKWARDS));
        if has_matrices(tile) && is_in_part(tile) {
            run_tile(tile, thread);
        }
    }
}
