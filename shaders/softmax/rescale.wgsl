// The softmax's last pass: multiplies each row of a tile by its factor.

fn rescale(tile: Tile, row: u32, weights: vec4u) -> vec4u {
    let partial = first_partial(tile, min(row, groups[tile.group].m - 1u)) + tile.column;
    let factor = vec4u(partials[partial].value);
    return select(bitcast<vec4u>(bitcast<vec4f>(weights) * bitcast<vec4f>(factor)), factor, is_nan(factor));
}

fn run_tile(tile: Tile, thread: u32) {
    let d = Source(groups[tile.group].d, OUTPUT_TYPE, true);
    for (var block = 0u; block < BLOCKS * BLOCKS; block++) {
        let corner = corner_of(tile, thread, block);
        let weights = gather_block(d, tile, corner);
        store_block(tile, corner, Block(
            rescale(tile, corner.y, weights[0]),
            rescale(tile, corner.y + 1u, weights[1]),
            rescale(tile, corner.y + 2u, weights[2]),
            rescale(tile, corner.y + 3u, weights[3]),
        ));
    }
}
