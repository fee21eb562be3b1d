// Takes the place of whole.wgsl: runs the epilogue on the sums that carry/add.wgsl left.

@group(0) @binding(2) var<storage, read> carry: array<vec4u>;

// The splits of a tile are consecutive, and are added in order.
fn total_of(thread: u32, block: u32) -> Block {
    var total = Block();
    if block < BLOCKS * BLOCKS && thread < HOLDERS {
        for (var split = 0u; split < dispatch.order.splits; split++) {
            total = add_carried(total, places_in_carry(rank_in_dispatch + split, thread, block));
        }
    }
    return total;
}

fn run_tile(tile: Tile, thread: u32) {
    if tile.split == 0u {
        epilogue(tile, thread, Blocks(total_of(thread, 0u), total_of(thread, 1u), total_of(thread, 2u), total_of(thread, 3u)));
    }
}
