// Softmax of rows that fit a tile, finished in registers and written once.

fn finish_band(tile: Tile, band: ptr<function, Band>) {
    let rows = reduce_rows(band);
    store_band(tile, *band, adjustment(rows.peaks, rows.peaks, rows.sums));
}
