// Takes the place of gemm.wgsl: runs the epilogue on the sums that carry/add.wgsl left.

// In A's place, with an entry for each thread of the dispatch.
@group(0) @binding(2) var<storage, read> carry: array<Blocks>;

fn run_tile(tile: Tile, thread: u32) {
    epilogue(tile, thread, carry[rank_in_dispatch * THREADS + thread]);
}
