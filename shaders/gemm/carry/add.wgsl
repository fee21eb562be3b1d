// Takes the place of whole.wgsl: multiplies one part of K, and adds the sums to those of earlier dispatches.

@group(0) @binding(2) var<storage, read_write> carry: array<vec4u>;

// The first of a tile's steps that starts at `depth` of the operands or later.
fn step_at(tile: Tile, depth: u32) -> u32 {
    let origin = select(0u, ragged_start(groups[tile.group]), dispatch.has_ragged_k != 0u);
    let own_depth = min(depth - min(depth, origin), groups[tile.group].k);
    return clamp(divide_up(own_depth, dispatch.order.tile_k), tile.k_begin, tile.k_end);
}

fn run_tile(tile: Tile, thread: u32) {
    var part = tile;
    part.k_begin = step_at(tile, dispatch.part_begin.w);
    part.k_end = step_at(tile, dispatch.part_end.w);
    var rest = mainloop(part, thread);
    for (var block = 0u; block < BLOCKS * BLOCKS && thread < HOLDERS; block++) {
        let at = places_in_carry(rank_in_dispatch, thread, block);
        var sums = take(&rest);
        if dispatch.part_begin.w > 0u {
            sums = add_blocks(sums, read_carried(at));
        }
        carry[at.x] = sums[0];
        carry[at.y] = sums[1];
        carry[at.z] = sums[2];
        carry[at.w] = sums[3];
    }
}
