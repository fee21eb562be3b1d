// Takes the place of whole.wgsl: runs the epilogue on the sums that carry/add.wgsl left.

// An entry for each thread of the dispatch.
@group(0) @binding(2) var<storage, read> carry: array<Blocks>;

fn run_tile(tile: Tile, thread: u32) {
    epilogue(tile, thread, carry[rank_in_dispatch * THREADS + thread]);
}
