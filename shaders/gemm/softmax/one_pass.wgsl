// Softmax of rows that fit a tile, finished in registers and written once.

fn finish_band(tile: Tile, band: ptr<function, Band>) {
    let peaks = reduce_rows(band);
    store_band(tile, *band, adjustment(peaks, peaks, sum_rows(*band)));
}
