// For tests: writes out every tile of a schedule.

@group(0) @binding(1) var<uniform> traced: Order;
@group(0) @binding(2) var<storage, read_write> tiles: array<Tile>;

@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) workgroup: vec3u) {
    tiles[workgroup.x] = locate_tile(traced, workgroup.x);
}
