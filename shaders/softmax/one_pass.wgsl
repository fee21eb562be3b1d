// Softmax of rows that fit a tile, finished in registers and written once.

fn finish_band(tile: Tile, band: Band) {
    let rows = reduce_rows(band);
    store_band(tile, band, rows.peaks, adjustment(rows.peaks, rows.peaks, rows.sums));
}
