// The entry point of every pass: each workgroup finds its tile and hands it to `run_tile`.

// A run of consecutive tiles whose groups share their buffers.
struct Dispatch {
    // First, since derive.wgsl reads it alone. A uniform pads a struct to a multiple of 16 bytes.
    @size(48) order: Order,
    first_tile: u32,
    end_tile: u32,
    c_type: u32,
    // One buffer cannot be bound both read-only and writable, so such a C is read through D.
    c_is_d: u32,
    has_a_side: u32,
    has_b_side: u32,
    // For 4-bit weights: their `Zeros`, and the stored inputs that share a scale.
    zeros: u32,
    group_size: u32,
}

@group(0) @binding(1) var<uniform> dispatch: Dispatch;

@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) workgroup: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let index = dispatch.first_tile + workgroup.y * grid.x + workgroup.x;
    // For a derived table, the host knows only an upper bound.
    let last = groups[dispatch.order.group_count - 1u];
    let end = min(dispatch.end_tile, last.first_tile + tiles_of(dispatch.order, last));
    if index < end {
        let mirrored = dispatch.first_tile + (end - 1u - index);
        run_tile(locate_tile(dispatch.order, select(index, mirrored, RUNS_BACKWARDS)), thread);
    }
}
