// The finalising pass: adjusts each row of a tile in place. It runs backwards, so it starts from
// the tiles that were written last and are still in the cache.

// Consecutive threads take consecutive blocks of a row, so memory is read in long runs.
fn corner_in_rows(tile: Tile, thread: u32, block: u32) -> vec2u {
    const ROW_BLOCKS = TILE / 4u;
    return corner_at(tile, vec2u(thread % ROW_BLOCKS, thread / ROW_BLOCKS * BLOCKS * BLOCKS + block));
}

fn read_block(tile: Tile, corner: vec2u) -> Block {
    if has_whole_runs(tile, corner) {
        let at = rows_of_block(tile, corner);
        return Block(read_whole_run(at.x), read_whole_run(at.y), read_whole_run(at.z), read_whole_run(at.w));
    }
    return read_scattered_block(Source(groups[tile.group].d, OUTPUT_TYPE, true), tile, corner);
}

fn run_tile(tile: Tile, thread: u32) {
    // A tile that the causal mask hides is already right.
    if tile.k_end == 0u && groups[tile.group].k > 0u {
        return;
    }
    for (var block = 0u; block < BLOCKS * BLOCKS; block++) {
        let corner = corner_in_rows(tile, thread, block);
        let adjustments = read_partials(tile, corner.y)[1];
        let columns = transposed(read_block(tile, corner));
        store_block(tile, corner, transposed(adjusted_columns(columns, adjustments)));
    }
}
