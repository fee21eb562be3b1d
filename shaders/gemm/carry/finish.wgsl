// Takes the place of whole.wgsl: runs the epilogue on the sums that carry/add.wgsl left.

@group(0) @binding(2) var<storage, read> carry: array<vec4u>;

// A thread has four blocks on their way at once: those of one split or, if it has just one, of four splits.
const SPLITS_AT_ONCE = 4u / (BLOCKS * BLOCKS);

// The splits of a tile are consecutive. One past the last is zeros.
fn read_part(thread: u32, first_split: u32, index: u32) -> Block {
    let split = first_split + index % SPLITS_AT_ONCE;
    let rank = rank_in_dispatch + min(split, dispatch.order.splits - 1u);
    let part = read_carried(places_in_carry(rank, thread, index / SPLITS_AT_ONCE));
    let mask = vec4u(select(0u, ~0u, split < dispatch.order.splits));
    return Block(part[0] & mask, part[1] & mask, part[2] & mask, part[3] & mask);
}

fn add_part(totals: ptr<function, Blocks>, thread: u32, first_split: u32, index: u32) {
    let total = &(*totals)[index / SPLITS_AT_ONCE];
    *total = add_blocks(*total, read_part(thread, first_split, index));
}

fn run_tile(tile: Tile, thread: u32) {
    if tile.split == 0u {
        var totals = Blocks();
        for (var split = 0u; split < dispatch.order.splits && thread < HOLDERS; split += SPLITS_AT_ONCE) {
            each_add_part(&totals, thread, split);
        }
        epilogue(tile, thread, totals);
    }
}
