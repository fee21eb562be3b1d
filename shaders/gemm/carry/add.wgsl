// Takes the place of whole.wgsl: multiplies one part of K, and adds the sums to those of earlier parts.

// An entry for each thread of the dispatch.
@group(0) @binding(2) var<storage, read_write> carry: array<Blocks>;

fn add_sums(left: vec4u, right: vec4u) -> vec4u {
    return select(bitcast<vec4u>(bitcast<vec4f>(left) + bitcast<vec4f>(right)), left + right, INPUT_TYPE == S4);
}

// The first of a tile's steps that starts at `depth` of the operands or later.
fn step_at(tile: Tile, depth: u32) -> u32 {
    let origin = select(0u, ragged_start(groups[tile.group]), dispatch.has_ragged_k != 0u);
    return min(divide_up(depth - min(depth, origin), dispatch.order.tile_k), tile.k_end);
}

fn run_tile(tile: Tile, thread: u32) {
    var part = tile;
    part.k_begin = step_at(tile, dispatch.part_begin.w);
    part.k_end = step_at(tile, dispatch.part_end.w);
    var sums = mainloop(part, thread);

    let own = rank_in_dispatch * THREADS + thread;
    for (var block = 0u; block < BLOCKS * BLOCKS; block++) {
        for (var row = 0u; row < 4u; row++) {
            let earlier = select(carry[own][block][row], vec4u(), dispatch.part_begin.w == 0u);
            carry[own][block][row] = add_sums(earlier, sums[block][row]);
        }
    }
}
