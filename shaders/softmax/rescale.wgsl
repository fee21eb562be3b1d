// The finalising pass: adjusts each row of a tile in place. It runs backwards, so it starts from
// the tiles that were written last and are still in the cache.

fn run_tile(tile: Tile, thread: u32) {
    // A tile that the causal mask hides is already right.
    if tile.k_end == 0u && groups[tile.group].k > 0u {
        return;
    }
    let d = Source(groups[tile.group].d, OUTPUT_TYPE, true);
    for (var block = 0u; block < BLOCKS * BLOCKS; block++) {
        let corner = corner_of(tile, thread, block);
        let columns = transposed(gather_block(d, tile, corner));
        store_block(tile, corner, transposed(adjusted_columns(columns, read_partials(tile, corner.y)[1])));
    }
}
