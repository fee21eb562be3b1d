// The logarithm of each row's sum of exponentials. Tiles leave only partials, and the picked logit
// if they hold it; softmax/logsumexp_rows.wgsl writes the result.

fn store_picked_logits(tile: Tile, band: Band) {
    let group = groups[tile.group];
    for (var row = band.corner.y; row < min(band.corner.y + 4u, group.m); row++) {
        let column = picked_column(tile, row);
        // A column before the band's wraps around, to a block that it does not have.
        let block = (column - band.corner.x) / BLOCK_SPACING;
        let in_block = (column - band.corner.x) % BLOCK_SPACING;
        if column < group.n && block < BLOCKS && in_block < 4u {
            let logit = band.blocks[block][in_block][row - band.corner.y];
            store_run(position_of(group.d, tile.batch, row, 1u), 1u, vec4u(logit));
        }
    }
}

fn finish_band(tile: Tile, band: ptr<function, Band>) {
    if has_extra(EXTRA_PICKED_COLUMNS) {
        store_picked_logits(tile, *band);
    }
    let peaks = reduce_rows(band);
    store_partials(tile, *band, peaks);
}
